#include "algorithms/tiled.h"

namespace adderctl {
namespace {

constexpr int64_t kChunkVectors = 384;  // of sums, between the microkernel and finishing
// In a deep layer the sums matter less than reading the weights only once.
constexpr int64_t kDeepSteps = 128, kDeepChunkPixels = 288;

bool has_small_pairs(const LayerSpec& spec, const LayerConstants& constants) {
  if (spec.in_channels / spec.groups % 2) return false;
  const ByteWeights weight(spec, constants);
  for (int64_t i = 0, count = spec.weight_count(); i < count; i += 2) {
    if (abs(weight(i) + weight(i + 1)) > kLargestPair) return false;
  }
  return true;
}

}  // namespace

const Microkernel& Tiled::direct_microkernel(const LayerConstants& constants) const {
  const KernelSet& set = layer_.kernels();
  const bool bytes = spec_.byte_input;
  if (spec_.reduction == Reduction::kGradient) return set.gradient;
  if (spec_.reduction == Reduction::kProduct) {
    if (!bytes) return set.product;
    return set.small_pair_product.reduce[0] && has_small_pairs(spec_, constants) ? set.small_pair_product
                                                                                 : set.byte_product;
  }
  const Microkernel& one_block = bytes ? set.one_block_byte_adder : set.one_block_adder;
  if (spec_.out_channels / spec_.groups <= lanes_ && spec_.in_channels / spec_.groups % one_block.depth_step == 0) {
    return one_block;
  }
  return bytes ? set.byte_adder : set.adder;
}

Conversion Tiled::conversion() const {
  if (!spec_.byte_input) return spec_.input_relu ? kReluFloats : kernel_->window_sums ? kFoldInfinity : kCopyFloats;
  if (kernel_->per_channel) return spec_.narrows() ? kNarrowAndWidenBytes : kWidenBytes;
  return kernel_->on_shorts ? kBytesToShorts : spec_.narrows() ? kNarrowBytes : kCopyBytes;
}

// Weights go in the order that a tile reads them, so that it walks one pointer forward. Each segment's corrections
// cover its own weights alone, which keeps a float sum small all the way.
template <class Stored, class Reader>
void Tiled::pack_weights(Reader weight) {
  const int64_t depth_step = kernel_->depth_step, max_blocks = kernel_->max_blocks;
  const int64_t inputs = spec_.in_channels / spec_.groups * format_.merged_columns, lane_inputs = kernel_->lane_inputs;
  const int64_t gap = (lanes_ - 1) * lane_inputs;  // a step has at most two parts
  for (int64_t group = 0; group < format_.groups; ++group) {
    const int64_t outputs = outputs_of(group), blocks = ceil_div(outputs, lanes_);
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t tile_block = output / lanes_ / max_blocks * max_blocks;
      const int64_t step_values = lesser(max_blocks, blocks - tile_block) * lanes_ * depth_step;
      Stored* target = weights_.data<Stored>() + (group * group_blocks_ + tile_block) * steps_ * lanes_ * depth_step +
                       (output / lanes_ - tile_block) * lanes_ * depth_step + output % lanes_ * lane_inputs;
      float* correction = corrections_.data<float>() + group * segments_ * group_blocks_ * lanes_ + output;
      int64_t source = (group * group_outputs_ + output) * spec_.depth(), input = 0;
      for (int64_t first = 0; first < steps_; first += segment_steps_, correction += group_blocks_ * lanes_) {
        double total = 0;
        for (int64_t step = first; step < lesser(steps_, first + segment_steps_); ++step, target += step_values) {
          for (int64_t i = 0; i < depth_step && input < inputs; ++i, ++input) {
            const bool second_half = i >= lane_inputs;
            const Stored value = target[second_half ? i + gap : i] = static_cast<Stored>(weight(source++));
            total += correction_term(kernel_->correction, value, second_half);
          }
          if (input == inputs) input = 0;
        }
        if constexpr (sizeof(Stored) == 1) {
          const int32_t exact = static_cast<int32_t>(total);
          memcpy(correction, &exact, sizeof exact);
        } else {
          *correction = static_cast<float>(total);
        }
      }
    }
  }
}

