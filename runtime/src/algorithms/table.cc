// The adder for weights of two to four levels and inputs of a few bits; isa/tables.h has the idea. A band is staged as
// bytes, and then turned into tables.
#include "core/staging.h"

namespace adderctl {
namespace {

constexpr int64_t kPanelChannels = kPanelBlocks * kTableBlock;
constexpr int64_t kSegmentBytes = 24 << 10;    // of one panel's weights, which stay in the first-level cache
constexpr int64_t kChunkPixels = 200;          // between the microkernel and finishing
constexpr int64_t kStripeBytes = 16 << 10;     // of tables
constexpr int64_t kStreamedBytes = 256 << 10;  // of weights
// For a kernel that streams its tables: they need room beside the weights, and a long band builds few of them twice.
constexpr int64_t kShortSegmentBytes = 16 << 10;
constexpr int64_t kLongBandPixels = 512, kLongBandBytes = 160 << 10;

// How a layer's levels go into tables.
struct Coding {
  Coding(const LayerSpec& spec, const LayerConstants& constants, const TableKernel& kernel) {
    // The file may repeat a level, or never use it.
    const int stored_levels = 1 << spec.weight_bits;
    LayerSpec indices = spec;
    indices.has_levels = false;
    const ByteWeights index(indices, constants);
    bool used[4] = {};
    for (int64_t i = 0, count = spec.weight_count(), found = 0; i < count && found < stored_levels; ++i) {
      if (!used[index(i)]) used[index(i)] = true, ++found;
    }
    int count = 0;
    for (int i = 0; i < stored_levels; ++i) {
      if (used[i] && (count == 0 || levels[count - 1] != spec.levels[i])) levels[count++] = spec.levels[i];
      code[i] = uint8_t(greater(count - 1, 0));
    }
    const int64_t most_distance = greater(spec.narrowing.limit - levels[0], levels[count - 1]);
    // A byte must hold the sum of two look-ups at least.
    table_inputs = count <= 2 && 2 * 4 * most_distance <= 255 ? 4 : 2;
    most_entry = table_inputs * greater(most_distance, 1);
    burst_steps = 255 / most_entry;
    step_inputs = table_inputs * kernel.step_tables;
  }

  uint8_t levels[4] = {}, code[4] = {};  // the distinct levels, and which one each stored index means
  int64_t table_inputs, step_inputs, most_entry, burst_steps;
};

class Table : public OnHeap {
 public:
  explicit Table(const Layer& layer) : layer_(layer), spec_(layer.spec()), kernel_(layer.kernels().table) {}

  static bool accepts(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
    if (!spec.has_levels || spec.narrowing.limit > 127 || spec.is_depthwise()) return false;
    return Coding(spec, constants, kernels.table).burst_steps >= 2;
  }

  // By vector instructions for one output pixel, with factors fitted to timings on AMD Zen 3 and Zen 5.
  static bool beats_direct_loop(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
    const Coding coding(spec, constants, kernels.table);
    const int64_t inputs = spec.in_channels / spec.groups, outputs = spec.out_channels / spec.groups;
    const auto merged = [&](int64_t step) { return columns_to_merge(spec, inputs, step, Merging::kByCopy); };
    const auto pixel_steps = [&](int64_t step) { return ceil_div(merged(step) * inputs, step); };
    const auto window_steps = [&](int64_t step) { return spec.taps() / merged(step) * pixel_steps(step); };

    const int64_t step = coding.step_inputs, direct_step = kernels.byte_adder.depth_step;
    const int64_t staged_pixels =
        lesser(spec.rows.stride, spec.rows.kernel) * lesser(spec.columns.stride, spec.columns.kernel / merged(step));
    const bool finishes_tiles = kernels.table.reduce_to_bytes[0];
    const double look_up = kernels.table.interleaved ? 2.2 : 2 + 2. / coding.burst_steps;
    const double epilogue = finishes_tiles && (kernels.cheap_parts || outputs >= kernels.lanes) ? 0 : 12;
    const double build = (4 + coding.table_inputs) * (finishes_tiles ? 1 : 1.7) * staged_pixels * pixel_steps(step);
    const double direct = 2. * window_steps(direct_step) * direct_step / 4 * ceil_div(outputs, kernels.lanes);
    return ceil_div(outputs, kTableBlock) * (window_steps(step) * look_up + epilogue) + build < direct;
  }

