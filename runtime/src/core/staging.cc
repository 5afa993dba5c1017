#include "core/staging.h"

namespace adderctl {

int64_t columns_to_merge(const LayerSpec& spec, int64_t channels, int64_t step_inputs, Merging merging) {
  const bool ragged =
      merging != Merging::kNone && channels >= spec.in_channels && channels < 16 && channels % step_inputs;
  // A copy repeats each input for every window that it is in.
  const bool affordable = merging == Merging::kInPlace || spec.columns.kernel <= 16 * lesser(spec.columns.stride, 16);
  return ragged && spec.columns.dilation == 1 && affordable ? spec.columns.kernel : 1;
}

Error StagedFormat::prepare(const Layer& layer, const void* padding_values, Conversion to_staged, int64_t channels,
                            int64_t step_inputs, Merging merging) {
  const LayerSpec& spec = layer.spec();
  conversion = to_staged;
  group_inputs = channels;
  groups = ceil_div(spec.in_channels, channels);
  value_bytes = conversion < kBytesToShorts ? 1 : conversion == kBytesToShorts ? 2 : 4;
  merged_columns = columns_to_merge(spec, channels, step_inputs, merging);
  step_bytes = step_inputs * value_bytes;
  copies_columns = merged_columns > 1 && merging == Merging::kByCopy;
  const bool packed = merged_columns > 1 && merging == Merging::kInPlace;
  pixel_bytes = (packed ? channels : round_up(channels * merged_columns, step_inputs)) * value_bytes;
  if (!padding.allocate_zeros(groups * pixel_bytes + kCacheLine)) return kOutOfMemory;

  // The padding goes through the same conversion as the input.
  const size_t size = spec.byte_input ? 1 : 4;
  const uint8_t* values = static_cast<const uint8_t*>(padding_values);
  constexpr StagedAxis kOnePixel = {0, 1, 1, 0, 1};
  for (int64_t group = 0; values && group < groups; ++group) {
    layer.kernels().stage[conversion]({values + group * channels * size, values + spec.in_channels * size, 0, 0,
                                       size_t(lesser(channels, spec.in_channels - group * channels)), kOnePixel,
                                       kOnePixel, spec.narrowing, nullptr, padding.data() + group * pixel_bytes,
                                       size_t(pixel_bytes)});
  }
  return nullptr;
}

StagedAxis Sampling::staged(int64_t first_output, int64_t outputs) const {
  const int64_t first = first_output * stride * step - padding, count = staged_count(outputs);
  const auto before = [&](int64_t position) {
    const int64_t distance = greater(position - first, 0);
    return lesser(count, step == 1 ? distance : ceil_div(distance, step));
  };
  return {first, step, count, before(0), before(size)};
}

Stager::Stager(const Layer& layer, const StagedFormat& format, const Tensors& tensors)
    : layer_(layer),
      format_(format),
      tensors_(tensors),
      rows_(layer.spec().rows, tensors.height),
      columns_(format.copies_columns ? Sampling({}, tensors.out_width) : Sampling(layer.spec().columns, tensors.width)),
      staged_columns_(columns_.staged(0, tensors.out_width)),
      unmerged_columns_(format.copies_columns
                            ? Sampling(layer.spec().columns, tensors.width).staged(0, tensors.out_width)
                            : StagedAxis{}) {}

Demands Stager::demands() const {
  Demands demands = {};
  demands.groups = format_.groups;
  demands.row_bytes = greater(product(pitch(), format_.pixel_bytes), unmerged_columns_.count * format_.group_inputs);
  demands.row_stride = rows_.stride;
  demands.window_rows = rows_.staged_count(1);
  return demands;
}

void Stager::reserve(Workspace& workspace, const BandPlan& plan) {
  workspace.reserve(windows_, plan.pixels);
  workspace.reserve(unmerged_,
                    rows_.staged_count(plan.rows) * unmerged_columns_.count * format_.group_inputs + kSlackBytes);
  workspace.reserve(staged_, most_pixels(plan) * format_.pixel_bytes + kSlackBytes);
}

void Stager::reserve(Workspace& workspace, RunList& list, int64_t segments) const {
  workspace.reserve(list.runs, rows_.taps * columns_.taps + segments);
  workspace.reserve(list.starts, segments + 1);
}

void Stager::list_runs(const RunList& list, int64_t tap_bytes, int64_t segment_bytes, bool joins) const {
  const int64_t joined = joins && columns_.dilation == 1 ? columns_.taps : 1;
  const int64_t run_bytes = round_up(joined * tap_bytes, format_.step_bytes);
  uint32_t runs = 0, segments = 0;
  int64_t room = 0;
  for (int64_t row = 0; row < rows_.taps; ++row) {
    for (int64_t column = 0; column < columns_.taps; column += joined) {
      int64_t begin = (row * rows_.dilation * pitch() + column * columns_.dilation) * format_.pixel_bytes;
      for (const int64_t end = begin + run_bytes; begin < end;) {
        if (room == 0) {
          list.starts[segments++] = runs;
          room = segment_bytes;
        }
        const int64_t bytes = lesser(room, end - begin);
        list.runs[runs++] = {uint32_t(begin), uint32_t(begin + bytes)};
        begin += bytes;
        room -= bytes;
      }
    }
  }
  list.starts[segments] = runs;
}

// Pads the band with its pixels packed, and then copies each window's row as one pixel.
void Stager::stage_merged(const StageArgs& band) const {
  StageArgs args = band;
  args.columns = unmerged_columns_;
  args.staged = unmerged_;
  args.staged_pixel_bytes = band.channels;
  layer_.kernels().stage[format_.conversion](args);
  args = band;
  args.image = unmerged_;
  args.row_bytes = unmerged_columns_.count * band.channels;
  args.tensor_end = unmerged_ + band.rows.count * args.row_bytes + kSlackBytes;
  args.channels *= format_.merged_columns;
  args.rows = {0, 1, band.rows.count, 0, band.rows.count};
  args.columns.step = layer_.spec().columns.stride;
  layer_.kernels().stage[kCopyBytes](args);
}

void Stager::stage(const Band& band, int64_t group) {
  const LayerSpec& spec = layer_.spec();
  const KernelSet& kernels = layer_.kernels();
  const size_t size = spec.byte_input ? 1 : 4, pixel_bytes = spec.in_channels * size;
  const size_t row_bytes = tensors_.width * pixel_bytes, image_bytes = tensors_.height * row_bytes;
  const int64_t first_channel = group * format_.group_inputs, width = tensors_.out_width;
  const uint8_t* const input = static_cast<const uint8_t*>(tensors_.input);
  StageArgs args = {input + band.first_image * image_bytes + first_channel * size,
                    input + tensors_.batch * image_bytes,
                    row_bytes,
                    pixel_bytes,
                    size_t(lesser(format_.group_inputs, spec.in_channels - first_channel)),
                    rows_.staged(band.first_row, band.rows),
                    staged_columns_,
                    spec.narrowing,
                    format_.padding.data() + group * format_.pixel_bytes,
                    staged_,
                    size_t(format_.pixel_bytes)};
  const int64_t image_pixels = args.rows.count * pitch();
  staged_count_ = band.images * image_pixels;
  // Where the copy would equal the input, the kernels read that.
  const auto all_of = [](const StagedAxis& axis) {
    return axis.step == 1 && axis.begin == 0 && axis.end == axis.count;
  };
  bool in_place = (format_.conversion == kCopyBytes || format_.conversion == kCopyFloats) && !format_.copies_columns &&
                  format_.groups == 1 && size_t(format_.pixel_bytes) == pixel_bytes && all_of(args.rows) &&
                  all_of(args.columns) && pitch() == tensors_.width &&
                  (band.images == 1 || args.rows.count == tensors_.height);
  if (in_place) pixels_ = args.image + args.rows.first * row_bytes;
  in_place = in_place && staged_count_ * pixel_bytes + format_.overread_bytes <= size_t(args.tensor_end - pixels_);
  if (!in_place) pixels_ = staged_;
  for (int64_t image = 0; image < band.images; ++image) {
    if (!in_place) format_.copies_columns ? stage_merged(args) : kernels.stage[format_.conversion](args);
    kernels.list_windows(windows_ + image * band.rows * width, int32_t(image * image_pixels), int32_t(band.rows),
                         int32_t(rows_.stride * pitch()), int32_t(width), int32_t(columns_.stride));
    args.image += image_bytes;
    args.staged += image_pixels * format_.pixel_bytes;
  }
}

WindowSumArgs Stager::window_sum_args(float* sums) const {
  return {pixels_,
          size_t(format_.pixel_bytes),
          size_t(staged_count_),
          {size_t(columns_.taps), size_t(rows_.taps)},
          {size_t(columns_.dilation), size_t(rows_.dilation * pitch())},
          sums};
}

}  // namespace adderctl
