// The one loop nest: M pixels by N blocks of channels, held in registers across the whole window.
//
// An Op says what a step computes, in static functions:
//   start(corrections, window_sum) -> Acc           the accumulator of one pixel and one block
//   input(bytes) -> Input                           kStepBytes of a staged pixel, spread over the lanes
//   weights(bytes) -> Weights                       kBlockBytes of packed weights
//   step(Acc&, Input, Weights, turn)                `turn` alternates, for a processor with two ways to do it
//   finish(Acc, corrections, window_sum) -> Floats  the sums; it or `start` adds the corrections
// Its constants are those of OpDefaults. With kWindowSums it also has the type Sum, and add_lanes(Sum, Bytes) -> Sum.
#pragma once

#include "finish.h"

namespace adderctl {
namespace {

// What most Ops have in common: one vector of weights and one accumulator for a block.
template <class Traits>
struct OpDefaults {
  using V = Traits;
  static constexpr int kDepthStep = 1;   // input channels in a step
  static constexpr int kLaneInputs = 0;  // of those, how many lie side by side in the weights, or 0 for all
  static constexpr int kStepBytes = 4;   // of input
  static constexpr int kBlockBytes = V::kBytes;
  static constexpr int kSegmentSteps = 0;  // the most steps that an accumulator may take, or 0 for any number
  static constexpr Correction kCorrection = Correction::kZero;
  static constexpr bool kDepthwise = false;       // each lane reads its own channel
  static constexpr bool kStartsFromSums = false;  // `start` gets what waits in `sums`, in place of corrections
  static constexpr bool kWindowSums = false;      // it uses the min identity
  static constexpr bool kOwnSchedule = false;     // it has a step_tile instead of a step
  static constexpr bool kOnShorts = false;        // its input is staged in 16 bits
  static constexpr bool kMixesPixels = false;     // its steps leave pixels sharing accumulators, until its `separate`
  static constexpr int kMaxBlocks = V::kMaxBlocks;
  static constexpr int tile_pixels(int blocks) { return V::tile_pixels(blocks); }
};

// Takes one step, and says whether the run has more.
template <class Op, class Acc, int M, int N>
ADDERCTL_INLINE bool step_tile(Acc (&acc)[M][N], const uint8_t* const (&pixels)[M], size_t& offset, size_t end,
                               const uint8_t*& packed) {
  decltype(Op::weights(packed)) weights[N];
  ADDERCTL_UNROLL for (int n = 0; n < N; ++n) weights[n] = Op::weights(packed + n * Op::kBlockBytes);
  ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
    const auto shared = Op::input(pixels[m] + offset);
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
      Op::step(acc[m][n], Op::kDepthwise ? Op::input(pixels[m] + offset + n * Op::V::kBytes) : shared, weights[n],
               m + n);
    }
  }
  packed += N * Op::kBlockBytes;
  offset += Op::kStepBytes;
  return !Op::kDepthwise && offset != end;
}

