#include "reference.h"

#include <float.h>

using namespace adderctl;

namespace {

// NaN comes through.
double clamp(double value, double least, double most) { return value < least ? least : value > most ? most : value; }

double staged(const LayerSpec& spec, double x) {
  if (spec.input_relu) return clamp(x, 0, INFINITY);
  if (!spec.byte_input) return x;
  const auto [offset, multiplier, limit] = spec.narrowing;
  return double(lesser(limit, (greater(int64_t(x) - offset, 0) * multiplier + (1 << 14)) >> 15));
}

// In the order of the weights.
void gather_window(const Case& test, int64_t pixel, int64_t group, Values& window) {
  const LayerSpec& spec = test.spec;
  const Tensors& sizes = test.sizes;
  const bool whole = spec.reduction == Reduction::kMean;
  const Axis rows = whole ? Axis{sizes.height} : spec.rows, columns = whole ? Axis{sizes.width} : spec.columns;
  const int64_t image = pixel / sizes.out_width / sizes.out_height, inputs = spec.in_channels / spec.groups;
  const int64_t top = pixel / sizes.out_width % sizes.out_height * rows.stride - rows.padding;
  const int64_t left = pixel % sizes.out_width * columns.stride - columns.padding;
  window.clear();
  for (int64_t row = top; row < top + rows.extent(); row += rows.dilation) {
    for (int64_t column = left; column < left + columns.extent(); column += columns.dilation) {
      const bool inside = row >= 0 && row < sizes.height && column >= 0 && column < sizes.width;
      const int64_t start = ((image * sizes.height + row) * sizes.width + column) * spec.in_channels;
      for (int64_t channel = group * inputs; channel < (group + 1) * inputs; ++channel) {
        const double padding = test.padding.empty() ? 0 : test.padding[channel];
        window.push_back(staged(spec, inside ? test.x[start + channel] : padding));
      }
    }
  }
}

struct Reduced {
  double sum = 0, norm = 0;
};

Reduced reduce(const Case& test, const Values& x, int64_t index) {
  const size_t depth = x.size();
  const double* w = test.spec.has_weights() ? &test.weights[index % test.spec.out_channels * depth] : nullptr;
  const auto value = [&](size_t i) { return test.spec.has_levels ? test.spec.levels[int(w[i])] : w[i]; };
  double sum = 0, norm = 0;
  switch (test.spec.reduction) {
    case Reduction::kAdder:
      for (size_t i = 0; i < depth; ++i) sum += fabs(x[i] - value(i)) - fabs(value(i)), norm += fabs(x[i]) + fabs(w[i]);
      break;
    case Reduction::kProduct:
      for (size_t i = 0; i < depth; ++i) sum += x[i] * w[i], norm += fabs(x[i] * w[i]);
      break;
    case Reduction::kGradient:
      for (size_t i = 0; i < depth; ++i) {
        sum += clamp(w[i] - test.residuals[0][index], -1, 1) * x[i];
        norm += fabs(x[i]);
      }
      break;
    case Reduction::kMaximum:
      sum = -INFINITY;
      for (double each : x) sum = each > sum || isnan(each) ? each : sum;
      break;
    case Reduction::kMean:
      for (double each : x) sum += each, norm += fabs(each);
      return {float(sum) / float(depth), norm / double(depth)};
  }
  return {sum, norm};
}

}  // namespace

Sums reference_sums(const Case& test) {
  const int64_t channels = test.spec.out_channels, group_outputs = channels / test.spec.groups;
  const double tolerance = test.exact ? 0 : (2 + sqrt(double(test.depth()))) * FLT_EPSILON;
  Sums sums;
  Values window;
  for (int64_t index = 0; index < test.outputs(); ++index) {
    if (index % group_outputs == 0) gather_window(test, index / channels, index % channels / group_outputs, window);
    const Reduced reduced = reduce(test, window, index);
    sums.values.push_back(reduced.sum);
    sums.bounds.push_back(isfinite(reduced.norm) ? tolerance * reduced.norm : 0);
  }
  return sums;
}

float reference_output(const Case& test, const std::vector<float>& coefficients, bool branch, int64_t index,
                       float sum) {
  const int64_t channels = test.spec.out_channels, channel = index % channels;
  const auto at = [&](Coefficient row) { return coefficients[row * channels + channel]; };
  float y = branch ? fmaf(sum, at(kBranchScale), at(kBranchBias)) : fmaf(sum, at(kScale), at(kBias));
  if (!branch && test.reads[0]) y = fmaf(float(test.residuals[0][index]), at(kFirstWeight), y);
  if (!branch && test.reads[1]) y = fmaf(float(test.residuals[1][index]), at(kSecondWeight), y);
  if (test.spec.activation == Activation::kSlopes) {
    y = fmaf(y < 0 ? test.activation[channel] * y : y, at(kBranchScale), at(kBranchBias));
  } else if (test.spec.activation == Activation::kCeiling) {
    y = fminf(y, test.activation[channel]);
  } else if (test.spec.activation == Activation::kCurve) {
    const float t = fminf(fabsf(y), test.activation[0]);
    float polynomial = 0;
    for (int power = kCurveValues - 1; power > 0; --power) polynomial = fmaf(polynomial, t, test.activation[power]);
    y = fmaf(fmaf(polynomial, t, fmaxf(y, 0)), at(kBranchScale), at(kBranchBias));
  }
  if (test.spec.byte_output) return reference_code(y);
  return branch ? y : float(clamp(y, test.spec.min, test.spec.max));
}

float reference_code(float value) { return isnan(value) ? 0 : rintf(float(clamp(value, 0, 255))); }
