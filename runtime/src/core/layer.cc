#include "core/layer.h"

namespace adderctl {

Error Layer::prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels,
                     const Algorithm* algorithm) {
  spec_ = spec;
  kernels_ = &kernels;
  if (Error error = finishing_.prepare(spec_, constants, kernels)) return error;
  for (const Algorithm* const* next = kAlgorithms; !algorithm; ++next) {
    if ((*next)->accepts(spec, constants, kernels)) algorithm = *next;
  }
  algorithm_ = algorithm;
  state_ = algorithm->create(*this);
  return state_ ? algorithm->prepare(state_, constants) : kOutOfMemory;
}

}  // namespace adderctl
