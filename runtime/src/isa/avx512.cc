// AVX-512: alone, with VNNI, and with VBMI too.

// GCC 12 takes the intrinsics' own "undefined" vectors for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "kernel_set.h"
#include "x86_ops.h"

namespace adderctl {
namespace {

struct Avx512 : Vectors<64> {
  static constexpr int kRegisters = 32;
  static constexpr int kMaxBlocks = 4;
  static constexpr int tile_pixels(int blocks) { return blocks == 1 ? 12 : blocks == 4 ? 6 : 8; }
  static constexpr bool kPrefetchWeights = true;
  static constexpr bool kCheapParts = true;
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
  static ADDERCTL_INLINE Bytes pack_quarters(Ints a, Ints b, Ints c, Ints d) {
    return Bytes(
        _mm512_packus_epi16(_mm512_packs_epi32(__m512i(a), __m512i(b)), _mm512_packs_epi32(__m512i(c), __m512i(d))));
  }
  static ADDERCTL_INLINE Bytes pack(Ints a, Ints b, Ints c, Ints d) {
    const __m512i bytes = __m512i(pack_quarters(a, b, c, d));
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
  static ADDERCTL_INLINE Bytes zip_low(Bytes a, Bytes b) { return Bytes(_mm512_unpacklo_epi8(__m512i(a), __m512i(b))); }
  static ADDERCTL_INLINE Bytes zip_high(Bytes a, Bytes b) {
    return Bytes(_mm512_unpackhi_epi8(__m512i(a), __m512i(b)));
  }
  static ADDERCTL_INLINE Halves zip_low(Halves a, Halves b) {
    return Halves(_mm512_unpacklo_epi16(__m512i(a), __m512i(b)));
  }
  static ADDERCTL_INLINE Halves zip_high(Halves a, Halves b) {
    return Halves(_mm512_unpackhi_epi16(__m512i(a), __m512i(b)));
  }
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
  static ADDERCTL_INLINE void store_part(void* target, Bytes value, size_t bytes) {
    _mm512_mask_storeu_epi8(target, (1ull << bytes) - 1, __m512i(value));
  }
  static ADDERCTL_INLINE void store_part(void* target, Floats value, size_t bytes) {
    _mm512_mask_storeu_ps(target, __mmask16((1u << bytes / 4) - 1), value);
  }

  static constexpr int table_pixels(int blocks) { return blocks == 1 ? 8 : blocks == 2 ? 8 : 4; }
  static ADDERCTL_INLINE Bytes look_up(Bytes table, Bytes indices) {
    return Bytes(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
  }
  // The sum fits. On Zen, a saturating add keeps off the ports that the look-ups need.
  static ADDERCTL_INLINE Bytes add_entries(Bytes a, Bytes b) { return Bytes(_mm512_adds_epu8(__m512i(a), __m512i(b))); }
  static ADDERCTL_INLINE Bytes distance(Bytes a, Bytes b) { return Bytes(_mm512_abs_epi8(__m512i(a - b))); }
  template <int kCount>
  static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
    const auto from = [&](int first) {
      return look_up(Bytes(_mm512_broadcast_i32x4(load<__m128i>(source + first))), indices);
    };
    return kCount <= 16 ? from(0) : indices < 16 ? from(0) : from(16);
  }
  template <class Put>
  static ADDERCTL_INLINE void sum_tables(Halves low, Halves high, Put put) {
    const __m512i first =
        _mm512_permutex2var_epi64(__m512i(low), _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), __m512i(high));
    const __m512i second =
        _mm512_permutex2var_epi64(__m512i(low), _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), __m512i(high));
    const __m512i sums = _mm512_add_epi16(first, second);
    put(0, Ints(_mm512_cvtepu16_epi32(
               _mm256_add_epi16(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64(sums, 1)))));
  }

  static ADDERCTL_INLINE Ints splat_pair(int64_t value) { return Ints(_mm512_set1_epi64(value)); }
  static ADDERCTL_INLINE void add_distance(Ints& acc, Ints a, Ints b) {
    acc += Ints(_mm512_sad_epu8(__m512i(a), __m512i(b)));
  }
  static ADDERCTL_INLINE Shorts add_pairs(Bytes a) {
    return Shorts(_mm512_maddubs_epi16(__m512i(a), _mm512_set1_epi8(1)));
  }
  static ADDERCTL_INLINE Shorts load_signed_bytes(const uint8_t* source) {
    return Shorts(_mm512_cvtepi8_epi16(load<__m256i>(source)));
  }
  static ADDERCTL_INLINE Ints multiply_pairs(Shorts a, Shorts b) {
    return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
  }

