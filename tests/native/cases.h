// Layers and data for the kernel test, each made from a seed.
#pragma once

#include <math.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "core/layer.h"

// Every float and every byte is exact in a double.
using Values = std::vector<double>;

// SplitMix64, so that a seed means the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  int64_t between(int64_t least, int64_t most) { return least + int64_t(next() % uint64_t(most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  float real(float limit) { return float(between(-(1 << 23), 1 << 23)) * 0x1p-23f * limit; }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, options.size() - 1)];
  }

 private:
  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }

  uint64_t state_;
};

struct Case {
  adderctl::LayerSpec spec;
  adderctl::Tensors sizes = {1, 1, 1, 1, 1, nullptr, {}, nullptr, nullptr};
  bool reads[2] = {};
  bool exact = true;  // no sum of these values rounds, in any order
  std::vector<float> activation;
  Values x, weights, padding, residuals[2];  // no padding means zeros

  int64_t taps() const;
  int64_t depth() const { return taps() * spec.in_channels / spec.groups; }
  int64_t inputs() const { return sizes.batch * sizes.height * sizes.width * spec.in_channels; }
  int64_t outputs() const { return sizes.batch * sizes.out_height * sizes.out_width * spec.out_channels; }
  std::string describe() const;
};

// The first seeds are fixed cases, with the largest sums that the limits allow. From there, any 512 seeds in a row
// cover every mix of reduction, precision, residuals and branch, each on a random shape.
Case make_case(uint64_t seed);

// Coefficients that spread these sums over the range of a byte and past it, and put many on a rounding tie.
std::vector<float> make_coefficients(const Case& test, const Values& sums, Random& random);
