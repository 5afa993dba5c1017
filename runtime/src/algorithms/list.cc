// The one list of algorithms. A layer takes the first that accepts it; the kernel test runs every one that does.
#include "core/algorithm.h"

namespace adderctl {

extern const Algorithm kTable, kDepthwise, kByteMaximum, kSparse, kFloatDepthwise, kDirect, kWindowMaximum, kImageMean;

const Algorithm* const kAlgorithms[] = {&kTable,  &kDepthwise,     &kByteMaximum, &kSparse, &kFloatDepthwise,
                                        &kDirect, &kWindowMaximum, &kImageMean,   nullptr};

}  // namespace adderctl
