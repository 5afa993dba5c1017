// The float adder that skips weights of zero or less; see isa/sparse.h. A band that is small, or has a negative value,
// goes through the direct loop, so the layer keeps its weights in both forms.
#include "algorithms/tiled.h"

namespace adderctl {
namespace {

// Past these, what is skipped does not pay for the transposing.
constexpr int64_t kLeastDepth = 24;
constexpr double kMostKeptShare = 0.7;
constexpr int64_t kBandPixels = 288;
constexpr int64_t kLeastSliceChannels = 64;  // since each slice transposes the input anew
constexpr int64_t kPlaneChannels = 512;      // whose planes stay in the second-level cache

int64_t count_kept(const LayerSpec& spec, const LayerConstants& constants) {
  const float* const weights = static_cast<const float*>(constants.weights);
  int64_t kept = 0;
  for (int64_t i = 0, count = spec.weight_count(); i < count; ++i) kept += weights[i] > 0;
  return kept;
}

class Sparse : public Tiled {
 public:
  explicit Sparse(const Layer& layer) : Tiled(layer), kernel_(layer.kernels().sparse_adder) {}

  static bool accepts(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
    return spec.reduction == Reduction::kAdder && !spec.byte_input &&
           spec.out_channels / spec.groups >= kernels.sparse_adder.least_channels && spec.depth() >= kLeastDepth &&
           count_kept(spec, constants) <= kMostKeptShare * spec.weight_count();
  }

  Error prepare(const LayerConstants& constants) {
    if (Error error = prepare_with(direct_microkernel(constants), constants)) return error;
    const int64_t depth = spec_.depth();
    segment_steps_ = round_up(ceil_div(depth, ceil_div(depth, kernel_.segment_steps)), 4);
    segments_ = ceil_div(depth, segment_steps_);
    if (!kept_.allocate((count_kept(spec_, constants) + 1) * sizeof(SparseWeight)) ||
        !starts_.allocate((segments_ * spec_.out_channels + 1) * sizeof(uint32_t))) {
      return kOutOfMemory;
    }
    SparseWeight* const kept = kept_.data<SparseWeight>();
    uint32_t *start = starts_.data<uint32_t>(), count = 0;
    for (int64_t group = 0; group < spec_.groups; ++group) {
      for (int64_t first = 0; first < depth; first += segment_steps_) {
        const int64_t steps = lesser(segment_steps_, depth - first), row_size = kernel_.tile_pixels;
        for (int64_t output = group * group_outputs_; output < (group + 1) * group_outputs_; ++output) {
          const float* const source = static_cast<const float*>(constants.weights) + output * depth + first;
          *start++ = count;
          for (int64_t step = 0; step < steps; ++step) {
            kept[count] = {source[step], uint16_t(step * row_size)};
            count += source[step] > 0;
          }
        }
      }
    }
    *start = count;
    return nullptr;
  }

  Error run(const Tensors& tensors, const Threads& threads) const {
    if (tensors.batch * tensors.out_height * tensors.out_width < kernel_.least_pixels)
      return Tiled::run(tensors, threads);
    const Stager stager(layer_, format_, tensors);
    Demands wanted = demands(stager);
    wanted.band_pixels = kBandPixels;
    wanted.least_slice_panels = kLeastSliceChannels / (kPanelBlocks * lanes_);
    return run_in_bands(wanted, tensors, threads,
                        [&](const BandPlan& plan) { return Worker(*this, tensors, stager, plan); });
  }

 private:
  class Worker : public Tiled::Worker {
   public:
    Worker(const Sparse& sparse, const Tensors& tensors, const Stager& stager, const BandPlan& plan)
        : Tiled::Worker(sparse, tensors, stager, plan), sparse_(sparse), tile_(sparse.kernel_.tile_pixels) {}

