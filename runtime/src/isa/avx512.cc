#include "avx512.h"

#include "kernel_set.h"
#include "x86_ops.h"

namespace adderctl {

const KernelSet kAvx512 = make_kernel_set<Avx512, SadAdder<Avx512>, MaddDense<Avx512>>("avx512");

}  // namespace adderctl
