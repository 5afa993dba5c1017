#pragma once

#include "core/algorithm.h"

namespace adderctl {

// The first algorithm in the list that accepts the layer and is not slower than the next that does.
const Algorithm* choose_algorithm(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels);

}  // namespace adderctl