  Error prepare(const LayerConstants& constants) {
    const Coding coding(spec_, constants, kernel_);
    memcpy(levels_, coding.levels, sizeof levels_);
    table_inputs_ = coding.table_inputs;
    burst_steps_ = coding.burst_steps;
    if (Error error = format_.prepare(layer_, constants.padding, kNarrowBytes, spec_.in_channels / spec_.groups,
                                      coding.step_inputs, Merging::kByCopy)) {
      return error;
    }
    outputs_ = spec_.out_channels / spec_.groups;
    blocks_ = ceil_div(outputs_, kTableBlock);
    step_bytes_ = kernel_.step_tables * 16;
    steps_ = spec_.taps() / format_.merged_columns * format_.pixel_bytes / coding.step_inputs;
    const int64_t segment_bytes = kernel_.streams_tables ? kShortSegmentBytes : kSegmentBytes;
    // The totals of a segment, over all tables of a vector, must fit in 16 bits.
    const int64_t most_steps = lesser(segment_bytes / (lesser(blocks_, kPanelBlocks) * step_bytes_),
                                      UINT16_MAX / (coding.most_entry * kernel_.step_tables) - 3);
    segment_steps_ = round_up(ceil_div(steps_, ceil_div(steps_, most_steps)), 4);
    // A 1x1 layer shares no tables among pixels. If its weights are few enough to read again and again, it builds
    // tables for a stripe of pixels at a time, which never leave the first-level cache.
    if (!kernel_.streams_tables && spec_.taps() == 1 && blocks_ * steps_ * step_bytes_ <= kStreamedBytes) {
      stripe_pixels_ = round_up(ceil_div(kStripeBytes, steps_ * step_bytes_), 8);
    }
    if (!weights_.allocate_zeros(spec_.groups * blocks_ * steps_ * step_bytes_) ||
        !corrections_.allocate_zeros(spec_.groups * blocks_ * kTableBlock * sizeof(int32_t))) {
      return kOutOfMemory;
    }
    LayerSpec indices = spec_;
    indices.has_levels = false;
    for (int64_t output = 0; output < spec_.out_channels; ++output) pack(output, coding, {indices, constants});
    return nullptr;
  }

  Error run(const Tensors& tensors, const Threads& threads) const {
    const Stager stager(layer_, format_, tensors);
    Demands demands = stager.demands();
    if (!stripe_pixels_) demands.row_bytes = product(demands.row_bytes, expansion());
    demands.panels = ceil_div(blocks_, kPanelBlocks);
    demands.panel_bytes = kPanelChannels * (spec_.byte_output ? 1 : 4);
    demands.pixel_steps = steps_ * blocks_;
    if (kernel_.streams_tables) {
      demands.band_pixels = kLongBandPixels;
      demands.band_bytes = kLongBandBytes;
    }
    return run_in_bands(demands, tensors, threads,
                        [&](const BandPlan& plan) { return Worker{*this, tensors, plan, stager}; });
  }

 private:
  struct Worker {
    void reserve(Workspace& workspace) {
      workspace.reserve(sums, kChunkPixels * kPanelChannels);
      workspace.reserve(steps, table.steps_ + 1);
      stager.reserve(workspace, runs, 1);
      stager.reserve(workspace, plan);
      const int64_t pixels = table.stripe_pixels_ ? table.stripe_pixels_ : stager.most_pixels(plan);
      workspace.reserve(tables, pixels * table.format_.pixel_bytes * table.expansion() + kSlackBytes);
    }

    void start() {
      stager.list_runs(runs, table.format_.pixel_bytes, INT32_MAX, true);
      uint32_t* step = steps;
      const uint32_t expansion = table.expansion(), step_bytes = table.step_bytes_;
      for (const Run* run = runs.runs; run != runs.runs + runs.starts[1]; ++run) {
        for (uint32_t at = run->begin * expansion, end = run->end * expansion; at < end; at += step_bytes) *step++ = at;
      }
    }

    void stage(const Band& band, int64_t group) {
      stager.stage(band, group);
      if (!table.stripe_pixels_) build(0, stager.pixel_count());
    }

    void build(int64_t first_pixel, int64_t count) const {
      const int64_t pixel_bytes = table.format_.pixel_bytes;
      const auto build = table.table_inputs_ == 2 ? table.kernel_.build_for_pairs : table.kernel_.build_for_fours;
      build({stager.pixels() + first_pixel * pixel_bytes, size_t(count * pixel_bytes), table.levels_, tables});
    }

    void compute(const Band& band, int64_t group, int64_t first_panel, int64_t end_panel) const {
      const int64_t stripe = table.stripe_pixels_ ? table.stripe_pixels_ : band.pixel_count;
      for (int64_t first = 0; first < band.pixel_count; first += stripe) {
        const int64_t pixels = lesser(stripe, band.pixel_count - first);
        if (table.stripe_pixels_) build(first, pixels);
        for (int64_t block = first_panel * kPanelBlocks; block < end_panel * kPanelBlocks; block += kPanelBlocks) {
          for (int64_t done = 0; done < pixels; done += kChunkPixels) {
            compute_chunk(stager.windows() + done, band.first_pixel + first + done, lesser(kChunkPixels, pixels - done),
                          group, block);
          }
        }
      }
    }

