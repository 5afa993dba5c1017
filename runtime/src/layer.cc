// The work done once for a layer: checking its shape, choosing its microkernel and packing its weights.
#include "layer.h"

namespace adderctl {
namespace {

constexpr int64_t kExactProducts = (1 << 24) / (255 * 128);
// Past these, what the sparse kernel skips does not pay for its transposing.
constexpr int64_t kLeastSparseDepth = 24;
constexpr double kMostSparseShare = 0.7;

bool within(int64_t value, int64_t least) { return value >= least && value <= kMaxExtent; }

double seed_term(Seed seed, double weight) {
  switch (seed) {
    case Seed::kLessMagnitude:
      return -__builtin_fabs(weight);
    case Seed::kTwiceNegative:
      return weight - __builtin_fabs(weight);
    case Seed::kSignFlip:
      return 128 * weight;
    default:
      return 0;
  }
}

}  // namespace

Error LayerSpec::check() const {
  if (!within(in_channels, 1) || !within(out_channels, 1)) return "channel counts must be from 1 to 2^24";
  if (groups < 1 || in_channels % groups || out_channels % groups)
    return "the group count must divide both channel counts";
  const Axis axes[] = {rows, columns};
  for (const Axis& axis : axes) {
    if (!within(axis.kernel, 1) || !within(axis.stride, 1) || !within(axis.dilation, 1) || !within(axis.extent(), 1)) {
      return "kernel sizes, strides, dilations and dilated kernel sizes must be from 1 to 2^24";
    }
    if (!within(axis.padding, -kMaxExtent)) return "padding must be at most 2^24";
  }
  if (!has_weights() && (in_channels != out_channels || groups != in_channels)) {
    return "pooling keeps the channel count";
  }
  if (weight_count() > kMaxElements) return "a layer may have at most 2^31 - 1 weights";
  if (byte_input && has_weights() && weight_count() / out_channels > kMaxByteDepth) {
    return "an integer layer may sum at most 65,536 terms";
  }
  return nullptr;
}

void Layer::choose_kernel() {
  const KernelSet& set = *kernels_;
  const bool exact_in_floats = !spec_.byte_input || spec_.reduction != Reduction::kDense ||
                               spec_.rows.kernel * spec_.columns.kernel <= kExactProducts;
  depthwise_ = spec_.groups == spec_.in_channels && spec_.groups == spec_.out_channels && exact_in_floats;
  const bool bytes = spec_.byte_input && !depthwise_;
  switch (spec_.reduction) {
    case Reduction::kAdder:
      kernel_ = depthwise_ ? &set.depthwise_adder : bytes ? &set.byte_adder : &set.adder;
      if (const Microkernel& narrow = bytes ? set.narrow_byte_adder : set.narrow_adder;
          !depthwise_ && spec_.out_channels / spec_.groups <= set.lanes &&
          spec_.in_channels / spec_.groups % narrow.depth_step == 0) {
        kernel_ = &narrow;
      }
      break;
    case Reduction::kDense:
      kernel_ = depthwise_ ? &set.depthwise_dense : bytes ? &set.byte_dense : &set.dense;
      break;
    case Reduction::kGradient:
      kernel_ = depthwise_ ? &set.depthwise_gradient : &set.gradient;
      break;
    default:
      kernel_ = &set.maximum;
  }
  const bool narrows = memcmp(&spec_.narrowing, &kNoNarrowing, sizeof(Narrowing)) != 0;
  if (bytes) {
    conversion_ = narrows ? kNarrowBytes : kCopyBytes;
  } else if (spec_.byte_input) {
    conversion_ = narrows ? kNarrowAndWidenBytes : kWidenBytes;
  } else {
    conversion_ = spec_.input_relu ? kReluFloats : kernel_->window_sums ? kFoldInfinity : kCopyFloats;
  }
  staged_size_ = bytes ? 1 : 4;
  const bool ragged = bytes && spec_.groups == 1 && spec_.in_channels < 16 && spec_.in_channels % kernel_->depth_step;
  merged_columns_ = ragged && spec_.columns.dilation == 1 && spec_.columns.kernel <= 16 ? spec_.columns.kernel : 1;
}

template <class Stored, class Reader>
void Layer::pack_weights(Reader weight) {
  const int64_t lanes = kernels_->lanes, depth_step = kernel_->depth_step, max_blocks = kernel_->max_blocks;
  const int64_t taps = spec_.rows.kernel * spec_.columns.kernel / merged_columns_;
  const int64_t inputs = spec_.in_channels / spec_.groups * merged_columns_;
  for (int64_t group = 0; group < groups_; ++group) {
    const int64_t outputs = outputs_of(group), blocks = ceil_div(outputs, lanes);
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t slice = output / lanes / max_blocks * max_blocks;
      const int64_t step_values = lesser(max_blocks, blocks - slice) * lanes * depth_step;
      Stored* target = weights_.data<Stored>() + (group * group_blocks_ + slice) * steps_ * lanes * depth_step +
                       (output - slice * lanes) * depth_step;
      float* seed = seeds_.data<float>() + group * segments_ * group_blocks_ * lanes + output;
      int64_t source = (group * group_outputs_ + output) * taps * inputs, input = 0;
      for (int64_t first = 0; first < steps_; first += segment_steps_, seed += group_blocks_ * lanes) {
        double total = 0;
        for (int64_t step = first; step < lesser(steps_, first + segment_steps_); ++step, target += step_values) {
          for (int64_t i = 0; i < depth_step && input < inputs; ++i, ++input) {
            target[i] = static_cast<Stored>(weight(source++));
            total += seed_term(kernel_->seed, target[i]);
          }
          if (input == inputs) input = 0;
        }
        if constexpr (sizeof(Stored) == 1) {
          const int32_t exact = static_cast<int32_t>(total);
          memcpy(seed, &exact, sizeof exact);
        } else {
          *seed = static_cast<float>(total);
        }
      }
    }
  }
}