Error Tiled::prepare_with(const Microkernel& kernel, const LayerConstants& constants) {
  kernel_ = &kernel;
  // Where each lane reads its own channel, the layer runs as groups of one panel.
  const int64_t inputs = spec_.in_channels / spec_.groups;
  const int64_t staged_inputs = kernel.per_channel ? lesser(spec_.in_channels, kPanelBlocks * lanes_) : inputs;
  const bool on_bytes = conversion() < kWidenBytes, multiplies = spec_.reduction == Reduction::kProduct;
  const Merging merging = !on_bytes ? Merging::kNone : multiplies ? Merging::kInPlace : Merging::kByCopy;
  if (Error error =
          format_.prepare(layer_, constants.padding, conversion(), staged_inputs, kernel.depth_step, merging)) {
    return error;
  }
  if (!kernel.window_sums && !kernel.per_channel && format_.merged_columns == 1) format_.overread_bytes = 0;
  group_outputs_ = kernel.per_channel ? staged_inputs : spec_.out_channels / spec_.groups;
  group_blocks_ = ceil_div(group_outputs_, lanes_);
  steps_ = spec_.taps() / format_.merged_columns * ceil_div(inputs * format_.merged_columns, kernel.depth_step);
  // Without a ReLU, negative weights make the min identity's running sum large; shorter segments keep it precise.
  const int64_t most_steps = kernel.segment_steps / (format_.conversion == kFoldInfinity ? 4 : 1);
  segment_steps_ = ceil_div(steps_, most_steps ? ceil_div(steps_, most_steps) : 1);
  segments_ = ceil_div(steps_, segment_steps_);
  block_step_bytes_ = spec_.has_weights() ? lanes_ * kernel.depth_step * (on_bytes ? 1 : 4) : 0;
  if (!weights_.allocate_zeros(format_.groups * group_blocks_ * steps_ * block_step_bytes_) ||
      !corrections_.allocate_zeros(format_.groups * segments_ * group_blocks_ * lanes_ * sizeof(float))) {
    return kOutOfMemory;
  }
  if (!spec_.has_weights()) return nullptr;

  const float* floats = static_cast<const float*>(constants.weights);
  if (!spec_.byte_input && spec_.input_relu && kernel.window_sums) {
    // Against x >= 0, a negative weight adds x to the sum, just as a zero weight does.
    pack_weights<float>([floats](int64_t i) { return floats[i] < 0 ? 0 : floats[i]; });
  } else if (!spec_.byte_input) {
    pack_weights<float>([floats](int64_t i) { return floats[i]; });
  } else if (const ByteWeights bytes(spec_, constants); !on_bytes) {
    pack_weights<float>(bytes);
  } else {
    multiplies ? pack_weights<int8_t>(bytes) : pack_weights<uint8_t>(bytes);
  }
  return nullptr;
}

Demands Tiled::demands(const Stager& stager) const {
  Demands demands = stager.demands();
  demands.panels = ceil_div(group_blocks_, kPanelBlocks);
  demands.panel_bytes = kPanelBlocks * lanes_ * (spec_.byte_output ? 1 : 4);
  demands.pixel_steps = steps_ * group_blocks_;
  return demands;
}

Error Tiled::run(const Tensors& tensors, const Threads& threads) const {
  const Stager stager(layer_, format_, tensors);
  return run_in_bands(demands(stager), tensors, threads,
                      [&](const BandPlan& plan) { return Worker(*this, tensors, stager, plan); });
}

void Tiled::Worker::reserve(Workspace& workspace) {
  const int64_t vectors = tiled_.steps_ >= kDeepSteps ? kDeepChunkPixels * kPanelBlocks : kChunkVectors;
  workspace.reserve(sums_, vectors * tiled_.lanes_);
  workspace.reserve(window_sums_, kernel_.window_sums ? stager_.most_pixels(plan_) : 0);
  stager_.reserve(workspace, runs_, tiled_.segments_);
  stager_.reserve(workspace, plan_);
}

void Tiled::Worker::start() {
  const int64_t step_bytes = kernel_.depth_step * tiled_.format_.value_bytes;
  stager_.list_runs(runs_, kernel_.per_channel ? step_bytes : tiled_.format_.pixel_bytes,
                    tiled_.segment_steps_ * step_bytes, !kernel_.per_channel);
}

void Tiled::Worker::stage(const Band& band, int64_t group) {
  stager_.stage(band, group);
  if (kernel_.window_sums) kernel_.window_sums(stager_.window_sum_args(window_sums_));
}

