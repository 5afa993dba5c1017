#pragma once

#include "adderctl.h"
#include "core/threads.h"
#include "isa/kernels.h"

namespace adderctl {

// Not a fault: bytes would be slow or coarse for this layer or these values, and dx is untouched.
extern const char kUnfitForBytes[];

// adderctl_byte_input_gradient, for a shape that has been checked.
Error byte_input_gradient(const adderctl_shape& shape, const float* dy, const float* w, const float* x, float* dx,
                          const KernelSet& kernels, const Threads& threads);

}  // namespace adderctl
