#include "core/spec.h"

namespace adderctl {
namespace {

bool within(int64_t value, int64_t least) { return value >= least && value <= kMaxExtent; }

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
  if (byte_input && has_weights() && depth() > kMaxByteDepth) {
    return "an integer layer may sum at most 65,536 terms";
  }
  return nullptr;
}

bool LayerConstants::weighs_residual(const LayerSpec& spec, int index) const {
  const float* const row = coefficients + (index ? kSecondWeight : kFirstWeight) * spec.out_channels;
  for (int64_t channel = 0; channel < spec.out_channels; ++channel) {
    if (row[channel] != 0) return true;
  }
  return false;
}

bool LayerConstants::keeps_to_int32(const LayerSpec& spec) const {
  double bend = 0;  // the most that a curve adds
  for (int power = kCurveValues - 1; spec.activation == Activation::kCurve && power > 0; --power) {
    bend = (bend + __builtin_fabs(activation[power])) * __builtin_fabs(activation[0]);
  }
  const double largest_sum = spec.depth() * 255. * (spec.reduction == Reduction::kProduct ? 128 : 1);
  for (int64_t channel = 0; channel < spec.out_channels; ++channel) {
    const auto size = [&](Coefficient row) { return __builtin_fabs(coefficients[row * spec.out_channels + channel]); };
    double most = size(kScale) * largest_sum + size(kBias) + 255 * (size(kFirstWeight) + size(kSecondWeight)) + bend;
    if (spec.activation == Activation::kSlopes) most *= 1 + __builtin_fabs(activation[channel]);
    if (spec.activation == Activation::kCeiling) {
      most += __builtin_fabs(activation[channel]);
    } else if (spec.activation != Activation::kNone) {
      most = most * (1 + size(kBranchScale)) + size(kBranchBias);
    }
    if (!(most < 1 << 30)) return false;
  }
  return true;
}

Error Tensors::check(const LayerSpec& spec) const {
  const int64_t sizes[] = {height, width, out_height, out_width};
  for (int64_t size : sizes) {
    if (size < 1 || size > kMaxExtent) return "an image's height and width must be from 1 to 2^24";
  }
  const int64_t image =
      greater(product(height, width, spec.in_channels), product(out_height, out_width, spec.out_channels));
  if (image > kMaxElements) return "one image may have at most 2^31 - 1 elements";
  if (batch < 0 || product(batch, image) > kMaxBatchElements) {
    return "a batch may have at most 2^36 elements";
  }
  return nullptr;
}

}  // namespace adderctl