    void compute_chunk(const int32_t* windows, int64_t first_pixel, int64_t count, int64_t group, int64_t block) const {
      const Finishing& finishing = table.layer_.finishing();
      const int64_t blocks = lesser(kPanelBlocks, table.blocks_ - block), first_output = block * kTableBlock;
      const int64_t channel = group * table.outputs_ + first_output,
                    channels = lesser(kPanelChannels, table.outputs_ - first_output);
      block += group * table.blocks_;
      TableArgs args;
      args.tables = tables;
      args.pixel_bytes = table.format_.pixel_bytes * table.expansion();
      args.windows = windows;
      args.pixel_count = count;
      args.burst_steps = table.burst_steps_;
      args.sums = sums;
      for (int64_t first = 0; first < table.steps_; first += table.segment_steps_) {
        args.last = first + table.segment_steps_ >= table.steps_;
        args.steps = steps + first;
        args.steps_end = steps + lesser(table.steps_, first + table.segment_steps_);
        args.weights = table.weights_.data() + (block * table.steps_ + first * blocks) * table.step_bytes_;
        args.corrections = first ? nullptr : table.corrections_.data<int32_t>() + block * kTableBlock;
        if (const auto to_bytes = table.kernel_.reduce_to_bytes[blocks - 1];
            to_bytes && args.last && finishing.suits_tiles(channels)) {
          const int64_t done = to_bytes(args, finishing.for_tiles(tensors, first_pixel, channel, channels));
          if (done == count) return;
          first_pixel += done;
          args.windows += done;
          args.sums += done * blocks * kTableBlock;
          args.pixel_count = count -= done;
        }
        table.kernel_.reduce[blocks - 1](args);
      }
      finishing.apply(tensors, {args.sums, blocks * kTableBlock, first_pixel, count, channel, channels});
    }

    const Table& table;
    const Tensors& tensors;
    const BandPlan& plan;
    Stager stager;
    RunList runs = {};
    uint32_t* steps = nullptr;
    uint8_t* tables = nullptr;
    float* sums = nullptr;
  };

  int64_t expansion() const { return table_inputs_ == 2 ? 8 : 4; }  // bytes of table for each input

  // The zeros that fill a pixel up to whole steps meet the first level, and the correction takes that out again.
  void pack(int64_t output, const Coding& coding, const ByteWeights& index) {
    const int64_t group = output / outputs_, channel = output % outputs_ % kTableBlock;
    const int64_t block = output % outputs_ / kTableBlock, panel_block = block / kPanelBlocks * kPanelBlocks;
    const int64_t stride = lesser(kPanelBlocks, blocks_ - panel_block) * step_bytes_;
    const int64_t inputs = format_.group_inputs * format_.merged_columns, bits = 4 / table_inputs_;
    const int64_t weave = kernel_.weave;
    const int64_t woven = channel / (2 * weave) * 2 * weave + channel % weave * 2 + channel / weave % 2;
    uint8_t* target = weights_.data() + ((group * blocks_ + panel_block) * steps_ + block - panel_block) * step_bytes_;
    int64_t source = output * spec_.depth(), input = 0, total = 0;
    for (int64_t step = 0; step < steps_; ++step, target += stride) {
      for (int table = 0; table < kernel_.step_tables; ++table) {
        int entry = 0;
        for (int i = 0; i < table_inputs_; ++i) {
          const int code = input++ < inputs ? coding.code[index(source++)] : 0;
          entry |= code << i * bits;
          total += coding.levels[code];
        }
        if (kernel_.interleaved) {
          target[channel * kernel_.step_tables + table] = uint8_t(16 * table + entry);
        } else {
          target[16 * table + woven] = uint8_t(entry);
        }
      }
      if (input >= inputs) input = 0;
    }
    corrections_.data<int32_t>()[(group * blocks_ + block) * kTableBlock + channel] = int32_t(-total);
  }

  const Layer& layer_;
  const LayerSpec& spec_;
  const TableKernel& kernel_;
  StagedFormat format_;
  uint8_t levels_[4] = {};
  int64_t table_inputs_ = 0, burst_steps_ = 0;
  int64_t outputs_ = 0, blocks_ = 0;  // of one group
  int64_t stripe_pixels_ = 0;
  int64_t steps_ = 0, segment_steps_ = 0, step_bytes_ = 0;
  Buffer weights_;      // [group][panel][step][block][as TableKernel says]
  Buffer corrections_;  // [group][block][channel]
};

}  // namespace

extern const Algorithm kTable = algorithm_of<Table>("table", Table::beats_direct_loop);

}  // namespace adderctl
