// The adder for weights of a few levels, on table look-ups.
//
// Two inputs and four levels fix a table of 16 distances: T[a + 4 b] = |x0 - level[a]| + |x1 - level[b]|. With two
// levels, a table covers four inputs. Weights are stored as indices into it, so one byte shuffle does the work of two
// or four weights in each byte. A vector holds one table in each 16 bytes, and a step looks up 16 output channels in
// each of them.
#pragma once

#include "kernels.h"
#include "vectors.h"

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
    store(tables, V::look_up(quarters, low) + V::look_up(quarters, high));
    store(tables + V::kBytes, V::look_up(quarters, low + 8) + V::look_up(quarters, high + 8));
  }
}

// Sums stay in bytes for a burst of steps. They are then added up as 16-bit lanes, and their high bytes apart, which
// together give both bytes' totals. Those totals live in memory, to leave the registers to the tile.
template <class Traits>
struct ShuffleLoop {
  using V = Traits;
  using Bytes = typename V::Bytes;
  using Halves = typename V::Halves;
  static constexpr bool kInterleaved = false;
  static constexpr int tile_pixels(int blocks) { return V::table_pixels(blocks); }

  template <bool kFirst, int M, int N>
  static ADDERCTL_INLINE void step(Bytes (&acc)[M][N], const uint8_t* const (&pixels)[M], size_t offset,
                                   const uint8_t* weights) {
    const auto add = [&](int m, int n, Bytes tables, Bytes indices) __attribute__((always_inline)) {
      const Bytes terms = V::look_up(tables, indices);
      acc[m][n] = V::pinned(kFirst ? terms : acc[m][n] + terms);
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

  template <int M, int N, class Put>
  static ADDERCTL_INLINE void run(const TableArgs& args, const uint8_t* const (&pixels)[M], Prefetcher& ahead,
                                  Put put) {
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
      V::sum_tables(totals[i][0] - (totals[i][1] << 8), totals[i][1],
                    [&](int part, typename V::Ints sums) { put(i / N, i % N * kTableBlock + part * V::kLanes, sums); });
    }
  }
};

template <class Loop, int M, int N>
ADDERCTL_INLINE void table_tiles(const TableArgs& args, size_t first, Prefetcher ahead) {
  using V = typename Loop::V;
  using Floats = typename V::Floats;
  for (; first + M <= args.pixel_count; first += M) {
    const uint8_t* pixels[M];
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) pixels[m] = args.tables + args.windows[first + m] * args.pixel_bytes;
    // The first segment starts from the corrections, which all pixels share.
    const size_t stride = args.sums_stride, start_stride = args.corrections ? 0 : stride;
    float* const sums = args.sums + first * stride;
    const float* const start = args.corrections ? args.corrections : sums;
    Loop::template run<M, N>(args, pixels, ahead, [&](int m, int channel, auto total) __attribute__((always_inline)) {
      store(sums + m * stride + channel, V::to_floats(total) + load<Floats>(start + m * start_stride + channel));
    });
  }
  if constexpr (M > 1) table_tiles<Loop, (M > 4 ? 4 : M > 2 ? 2 : 1), N>(args, first, ahead);
}

template <class Loop, int N>
void reduce_tables(const TableArgs& shared) {
  const TableArgs args = shared;
  constexpr int M = Loop::tile_pixels(N);
  const size_t bytes = (args.steps_end - args.steps) * N * Loop::V::kBytes;
  table_tiles<Loop, M, N>(args, 0, {reinterpret_cast<uintptr_t>(args.weights) + bytes, args.prefetch_bytes});
}

template <class Loop>
constexpr TableKernel table_kernel() {
  using V = typename Loop::V;
  return {V::kBytes / 16,
          Loop::kInterleaved,
          build_tables<V, 2>,
          build_tables<V, 4>,
          {reduce_tables<Loop, 1>, reduce_tables<Loop, 2>, reduce_tables<Loop, 3>, reduce_tables<Loop, 4>}};
}

}  // namespace
}  // namespace adderctl
