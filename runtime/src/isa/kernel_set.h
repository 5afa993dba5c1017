// Builds a KernelSet from an instruction set's two steps on bytes, which carry its traits.
#pragma once

#include "finish.h"
#include "ops.h"
#include "scans.h"
#include "sparse.h"
#include "stage.h"
#include "window_sums.h"

namespace adderctl {
namespace {

template <class Op>
constexpr Microkernel microkernel() {
  Microkernel kernel = {Op::kDepthStep, Op::kSegmentSteps,
                        Op::kMaxBlocks, Op::kSeed,
                        nullptr,        {reduce<Op, 1>, reduce<Op, 2>, reduce<Op, 3>, reduce<Op, 4>}};
  if constexpr (Op::kWindowSums) kernel.window_sums = window_sums<Op>;
  return kernel;
}

template <class Op>
using Narrow = typename Choice<Op::V::kPairNarrowSteps && Op::kStepBytes == 4, Paired<Op>, Op>::Type;

template <class V, class Residual, class Output>
constexpr void set_finishers(KernelSet& set) {
  auto& by_count = set.finish[sizeof(Residual) == 1][sizeof(Output) == 1];
  by_count[0] = Finisher<V, float, Output, 0>::run;
  by_count[1] = Finisher<V, Residual, Output, 1>::run;
  by_count[2] = Finisher<V, Residual, Output, 2>::run;
}

template <class ByteAdder, class ByteDense, class V = typename ByteAdder::V, class Adder = FloatAdder<V>>
constexpr KernelSet make_kernel_set(const char* name) {
  KernelSet set = {name,
                   V::kLanes,
                   microkernel<Adder>(),
                   microkernel<FloatDense<V, false>>(),
                   microkernel<ByteAdder>(),
                   microkernel<ByteDense>(),
                   microkernel<Gradient<V, false>>(),
                   microkernel<Narrow<Adder>>(),
                   microkernel<Narrow<ByteAdder>>(),
                   microkernel<DepthwiseAdder<V>>(),
                   microkernel<FloatDense<V, true>>(),
                   microkernel<Gradient<V, true>>(),
                   microkernel<Maximum<V>>(),
                   {V::kSparseVectors * V::kLanes, V::kSparseSteps, Sparse<V>::kLeastPixels, Sparse<V>::kLeastChannels,
                    Sparse<V>::reduce, Sparse<V>::to_pixels},
                   {stage<V, kCopyBytes>, stage<V, kNarrowBytes>, stage<V, kWidenBytes>, stage<V, kNarrowAndWidenBytes>,
                    stage<V, kCopyFloats>, stage<V, kReluFloats>, stage<V, kFoldInfinity>},
                   list_windows<V>,
                   {},
                   quantize_planes<V>,
                   {mean<V, float>, mean<V, uint8_t>},
                   any_negative<V>,
                   any_non_finite<V>};
  set_finishers<V, float, float>(set);
  set_finishers<V, float, uint8_t>(set);
  set_finishers<V, uint8_t, float>(set);
  set_finishers<V, uint8_t, uint8_t>(set);
  return set;
}

}  // namespace
}  // namespace adderctl
