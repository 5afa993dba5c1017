// The sum of x over each window, which the min identity needs and all output channels share.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

// Adds up groups of kCount neighbouring lanes across kCount vectors.
template <class V, int kCount, class Leaf>
ADDERCTL_INLINE auto fold(Leaf leaf, int first = 0) {
  if constexpr (kCount == 1) {
    return leaf(first);
  } else {
    using Sum = decltype(leaf(0));
    using Ints = typename V::Ints;
    const Ints low = Ints(fold<V, kCount / 2>(leaf, first)), high = Ints(fold<V, kCount / 2>(leaf, first + kCount / 2));
    return Sum(V::even_lanes(low, high)) + Sum(V::odd_lanes(low, high));
  }
}

template <class Op, int kPixelLanes = 1>
ADDERCTL_INLINE void sum_pixels(const uint8_t* staged, size_t pixel_bytes, size_t count, int32_t* sums) {
  using V = typename Op::V;
  using Bytes = typename V::Bytes;
  using Sum = typename Op::Sum;
  if constexpr (kPixelLanes <= V::kLanes) {
    if (pixel_bytes != 4 * kPixelLanes) return sum_pixels<Op, 2 * kPixelLanes>(staged, pixel_bytes, count, sums);
    for (size_t pixel = 0; pixel < count; pixel += V::kLanes, staged += kPixelLanes * V::kBytes) {
      const auto leaf = [&](int i) { return Op::add_lanes(Sum{}, load<Bytes>(staged + i * V::kBytes)); };
      store(sums + pixel, fold<V, kPixelLanes>(leaf));
    }
  } else {
    const size_t last = (pixel_bytes - 1) / V::kBytes * V::kBytes;
    const Bytes mask = V::leading_mask(pixel_bytes - last);
    Sum partial[V::kLanes] = {};
    for (size_t pixel = 0; pixel < count; pixel += V::kLanes) {
      for (size_t i = 0; i < smaller<size_t>(V::kLanes, count - pixel); ++i, staged += pixel_bytes) {
        Sum sum = Op::add_lanes(Sum{}, load<Bytes>(staged + last) & mask);
        for (size_t at = 0; at < last; at += V::kBytes) sum = Op::add_lanes(sum, load<Bytes>(staged + at));
        partial[i] = sum;
      }
      store(sums + pixel, fold<V, V::kLanes>([&](int i) { return partial[i]; }));
    }
  }
}

template <class Op>
void window_sums(const WindowSumArgs& args) {
  using Sum = typename Op::Sum;
  int32_t* const sums = static_cast<int32_t*>(args.sums);
  size_t count = args.pixel_count;
  sum_pixels<Op>(args.staged, args.pixel_bytes, count, sums);
  // In place, along each axis in turn. Sums that wrap around a row's end belong to no window.
  for (int axis = 0; axis < 2; ++axis) {
    const size_t taps = args.taps[axis], distance = args.tap_distance[axis];
    if (taps == 1) continue;
    count -= (taps - 1) * distance;
    for (size_t pixel = 0; pixel < count; pixel += Op::V::kLanes) {
      Sum sum = load<Sum>(sums + pixel) + load<Sum>(sums + pixel + distance);
      for (size_t tap = 2; tap < taps; ++tap) sum += load<Sum>(sums + pixel + tap * distance);
      store(sums + pixel, sum);
    }
  }
}

}  // namespace
}  // namespace adderctl
