#pragma once

#include <string>
#include <vector>

#include "isa/kernels.h"

// The kernels that only training uses, against their definitions, on layers made from the seed. `current` names what is
// being run.
bool check_training_kernels(uint64_t seed, const std::vector<const adderctl::KernelSet*>& sets, std::string& current);
