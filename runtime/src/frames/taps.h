// Which input pixels each output pixel blends along one axis, and with what weights.
//
// These are the numbers of Pillow's bilinear resize, which training and `validate` use: a triangle that widens with
// the reduction, around the centres of a box given in floats, with weights rounded to 22 bits.
#pragma once

#include "core/support.h"

namespace adderctl::frames {

constexpr int kWeightBits = 22;

struct Taps {
  int32_t first, count;
  const uint32_t* weights;
};

class AxisTaps {
 public:
  // For `outputs` pixels from the part of `inputs` pixels that lies `margin` inside both ends.
  [[nodiscard]] bool prepare(int64_t inputs, int64_t outputs, double margin) {
    const float start = float(margin), stop = float(double(inputs) - margin);
    const double step = double(stop - start) / double(outputs), radius = step > 1 ? step : 1, slope = 1 / radius;
    const int64_t most = most_ = 2 * int64_t(radius) + 3;
    if (!taps_.allocate(outputs * sizeof(Taps)) || !weights_.allocate(outputs * most * sizeof(uint32_t))) return false;
    begin_ = inputs;
    for (int64_t output = 0; output < outputs; ++output) {
      const double centre = start + (double(output) + 0.5) * step;
      const auto height = [&](int64_t input) {
        const double distance = __builtin_fabs((double(input) - centre + 0.5) * slope);
        return distance < 1 ? 1 - distance : 0;
      };
      const int64_t first = greater(int64_t(centre - radius + 0.5), 0);
      const int64_t end = lesser(int64_t(centre + radius + 0.5), inputs);
      uint32_t* const weights = weights_.data<uint32_t>() + output * most;
      double total = 0;
      for (int64_t input = first; input < end; ++input) total += height(input);
      for (int64_t input = first; input < end; ++input) {
        weights[input - first] = uint32_t(0.5 + height(input) / total * (1 << kWeightBits));
      }
      taps_.data<Taps>()[output] = {int32_t(first), int32_t(end - first), weights};
      begin_ = lesser(begin_, first);
      end_ = greater(end_, end);
    }
    return true;
  }

  const Taps& operator[](int64_t output) const { return taps_.data<Taps>()[output]; }
  int64_t most() const { return most_; }
  // The inputs that any output reads.
  int64_t begin() const { return begin_; }
  int64_t size() const { return end_ - begin_; }

 private:
  Buffer taps_, weights_;
  int64_t most_ = 0, begin_ = 0, end_ = 0;
};

}  // namespace adderctl::frames
