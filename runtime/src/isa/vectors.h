// Vector types, and the primitives that the compiler gets right on every instruction set. A set's traits derive from
// Vectors and add the rest; portable.cc shows what each must do.
//
// Everything under isa/ has internal linkage, so that code built with one set's flags never serves another's caller.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ADDERCTL_INLINE inline __attribute__((always_inline))
#ifndef ADDERCTL_UNROLL
#define ADDERCTL_UNROLL _Pragma("GCC unroll 32")
#endif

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

// Hides where a value came from. Otherwise GCC keeps each address derived from it across the loops, and spills.
template <class T>
ADDERCTL_INLINE T opaque(T value) {
  __asm__ volatile("" : "+r"(value));
  return value;
}

// Walks over the weights that are needed next, to spread their traffic from memory evenly.
struct Prefetcher {
  uintptr_t next;
  size_t step;

  template <class V>
  ADDERCTL_INLINE void advance() {
    if constexpr (V::kPrefetchWeights) __builtin_prefetch(reinterpret_cast<const void*>(next += step), 0, 2);
  }
};

template <bool kFirst, class First, class Second>
struct Choice {
  using Type = First;
};
template <class First, class Second>
struct Choice<false, First, Second> {
  using Type = Second;
};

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
  static constexpr bool kCheapParts = false;  // load_part and store_part are single instructions
  static constexpr bool kPairSteps = false;
  static constexpr bool kOnlyModelled = false;
  static constexpr bool kTuned = true;  // it has the kernels that only save time, which are slow to compile
  // The sparse kernel's tile, and as many steps of it as stay in the first-level cache.
  static constexpr int kSparseVectors = 12;
  static constexpr int kSparseSteps = (24 << 10) / (kSparseVectors * kSize);

  static ADDERCTL_INLINE Floats splat(float value) { return value - Floats{}; }
  static ADDERCTL_INLINE Ints splat(int32_t value) { return value - Ints{}; }
  static ADDERCTL_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
  static ADDERCTL_INLINE Floats abs(Floats value) { return Floats(Ints(value) & INT32_MAX); }
  static ADDERCTL_INLINE Ints non_finite(Floats value) { return Ints(abs(value)) > 0x7f7fffff; }
  static ADDERCTL_INLINE bool any(Ints mask) {
    int32_t found = 0;
    for (int lane = 0; lane < kLanes; ++lane) found |= mask[lane];
    return found;
  }
  // For a sum that fits in a byte.
  static ADDERCTL_INLINE Bytes add_entries(Bytes a, Bytes b) { return a + b; }
  // A NaN in `b` comes through.
  static ADDERCTL_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
  static ADDERCTL_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

  // Four floats from source(i) for each group i of four lanes. Wider sets have their own.
  template <class Source>
  static ADDERCTL_INLINE Floats load_quads(Source source) {
    return load<Floats>(source(0));
  }

  // Keeps a value in a register, and the work on it in program order.
  static ADDERCTL_INLINE Bytes pinned(Bytes value) {
#if defined(__x86_64__)
    __asm__ volatile("" : "+v"(value));
#elif defined(__aarch64__)
    __asm__ volatile("" : "+w"(value));
#endif
    return value;
  }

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

// Reads four floats from source(lane) for each lane. Vector i, passed to put(i, vector), has the i-th of each.
template <class V, class Source, class Put>
ADDERCTL_INLINE void transpose_quads(Source source, Put put) {
  typename V::Floats in[4];
  ADDERCTL_UNROLL for (int i = 0; i < 4; ++i) in[i] = V::load_quads([&](int quad) { return source(4 * quad + i); });
  const auto a = V::zip_low(in[0], in[2]), b = V::zip_low(in[1], in[3]);
  const auto c = V::zip_high(in[0], in[2]), d = V::zip_high(in[1], in[3]);
  put(0, V::zip_low(a, b));
  put(1, V::zip_high(a, b));
  put(2, V::zip_low(c, d));
  put(3, V::zip_high(c, d));
}

}  // namespace
}  // namespace adderctl
