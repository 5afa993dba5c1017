// A training pass of a deep layer, whose weights change too often to be worth packing. For inputs that are never
// negative,
//
//   sum |x - w| = sum x + sum |w| - 2 sum min(x, max(w, 0))
//
// where padding adds only to the second sum. A tile is one position in several images, so it skips its padded taps,
// which are a third of all in a map of 4 by 4.
#include "algorithms/unpacked.h"

namespace adderctl {

const char kBetterPacked[] = "this layer runs faster with packed weights";

namespace {

constexpr int64_t kLeastChannels = 128, kLeastDepth = 512;  // less would not pay for adding up the lanes
constexpr int64_t kMostTaps = 49;                           // which bounds the list of them
constexpr int64_t kChunkBytes = 256 << 10;  // of inputs, which stay in the second-level cache for all panels

class UnpackedForward {
 public:
  UnpackedForward(const adderctl_shape& shape, const KernelSet& kernels, const Threads& threads)
      : shape_(shape),
        kernels_(kernels),
        kernel_(kernels.unpacked_adder),
        threads_(threads),
        channels_(shape.in_channels),
        taps_(shape.rows.kernel * shape.columns.kernel),
        positions_(shape.rows.output * shape.columns.output),
        pixels_(shape.batch * positions_),
        tile_count_(ceil_div(pixels_, kernel_.tile_pixels)) {}

  // More pixels than the depth pay for packing, which then skips half of the weights.
  bool fits() const {
    const int64_t depth = taps_ * channels_;
    return shape_.groups == 1 && channels_ % kUnpackedPanel == 0 && shape_.out_channels % kUnpackedPanel == 0 &&
           channels_ >= kLeastChannels && depth >= kLeastDepth && taps_ <= kMostTaps && pixels_ > 0 && pixels_ <= depth;
  }

  Error sum_inputs(const float* x) {
    const int64_t count = shape_.batch * shape_.rows.input * shape_.columns.input;
    if (!input_sums_.allocate(count * sizeof(float))) return kOutOfMemory;
    bool negative = false;
    const Error error = threads_.share(count, channels_, [&](int64_t first, int64_t end) {
      if (kernels_.any_negative(x + first * channels_, (end - first) * channels_)) {
        return __atomic_store_n(&negative, true, __ATOMIC_RELAXED);
      }
      for (int64_t i = first; i < end; ++i) {
        input_sums_.data<float>()[i] = kernel_.sum_magnitudes(x + i * channels_, channels_);
      }
    });
    return error ? error : negative ? kBetterPacked : nullptr;
  }

  Error sum_weights(const float* w, const float* bias) {
    if (!constants_.allocate(shape_.out_channels * sizeof(float))) return kOutOfMemory;
    const int64_t depth = taps_ * channels_;
    return threads_.share(shape_.out_channels, depth, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        constants_.data<float>()[i] = (bias ? bias[i] : 0) - kernel_.sum_magnitudes(w + i * depth, depth);
      }
    });
  }

  Error list_tiles(const float* x, float* y) {
    if (!tiles_.allocate_zeros(tile_count_ * sizeof(UnpackedTile)) ||
        !tile_taps_.allocate(tile_count_ * taps_ * sizeof(UnpackedTap)) ||
        !zeros_.allocate_zeros(channels_ * sizeof(float))) {
      return kOutOfMemory;
    }
    for (int64_t tile = 0; tile < tile_count_; ++tile) list_tile(tile, x, y);
    return nullptr;
  }

  Error reduce(const float* w) const {
    const int64_t depth = taps_ * channels_, panels = shape_.out_channels / kUnpackedPanel;
    const int64_t chunk = ceil_div(kChunkBytes, kernel_.tile_pixels * channels_ * sizeof(float));
    const int64_t cost = lesser(chunk, tile_count_) * kernel_.tile_pixels * depth;
    return threads_.share(ceil_div(tile_count_, chunk) * panels, cost, [&](int64_t first, int64_t end) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t output = task % panels * kUnpackedPanel, first_tile = task / panels * chunk;
        const UnpackedPanel panel = {w + output * depth, constants_.data<float>() + output, size_t(output),
                                     size_t(depth), size_t(channels_)};
        for (int64_t tile = first_tile; tile < lesser(first_tile + chunk, tile_count_); ++tile) {
          kernel_.reduce(tiles_.data<UnpackedTile>()[tile], panel);
        }
      }
    });
  }

 private:
  // Images go in groups as large as a tile, position by position. Only a smaller last group mixes positions.
  void list_tile(int64_t index, const float* x, float* y) {
    const adderctl_axis &rows = shape_.rows, &columns = shape_.columns;
    const int64_t size = kernel_.tile_pixels, first_image = index / positions_ * size;
    const int64_t images = lesser(size, shape_.batch - first_image), count = lesser(size, pixels_ - index * size);
    UnpackedTile& tile = tiles_.data<UnpackedTile>()[index];
    int64_t first_row[kMostUnpackedPixels], tops[kMostUnpackedPixels], lefts[kMostUnpackedPixels];
    for (int64_t m = 0; m < count; ++m) {
      const int64_t place = index % positions_ * size + m;
      const int64_t image = first_image + place % images, position = place / images;
      tile.outputs[m] = y + (image * positions_ + position) * shape_.out_channels;
      first_row[m] = image * rows.input;
      tops[m] = position / columns.output * rows.stride - rows.padding;
      lefts[m] = position % columns.output * columns.stride - columns.padding;
    }
    UnpackedTap* next = tile_taps_.data<UnpackedTap>() + index * taps_;
    tile.taps = next;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t down = tap / columns.kernel * rows.dilation, across = tap % columns.kernel * columns.dilation;
      bool meets_input = false;
      next->weight = tap * channels_;
      for (const float*& input : next->inputs) input = zeros_.data<float>();
      for (int64_t m = 0; m < count; ++m) {
        const int64_t row = tops[m] + down, column = lefts[m] + across;
        if (row < 0 || row >= rows.input || column < 0 || column >= columns.input) continue;
        const int64_t pixel = (first_row[m] + row) * columns.input + column;
        next->inputs[m] = x + pixel * channels_;
        tile.window_sums[m] += input_sums_.data<float>()[pixel];
        meets_input = true;
      }
      next += meets_input;
    }
    tile.taps_end = next;
  }

  const adderctl_shape& shape_;
  const KernelSet& kernels_;
  const UnpackedKernel& kernel_;
  const Threads& threads_;
  const int64_t channels_, taps_, positions_, pixels_, tile_count_;
  Buffer input_sums_, constants_, tiles_, tile_taps_, zeros_;
};

}  // namespace

Error unpacked_forward(const adderctl_shape& shape, const float* x, const float* w, const float* bias, float* y,
                       const KernelSet& kernels, const Threads& threads) {
  UnpackedForward forward(shape, kernels, threads);
  if (!forward.fits()) return kBetterPacked;
  if (Error error = forward.sum_inputs(x)) return error;
  if (Error error = forward.sum_weights(w, bias)) return error;
  if (Error error = forward.list_tiles(x, y)) return error;
  return forward.reduce(w);
}

}  // namespace adderctl