template <class Op, int M, int N, bool kToBytes = false>
ADDERCTL_INLINE void tile(const TileArgs& args, size_t first, Prefetcher& ahead, const TileFinish* finish = nullptr) {
  using V = typename Op::V;
  using Floats = typename V::Floats;
  // Calls visit(m, its sums, its corrections, its window sum, its window) for each pixel.
  const auto each_pixel = [&](auto visit) __attribute__((always_inline)) {
    const size_t pixel = opaque(first), stride = args.sums_stride;
    const int32_t* const windows = args.windows + pixel;
    const float *const corrections = args.corrections, *const window_sums = args.window_sums;
    float* sums = args.sums + pixel * stride;
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m, sums += stride) {
      visit(m, sums, Op::kStartsFromSums ? sums : corrections, Op::kWindowSums ? window_sums + windows[m] : nullptr,
            windows[m]);
    }
  };

  const uint8_t* pixels[M];
  decltype(Op::start(nullptr, nullptr)) acc[M][N];
  each_pixel([&](int m, float*, const float* corrections, const float* window_sum,
                 size_t window) __attribute__((always_inline)) {
    pixels[m] = args.staged + window * args.pixel_bytes;
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) acc[m][n] = Op::start(corrections + n * V::kLanes, window_sum);
  });

  const uint8_t* packed = args.weights;
  const Run* run = args.runs;
  do {
    size_t offset = run->begin;
    const size_t end = run->end;
    bool more;
    do {
      if constexpr (N > 1 && !Op::kDepthwise) ahead.advance<V>();
      if constexpr (Op::kOwnSchedule) {
        more = Op::step_tile(acc, pixels, offset, end, packed);
      } else {
        more = step_tile<Op>(acc, pixels, offset, end, packed);
      }
    } while (more);
  } while (++run != args.runs_end);
  if constexpr (Op::kMixesPixels) Op::separate(acc);

  if constexpr (kToBytes) {
    Floats y[M][N];
    each_pixel([&](int m, float*, const float* corrections, const float* window_sum, size_t)
                   __attribute__((always_inline)) {
                     ADDERCTL_UNROLL for (int n = 0; n < N; ++n) y[m][n] =
                         Op::finish(acc[m][n], corrections + n * V::kLanes, window_sum);
                   });
    return finish_tile<V>(*finish, first, y);
  }
  const auto save = [&](auto base) __attribute__((always_inline)) {
    each_pixel([&](int m, float* sums, const float* corrections, const float* window_sum, size_t)
                   __attribute__((always_inline)) {
                     ADDERCTL_UNROLL for (int n = 0; n < N; ++n, sums += V::kLanes, corrections += V::kLanes) {
                       store(sums, base(Op::finish(acc[m][n], corrections, window_sum), sums, window_sum));
                     }
                   });
  };
  if (Op::kSegmentSteps && args.accumulate) {
    save([](Floats sum, const float* earlier, const float*) { return sum + load<Floats>(earlier); });
  } else if constexpr (Op::kWindowSums && Op::kSegmentSteps) {
    save([](Floats sum, const float*, const float* window_sum) { return sum + *window_sum; });
  } else {
    save([](Floats sum, const float*, const float*) { return sum; });
  }
}

// Full tiles, then tiles of 4, 2 and 1 for the pixels left.
template <class Op, int M, int N>
ADDERCTL_INLINE void tiles(const TileArgs& args, size_t first, Prefetcher ahead) {
  for (; first + M <= args.pixel_count; first += M) tile<Op, M, N>(args, first, ahead);
  if constexpr (M > 1) tiles<Op, (M > 4 ? 4 : M > 2 ? 2 : 1), N>(args, first, ahead);
}

// Each tile prefetches its share of the next weights.
template <class Op, int M, int N>
ADDERCTL_INLINE Prefetcher next_weights(const TileArgs& args) {
  return {reinterpret_cast<uintptr_t>(args.weights) + args.weight_bytes,
          smaller<size_t>(64, N * Op::kBlockBytes / ((args.pixel_count + M - 1) / M) + 1)};
}

template <class Op, int N>
void reduce(const TileArgs& args) {
  constexpr int M = Op::tile_pixels(N);
  if constexpr (N <= Op::kMaxBlocks) tiles<Op, M, N>(args, 0, next_weights<Op, M, N>(args));
}

template <class Op, int N>
size_t reduce_to_bytes(const TileArgs& shared, const TileFinish& finish) {
  size_t first = 0;
  if constexpr (N <= Op::kMaxBlocks) {
    constexpr int M = Op::tile_pixels(N);
    const TileArgs args = shared;  // a copy, which no store can alias
    Prefetcher ahead = next_weights<Op, M, N>(args);
    for (; first + M <= args.pixel_count; first += M) tile<Op, M, N, true>(args, first, ahead, &finish);
  }
  return first;
}

}  // namespace
}  // namespace adderctl
