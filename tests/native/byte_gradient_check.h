#pragma once

#include <string>
#include <vector>

#include "isa/kernels.h"

// The input gradient on bytes, for a layer made from the seed: near the definition, and the same on every kernel set.
// `current` names what is being run.
bool check_byte_gradient(uint64_t seed, const std::vector<const adderctl::KernelSet*>& sets, std::string& current);
