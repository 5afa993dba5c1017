// The C interface that PyTorch calls. Weights change on every step, so a call that packs them does so anew.
#include "adderctl.h"
#include "algorithms/byte_gradient.h"
#include "algorithms/unpacked.h"
#include "core/layer.h"

namespace adderctl {
namespace {

bool run_on_host(const Threads& threads, size_t count, void (*work)(void*, size_t), void* context) {
  struct Call {
    void (*work)(void*, size_t);
    void* context;
  } call = {work, context};
  const auto task = [](int64_t begin, int64_t end, void* erased) {
    const Call& shared = *static_cast<Call*>(erased);
    for (int64_t i = begin; i < end; ++i) shared.work(shared.context, i);
  };
  return (*static_cast<const adderctl_parallel_for*>(threads.host))(0, count, 1, task, &call) == 0;
}

// In lanes, since one chain of additions would wait on itself.
double sum_of_magnitudes(const float* values, int64_t count) {
  constexpr int kLanes = 16;
  double lanes[kLanes] = {}, sum = 0;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += __builtin_fabsf(values[i + lane]);
  }
  for (; i < count; ++i) sum += __builtin_fabsf(values[i]);
  for (const double lane : lanes) sum += lane;
  return sum;
}

Threads threads_of(const adderctl_parallel_for& parallel_for) {
  constexpr int64_t kMostThreads = 256;
  return {run_on_host, &parallel_for, parallel_for ? kMostThreads : 1};
}

LayerSpec spec_of(Reduction reduction, const adderctl_shape& shape) {
  const auto axis = [](const adderctl_axis& a) { return Axis{a.kernel, a.stride, a.dilation, a.padding}; };
  LayerSpec spec;
  spec.reduction = reduction;
  spec.in_channels = shape.in_channels;
  spec.out_channels = shape.out_channels;
  spec.groups = shape.groups;
  spec.rows = axis(shape.rows);
  spec.columns = axis(shape.columns);
  return spec;
}

Tensors tensors_of(const adderctl_shape& shape, const float* input, const float* x, float* output) {
  return {
      shape.batch, shape.rows.input, shape.columns.input, shape.rows.output, shape.columns.output, input, {x, nullptr},
      output,      nullptr};
}

Error run(Reduction reduction, const adderctl_shape& shape, const float* input, const float* weights, const float* bias,
          const float* x, float* output, adderctl_parallel_for parallel_for) {
  const KernelSet* kernels = select_kernels();
  if (!kernels) return kUnknownKernel;
  const LayerSpec spec = spec_of(reduction, shape);
  if (Error error = spec.check()) return error;
  const Tensors tensors = tensors_of(shape, input, x, output);
  if (Error error = tensors.check(spec)) return error;
  if (reduction == Reduction::kAdder) {
    const Error error = unpacked_forward(shape, input, weights, bias, output, *kernels, threads_of(parallel_for));
    if (error != kBetterPacked) return error;
  }

  Buffer table;
  if (!table.allocate_zeros(kCoefficientCount * spec.out_channels * sizeof(float))) return kOutOfMemory;
  float* const coefficients = table.data<float>();
  const int64_t depth = spec.weight_count() / spec.out_channels;
  for (int64_t channel = 0; channel < spec.out_channels; ++channel) {
    coefficients[kScale * spec.out_channels + channel] = reduction == Reduction::kAdder ? -1 : 1;
    const double constant = (bias ? bias[channel] : 0) - sum_of_magnitudes(weights + channel * depth, depth);
    // A gradient has no constant, but a NaN among its weights must outlast the clamp.
    if (reduction == Reduction::kAdder || constant != constant) {
      coefficients[kBias * spec.out_channels + channel] = static_cast<float>(constant);
    }
  }

  Layer layer;
  if (Error error = layer.prepare(spec, {weights, nullptr, coefficients}, *kernels)) return error;
  return layer.run(tensors, threads_of(parallel_for));
}

Error run_on_bytes(const adderctl_shape& shape, const float* dy, const float* w, const float* x, float* dx,
                   adderctl_parallel_for parallel_for) {
  const KernelSet* kernels = select_kernels();
  if (!kernels) return kUnknownKernel;
  const LayerSpec spec = spec_of(Reduction::kAdder, shape);
  if (Error error = spec.check()) return error;
  if (Error error = tensors_of(shape, x, nullptr, nullptr).check(spec)) return error;
  return byte_input_gradient(shape, dy, w, x, dx, *kernels, threads_of(parallel_for));
}

}  // namespace
}  // namespace adderctl

const char* adderctl_forward(const adderctl_shape* shape, const float* x, const float* w, const float* bias, float* y,
                             adderctl_parallel_for parallel_for) {
  return adderctl::run(adderctl::Reduction::kAdder, *shape, x, w, bias, nullptr, y, parallel_for);
}

const char* adderctl_input_gradient(const adderctl_shape* shape, const float* dy, const float* w, const float* x,
                                    float* dx, adderctl_parallel_for parallel_for) {
  return adderctl::run(adderctl::Reduction::kGradient, *shape, dy, w, nullptr, x, dx, parallel_for);
}

const char* adderctl_byte_input_gradient(const adderctl_shape* shape, const float* dy, const float* w, const float* x,
                                         float* dx, int32_t* done, adderctl_parallel_for parallel_for) {
  const adderctl::Error error = adderctl::run_on_bytes(*shape, dy, w, x, dx, parallel_for);
  *done = !error;
  return error == adderctl::kUnfitForBytes ? nullptr : error;
}
