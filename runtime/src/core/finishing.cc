#include "core/finishing.h"

namespace adderctl {

Error Finishing::prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
  spec_ = &spec;
  kernels_ = &kernels;
  for (int i = 0; i < 2; ++i) reads_residual_[i] = constants.weighs_residual(spec, i);
  if (reads_residual_[0]) last_row_ = kFirstWeight;
  if (reads_residual_[1]) last_row_ = kSecondWeight;
  if (spec.branch || spec.activation != Activation::kNone) last_row_ = kBranchBias;
  const size_t bytes = (last_row_ + 1) * spec.out_channels * sizeof(float);
  if (!coefficients_.allocate_zeros(bytes + kCacheLine)) return kOutOfMemory;
  memcpy(coefficients_.data(), constants.coefficients, bytes);
  suits_tiles_ = spec.byte_input && spec.byte_output && !spec.branch && constants.keeps_to_int32(spec);
  changes_nothing_ = suits_tiles_ && !reads_residual_[0] && !reads_residual_[1] && spec.activation == Activation::kNone;
  for (int64_t i = 0; i < spec.out_channels; ++i)
    changes_nothing_ &= *coefficient(kScale, i) == 1 && *coefficient(kBias, i) == 0;
  if (spec.activation == Activation::kNone) return nullptr;

  const bool curve = spec.activation == Activation::kCurve;
  const size_t activation_bytes = (curve ? kCurveValues : spec.out_channels) * sizeof(float);
  if (!activation_.allocate_zeros(activation_bytes + kCacheLine)) return kOutOfMemory;
  memcpy(activation_.data(), constants.activation, activation_bytes);
  shape_ = curve ? kParabola : spec.activation == Activation::kSlopes ? kSloped : kCapped;
  for (int i = 3; curve && i < kCurveValues; ++i) {
    if (constants.activation[i] != 0) shape_ = kCurved;
  }
  return nullptr;
}

FinishArgs Finishing::args(int64_t channel) const {
  FinishArgs args = {};
  args.scale = coefficient(kScale, channel);
  args.bias = coefficient(kBias, channel);
  args.activation = activation_.data<float>() + (shape_ == kSloped || shape_ == kCapped ? channel : 0);
  args.grid_scale = coefficient(kBranchScale, channel);
  args.grid_bias = coefficient(kBranchBias, channel);
  args.stride = spec_->out_channels;
  args.min = spec_->min;
  args.max = spec_->max;
  return args;
}

TileFinish Finishing::for_tiles(const Tensors& tensors, int64_t pixel, int64_t channel, int64_t channels) const {
  const int64_t element = pixel * spec_->out_channels + channel;
  TileFinish finish = {args(channel), 0, shape_};
  finish.args.channels = channels;
  finish.args.output = static_cast<uint8_t*>(tensors.output) + element * (spec_->byte_output ? 1 : 4);
  for (int i = 0; i < 2; ++i) {
    if (!reads_residual(i)) continue;
    finish.args.weights[finish.residuals] = coefficient(i ? kSecondWeight : kFirstWeight, channel);
    finish.args.residuals[finish.residuals++] =
        static_cast<const uint8_t*>(tensors.residuals[i]) + element * (spec_->byte_input ? 1 : 4);
  }
  return finish;
}

void Finishing::apply(const Tensors& tensors, const SumBlock& sums) const {
  const LayerSpec& spec = *spec_;
  const auto& by_residual_count =
      shape_ == kStraight ? kernels_->finish[spec.byte_input][spec.byte_output] : kernels_->activate[shape_];
  const int64_t panel = kPanelBlocks * kernels_->lanes;
  for (int64_t done = 0; done < sums.channels; done += panel) {
    const int64_t channel = sums.first_channel + done;
    TileFinish finish = for_tiles(tensors, sums.first_pixel, channel, lesser(panel, sums.channels - done));
    FinishArgs& args = finish.args;
    args.sums = sums.values + done;
    args.sums_stride = sums.stride;
    args.pixel_count = sums.pixel_count;
    by_residual_count[finish.residuals](args);
    if (!spec.branch) continue;
    args.scale = coefficient(kBranchScale, channel);
    args.bias = coefficient(kBranchBias, channel);
    args.output = static_cast<uint8_t*>(tensors.branch) +
                  (sums.first_pixel * spec.out_channels + channel) * (spec.byte_output ? 1 : 4);
    args.min = -__builtin_inff();
    args.max = __builtin_inff();
    by_residual_count[0](args);
  }
}

}  // namespace adderctl
