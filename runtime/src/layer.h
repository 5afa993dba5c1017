// One windowed layer on channels-last tensors. ONNX Runtime's operators and PyTorch's share it.
#pragma once

#include "kernels.h"
#include "support.h"

namespace adderctl {

// Limits, which also keep all index arithmetic far from overflow.
constexpr int64_t kMaxExtent = 1 << 24;          // channels, or a size, stride, dilation or padding along one axis
constexpr int64_t kMaxElements = INT32_MAX;      // in one image, one layer's weights or one padded band
constexpr int64_t kMaxByteDepth = 1 << 16;       // terms in one sum of bytes
constexpr int64_t kMaxBatchElements = 1l << 36;  // in one tensor

enum class Reduction {
  kAdder,     // sum (|x - w| - |w|)
  kDense,     // sum x * w
  kGradient,  // sum clamp(w - r, -1, 1) * x, where r is the first residual
  kMaximum,
  kMean,  // over the whole image
};

// The rows of a layer's coefficients, which have one column for each output channel.
enum Coefficient { kScale, kBias, kFirstWeight, kSecondWeight, kBranchScale, kBranchBias, kCoefficientCount };

struct Axis {
  int64_t kernel = 1, stride = 1, dilation = 1, padding = 0;

  int64_t extent() const { return (kernel - 1) * dilation + 1; }
};

struct LayerSpec {
  Reduction reduction = Reduction::kAdder;
  bool byte_input = false, byte_output = false;
  int64_t in_channels = 0, out_channels = 0, groups = 1;
  Axis rows, columns;
  bool input_relu = false;
  Narrowing narrowing = kNoNarrowing;
  int weight_bits = 8;  // with byte input
  float min = -__builtin_inff(), max = __builtin_inff();

  int64_t weight_count() const { return product(out_channels, rows.kernel, columns.kernel, in_channels / groups); }
  bool has_weights() const { return reduction != Reduction::kMaximum && reduction != Reduction::kMean; }
  Error check() const;
};

// Read only by Layer::prepare.
struct LayerConstants {
  const void* weights;  // [out_channels][rows][columns][in_channels / groups]; bytes are a little-endian bit stream
  const void* padding;  // one value for each input channel, or null for zeros
  const float* coefficients;
};

struct Tensors {
  int64_t batch, height, width, out_height, out_width;
  const void* input;
  const void* residuals[2];  // shaped like the output, and typed like the input
  void* output;
  void* branch;  // the optional second output
};

// The host's threads: run calls work(context, i) for each i below `count`, in any order, and waits.
struct Threads {
  bool (*run)(const Threads&, size_t count, void (*work)(void* context, size_t i), void* context);
  const void* host;
  int64_t most;
};

constexpr Error kPoolFailed = "the host's thread pool failed";

class Layer {
 public:
  // The work on weights. `spec` has passed its check.
  Error prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels);
  // Looks at sizes alone, so that a caller can refuse an output before it allocates one.
  Error check(const Tensors& tensors) const;
  // The work on data, for tensors that passed the check. Several threads may call it at once.
  Error run(const Tensors& tensors, const Threads& threads) const;

  const LayerSpec& spec() const { return spec_; }
  // A residual whose weights are all zero is never read.
  bool reads_residual(int index) const { return reads_residual_[index]; }

 private:
  friend class Job;

  void choose_kernel();
  template <class Stored, class Reader>
  void pack_weights(Reader weight);
  void stage_padding(const void* padding);
  int64_t inputs_of(int64_t group) const { return lesser(group_inputs_, spec_.in_channels - group * group_inputs_); }
  int64_t outputs_of(int64_t group) const {
    return lesser(group_outputs_, spec_.out_channels - group * group_outputs_);
  }
  const float* coefficient(Coefficient row, int64_t channel) const {
    return coefficients_.data<float>() + row * spec_.out_channels + channel;
  }

  LayerSpec spec_;
  const KernelSet* kernels_ = nullptr;
  const Microkernel* kernel_ = nullptr;
  Conversion conversion_ = kCopyFloats;
  // A depthwise layer runs as groups of one panel, whose lanes each read their own channel. The last may be narrower.
  bool depthwise_ = false;
  int64_t groups_ = 0, group_inputs_ = 0, group_outputs_ = 0, group_blocks_ = 0;
  int64_t staged_size_ = 0, pixel_bytes_ = 0;  // of a staged value and a staged pixel
  int64_t steps_ = 0, segment_steps_ = 0, segments_ = 0, block_step_bytes_ = 0;
  bool reads_residual_[2] = {};
  Buffer weights_;  // [group][slice of max_blocks][step][block][lane][depth_step]
  Buffer seeds_;    // [group][segment][block][lane]
  Buffer padding_;  // [group][staged pixel]
  Buffer coefficients_;
};

}  // namespace adderctl
