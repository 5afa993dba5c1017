#include "core/choice.h"

#include <time.h>

#include "core/layer.h"

namespace adderctl {
namespace {

// A trial runs on a corner of the layer, so that it takes a few milliseconds however large the layer is.
constexpr int64_t kTrialDepth = 576, kTrialOutputs = 128, kTrialSide = 8, kMostTrialTaps = 81;
constexpr int kTrialRounds = 3;

double seconds_now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

LayerSpec corner_of(LayerSpec spec) {
  spec.in_channels = lesser(spec.in_channels / spec.groups, round_up(kTrialDepth / spec.taps(), 16));
  spec.out_channels = lesser(spec.out_channels / spec.groups, kTrialOutputs);
  spec.groups = 1;
  spec.rows = {spec.rows.kernel, lesser(spec.rows.stride, 4)};
  spec.columns = {spec.columns.kernel, lesser(spec.columns.stride, 4)};
  spec.byte_output = true;
  spec.branch = false;
  spec.activation = Activation::kNone;
  return spec;
}

// The faster of the two, or null if the trial could not run.
const Algorithm* race(const Algorithm* const (&rivals)[2], const LayerSpec& whole, const void* weights,
                      const KernelSet& kernels) {
  if (whole.taps() > kMostTrialTaps) return nullptr;
  const LayerSpec spec = corner_of(whole);
  const auto side = [](const Axis& axis) { return (kTrialSide - 1) * axis.stride + axis.kernel; };
  Buffer input, output, coefficients;
  if (!input.allocate_zeros(side(spec.rows) * side(spec.columns) * spec.in_channels) ||
      !output.allocate(kTrialSide * kTrialSide * spec.out_channels) ||
      !coefficients.allocate_zeros(kCoefficientCount * spec.out_channels * sizeof(float))) {
    return nullptr;
  }
  const LayerConstants constants = {weights, nullptr, coefficients.data<float>()};
  Layer layers[2];
  for (int i = 0; i < 2; ++i) {
    if (!rivals[i]->accepts(spec, constants, kernels) || layers[i].prepare(spec, constants, kernels, rivals[i])) {
      return nullptr;
    }
  }
  const Tensors tensors = {
      1, side(spec.rows), side(spec.columns), kTrialSide, kTrialSide, input.data(), {}, output.data(), nullptr};
  double best[2] = {__builtin_inf(), __builtin_inf()};
  for (int turn = 0; turn < 2 * kTrialRounds; ++turn) {
    const double start = seconds_now();
    if (layers[turn % 2].run(tensors, {nullptr, nullptr, 1})) return nullptr;
    if (const double taken = seconds_now() - start; taken < best[turn % 2]) best[turn % 2] = taken;
  }
  return rivals[best[1] < best[0]];
}

}  // namespace

const Algorithm* choose_algorithm(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
  const Algorithm* const* next = kAlgorithms;
  const auto next_accepting = [&] {
    while (!(*next)->accepts(spec, constants, kernels)) ++next;
    return *next++;
  };
  const Algorithm* const first = next_accepting();
  if (!first->expects_to_win) return first;
  const Algorithm* const second = next_accepting();
  // Only on bytes do all algorithms give the same bits, so only there may a clock choose.
  if (kernels.only_modelled && spec.byte_input) {
    if (const Algorithm* winner = race({first, second}, spec, constants.weights, kernels)) return winner;
  }
  return first->expects_to_win(spec, constants, kernels) ? first : second;
}

}  // namespace adderctl
