// The float adder on unpacked weights: what its kernels take. algorithms/unpacked.cc explains the arithmetic.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace adderctl {

constexpr int kUnpackedPanel = 16;  // output channels, and what the input channels are a multiple of
constexpr int kMostUnpackedPixels = 8;

// One tap of a tile of output pixels. Where a pixel's tap is padding, its input is a pixel of zeros.
struct UnpackedTap {
  size_t weight;  // where the tap starts among an output channel's weights
  const float* inputs[kMostUnpackedPixels];
};

struct UnpackedTile {
  const UnpackedTap *taps, *taps_end;
  float* outputs[kMostUnpackedPixels];  // null past the last pixel
  float window_sums[kMostUnpackedPixels];
};

struct UnpackedPanel {
  const float* weights;    // of its first output channel
  const float* constants;  // likewise
  size_t first_output, depth, channels;
};

struct UnpackedKernel {
  int tile_pixels;
  float (*sum_magnitudes)(const float* values, size_t count);
  void (*reduce)(const UnpackedTile&, UnpackedPanel);
};

}  // namespace adderctl
