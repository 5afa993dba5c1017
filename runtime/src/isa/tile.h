// The one loop nest: M pixels by N blocks of channels, held in registers across the whole window.
//
// An Op says what a step computes:
//   start(seeds, window_sum) -> Acc      input(bytes) -> Input      weights(bytes) -> Weights
//   step(Acc&, Input, Weights)           finish(Acc, seeds, args) -> Floats
#pragma once

#include "../kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

// What most Ops have in common: one vector of weights and one accumulator for a block.
template <class Traits>
struct OpDefaults {
  using V = Traits;
  static constexpr int kDepthStep = 1;
  static constexpr int kStepBytes = 4;  // of input
  static constexpr int kBlockBytes = V::kBytes;
  static constexpr int kSegmentSteps = 0;
  static constexpr Seed kSeed = Seed::kZero;
  static constexpr bool kDepthwise = false;
  static constexpr bool kSeedsFromSums = false;  // the seeds differ by pixel, and wait in `sums`
  static constexpr bool kWindowSums = false;
  static constexpr int kMaxBlocks = V::kMaxBlocks;
  static constexpr int tile_pixels(int blocks) { return V::tile_pixels(blocks); }
};

template <class Op, int M, int N>
ADDERCTL_INLINE void tile(const TileArgs& args, size_t first, size_t prefetch) {
  using V = typename Op::V;
  using Floats = typename V::Floats;
  const size_t stride = args.sums_stride;
  float* const sums = args.sums + first * stride;
  const auto seeds = [&](int m, int n) {
    return (Op::kSeedsFromSums ? sums + m * stride : args.seeds) + n * V::kLanes;
  };
  const auto window_sum = [&](int m) { return Op::kWindowSums ? args.window_sums + args.windows[first + m] : nullptr; };

  const uint8_t* pixels[M];
  decltype(Op::start(nullptr, nullptr)) acc[M][N];
  ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
    pixels[m] = args.staged + size_t(args.windows[first + m]) * args.pixel_bytes;
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) acc[m][n] = Op::start(seeds(m, n), window_sum(m));
  }

  const uint8_t* packed = args.weights;
  const Run* run = args.runs;
  do {
    size_t offset = run->begin;
    const size_t end = run->end;
    do {
      decltype(Op::weights(packed)) weights[N];
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) weights[n] = Op::weights(packed + n * Op::kBlockBytes);
      if constexpr (V::kPrefetchWeights && N > 1 && !Op::kDepthwise) __builtin_prefetch(packed + prefetch, 0, 2);
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
        const auto shared = Op::input(pixels[m] + offset);
        ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
          Op::step(acc[m][n], Op::kDepthwise ? Op::input(pixels[m] + offset + n * V::kBytes) : shared, weights[n],
                   m + n);
        }
      }
      packed += N * Op::kBlockBytes;
      offset += Op::kStepBytes;
    } while (!Op::kDepthwise && offset != end);
  } while (++run != args.runs_end);

  const auto save = [&](auto base) __attribute__((always_inline)) {
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        float* const target = sums + m * stride + n * V::kLanes;
        store(target, base(Op::finish(acc[m][n], seeds(m, n), args), target, m));
      }
    }
  };
  if (Op::kSegmentSteps && args.accumulate) {
    save([](Floats sum, const float* earlier, int) { return sum + load<Floats>(earlier); });
  } else if constexpr (Op::kWindowSums && Op::kSegmentSteps) {
    save([&](Floats sum, const float*, int m) { return sum + *window_sum(m); });
  } else {
    save([](Floats sum, const float*, int) { return sum; });
  }
}

// Full tiles, then tiles of 4, 2 and 1 for the pixels left.
template <class Op, int M, int N>
ADDERCTL_INLINE void tiles(const TileArgs& args, size_t first) {
  // Successive tiles fetch successive lines of each step of the next weights, which spreads the traffic.
  for (size_t line = 0; first + M <= args.pixel_count; first += M, ++line) {
    tile<Op, M, N>(args, first, args.prefetch_distance + line % kPanelBlocks * 64);
  }
  if constexpr (M > 1) tiles<Op, (M > 4 ? 4 : M > 2 ? 2 : 1), N>(args, first);
}

template <class Op, int N>
void reduce(const TileArgs& args) {
  if constexpr (N <= Op::kMaxBlocks) tiles<Op, Op::tile_pixels(N), N>(args, 0);
}

}  // namespace
}  // namespace adderctl