  // Instructions past this file's flags are in assembly, so the three sets share all else. Given the intrinsic, GCC
  // would also copy every accumulator on every step.
  static ADDERCTL_INLINE void add_products(Ints& acc, Bytes x, Bytes w) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(acc) : "v"(x), "v"(w));
  }
  static ADDERCTL_INLINE Bytes permute(Bytes table, Bytes indices) {
    __asm__("vpermb %1, %2, %0" : "=v"(table) : "v"(table), "v"(indices));
    return table;
  }
};

// vpermb reaches all four tables from any byte. So the four bytes of a lane serve one channel, and a dot product with
// ones widens them as it adds. Up to four steps share it, since it competes with the look-ups for a port.
struct PermuteLoop : TableLoopDefaults {
  struct V : Avx512 {
    template <int kCount>
    static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
      return kCount <= 16 ? Avx512::pick<kCount>(source, indices)
                          : permute(Bytes(_mm512_castsi256_si512(load<__m256i>(source))), indices);
    }
  };
  using Bytes = V::Bytes;
  static constexpr bool kInterleaved = true, kFinishesTiles = true;
  static constexpr int tile_pixels(int blocks) { return blocks <= 2 ? 8 : 4; }

  template <int kSteps, int M, int N>
  static ADDERCTL_INLINE void steps(V::Ints (&acc)[M][N], const uint8_t* const (&pixels)[M], const uint32_t* offsets,
                                    const uint8_t* weights, Prefetcher& ahead) {
    constexpr int kBlocks = kSteps == 4 && N == 4 ? 2 : N;  // whose weights fit in the registers
    ADDERCTL_UNROLL for (int first = 0; first < N; first += kBlocks) {
      Bytes indices[kSteps][kBlocks];
      ADDERCTL_UNROLL for (int i = 0; i < kSteps * kBlocks; ++i) {
        indices[i / kBlocks][i % kBlocks] =
            V::pinned(load<Bytes>(weights + (i / kBlocks * N + first + i % kBlocks) * V::kBytes));
      }
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
        if (N > 1 && first == 0 && m < kSteps) ahead.advance<V>();
        Bytes terms[kBlocks];
        ADDERCTL_UNROLL for (int i = 0; i < kSteps; ++i) {
          const Bytes tables = V::pinned(load<Bytes>(pixels[m] + offsets[i]));
          ADDERCTL_UNROLL for (int n = 0; n < kBlocks; ++n) {
            const Bytes entries = V::permute(tables, indices[i][n]);
            terms[n] = i ? V::pinned(V::add_entries(terms[n], entries)) : entries;
          }
        }
        ADDERCTL_UNROLL for (int n = 0; n < kBlocks; ++n) V::add_products(acc[m][first + n], terms[n], Bytes{} + 1);
      }
      __asm__ volatile("" ::: "memory");  // the tables are loaded again, not kept
    }
  }

  template <int M, int N, class Start, class Put>
  static ADDERCTL_INLINE void run(const TableArgs& args, const uint8_t* const (&pixels)[M], Prefetcher& ahead,
                                  Start start, Put put) {
    V::Ints acc[M][N];
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) acc[i / N][i % N] = start(i / N, i % N * kTableBlock);
    const uint8_t* weights = args.weights;
    const uint32_t* offsets = args.steps;
    const size_t count = args.steps_end - offsets;
    for (const uint32_t* const end = offsets + (args.burst_steps >= 4 ? count / 4 * 4 : 0); offsets != end;
         offsets += 4, weights += 4 * N * V::kBytes) {
      steps<4>(acc, pixels, offsets, weights, ahead);
    }
    for (; args.steps_end - offsets >= 2; offsets += 2, weights += 2 * N * V::kBytes) {
      steps<2>(acc, pixels, offsets, weights, ahead);
    }
    if (offsets != args.steps_end) steps<1>(acc, pixels, offsets, weights, ahead);
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) put(i / N, i % N * kTableBlock, acc[i / N][i % N]);
  }
};

}  // namespace

const KernelSet kAvx512 = make_kernel_set<SadAdder<Avx512>, MaddProduct<Avx512>, ShortProduct<Avx512>>("avx512");
const KernelSet kAvx512Vnni = make_kernel_set<VnniAdder<Avx512>, VnniProduct<Avx512>>("avx512-vnni");
const KernelSet kAvx512Vbmi =
    make_kernel_set<VnniAdder<Avx512>, VnniProduct<Avx512>, VnniProduct<Avx512>, PermuteLoop>("avx512-vbmi");

}  // namespace adderctl
