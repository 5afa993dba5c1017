// One way to compute a layer. algorithms/list.cc lists them all.
#pragma once

#include "core/spec.h"
#include "core/threads.h"

namespace adderctl {

class Layer;

struct Algorithm {
  const char* name;
  bool (*accepts)(const LayerSpec&, const LayerConstants&, const KernelSet&);
  void* (*create)(const Layer&);
  Error (*prepare)(void* self, const LayerConstants&);
  Error (*run)(const void* self, const Tensors&, const Threads&);
  void (*destroy)(void* self);
};

// An algorithm is written as a class that derives from OnHeap and has:
//   static bool accepts(spec, constants, kernels)   whether it computes this layer, and is worth trying on it
//   explicit A(const Layer&)
//   Error prepare(constants)                        packs the weights, which it then owns
//   Error run(tensors, threads) const               usually run_in_bands; several threads may call it at once
template <class A>
constexpr Algorithm algorithm_of(const char* name) {
  return {name,
          A::accepts,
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
