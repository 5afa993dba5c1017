// From sums to outputs; FinishArgs gives the algebra. Every instruction set fuses the same multiply-adds and rounds
// ties to even, so byte outputs agree bit for bit.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

// The upper bound keeps a large value from converting to INT32_MIN on x86. Packing saturates the rest.
template <class V>
ADDERCTL_INLINE typename V::Ints to_code(typename V::Floats value) {
  return V::round(V::min(V::splat(255.f), value));
}

// The activation of one vector of channels, and the way to the output's grid.
template <class V, Shape kShape>
struct Activator {
  using Floats = typename V::Floats;
  Floats own, scale, bias;  // the first holds slopes or ceilings

  static ADDERCTL_INLINE Activator at(const FinishArgs& args, size_t channel) {
    if constexpr (kShape == kStraight) return {Floats{}, Floats{}, Floats{}};
    if constexpr (kShape == kCapped) return {load<Floats>(args.activation + channel), Floats{}, Floats{}};
    return {kShape == kSloped ? load<Floats>(args.activation + channel) : Floats{},
            load<Floats>(args.grid_scale + channel), load<Floats>(args.grid_bias + channel)};
  }

  ADDERCTL_INLINE Floats operator()(Floats v, const float* curve) const {
    if constexpr (kShape == kStraight) return v;
    if constexpr (kShape == kCapped) return V::min(own, v);
    if constexpr (kShape == kSloped) return V::fma(v < 0 ? v * own : v, scale, bias);
    constexpr int kDegree = kShape == kParabola ? 2 : kCurveValues - 1;
    const Floats t = V::min(V::splat(curve[0]), V::abs(v));
    Floats sum = V::splat(curve[kDegree]);
    ADDERCTL_UNROLL for (int i = kDegree - 1; i > 0; --i) sum = V::fma(sum, t, V::splat(curve[i]));
    return V::fma(V::fma(sum, t, V::max(Floats{}, v)), scale, bias);
  }
};

// A copy of a curve, which no store can alias.
template <Shape kShape>
struct Curve {
  explicit Curve(const float* source) {
    if (kShape == kParabola || kShape == kCurved) memcpy(values, source, sizeof values);
  }
  float values[kCurveValues];
};

template <class V, class Residual, class Output, int kResiduals, Shape kShape = kStraight>
class Finisher {
  using Floats = typename V::Floats;
  using Codes = typename V::Codes;
  static constexpr size_t kLanes = V::kLanes;

  struct Coefficients {
    Floats scale, bias, weights[2];
    Activator<V, kShape> activate;
  };

 public:
  static void run(const FinishArgs& shared) {
    const FinishArgs args = shared;  // a copy, which no store can alias
    const size_t blocks = (args.channels + kLanes - 1) / kLanes;
    size_t done = 0;
    if (args.channels == kPanelBlocks * kLanes) {
      return quads(args, args.pixel_count, args.sums_stride, args.stride, kPanelBlocks - 1);
    } else if (args.channels == args.stride && args.channels == args.sums_stride &&
               (args.channels == kLanes || args.channels == 2 * kLanes)) {
      // With few channels, neighbouring pixels make up the four vectors.
      const size_t count = args.pixel_count * blocks / kPanelBlocks;
      quads(args, count, kPanelBlocks * kLanes, kPanelBlocks * kLanes, blocks - 1);
      done = count * (blocks == 1 ? 4 : 2);
    }
    for (size_t block = 0; block < blocks && done < args.pixel_count; ++block) {
      const size_t lanes = args.channels - block * kLanes;
      lanes >= kLanes ? singles<true>(args, done, block, kLanes) : singles<false>(args, done, block, lanes);
    }
  }

 private:
  static ADDERCTL_INLINE Coefficients coefficients(const FinishArgs& args, size_t block) {
    Coefficients result = {load<Floats>(args.scale + block * kLanes),
                           load<Floats>(args.bias + block * kLanes),
                           {},
                           Activator<V, kShape>::at(args, block * kLanes)};
    for (int i = 0; i < kResiduals; ++i) result.weights[i] = load<Floats>(args.weights[i] + block * kLanes);
    return result;
  }

  template <bool kWhole>
  static ADDERCTL_INLINE Floats value(const FinishArgs& args, const Coefficients& with, const float* curve,
                                      const float* sums, size_t at, size_t lanes) {
    Floats y = V::fma(load<Floats>(sums), with.scale, with.bias);
    ADDERCTL_UNROLL for (int i = 0; i < kResiduals; ++i) {
      const Residual* source = static_cast<const Residual*>(args.residuals[i]) + at;
      if constexpr (sizeof(Residual) == 1) {
        const Codes codes = kWhole ? load<Codes>(source) : V::template load_part<Codes>(source, lanes);
        y = V::fma(V::to_floats(V::widen(codes)), with.weights[i], y);
      } else {
        y = V::fma(kWhole ? load<Floats>(source) : V::template load_part<Floats>(source, 4 * lanes), with.weights[i],
                   y);
      }
    }
    return sizeof(Output) == 1 ? with.activate(y, curve) : V::min(V::splat(args.max), V::max(V::splat(args.min), y));
  }

