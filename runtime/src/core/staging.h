// Staging: the copy of a band's input into a padded buffer, so that no inner loop meets a border or a tensor's end.
#pragma once

#include "core/bands.h"
#include "core/layer.h"

namespace adderctl {

// A layer of a few channels may treat a whole row of a window as one pixel, so that little of a step is padding.
enum class Merging {
  kNone,
  kByCopy,
  kInPlace,  // the row's last step runs into the next pixels, which only zero weights may meet
};

// How many columns of a window become one pixel, for steps of `step_inputs` values.
int64_t columns_to_merge(const LayerSpec& spec, int64_t channels, int64_t step_inputs, Merging merging);

// How a layer's staged pixels look. It is fixed with the weights.
struct StagedFormat {
  // `step_inputs` is how many values a step of the microkernel reads; zeros fill a pixel up to whole steps.
  Error prepare(const Layer& layer, const void* padding_values, Conversion to_staged, int64_t channels,
                int64_t step_inputs, Merging merging);

  Conversion conversion;
  int64_t groups, group_inputs;  // the last group may have fewer
  int64_t merged_columns, value_bytes, step_bytes, pixel_bytes;
  bool copies_columns;                  // to merge them
  size_t overread_bytes = kSlackBytes;  // how far past the last pixel the kernels may read
  Buffer padding;                       // [group][staged pixel]
};

// How one axis of the input maps to the staged band.
struct Sampling {
  Sampling(const Axis& axis, int64_t input_size)
      : size(input_size),
        padding(axis.padding),
        taps(axis.kernel),
        dilation(axis.dilation),
        step(taps == 1 ? axis.stride : 1),  // with one tap, what the stride skips is not staged
        stride(taps == 1 ? 1 : axis.stride) {}

  int64_t staged_count(int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
  StagedAxis staged(int64_t first_output, int64_t outputs) const;

  int64_t size, padding, taps, dilation, step, stride;
};

// The bytes of a window in the order of the weights, cut wherever a segment ends.
struct RunList {
  Run* runs;
  uint32_t* starts;  // of each segment's runs, and their end
};

// Stages bands for one worker.
class Stager {
 public:
  Stager(const Layer& layer, const StagedFormat& format, const Tensors& tensors);

  int64_t pitch() const { return staged_columns_.count; }  // in staged pixels
  // Fills in what depends on the input's geometry.
  Demands demands() const;
  int64_t most_pixels(const BandPlan& plan) const { return plan.images * rows_.staged_count(plan.rows) * pitch(); }
  void reserve(Workspace& workspace, const BandPlan& plan);
  void reserve(Workspace& workspace, RunList& list, int64_t segments) const;
  // A run covers `tap_bytes` of each tap. With `joins`, that is a whole pixel, and neighbouring taps share a run.
  void list_runs(const RunList& list, int64_t tap_bytes, int64_t segment_bytes, bool joins) const;

  void stage(const Band& band, int64_t group);
  WindowSumArgs window_sum_args(float* sums) const;

  // Of the band staged last.
  const uint8_t* pixels() const { return pixels_; }
  int64_t pixel_count() const { return staged_count_; }
  const int32_t* windows() const { return windows_; }

 private:
  void stage_merged(const StageArgs& band) const;

  const Layer& layer_;
  const StagedFormat& format_;
  const Tensors& tensors_;
  const Sampling rows_, columns_;
  const StagedAxis staged_columns_, unmerged_columns_;
  uint8_t *staged_ = nullptr, *unmerged_ = nullptr;
  const uint8_t* pixels_ = nullptr;
  int32_t* windows_ = nullptr;
  int64_t staged_count_ = 0;
};

}  // namespace adderctl
