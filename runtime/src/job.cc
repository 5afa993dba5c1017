// One run of a layer: splitting it into items, and the loops that take an item through the kernels.
//
// An item is a band of output rows (or of small images), one group, and a slice of that group's panels. Workers claim
// items in order and keep their staged band from one to the next, so a lone thread repeats no work.
#include "layer.h"

namespace adderctl {
namespace {

constexpr int64_t kItemSteps = 24'000;         // vector steps worth handing to another thread
constexpr int64_t kBandPixels = 192;           // enough to pay for reading the weights
constexpr int64_t kLeastBandPixels = 48;       // below this, reading the weights is the bottleneck
constexpr int64_t kBandBytes = 256 << 10;      // stays in the second-level cache
constexpr int64_t kSmallBandBytes = 24 << 10;  // stays in the first
constexpr int64_t kChunkVectors = 384;         // of sums, between the microkernel and `finish`
// In a deep layer the sums matter less than reading the weights only once.
constexpr int64_t kDeepSteps = 128, kDeepChunkPixels = 288;
constexpr int64_t kEnoughItems = 8;
constexpr int64_t kSparseBandPixels = 288, kLeastSparseSlice = 64;
constexpr int64_t kSparseChannels = 512;  // whose planes stay in the second-level cache

// How one axis of the input maps to the staged band.
struct Sampling {
  Sampling(const Axis& axis, int64_t input_size)
      : size(input_size),
        padding(axis.padding),
        taps(axis.kernel),
        dilation(axis.dilation),
        step(taps == 1 ? axis.stride : 1),  // with one tap, what the stride skips is not staged
        stride(axis.stride / step) {}

  int64_t staged_count(int64_t outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }

  StagedAxis staged(int64_t first_output, int64_t outputs) const {
    const int64_t first = first_output * stride * step - padding, count = staged_count(outputs);
    const auto before = [&](int64_t position) {
      const int64_t distance = greater(position - first, 0);
      return lesser(count, step == 1 ? distance : ceil_div(distance, step));
    };
    return {first, step, count, before(0), before(size)};
  }

  int64_t size, padding, taps, dilation, step, stride;
};

}  // namespace

class Job {
 public:
  Job(const Layer& layer, const Tensors& tensors)
      : layer_(layer),
        spec_(layer.spec_),
        kernel_(*layer.kernel_),
        sparse_(layer.kernels_->sparse_adder),
        lanes_(layer.kernels_->lanes),
        tensors_(tensors),
        rows_(spec_.rows, tensors.height),
        columns_(layer.merged_columns_ > 1 ? Sampling({}, tensors.out_width) : Sampling(spec_.columns, tensors.width)),
        staged_columns_(columns_.staged(0, tensors.out_width)),
        unmerged_columns_(layer.merged_columns_ > 1
                              ? Sampling(spec_.columns, tensors.width).staged(0, tensors.out_width)
                              : StagedAxis{}),
        steps_(layer.steps_),
        panels_(ceil_div(layer.group_blocks_, kPanelBlocks)) {}

  Error run(const Threads& threads) {
    if (Error error = plan()) return error;
    const int64_t workers = lesser(lesser(items_, threads.most), total_steps_ / kItemSteps);
    if (workers <= 1) {
      work();
    } else if (!threads.run(threads, workers, [](void* job, size_t) { static_cast<Job*>(job)->work(); }, this)) {
      return kPoolFailed;
    }
    return __atomic_load_n(&out_of_memory_, __ATOMIC_RELAXED) ? kOutOfMemory : nullptr;
  }

 private:
  struct Segments {
    Run* runs;
    uint32_t* starts;  // of each segment's runs
  };

  struct Scratch {
    uint8_t *staged, *unmerged;
    float *sums, *window_sums, *rows, *planes;
    int32_t* windows;
    Segments dense, sparse;
  };

  // Output pixels [first, first + count) of the whole batch.
  struct Band {
    int64_t first, count;
    bool sparse;
  };

