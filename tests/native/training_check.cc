#include "training_check.h"

#include <stdio.h>

#include <algorithm>

#include "algorithms/byte_gradient.h"
#include "algorithms/unpacked.h"
#include "cases.h"
#include "guarded.h"

using namespace adderctl;

namespace {

using Floats = std::vector<float>;

adderctl_axis random_axis(Random& random) {
  adderctl_axis axis = {0, 0, random.between(1, 3), random.between(1, 2), random.between(1, 2), random.between(0, 2)};
  const int64_t reach = (axis.kernel - 1) * axis.dilation + 1 - 2 * axis.padding;
  axis.input = greater(1, reach) + random.between(0, 3);
  axis.output = (axis.input - reach) / axis.stride + 1;
  return axis;
}

Floats draw(Random& random, int64_t count, float limit) {
  Floats values(count);
  for (float& value : values) value = random.real(limit);
  return values;
}

// Calls visit(output, weight, input) for each term of a layer, with indices of values. Padding has the input -1.
template <class Visit>
void for_each_term(const adderctl_shape& shape, Visit visit) {
  const adderctl_axis &rows = shape.rows, &columns = shape.columns;
  const int64_t taps = rows.kernel * columns.kernel, channels = shape.in_channels;
  for (int64_t at = 0; at < shape.batch * rows.output * columns.output * shape.out_channels; ++at) {
    const int64_t pixel = at / shape.out_channels, line = pixel / columns.output;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = line % rows.output * rows.stride + tap / columns.kernel * rows.dilation - rows.padding;
      const int64_t column =
          pixel % columns.output * columns.stride + tap % columns.kernel * columns.dilation - columns.padding;
      const bool padding = row < 0 || row >= rows.input || column < 0 || column >= columns.input;
      const int64_t input = ((line / rows.output * rows.input + row) * columns.input + column) * channels;
      const int64_t weight = (at % shape.out_channels * taps + tap) * channels;
      for (int64_t i = 0; i < channels; ++i) visit(at, weight + i, padding ? -1 : input + i);
    }
  }
}

// Each value's sum, and the most by which rounding can move it.
struct Expected {
  Values sums, errors;
};

Expected gradient_by_definition(const adderctl_shape& shape, const Floats& dy, const Floats& w, const Floats& x) {
  constexpr double kSlopeError = 1 / 28.0, kGradientError = 1 / 126.0;  // one step, for inputs within 3 and dy within 1
  Expected expected = {Values(x.size()), Values(x.size())};
  for_each_term(shape, [&](int64_t output, int64_t weight, int64_t input) {
    if (input < 0) return;
    expected.sums[input] += std::clamp(w[weight] - x[input], -1.f, 1.f) * dy[output];
    expected.errors[input] += kSlopeError * fabs(dy[output]) + kGradientError;
  });
  return expected;
}

// Errors have random signs, so that of the whole is far below the bound of each.
bool is_near(const float* dx, const Expected& expected) {
  double squares = 0, bound = 0;
  for (size_t i = 0; i < expected.sums.size(); ++i) {
    const double error = fabs(dx[i] - expected.sums[i]);
    if (!(error <= expected.errors[i])) return false;
    squares += error * error, bound += expected.sums[i] * expected.sums[i];
  }
  return squares <= 0.03 * 0.03 * bound || expected.sums.size() < 64;
}

bool check_byte_gradient(uint64_t seed, const std::vector<const KernelSet*>& sets, std::string& current) {
  Random random(seed);
  const adderctl_shape shape = {random.between(1, 11),       random.pick({2, 3, 8, 16, 21}),
                                random.pick({2, 5, 16, 19}), 1,
                                random_axis(random),         random_axis(random)};
  const Floats x = draw(random, shape.batch * shape.rows.input * shape.columns.input * shape.in_channels, 3),
               w = draw(random, shape.out_channels * shape.rows.kernel * shape.columns.kernel * shape.in_channels, 3),
               dy = draw(random, shape.batch * shape.rows.output * shape.columns.output * shape.out_channels, 1);
  const Expected expected = gradient_by_definition(shape, dy, w, x);
  const Touch touch = random.pick({Touch::kStart, Touch::kEnd});
  const Guarded inputs(x, touch), weights(w, touch), gradient(dy, touch);
  Bytes first;
  for (const KernelSet* set : sets) {
    current = "seed " + std::to_string(seed) + " on " + set->name + ": byte gradient";
    const Guarded dx(x.size() * sizeof(float), touch, 0xff);
    Error error = byte_input_gradient(shape, gradient.data<float>(), weights.data<float>(), inputs.data<float>(),
                                      dx.data<float>(), *set, {nullptr, nullptr, 1});
    if (first.empty()) first = dx.copy();
    if (!error && !is_near(dx.data<float>(), expected)) error = "far from the definition";
    if (!error && dx.copy() != first) error = "differs between kernel sets";
    if (error) return !fprintf(stderr, "FAILED %s: %s\n", current.c_str(), error);
  }
  return true;
}

bool check_unpacked_forward(uint64_t seed, const std::vector<const KernelSet*>& sets, std::string& current) {
  Random random(seed);
  const adderctl_shape shape = {random.between(1, 9), 256, 16, 1, random_axis(random), {2, 2, 2, 2, 1, 1}};
  Floats x = draw(random, shape.batch * shape.rows.input * shape.columns.input * shape.in_channels, 3);
  for (float& value : x) value = fmaxf(value, 0);
  const Floats w = draw(random, shape.out_channels * shape.rows.kernel * shape.columns.kernel * shape.in_channels, 3);
  Values expected(shape.batch * shape.rows.output * shape.columns.output * shape.out_channels);
  for_each_term(shape, [&](int64_t output, int64_t weight, int64_t input) {
    expected[output] -= fabs(w[weight] - (input < 0 ? 0.0 : x[input]));
  });
  const Touch touch = random.pick({Touch::kStart, Touch::kEnd});
  const Guarded inputs(x, touch), weights(w, touch);
  for (const KernelSet* set : sets) {
    current = "seed " + std::to_string(seed) + " on " + set->name + ": unpacked forward";
    const Guarded y(expected.size() * sizeof(float), touch, 0xff);
    Error error = unpacked_forward(shape, inputs.data<float>(), weights.data<float>(), nullptr, y.data<float>(), *set,
                                   {nullptr, nullptr, 1});
    for (size_t i = 0; i < expected.size() && !error; ++i) {
      if (!(fabs(y.data<float>()[i] / expected[i] - 1) < 1e-6)) error = "far from the definition";
    }
    if (error) return !fprintf(stderr, "FAILED %s: %s\n", current.c_str(), error);
  }
  return true;
}

}  // namespace

bool check_training_kernels(uint64_t seed, const std::vector<const KernelSet*>& sets, std::string& current) {
  return check_byte_gradient(seed, sets, current) && (seed % 8 || check_unpacked_forward(seed, sets, current));
}
