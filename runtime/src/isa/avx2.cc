// AVX2, with and without VNNI.
#include <immintrin.h>

#include "kernel_set.h"
#include "x86_ops.h"

namespace adderctl {
namespace {

struct Avx2 : Vectors<32> {
  static constexpr int kRegisters = 16;
  static constexpr int kMaxBlocks = 2;
  static constexpr int tile_pixels(int blocks) { return blocks == 1 ? 8 : 5; }
  static constexpr bool kPrefetchWeights = true;
  static constexpr bool kPairSteps = true;

  static ADDERCTL_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static ADDERCTL_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static ADDERCTL_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static ADDERCTL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  // The subtraction goes to the multiply-add ports, since min and max fill the others.
  static ADDERCTL_INLINE Floats clamped_difference(Floats a, Floats b, int) {
    const Floats one = splat(1.f);
    return min(one, max(splat(-1.f), _mm256_fnmadd_ps(b, one, a)));
  }
  static ADDERCTL_INLINE Ints round(Floats value) { return Ints(_mm256_cvtps_epi32(value)); }
  static ADDERCTL_INLINE Ints widen(Codes codes) {
    return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(&codes))));
  }
  static ADDERCTL_INLINE Codes pack(Ints value) {
    const __m128i shorts =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(value)), _mm256_extracti128_si256(__m256i(value), 1));
    const __m128i bytes = _mm_packus_epi16(shorts, shorts);
    return load<Codes>(&bytes);
  }
  static ADDERCTL_INLINE Bytes pack_quarters(Ints a, Ints b, Ints c, Ints d) {
    return Bytes(
        _mm256_packus_epi16(_mm256_packs_epi32(__m256i(a), __m256i(b)), _mm256_packs_epi32(__m256i(c), __m256i(d))));
  }
  static ADDERCTL_INLINE Bytes pack(Ints a, Ints b, Ints c, Ints d) {
    const __m256i bytes = __m256i(pack_quarters(a, b, c, d));
    return Bytes(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
  static ADDERCTL_INLINE Shorts multiply_fraction(Shorts a, Shorts b) {
    return Shorts(_mm256_mulhrs_epi16(__m256i(a), __m256i(b)));
  }
  static ADDERCTL_INLINE Ints even_lanes(Ints a, Ints b) {
    return in_order(_mm256_shuffle_ps(Floats(a), Floats(b), 0x88));
  }
  static ADDERCTL_INLINE Ints odd_lanes(Ints a, Ints b) {
    return in_order(_mm256_shuffle_ps(Floats(a), Floats(b), 0xdd));
  }
  static ADDERCTL_INLINE Ints in_order(Floats shuffled) {
    return Ints(_mm256_permute4x64_epi64(__m256i(shuffled), 0xd8));
  }
  static ADDERCTL_INLINE Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
  static ADDERCTL_INLINE Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
  static ADDERCTL_INLINE Bytes zip_low(Bytes a, Bytes b) { return Bytes(_mm256_unpacklo_epi8(__m256i(a), __m256i(b))); }
  static ADDERCTL_INLINE Bytes zip_high(Bytes a, Bytes b) {
    return Bytes(_mm256_unpackhi_epi8(__m256i(a), __m256i(b)));
  }
  static ADDERCTL_INLINE Halves zip_low(Halves a, Halves b) {
    return Halves(_mm256_unpacklo_epi16(__m256i(a), __m256i(b)));
  }
  static ADDERCTL_INLINE Halves zip_high(Halves a, Halves b) {
    return Halves(_mm256_unpackhi_epi16(__m256i(a), __m256i(b)));
  }
  template <class Source>
  static ADDERCTL_INLINE Floats load_quads(Source source) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(load<__m128>(source(0))), load<__m128>(source(1)), 1);
  }

  static constexpr int table_pixels(int blocks) { return blocks == 1 ? 8 : blocks == 2 ? 5 : blocks == 3 ? 3 : 2; }
  static ADDERCTL_INLINE Bytes look_up(Bytes table, Bytes indices) {
    return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
  }
  static ADDERCTL_INLINE Bytes add_entries(Bytes a, Bytes b) { return Bytes(_mm256_adds_epu8(__m256i(a), __m256i(b))); }
  static ADDERCTL_INLINE Bytes distance(Bytes a, Bytes b) { return Bytes(_mm256_abs_epi8(__m256i(a - b))); }
  template <int kCount>
  static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
    return look_up(Bytes(_mm256_broadcastsi128_si256(load<__m128i>(source))), indices);
  }
  template <class Put>
  static ADDERCTL_INLINE void sum_tables(Halves low, Halves high, Put put) {
    const auto sum = [](Halves both) {
      const __m128i first = _mm256_castsi256_si128(__m256i(both)), second = _mm256_extracti128_si256(__m256i(both), 1);
      return Ints(_mm256_cvtepu16_epi32(_mm_add_epi16(first, second)));
    };
    put(0, sum(low));
    put(1, sum(high));
  }

  static ADDERCTL_INLINE Ints splat_pair(int64_t value) { return Ints(_mm256_set1_epi64x(value)); }
  static ADDERCTL_INLINE void add_distance(Ints& acc, Ints a, Ints b) {
    acc += Ints(_mm256_sad_epu8(__m256i(a), __m256i(b)));
  }
  static ADDERCTL_INLINE Shorts add_pairs(Bytes a) {
    return Shorts(_mm256_maddubs_epi16(__m256i(a), _mm256_set1_epi8(1)));
  }
  static ADDERCTL_INLINE Shorts load_signed_bytes(const uint8_t* source) {
    return Shorts(_mm256_cvtepi8_epi16(load<__m128i>(source)));
  }
  static ADDERCTL_INLINE Ints multiply_pairs(Shorts a, Shorts b) {
    return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }

  // In assembly, like every instruction past this file's flags.
  static ADDERCTL_INLINE void add_products(Ints& acc, Bytes x, Bytes w) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(acc) : "x"(x), "x"(w));
  }
};

}  // namespace

const KernelSet kAvx2 = make_kernel_set<SadAdder<Avx2>, MaddProduct<Avx2>, ShortProduct<Avx2>>("avx2");
#if ADDERCTL_AVX_VNNI
const KernelSet kAvxVnni = make_kernel_set<SadAdder<Avx2>, VnniProduct<Avx2>>("avx-vnni");
#endif

}  // namespace adderctl
