// The one list of algorithms. A layer takes the first that accepts it; the kernel test runs every one that does.
#include "core/algorithm.h"

namespace adderctl {

extern const Algorithm kSparse, kFloatDepthwise, kDirect, kWindowMaximum, kImageMean;

const Algorithm* const kAlgorithms[] = {&kSparse, &kFloatDepthwise, &kDirect, &kWindowMaximum, &kImageMean, nullptr};

}  // namespace adderctl
