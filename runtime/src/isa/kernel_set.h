// Builds a KernelSet from an instruction set's steps on bytes, which carry its traits.
#pragma once

#include "byte_gradient.h"
#include "depthwise.h"
#include "finish.h"
#include "ops.h"
#include "scans.h"
#include "sparse.h"
#include "stage.h"
#include "tables.h"
#include "unpacked.h"
#include "window_sums.h"

namespace adderctl {
namespace {

template <class Op>
constexpr Microkernel microkernel() {
  Microkernel kernel = {};
  kernel.depth_step = Op::kDepthStep;
  kernel.lane_inputs = Op::kLaneInputs ? Op::kLaneInputs : Op::kDepthStep;
  kernel.on_shorts = Op::kOnShorts;
  kernel.segment_steps = Op::kSegmentSteps;
  kernel.max_blocks = Op::kMaxBlocks;
  kernel.per_channel = Op::kDepthwise;
  kernel.correction = Op::kCorrection;
  kernel.reduce[0] = reduce<Op, 1>;
  kernel.reduce[1] = reduce<Op, 2>;
  kernel.reduce[2] = reduce<Op, 3>;
  kernel.reduce[3] = reduce<Op, 4>;
  if constexpr (Op::kWindowSums) kernel.window_sums = window_sums<Op>;
  return kernel;
}

template <class Op>
constexpr Microkernel byte_microkernel() {
  Microkernel kernel = microkernel<Op>();
  if constexpr (Op::V::kTuned) {
    kernel.reduce_to_bytes[0] = reduce_to_bytes<Op, 1>;
    kernel.reduce_to_bytes[1] = reduce_to_bytes<Op, 2>;
    kernel.reduce_to_bytes[2] = reduce_to_bytes<Op, 3>;
    kernel.reduce_to_bytes[3] = reduce_to_bytes<Op, 4>;
  }
  return kernel;
}

template <class Op>
using OneBlock = typename Choice<Op::V::kPairSteps && Op::kStepBytes == 4, Paired<Op>, Op>::Type;

template <class V, class Residual, class Output>
constexpr void set_finishers(KernelSet& set) {
  auto& by_count = set.finish[sizeof(Residual) == 1][sizeof(Output) == 1];
  by_count[0] = Finisher<V, float, Output, 0>::run;
  by_count[1] = Finisher<V, Residual, Output, 1>::run;
  by_count[2] = Finisher<V, Residual, Output, 2>::run;
}

template <class V, Shape kShape>
constexpr void set_activators(KernelSet& set) {
  set.activate[kShape][0] = Finisher<V, uint8_t, uint8_t, 0, kShape>::run;
  set.activate[kShape][1] = Finisher<V, uint8_t, uint8_t, 1, kShape>::run;
  set.activate[kShape][2] = Finisher<V, uint8_t, uint8_t, 2, kShape>::run;
}

// `ByteProduct` takes four bytes in each lane. `Convolution` is the fastest product for a whole tile.
template <class ByteAdder, class ByteProduct, class Convolution = ByteProduct,
          class TableLoop = ShuffleLoop<typename ByteAdder::V>, class Adder = FloatAdder<typename ByteAdder::V>>
constexpr KernelSet make_kernel_set(const char* name) {
  using V = typename ByteAdder::V;
  KernelSet set = {};
  set.name = name;
  set.only_modelled = V::kOnlyModelled;
  set.cheap_parts = V::kCheapParts;
  set.lanes = V::kLanes;
  set.adder = microkernel<Adder>();
  set.product = microkernel<FloatProduct<V, false>>();
  set.byte_adder = byte_microkernel<ByteAdder>();
  set.byte_product = byte_microkernel<Convolution>();
  set.gradient = microkernel<Gradient<V, false>>();
  set.one_block_adder = microkernel<OneBlock<Adder>>();
  set.one_block_byte_adder = byte_microkernel<OneBlock<ByteAdder>>();
  set.depthwise_adder = microkernel<DepthwiseAdder<V>>();
  set.depthwise_product = microkernel<FloatProduct<V, true>>();
  set.depthwise_gradient = microkernel<Gradient<V, true>>();
  set.maximum = microkernel<Maximum<V>>();
  set.sparse_adder = Sparse<V>::kernel();
  set.table = table_kernel<TableLoop>();
  set.byte_gradient = ByteGradient<ByteProduct>::kernel();
  set.unpacked_adder = Unpacked<V>::kernel();
  if constexpr (V::kTuned) {
    set.byte_depthwise_adder = depthwise_kernel<QuadAdder<ByteProduct>>();
    set.byte_depthwise_product = depthwise_kernel<QuadProduct<ByteProduct>>();
  }
  set.byte_maximum = byte_maximum<V>;
  set.gate = gate<V>;
  set.stage[kCopyBytes] = stage<V, kCopyBytes>;
  set.stage[kNarrowBytes] = stage<V, kNarrowBytes>;
  set.stage[kBytesToShorts] = stage<V, kBytesToShorts>;
  set.stage[kWidenBytes] = stage<V, kWidenBytes>;
  set.stage[kNarrowAndWidenBytes] = stage<V, kNarrowAndWidenBytes>;
  set.stage[kCopyFloats] = stage<V, kCopyFloats>;
  set.stage[kReluFloats] = stage<V, kReluFloats>;
  set.stage[kFoldInfinity] = stage<V, kFoldInfinity>;
  set.list_windows = list_windows<V>;
  set.quantize_planes = quantize_planes<V>;
  set.mean[0] = mean<V, float>;
  set.mean[1] = mean<V, uint8_t>;
  set.any_negative = any_negative<V>;
  set.any_non_finite = any_non_finite<V>;
  set_finishers<V, float, float>(set);
  set_finishers<V, float, uint8_t>(set);
  set_finishers<V, uint8_t, float>(set);
  set_finishers<V, uint8_t, uint8_t>(set);
  set_activators<V, kSloped>(set);
  set_activators<V, kParabola>(set);
  set_activators<V, kCurved>(set);
  set_activators<V, kCapped>(set);
  return set;
}

}  // namespace
}  // namespace adderctl
