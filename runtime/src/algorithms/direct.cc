// Any layer with weights. An input value is spread over a vector, whose lanes are output channels.
#include "algorithms/tiled.h"

namespace adderctl {
namespace {

class Direct : public Tiled {
 public:
  using Tiled::Tiled;

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) { return spec.has_weights(); }
  Error prepare(const LayerConstants& constants) { return prepare_with(direct_microkernel(constants), constants); }
};

}  // namespace

extern const Algorithm kDirect = algorithm_of<Direct>("direct");

}  // namespace adderctl