  Error plan() {
    const int64_t width = tensors_.out_width, height = tensors_.out_height;
    const int64_t row_bytes =
        greater(product(staged_columns_.count, layer_.pixel_bytes_), unmerged_columns_.count * spec_.in_channels);
    if (product(row_bytes, rows_.staged_count(1)) > kMaxElements) return "one padded row of windows exceeds 2 GiB";
    const int64_t pixel_steps = steps_ * layer_.group_blocks_;
    total_steps_ = product(tensors_.batch, height, width, layer_.groups_, pixel_steps);

    const int64_t enough = layer_.sparse_segments_ ? kSparseBandPixels : kBandPixels;
    const int64_t wanted = greater(enough, 2 * kItemSteps / pixel_steps);
    const auto pixels_in = [&](int64_t bytes) { return bytes * width / (row_bytes * rows_.stride); };
    const int64_t pixels = greater(lesser(wanted, pixels_in(kSmallBandBytes)),
                                   lesser(enough, greater(kLeastBandPixels, pixels_in(kBandBytes))));
    // Rows that two bands share are staged twice, so a band is no shorter than half of them.
    const int64_t shared_rows = lesser(rows_.staged_count(1) / rows_.stride / 2, 16 * kBandBytes / row_bytes);
    band_rows_ = ceil_div(height, ceil_div(height, greater(ceil_div(pixels, width), shared_rows)));
    image_bands_ = ceil_div(height, band_rows_);
    const int64_t image_bytes = product(row_bytes, rows_.staged_count(band_rows_));
    if (image_bytes > kMaxElements) return "one padded band of the input exceeds 2 GiB";
    band_images_ = greater(1, lesser(lesser(tensors_.batch, pixels / (height * width)), 16 * kBandBytes / image_bytes));

    const int64_t stagings = ceil_div(tensors_.batch, band_images_) * image_bands_ * layer_.groups_;
    const int64_t wanted_slices = lesser(ceil_div(4 * kEnoughItems, stagings), total_steps_ / stagings / kItemSteps);
    slice_panels_ = stagings >= kEnoughItems ? panels_ : ceil_div(panels_, greater(1, wanted_slices));
    // Threads that write into one pair of cache lines slow each other.
    const int64_t line_panels = ceil_div(kCacheLine, kPanelBlocks * lanes_ * (spec_.byte_output ? 1 : 4));
    slice_panels_ = round_up(slice_panels_, panels_ >= 2 * kEnoughItems * line_panels ? 2 * line_panels : line_panels);
    may_be_sparse_ = layer_.sparse_segments_ && band_images_ * band_rows_ * width >= sparse_.least_pixels;
    // Each slice transposes the input anew.
    if (may_be_sparse_) slice_panels_ = greater(slice_panels_, kLeastSparseSlice / (kPanelBlocks * lanes_));
    slices_ = ceil_div(panels_, slice_panels_);
    items_ = stagings * slices_;
    return nullptr;
  }

  // Items [first, end), all of one staging.
  struct Claim {
    int64_t first, end;
  };

