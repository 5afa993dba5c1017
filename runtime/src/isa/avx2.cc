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

  static ADDERCTL_INLINE Bytes look_up(Bytes table, Bytes indices) {
    return Bytes(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
  }
  static ADDERCTL_INLINE Bytes distance(Bytes a, Bytes b) { return Bytes(_mm256_abs_epi8(__m256i(a - b))); }
  template <int kCount>
  static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
    return look_up(Bytes(_mm256_broadcastsi128_si256(load<__m128i>(source))), indices);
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

// pmaddubsw saturates, unless the weights' pairs are small.
struct SmallPairProduct : ByteOp<Avx2> {
  static ADDERCTL_INLINE void step(Ints& acc, Bytes x, Bytes w, int) {
    Bytes products;  // in assembly, or GCC spills the accumulators
    __asm__ volatile("vpmaddubsw %3, %2, %1\nvpmaddwd %4, %1, %1\nvpaddd %1, %0, %0"
                     : "+x"(acc), "=&x"(products)
                     : "x"(x), "x"(w), "x"(Avx2::Shorts{} + 1));
  }
};

// ShuffleLoop's way, on a tile so small that its totals stay in registers. Weights come straight from memory. The
// steps are in assembly, or GCC copies the sums about. On Zen 3 a saturating add would share a port with the look-ups.
struct RegisterLoop : TableLoopDefaults {
  using V = Avx2;
  using Bytes = V::Bytes;
  using Halves = V::Halves;
  static constexpr bool kStreamsTables = true, kFinishesTiles = true;
  static constexpr int kWeave = 4, kLongestBurst = 8;
  static constexpr int tile_pixels(int blocks) { return 4 / blocks; }

  static ADDERCTL_INLINE Bytes look_up_stored(Bytes table, const uint8_t* indices) {
    Bytes entries;
    __asm__ volatile("vpshufb %2, %1, %0" : "=x"(entries) : "x"(table), "m"(*reinterpret_cast<const Bytes*>(indices)));
    return entries;
  }
  static ADDERCTL_INLINE Bytes add(Bytes sum, Bytes entries) {
    __asm__ volatile("vpaddb %1, %0, %0" : "+x"(sum) : "x"(entries));
    return sum;
  }
  static ADDERCTL_INLINE Halves add(Halves total, Halves sums) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(total) : "x"(sums));
    return total;
  }

  template <bool kFirst, int M, int N>
  static ADDERCTL_INLINE void step(Bytes (&sums)[M * N], const uint8_t* const (&pixels)[M], size_t offset,
                                   const uint8_t* weights) {
    constexpr int kTogether = M == 1 ? 2 : 1;  // look-ups before their sums, as far as registers allow
    Bytes indices[N];
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
      if constexpr (M > 1) indices[n] = V::pinned(load<Bytes>(weights + n * V::kBytes));
    }
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
      const Bytes tables = load<Bytes>(pixels[m] + offset);
      ADDERCTL_UNROLL for (int first = 0; first < N; first += kTogether) {
        const int end = smaller(first + kTogether, N);
        Bytes entries[N];
        ADDERCTL_UNROLL for (int n = first; n < end; ++n) {
          entries[n] =
              M > 1 ? V::pinned(V::look_up(tables, indices[n])) : look_up_stored(tables, weights + n * V::kBytes);
        }
        ADDERCTL_UNROLL for (int n = first; n < end; ++n) {
          sums[m * N + n] = kFirst ? entries[n] : add(sums[m * N + n], entries[n]);
        }
      }
    }
  }

  template <int M, int N, class Start, class Put>
  static ADDERCTL_INLINE void run(const TableArgs& args, const uint8_t* const (&pixels)[M], Prefetcher& ahead,
                                  Start start, Put put) {
    Halves pairs[M * N], highs[M * N];
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) pairs[i] = highs[i] = Halves{};
    const uint8_t* weights = args.weights;
    const uint32_t* offsets = args.steps;
    const size_t burst = smaller<size_t>(args.burst_steps, kLongestBurst);
    size_t left = args.steps_end - offsets;
    const auto add_burst = [&](size_t count) __attribute__((always_inline)) {
      Bytes sums[M * N];
      ahead.advance<V>();
      step<true, M, N>(sums, pixels, offsets[0], weights);
      ADDERCTL_UNROLL for (size_t i = 1; i < kLongestBurst; ++i) {
        if (__builtin_expect_with_probability(count == i, true, 0.01)) break;
        step<false, M, N>(sums, pixels, offsets[i], weights + i * N * V::kBytes);
      }
      ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
        pairs[i] = add(pairs[i], Halves(sums[i]));
        highs[i] = add(highs[i], Halves(sums[i]) >> 8);
      }
      offsets += count, weights += count * N * V::kBytes, left -= count;
    };
    // With 4-bit inputs, a burst has one of two lengths. A fixed length saves a test in each step.
    if (burst == 4) {
      while (left >= 4) add_burst(4);
    } else if (burst == 8) {
      while (left >= 8) add_burst(8);
    }
    while (left) add_burst(smaller(left, burst));
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
      // The even bytes of both tables meet in one half, and the odd bytes in the other.
      const __m256i even = __m256i(pairs[i] - (highs[i] << 8)), odd = __m256i(highs[i]);
      const Halves both =
          Halves(_mm256_blend_epi32(even, odd, 0xf0)) + Halves(_mm256_permute2x128_si256(even, odd, 0x21));
      const int m = i / N, channel = i % N * kTableBlock;
      put(m, channel, start(m, channel) + V::Ints(V::zip_low(both, Halves{})));
      put(m, channel + V::kLanes, start(m, channel + V::kLanes) + V::Ints(V::zip_high(both, Halves{})));
    }
  }
};

constexpr KernelSet without_vnni() {
  KernelSet set = make_kernel_set<SadAdder<Avx2>, MaddProduct<Avx2>, ShortProduct<Avx2>, RegisterLoop>("avx2");
  set.small_pair_product = byte_microkernel<SmallPairProduct>();
  return set;
}

}  // namespace

const KernelSet kAvx2 = without_vnni();
#if ADDERCTL_AVX_VNNI
const KernelSet kAvxVnni =
    make_kernel_set<SadAdder<Avx2>, VnniProduct<Avx2>, VnniProduct<Avx2>, RegisterLoop>("avx-vnni");
#endif

}  // namespace adderctl
