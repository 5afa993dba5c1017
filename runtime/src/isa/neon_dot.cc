// ARMv8.2 with dot products: Cortex-A55, A76 and later.
#include "kernel_set.h"
#include "neon.h"

namespace adderctl {
namespace {

struct ByteAdder : ByteOp<Neon> {
  static constexpr Seed kSeed = Seed::kLessMagnitude;

  static ADDERCTL_INLINE void step(Ints& acc, Bytes x, Bytes w, int) {
    acc = Ints(vdotq_u32(uint32x4_t(acc), vabdq_u8(x, w), vdupq_n_u8(1)));
  }
};

struct ByteDense : SignedByteOp {
  static ADDERCTL_INLINE void step(Ints& acc, int8x16_t x, int8x16_t w, int) { acc = vdotq_s32(acc, x, w); }
};

}  // namespace

const KernelSet kNeonDot = make_kernel_set<ByteAdder, ByteDense>("neon-dot");

}  // namespace adderctl
