#include "core/layer.h"

#include "core/choice.h"

namespace adderctl {

Error Layer::prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels,
                     const Algorithm* algorithm) {
  spec_ = spec;
  kernels_ = &kernels;
  if (Error error = finishing_.prepare(spec_, constants, kernels)) return error;
  algorithm_ = algorithm ? algorithm : choose_algorithm(spec, constants, kernels);
  state_ = algorithm_->create(*this);
  return state_ ? algorithm_->prepare(state_, constants) : kOutOfMemory;
}

}  // namespace adderctl
