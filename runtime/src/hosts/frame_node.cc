// FitFrame: a batch of frames of any size, cropped and resized. adder_export/frames.py specifies it.
#include "adderctl.h"
#include "hosts/node.h"

namespace adderctl {
namespace {

constexpr int64_t kMaxSide = 65535;

class FrameNode {
 public:
  void load(Reader& reader) {
    int64_t crop[2] = {};
    reader.integers("crop", 1, crop);
    fit_.height = int32_t(reader.integer("height", 1, kMaxSide));
    fit_.width = int32_t(reader.integer("width", 1, kMaxSide));
    fit_.channels = int32_t(reader.integer("channels", 1, 3));
    bgr_ = int32_t(reader.integer("bgr", 0, 1));
    if (reader.require(fit_.channels != 2 && crop[0] <= crop[1], "'channels' must be 1 or 3, and 'crop' at most 1")) {
      fit_.crop_fraction = double(crop[0]) / double(crop[1]);
    }
  }

  void compute(Reader& reader) const {
    const Tensor x = reader.input(0, "X");
    const int64_t batch = x.shape[0], height = x.shape[1], width = x.shape[2], channels = x.shape[3];
    const bool sound = x.rank == 4 && lesser(height, width) > 0 && greater(height, width) <= kMaxSide &&
                       (channels == 1 || channels == 3 || channels == 4);
    if (!reader.require(sound, "frames must be [batch, height, width, 1, 3 or 4 channels], with sides up to 65535")) {
      return;
    }
    adderctl_fit fit = fit_;
    if (height == fit.height && width == fit.width) fit.crop_fraction = 1;  // it has been cropped already
    uint8_t* const y = static_cast<uint8_t*>(reader.output(0, {batch, fit.height, fit.width, fit.channels}));
    if (reader.status() || batch == 0) return;

    const int64_t in_bytes = height * width * channels, out_bytes = product(fit.height, fit.width, fit.channels);
    Error failure = nullptr;
    reader.accept(reader.threads().share(batch, in_bytes + out_bytes, [&](int64_t at, int64_t end) {
      for (; at < end; ++at) {
        const uint8_t* const pixels = static_cast<const uint8_t*>(x.data) + at * in_bytes;
        const adderctl_frame frame = {pixels, int32_t(width), int32_t(height), int32_t(channels), bgr_, 0};
        if (Error error = adderctl_fit_frame(&frame, &fit, y + at * out_bytes)) {
          __atomic_store_n(&failure, error, __ATOMIC_RELAXED);
        }
      }
    }));
    reader.accept(failure);
  }

 private:
  adderctl_fit fit_ = {};
  int32_t bgr_ = 0;
};

}  // namespace

constexpr ort::CustomOp kFrameNode = callbacks_of<FrameNode>();

}  // namespace adderctl
