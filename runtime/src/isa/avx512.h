// The traits that both AVX-512 sets share.
#pragma once

// GCC 12 takes the intrinsics' own "undefined" vectors for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "vectors.h"

namespace adderctl {
namespace {

struct Avx512 : Vectors<64> {
  static constexpr int kRegisters = 32;
  static constexpr int kMaxBlocks = 4;
  static constexpr int tile_pixels(int blocks) { return blocks == 1 ? 12 : blocks == 4 ? 6 : 8; }
  static constexpr bool kPrefetchWeights = true;
  static constexpr bool kPairSteps = true;
  static constexpr int kSparseVectors = 8, kSparseSteps = 48;

  static ADDERCTL_INLINE Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
  static ADDERCTL_INLINE Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  static ADDERCTL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static ADDERCTL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  // Every other subtraction goes to the multiply-add ports, which evens the load on Zen.
  static ADDERCTL_INLINE Floats clamped_difference(Floats a, Floats b, int turn) {
    constexpr int kSmallerMagnitudeWithFirstSign = 0b0010;
    const Floats one = splat(1.f);
    const Floats difference = turn % 2 ? Floats(_mm512_fnmadd_ps(b, one, a)) : a - b;
    return _mm512_range_ps(difference, one, kSmallerMagnitudeWithFirstSign);
  }
  static ADDERCTL_INLINE Ints round(Floats value) { return Ints(_mm512_cvtps_epi32(value)); }
  static ADDERCTL_INLINE Ints widen(Codes codes) { return Ints(_mm512_cvtepu8_epi32(__m128i(codes))); }
  static ADDERCTL_INLINE Codes pack(Ints value) {
    return Codes(_mm512_cvtusepi32_epi8(__m512i(value > 0 ? value : 0)));
  }
  static ADDERCTL_INLINE Bytes pack(Ints a, Ints b, Ints c, Ints d) {
    const __m512i bytes =
        _mm512_packus_epi16(_mm512_packs_epi32(__m512i(a), __m512i(b)), _mm512_packs_epi32(__m512i(c), __m512i(d)));
    return Bytes(_mm512_permutexvar_epi32(__m512i(Ints{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), bytes));
  }
  static ADDERCTL_INLINE Shorts multiply_fraction(Shorts a, Shorts b) {
    return Shorts(_mm512_mulhrs_epi16(__m512i(a), __m512i(b)));
  }
  static ADDERCTL_INLINE Ints alternate_lanes(Ints a, Ints b, int first) {
    const Ints lanes = Ints{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30} + first;
    return Ints(_mm512_permutex2var_epi32(__m512i(a), __m512i(lanes), __m512i(b)));
  }
  static ADDERCTL_INLINE Ints even_lanes(Ints a, Ints b) { return alternate_lanes(a, b, 0); }
  static ADDERCTL_INLINE Ints odd_lanes(Ints a, Ints b) { return alternate_lanes(a, b, 1); }
  static ADDERCTL_INLINE Floats zip_low(Floats a, Floats b) { return _mm512_unpacklo_ps(a, b); }
  static ADDERCTL_INLINE Floats zip_high(Floats a, Floats b) { return _mm512_unpackhi_ps(a, b); }
  template <class Source>
  static ADDERCTL_INLINE Floats load_quads(Source source) {
    __m512 quads = _mm512_castps128_ps512(load<__m128>(source(0)));
    quads = _mm512_insertf32x4(quads, load<__m128>(source(1)), 1);
    quads = _mm512_insertf32x4(quads, load<__m128>(source(2)), 2);
    return _mm512_insertf32x4(quads, load<__m128>(source(3)), 3);
  }

  // Masked-off bytes cannot fault. A part is shorter than a whole vector.
  template <class T>
  static ADDERCTL_INLINE T load_part(const void* source, size_t bytes) {
    if constexpr (sizeof(T) == 16) {
      return T(_mm_maskz_loadu_epi8(__mmask16((1u << bytes) - 1), source));
    } else {
      return T(_mm512_maskz_loadu_epi8((1ull << bytes) - 1, source));
    }
  }
  static ADDERCTL_INLINE void store_part(void* target, Codes value, size_t bytes) {
    _mm_mask_storeu_epi8(target, __mmask16((1u << bytes) - 1), __m128i(value));
  }
  static ADDERCTL_INLINE void store_part(void* target, Floats value, size_t bytes) {
    _mm512_mask_storeu_ps(target, __mmask16((1u << bytes / 4) - 1), value);
  }

  static ADDERCTL_INLINE Ints splat_pair(int64_t value) { return Ints(_mm512_set1_epi64(value)); }
  static ADDERCTL_INLINE void add_distance(Ints& acc, Ints a, Ints b) {
    acc += Ints(_mm512_sad_epu8(__m512i(a), __m512i(b)));
  }
  static ADDERCTL_INLINE Ints multiply_pairs(Shorts a, Shorts b) {
    return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
  }
};

}  // namespace
}  // namespace adderctl
