// Vector types, and the primitives that the compiler gets right on every instruction set. A set's traits derive from
// Vectors and add the rest; portable.cc shows what each must do.
//
// Everything under isa/ has internal linkage, so that code built with one set's flags never serves another's caller.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ADDERCTL_INLINE inline __attribute__((always_inline))
#define ADDERCTL_UNROLL _Pragma("GCC unroll 32")

namespace adderctl {
namespace {

template <class T>
ADDERCTL_INLINE T load(const void* source) {
  T value;
  memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
ADDERCTL_INLINE void store(void* target, T value) {
  memcpy(target, &value, sizeof value);
}

template <class T>
ADDERCTL_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class Lane, int kSize>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(kSize)));
};

template <int kSize>
struct Vectors {
  using Floats = typename VectorOf<float, kSize>::Type;
  using Ints = typename VectorOf<int32_t, kSize>::Type;
  using Words = typename VectorOf<uint32_t, kSize>::Type;
  using Shorts = typename VectorOf<int16_t, kSize>::Type;
  using Halves = typename VectorOf<uint16_t, kSize>::Type;
  using Bytes = typename VectorOf<uint8_t, kSize>::Type;
  // One byte for each lane.
  using Codes = typename VectorOf<uint8_t, kSize / 4>::Type;

  static constexpr int kBytes = kSize;
  static constexpr int kLanes = kSize / 4;
  static constexpr bool kPrefetchWeights = false;
  static constexpr bool kPairNarrowSteps = false;

  static ADDERCTL_INLINE Floats splat(float value) { return value - Floats{}; }
  static ADDERCTL_INLINE Ints splat(int32_t value) { return value - Ints{}; }
  static ADDERCTL_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
  static ADDERCTL_INLINE Floats abs(Floats value) { return Floats(Ints(value) & INT32_MAX); }
  // A NaN in `b` comes through.
  static ADDERCTL_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
  static ADDERCTL_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

  // All ones in the first `count` bytes.
  static ADDERCTL_INLINE Bytes leading_mask(size_t count) {
    Bytes index;
    for (int i = 0; i < kBytes; ++i) index[i] = uint8_t(i);
    return Bytes(index < uint8_t(count));
  }

  template <class T>
  static ADDERCTL_INLINE T load_part(const void* source, size_t bytes) {
    T value{};
    memcpy(&value, source, bytes);
    return value;
  }

  template <class T>
  static ADDERCTL_INLINE void store_part(void* target, T value, size_t bytes) {
    memcpy(target, &value, bytes);
  }
};

}  // namespace
}  // namespace adderctl
