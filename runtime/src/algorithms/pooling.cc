// The layers with no weights.
#include "algorithms/tiled.h"

namespace adderctl {
namespace {

class WindowMaximum : public Tiled {
 public:
  using Tiled::Tiled;

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) {
    return spec.reduction == Reduction::kMaximum && !spec.byte_input;
  }
  Error prepare(const LayerConstants& constants) { return prepare_with(layer_.kernels().maximum, constants); }
};

// It runs as groups of one vector of channels.
class ByteMaximum : public OnHeap {
 public:
  explicit ByteMaximum(const Layer& layer) : layer_(layer), vector_bytes_(4 * layer.kernels().lanes) {}

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) {
    return spec.reduction == Reduction::kMaximum && spec.byte_input;
  }
  Error prepare(const LayerConstants& constants) {
    const int64_t channels = lesser(layer_.spec().in_channels, vector_bytes_);
    return format_.prepare(layer_, constants.padding, kCopyBytes, channels, 1, Merging::kNone);
  }

  Error run(const Tensors& tensors, const Threads& threads) const {
    const Stager stager(layer_, format_, tensors);
    Demands demands = stager.demands();
    demands.panels = 1;
    demands.panel_bytes = vector_bytes_;
    demands.pixel_steps = 2 * layer_.spec().taps() + 16;
    return run_in_bands(demands, tensors, threads,
                        [&](const BandPlan& plan) { return Worker{*this, tensors, plan, stager}; });
  }

 private:
  struct Worker {
    static constexpr int64_t kChunkPixels = 48;

    void reserve(Workspace& workspace) {
      workspace.reserve(sums, kChunkPixels * maximum.vector_bytes_);
      stager.reserve(workspace, taps, 1);
      stager.reserve(workspace, plan);
    }
    void start() { stager.list_runs(taps, 1, INT32_MAX, false); }
    void stage(const Band& band, int64_t group) { stager.stage(band, group); }

    void compute(const Band& band, int64_t group, int64_t, int64_t) const {
      const Layer& layer = maximum.layer_;
      const int64_t stride = maximum.vector_bytes_, first = group * stride;
      const int64_t depth = layer.spec().in_channels, channels = lesser(stride, depth - first);
      const bool copies = layer.finishing().changes_nothing();
      TileArgs args = {};
      args.staged = stager.pixels();
      args.pixel_bytes = maximum.format_.pixel_bytes;
      args.runs = taps.runs;
      args.runs_end = taps.runs + taps.starts[1];
      args.sums = sums;
      args.sums_stride = stride;
      for (int64_t done = 0, count; done < band.pixel_count; done += count) {
        args.windows = stager.windows() + done;
        args.pixel_count = count = lesser(kChunkPixels, band.pixel_count - done);
        const int64_t pixel = band.first_pixel + done;
        uint8_t* const bytes = static_cast<uint8_t*>(tensors.output) + pixel * depth + first;
        layer.kernels().byte_maximum(args, {copies ? bytes : nullptr, size_t(depth), size_t(channels)});
        if (!copies) layer.finishing().apply(tensors, {sums, stride, pixel, count, first, channels});
      }
    }

    const ByteMaximum& maximum;
    const Tensors& tensors;
    const BandPlan& plan;
    Stager stager;
    RunList taps = {};
    float* sums = nullptr;
  };

  const Layer& layer_;
  const int64_t vector_bytes_;
  StagedFormat format_;
};

// It reads the input where it lies, since there is no border to meet.
class ImageMean : public OnHeap {
 public:
  explicit ImageMean(const Layer& layer) : layer_(layer) {}

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) {
    return spec.reduction == Reduction::kMean;
  }
  Error prepare(const LayerConstants&) { return nullptr; }

  Error run(const Tensors& tensors, const Threads& threads) const {
    const bool bytes = layer_.spec().byte_input;
    const int64_t channels = layer_.spec().in_channels, pixels = tensors.height * tensors.width, size = bytes ? 1 : 4;
    const int64_t panel = kPanelBlocks * layer_.kernels().lanes, panels = ceil_div(channels, panel);
    const uint8_t* const input = static_cast<const uint8_t*>(tensors.input);
    return threads.share(tensors.batch * panels, pixels * panel, [&](int64_t first, int64_t end) {
      for (int64_t item = first; item < end; ++item) {
        const int64_t image = item / panels, channel = item % panels * panel, count = lesser(panel, channels - channel);
        float means[kPanelBlocks * kMostLanes];
        layer_.kernels().mean[bytes]({input + (image * pixels * channels + channel) * size,
                                      input + tensors.batch * pixels * channels * size, size_t(pixels),
                                      size_t(channels), size_t(count), means});
        layer_.finishing().apply(tensors, {means, panel, image, 1, channel, count});
      }
    });
  }

 private:
  const Layer& layer_;
};

}  // namespace

extern const Algorithm kByteMaximum = algorithm_of<ByteMaximum>("byte-maximum");
extern const Algorithm kWindowMaximum = algorithm_of<WindowMaximum>("maximum");
extern const Algorithm kImageMean = algorithm_of<ImageMean>("mean");

}  // namespace adderctl