  static ADDERCTL_INLINE void quads(const FinishArgs& args, size_t count, size_t sums_stride, size_t stride,
                                    size_t block_mask) {
    const Curve<kShape> curve(args.activation);
    Coefficients with[4];
    ADDERCTL_UNROLL for (size_t i = 0; i < 4; ++i) with[i] = coefficients(args, i & block_mask);
    Output* const output = static_cast<Output*>(args.output);
    const float* sums = args.sums;
    for (size_t at = 0; count; --count, at += stride, sums += sums_stride) {
      Floats y[4];
      ADDERCTL_UNROLL for (size_t i = 0; i < 4; ++i) {
        y[i] = value<true>(args, with[i], curve.values, sums + i * kLanes, at + i * kLanes, kLanes);
      }
      if constexpr (sizeof(Output) == 1) {
        store(output + at, V::pack(to_code<V>(y[0]), to_code<V>(y[1]), to_code<V>(y[2]), to_code<V>(y[3])));
      } else {
        ADDERCTL_UNROLL for (size_t i = 0; i < 4; ++i) store(output + at + i * kLanes, y[i]);
      }
    }
  }

  template <bool kWhole>
  static ADDERCTL_INLINE void singles(const FinishArgs& args, size_t pixel, size_t block, size_t lanes) {
    const Curve<kShape> curve(args.activation);
    const Coefficients with = coefficients(args, block);
    for (; pixel < args.pixel_count; ++pixel) {
      const size_t at = pixel * args.stride + block * kLanes;
      const auto put = [&](auto vector) {
        Output* const target = static_cast<Output*>(args.output) + at;
        kWhole ? store(target, vector) : V::store_part(target, vector, lanes * sizeof(Output));
      };
      const Floats y =
          value<kWhole>(args, with, curve.values, args.sums + pixel * args.sums_stride + block * kLanes, at, lanes);
      if constexpr (sizeof(Output) == 1) {
        put(V::pack(to_code<V>(y)));
      } else {
        put(y);
      }
    }
  }
};

// The same for a tile that is still in registers, from bytes to bytes. No value needs to_code's upper bound.
// With kMayBeShort, the tile's last vector may lie past the last channel.
template <class V, bool kMayBeShort = false, int M, int N>
ADDERCTL_INLINE void finish_tile(const TileFinish& with, size_t pixel, typename V::Floats (&y)[M][N]) {
  using Floats = typename V::Floats;
  using Codes = typename V::Codes;
  const FinishArgs& args = *opaque(&with.args);
  const size_t stride = args.stride, first = pixel * stride, channels = args.channels;
  const bool whole = channels == N * V::kLanes;
  const auto each_block = [&](auto visit) __attribute__((always_inline)) {
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) visit(n, n * V::kLanes);
  };
  each_block([&](int n, size_t at) __attribute__((always_inline)) {
    const Floats scale = load<Floats>(args.scale + at), bias = load<Floats>(args.bias + at);
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) y[m][n] = V::fma(y[m][n], scale, bias);
  });
  for (int i = 0; i < with.residuals; ++i) {
    each_block([&](int n, size_t at) __attribute__((always_inline)) {
      const Floats weight = load<Floats>(args.weights[i] + at);
      const uint8_t* source = static_cast<const uint8_t*>(args.residuals[i]) + first + at;
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m, source += stride) {
        if (kMayBeShort && n == N - 1 && !whole) continue;
        const Codes codes = V::kCheapParts && n == N - 1 && !whole ? V::template load_part<Codes>(source, channels - at)
                                                                   : load<Codes>(source);
        y[m][n] = V::fma(V::to_floats(V::widen(codes)), weight, y[m][n]);
      }
    });
  }
  const auto activate = [&](auto none) __attribute__((always_inline)) {
    each_block([&](int n, size_t at) __attribute__((always_inline)) {
      const auto activator = decltype(none)::at(args, at);
      ADDERCTL_UNROLL for (int m = 0; m < M; ++m) y[m][n] = activator(y[m][n], args.activation);
    });
  };
  if (with.shape != kStraight) {
    if (with.shape == kParabola) activate(Activator<V, kParabola>());
    if (with.shape == kCurved) activate(Activator<V, kCurved>());
    if (with.shape == kSloped) activate(Activator<V, kSloped>());
    if (with.shape == kCapped) activate(Activator<V, kCapped>());
  }
  uint8_t* output = static_cast<uint8_t*>(args.output) + first;
  if constexpr (N <= 2 && M * N % 4 == 0) {
    // Where the tile is all of the channels, neighbouring pixels fill a vector.
    if (whole && stride == channels) {
      ADDERCTL_UNROLL for (int i = 0; i < M * N; i += 4) {
        const auto code = [&](int next) { return V::round(y[(i + next) / N][next % N]); };
        store(output + i * V::kLanes, V::pack(code(0), code(1), code(2), code(3)));
      }
      return;
    }
  }
  ADDERCTL_UNROLL for (int m = 0; m < M; ++m, output += stride) {
    ADDERCTL_UNROLL for (int n = 0; n < N; n += 4) {
      const int count = smaller(4, N - n);
      const auto code = [&](int next) { return V::round(y[m][n + next % count]); };
      const auto codes = V::pack(code(0), code(1), code(2), code(3));
      if (V::kCheapParts && (N == 3 || !whole)) {
        V::store_part(output, codes, channels);
      } else if (kMayBeShort && n + count == N && !whole) {
        memcpy(output + n * V::kLanes, &codes, (count - 1) * V::kLanes);
      } else {
        memcpy(output + n * V::kLanes, &codes, count * V::kLanes);
      }
    }
  }
}

