// The adder for weights of a few levels, on table look-ups.
//
// Two inputs and four levels fix a table of 16 distances: T[a + 4 b] = |x0 - level[a]| + |x1 - level[b]|. With two
// levels, a table covers four inputs. Weights are stored as indices into it, so one byte shuffle does the work of two
// or four weights in each byte. A vector holds one table in each 16 bytes, and a step looks up 16 output channels in
// each of them.
#pragma once

#include "finish.h"

namespace adderctl {
namespace {

template <class V, class Byte>
ADDERCTL_INLINE typename V::Bytes pattern(Byte byte) {
  typename V::Bytes result;
  _Pragma("GCC unroll 64") for (int i = 0; i < V::kBytes; ++i) result[i] = uint8_t(byte(i));
  return result;
}

// Two vectors of tables a turn. Each table is the outer sum of two quarters, which hold four distances each.
template <class V, int kTableInputs>
void build_tables(const TableBuildArgs& shared) {
  using Bytes = typename V::Bytes;
  const TableBuildArgs args = shared;  // a copy, which no store can alias
  constexpr int kTables = V::kBytes / 16, kQuarterInputs = kTableInputs / 2, kTurnInputs = 2 * kTables * kTableInputs;
  const Bytes inputs =
      pattern<V>([](int i) { return (i % 16 / 8 * kTables + i / 16) * kTableInputs + i / 4 % 2 * kQuarterInputs; });
  const Bytes levels = Bytes(V::splat(load<int32_t>(args.levels)));
  const Bytes first_levels = V::look_up(levels, pattern<V>([](int i) { return kQuarterInputs == 1 ? i % 4 : i % 2; }));
  const Bytes second_levels = V::look_up(levels, pattern<V>([](int i) { return i / 2 % 2; }));
  const Bytes low = pattern<V>([](int i) { return i % 4; }), high = pattern<V>([](int i) { return 4 + i % 16 / 4; });
  uint8_t* tables = args.tables;
  for (size_t at = 0; at < args.count; at += kTurnInputs, tables += 2 * V::kBytes) {
    Bytes quarters = V::distance(V::template pick<kTurnInputs>(args.codes + at, inputs), first_levels);
    if (kQuarterInputs == 2) {
      quarters += V::distance(V::template pick<kTurnInputs>(args.codes + at, inputs + 1), second_levels);
    }
    store(tables, V::add_entries(V::look_up(quarters, low), V::look_up(quarters, high)));
    store(tables + V::kBytes, V::add_entries(V::look_up(quarters, low + 8), V::look_up(quarters, high + 8)));
  }
}

// What most loops have in common. TableKernel explains the constants.
struct TableLoopDefaults {
  static constexpr bool kInterleaved = false;
  static constexpr int kWeave = 8;
  static constexpr bool kStreamsTables = false;
  static constexpr bool kFinishesTiles = false;
};

// Sums stay in bytes for a burst of steps. They are then added up as 16-bit lanes, and their high bytes apart, which
// together give both bytes' totals. Those totals live in memory, to leave the registers to the tile.
template <class Traits>
struct ShuffleLoop : TableLoopDefaults {
  using V = Traits;
  using Bytes = typename V::Bytes;
  using Halves = typename V::Halves;
  static constexpr int tile_pixels(int blocks) { return V::table_pixels(blocks); }

  template <bool kFirst, int M, int N>
  static ADDERCTL_INLINE void step(Bytes (&acc)[M][N], const uint8_t* const (&pixels)[M], size_t offset,
                                   const uint8_t* weights) {
    const auto add = [&](int m, int n, Bytes tables, Bytes indices) __attribute__((always_inline)) {
      const Bytes terms = V::look_up(tables, indices);
      acc[m][n] = V::pinned(kFirst ? terms : V::add_entries(acc[m][n], terms));
    };
    // The shorter side of the tile stays in registers.
    if constexpr (N <= M) {
      Bytes indices[N];
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) indices[n] = V::pinned(load<Bytes>(weights + n * V::kBytes));
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
        const Bytes tables = load<Bytes>(pixels[m] + offset);
        ADDERCTL_UNROLL for (int n = 0; n < N; ++n) add(m, n, tables, indices[n]);
      }
    } else {
      Bytes tables[M];
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m) tables[m] = load<Bytes>(pixels[m] + offset);
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        const Bytes indices = V::pinned(load<Bytes>(weights + n * V::kBytes));
        ADDERCTL_UNROLL for (int m = 0; m < M; ++m) add(m, n, tables[m], indices);
      }
    }
  }

  // Calls put(m, channel, start(m, channel) + sums) for each vector of sums.
  template <int M, int N, class Start, class Put>
  static ADDERCTL_INLINE void run(const TableArgs& args, const uint8_t* const (&pixels)[M], Prefetcher& ahead,
                                  Start start, Put put) {
    Halves memory[M * N][2];
    Halves(*const totals)[2] = opaque(memory + 0);
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) totals[i][0] = totals[i][1] = Halves{};
    const uint8_t* weights = args.weights;
    for (const uint32_t* offset = args.steps; offset != args.steps_end;) {
      const uint32_t* const end = offset + smaller<size_t>(args.burst_steps, args.steps_end - offset);
      Bytes acc[M][N];
      ahead.template advance<V>();
      step<true>(acc, pixels, *offset, weights);
      while (weights += N * V::kBytes, ++offset != end) step<false>(acc, pixels, *offset, weights);
      ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
        totals[i][0] += Halves(acc[i / N][i % N]);
        totals[i][1] += Halves(acc[i / N][i % N]) >> 8;
      }
      __asm__ volatile("" ::: "memory");
    }
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
      V::sum_tables(totals[i][0] - (totals[i][1] << 8), totals[i][1], [&](int part, typename V::Ints sums) {
        const int channel = i % N * kTableBlock + part * V::kLanes;
        put(i / N, channel, start(i / N, channel) + sums);
      });
    }
  }
};