// Each panel goes over the band a chunk of pixels at a time.
void Tiled::Worker::compute(const Band& band, int64_t group, int64_t first_panel, int64_t end_panel) const {
  const int64_t lanes = tiled_.lanes_, out_channels = tiled_.spec_.out_channels;
  for (int64_t block = first_panel * kPanelBlocks; block < end_panel * kPanelBlocks; block += kPanelBlocks) {
    const int64_t channel = group * tiled_.group_outputs_ + block * lanes;
    const int64_t channels = lesser(kPanelBlocks * lanes, tiled_.outputs_of(group) - block * lanes);
    const int64_t blocks = ceil_div(channels, lanes);
    constexpr int64_t kChunks[] = {kChunkVectors, kChunkVectors / 2, kChunkVectors / 3, kChunkVectors / 4};
    const int64_t chunk = tiled_.steps_ >= kDeepSteps ? kDeepChunkPixels : kChunks[blocks - 1];
    for (int64_t done = compute_to_bytes(band, group, block, channels); done < band.pixel_count; done += chunk) {
      const int64_t count = lesser(chunk, band.pixel_count - done), first = band.first_pixel + done;
      if (tiled_.spec_.reduction == Reduction::kGradient) {
        const float* x = static_cast<const float*>(tensors_.residuals[0]) + first * out_channels + channel;
        for (int64_t pixel = 0; pixel < count; ++pixel) {
          memcpy(sums_ + pixel * blocks * lanes, x + pixel * out_channels, channels * sizeof(float));
        }
      }
      reduce(done, count, group, block, blocks);
      tiled_.layer_.finishing().apply(tensors_, {sums_, blocks * lanes, first, count, channel, channels});
    }
  }
}

TileArgs Tiled::Worker::tile_args(int64_t first_pixel, int64_t count, int64_t group, int64_t block, int64_t blocks,
                                  int64_t segment) const {
  const int64_t lanes = tiled_.lanes_, group_blocks = tiled_.group_blocks_;
  TileArgs args = {};
  args.staged = stager_.pixels() + (kernel_.per_channel ? block * lanes * sizeof(float) : 0);
  args.pixel_bytes = tiled_.format_.pixel_bytes;
  args.windows = stager_.windows() + first_pixel;
  args.pixel_count = count;
  args.runs = runs_.runs + runs_.starts[segment];
  args.runs_end = runs_.runs + runs_.starts[segment + 1];
  args.weight_bytes = tiled_.segment_steps_ * blocks * tiled_.block_step_bytes_;
  args.weights = tiled_.weights_.data() + (group * group_blocks + block) * tiled_.steps_ * tiled_.block_step_bytes_ +
                 segment * args.weight_bytes;
  args.corrections =
      tiled_.corrections_.data<float>() + ((group * tiled_.segments_ + segment) * group_blocks + block) * lanes;
  args.window_sums = window_sums_;
  args.sums = sums_;
  args.accumulate = segment > 0;
  return args;
}

// Returns how many of the band's pixels are done in all of these channels.
int64_t Tiled::Worker::compute_to_bytes(const Band& band, int64_t group, int64_t first_block, int64_t channels) const {
  const Finishing& finishing = tiled_.layer_.finishing();
  if (!kernel_.reduce_to_bytes[0] || tiled_.segments_ > 1 || !finishing.suits_tiles(channels)) return 0;
  const int64_t lanes = tiled_.lanes_, tile_channels = kernel_.max_blocks * lanes;
  const int64_t first_channel = group * tiled_.group_outputs_ + first_block * lanes;
  int64_t pixels = band.pixel_count;
  for (int64_t done = 0, block = first_block; done < channels; done += tile_channels, block += kernel_.max_blocks) {
    const int64_t count = lesser(tile_channels, channels - done), blocks = ceil_div(count, lanes);
    pixels = lesser(pixels, kernel_.reduce_to_bytes[blocks - 1](
                                tile_args(0, band.pixel_count, group, block, blocks, 0),
                                finishing.for_tiles(tensors_, band.first_pixel, first_channel + done, count)));
  }
  return pixels;
}

void Tiled::Worker::reduce(int64_t first_pixel, int64_t count, int64_t group, int64_t first_block,
                           int64_t blocks) const {
  for (int64_t done = 0; done < blocks; done += kernel_.max_blocks) {
    const int64_t width = lesser(kernel_.max_blocks, blocks - done);
    for (int64_t segment = 0; segment < tiled_.segments_; ++segment) {
      TileArgs args = tile_args(first_pixel, count, group, first_block + done, width, segment);
      args.sums += done * tiled_.lanes_;
      args.sums_stride = blocks * tiled_.lanes_;
      kernel_.reduce[width - 1](args);
    }
  }
}

}  // namespace adderctl
