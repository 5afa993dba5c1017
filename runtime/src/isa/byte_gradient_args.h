// The input gradient on bytes: what its kernels take. algorithms/byte_gradient.cc explains the arithmetic.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace adderctl {

// Widens low[c] and high[c], which have whole blocks, to hold each channel's values. A NaN makes high[c] infinite.
struct RangeArgs {
  const float* values;  // [row][channel]
  size_t rows, channels;
  float *low, *high;
};

// One entry for each input channel, in whole blocks. An input's code is round((clamp(x, low, high) - low) * unit).
struct ChannelGrids {
  const float *low, *high, *unit;
};

// Up to four output channels of the weights.
struct PackGradientWeightsArgs {
  const float* weights;  // [output][tap][channel]
  size_t outputs, taps, channels;
  ChannelGrids grids;
  uint8_t* codes;  // [block][tap][step][lane][4], at these outputs' step
  size_t steps;    // of four output channels
};

// The output gradient of one image of a tile.
struct RoundGradientArgs {
  const float* gradient;  // [pixel][output]
  size_t pixels, outputs;
  float factor;
  uint32_t seed;
  size_t images;   // in the tile
  int32_t* codes;  // [pixel][step][image], four in each, at this image
};

// Along one axis, a tap and the output position whose window meets an input with it.
struct Meeting {
  int32_t tap, output;
};

// One row of the input gradient, for one tile of images.
struct ByteGradientArgs {
  const float* x;
  float* dx;
  size_t images, image_values, columns, channels;
  ChannelGrids grids;
  const uint8_t* weights;
  size_t taps, steps;
  const int32_t *codes, *sums;
  const float* scales;             // of each image's codes
  const Meeting *rows, *rows_end;  // with taps and outputs counted in whole rows
  const Meeting* column_meetings;
  const int32_t* column_starts;  // of each column's meetings, and their end
};

struct ByteGradientKernel {
  int tile_images;
  void (*ranges)(const RangeArgs&);
  float (*largest_magnitude)(const float* values, size_t count);  // not finite if a value is not
  void (*pack_weights)(const PackGradientWeightsArgs&);
  void (*round_gradient)(RoundGradientArgs);
  // A tile's sums of each pixel's codes, as [pixel][tile_images]. It reads up to a tile past the codes' end.
  void (*sum_codes)(const int32_t* codes, size_t pixels, size_t steps, size_t images, int32_t* sums);
  void (*reduce)(ByteGradientArgs);
  void (*reduce_half)(ByteGradientArgs);  // for at most half a tile
};

}  // namespace adderctl
