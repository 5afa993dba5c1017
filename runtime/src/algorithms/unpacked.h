#pragma once

#include "adderctl.h"
#include "core/threads.h"
#include "isa/kernels.h"

namespace adderctl {

// Not a fault: another algorithm suits this layer or these values, and y is untouched.
extern const char kBetterPacked[];

// adderctl_forward, for a shape that has been checked.
Error unpacked_forward(const adderctl_shape& shape, const float* x, const float* w, const float* bias, float* y,
                       const KernelSet& kernels, const Threads& threads);

}  // namespace adderctl
