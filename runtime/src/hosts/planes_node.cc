// QuantizePlanes: channels-first floats to channels-last bytes.
#include "hosts/node.h"

namespace adderctl {
namespace {

class PlanesNode {
 public:
  void load(Reader& reader) { channels_ = reader.float_rows(1, "coefficients", 2, 2, coefficients_); }

  void compute(Reader& reader) const {
    const Tensor x = reader.input(0, "X");
    if (!reader.require(x.rank == 4 && x.shape[1] == channels_, "'X' must be [batch, %lld, height, width]",
                        static_cast<long long>(channels_))) {
      return;
    }
    uint8_t* const output = static_cast<uint8_t*>(reader.output(0, {x.shape[0], x.shape[2], x.shape[3], channels_}));
    const int64_t pixels = product(x.shape[2], x.shape[3]), all_pixels = product(x.shape[0], pixels);
    if (reader.status() || all_pixels == 0) return;

    const float* const scale = coefficients_.data<float>();
    bool finite = true;
    reader.accept(reader.threads().share(all_pixels, channels_, [&](int64_t at, int64_t end) {
      while (at < end) {
        const int64_t image = at / pixels, pixel = at % pixels, count = lesser(end - at, pixels - pixel);
        const float* const planes = static_cast<const float*>(x.data) + image * channels_ * pixels + pixel;
        if (!reader.kernels().quantize_planes({planes, size_t(pixels), size_t(channels_), size_t(count), scale,
                                               scale + channels_, output + at * channels_})) {
          __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
        }
        at += count;
      }
    }));
    reader.accept(finite ? nullptr : kNotFinite);
  }

 private:
  Buffer coefficients_;
  int64_t channels_ = 0;
};

}  // namespace

constexpr ort::CustomOp kPlanesNode = callbacks_of<PlanesNode>();

}  // namespace adderctl
