// adderctl_fit_frame: a frame of any size becomes the pixels that `Preprocess.fit` gives, bit for bit.
//
// The width is fitted first and rounded to bytes, then the height. Blending is fast only between whole vectors, so for
// the width a strip of rows is transposed: a vector then holds one channel of one column, which also makes choosing
// channels free.
#include "adderctl.h"
#include "frames/bytes.h"

namespace adderctl::frames {
namespace {

constexpr int64_t kMaxSide = 65535;
constexpr uint32_t kGreyWeights[2][3] = {{19595 << 6, 38470 << 6, 7471 << 6}, {7471 << 6, 38470 << 6, 19595 << 6}};

struct Job {
  adderctl_frame frame;
  adderctl_fit fit;
  uint8_t* out;
  AxisTaps rows, columns;
};

template <int kWidth>
class Resizer {
 public:
  explicit Resizer(const Job& job)
      : job_(job),
        in_bytes_(job.columns.size() * job.frame.channels),
        out_bytes_(int64_t{job.fit.width} * job.fit.channels),
        narrowed_stride_(round_up(out_bytes_, kWidth)) {}

  ADDERCTL_FRAMES_INLINE Error run() {
    const AxisTaps& rows = job_.rows;
    // One block, because the allocator would hand several back to the system after every frame.
    const int64_t strip_bytes = round_up(in_bytes_, kWidth) * kWidth, blended_bytes = narrowed_stride_ * kWidth;
    Buffer memory;
    if (!memory.allocate(strip_bytes + blended_bytes + (rows.most() + kWidth) * narrowed_stride_)) return kOutOfMemory;
    strip_ = memory.data(), blended_ = strip_ + strip_bytes, narrowed_ = blended_ + blended_bytes;
    memset(blended_ + out_bytes_ * kWidth, 0, blended_bytes - out_bytes_ * kWidth);

    int64_t first = rows.begin(), end = first;  // the frame's rows that `narrowed_` holds
    for (int64_t y = 0; y < job_.fit.height; ++y) {
      const Taps taps = rows[y];
      for (; end < taps.first + taps.count; end += kWidth) {
        const int64_t spent = lesser(taps.first, end) - first;
        first += spent;
        memmove(narrowed_, narrowed_ + spent * narrowed_stride_, (end - first) * narrowed_stride_);
        transpose_strip(end);
        fit_width(narrowed_ + (end - first) * narrowed_stride_);
      }
      fit_height(narrowed_ + (taps.first - first) * narrowed_stride_, taps, job_.out + y * out_bytes_);
    }
    return nullptr;
  }

 private:
  using V = Vectors<kWidth>;

  ADDERCTL_FRAMES_INLINE void transpose_strip(int64_t top) {
    const adderctl_frame& frame = job_.frame;
    const int64_t left = job_.columns.begin() * frame.channels, to_edge = int64_t{frame.width} * frame.channels - left;
    for (int64_t byte = 0; byte < in_bytes_; byte += kWidth) {
      for (int64_t row = 0; row < kWidth; row += kTile) {
        const int64_t height = lesser(frame.height - top - row, kTile), width = lesser(to_edge - byte, kWidth);
        const uint8_t* in = frame.pixels + lesser(top + row, frame.height - 1) * frame.row_bytes + left + byte;
        int64_t stride = frame.row_bytes;
        uint8_t padded[kTile][kWidth];
        if (height < kTile || width < kWidth) {  // nothing outside the frame is read
          memset(padded, 0, sizeof padded);
          for (int64_t i = 0; i < height; ++i) memcpy(padded[i], in + i * stride, width);
          in = padded[0], stride = kWidth;
        }
        V::transpose(in, stride, strip_ + byte * kWidth + row, kWidth);
      }
    }
  }

  ADDERCTL_FRAMES_INLINE void fit_width(uint8_t* narrowed) {
    const adderctl_frame& frame = job_.frame;
    const int channels = job_.fit.channels;
    const int64_t pixel = frame.channels * kWidth;
    uint8_t *const strip = strip_, *const blended = blended_;
    const bool colour = frame.channels > 1 && channels > 1, reversed = !frame.bgr != !job_.fit.bgr;
    for (int64_t x = 0; frame.channels > 1 && channels == 1 && x < job_.columns.size(); ++x) {
      V::blend(strip + x * pixel, kWidth, kGreyWeights[frame.bgr != 0], 3, strip + x * pixel);
    }
    for (int64_t x = 0; x < job_.fit.width; ++x) {
      const Taps taps = job_.columns[x];
      for (int channel = 0; channel < channels; ++channel) {
        const int source = !colour ? 0 : reversed ? 2 - channel : channel;
        V::blend(strip + (taps.first - job_.columns.begin()) * pixel + source * kWidth, pixel, taps.weights, taps.count,
                 blended + (x * channels + channel) * kWidth);
      }
    }
    for (int64_t byte = 0; byte < narrowed_stride_; byte += kTile) {
      V::transpose(blended + byte * kWidth, kWidth, narrowed + byte, narrowed_stride_);
    }
  }

