// PixelShuffle and QPixelShuffle: each pixel's channels become a block of pixels. A transposed convolution ends in one.
#include "hosts/node.h"

namespace adderctl {
namespace {

class ShuffleNode {
 public:
  void load(Reader& reader) {
    reader.integers("block", 1, block_);
    reader.integers("crop", 0, crop_);
    channels_outer_ = reader.integer("channels_outer", 0, 1);
  }

  void compute(Reader& reader) const {
    const Tensor x = reader.input(0, "X");
    if (reader.status()) return;
    const int64_t area = block_[0] * block_[1];
    if (!reader.require(x.rank == 4 && x.shape[3] > 0 && x.shape[3] % area == 0,
                        "'X' must be [batch, height, width, a multiple of %lld]", static_cast<long long>(area)) ||
        !reader.require(x.shape[1] <= kMaxExtent && x.shape[2] <= kMaxExtent, "a height or width exceeds 2^24")) {
      return;
    }
    const int64_t shape[] = {x.shape[0], x.shape[1] * block_[0] - crop_[0] - crop_[2],
                             x.shape[2] * block_[1] - crop_[1] - crop_[3], x.shape[3] / area};
    reader.require(shape[1] > 0 && shape[2] > 0, "attribute 'crop' leaves nothing of the image");
    void* const output = reader.output(0, shape);
    if (reader.status() || shape[0] == 0) return;
    const bool bytes = reader.op().inputs[0] == ort::kUint8;
    reader.accept(reader.threads().share(shape[0] * shape[1], shape[2] * shape[3], [&](int64_t first, int64_t end) {
      bytes ? write_rows<uint8_t>(x, shape, output, first, end) : write_rows<uint32_t>(x, shape, output, first, end);
    }));
  }

 private:
  // Each column of the block is a pass over the row.
  template <class T>
  void write_rows(const Tensor& x, const int64_t (&shape)[4], void* output, int64_t first, int64_t end) const {
    const int64_t width = shape[2], channels = shape[3], depth = x.shape[3];
    const int64_t channel_step = channels_outer_ ? depth / channels : 1;
    for (int64_t row = first; row < end; ++row) {
      const int64_t y = row % shape[1] + crop_[0], source_row = row / shape[1] * x.shape[1] + y / block_[0];
      for (int64_t column = 0; column < lesser(width, block_[1]); ++column) {
        const int64_t at = column + crop_[1], place = y % block_[0] * block_[1] + at % block_[1];
        const T* const source = static_cast<const T*>(x.data) + (source_row * x.shape[2] + at / block_[1]) * depth +
                                place * (channels_outer_ ? 1 : channels);
        T* const target = static_cast<T*>(output) + (row * width + column) * channels;
        const auto pass = channels <= 4       ? copy<T, 0>
                          : channel_step == 1 ? copy<T, 1>
                          : channel_step == 4 ? copy<T, 4>
                                              : copy<T, 0>;
        pass(source, depth, channel_step, target, block_[1] * channels, ceil_div(width - column, block_[1]), channels);
      }
    }
  }

  // With a known step, the compiler moves a pixel's channels as vectors. Otherwise the long loop goes inside.
  template <class T, int kChannelStep>
  static void copy(const T* __restrict source, int64_t source_step, int64_t channel_step, T* __restrict target,
                   int64_t target_step, int64_t pixels, int64_t channels) {
    if constexpr (kChannelStep) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        for (int64_t i = 0; i < channels; ++i) {
          target[pixel * target_step + i] = source[pixel * source_step + i * kChannelStep];
        }
      }
    } else {
      for (int64_t i = 0; i < channels; ++i) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel) {
          target[pixel * target_step + i] = source[pixel * source_step + i * channel_step];
        }
      }
    }
  }

  int64_t block_[2] = {}, crop_[4] = {};
  bool channels_outer_ = false;
};

}  // namespace

constexpr ort::CustomOp kShuffleNode = callbacks_of<ShuffleNode>();

}  // namespace adderctl
