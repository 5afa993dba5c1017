// What each instruction set provides. Kernels hold no state, allocate nothing and start no thread.
//
// A layer runs in three steps. `stage` copies a band of the input into a padded buffer, so that no later step meets
// a border or the end of a tensor. A microkernel reduces each window to one float sum per channel. `finish` turns
// the sums into outputs. This header holds data only: it is compiled under every set's flags.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "byte_gradient_args.h"
#include "unpacked_args.h"

// Compilers older than this header come with assemblers that lack AVX-VNNI.
#if __has_include(<avxvnniintrin.h>)
#define ADDERCTL_AVX_VNNI 1
#endif

namespace adderctl {

// A block is one vector of output channels; a panel, the unit that `finish` works on, is up to this many blocks.
constexpr int kPanelBlocks = 4;
constexpr int kMostLanes = 16;
// Kernels may read and write this far past the end of a scratch buffer (never of a tensor).
constexpr size_t kSlackBytes = 1024;

// From 8-bit codes to a coarser grid: min(limit, (max(x - offset, 0) * multiplier + 2^14) >> 15).
struct Narrowing {
  int16_t offset, multiplier, limit;
};
constexpr Narrowing kNoNarrowing = {0, 32767, 255};

enum Conversion {
  kCopyBytes,
  kNarrowBytes,
  kBytesToShorts,
  kWidenBytes,  // to float
  kNarrowAndWidenBytes,
  kCopyFloats,
  kReluFloats,
  kFoldInfinity,  // -inf to +inf: as far from any weight, and safe in the min identity
  kConversionCount
};

// Staged positions [0, count) read input positions first + i * step; those outside [begin, end) are padding.
struct StagedAxis {
  int64_t first, step, count, begin, end;
};

struct StageArgs {
  const uint8_t* image;  // at the first channel to copy
  const uint8_t* tensor_end;
  size_t row_bytes, pixel_bytes, channels;
  StagedAxis rows, columns;
  Narrowing narrowing;
  const uint8_t* padding;  // one staged pixel
  uint8_t* staged;
  size_t staged_pixel_bytes;
};

struct WindowSumArgs {
  const uint8_t* staged;
  size_t pixel_bytes, pixel_count;
  size_t taps[2], tap_distance[2];  // along columns and rows, in staged pixels
  void* sums;                       // one for each staged pixel: that of the window which starts there
};

// Contiguous bytes of a window, counted from its first.
struct Run {
  uint32_t begin, end;
};

// An activation's formula. A parabola is a curve whose later coefficients are zero.
enum Shape { kSloped, kParabola, kCurved, kCapped, kStraight };
constexpr int kCurveValues = 7;  // the limit, then the coefficients from the first power up

// y = clamp(scale * sum + bias + weights[0] * residuals[0] + weights[1] * residuals[1]), each step one fused
// multiply-add, in that order. Bytes are rounded to even and saturated instead of clamped. An activation comes
// before that and, unless it is a ceiling, then grid_scale * y + grid_bias.
struct FinishArgs {
  const float* sums;  // rows of whole blocks
  size_t sums_stride, pixel_count, channels;
  const float *scale, *bias, *weights[2];
  const float *activation, *grid_scale, *grid_bias;
  const void* residuals[2];
  void* output;
  size_t stride;  // of the output and the residuals, in elements
  float min, max;
};

// For a microkernel that finishes its tiles itself. `args` has no sums.
struct TileFinish {
  FinishArgs args;
  int residuals;
  Shape shape;
};

struct TileArgs {
  const uint8_t* staged;
  size_t pixel_bytes;
  const int32_t* windows;  // for each output pixel, the staged pixel where its window starts
  size_t pixel_count;
  const Run *runs, *runs_end;
  const uint8_t* weights;    // [step][block][depth_step / lane_inputs][lane][lane_inputs]
  size_t weight_bytes;       // what follows them is needed next, and gets prefetched
  const float* corrections;  // one per channel; integer kernels read them as int32
  const float* window_sums;
  float* sums;
  size_t sums_stride;
  bool accumulate;  // a later segment of the depth: add to `sums`
};

// The constant per channel that turns a microkernel's own reduction into the operator's sum.
enum class Correction {
  kZero,
  kLessMagnitude,  // -sum |w|, for a loop over |x - w|
  kTwiceNegative,  // 2 sum min(w, 0), for a loop over min(x, w)
  kSignFlip,       // 128 sum w, for a loop over (x - 128) * w
  kOppositeFlips,  // the same, but 127 sum w in the second half of each step, where the loop is over -(127 - x) * w
};

// Two weights of this sum, each times a byte, stay within 16 bits. A pair is an even input channel and the next.
constexpr int kLargestPair = 128;

struct Microkernel {
  int depth_step;     // input channels per step
  int lane_inputs;    // of those, how many lie side by side in the weights
  int segment_steps;  // the most steps to reduce in one go, or 0 for any number
  int max_blocks;
  bool on_shorts;    // it reads bytes that were staged in 16 bits each
  bool per_channel;  // each lane reads its own input channel, as a float
  Correction correction;
  void (*window_sums)(const WindowSumArgs&);      // null unless the loop uses the min identity
  void (*reduce[kPanelBlocks])(const TileArgs&);  // by block count, less one
  // Null, or the same for a layer of one segment, straight to bytes. It does whole tiles, and returns their pixels.
  size_t (*reduce_to_bytes[kPanelBlocks])(const TileArgs&, const TileFinish&);
};

// A weight above zero, and where its input starts in a segment's `rows`.
struct __attribute__((packed)) SparseWeight {
  float value;
  uint16_t row;
};

// One segment of the depth, for one tile of pixels. A row or a plane has room for a whole tile.
struct SparseArgs {
  const uint8_t* staged;
  size_t pixel_bytes;
  const int32_t* windows;
  size_t pixel_count;
  const Run *runs, *runs_end;
  const SparseWeight* weights;
  const uint32_t* starts;  // of each channel's weights, and their end
  size_t channels;
  float* rows;    // the segment's inputs, as [step][pixel]
  float* planes;  // the min terms, as [channel][pixel]
  bool accumulate;
};

struct SparseKernel {
  int tile_pixels, segment_steps;
  int least_pixels, least_channels;  // below these, the direct loop is faster
  void (*reduce)(const SparseArgs&);
  void (*to_pixels)(const SparseArgs&, const float* window_sums, float* sums);
};

// The output channels in one look-up.
constexpr int kTableBlock = 16;

struct TableBuildArgs {
  const uint8_t* codes;
  size_t count;
  const uint8_t* levels;  // four
  uint8_t* tables;
};

// One segment of the depth, for up to four blocks.
struct TableArgs {
  const uint8_t* tables;
  size_t pixel_bytes;
  const int32_t* windows;
  size_t pixel_count;
  const uint32_t *steps, *steps_end;  // where each step's tables are, from the start of a window; one more is readable
  size_t burst_steps;                 // how many entries a byte can add up
  const uint8_t* weights;             // [step][block][vector]
  const int32_t* corrections;         // null in a later segment, which adds to `sums`
  bool last;                          // until then `sums` are int32
  float* sums;                        // [pixel][block][channel]
};

struct TableKernel {
  int step_tables;
  // A vector of weights is [channel][table], and its indices count through all its tables. Otherwise it is
  // [table][channel], with the channels in the order 0, weave, 1, weave + 1 and so on.
  bool interleaved;
  int weave;
  // It reads tables from the second-level cache at full speed, and has no loads to spare for weights from there.
  bool streams_tables;
  void (*build_for_pairs)(const TableBuildArgs&);  // of inputs, with four levels
  void (*build_for_fours)(const TableBuildArgs&);  // with two levels
  void (*reduce[kPanelBlocks])(const TableArgs&);  // by block count, less one
  // Null, or the same for the last segment, straight to bytes. It does whole tiles, and returns their pixels.
  size_t (*reduce_to_bytes[kPanelBlocks])(const TableArgs&, const TileFinish&);
};

// The constants of one strip, with a value for each of its bytes. The corrections are int32.
enum StripRow { kStripCorrection, kStripScale, kStripBias, kStripSlopes, kStripGridScale, kStripGridBias, kStripRows };

// Whole rows of one image. The first window starts `top` rows and `left` bytes outside the input, in the padding.
struct DepthwiseArgs {
  const uint8_t* input;
  size_t top, left, input_rows, input_row_bytes, input_unit_bytes, tap_bytes;
  const uint8_t* padding;  // one pixel; it is read only where a unit is one too
  uint8_t* output;
  size_t rows, output_row_bytes, unit_bytes;
  const uint8_t* weights;   // [strip][row of the window][quad of columns][quarter][lane][column]
  const float* constants;   // [strip][StripRow][quarter][lane]
  const uint8_t* ceilings;  // [strip][byte]
  Shape shape;
  const float* curve;
};

struct DepthwiseKernel {
  Correction correction;
  void (*run[2][2])(const DepthwiseArgs&);  // null, or for 3x3 and 5x5, and by the stride of rows, less one
};

// Where the largest bytes go as they are, for a layer that finishing would not change. If null, they go to `sums`.
struct MaximumOutput {
  uint8_t* bytes;
  size_t stride, channels;
};

struct PlaneArgs {
  const float* planes;
  size_t plane_stride, channels, pixel_count;
  const float *scale, *bias;
  uint8_t* pixels;
};

// Pixels of one image. With g = gates[codes[channel]], y = (g * scale) * x + (g * offset + bias).
struct GateArgs {
  const uint8_t *input, *codes;
  const float *gates, *scale, *offset, *bias;
  size_t pixel_count, channels;
  uint8_t* output;
};

// One panel of channels over one image.
struct MeanArgs {
  const uint8_t* image;  // at the panel's first channel
  const uint8_t* tensor_end;
  size_t pixel_count, stride, channels;
  float* means;  // whole blocks
};

struct KernelSet {
  const char* name;
  int lanes;
  bool only_modelled;  // no real processor has checked its estimates of speed
  bool cheap_parts;    // a part of a vector is as quick to load and store as a whole one
  Microkernel adder, product, byte_adder, byte_product, gradient;
  Microkernel one_block_adder, one_block_byte_adder;
  Microkernel small_pair_product;  // empty, or faster for weights whose pairs each add up to kLargestPair at most
  Microkernel depthwise_adder, depthwise_product, depthwise_gradient, maximum;  // on floats
  SparseKernel sparse_adder;
  TableKernel table;
  DepthwiseKernel byte_depthwise_adder, byte_depthwise_product;
  void (*byte_maximum)(const TileArgs&, const MaximumOutput&);
  ByteGradientKernel byte_gradient;
  UnpackedKernel unpacked_adder;
  void (*stage[kConversionCount])(const StageArgs&);
  // windows[row * columns + column] = first + row * row_step + column * column_step
  void (*list_windows)(int32_t* windows, int32_t first, int32_t rows, int32_t row_step, int32_t columns,
                       int32_t column_step);
  void (*finish[2][2][3])(const FinishArgs&);         // by byte residuals, byte output and residual count
  void (*activate[kStraight][3])(const FinishArgs&);  // from bytes to bytes, by shape and residual count
  void (*gate)(const GateArgs&);
  bool (*quantize_planes)(const PlaneArgs&);  // false if a value is NaN or infinite
  void (*mean[2])(const MeanArgs&);           // of floats, and of bytes
  bool (*any_negative)(const float* values, size_t count);
  bool (*any_non_finite)(const float* values, size_t count);
};

extern const KernelSet kPortable, kAvx2, kAvxVnni, kAvx512, kAvx512Vnni, kAvx512Vbmi, kNeon, kNeonDot, kNeonI8mm;

// The set that ADDERCTL_KERNEL names, or else the best one. Null if this processor cannot run the named one.
const KernelSet* select_kernels();
constexpr const char* kUnknownKernel = "ADDERCTL_KERNEL names kernels that this processor cannot run";

}  // namespace adderctl
