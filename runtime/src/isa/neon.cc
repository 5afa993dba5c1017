// ARMv8.0: Cortex-A53 and A72.
#include "neon.h"

#include "kernel_set.h"

namespace adderctl {
namespace {

struct ByteAdder : ScheduledBytes<ByteAdder> {
  // A 16-bit lane takes two terms a step and holds 257.
  static constexpr int kSegmentSteps = 128;

  static ADDERCTL_INLINE uint16x8_t start(const float*, const float*) { return vdupq_n_u16(0); }
  static ADDERCTL_INLINE void accumulate(uint16x8_t& acc, uint8x16_t term) {
    __asm__ volatile("uadalp %0.8h, %1.16b" : "+w"(acc) : "w"(term));
  }
  static ADDERCTL_INLINE V::Floats finish(uint16x8_t acc, const float* corrections, const float*) {
    return V::to_floats(Ints(vpadalq_u16(load<uint32x4_t>(corrections), acc)));
  }
};

struct ByteProduct : SignedByteOp {
  struct Acc {
    int32x4_t low, high;
  };
  static constexpr int kMaxBlocks = 2;
  static constexpr int tile_pixels(int) { return 4; }

  static ADDERCTL_INLINE Acc start(const float*, const float*) { return {vdupq_n_s32(0), vdupq_n_s32(0)}; }
  static ADDERCTL_INLINE void step(Acc& acc, int8x16_t x, int8x16_t w, int) {
    acc.low = vpadalq_s16(acc.low, vmull_s8(vget_low_s8(x), vget_low_s8(w)));
    acc.high = vpadalq_s16(acc.high, vmull_high_s8(x, w));
  }
  static ADDERCTL_INLINE void add_distances(Ints& acc, Bytes x, Bytes w) {
    acc = Ints(vpadalq_u16(uint32x4_t(acc), vpaddlq_u8(vabdq_u8(x, w))));
  }
  static ADDERCTL_INLINE V::Floats finish(Acc acc, const float* corrections, const float*) {
    return V::to_floats(Ints(vpaddq_s32(acc.low, acc.high)) + load<Ints>(corrections));
  }
};

}  // namespace

const KernelSet kNeon = make_kernel_set<ByteAdder, ByteProduct, Neon, NeonFloatAdder>("neon");

}  // namespace adderctl
