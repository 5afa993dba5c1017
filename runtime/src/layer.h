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

constexpr Error kPoolFailed = "the host's thread pool failed";

// The host's threads: run calls work(context, i) for each i below `count`, in any order, and waits.
struct Threads {
  bool (*run)(const Threads&, size_t count, void (*work)(void* context, size_t i), void* context);
  const void* host;
  int64_t most;

  // Calls work(first, end) over equal shares of `items`, each of which reads `item_values` values.
  template <class Work>
  Error share(int64_t items, int64_t item_values, Work work) const {
    constexpr int64_t kTaskValues = 128 << 10;
    const int64_t tasks = lesser(lesser(most, items), product(items, item_values) / kTaskValues);
    if (tasks <= 1) return work(0, items), nullptr;
    auto task = [&](int64_t index) { work(items * index / tasks, items * (index + 1) / tasks); };
    const auto call = [](void* erased, size_t index) { (*static_cast<decltype(task)*>(erased))(index); };
    return run(*this, tasks, call, &task) ? nullptr : kPoolFailed;
  }
};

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
  bool pack_sparse_weights(const float* weights);
  void stage_padding(const void* padding);
  Error run_windows(const Tensors& tensors, const Threads& threads) const;
  Error run_mean(const Tensors& tensors, const Threads& threads) const;
  // From the sums of `count` pixels and one panel to the outputs, the first of which is `element`.
  void finish(const Tensors& tensors, const float* sums, int64_t count, int64_t channel, int64_t channels,
              int64_t element) const;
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
  // With a few input channels, a staged pixel holds a whole row of a window, so that little of a step is padding.
  int64_t merged_columns_ = 1;
  int64_t staged_size_ = 0, pixel_bytes_ = 0;  // of a staged value and a staged pixel
  int64_t steps_ = 0, segment_steps_ = 0, segments_ = 0, block_step_bytes_ = 0;
  bool reads_residual_[2] = {};
  Buffer weights_;  // [group][slice of max_blocks][step][block][lane][depth_step]
  Buffer seeds_;    // [group][segment][block][lane]
  Buffer padding_;  // [group][staged pixel]
  Buffer coefficients_;
  // The sparse kernel's copy of the weights. It has no segments where that kernel could not win.
  int64_t sparse_segments_ = 0, sparse_segment_steps_ = 0;
  Buffer sparse_weights_;
  Buffer sparse_starts_;  // [group][segment][output], and the end
};

}  // namespace adderctl
