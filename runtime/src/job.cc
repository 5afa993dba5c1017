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
        lanes_(layer.kernels_->lanes),
        tensors_(tensors),
        rows_(whole_image() ? Axis{tensors.height} : spec_.rows, tensors.height),
        columns_(whole_image() ? Axis{tensors.width} : spec_.columns, tensors.width),
        staged_columns_(columns_.staged(0, tensors.out_width)),
        steps_(whole_image() ? tensors.height * tensors.width : layer.steps_),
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
  struct Scratch {
    uint8_t* staged;
    float *sums, *window_sums;
    int32_t* windows;
    Run* runs;
    uint32_t* segment_runs;  // where each segment's runs start
  };

  // Output pixels [first, first + count) of the whole batch.
  struct Band {
    int64_t first, count;
  };

  bool whole_image() const { return spec_.reduction == Reduction::kMean; }

  Error plan() {
    const int64_t width = tensors_.out_width, height = tensors_.out_height;
    const int64_t row_bytes = product(staged_columns_.count, layer_.pixel_bytes_);
    if (product(row_bytes, rows_.staged_count(1)) > kMaxElements) return "one padded row of windows exceeds 2 GiB";
    const int64_t pixel_steps = steps_ * layer_.group_blocks_;
    total_steps_ = product(tensors_.batch, height, width, layer_.groups_, pixel_steps);

    const int64_t wanted = greater(kBandPixels, 2 * kItemSteps / pixel_steps);
    const auto pixels_in = [&](int64_t bytes) { return bytes * width / (row_bytes * rows_.stride); };
    const int64_t pixels = greater(lesser(wanted, pixels_in(kSmallBandBytes)),
                                   lesser(kBandPixels, greater(kLeastBandPixels, pixels_in(kBandBytes))));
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
    slices_ = ceil_div(panels_, slice_panels_);
    items_ = stagings * slices_;
    return nullptr;
  }

  int64_t claim() { return __atomic_fetch_add(&next_item_, 1, __ATOMIC_RELAXED); }

  void work() {
    int64_t item = claim();
    if (item >= items_) return;
    Buffer memory;
    Scratch scratch;
    if (!allocate(memory, scratch)) return __atomic_store_n(&out_of_memory_, true, __ATOMIC_RELAXED);
    list_runs(scratch);
    Band band = {};
    for (int64_t staged = -1; item < items_; item = claim()) {
      const int64_t staging = item / slices_, group = staging % layer_.groups_;
      if (staging != staged) band = stage(scratch, staging / layer_.groups_, group);
      staged = staging;
      const int64_t first = item % slices_ * slice_panels_;
      for (int64_t panel = first; panel < lesser(panels_, first + slice_panels_); ++panel) {
        compute(scratch, band, group, panel * kPanelBlocks);
      }
    }
  }

  bool allocate(Buffer& memory, Scratch& scratch) const {
    const int64_t staged_pixels = band_images_ * rows_.staged_count(band_rows_) * staged_columns_.count;
    int64_t size = 0;
    const auto reserve = [&](int64_t bytes) {
      const int64_t start = size;
      size += round_up(bytes, kCacheLine) + kCacheLine;
      return start;
    };
    const int64_t sums =
        reserve((steps_ >= kDeepSteps ? kDeepChunkPixels * kPanelBlocks : kChunkVectors) * lanes_ * sizeof(float));
    const int64_t window_sums = reserve(kernel_.window_sums ? staged_pixels * sizeof(float) : 0);
    const int64_t windows = reserve(band_images_ * band_rows_ * tensors_.out_width * sizeof(int32_t));
    const int64_t runs = reserve((rows_.taps * columns_.taps + layer_.segments_) * sizeof(Run));
    const int64_t segment_runs = reserve((layer_.segments_ + 1) * sizeof(uint32_t));
    const int64_t staged = reserve(staged_pixels * layer_.pixel_bytes_ + kSlackBytes);
    if (!memory.allocate(size)) return false;
    uint8_t* const base = memory.data();
    scratch = {base + staged,
               reinterpret_cast<float*>(base + sums),
               reinterpret_cast<float*>(base + window_sums),
               reinterpret_cast<int32_t*>(base + windows),
               reinterpret_cast<Run*>(base + runs),
               reinterpret_cast<uint32_t*>(base + segment_runs)};
    return true;
  }

  // The bytes of a window in the order of the packed weights, cut wherever a segment ends.
  void list_runs(const Scratch& scratch) const {
    const int64_t step_bytes = kernel_.depth_step * layer_.staged_size_;
    const int64_t joined = columns_.dilation == 1 && !layer_.depthwise_ ? columns_.taps : 1;
    const int64_t run_bytes = layer_.depthwise_ ? step_bytes : joined * layer_.pixel_bytes_;
    const int64_t segment_bytes = (whole_image() ? steps_ : layer_.segment_steps_) * step_bytes;
    uint32_t runs = 0, segments = 0;
    int64_t room = 0;
    for (int64_t row = 0; row < rows_.taps; ++row) {
      for (int64_t column = 0; column < columns_.taps; column += joined) {
        int64_t begin =
            (row * rows_.dilation * staged_columns_.count + column * columns_.dilation) * layer_.pixel_bytes_;
        for (const int64_t end = begin + run_bytes; begin < end;) {
          if (room == 0) {
            scratch.segment_runs[segments++] = runs;
            room = segment_bytes;
          }
          const int64_t bytes = lesser(room, end - begin);
          scratch.runs[runs++] = {uint32_t(begin), uint32_t(begin + bytes)};
          begin += bytes;
          room -= bytes;
        }
      }
    }
    scratch.segment_runs[segments] = runs;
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
      layer_.kernels_->stage[layer_.conversion_](args);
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
    return {(first_image * tensors_.out_height + first_row) * width, images * rows * width};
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
      finish(scratch, count, channel, channels, element);
    }
  }

  void reduce(const Scratch& scratch, int64_t first, int64_t count, int64_t group, int64_t first_block,
              int64_t blocks) const {
    TileArgs args;
    args.pixel_bytes = layer_.pixel_bytes_;
    args.windows = scratch.windows + first;
    args.pixel_count = count;
    args.window_sums = scratch.window_sums;
    args.taps = float(steps_);
    args.sums_stride = blocks * lanes_;
    for (int64_t done = 0; done < blocks; done += kernel_.max_blocks) {
      const int64_t block = first_block + done, width = lesser(kernel_.max_blocks, blocks - done);
      args.staged = scratch.staged + (layer_.depthwise_ ? block * lanes_ * sizeof(float) : 0);
      args.sums = scratch.sums + done * lanes_;
      args.weight_bytes = layer_.segment_steps_ * width * layer_.block_step_bytes_;
      const uint8_t* const weights =
          layer_.weights_.data() + (group * layer_.group_blocks_ + block) * layer_.steps_ * layer_.block_step_bytes_;
      for (int64_t segment = 0; segment < layer_.segments_; ++segment) {
        args.runs = scratch.runs + scratch.segment_runs[segment];
        args.runs_end = scratch.runs + scratch.segment_runs[segment + 1];
        args.weights = weights + segment * args.weight_bytes;
        args.seeds = layer_.seeds_.data<float>() +
                     ((group * layer_.segments_ + segment) * layer_.group_blocks_ + block) * lanes_;
        args.accumulate = segment > 0;
        kernel_.reduce[width - 1](args);
      }
    }
  }

  void finish(const Scratch& scratch, int64_t count, int64_t channel, int64_t channels, int64_t element) const {
    const auto& by_residual_count = layer_.kernels_->finish[spec_.byte_input][spec_.byte_output];
    const int64_t input_offset = element * (spec_.byte_input ? 1 : 4), offset = element * (spec_.byte_output ? 1 : 4);
    FinishArgs args = {scratch.sums,
                       size_t(count),
                       size_t(channels),
                       layer_.coefficient(kScale, channel),
                       layer_.coefficient(kBias, channel),
                       {},
                       {},
                       static_cast<uint8_t*>(tensors_.output) + offset,
                       size_t(spec_.out_channels),
                       spec_.min,
                       spec_.max};
    int residuals = 0;
    for (int i = 0; i < 2; ++i) {
      if (!layer_.reads_residual(i)) continue;
      args.weights[residuals] = layer_.coefficient(i ? kSecondWeight : kFirstWeight, channel);
      args.residuals[residuals++] = static_cast<const uint8_t*>(tensors_.residuals[i]) + input_offset;
    }
    by_residual_count[residuals](args);
    if (!tensors_.branch) return;
    args.scale = layer_.coefficient(kBranchScale, channel);
    args.bias = layer_.coefficient(kBranchBias, channel);
    args.output = static_cast<uint8_t*>(tensors_.branch) + offset;
    args.min = -__builtin_inff();
    args.max = __builtin_inff();
    by_residual_count[0](args);
  }

  const Layer& layer_;
  const LayerSpec& spec_;
  const Microkernel& kernel_;
  const int64_t lanes_;
  const Tensors& tensors_;
  const Sampling rows_, columns_;
  const StagedAxis staged_columns_;
  const int64_t steps_, panels_;
  int64_t total_steps_ = 0, band_rows_ = 0, band_images_ = 0, image_bands_ = 0;
  int64_t slice_panels_ = 0, slices_ = 0, items_ = 0;
  // On a line of its own, since every worker writes it.
  alignas(kCacheLine) int64_t next_item_ = 0;
  bool out_of_memory_ = false;
};

Error Layer::check(const Tensors& tensors) const {
  const int64_t sizes[] = {tensors.height, tensors.width, tensors.out_height, tensors.out_width};
  for (int64_t size : sizes) {
    if (size < 1 || size > kMaxExtent) return "an image's height and width must be from 1 to 2^24";
  }
  const int64_t image = greater(product(tensors.height, tensors.width, spec_.in_channels),
                                product(tensors.out_height, tensors.out_width, spec_.out_channels));
  if (image > kMaxElements) return "one image may have at most 2^31 - 1 elements";
  if (tensors.batch < 0 || product(tensors.batch, image) > kMaxBatchElements) {
    return "a batch may have at most 2^36 elements";
  }
  return nullptr;
}

Error Layer::run(const Tensors& tensors, const Threads& threads) const {
  return tensors.batch == 0 ? nullptr : Job(*this, tensors).run(threads);
}

}  // namespace adderctl
