// The layers with no weights.
#include "algorithms/tiled.h"

namespace adderctl {
namespace {

class WindowMaximum : public Tiled {
 public:
  using Tiled::Tiled;

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) {
    return spec.reduction == Reduction::kMaximum;
  }
  Error prepare(const LayerConstants& constants) { return prepare_with(layer_.kernels().maximum, constants); }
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

extern const Algorithm kWindowMaximum = algorithm_of<WindowMaximum>("maximum");
extern const Algorithm kImageMean = algorithm_of<ImageMean>("mean");

}  // namespace adderctl
