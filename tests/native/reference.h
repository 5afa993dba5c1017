// The operators, one scalar at a time. This shares no code with the library.
#pragma once

#include "cases.h"

// One for each output. `bounds` say how far a float kernel's sum may be from it; they are 0 in an exact case.
struct Sums {
  Values values, bounds;
};

Sums reference_sums(const Case& test);

// The output at `index` for a given sum. It is monotonic in the sum, so a bound on one is a bound on the other.
float reference_output(const Case& test, const std::vector<float>& coefficients, bool branch, int64_t index, float sum);

float reference_code(float value);
