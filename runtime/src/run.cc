// What every run of a layer shares, and the mean, which needs no windows.
#include "layer.h"

namespace adderctl {

Error Layer::check(const Tensors& tensors) const {
  const int64_t sizes[] = {tensors.height, tensors.width, tensors.out_height, tensors.out_width};
  for (int64_t size : sizes) {
    if (size < 1 || size > kMaxExtent) return "an image's height and width must be from 1 to 2^24";
  }
  const int64_t image = greater(product(tensors.height, tensors.width, spec_.in_channels),
                                product(tensors.out_height, tensors.out_width, spec_.out_channels));
  if (image > kMaxElements) return "one image may have at most 2^31 - 1 elements";
  if (tensors.batch < 0 || product(tensors.batch, image) > kMaxBatchElements) {
    return "a batch may have at most 2^36 elements";
  }
  return nullptr;
}

Error Layer::run(const Tensors& tensors, const Threads& threads) const {
  if (tensors.batch == 0) return nullptr;
  return spec_.reduction == Reduction::kMean ? run_mean(tensors, threads) : run_windows(tensors, threads);
}

Error Layer::run_mean(const Tensors& tensors, const Threads& threads) const {
  const int64_t channels = spec_.in_channels, pixels = tensors.height * tensors.width, size = spec_.byte_input ? 1 : 4;
  const int64_t panel = kPanelBlocks * kernels_->lanes, panels = ceil_div(channels, panel);
  const uint8_t* const input = static_cast<const uint8_t*>(tensors.input);
  return threads.share(tensors.batch * panels, pixels * panel, [&](int64_t first, int64_t end) {
    for (int64_t item = first; item < end; ++item) {
      const int64_t image = item / panels, channel = item % panels * panel, count = lesser(panel, channels - channel);
      float means[kPanelBlocks * kMostLanes];
      kernels_->mean[spec_.byte_input]({input + (image * pixels * channels + channel) * size,
                                        input + tensors.batch * pixels * channels * size, size_t(pixels),
                                        size_t(channels), size_t(count), means});
      finish(tensors, means, 1, channel, count, image * channels + channel);
    }
  });
}

void Layer::finish(const Tensors& tensors, const float* sums, int64_t count, int64_t channel, int64_t channels,
                   int64_t element) const {
  const auto& by_residual_count = kernels_->finish[spec_.byte_input][spec_.byte_output];
  const int64_t input_offset = element * (spec_.byte_input ? 1 : 4), offset = element * (spec_.byte_output ? 1 : 4);
  FinishArgs args = {sums,
                     size_t(count),
                     size_t(channels),
                     coefficient(kScale, channel),
                     coefficient(kBias, channel),
                     {},
                     {},
                     static_cast<uint8_t*>(tensors.output) + offset,
                     size_t(spec_.out_channels),
                     spec_.min,
                     spec_.max};
  int residuals = 0;
  for (int i = 0; i < 2; ++i) {
    if (!reads_residual(i)) continue;
    args.weights[residuals] = coefficient(i ? kSecondWeight : kFirstWeight, channel);
    args.residuals[residuals++] = static_cast<const uint8_t*>(tensors.residuals[i]) + input_offset;
  }
  by_residual_count[residuals](args);
  if (!tensors.branch) return;
  args.scale = coefficient(kBranchScale, channel);
  args.bias = coefficient(kBranchBias, channel);
  args.output = static_cast<uint8_t*>(tensors.branch) + offset;
  args.min = -__builtin_inff();
  args.max = __builtin_inff();
  by_residual_count[0](args);
}

}  // namespace adderctl
