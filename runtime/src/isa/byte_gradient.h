// The input gradient on bytes. A vector holds a block of input channels, each with four output channels' weights.
// A tile is one position in several images, so all of it meets the same taps and no padding is ever computed.
#pragma once

#include "byte_gradient_args.h"
#include "vectors.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace adderctl {
namespace {

template <class ByteProduct>
struct ByteGradient {
  using V = typename ByteProduct::V;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  using Words = typename V::Words;
  using Bytes = typename V::Bytes;
  static constexpr size_t kLanes = V::kLanes;
  // Each image takes two registers: its sums and its inputs.
  static constexpr int kTileImages = V::kRegisters == 32 ? 8 : 4;
  static constexpr const ByteProduct* kProduct = nullptr;
  using ForImages = typename VectorOf<int32_t, 4 * kTileImages>::Type;

  // min(max(w - x, 0), limit), which is under 128.
  static ADDERCTL_INLINE Bytes slopes(Bytes w, Bytes x, Bytes limit) {
#if defined(__AVX512BW__)
    return Bytes(_mm512_min_epu8(_mm512_subs_epu8(__m512i(w), __m512i(x)), __m512i(limit)));
#elif defined(__AVX2__)
    return Bytes(_mm256_min_epu8(_mm256_subs_epu8(__m256i(w), __m256i(x)), __m256i(limit)));
#elif defined(__aarch64__)
    return vminq_u8(vqsubq_u8(w, x), limit);
#else
    return smaller(w - smaller(w, x), limit);
#endif
  }

  // Adds to each lane its four products with signed `codes`: by the set's own step, if that takes plain bytes.
  template <class Op>
  static ADDERCTL_INLINE auto add_products(Ints& sum, Bytes slopes, Bytes codes, const Op*)
      -> decltype(Op::step(sum, slopes, codes, 0)) {
    Ints copy = sum;  // an array that assembly refers to would stay in memory
    Op::step(copy, slopes, codes, 0);
    sum = copy;
  }
  // Otherwise through 16 bits, which hold two products of so small a slope.
#if defined(__AVX512BW__)
  static ADDERCTL_INLINE void add_products(Ints& sum, Bytes slopes, Bytes codes, const void*) {
    sum += Ints(_mm512_madd_epi16(_mm512_maddubs_epi16(__m512i(slopes), __m512i(codes)), _mm512_set1_epi16(1)));
  }
#elif defined(__AVX2__)
  static ADDERCTL_INLINE void add_products(Ints& sum, Bytes slopes, Bytes codes, const void*) {
    sum += Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(slopes), __m256i(codes)), _mm256_set1_epi16(1)));
  }
#elif defined(__aarch64__)
  static ADDERCTL_INLINE void add_products(Ints& sum, Bytes slopes, Bytes codes, const void*) {
    const int8x16_t a = int8x16_t(slopes), b = int8x16_t(codes);
#if defined(__ARM_FEATURE_DOTPROD)
    sum = vdotq_s32(sum, a, b);
#else
    sum = vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
  }