// False if memory ran out.
bool Layer::pack_sparse_weights(const float* weights) {
  const SparseKernel& kernel = kernels_->sparse_adder;
  const int64_t depth = spec_.weight_count() / spec_.out_channels;
  if (group_outputs_ < kernel.least_channels || depth < kLeastSparseDepth) return true;
  int64_t kept = 0;
  for (int64_t i = 0; i < depth * spec_.out_channels; ++i) kept += weights[i] > 0;
  if (kept > kMostSparseShare * spec_.weight_count()) return true;

  sparse_segment_steps_ = round_up(ceil_div(depth, ceil_div(depth, kernel.segment_steps)), 4);
  sparse_segments_ = ceil_div(depth, sparse_segment_steps_);
  if (!sparse_weights_.allocate((kept + 1) * sizeof(SparseWeight)) ||
      !sparse_starts_.allocate((sparse_segments_ * spec_.out_channels + 1) * sizeof(uint32_t))) {
    return false;
  }
  SparseWeight* const packed = sparse_weights_.data<SparseWeight>();
  uint32_t *start = sparse_starts_.data<uint32_t>(), count = 0;
  for (int64_t group = 0; group < groups_; ++group) {
    for (int64_t first = 0; first < depth; first += sparse_segment_steps_) {
      const int64_t steps = lesser(sparse_segment_steps_, depth - first), row_size = kernel.tile_pixels;
      for (int64_t output = 0; output < group_outputs_; ++output) {
        const float* const source = weights + (group * group_outputs_ + output) * depth + first;
        *start++ = count;
        for (int64_t step = 0; step < steps; ++step) {
          packed[count] = {source[step], uint16_t(step * row_size)};
          count += source[step] > 0;
        }
      }
    }
  }
  *start = count;
  return true;
}

// The padding goes through the same conversion as the input.
void Layer::stage_padding(const void* padding) {
  const size_t size = spec_.byte_input ? 1 : 4;
  const uint8_t* values = static_cast<const uint8_t*>(padding);
  constexpr StagedAxis kOnePixel = {0, 1, 1, 0, 1};
  for (int64_t group = 0; group < groups_; ++group) {
    kernels_->stage[conversion_]({values + group * group_inputs_ * size, values + spec_.in_channels * size, 0, 0,
                                  size_t(inputs_of(group)), kOnePixel, kOnePixel, spec_.narrowing, nullptr,
                                  padding_.data() + group * pixel_bytes_, size_t(pixel_bytes_)});
  }
}

