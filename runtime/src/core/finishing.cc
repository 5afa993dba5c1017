#include "core/finishing.h"

namespace adderctl {

Error Finishing::prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
  spec_ = &spec;
  kernels_ = &kernels;
  const size_t bytes = kCoefficientCount * spec.out_channels * sizeof(float);
  if (!coefficients_.allocate_zeros(bytes + kCacheLine)) return kOutOfMemory;
  memcpy(coefficients_.data(), constants.coefficients, bytes);
  for (int i = 0; i < 2; ++i) reads_residual_[i] = constants.weighs_residual(spec, i);
  if (spec.activation == Activation::kNone) return nullptr;

  const bool curve = spec.activation == Activation::kCurve;
  const size_t activation_bytes = (curve ? kCurveValues : spec.out_channels) * sizeof(float);
  if (!activation_.allocate_zeros(activation_bytes + kCacheLine)) return kOutOfMemory;
  memcpy(activation_.data(), constants.activation, activation_bytes);
  shape_ = curve ? kParabola : kSloped;
  for (int i = 3; curve && i < kCurveValues; ++i) {
    if (constants.activation[i] != 0) shape_ = kCurved;
  }
  return nullptr;
}

FinishArgs Finishing::args(int64_t channel) const {
  FinishArgs args;
  args.scale = coefficient(kScale, channel);
  args.bias = coefficient(kBias, channel);
  args.activation = activation_.data<float>() + (shape_ == kSloped ? channel : 0);
  args.grid_scale = coefficient(kBranchScale, channel);
  args.grid_bias = coefficient(kBranchBias, channel);
  args.stride = spec_->out_channels;
  args.min = spec_->min;
  args.max = spec_->max;
  return args;
}

void Finishing::apply(const Tensors& tensors, const SumBlock& sums) const {
  const LayerSpec& spec = *spec_;
  const auto& by_residual_count =
      shape_ == kStraight ? kernels_->finish[spec.byte_input][spec.byte_output] : kernels_->activate[shape_];
  const int64_t panel = kPanelBlocks * kernels_->lanes;
  for (int64_t done = 0; done < sums.channels; done += panel) {
    const int64_t channel = sums.first_channel + done, element = sums.first_pixel * spec.out_channels + channel;
    const int64_t input_offset = element * (spec.byte_input ? 1 : 4), offset = element * (spec.byte_output ? 1 : 4);
    FinishArgs args = this->args(channel);
    args.sums = sums.values + done;
    args.sums_stride = sums.stride;
    args.pixel_count = sums.pixel_count;
    args.channels = lesser(panel, sums.channels - done);
    args.output = static_cast<uint8_t*>(tensors.output) + offset;
    int residuals = 0;
    for (int i = 0; i < 2; ++i) {
      if (!reads_residual(i)) continue;
      args.weights[residuals] = coefficient(i ? kSecondWeight : kFirstWeight, channel);
      args.residuals[residuals++] = static_cast<const uint8_t*>(tensors.residuals[i]) + input_offset;
    }
    by_residual_count[residuals](args);
    if (!spec.branch) continue;
    args.scale = coefficient(kBranchScale, channel);
    args.bias = coefficient(kBranchBias, channel);
    args.output = static_cast<uint8_t*>(tensors.branch) + offset;
    args.min = -__builtin_inff();
    args.max = __builtin_inff();
    by_residual_count[0](args);
  }
}

}  // namespace adderctl
