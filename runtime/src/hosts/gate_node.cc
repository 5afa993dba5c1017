// QChannelGate: the product that ends a squeeze-and-excitation block. For one image it is a scale and a bias for each
// channel, applied to bytes.
#include "hosts/node.h"

namespace adderctl {
namespace {

class GateNode {
 public:
  void load(Reader& reader) {
    channels_ = reader.float_rows(2, "coefficients", 3, 3, coefficients_);
    const Tensor gates = reader.constant(3, "gates");
    if (reader.require(gates.is(256) && reader.all_finite(gates.data, 256), "'gates' must be 256 finite values")) {
      memcpy(gates_, gates.data, sizeof gates_);
    }
  }

  void compute(Reader& reader) const {
    const Tensor x = reader.input(0, "X"), codes = reader.input(1, "G");
    reader.require(x.rank == 4 && x.shape[3] == channels_, "'X' must be [batch, height, width, %lld]",
                   static_cast<long long>(channels_));
    reader.require(codes.is(x.shape[0], 1, 1, channels_), "'G' must have one value for each image and channel");
    uint8_t* const output = static_cast<uint8_t*>(reader.output(0, x.shape));
    const int64_t pixels = product(x.shape[1], x.shape[2]), all_pixels = product(x.shape[0], pixels);
    if (reader.status() || all_pixels == 0) return;

    const float* const scale = coefficients_.data<float>();
    reader.accept(reader.threads().share(all_pixels, channels_, [&](int64_t at, int64_t end) {
      while (at < end) {
        const int64_t count = lesser(end - at, pixels - at % pixels);
        reader.kernels().gate({static_cast<const uint8_t*>(x.data) + at * channels_,
                               static_cast<const uint8_t*>(codes.data) + at / pixels * channels_, gates_, scale,
                               scale + channels_, scale + 2 * channels_, size_t(count), size_t(channels_),
                               output + at * channels_});
        at += count;
      }
    }));
  }

 private:
  Buffer coefficients_;
  float gates_[256];
  int64_t channels_ = 0;
};

}  // namespace

constexpr ort::CustomOp kGateNode = callbacks_of<GateNode>();

}  // namespace adderctl