Error Layer::prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
  spec_ = spec;
  kernels_ = &kernels;
  const size_t coefficient_bytes = kCoefficientCount * spec.out_channels * sizeof(float);
  if (!coefficients_.allocate_zeros(coefficient_bytes + kCacheLine)) return kOutOfMemory;
  memcpy(coefficients_.data(), constants.coefficients, coefficient_bytes);
  for (int64_t channel = 0; channel < spec.out_channels; ++channel) {
    reads_residual_[0] |= *coefficient(kFirstWeight, channel) != 0;
    reads_residual_[1] |= *coefficient(kSecondWeight, channel) != 0;
  }
  if (spec.reduction == Reduction::kMean) return nullptr;

  choose_kernel();
  group_inputs_ = depthwise_ ? lesser(spec.in_channels, kPanelBlocks * kernels.lanes) : spec.in_channels / spec.groups;
  groups_ = ceil_div(spec.in_channels, group_inputs_);
  group_outputs_ = depthwise_ ? group_inputs_ : spec.out_channels / groups_;
  group_blocks_ = ceil_div(group_outputs_, kernels.lanes);
  pixel_bytes_ = round_up(group_inputs_ * merged_columns_, kernel_->depth_step) * staged_size_;
  steps_ = spec.rows.kernel * spec.columns.kernel / merged_columns_ *
           ceil_div(spec.in_channels / spec.groups * merged_columns_, kernel_->depth_step);
  // Without a ReLU, negative weights make the min identity's running sum large; shorter segments keep it precise.
  const int64_t most_steps = kernel_->segment_steps / (conversion_ == kFoldInfinity ? 4 : 1);
  segments_ = most_steps ? ceil_div(steps_, most_steps) : 1;
  segment_steps_ = ceil_div(steps_, segments_);
  segments_ = ceil_div(steps_, segment_steps_);
  block_step_bytes_ = spec.has_weights() ? kernels.lanes * kernel_->depth_step * staged_size_ : 0;

  if (!weights_.allocate_zeros(groups_ * group_blocks_ * steps_ * block_step_bytes_) ||
      !seeds_.allocate_zeros(groups_ * segments_ * group_blocks_ * kernels.lanes * sizeof(float)) ||
      !padding_.allocate_zeros(groups_ * pixel_bytes_ + kCacheLine)) {
    return kOutOfMemory;
  }
  if (constants.padding) stage_padding(constants.padding);
  if (!spec.has_weights()) return nullptr;

  const float* floats = static_cast<const float*>(constants.weights);
  const uint8_t* bytes = static_cast<const uint8_t*>(constants.weights);
  const auto code = [bytes, bits = spec.weight_bits](int64_t i) {
    const int64_t first = i * bits, last = first + bits - 1;
    return (bytes[first / 8] | bytes[last / 8] << 8) >> first % 8 & ((1 << bits) - 1);
  };
  const auto signed_code = [bytes](int64_t i) { return static_cast<int8_t>(bytes[i]); };
  if (!spec.byte_input && spec.input_relu && kernel_->window_sums) {
    // Against x >= 0, a negative weight adds x to the sum, just as a zero weight does.
    pack_weights<float>([floats](int64_t i) { return floats[i] < 0 ? 0 : floats[i]; });
  } else if (!spec.byte_input) {
    pack_weights<float>([floats](int64_t i) { return floats[i]; });
  } else if (spec.reduction == Reduction::kDense) {
    depthwise_ ? pack_weights<float>(signed_code) : pack_weights<int8_t>(signed_code);
  } else {
    depthwise_ ? pack_weights<float>(code) : pack_weights<uint8_t>(code);
  }
  const bool float_adder = !spec.byte_input && kernel_->window_sums;
  return !float_adder || pack_sparse_weights(floats) ? nullptr : kOutOfMemory;
}

}  // namespace adderctl
