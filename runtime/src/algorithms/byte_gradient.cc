// The input gradient, sum clamp(w - x, -1, 1) * dy, on bytes. It is a stand-in for the true gradient, and needs little
// precision. With codes of `unit` steps to 1.0, and the weights' codes one unit higher than the inputs',
//
//   clamp(w - x, -1, 1) * unit = min(max(w' - x', 0), 2 * unit) - unit
//
// which is a saturating subtract, a min and a dot product with dy's codes, less unit * sum dy.
//
// Each input channel has its own grid. It spans only the values where inputs and weights come within 1 of each other,
// since beyond them the clamp decides. Each image's dy has its own scale.
#include "algorithms/byte_gradient.h"

namespace adderctl {

const char kUnfitForBytes[] = "this gradient does not fit in bytes";

namespace {

constexpr int kMostUnit = 63;  // twice this is a signed byte, and two products of it fit 16 bits
constexpr int kLeastUnit = 4;
constexpr float kLeastDifference = 0.25f;  // of a channel's w - x, to span enough of the finest steps
constexpr float kLargestCode = 126.5f;     // which the dither may raise to 127
constexpr float kLeastGradient = 1e-30f;   // whose scale still has a reciprocal
constexpr int64_t kMostDepth = INT32_MAX / (2 * kMostUnit * 128);
constexpr int64_t kMostRangeTasks = 32;

float clamp(float value, float low, float high) { return value < low ? low : value > high ? high : value; }

// For each input position along an axis, the taps that meet it.
class Meetings {
 public:
  [[nodiscard]] bool list(const adderctl_axis& axis, int64_t tap_size, int64_t output_size) {
    if (!all_.allocate(axis.input * axis.kernel * sizeof(Meeting))) return false;
    if (!starts_.allocate((axis.input + 1) * sizeof(int32_t))) return false;
    int32_t count = 0;
    for (int64_t input = 0; input < axis.input; ++input) {
      starts()[input] = count;
      for (int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
        const int64_t start = input + axis.padding - tap * axis.dilation;
        if (start < 0 || start % axis.stride || start / axis.stride >= axis.output) continue;
        all()[count++] = {int32_t(tap * tap_size), int32_t(start / axis.stride * output_size)};
      }
    }
    starts()[axis.input] = count;
    return true;
  }

  Meeting* all() const { return all_.data<Meeting>(); }
  int32_t* starts() const { return starts_.data<int32_t>(); }

 private:
  Buffer all_, starts_;
};

class ByteGradient {
 public:
  ByteGradient(const adderctl_shape& shape, const KernelSet& kernels, const Threads& threads)
      : shape_(shape),
        kernel_(kernels.byte_gradient),
        threads_(threads),
        lanes_(kernels.lanes),
        padded_channels_(round_up(shape.in_channels, lanes_)),
        taps_(shape.rows.kernel * shape.columns.kernel),
        steps_(ceil_div(shape.out_channels, 4)),
        input_pixels_(shape.rows.input * shape.columns.input),
        output_pixels_(shape.rows.output * shape.columns.output) {}

  bool fits() const {
    return shape_.batch > 0 && shape_.groups == 1 && product(taps_, shape_.out_channels) <= kMostDepth &&
           output_pixels_ <= INT32_MAX && product(taps_, greater(shape_.rows.input, shape_.columns.input)) <= INT32_MAX;
  }

  Error choose_grids(const float* w, const float* x) {
    Buffer inputs, weights;
    if (Error error = find_ranges(x, shape_.batch * input_pixels_, inputs)) return error;
    if (Error error = find_ranges(w, shape_.out_channels * taps_, weights)) return error;
    if (!grid_values_.allocate_zeros(3 * padded_channels_ * sizeof(float))) return kOutOfMemory;
    float *const low = grid_values_.data<float>(), *const high = low + padded_channels_;
    float* const unit = high + padded_channels_;
    grids_ = {low, high, unit};
    float widest_difference = 0;
    for (int64_t channel = 0; channel < padded_channels_; ++channel) {
      unit[channel] = 1;
      if (channel >= shape_.in_channels) continue;
      const float x_low = inputs.data<float>()[channel], x_high = inputs.data<float>()[padded_channels_ + channel];
      const float w_low = weights.data<float>()[channel], w_high = weights.data<float>()[padded_channels_ + channel];
      const float difference = __builtin_fmaxf(w_high - x_low, x_high - w_low);
      if (!__builtin_isfinite(difference)) return kUnfitForBytes;
      widest_difference = __builtin_fmaxf(widest_difference, difference);
      low[channel] = clamp(w_low - 1, x_low, x_high);
      high[channel] = clamp(w_high + 1, x_low, x_high);
      unit[channel] = lesser(kMostUnit, int64_t(254 / (high[channel] - low[channel] + 2)));
      if (unit[channel] < kLeastUnit) return kUnfitForBytes;
    }
    return widest_difference < kLeastDifference ? kUnfitForBytes : nullptr;
  }

