// Depthwise layers on bytes. A vector is a strip of channels, which walks down the band. Neighbouring columns are
// interleaved so that each lane holds up to four taps of one channel, and the set's step on bytes then does a row of
// the window at once. Each input row is loaded once, and added to every output row that needs it.
#pragma once

#include "finish.h"
#include "ops.h"

namespace adderctl {
namespace {

template <class Product>
struct QuadProduct : Product {
  using Bytes = typename Product::V::Bytes;
  static ADDERCTL_INLINE auto quads(Bytes x) { return Product::operand(x); }
};

template <class Product>
struct QuadAdder : ByteOp<typename Product::V> {
  using Bytes = typename Product::V::Bytes;
  static constexpr Correction kCorrection = Correction::kLessMagnitude;

  static ADDERCTL_INLINE Bytes quads(Bytes x) { return x; }
  static ADDERCTL_INLINE void step(typename Product::V::Ints& acc, Bytes x, Bytes w, int) {
    Product::add_distances(acc, x, w);
  }
};

template <class Op, int kSize, int kStride>
class Depthwise {
  using V = typename Op::V;
  using Bytes = typename V::Bytes;
  using Floats = typename V::Floats;
  using Acc = decltype(Op::start(nullptr, nullptr));
  using Weights = decltype(Op::weights(nullptr));
  static constexpr int kQuads = (kSize + 3) / 4;                 // in a row of the window
  static constexpr int kOpen = (kSize + kStride - 1) / kStride;  // output rows being summed at once

 public:
  static void run(const DepthwiseArgs& shared) {
    const DepthwiseArgs args = shared;  // a copy, which no store can alias
    for (size_t strip = 0; strip * V::kBytes < args.unit_bytes; ++strip) {
      // The last strip overlaps the one before it, rather than leave the unit.
      const size_t first = args.unit_bytes < V::kBytes ? 0 : smaller(strip * V::kBytes, args.unit_bytes - V::kBytes);
      Weights weights[kSize][kQuads][4];
      const uint8_t* const packed = args.weights + strip * kSize * kQuads * 4 * V::kBytes;
      ADDERCTL_UNROLL for (int row = 0; row < kSize; ++row) {
        ADDERCTL_UNROLL for (int i = 0; i < kQuads * 4; ++i) {
          weights[row][i / 4][i % 4] = Op::weights(packed + (row * kQuads * 4 + i) * V::kBytes);
        }
      }
      const float* const constants = args.constants + strip * kStripRows * V::kBytes;
      size_t left = -args.left;  // a position before the input wraps around, to one past its end
      for (size_t at = first; at < args.output_row_bytes; at += args.unit_bytes, left += args.input_unit_bytes) {
        const size_t bytes = smaller(args.unit_bytes - first, args.output_row_bytes - at);
        column(args, weights, constants, args.ceilings + strip * V::kBytes, left, first, args.output + at, bytes);
      }
    }
  }

 private:
  // The lane order that this leaves is undone by pack_quarters.
  static ADDERCTL_INLINE void interleave(const uint8_t* const* sources, int taps, Bytes (&quarters)[4]) {
    const auto tap = [&](int i) { return i < taps ? load<Bytes>(sources[i]) : Bytes{}; };
    const Bytes a = tap(0), b = tap(1), c = tap(2), d = tap(3);
    const Bytes pairs[] = {V::zip_low(a, b), V::zip_high(a, b)};
    const Bytes others[] = {taps > 2 ? V::zip_low(c, d) : c, taps > 2 ? V::zip_high(c, d) : c};
    ADDERCTL_UNROLL for (int i = 0; i < 2; ++i) {
      using Halves = typename V::Halves;
      quarters[2 * i] = Bytes(V::zip_low(Halves(pairs[i]), Halves(others[i])));
      quarters[2 * i + 1] = Bytes(V::zip_high(Halves(pairs[i]), Halves(others[i])));
    }
  }

  template <Shape kShape>
  static ADDERCTL_INLINE void activate(Floats (&y)[4], const float* constants, const float* curve) {
    ADDERCTL_UNROLL for (int i = 0; i < 4; ++i) {
      const auto row = [&](StripRow index) { return load<Floats>(constants + index * V::kBytes + i * V::kLanes); };
      y[i] = Activator<V, kShape>{row(kStripSlopes), row(kStripGridScale), row(kStripGridBias)}(y[i], curve);
    }
  }

