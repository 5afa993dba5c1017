// The float adder on unpacked weights. A vector holds neighbouring input channels, which is how both operands lie in
// memory, so its lanes are added up at the end.
#pragma once

#include "unpacked_args.h"
#include "window_sums.h"

namespace adderctl {
namespace {

template <class V>
struct Unpacked {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kPixels = V::kRegisters / 4, kOutputs = 2;

  static float sum_magnitudes(const float* values, size_t count) {
    constexpr size_t kRun = 32 * kLanes;  // short float sums round little
    Floats total = {};
    for (size_t first = 0; first < count; first += kRun) {
      Floats sum = {};
      for (size_t i = first; i < smaller(first + kRun, count); i += kLanes) sum += V::abs(load<Floats>(values + i));
      total += sum;
    }
    return fold<V, kLanes>([&](int) { return total; })[0];
  }

  // A tap's inputs stay in the first-level cache while the panel's weights pass by.
  static void reduce(const UnpackedTile& tile, const UnpackedPanel panel) {
    Floats sums[kPixels][kUnpackedPanel] = {};
    for (const UnpackedTap* tap = tile.taps; tap != tile.taps_end; ++tap) {
      const float* inputs[kPixels];
      ADDERCTL_UNROLL for (int m = 0; m < kPixels; ++m) inputs[m] = tap->inputs[m];
      for (int output = 0; output < kUnpackedPanel; output += kOutputs) {
        const float* const weights = panel.weights + output * panel.depth + tap->weight;
        Floats acc[kPixels][kOutputs] = {};
        for (size_t channel = 0; channel < panel.channels; channel += kLanes) {
          Ints w[kOutputs];
          ADDERCTL_UNROLL for (int n = 0; n < kOutputs; ++n) {
            w[n] = load<Ints>(weights + n * panel.depth + channel);
            w[n] = w[n] > 0 ? w[n] : 0;
          }
          // Floats above zero order like their bits, and an integer min has more ports. NaN reaches the other sums.
          ADDERCTL_UNROLL for (int m = 0; m < kPixels; ++m) {
            const Ints x = Ints(V::pinned(load<typename V::Bytes>(inputs[m] + channel)));
            ADDERCTL_UNROLL for (int n = 0; n < kOutputs; ++n) acc[m][n] += Floats(smaller(x, w[n]));
          }
        }
        ADDERCTL_UNROLL for (int i = 0; i < kPixels * kOutputs; ++i) {
          sums[i / kOutputs][output + i % kOutputs] += acc[i / kOutputs][i % kOutputs];
        }
      }
    }
    for (int m = 0; m < kPixels && tile.outputs[m]; ++m) {
      for (int output = 0; output < kUnpackedPanel; output += kLanes) {
        const Floats minima = fold<V, kLanes>([&](int i) { return sums[m][output + i]; });
        store(tile.outputs[m] + panel.first_output + output,
              (minima * 2.f - tile.window_sums[m]) + load<Floats>(panel.constants + output));
      }
    }
  }

  static constexpr UnpackedKernel kernel() { return {kPixels, sum_magnitudes, reduce}; }
};

}  // namespace
}  // namespace adderctl