template <class Loop, int M, int N, class Put>
ADDERCTL_INLINE void table_tile(const TableArgs& args, size_t first, Prefetcher& ahead, Put put) {
  const uint8_t* pixels[M];
  ADDERCTL_UNROLL for (int m = 0; m < M; ++m) pixels[m] = args.tables + args.windows[first + m] * args.pixel_bytes;
  // The first segment starts from the corrections, which all pixels share.
  const size_t stride = opaque(args.corrections ? 0 : N * kTableBlock);
  const int32_t* const starts =
      args.corrections ? args.corrections : reinterpret_cast<int32_t*>(args.sums) + first * stride;
  const auto start = [&](int m, int channel) { return load<typename Loop::V::Ints>(starts + m * stride + channel); };
  Loop::template run<M, N>(args, pixels, ahead, start, put);
}

// Full tiles, then tiles of 4, 2 and 1 for the pixels left.
template <class Loop, int M, int N>
ADDERCTL_INLINE void table_tiles(const TableArgs& args, size_t first, Prefetcher ahead) {
  for (; first + M <= args.pixel_count; first += M) {
    float* const target = args.sums + first * N * kTableBlock;
    const bool last = args.last;
    table_tile<Loop, M, N>(args, first, ahead, [&](int m, int channel, auto sums) __attribute__((always_inline)) {
      store(target + m * N * kTableBlock + channel, last ? decltype(sums)(Loop::V::to_floats(sums)) : sums);
    });
  }
  if constexpr (M > 1) table_tiles<Loop, (M > 4 ? 4 : M > 2 ? 2 : 1), N>(args, first, ahead);
}

// Each tile prefetches its share of the next weights.
template <class Loop, int N>
ADDERCTL_INLINE Prefetcher next_weights(const TableArgs& args) {
  constexpr size_t kStepBytes = N * Loop::V::kBytes, M = Loop::tile_pixels(N);
  const size_t turn_bytes = Loop::kInterleaved ? kStepBytes : kStepBytes * smaller<size_t>(args.burst_steps, 8);
  return {reinterpret_cast<uintptr_t>(args.weights) + (args.steps_end - args.steps) * kStepBytes,
          smaller<size_t>(64, turn_bytes / ((args.pixel_count + M - 1) / M) + 1)};
}

template <class Loop, int N>
void reduce_tables(const TableArgs& shared) {
  const TableArgs args = shared;
  table_tiles<Loop, Loop::tile_pixels(N), N>(args, 0, next_weights<Loop, N>(args));
}

template <class Loop, int N>
size_t reduce_tables_to_bytes(const TableArgs& shared, const TileFinish& finish) {
  using V = typename Loop::V;
  constexpr int M = Loop::tile_pixels(N);
  const TableArgs args = shared;
  Prefetcher ahead = next_weights<Loop, N>(args);
  size_t first = 0;
  for (; first + M <= args.pixel_count; first += M) {
    typename V::Floats y[M][N * kTableBlock / V::kLanes];
    table_tile<Loop, M, N>(args, first, ahead, [&](int m, int channel, auto sums) __attribute__((always_inline)) {
      y[m][channel / V::kLanes] = V::to_floats(sums);
    });
    finish_tile<V, (V::kLanes < kTableBlock)>(finish, first, y);
  }
  return first;
}

template <class Loop>
constexpr TableKernel table_kernel() {
  using V = typename Loop::V;
  TableKernel kernel = {
      V::kBytes / 16,
      Loop::kInterleaved,
      Loop::kWeave,
      Loop::kStreamsTables,
      build_tables<V, 2>,
      build_tables<V, 4>,
      {reduce_tables<Loop, 1>, reduce_tables<Loop, 2>, reduce_tables<Loop, 3>, reduce_tables<Loop, 4>},
      {}};
  if constexpr (Loop::kFinishesTiles) {
    kernel.reduce_to_bytes[0] = reduce_tables_to_bytes<Loop, 1>;
    kernel.reduce_to_bytes[1] = reduce_tables_to_bytes<Loop, 2>;
    kernel.reduce_to_bytes[2] = reduce_tables_to_bytes<Loop, 3>;
    kernel.reduce_to_bytes[3] = reduce_tables_to_bytes<Loop, 4>;
  }
  return kernel;
}

}  // namespace
}  // namespace adderctl
