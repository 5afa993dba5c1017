// One layer on channels-last tensors. ONNX Runtime's operators and PyTorch's share it.
#pragma once

#include "core/algorithm.h"
#include "core/finishing.h"

namespace adderctl {

class Layer {
 public:
  ~Layer() {
    if (state_) algorithm_->destroy(state_);
  }

  // The work on weights, done once. `spec` has passed its check. `algorithm`, if given, must accept the layer.
  Error prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels,
                const Algorithm* algorithm = nullptr);
  // The work on data, for tensors that passed their check. Several threads may call it at once.
  Error run(const Tensors& tensors, const Threads& threads) const {
    return tensors.batch == 0 ? nullptr : algorithm_->run(state_, tensors, threads);
  }

  const LayerSpec& spec() const { return spec_; }
  const KernelSet& kernels() const { return *kernels_; }
  const Finishing& finishing() const { return finishing_; }
  const Algorithm& algorithm() const { return *algorithm_; }

 private:
  LayerSpec spec_;
  const KernelSet* kernels_ = nullptr;
  Finishing finishing_;
  const Algorithm* algorithm_ = nullptr;
  void* state_ = nullptr;
};

}  // namespace adderctl