template <class V>
void gate(const GateArgs& shared) {
  using Floats = typename V::Floats;
  using Codes = typename V::Codes;
  const GateArgs args = shared;
  constexpr size_t kLanes = V::kLanes;
  for (size_t first = 0; first < args.channels; first += 4 * kLanes) {
    const size_t channels = smaller(4 * kLanes, args.channels - first);
    float gates[4 * kLanes] = {};
    for (size_t i = 0; i < channels; ++i) gates[i] = args.gates[args.codes[first + i]];
    Floats scale[4], bias[4];
    ADDERCTL_UNROLL for (size_t i = 0; i < 4; ++i) {
      const Floats g = load<Floats>(gates + i * kLanes);
      scale[i] = g * load<Floats>(args.scale + first + i * kLanes);
      bias[i] = V::fma(g, load<Floats>(args.offset + first + i * kLanes), load<Floats>(args.bias + first + i * kLanes));
    }
    const auto apply = [&](const uint8_t* x) __attribute__((always_inline)) {
      const auto code = [&](size_t i) {
        return to_code<V>(V::fma(V::to_floats(V::widen(load<Codes>(x + i * kLanes))), scale[i], bias[i]));
      };
      return V::pack(code(0), code(1), code(2), code(3));
    };
    const size_t end = args.pixel_count * args.channels;
    for (size_t at = first; at < end; at += args.channels) {
      if (channels == 4 * kLanes) {
        store(args.output + at, apply(args.input + at));
      } else if (end - at >= 4 * kLanes) {
        V::store_part(args.output + at, apply(args.input + at), channels);
      } else {
        const auto tail = V::template load_part<typename V::Bytes>(args.input + at, channels);
        V::store_part(args.output + at, apply(reinterpret_cast<const uint8_t*>(&tail)), channels);
      }
    }
  }
}

// Channels-first floats to channels-last bytes, four channels to a lane.
template <class V>
bool quantize_planes(const PlaneArgs& shared) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  const PlaneArgs args = shared;
  typename V::Ints invalid = {};
  typename V::Bytes closed_up;
  for (int i = 0, width = int(smaller<size_t>(args.channels, 4)); i < V::kBytes; ++i) {
    closed_up[i] = uint8_t((i % 16 / width * 4 + i % 16 % width) % 16);
  }
  for (size_t pixel = 0; pixel < args.pixel_count; pixel += V::kLanes) {
    const size_t count = smaller<size_t>(V::kLanes, args.pixel_count - pixel);
    for (size_t first = 0; first < args.channels; first += 4) {
      const size_t channels = smaller<size_t>(4, args.channels - first);
      Words words = {};
      for (size_t channel = first + channels; channel-- > first;) {
        const float* source = args.planes + channel * args.plane_stride + pixel;
        const Floats x = count == V::kLanes ? load<Floats>(source) : V::template load_part<Floats>(source, 4 * count);
        invalid |= V::non_finite(x);
        const auto code = to_code<V>(V::fma(x, V::splat(args.scale[channel]), V::splat(args.bias[channel])));
        words = words << 8 | Words(code > 0 ? code : 0);
      }
      uint8_t* const target = args.pixels + pixel * args.channels + first;
      uint32_t lanes[V::kLanes];
      store(lanes, words);
      // With few channels, four pixels close up in each 16 bytes, which spill only into pixels that are written next.
      if (args.channels < 4 && pixel + V::kLanes + 12 <= args.pixel_count) {
        store(lanes, V::look_up(typename V::Bytes(words), closed_up));
        ADDERCTL_UNROLL for (int i = 0; i < V::kLanes; i += 4) memcpy(target + i * args.channels, lanes + i, 16);
      } else if (channels == 4) {
        for (size_t i = 0; i < count; ++i) store(target + i * args.channels, lanes[i]);
      } else {
        for (size_t i = 0; i < count; ++i) memcpy(target + i * args.channels, lanes + i, channels);
      }
    }
  }
  return !V::any(invalid);
}

}  // namespace
}  // namespace adderctl