#endif

  static ADDERCTL_INLINE Floats load_floats(const float* source, size_t count) {
    return count >= kLanes ? load<Floats>(source) : V::template load_part<Floats>(source, count * sizeof(float));
  }
  static ADDERCTL_INLINE void store_floats(float* target, Floats values, size_t count) {
    count >= kLanes ? store(target, values) : V::store_part(target, values, count * sizeof(float));
  }
  static ADDERCTL_INLINE Floats clamp(Floats value, Floats low, Floats high) {
    return V::min(V::max(value, low), high);
  }
  static ADDERCTL_INLINE Bytes in_each_byte(Ints code) { return Bytes(Words(code) * 0x01010101); }

  static void ranges(const RangeArgs& args) {
    constexpr size_t kRows = 16;  // that share one load and store of the ends
    for (size_t first = 0; first < args.rows; first += kRows) {
      const size_t end = smaller(first + kRows, args.rows);
      for (size_t channel = 0; channel < args.channels; channel += kLanes) {
        Floats low = load<Floats>(args.low + channel), high = load<Floats>(args.high + channel);
        Ints broken = {};
        for (size_t row = first; row < end; ++row) {
          const Floats value = load_floats(args.values + row * args.channels + channel, args.channels - channel);
          low = V::min(value, low);
          high = V::max(value, high);
          broken |= V::non_finite(value);
        }
        store(args.low + channel, low);
        store(args.high + channel, broken ? V::splat(__builtin_inff()) : high);
      }
    }
  }

  // As integers, magnitudes keep their order, and infinity and NaN come last.
  static float largest_magnitude(const float* values, size_t count) {
    Ints most = {};
    for (size_t i = 0; i < count; i += kLanes) {
      const Ints bits = Ints(V::abs(load_floats(values + i, count - i)));
      most = bits > most ? bits : most;
    }
    int32_t bits = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) bits = most[lane] > bits ? most[lane] : bits;
    return load<float>(&bits);
  }

  // A weight's code is one unit higher than that of an equal input.
  static void pack_weights(const PackGradientWeightsArgs& args) {
    for (size_t tap = 0; tap < args.taps; ++tap) {
      for (size_t channel = 0; channel < args.channels; channel += kLanes) {
        const Floats low = load<Floats>(args.grids.low + channel), unit = load<Floats>(args.grids.unit + channel);
        Words codes = {};
        for (size_t output = 0; output < args.outputs; ++output) {
          const float* source = args.weights + (output * args.taps + tap) * args.channels + channel;
          const Floats position = (load_floats(source, args.channels - channel) - low) * unit + unit;
          codes |= Words(V::round(clamp(position, Floats{}, V::splat(255.f)))) << uint32_t(8 * output);
        }
        store(args.codes + (channel / kLanes * args.taps + tap) * args.steps * V::kBytes, codes);
      }
    }
  }

  // Rounds up or down by a dither, so that the many small values count on average. Rounding them to zero would lose
  // the offset by which batch norm makes each channel's gradient sum to zero.
  static void round_gradient(const RoundGradientArgs args) {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9, kRootOfTwo = 0x6a09e667;
    const size_t steps = (args.outputs + 3) / 4;
    Words lane_phases;
    for (size_t lane = 0; lane < kLanes; ++lane) lane_phases[lane] = uint32_t(lane) * kRootOfTwo;
    for (size_t pixel = 0; pixel < args.pixels; ++pixel) {
      for (size_t output = 0; output < args.outputs; output += kLanes) {
        const Words phases = lane_phases + uint32_t((args.seed + pixel) * kGoldenRatio + output * kRootOfTwo);
        const Floats dither = V::to_floats(Ints(phases >> 18)) * (1.f / (1 << 14));
        const Floats value = load_floats(args.gradient + pixel * args.outputs + output, args.outputs - output);
        const Ints raised = __builtin_convertvector(value * args.factor + (dither + 128.f), Ints);
        const auto codes = V::pack(raised) ^ 0x80;
        int32_t* const target = args.codes + (pixel * steps + output / 4) * args.images;
        ADDERCTL_UNROLL for (size_t quad = 0; quad < kLanes / 4; ++quad) {
          if (output / 4 + quad < steps) {
            target[quad * args.images] = load<int32_t>(reinterpret_cast<const uint8_t*>(&codes) + 4 * quad);
          }
        }
      }
    }
  }

  static void sum_codes(const int32_t* codes, size_t pixels, size_t steps, size_t images, int32_t* sums) {
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      ForImages total = {};
      for (size_t step = 0; step < steps; ++step, codes += images) {
        const ForImages raised = load<ForImages>(codes) ^ int32_t(0x80808080);
        const ForImages pairs = (raised & 0x00ff00ff) + (raised >> 8 & 0x00ff00ff);
        total += (pairs & 0xffff) + (pairs >> 16) - 4 * 128;
      }
      store(sums + pixel * kTileImages, total);
    }
  }

  // Places past the tile's last image repeat its inputs, and are not stored.
  template <int kImages>
  static void reduce(const ByteGradientArgs args) {
    const size_t steps = args.steps;
    for (size_t channel = 0; channel < args.channels; channel += kLanes) {
      const size_t count = args.channels - channel;
      const Floats unit = load<Floats>(args.grids.unit + channel), spacing = 1.f / unit;
      const Ints whole_unit = V::round(unit);
      const Bytes limit = in_each_byte(2 * whole_unit);
      const uint8_t* const block = args.weights + channel / kLanes * args.taps * steps * V::kBytes;
      for (size_t column = 0; column < args.columns; ++column) {
        const size_t at = column * args.channels + channel;
        const Floats low = load<Floats>(args.grids.low + channel), high = load<Floats>(args.grids.high + channel);
        Bytes x[kImages];
        Ints sums[kImages];
        ForImages code_sums = {};
        ADDERCTL_UNROLL for (int image = 0; image < kImages; ++image) {
          const size_t place = smaller<size_t>(image, args.images - 1) * args.image_values + at;
          __builtin_prefetch(args.x + place + 2 * args.channels);
          __builtin_prefetch(args.dx + place + args.channels, 1);
          sums[image] = Ints{};
          x[image] = in_each_byte(V::round((clamp(load_floats(args.x + place, count), low, high) - low) * unit));
        }
        const Meeting* const first = args.column_meetings + args.column_starts[column];
        const Meeting* const end = args.column_meetings + args.column_starts[column + 1];
        for (const Meeting* row = args.rows; row != args.rows_end; ++row) {
          for (const Meeting* across = first; across != end; ++across) {
            const size_t pixel = row->output + across->output;
            const uint8_t* weights = block + size_t(row->tap + across->tap) * steps * V::kBytes;
            const int32_t* codes = args.codes + pixel * steps * args.images;
            code_sums += load<ForImages>(args.sums + pixel * kTileImages);
            size_t left = steps;
            do {
              const Bytes w = load<Bytes>(weights);
              ADDERCTL_UNROLL for (int image = 0; image < kImages; ++image) {
                add_products(sums[image], slopes(w, x[image], limit), Bytes(V::splat(codes[image])), kProduct);
              }
              weights += V::kBytes, codes += args.images;
            } while (--left);
          }
        }
        ADDERCTL_UNROLL for (int image = 0; image < kImages; ++image) {
          const Floats result = V::to_floats(sums[image] - whole_unit * code_sums[image]) * spacing;
          if (size_t(image) < args.images) {
            store_floats(args.dx + image * args.image_values + at, result * args.scales[image], count);
          }
        }
      }
    }
  }

  static constexpr ByteGradientKernel kernel() {
    return {kTileImages,    ranges,    largest_magnitude,   pack_weights,
            round_gradient, sum_codes, reduce<kTileImages>, reduce<kTileImages / 2>};
  }
};

}  // namespace
}  // namespace adderctl
