// The steps that are the same on every instruction set. Depthwise layers use the float ones for bytes too: small
// integers are exact in a float.
#pragma once

#include "tile.h"

namespace adderctl {
namespace {

template <class V, bool kPerChannel>
struct FloatOp : OpDefaults<V> {
  using Floats = typename V::Floats;
  static constexpr bool kDepthwise = kPerChannel;
  static constexpr int kMaxBlocks = kDepthwise ? kPanelBlocks : V::kMaxBlocks;
  static constexpr int tile_pixels(int blocks) { return kDepthwise ? V::kRegisters / 8 : V::tile_pixels(blocks); }

  static ADDERCTL_INLINE Floats start(const float* corrections, const float*) { return load<Floats>(corrections); }
  static ADDERCTL_INLINE Floats input(const uint8_t* x) {
    return kDepthwise ? load<Floats>(x) : V::splat(load<float>(x));
  }
  static ADDERCTL_INLINE Floats weights(const uint8_t* w) { return load<Floats>(w); }
  static ADDERCTL_INLINE Floats finish(Floats acc, const float*, const float*) { return acc; }
};

// |x - w| - |w| = x - 2 min(x, w) + 2 min(w, 0). The first term is the window sum and the last the correction.
template <class V>
struct FloatAdder : FloatOp<V, false> {
  using Floats = typename V::Floats;
  using Sum = Floats;
  static constexpr int kSegmentSteps = 192;
  static constexpr Correction kCorrection = Correction::kTwiceNegative;
  static constexpr bool kWindowSums = true;

  // A multiply-add runs beside the min on processors whose plain add would share its ports.
  static ADDERCTL_INLINE void step(Floats& acc, Floats x, Floats w, int) {
    acc = V::multiply_add(V::min(x, w), V::splat(-2.f), acc);
  }
  static ADDERCTL_INLINE Sum add_lanes(Sum sum, typename V::Bytes x) { return sum + Floats(x); }
};

template <class V>
struct DepthwiseAdder : FloatOp<V, true> {
  using Floats = typename V::Floats;
  static constexpr Correction kCorrection = Correction::kLessMagnitude;

  static ADDERCTL_INLINE void step(Floats& acc, Floats x, Floats w, int) { acc += V::abs(x - w); }
};

template <class V, bool kPerChannel>
struct FloatProduct : FloatOp<V, kPerChannel> {
  using Floats = typename V::Floats;
  static constexpr int kSegmentSteps = kPerChannel ? 0 : FloatAdder<V>::kSegmentSteps;

  static ADDERCTL_INLINE void step(Floats& acc, Floats x, Floats w, int) { acc = V::multiply_add(x, w, acc); }
};

// dx = sum clamp(w - x, -1, 1) * dy. The input is dy, and x waits in the sums.
template <class V, bool kPerChannel>
struct Gradient : FloatOp<V, kPerChannel> {
  using Floats = typename V::Floats;
  struct Acc {
    Floats x, sum;
  };
  static constexpr bool kStartsFromSums = true;
  static constexpr int kMaxBlocks = V::kRegisters / 16;
  static constexpr int tile_pixels(int blocks) { return (V::kRegisters == 32 ? 12 : 4) / blocks; }

  static ADDERCTL_INLINE Acc start(const float* x, const float*) { return {load<Floats>(x), Floats{}}; }
  static ADDERCTL_INLINE void step(Acc& acc, Floats dy, Floats w, int turn) {
    acc.sum = V::multiply_add(V::clamped_difference(w, acc.x, turn), dy, acc.sum);
  }
  // The clamp of AVX-512 drops a NaN.
  static ADDERCTL_INLINE Floats finish(Acc acc, const float*, const float*) { return acc.x == acc.x ? acc.sum : acc.x; }
};

template <class V>
struct Maximum : FloatOp<V, true> {
  using Floats = typename V::Floats;
  static constexpr int kBlockBytes = 0;

  static ADDERCTL_INLINE int weights(const uint8_t*) { return 0; }
  static ADDERCTL_INLINE Floats start(const float*, const float*) { return V::splat(-__builtin_inff()); }
  // As in PyTorch, a NaN anywhere in the window wins.
  static ADDERCTL_INLINE void step(Floats& acc, Floats x, int, int) { acc = x == x ? V::max(x, acc) : x; }
};

// Four bytes of depth a step, one 32-bit lane for each output channel. For depthwise layers, a set's product also has
// operand(Bytes) -> Input, and add_distances(Ints&, Bytes, Bytes), which adds each lane's four |x - w|.
template <class V>
struct ByteOp : OpDefaults<V> {
  using Bytes = typename V::Bytes;
  using Ints = typename V::Ints;
  static constexpr int kDepthStep = 4;

  static ADDERCTL_INLINE Ints start(const float* corrections, const float*) { return load<Ints>(corrections); }
  static ADDERCTL_INLINE Bytes input(const uint8_t* x) { return Bytes(V::splat(load<int32_t>(x))); }
  static ADDERCTL_INLINE Bytes operand(Bytes x) { return x; }
  static ADDERCTL_INLINE Bytes weights(const uint8_t* w) { return load<Bytes>(w); }
  static ADDERCTL_INLINE auto finish(Ints acc, const float*, const float*) { return V::to_floats(acc); }
};

// With one block, each load of x serves one step, and loads set the pace. Here a load takes two steps of depth, in
// neighbouring lanes, and serves two vectors of half a block each.
template <class Op>
struct Paired : Op {
  using V = typename Op::V;
  using Ints = typename V::Ints;
  using Half = decltype(Op::start(nullptr, nullptr));
  using Operand = decltype(Op::weights(nullptr));
  template <class T>
  struct Two {
    T low, high;
  };
  static constexpr int kDepthStep = 2 * Op::kDepthStep;
  static constexpr int kStepBytes = 8;
  static constexpr int kBlockBytes = 2 * V::kBytes;
  static constexpr int kMaxBlocks = 1;
  static constexpr int tile_pixels(int) { return V::tile_pixels(2); }

  static ADDERCTL_INLINE Two<Half> start(const float*, const float*) { return {Half{}, Half{}}; }
  static ADDERCTL_INLINE Operand input(const uint8_t* x) { return Operand(V::splat_pair(load<int64_t>(x))); }
  static ADDERCTL_INLINE Two<Operand> weights(const uint8_t* w) { return {Op::weights(w), Op::weights(w + V::kBytes)}; }
  static ADDERCTL_INLINE void step(Two<Half>& acc, Operand x, Two<Operand> w, int turn) {
    Op::step(acc.low, x, w.low, turn);
    Op::step(acc.high, x, w.high, turn);
  }
  static ADDERCTL_INLINE auto finish(Two<Half> acc, const float* corrections, const float* window_sum) {
    const Ints low = Ints(acc.low), high = Ints(acc.high);
    const Half sum = Half(V::even_lanes(low, high)) + Half(V::odd_lanes(low, high));
    return Op::finish(sum + Op::start(corrections, window_sum), corrections, window_sum);
  }
};

}  // namespace
}  // namespace adderctl
