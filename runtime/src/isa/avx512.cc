#include "avx512.h"

#include "kernel_set.h"
#include "x86_ops.h"

namespace adderctl {
namespace {

using ByteAdder = SadAdder<Avx512>;
using ByteDense = MaddDense<Avx512>;

}  // namespace

const KernelSet kAvx512 = make_kernel_set<ByteAdder, ByteDense>("avx512");

}  // namespace adderctl
