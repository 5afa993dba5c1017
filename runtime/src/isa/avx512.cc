#include "avx512.h"

#include "kernel_set.h"
#include "x86_ops.h"

namespace adderctl {
namespace {

using ByteAdder = SadAdder<Avx512>;
using ByteProduct = MaddProduct<Avx512>;

}  // namespace

const KernelSet kAvx512 = make_kernel_set<ByteAdder, ByteProduct>("avx512");

}  // namespace adderctl