  Error round_gradient(const float* dy) {
    const int64_t values = output_pixels_ * shape_.out_channels;
    const int64_t tile_pixels = kernel_.tile_images * output_pixels_;
    if (!scales_.allocate_zeros(shape_.batch * sizeof(float)) ||
        !codes_.allocate((shape_.batch * output_pixels_ * steps_ + kernel_.tile_images) * sizeof(int32_t)) ||
        !sums_.allocate(tiles() * tile_pixels * sizeof(int32_t))) {
      return kOutOfMemory;
    }
    float* const scales = scales_.data<float>();
    // A tile's images are interleaved, so one thread takes them all.
    const Error error = threads_.share(tiles(), kernel_.tile_images * values, [&](int64_t first, int64_t end) {
      for (int64_t tile = first; tile < end; ++tile) {
        const int64_t first_image = tile * kernel_.tile_images, images = images_from(first_image);
        int32_t* const codes = codes_.data<int32_t>() + tile * tile_pixels * steps_;
        for (int64_t image = first_image; image < first_image + images; ++image) {
          const float largest = kernel_.largest_magnitude(dy + image * values, values);
          const bool usable = largest == 0 || (largest >= kLeastGradient && __builtin_isfinite(largest));
          scales[image] = usable ? largest / kLargestCode : -1;
          if (!usable) return;
          kernel_.round_gradient({dy + image * values, size_t(output_pixels_), size_t(shape_.out_channels),
                                  largest == 0 ? 0 : 1 / scales[image], uint32_t(image * output_pixels_),
                                  size_t(images), codes + (image - first_image)});
        }
        kernel_.sum_codes(codes, output_pixels_, steps_, images, sums_.data<int32_t>() + tile * tile_pixels);
      }
    });
    if (error) return error;
    for (int64_t image = 0; image < shape_.batch; ++image) {
      if (scales[image] < 0) return kUnfitForBytes;
    }
    return nullptr;
  }

  Error pack_weights(const float* w) {
    if (!weights_.allocate(padded_channels_ * taps_ * steps_ * 4)) return kOutOfMemory;
    const int64_t step_values = 4 * taps_ * shape_.in_channels;
    return threads_.share(steps_, step_values, [&](int64_t first, int64_t end) {
      for (int64_t step = first; step < end; ++step) {
        kernel_.pack_weights({w + step * step_values, size_t(lesser(4, shape_.out_channels - 4 * step)), size_t(taps_),
                              size_t(shape_.in_channels), grids_, weights_.data() + step * lanes_ * 4, size_t(steps_)});
      }
    });
  }

  Error reduce(const float* x, float* dx) const {
    Meetings rows, columns;
    if (!rows.list(shape_.rows, shape_.columns.kernel, shape_.columns.output) || !columns.list(shape_.columns, 1, 1)) {
      return kOutOfMemory;
    }
    const int64_t row_values = shape_.columns.input * shape_.in_channels;
    const int64_t row_cost = product(row_values, kernel_.tile_images, taps_, steps_) / 16;
    return threads_.share(tiles() * shape_.rows.input, row_cost, [&](int64_t first, int64_t end) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t image = task / shape_.rows.input * kernel_.tile_images, row = task % shape_.rows.input;
        const int64_t at = (image * shape_.rows.input + row) * row_values;
        ByteGradientArgs args;
        args.x = x + at;
        args.dx = dx + at;
        args.images = images_from(image);
        args.image_values = input_pixels_ * shape_.in_channels;
        args.columns = shape_.columns.input;
        args.channels = shape_.in_channels;
        args.grids = grids_;
        args.weights = weights_.data();
        args.taps = taps_;
        args.steps = steps_;
        args.codes = codes_.data<int32_t>() + image * output_pixels_ * steps_;
        args.sums = sums_.data<int32_t>() + image * output_pixels_;
        args.scales = scales_.data<float>() + image;
        args.rows = rows.all() + rows.starts()[row];
        args.rows_end = rows.all() + rows.starts()[row + 1];
        args.column_meetings = columns.all();
        args.column_starts = columns.starts();
        (2 * images_from(image) > kernel_.tile_images ? kernel_.reduce : kernel_.reduce_half)(args);
      }
    });
  }

 private:
  int64_t tiles() const { return ceil_div(shape_.batch, kernel_.tile_images); }
  int64_t images_from(int64_t first) const { return lesser(kernel_.tile_images, shape_.batch - first); }

  // Leaves each channel's least value, and then each one's greatest, at the start of `ends`.
  Error find_ranges(const float* values, int64_t rows, Buffer& ends) const {
    const int64_t channels = shape_.in_channels, size = 2 * padded_channels_;
    const int64_t tasks = lesser(lesser(threads_.most, kMostRangeTasks), ceil_div(rows * channels, 128 << 10));
    if (!ends.allocate(tasks * size * sizeof(float))) return kOutOfMemory;
    float* const all = ends.data<float>();
    for (int64_t i = 0; i < tasks * size; ++i)
      all[i] = i % size < padded_channels_ ? __builtin_inff() : -__builtin_inff();
    const Error error = threads_.each(tasks, [&](int64_t task) {
      const int64_t first = rows * task / tasks, end = rows * (task + 1) / tasks;
      float* const own = all + task * size;
      kernel_.ranges({values + first * channels, size_t(end - first), size_t(channels), own, own + padded_channels_});
    });
    for (int64_t task = 1; task < tasks; ++task) {
      for (int64_t i = 0; i < size; ++i) {
        const float other = all[task * size + i];
        if (i < padded_channels_ ? other < all[i] : other > all[i]) all[i] = other;
      }
    }
    return error;
  }

  const adderctl_shape& shape_;
  const ByteGradientKernel& kernel_;
  const Threads& threads_;
  const int64_t lanes_, padded_channels_, taps_, steps_, input_pixels_, output_pixels_;
  ChannelGrids grids_ = {};
  Buffer grid_values_, weights_, scales_, codes_, sums_;
};

}  // namespace

Error byte_input_gradient(const adderctl_shape& shape, const float* dy, const float* w, const float* x, float* dx,
                          const KernelSet& kernels, const Threads& threads) {
  ByteGradient gradient(shape, kernels, threads);
  if (!gradient.fits()) return kUnfitForBytes;
  if (Error error = gradient.round_gradient(dy)) return error;
  if (Error error = gradient.choose_grids(w, x)) return error;
  if (Error error = gradient.pack_weights(w)) return error;
  return gradient.reduce(x, dx);
}

}  // namespace adderctl
