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

// Two products share 16 bits before they widen. Twice -128 * -128 would not fit there, so the second four inputs are
// negated and their products subtracted.
struct Convolution : WideStep {
  static constexpr Correction kCorrection = Correction::kOppositeFlips;
  static constexpr bool kOwnSchedule = true;
  static constexpr int kMaxBlocks = 2;
  static constexpr int tile_pixels(int) { return 4; }

  static ADDERCTL_INLINE ByteProduct::Acc start(const float*, const float*) {
    return ByteProduct::start(nullptr, nullptr);
  }
  // In a fixed order, as in Scheduled.
  template <int M, int N>
  static ADDERCTL_INLINE bool step_tile(ByteProduct::Acc (&acc)[M][N], const uint8_t* const (&pixels)[M],
                                        size_t& offset, size_t end, const uint8_t*& packed) {
    uint8x8_t inputs[M];
    Weights w[N];
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) inputs[m] = vld1_u8(pixels[m] + offset);
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) w[n] = weights(packed + n * kBlockBytes);
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
      __asm__ volatile("eor %0.8b, %0.8b, %1.8b" : "+w"(inputs[m]) : "w"(vcreate_u8(0x7f7f7f7f80808080)));
    }
    Weights x;
    const auto spread = [&](int m) __attribute__((always_inline)) {
      __asm__ volatile("dup %0.4s, %1.s[0]" : "=w"(x.first) : "w"(inputs[m]));
      __asm__ volatile("dup %0.4s, %1.s[1]" : "=w"(x.second) : "w"(inputs[m]));
    };
    spread(0);
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
      int16x8_t low[N], high[N];
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=w"(low[n]) : "w"(x.first), "w"(w[n].first));
        __asm__ volatile("smull2 %0.8h, %1.16b, %2.16b" : "=w"(high[n]) : "w"(x.first), "w"(w[n].first));
      }
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        __asm__ volatile("smlsl %0.8h, %1.8b, %2.8b" : "+w"(low[n]) : "w"(x.second), "w"(w[n].second));
        __asm__ volatile("smlsl2 %0.8h, %1.16b, %2.16b" : "+w"(high[n]) : "w"(x.second), "w"(w[n].second));
      }
      if (m + 1 < M) spread(m + 1);
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(acc[m][n].low) : "w"(low[n]));
        __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(acc[m][n].high) : "w"(high[n]));
      }
    }
    packed += N * kBlockBytes;
    return (offset += kStepBytes) != end;
  }
  static ADDERCTL_INLINE V::Floats finish(ByteProduct::Acc acc, const float* corrections, const float*) {
    return ByteProduct::finish(acc, corrections, nullptr);
  }
};

}  // namespace

const KernelSet kNeon = make_kernel_set<ByteAdder, ByteProduct, Convolution, NeonTableLoop, NeonFloatAdder>("neon");

}  // namespace adderctl