  ADDERCTL_FRAMES_INLINE void fit_height(const uint8_t* in, Taps taps, uint8_t* out) {
    const int64_t whole = out_bytes_ / kWidth * kWidth;
    uint8_t last[kWidth];
    for (int64_t byte = 0; byte < out_bytes_; byte += kWidth) {
      V::blend(in + byte, narrowed_stride_, taps.weights, taps.count, byte < whole ? out + byte : last);
    }
    memcpy(out + whole, last, out_bytes_ - whole);
  }

  const Job& job_;
  const int64_t in_bytes_, out_bytes_, narrowed_stride_;
  uint8_t* strip_ = nullptr;     // kWidth rows of the frame, transposed
  uint8_t* blended_ = nullptr;   // the same at the model's width
  uint8_t* narrowed_ = nullptr;  // upright again, after the earlier rows that are still needed
};

Error resize_128(const Job& job) { return Resizer<16>(job).run(); }
#if defined(__x86_64__)
__attribute__((target("avx2"))) Error resize_256(const Job& job) { return Resizer<32>(job).run(); }
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))) Error resize_512(const Job& job) {
  return Resizer<64>(job).run();
}
#endif

Error resize(const Job& job) {
#if defined(__x86_64__)
  const char* const kernel = adderctl_kernel();
  if (kernel && strncmp(kernel, "avx", 3) == 0) return strstr(kernel, "512") ? resize_512(job) : resize_256(job);
#endif
  return resize_128(job);
}

Error check(const adderctl_frame& frame, const adderctl_fit& fit) {
  const auto sound = [](int64_t side) { return side >= 1 && side <= kMaxSide; };
  if (!frame.pixels || !sound(frame.width) || !sound(frame.height)) return "a frame has 1 to 65535 pixels a side";
  if (frame.channels != 1 && frame.channels != 3 && frame.channels != 4) return "a frame has 1, 3 or 4 channels";
  if (frame.row_bytes && frame.row_bytes < size_t(frame.width) * frame.channels) return "a frame's rows overlap";
  if (!sound(fit.width) || !sound(fit.height) || (fit.channels != 1 && fit.channels != 3)) {
    return "a model's input has 1 to 65535 pixels a side, and 1 or 3 channels";
  }
  return fit.crop_fraction > 0 && fit.crop_fraction <= 1 ? nullptr : "the crop fraction must be above 0 and at most 1";
}

}  // namespace
}  // namespace adderctl::frames

const char* adderctl_fit_frame(const adderctl_frame* given, const adderctl_fit* fit, uint8_t* out) {
  using namespace adderctl::frames;
  if (const char* problem = check(*given, *fit)) return problem;
  Job job = {*given, *fit, out, {}, {}};
  adderctl_frame& frame = job.frame;
  const size_t packed = size_t(frame.width) * frame.channels;
  if (!frame.row_bytes) frame.row_bytes = packed;
  if (frame.height == fit->height && frame.width == fit->width && fit->crop_fraction == 1 &&
      frame.channels == fit->channels && !frame.bgr == !fit->bgr) {
    for (int y = 0; y < frame.height; ++y) memcpy(out + y * packed, frame.pixels + y * frame.row_bytes, packed);
    return nullptr;
  }
  const double down = double(frame.height) / fit->height, across = double(frame.width) / fit->width;
  const double scale = (down < across ? down : across) * fit->crop_fraction;
  const auto prepare = [scale](AxisTaps& taps, int inputs, int outputs) {
    const double margin = (inputs - outputs * scale) / 2;
    return taps.prepare(inputs, outputs, margin > 0 ? margin : 0);
  };
  if (!prepare(job.rows, frame.height, fit->height) || !prepare(job.columns, frame.width, fit->width)) {
    return adderctl::kOutOfMemory;
  }
  return resize(job);
}