  static ADDERCTL_INLINE void column(const DepthwiseArgs& args, const Weights (&weights)[kSize][kQuads][4],
                                     const float* constants, const uint8_t* ceilings, size_t left, size_t first,
                                     uint8_t* output, size_t bytes) {
    const auto corrections = [&](int i) { return constants + kStripCorrection * V::kBytes + i * V::kLanes; };
    const auto start = [&](int i) __attribute__((always_inline)) {
      return Op::kCorrection == Correction::kZero ? Acc{} : Op::start(corrections(i), nullptr);
    };
    Acc acc[kOpen][4];
    ADDERCTL_UNROLL for (int i = 0; i < kOpen * 4; ++i) acc[i / 4][i % 4] = start(i % 4);
    // A column of the window that lies in the padding never moves down.
    const uint8_t *const padding = args.padding + first, *next[kSize];
    size_t descent[kSize], input_row = -args.top;
    ADDERCTL_UNROLL for (int i = 0; i < kSize; ++i, left += args.tap_bytes) {
      next[i] = left < args.input_row_bytes ? args.input + left + first : padding;
      descent[i] = left < args.input_row_bytes ? args.input_row_bytes : 0;
    }
    // Moves on by one output row, and reads the last input rows of its window. Those above `top` do not exist.
    const auto advance = [&](int top) __attribute__((always_inline)) {
      ADDERCTL_UNROLL for (int i = 0; i < kOpen * 4; ++i) {
        acc[i / 4][i % 4] = i / 4 + 1 < kOpen ? acc[i / 4 + 1][i % 4] : start(i % 4);
      }
      ADDERCTL_UNROLL for (int row = kSize - kStride; row < kSize; ++row) {
        if (row < top) continue;
        const uint8_t* sources[kSize];
        if (__builtin_expect(input_row++ < args.input_rows, true)) {
          ADDERCTL_UNROLL for (int i = 0; i < kSize; ++i) sources[i] = next[i], next[i] += descent[i];
        } else {
          ADDERCTL_UNROLL for (int i = 0; i < kSize; ++i) sources[i] = padding;
        }
        ADDERCTL_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
          Bytes quarters[4];
          interleave(sources + 4 * quad, kSize - 4 * quad, quarters);
          ADDERCTL_UNROLL for (int i = 0; i < 4; ++i) {
            const auto x = Op::quads(quarters[i]);
            ADDERCTL_UNROLL for (int open = 0; open < kOpen; ++open) {
              if (row < open * kStride) continue;
              Acc sum = acc[open][i];  // an array that assembly refers to would stay in memory
              Op::step(sum, x, weights[row - open * kStride][quad][i], i);
              acc[open][i] = sum;
            }
          }
        }
      }
    };
    ADDERCTL_UNROLL for (int early = kOpen - 1; early > 0; --early) advance(early * kStride);
    for (size_t row = 0; row < args.rows; ++row, output += args.output_row_bytes) {
      constants = opaque(constants);  // these loads are free, and the registers are not
      advance(0);
      Floats y[4];
      ADDERCTL_UNROLL for (int i = 0; i < 4; ++i) {
        y[i] = V::fma(Op::finish(acc[0][i], corrections(i), nullptr),
                      load<Floats>(constants + kStripScale * V::kBytes + i * V::kLanes),
                      load<Floats>(constants + kStripBias * V::kBytes + i * V::kLanes));
      }
      if (args.shape < kCapped) {
        if (args.shape == kParabola) activate<kParabola>(y, constants, args.curve);
        if (args.shape == kCurved) activate<kCurved>(y, constants, args.curve);
        if (args.shape == kSloped) activate<kSloped>(y, constants, args.curve);
      }
      const Bytes codes = smaller(V::pack_quarters(V::round(y[0]), V::round(y[1]), V::round(y[2]), V::round(y[3])),
                                  load<Bytes>(opaque(ceilings)));
      __builtin_expect(bytes >= V::kBytes, true) ? store(output, codes) : V::store_part(output, codes, bytes);
    }
  }
};

template <class Op>
constexpr DepthwiseKernel depthwise_kernel() {
  return {Op::kCorrection,
          {{Depthwise<Op, 3, 1>::run, Depthwise<Op, 3, 2>::run}, {Depthwise<Op, 5, 1>::run, Depthwise<Op, 5, 2>::run}}};
}

// The largest byte of each window, for one vector of channels.
template <class V>
void byte_maximum(const TileArgs& shared, const MaximumOutput& target) {
  using Bytes = typename V::Bytes;
  constexpr size_t kPixels = 4;  // at once; past the end, the last is done again
  const TileArgs args = shared;
  const MaximumOutput output = target;
  for (size_t first = 0; first < args.pixel_count; first += kPixels) {
    const auto pixel = [&](size_t i) { return smaller(first + i, args.pixel_count - 1); };
    const uint8_t* windows[kPixels];
    ADDERCTL_UNROLL for (size_t i = 0; i < kPixels; ++i) windows[i] =
        args.staged + args.windows[pixel(i)] * args.pixel_bytes;
    Bytes most[kPixels] = {};
    for (const Run* run = args.runs; run != args.runs_end; ++run) {
      ADDERCTL_UNROLL for (size_t i = 0; i < kPixels; ++i) {
        const Bytes x = load<Bytes>(windows[i] + run->begin);
        most[i] = x > most[i] ? x : most[i];
      }
    }
    ADDERCTL_UNROLL for (size_t i = 0; i < kPixels; ++i) {
      if (output.bytes) {
        uint8_t* const bytes = output.bytes + pixel(i) * output.stride;
        output.channels == V::kBytes ? store(bytes, most[i]) : V::store_part(bytes, most[i], output.channels);
        continue;
      }
      typename V::Codes parts[4];
      store(parts, most[i]);
      ADDERCTL_UNROLL for (int part = 0; part < 4; ++part) {
        store(args.sums + pixel(i) * args.sums_stride + part * V::kLanes, V::to_floats(V::widen(parts[part])));
      }
    }
  }
}

}  // namespace
}  // namespace adderctl
