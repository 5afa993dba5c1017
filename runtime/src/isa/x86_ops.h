// The steps on bytes for x86 processors.
#pragma once

#include "ops.h"

namespace adderctl {
namespace {

template <class Bytes>
ADDERCTL_INLINE Bytes full_distance(Bytes a, Bytes b) {
  return (a > b ? a : b) - smaller(a, b);
}

// psadbw reduces eight bytes into a 64-bit lane, so a block takes two vectors.
template <class V>
struct SadAdder : OpDefaults<V> {
  using Bytes = typename V::Bytes;
  using Ints = typename V::Ints;
  struct Pair {
    Ints low, high;
  };
  static constexpr int kDepthStep = 8;
  static constexpr int kStepBytes = 8;
  static constexpr int kBlockBytes = 2 * V::kBytes;
  static constexpr Correction kCorrection = Correction::kLessMagnitude;
  static constexpr int kMaxBlocks = V::kRegisters / 16;
  static constexpr int tile_pixels(int) { return 6; }

  static ADDERCTL_INLINE Pair start(const float*, const float*) { return {Ints{}, Ints{}}; }
  static ADDERCTL_INLINE Ints input(const uint8_t* x) { return V::splat_pair(load<int64_t>(x)); }
  static ADDERCTL_INLINE Pair weights(const uint8_t* w) { return {load<Ints>(w), load<Ints>(w + V::kBytes)}; }
  static ADDERCTL_INLINE void step(Pair& acc, Ints x, Pair w, int) {
    V::add_distance(acc.low, x, w.low);
    V::add_distance(acc.high, x, w.high);
  }
  static ADDERCTL_INLINE auto finish(Pair acc, const float* corrections, const float*) {
    return V::to_floats(V::even_lanes(acc.low, acc.high) + load<Ints>(corrections));
  }
};

// pmaddwd on the even and the odd bytes. pmaddubsw would saturate.
template <class V>
struct MaddProduct : ByteOp<V> {
  using Bytes = typename V::Bytes;
  using Halves = typename V::Halves;
  using Shorts = typename V::Shorts;
  struct Split {
    Shorts even, odd;
  };

  static ADDERCTL_INLINE Split operand(Bytes x) { return {Shorts(Halves(x) & 0xff), Shorts(Halves(x) >> 8)}; }
  static ADDERCTL_INLINE void add_distances(typename V::Ints& acc, Bytes x, Bytes w) {
    acc += V::multiply_pairs(V::add_pairs(full_distance(x, w)), Shorts{} + 1);
  }
  static ADDERCTL_INLINE Split weights(const uint8_t* w) {
    return {Shorts(load<Halves>(w) << 8) >> 8, load<Shorts>(w) >> 8};
  }
  static ADDERCTL_INLINE void step(typename V::Ints& acc, Split x, Split w, int) {
    acc += V::multiply_pairs(x.even, w.even) + V::multiply_pairs(x.odd, w.odd);
  }
};

// The same with no splitting in the loop: inputs were staged in 16 bits, and weights widen as they load.
template <class V>
struct ShortProduct : ByteOp<V> {
  using Shorts = typename V::Shorts;
  static constexpr int kDepthStep = 2;
  static constexpr int kBlockBytes = V::kBytes / 2;
  static constexpr bool kOnShorts = true;
  static constexpr int tile_pixels(int blocks) { return blocks == 1 ? 8 : 6; }

  static ADDERCTL_INLINE Shorts weights(const uint8_t* w) { return V::load_signed_bytes(w); }
  static ADDERCTL_INLINE void step(typename V::Ints& acc, typename V::Bytes x, Shorts w, int) {
    Shorts products;  // in assembly, or GCC spills the accumulators
    __asm__ volatile("vpmaddwd %3, %2, %1\nvpaddd %1, %0, %0" : "+v"(acc), "=v"(products) : "v"(x), "v"(w));
  }
};

template <class V>
struct VnniProduct : ByteOp<V> {
  using Bytes = typename V::Bytes;

  static ADDERCTL_INLINE void step(typename V::Ints& acc, Bytes x, Bytes w, int) { V::add_products(acc, x, w); }
  static ADDERCTL_INLINE void add_distances(typename V::Ints& acc, Bytes x, Bytes w) {
    V::add_products(acc, full_distance(x, w), Bytes{} + 1);
  }
};

// |x - w| - w = x - 2 min(x, w): the accumulator starts from the window sum.
template <class V>
struct VnniAdder : ByteOp<V> {
  using Bytes = typename V::Bytes;
  using Ints = typename V::Ints;
  using Sum = typename V::Words;
  static constexpr bool kWindowSums = true;

  static ADDERCTL_INLINE Ints start(const float*, const float* window_sum) {
    return V::splat(load<int32_t>(window_sum));
  }
  static ADDERCTL_INLINE void step(Ints& acc, Bytes x, Bytes w, int) {
    V::add_products(acc, smaller(x, w), Bytes{} - 2);
  }
  static ADDERCTL_INLINE Sum add_lanes(Sum sum, Bytes x) {
    Ints total = Ints(sum);
    V::add_products(total, x, Bytes{} + 1);
    return Sum(total);
  }
};

}  // namespace
}  // namespace adderctl
