// The float adder for inputs that are never negative. There a weight of zero or less drops out of the min term, and
// about half of them are. To skip single weights, a vector holds neighbouring pixels of one channel.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

template <class V>
class Sparse {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  static constexpr size_t kLanes = V::kLanes;
  static constexpr size_t kRowFloats = V::kSparseVectors * kLanes;

  // Fewer accumulators would wait for each other. The widest vectors start half as often, so half as many will do.
  static constexpr int kLeastPixels = kLanes < 16 ? 6 * kLanes : 3 * kLanes;
  // Fewer channels would not pay for the transposing.
  static constexpr int kLeastChannels = kLanes < 8 ? 8 : 16;

 public:
  static constexpr SparseKernel kernel() {
    return {kRowFloats, V::kSparseSteps, kLeastPixels, kLeastChannels, reduce, to_pixels};
  }

 private:
  static void reduce(const SparseArgs& shared) {
    const SparseArgs args = shared;  // a copy, which no store can alias
    for (size_t first = 0; first < args.pixel_count; first += kLanes) {
      const uint8_t* pixels[kLanes];
      ADDERCTL_UNROLL for (size_t i = 0; i < kLanes; ++i) {
        pixels[i] = args.staged + args.windows[smaller(first + i, args.pixel_count - 1)] * args.pixel_bytes;
      }
      float* rows = args.rows + first;
      for (const Run* run = args.runs; run != args.runs_end; rows += (run->end - run->begin) / 4 * kRowFloats, ++run) {
        float* row = rows;
        for (size_t at = run->begin, end = run->end; at < end; at += 16, row += 4 * kRowFloats) {
          transpose_quads<V>([&](int i) { return pixels[i] + at; },
                             [&](int i, Floats vector) { store(row + i * kRowFloats, vector); });
        }
      }
    }
    tile<V::kSparseVectors>(args);
  }

  static void to_pixels(const SparseArgs& shared, const float* window_sums, float* sums) {
    const SparseArgs args = shared;
    const size_t stride = (args.channels + kLanes - 1) / kLanes * kLanes;
    for (size_t pixel = 0; pixel < args.pixel_count; pixel += 4) {
      Floats shared_terms[4];
      ADDERCTL_UNROLL for (size_t i = 0; i < 4; ++i) {
        shared_terms[i] = V::splat(window_sums[args.windows[smaller(pixel + i, args.pixel_count - 1)]]);
      }
      for (size_t channel = 0; channel < args.channels; channel += kLanes) {
        const float* const source = args.planes + channel * kRowFloats + pixel;
        float* const target = sums + pixel * stride + channel;
        transpose_quads<V>([&](int i) { return source + i * kRowFloats; },
                           [&](int i, Floats vector) {
                             store(target + i * stride, V::multiply_add(vector, V::splat(-2.f), shared_terms[i]));
                           });
      }
    }
  }

  template <int kVectors>
  static ADDERCTL_INLINE void tile(const SparseArgs& args) {
    if constexpr (kVectors > 1) {
      if (args.pixel_count <= (kVectors - 1) * kLanes) return tile<kVectors - 1>(args);
    }
    const SparseWeight* weight = args.weights + args.starts[0];
    float* plane = args.planes;
    for (size_t channel = 0; channel < args.channels; ++channel, plane += kRowFloats) {
      Floats acc[kVectors] = {};
      for (const SparseWeight* const end = args.weights + args.starts[channel + 1]; weight != end; ++weight) {
        const float* const row = opaque(args.rows + weight->row);
        // Floats above zero order like their bits, and an integer min has more ports. NaN reaches the window sum.
        const Ints w = Ints(V::splat(float(weight->value)));
        ADDERCTL_UNROLL for (int i = 0; i < kVectors; ++i) acc[i] += Floats(smaller(w, load<Ints>(row + i * kLanes)));
      }
      if (args.accumulate) {
        ADDERCTL_UNROLL for (int i = 0; i < kVectors; ++i) acc[i] += load<Floats>(plane + i * kLanes);
      }
      ADDERCTL_UNROLL for (int i = 0; i < kVectors; ++i) store(plane + i * kLanes, acc[i]);
    }
  }
};

}  // namespace
}  // namespace adderctl
