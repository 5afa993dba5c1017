// One way to compute a layer. algorithms/list.cc lists them all.
#pragma once

#include "core/spec.h"
#include "core/threads.h"

namespace adderctl {

class Layer;

using LayerTest = bool (*)(const LayerSpec&, const LayerConstants&, const KernelSet&);

struct Algorithm {
  const char* name;
  LayerTest accepts;
  LayerTest expects_to_win;  // over the next in the list that accepts the layer; null if it always does
  void* (*create)(const Layer&);
  Error (*prepare)(void* self, const LayerConstants&);
  Error (*run)(const void* self, const Tensors&, const Threads&);
  void (*destroy)(void* self);
};

// An algorithm is written as a class that derives from OnHeap and has:
//   static bool accepts(spec, constants, kernels)   whether it computes this layer
//   explicit A(const Layer&)
//   Error prepare(constants)                        packs the weights, which it then owns
//   Error run(tensors, threads) const               usually run_in_bands; several threads may call it at once
template <class A>
constexpr Algorithm algorithm_of(const char* name, LayerTest expects_to_win = nullptr) {
  return {name,
          A::accepts,
          expects_to_win,
          [](const Layer& layer) -> void* { return new A(layer); },
          [](void* self, const LayerConstants& constants) { return static_cast<A*>(self)->prepare(constants); },
          [](const void* self, const Tensors& tensors, const Threads& threads) {
            return static_cast<const A*>(self)->run(tensors, threads);
          },
          [](void* self) { delete static_cast<A*>(self); }};
}

// Fastest first, and ending in null.
extern const Algorithm* const kAlgorithms[];

}  // namespace adderctl
