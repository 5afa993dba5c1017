// The one list of algorithms. core/choice.cc picks one for a layer; the kernel test runs every one that accepts it.
#include "core/algorithm.h"

namespace adderctl {

extern const Algorithm kTable, kDepthwise, kByteMaximum, kSparse, kFloatDepthwise, kDirect, kWindowMaximum, kImageMean;

const Algorithm* const kAlgorithms[] = {&kTable,  &kDepthwise,     &kByteMaximum, &kSparse, &kFloatDepthwise,
                                        &kDirect, &kWindowMaximum, &kImageMean,   nullptr};

}  // namespace adderctl