    void reserve(Workspace& workspace) {
      stager_.reserve(workspace, runs_, sparse_.segments_);
      workspace.reserve(rows_, (sparse_.segment_steps_ + 3) * tile_);
      workspace.reserve(planes_, lesser(kPlaneChannels, sparse_.group_blocks_ * sparse_.lanes_) * tile_);
      workspace.reserve(sums_, tile_ * kPanelBlocks * sparse_.lanes_);
      Tiled::Worker::reserve(workspace);
    }

    void start() {
      Tiled::Worker::start();
      stager_.list_runs(runs_, sparse_.format_.pixel_bytes, sparse_.segment_steps_ * sizeof(float), true);
    }

    void stage(const Band& band, int64_t group) {
      Tiled::Worker::stage(band, group);
      const float* const values = reinterpret_cast<const float*>(stager_.pixels());
      skips_ = band.pixel_count >= sparse_.kernel_.least_pixels &&
               (sparse_.spec_.input_relu ||
                !sparse_.layer_.kernels().any_negative(values, stager_.pixel_count() * sparse_.format_.group_inputs));
    }

    // In tiles of about equal size.
    void compute(const Band& band, int64_t group, int64_t first_panel, int64_t end_panel) const {
      if (!skips_) return Tiled::Worker::compute(band, group, first_panel, end_panel);
      const int64_t panel = kPanelBlocks * sparse_.lanes_, end = lesser(end_panel * panel, sparse_.group_outputs_);
      for (int64_t first = first_panel * panel; first < end; first += kPlaneChannels) {
        for (int64_t done = 0, count; done < band.pixel_count; done += count) {
          const int64_t left = band.pixel_count - done;
          count = lesser(left, round_up(ceil_div(left, ceil_div(left, tile_)), sparse_.lanes_));
          compute_tile(band, done, count, group, first, lesser(kPlaneChannels, end - first));
        }
      }
    }

   private:
    void compute_tile(const Band& band, int64_t first_pixel, int64_t count, int64_t group, int64_t first_output,
                      int64_t outputs) const {
      const int64_t group_outputs = sparse_.group_outputs_, lanes = sparse_.lanes_;
      SparseArgs args;
      args.staged = stager_.pixels();
      args.pixel_bytes = sparse_.format_.pixel_bytes;
      args.windows = stager_.windows() + first_pixel;
      args.pixel_count = count;
      args.weights = sparse_.kept_.data<SparseWeight>();
      args.channels = outputs;
      args.rows = rows_;
      args.planes = planes_;
      for (int64_t segment = 0; segment < sparse_.segments_; ++segment) {
        args.runs = runs_.runs + runs_.starts[segment];
        args.runs_end = runs_.runs + runs_.starts[segment + 1];
        args.starts =
            sparse_.starts_.data<uint32_t>() + (group * sparse_.segments_ + segment) * group_outputs + first_output;
        args.accumulate = segment > 0;
        sparse_.kernel_.reduce(args);
      }
      for (int64_t at = 0, channels; at < outputs; at += channels) {
        args.channels = channels = lesser(kPanelBlocks * lanes, outputs - at);
        args.planes = planes_ + at * tile_;
        sparse_.kernel_.to_pixels(args, window_sums_, sums_);
        sparse_.layer_.finishing().apply(tensors_, {sums_, round_up(channels, lanes), band.first_pixel + first_pixel,
                                                    count, group * group_outputs + first_output + at, channels});
      }
    }

    const Sparse& sparse_;
    const int64_t tile_;
    RunList runs_ = {};
    float *rows_ = nullptr, *planes_ = nullptr, *sums_ = nullptr;
    bool skips_ = false;
  };

  const SparseKernel& kernel_;
  int64_t segments_ = 0, segment_steps_ = 0;
  Buffer kept_;
  Buffer starts_;  // [group][segment][output], and the end
};

}  // namespace

extern const Algorithm kSparse = algorithm_of<Sparse>("sparse");

}  // namespace adderctl