  // Up to one in `parts` of the items left. Slices taken together share their staging and transposing.
  Claim claim(int64_t parts) {
    int64_t first = __atomic_load_n(&next_item_, __ATOMIC_RELAXED), end;
    do end = lesser(round_up(first + 1, slices_), first + greater(1, (items_ - first) / parts));
    while (!__atomic_compare_exchange_n(&next_item_, &first, end, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return {first, end};
  }

  void work() {
    Claim items = claim(kEnoughItems);
    if (items.first >= items_) return;
    __atomic_fetch_add(&workers_, 1, __ATOMIC_RELAXED);
    Buffer memory;
    Scratch scratch;
    if (!allocate(memory, scratch)) return __atomic_store_n(&out_of_memory_, true, __ATOMIC_RELAXED);
    const int64_t step_bytes = kernel_.depth_step * layer_.staged_size_;
    list_runs(scratch.dense, layer_.segment_steps_ * step_bytes);
    if (may_be_sparse_) list_runs(scratch.sparse, layer_.sparse_segment_steps_ * sizeof(float));
    Band band = {};
    const auto parts = [&] { return 2 * __atomic_load_n(&workers_, __ATOMIC_RELAXED) - 1; };
    for (int64_t staged = -1; items.first < items_; items = claim(parts())) {
      const int64_t staging = items.first / slices_, group = staging % layer_.groups_;
      if (staging != staged) band = stage(scratch, staging / layer_.groups_, group);
      staged = staging;
      const int64_t first = items.first % slices_ * slice_panels_;
      const int64_t end = lesser(panels_, first + (items.end - items.first) * slice_panels_);
      if (band.sparse) {
        const int64_t panel = kPanelBlocks * lanes_;
        compute_sparse(scratch, band, group, first * panel, lesser(end * panel, layer_.group_outputs_));
      } else {
        for (int64_t panel = first; panel < end; ++panel) compute(scratch, band, group, panel * kPanelBlocks);
      }
    }
  }

  bool allocate(Buffer& memory, Scratch& scratch) const {
    const int64_t staged_pixels = band_images_ * rows_.staged_count(band_rows_) * staged_columns_.count;
    const int64_t tile = may_be_sparse_ ? sparse_.tile_pixels : 0;
    const int64_t chunk = (steps_ >= kDeepSteps ? kDeepChunkPixels * kPanelBlocks : kChunkVectors) * lanes_;
    const auto lay_out = [&](auto place) {
      place(scratch.sums, greater(chunk, tile * kPanelBlocks * lanes_));
      place(scratch.window_sums, kernel_.window_sums ? staged_pixels : 0);
      place(scratch.windows, band_images_ * band_rows_ * tensors_.out_width);
      place(scratch.dense.runs, rows_.taps * columns_.taps + layer_.segments_);
      place(scratch.dense.starts, layer_.segments_ + 1);
      place(scratch.sparse.runs, tile ? rows_.taps * columns_.taps + layer_.sparse_segments_ : 0);
      place(scratch.sparse.starts, layer_.sparse_segments_ + 1);
      place(scratch.rows, (layer_.sparse_segment_steps_ + 3) * tile);
      place(scratch.planes, lesser(kSparseChannels, layer_.group_blocks_ * lanes_) * tile);
      place(scratch.unmerged,
            rows_.staged_count(band_rows_) * unmerged_columns_.count * spec_.in_channels + kSlackBytes);
      place(scratch.staged, staged_pixels * layer_.pixel_bytes_ + kSlackBytes);
    };
    const auto room = [](auto* part, int64_t count) { return round_up(count * sizeof *part, kCacheLine) + kCacheLine; };
    int64_t size = 0;
    lay_out([&](auto*& part, int64_t count) { size += room(part = nullptr, count); });
    if (!memory.allocate(size)) return false;
    uint8_t* next = memory.data();
    lay_out([&](auto*& part, int64_t count) {
      part = reinterpret_cast<decltype(+part)>(next);
      next += room(part, count);
    });
    return true;
  }

  // The bytes of a window in the order of the packed weights, cut wherever a segment ends.
  void list_runs(const Segments& list, int64_t segment_bytes) const {
    const int64_t joined = columns_.dilation == 1 && !layer_.depthwise_ ? columns_.taps : 1;
    const int64_t run_bytes =
        layer_.depthwise_ ? kernel_.depth_step * layer_.staged_size_ : joined * layer_.pixel_bytes_;
    uint32_t runs = 0, segments = 0;
    int64_t room = 0;
    for (int64_t row = 0; row < rows_.taps; ++row) {
      for (int64_t column = 0; column < columns_.taps; column += joined) {
        int64_t begin =
            (row * rows_.dilation * staged_columns_.count + column * columns_.dilation) * layer_.pixel_bytes_;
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
  void stage_merged(const StageArgs& band, uint8_t* unmerged) const {
    StageArgs args = band;
    args.columns = unmerged_columns_;
    args.staged = unmerged;
    args.staged_pixel_bytes = band.channels;
    layer_.kernels_->stage[layer_.conversion_](args);
    args = band;
    args.image = unmerged;
    args.row_bytes = unmerged_columns_.count * band.channels;
    args.tensor_end = unmerged + band.rows.count * args.row_bytes + kSlackBytes;
    args.channels *= layer_.merged_columns_;
    args.rows = {0, 1, band.rows.count, 0, band.rows.count};
    args.columns.step = spec_.columns.stride;
    layer_.kernels_->stage[kCopyBytes](args);
  }

  Band stage(const Scratch& scratch, int64_t band, int64_t group) const {
    const int64_t first_image = band / image_bands_ * band_images_, first_row = band % image_bands_ * band_rows_;
    const int64_t images = lesser(band_images_, tensors_.batch - first_image);
    const int64_t rows = lesser(band_rows_, tensors_.out_height - first_row), width = tensors_.out_width;
    const size_t size = spec_.byte_input ? 1 : 4, pixel_bytes = spec_.in_channels * size;
    const size_t row_bytes = tensors_.width * pixel_bytes, image_bytes = tensors_.height * row_bytes;
    const uint8_t* const input = static_cast<const uint8_t*>(tensors_.input);
    StageArgs args = {input + first_image * image_bytes + group * layer_.group_inputs_ * size,
                      input + tensors_.batch * image_bytes,
                      row_bytes,
                      pixel_bytes,
                      size_t(layer_.inputs_of(group)),
                      rows_.staged(first_row, rows),
                      staged_columns_,
                      spec_.narrowing,
                      layer_.padding_.data() + group * layer_.pixel_bytes_,
                      scratch.staged,
                      size_t(layer_.pixel_bytes_)};
    const int64_t pitch = staged_columns_.count, image_pixels = args.rows.count * pitch;
    for (int64_t image = 0; image < images; ++image) {
      layer_.merged_columns_ > 1 ? stage_merged(args, scratch.unmerged)
                                 : layer_.kernels_->stage[layer_.conversion_](args);
      layer_.kernels_->list_windows(scratch.windows + image * rows * width, int32_t(image * image_pixels),
                                    int32_t(rows), int32_t(rows_.stride * pitch), int32_t(width),
                                    int32_t(columns_.stride));
      args.image += image_bytes;
      args.staged += image_pixels * layer_.pixel_bytes_;
    }
    if (kernel_.window_sums) {
      kernel_.window_sums({scratch.staged,
                           size_t(layer_.pixel_bytes_),
                           size_t(images * image_pixels),
                           {size_t(columns_.taps), size_t(rows_.taps)},
                           {size_t(columns_.dilation), size_t(rows_.dilation * pitch)},
                           scratch.window_sums});
    }
    const int64_t count = images * rows * width;
    const bool sparse =
        may_be_sparse_ && count >= sparse_.least_pixels &&
        (spec_.input_relu || !layer_.kernels_->any_negative(reinterpret_cast<const float*>(scratch.staged),
                                                            images * image_pixels * layer_.group_inputs_));
    return {(first_image * tensors_.out_height + first_row) * width, count, sparse};
  }

  // A group's outputs [first, end) over one band, in tiles of about equal size.
  void compute_sparse(const Scratch& scratch, Band band, int64_t group, int64_t first, int64_t end) const {
    for (; first < end; first += kSparseChannels) {
      const int64_t channels = lesser(kSparseChannels, end - first);
      for (int64_t done = 0, count; done < band.count; done += count) {
        const int64_t left = band.count - done;
        count = lesser(left, round_up(ceil_div(left, ceil_div(left, sparse_.tile_pixels)), lanes_));
        SparseArgs args;
        args.staged = scratch.staged;
        args.pixel_bytes = layer_.pixel_bytes_;
        args.windows = scratch.windows + done;
        args.pixel_count = count;
        args.weights = layer_.sparse_weights_.data<SparseWeight>();
        args.channels = channels;
        args.rows = scratch.rows;
        args.planes = scratch.planes;
        for (int64_t segment = 0; segment < layer_.sparse_segments_; ++segment) {
          args.runs = scratch.sparse.runs + scratch.sparse.starts[segment];
          args.runs_end = scratch.sparse.runs + scratch.sparse.starts[segment + 1];
          args.starts = layer_.sparse_starts_.data<uint32_t>() +
                        (group * layer_.sparse_segments_ + segment) * layer_.group_outputs_ + first;
          args.accumulate = segment > 0;
          sparse_.reduce(args);
        }
        for (int64_t at = 0; at < channels; at += args.channels) {
          const int64_t channel = group * layer_.group_outputs_ + first + at;
          args.channels = lesser(kPanelBlocks * lanes_, channels - at);
          args.planes = scratch.planes + at * sparse_.tile_pixels;
          sparse_.to_pixels(args, scratch.window_sums, scratch.sums);
          layer_.finish(tensors_, scratch.sums, count, channel, args.channels,
                        (band.first + done) * spec_.out_channels + channel);
        }
      }
    }
  }

  // One panel over one band, a chunk of pixels at a time.
  void compute(const Scratch& scratch, Band band, int64_t group, int64_t first_block) const {
    const int64_t channel = group * layer_.group_outputs_ + first_block * lanes_;
    const int64_t channels = lesser(kPanelBlocks * lanes_, layer_.outputs_of(group) - first_block * lanes_);
    const int64_t blocks = ceil_div(channels, lanes_);
    constexpr int64_t kChunks[] = {kChunkVectors, kChunkVectors / 2, kChunkVectors / 3, kChunkVectors / 4};
    const int64_t chunk = steps_ >= kDeepSteps ? kDeepChunkPixels : kChunks[blocks - 1];
    for (int64_t done = 0; done < band.count; done += chunk) {
      const int64_t count = lesser(chunk, band.count - done);
      const int64_t element = (band.first + done) * spec_.out_channels + channel;
      if (spec_.reduction == Reduction::kGradient) {
        const float* x = static_cast<const float*>(tensors_.residuals[0]) + element;
        for (int64_t pixel = 0; pixel < count; ++pixel) {
          memcpy(scratch.sums + pixel * blocks * lanes_, x + pixel * spec_.out_channels, channels * sizeof(float));
        }
      }
      reduce(scratch, done, count, group, first_block, blocks);
      layer_.finish(tensors_, scratch.sums, count, channel, channels, element);
    }
  }

  void reduce(const Scratch& scratch, int64_t first, int64_t count, int64_t group, int64_t first_block,
              int64_t blocks) const {
    TileArgs args;
    args.pixel_bytes = layer_.pixel_bytes_;
    args.windows = scratch.windows + first;
    args.pixel_count = count;
    args.window_sums = scratch.window_sums;
    args.sums_stride = blocks * lanes_;
    for (int64_t done = 0; done < blocks; done += kernel_.max_blocks) {
      const int64_t block = first_block + done, width = lesser(kernel_.max_blocks, blocks - done);
      args.staged = scratch.staged + (layer_.depthwise_ ? block * lanes_ * sizeof(float) : 0);
      args.sums = scratch.sums + done * lanes_;
      args.weight_bytes = layer_.segment_steps_ * width * layer_.block_step_bytes_;
      const uint8_t* const weights =
          layer_.weights_.data() + (group * layer_.group_blocks_ + block) * layer_.steps_ * layer_.block_step_bytes_;
      for (int64_t segment = 0; segment < layer_.segments_; ++segment) {
        args.runs = scratch.dense.runs + scratch.dense.starts[segment];
        args.runs_end = scratch.dense.runs + scratch.dense.starts[segment + 1];
        args.weights = weights + segment * args.weight_bytes;
        args.seeds = layer_.seeds_.data<float>() +
                     ((group * layer_.segments_ + segment) * layer_.group_blocks_ + block) * lanes_;
        args.accumulate = segment > 0;
        kernel_.reduce[width - 1](args);
      }
    }
  }

  const Layer& layer_;
  const LayerSpec& spec_;
  const Microkernel& kernel_;
  const SparseKernel& sparse_;
  const int64_t lanes_;
  const Tensors& tensors_;
  const Sampling rows_, columns_;
  const StagedAxis staged_columns_, unmerged_columns_;
  const int64_t steps_, panels_;
  int64_t total_steps_ = 0, band_rows_ = 0, band_images_ = 0, image_bands_ = 0;
  int64_t slice_panels_ = 0, slices_ = 0, items_ = 0;
  bool may_be_sparse_ = false;
  // On a line of its own, since every worker writes it.
  alignas(kCacheLine) int64_t next_item_ = 0;
  int workers_ = 0;
  bool out_of_memory_ = false;
};

Error Layer::run_windows(const Tensors& tensors, const Threads& threads) const {
  return Job(*this, tensors).run(threads);
}

}  // namespace adderctl
