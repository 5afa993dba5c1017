// ARMv8.2 with dot products: Cortex-A55, A76 and later.
#include "kernel_set.h"
#include "neon.h"

namespace adderctl {
namespace {

struct ByteAdder : ScheduledBytes<ByteAdder> {
  static ADDERCTL_INLINE void accumulate(Ints& acc, uint8x16_t term) {
    __asm__ volatile("udot %0.4s, %1.16b, %2.16b" : "+w"(acc) : "w"(term), "w"(vdupq_n_u8(1)));
  }
};

struct ByteProduct : SignedByteOp {
  static ADDERCTL_INLINE void step(Ints& acc, int8x16_t x, int8x16_t w, int) { acc = vdotq_s32(acc, x, w); }
  static ADDERCTL_INLINE void add_distances(Ints& acc, Bytes x, Bytes w) {
    acc = Ints(vdotq_u32(uint32x4_t(acc), vabdq_u8(x, w), vdupq_n_u8(1)));
  }
};

}  // namespace

const KernelSet kNeonDot = make_kernel_set<ByteAdder, ByteProduct, Neon, NeonFloatAdder>("neon-dot");

}  // namespace adderctl
