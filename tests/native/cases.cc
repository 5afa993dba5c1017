#include "cases.h"

#include <algorithm>
#include <iterator>

using namespace adderctl;

namespace {

struct Extreme {
  Reduction reduction;
  int64_t in_channels, out_channels, groups, kernel;
  double x, weight;
  bool bytes = true;
  int level_bits = 0;  // with levels, `weight` is the first index, and nearly all others are 0
};

constexpr Extreme kExtremes[] = {
    {Reduction::kAdder, kMaxByteDepth, 3, 1, 1, 0, 255},
    {Reduction::kAdder, kMaxByteDepth, 3, 1, 1, 255, 0},
    {Reduction::kAdder, kMaxByteDepth, 17, 1, 1, 255, 255},
    {Reduction::kAdder, kMaxByteDepth / 16, 17, 1, 4, 0, 255},
    {Reduction::kAdder, kMaxByteDepth / 16, 17, 1, 4, 255, 0},
    {Reduction::kAdder, 1, 2, 1, 256, 255, 0},
    {Reduction::kAdder, 2, 2, 2, 256, 255, 0},
    {Reduction::kAdder, 2, 2, 2, 256, 0, 255},
    {Reduction::kProduct, kMaxByteDepth, 3, 1, 1, 255, -128},
    {Reduction::kProduct, kMaxByteDepth, 3, 1, 1, 0, -128},
    {Reduction::kProduct, kMaxByteDepth / 16, 17, 1, 4, 255, 127},
    {Reduction::kProduct, 1, 2, 1, 256, 255, -128},
    {Reduction::kProduct, kMaxByteDepth, 17, 1, 1, 255, kLargestPair / 2},
    {Reduction::kProduct, kMaxByteDepth, 17, 1, 1, 255, -kLargestPair / 2},
    {Reduction::kProduct, 2, 2, 2, 31, 255, 127},
    {Reduction::kProduct, 2, 2, 2, 256, 255, 127},
    {Reduction::kAdder, kMaxByteDepth, 17, 1, 1, 255, 3, true, 4},
    {Reduction::kAdder, kMaxByteDepth / 16, 17, 1, 4, 255, 3, true, 5},
    {Reduction::kAdder, kMaxByteDepth / 16, 17, 1, 4, 255, 3, true, 6},
    {Reduction::kMean, 2, 2, 2, 600, 255, 0},
    {Reduction::kMean, 2, 2, 2, 600, 0.7f, 0, false},
};

Case make_extreme(const Extreme& extreme) {
  Case test;
  LayerSpec& spec = test.spec;
  spec.reduction = extreme.reduction;
  spec.byte_input = test.exact = extreme.bytes;
  spec.in_channels = extreme.in_channels;
  spec.out_channels = extreme.out_channels;
  spec.groups = extreme.groups;
  test.sizes.height = test.sizes.width = extreme.kernel;
  if (spec.has_weights()) {
    spec.rows.kernel = spec.columns.kernel = extreme.kernel;
    test.sizes.batch = 2;
    test.weights.assign(spec.weight_count(), extreme.weight);
  }
  if (extreme.level_bits) {
    const uint8_t limit = (1 << extreme.level_bits) - 1;
    spec.narrowing.limit = spec.levels[3] = limit;
    spec.levels[2] = 1;
    spec.has_levels = true;
    spec.weight_bits = 2;
    std::fill(test.weights.begin() + 1, test.weights.end(), 0);
    test.weights[1] = extreme.level_bits == 5 ? 0 : 2;  // two levels in use, or three
  }
  test.x.assign(test.inputs(), extreme.x);
  return test;
}

// Below, at or above one of the sizes.
int64_t near(Random& random, std::initializer_list<int> sizes) {
  return greater(1, random.pick(sizes) + random.pick({-1, 0, 0, 1}));
}

void choose_channels(Case& test, Random& random, bool depthwise) {
  LayerSpec& spec = test.spec;
  // Vectors hold 4, 8 or 16 channels, and a panel four vectors.
  const int64_t outputs = near(random, {2, 4, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 256, 520});
  if (!spec.has_weights() || depthwise || random.one_in(5)) {
    spec.in_channels = spec.out_channels = spec.groups = outputs;
    return;
  }
  // A step takes 1 to 8 channels, a float segment 48 or 192 steps, and a layer is deep from 128.
  const int64_t inputs = near(random, {1, 2, 4, 4, 8, 8, 12, 16, 16, 24, 32, 48, 64, 96, 128, 192, 384, 512, 1024});
  spec.groups = random.pick({1, 1, 1, 1, 2, 3, 9});
  spec.in_channels = spec.groups * inputs;
  spec.out_channels = spec.groups * outputs;
}

void choose_axis(Reduction reduction, int64_t wanted, Axis& axis, int64_t& input, int64_t& output, Random& random) {
  if (reduction == Reduction::kMean) {
    input = wanted;
    return;
  }
  axis.kernel = random.pick({1, 1, 1, 2, 3, 3, 3, 5, 7});
  axis.stride = random.pick({1, 1, 1, 2, 2, 3, 8});
  axis.dilation = random.pick({1, 1, 1, 1, 2, 3});
  axis.padding = random.pick<int64_t>({0, 0, axis.extent() / 2, axis.extent() / 2, axis.extent() + 1, -1});
  const int64_t end_padding = random.pick<int64_t>({axis.padding, axis.padding, 0, axis.extent() + 1, -1});
  output = wanted;
  input = greater(1, (output - 1) * axis.stride + axis.extent() - axis.padding - end_padding);
}

// Often there are only two different levels, which the tables treat apart.
void choose_levels(LayerSpec& spec, Random& random) {
  const int limit = (1 << random.pick({4, 4, 4, 4, 4, 5, 6, 7, 8})) - 1;
  const auto level = [&] { return uint8_t(random.pick<int64_t>({0, limit, random.between(0, limit)})); };
  const bool two = random.one_in(2);
  const uint8_t low = level(), high = level();
  for (uint8_t& each : spec.levels) each = two ? random.pick({low, high}) : level();
  std::sort(spec.levels, spec.levels + 4);
  spec.has_levels = true;
  spec.weight_bits = random.one_in(4) ? 1 : 2;
  spec.narrowing = {int16_t(random.pick({0, 0, 7})), int16_t(128 * limit + random.between(0, 127)), int16_t(limit)};
}

// Most cases are small. Some are large enough for several bands, slices and threads, and for the sparse kernel.
void choose_shape(Case& test, Random& random) {
  const LayerSpec& spec = test.spec;
  const bool plain_bytes = spec.byte_input && spec.byte_output && !spec.branch && !test.reads[0] && !test.reads[1];
  const bool common_depthwise = plain_bytes && spec.has_weights() && !random.one_in(4);
  const bool float_adder = test.spec.reduction == Reduction::kAdder && !test.spec.byte_input;
  const int64_t most_terms = random.one_in(float_adder ? 3 : 10) ? 12'000'000 : 150'000;
  const int64_t least_terms = most_terms > 1'000'000 && test.spec.has_weights() ? 2'000'000 : 0;
  Tensors& sizes = test.sizes;
  for (;;) {
    choose_channels(test, random, common_depthwise);
    // Tiles take up to 16 pixels, bands 48 or 192, and chunks 96 to 384.
    const int64_t width = near(random, {1, 2, 4, 5, 6, 8, 12, 14, 16, 24, 32, 48, 96, 128, 192, 288, 384});
    const int64_t height = random.pick({1, 1, 1, 2, 3, 4, 7, 13, 16, 33, 100});
    choose_axis(test.spec.reduction, height, test.spec.rows, sizes.height, sizes.out_height, random);
    choose_axis(test.spec.reduction, width, test.spec.columns, sizes.width, sizes.out_width, random);
    if (common_depthwise) {
      test.spec.rows.kernel = test.spec.columns.kernel = random.pick({3, 5});
      test.spec.rows.stride = random.pick({1, 2});
      test.spec.rows.dilation = 1;
    }
    sizes.batch = random.one_in(200) ? 0 : random.pick({1, 1, 1, 2, 3, 5, 17, 50});
    const int64_t terms = test.outputs() * test.depth();
    const int64_t values = test.inputs() + 4 * test.outputs() + test.spec.weight_count();
    if (terms >= least_terms && terms <= most_terms && values <= most_terms / 16 + 20'000) return;
  }
}

template <class Draw>
Values draw(int64_t count, Draw value) {
  Values values(count);
  for (double& each : values) each = value();
  return values;
}

// Such weights have a kernel of their own. Sometimes one pair is just too large for it.
void limit_pairs(Values& weights, Random& random) {
  const int64_t pairs = weights.size() / 2, spoiled = random.one_in(3) ? random.between(0, pairs) : pairs;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    double &first = weights[2 * pair], &second = weights[2 * pair + 1];
    second = std::clamp(second, -kLargestPair - first, kLargestPair - first);
    if (pair != spoiled) continue;
    first = random.pick({100, -100});
    second = copysign(kLargestPair + 1, first) - first;
  }
}

void fill(Case& test, Random& random) {
  const LayerSpec& spec = test.spec;
  const bool ends_only = random.one_in(4), non_finite = random.one_in(5);
  test.exact = spec.byte_input || random.one_in(2);
  const auto number = [&](int least, int most) -> double {
    if (!spec.byte_input) return test.exact ? random.between(-16, 16) / 4. : random.real(4);
    return ends_only ? random.pick({least, most}) : random.between(least, most);
  };
  // The sparse kernel runs wherever a band of the input has no negative value.
  const bool rectified = random.one_in(2);
  const auto input = [&] { return rectified && !random.one_in(20'000) ? fmax(0, number(0, 255)) : number(0, 255); };
  const auto weight = [&] {
    return spec.reduction == Reduction::kProduct ? number(-128, 127) : number(0, (1 << spec.weight_bits) - 1);
  };
  const bool gradient = spec.reduction == Reduction::kGradient;
  test.x = draw(test.inputs(), input);
  if (spec.has_weights()) test.weights = draw(spec.weight_count(), weight);
  if (spec.reduction == Reduction::kProduct && spec.byte_input && random.one_in(2)) limit_pairs(test.weights, random);
  if (!gradient && !random.one_in(3)) test.padding = draw(spec.in_channels, input);
  if (test.reads[0] || gradient) test.residuals[0] = draw(test.outputs(), input);
  if (test.reads[1]) test.residuals[1] = draw(test.outputs(), input);
  if (spec.activation == Activation::kSlopes) {
    for (int64_t i = 0; i < spec.out_channels; ++i) test.activation.push_back(random.pick({0.f, 0.5f, random.real(2)}));
  } else if (spec.activation == Activation::kCeiling) {
    for (int64_t i = 0; i < spec.out_channels; ++i) test.activation.push_back(random.between(-20, 600) / 2.f);
  } else if (spec.activation == Activation::kCurve) {
    test.activation = {3, -0.5f, 1 / 6.f, 0, 0, 0, 0};
    for (int i = random.pick({3, 6, 7, 7}); i < kCurveValues; ++i) test.activation[i] = random.real(powf(3, -i));
  }
  if (spec.byte_input || !non_finite) return;
  for (Values* values : {&test.x, &test.x, &test.x, &test.residuals[0], &test.residuals[1]}) {
    if (values->empty()) continue;
    const double value = random.pick({NAN, INFINITY, -INFINITY});
    (*values)[random.between(0, values->size() - 1)] = value;
  }
}

}  // namespace

Case make_case(uint64_t seed) {
  if (seed < std::size(kExtremes)) return make_extreme(kExtremes[seed]);
  constexpr Reduction kReductions[] = {Reduction::kAdder,   Reduction::kAdder,   Reduction::kAdder,
                                       Reduction::kProduct, Reduction::kProduct, Reduction::kGradient,
                                       Reduction::kMaximum, Reduction::kMean};
  Random random(seed);
  Case test;
  LayerSpec& spec = test.spec;
  spec.reduction = kReductions[seed % 8];
  if (spec.reduction != Reduction::kGradient) {
    spec.byte_input = seed & 8;
    spec.byte_output = seed & 16;
    test.reads[0] = seed & 32;
    test.reads[1] = seed & 64;
    test.spec.branch = seed & 128;
    // Every other round of mixes gives more room to the plain layer on bytes, which has kernels of its own.
    if (seed & 256 && spec.byte_input && spec.byte_output) test.reads[0] = test.reads[1] = spec.branch = false;
  }
  if (spec.reduction == Reduction::kAdder && !spec.byte_input) spec.input_relu = random.one_in(2);
  if (spec.reduction == Reduction::kAdder && spec.byte_input && random.one_in(2)) {
    spec.weight_bits = int(random.between(1, 8));
    const int limit = (1 << spec.weight_bits) - 1;
    const int64_t multiplier = random.pick<int64_t>({1, 16384, 32767, 128 * limit, random.between(1, 32767)});
    spec.narrowing = {int16_t(random.pick({0, 0, 1, 100, 128, 255})), int16_t(multiplier), int16_t(limit)};
  }
  if (spec.reduction == Reduction::kAdder && spec.byte_input && seed % 8) choose_levels(spec, random);
  if (spec.byte_input && spec.byte_output && spec.has_weights() && !spec.branch && random.one_in(2)) {
    spec.activation = random.pick({Activation::kSlopes, Activation::kCeiling, Activation::kCurve, Activation::kCurve});
  }
  if (!spec.byte_output && random.one_in(3)) spec.min = 0;
  if (!spec.byte_output && random.one_in(3)) spec.max = 200;
  choose_shape(test, random);
  fill(test, random);
  return test;
}

std::vector<float> make_coefficients(const Case& test, const Values& sums, Random& random) {
  const int64_t channels = test.spec.out_channels;
  std::vector<float> table(kCoefficientCount * channels);
  const float steep = random.one_in(4) ? 1e12f : 4;  // a layer with the first is finished apart
  const bool keeps_grid = test.spec.reduction == Reduction::kMaximum && test.spec.byte_input && random.one_in(2);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto at = [&](Coefficient row) -> float& { return table[row * channels + channel]; };
    double least = INFINITY, most = -INFINITY;
    for (size_t i = channel; i < sums.size(); i += channels) {
      if (isfinite(sums[i])) least = fmin(least, sums[i]), most = fmax(most, sums[i]);
    }
    if (least > most) least = most = 0;
    const auto fit = [&](Coefficient scale, Coefficient bias) {
      const float fitting = ldexpf(1, ilogb(300 / (most - least + 1)));
      at(scale) = fitting * random.pick({1.f, -1.f, random.real(2), random.real(2)});
      if (most > least && random.one_in(8)) at(scale) = random.pick({0.f, 0.5f, steep});
      at(bias) = float(round(128 - at(scale) * (least + most) / 2) + random.between(-4, 4) / 2.);
    };
    fit(kScale, kBias);
    fit(kBranchScale, kBranchBias);
    if (keeps_grid) at(kScale) = 1, at(kBias) = 0;
    if (test.reads[0]) at(kFirstWeight) = random.pick({0.5f, -0.5f, 1.f, random.real(1)});
    if (test.reads[1]) at(kSecondWeight) = random.pick({0.5f, -0.5f, -1.f, random.real(1)});
    if (test.spec.activation == Activation::kNone || test.spec.activation == Activation::kCeiling) continue;
    // An activation bends near zero.
    for (Coefficient row : {kScale, kBias, kFirstWeight, kSecondWeight}) at(row) /= 32;
    at(kBias) -= 4;
    at(kBranchScale) = random.pick({32.f, random.real(64)});
    at(kBranchBias) = random.pick({0.5f, 100.f});
  }
  return table;
}

int64_t Case::taps() const {
  return spec.reduction == Reduction::kMean ? sizes.height * sizes.width : spec.rows.kernel * spec.columns.kernel;
}

std::string Case::describe() const {
  constexpr const char* kNames[] = {"adder", "product", "gradient", "maximum", "mean"};
  const auto number = [](const char* before, int64_t value) { return before + std::to_string(value); };
  const auto pair = [&](const char* before, int64_t Axis::* field) {
    return number(before, spec.rows.*field) + number("x", spec.columns.*field);
  };
  return kNames[int(spec.reduction)] + std::string(spec.byte_input ? ", bytes" : ", floats") +
         (spec.byte_output ? " to bytes" : " to floats") + number(", input ", sizes.batch) + number("x", sizes.height) +
         number("x", sizes.width) + number("x", spec.in_channels) + number(", output ", sizes.out_height) +
         number("x", sizes.out_width) + number("x", spec.out_channels) + number(", groups ", spec.groups) +
         pair(", kernel ", &Axis::kernel) + pair(", stride ", &Axis::stride) + pair(", dilation ", &Axis::dilation) +
         pair(", padding ", &Axis::padding) + number(", bits ", spec.weight_bits) +
         number(", levels ", spec.has_levels) + number(" to ", spec.narrowing.limit) +
         number(", activation ", int(spec.activation)) + number(", relu ", spec.input_relu) +
         number(", residuals ", reads[0]) + number(" ", reads[1]);
}
