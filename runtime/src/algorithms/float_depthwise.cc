// Any depthwise layer, computed in floats. Each lane reads its own channel.
#include "algorithms/tiled.h"

namespace adderctl {
namespace {

class FloatDepthwise : public Tiled {
 public:
  using Tiled::Tiled;

  static bool accepts(const LayerSpec& spec, const LayerConstants&, const KernelSet&) {
    constexpr int64_t kExactProducts = (1 << 24) / (255 * 128);
    const bool exact = !spec.byte_input || spec.reduction != Reduction::kProduct || spec.taps() <= kExactProducts;
    return spec.has_weights() && spec.is_depthwise() && exact;
  }

  Error prepare(const LayerConstants& constants) {
    const KernelSet& set = layer_.kernels();
    return prepare_with(spec_.reduction == Reduction::kAdder     ? set.depthwise_adder
                        : spec_.reduction == Reduction::kProduct ? set.depthwise_product
                                                                 : set.depthwise_gradient,
                        constants);
  }
};

}  // namespace

extern const Algorithm kFloatDepthwise = algorithm_of<FloatDepthwise>("float-depthwise");

}  // namespace adderctl
