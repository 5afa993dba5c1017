// Passes that read values where they lie, with no staging.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

// `test` is false for zero.
template <class V, class Test>
ADDERCTL_INLINE bool any(const float* values, size_t count, Test test) {
  using Floats = typename V::Floats;
  const size_t whole = count / V::kLanes * V::kLanes;
  auto found = test(V::template load_part<Floats>(values + whole, 4 * (count - whole)));
  for (size_t at = 0; at < whole; at += V::kLanes) found |= test(load<Floats>(values + at));
  return V::any(found);
}

template <class V>
bool any_negative(const float* values, size_t count) {
  return any<V>(values, count, [](auto x) { return x < 0; });
}

template <class V>
bool any_non_finite(const float* values, size_t count) {
  return any<V>(values, count, [](auto x) { return V::non_finite(x); });
}

// Short float sums, which are exact for bytes, go into totals of double precision.
template <class V, class Value>
void mean(const MeanArgs& args) {
  using Floats = typename V::Floats;
  using Raw = typename Choice<sizeof(Value) == 1, typename V::Codes, Floats>::Type;
  constexpr size_t kLanes = V::kLanes, kRun = 128;
  const auto to_floats = [](Raw raw) {
    if constexpr (sizeof(Value) == 1) {
      return V::to_floats(V::widen(raw));
    } else {
      return raw;
    }
  };
  const size_t stride = args.stride * sizeof(Value), blocks = (args.channels + kLanes - 1) / kLanes;
  double totals[kPanelBlocks][kLanes] = {};
  for (size_t first = 0; first < args.pixel_count; first += kRun) {
    for (size_t block = 0; block < blocks; ++block) {
      const uint8_t* source = args.image + first * stride + block * sizeof(Raw);
      size_t left = smaller(kRun, args.pixel_count - first);
      Floats sums[4] = {};
      for (; left >= 4 && size_t(args.tensor_end - source) >= 4 * stride + sizeof(Raw); left -= 4) {
        ADDERCTL_UNROLL for (Floats& sum : sums) sum += to_floats(load<Raw>(source)), source += stride;
      }
      for (size_t i = 0; i < left; ++i) {
        const uint8_t* const next = source + i * stride;
        const size_t readable = args.tensor_end - next;
        sums[0] += to_floats(readable >= sizeof(Raw) ? load<Raw>(next) : V::template load_part<Raw>(next, readable));
      }
      const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      for (size_t lane = 0; lane < kLanes; ++lane) totals[block][lane] += sum[lane];
    }
  }
  for (size_t i = 0; i < blocks * kLanes; ++i) {
    args.means[i] = float(totals[i / kLanes][i % kLanes]) / float(args.pixel_count);
  }
}

}  // namespace
}  // namespace adderctl
