// What a layer computes, and on what. docs/operators.md gives the meaning of each field.
#pragma once

#include "core/support.h"
#include "isa/kernels.h"

namespace adderctl {

// Limits, which also keep all index arithmetic far from overflow.
constexpr int64_t kMaxExtent = 1 << 24;          // channels, or a size, stride, dilation or padding along one axis
constexpr int64_t kMaxElements = INT32_MAX;      // in one image, one layer's weights or one padded band
constexpr int64_t kMaxByteDepth = 1 << 16;       // terms in one sum of bytes
constexpr int64_t kMaxBatchElements = 1l << 36;  // in one tensor

enum class Reduction {
  kAdder,     // sum (|x - w| - |w|)
  kProduct,   // sum x * w
  kGradient,  // sum clamp(w - r, -1, 1) * x, where r is the first residual
  kMaximum,
  kMean,  // over the whole image
};

// What follows the sums and residuals, on bytes. After slopes or a curve, the branch's scale and bias put
// the value on the output's grid.
enum class Activation {
  kNone,
  kSlopes,   // v < 0 ? slope * v : v
  kCurve,    // max(v, 0) + a polynomial of min(|v|, limit)
  kCeiling,  // min(v, ceiling)
};

// The rows of a layer's coefficients, which have one column for each output channel.
enum Coefficient { kScale, kBias, kFirstWeight, kSecondWeight, kBranchScale, kBranchBias, kCoefficientCount };

struct Axis {
  int64_t kernel = 1, stride = 1, dilation = 1, padding = 0;

  int64_t extent() const { return (kernel - 1) * dilation + 1; }
};

struct LayerSpec {
  Reduction reduction = Reduction::kAdder;
  bool byte_input = false, byte_output = false, branch = false;
  int64_t in_channels = 0, out_channels = 0, groups = 1;
  Axis rows, columns;
  bool input_relu = false;
  Narrowing narrowing = kNoNarrowing;
  int weight_bits = 8;  // as stored, with byte input
  // With levels, a stored weight has one or two bits, and picks one of them.
  bool has_levels = false;
  uint8_t levels[4] = {};
  Activation activation = Activation::kNone;
  float min = -__builtin_inff(), max = __builtin_inff();

  int64_t taps() const { return rows.kernel * columns.kernel; }
  int64_t weight_count() const { return product(out_channels, rows.kernel, columns.kernel, in_channels / groups); }
  int64_t depth() const { return weight_count() / out_channels; }  // the terms in one sum
  bool has_weights() const { return reduction != Reduction::kMaximum && reduction != Reduction::kMean; }
  bool is_depthwise() const { return groups == in_channels && groups == out_channels; }
  bool narrows() const { return memcmp(&narrowing, &kNoNarrowing, sizeof narrowing) != 0; }
  Error check() const;
};

// Read only while a layer is prepared.
struct LayerConstants {
  const void* weights;  // [out_channels][rows][columns][in_channels / groups]; bytes are a little-endian bit stream
  const void* padding;  // one value for each input channel, or null for zeros
  const float* coefficients;
  const float* activation = nullptr;  // a slope or a ceiling for each output channel, or the curve

  // A residual whose weights are all zero is never read.
  bool weighs_residual(const LayerSpec& spec, int index) const;
  // Whether a layer on bytes gives, before rounding, only values that an int32 holds.
  bool keeps_to_int32(const LayerSpec& spec) const;
};

// The value of each weight of a layer on bytes.
class ByteWeights {
 public:
  ByteWeights(const LayerSpec& spec, const LayerConstants& constants)
      : bytes_(static_cast<const uint8_t*>(constants.weights)),
        levels_(spec.has_levels ? spec.levels : nullptr),
        bits_(spec.weight_bits),
        signed_(spec.reduction == Reduction::kProduct) {}

  int operator()(int64_t index) const {
    if (signed_) return static_cast<int8_t>(bytes_[index]);
    const int64_t first = index * bits_, last = first + bits_ - 1;
    const int code = (bytes_[first >> 3] | bytes_[last >> 3] << 8) >> (first & 7) & ((1 << bits_) - 1);
    return levels_ ? levels_[code] : code;
  }

 private:
  const uint8_t *bytes_, *levels_;
  int bits_;
  bool signed_;
};

// What one weight adds to its channel's correction.
inline double correction_term(Correction correction, double weight, bool second_half = false) {
  switch (correction) {
    case Correction::kLessMagnitude:
      return -__builtin_fabs(weight);
    case Correction::kTwiceNegative:
      return weight - __builtin_fabs(weight);
    case Correction::kSignFlip:
      return 128 * weight;
    case Correction::kOppositeFlips:
      return (second_half ? 127 : 128) * weight;
    default:
      return 0;
  }
}

// All are channels-last.
struct Tensors {
  int64_t batch, height, width, out_height, out_width;
  const void* input;
  const void* residuals[2];  // shaped like the output, and typed like the input
  void* output;
  void* branch;  // the second output, if the layer has one

  // Looks at sizes alone, so that a caller can refuse an output before it allocates one.
  Error check(const LayerSpec& spec) const;
};

}  // namespace adderctl
