// ARMv8.2 with dot products: Cortex-A55, A76 and later. And the same with i8mm's matrix products, as in the A510, A710
// and later.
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

struct DotConvolution : WideStep {
  static constexpr Correction kCorrection = Correction::kSignFlip;

  static ADDERCTL_INLINE int8x8_t input(const uint8_t* x) { return int8x8_t(vld1_u8(x) ^ 0x80); }
  static ADDERCTL_INLINE void step(Ints& acc, int8x8_t x, Weights w, int) {
    acc = vdotq_lane_s32(vdotq_lane_s32(acc, w.first, x, 0), w.second, x, 1);
  }
};

// usmmla multiplies two pixels by two channels. So of two neighbouring pixels' accumulators, the first holds a block's
// first two channels for both, and the second its other two.
struct MatrixConvolution : WideStep {
  static constexpr int kLaneInputs = 8;
  static constexpr bool kOwnSchedule = true, kMixesPixels = true;
  static constexpr int tile_pixels(int blocks) { return blocks <= 2 ? 8 : 4; }

  static ADDERCTL_INLINE Ints start(const float*, const float*) { return Ints{}; }
  // In assembly, like every instruction past this file's flags.
  static ADDERCTL_INLINE void add_products(Ints& acc, uint8x16_t x, int8x16_t w) {
    __asm__(".arch_extension i8mm\nusmmla %0.4s, %1.16b, %2.16b" : "+w"(acc) : "w"(x), "w"(w));
  }

  template <int M, int N>
  static ADDERCTL_INLINE bool step_tile(Ints (&acc)[M][N], const uint8_t* const (&pixels)[M], size_t& offset,
                                        size_t end, const uint8_t*& packed) {
    Weights w[N];
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) w[n] = weights(packed + n * kBlockBytes);
    if constexpr (M == 1) {
      // A lone pixel meets each two channels in one row, beside zeros.
      const uint8x8_t x = vld1_u8(pixels[0] + offset), zeros = vdup_n_u8(0);
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        add_products(acc[0][n], vcombine_u8(x, zeros), w[n].first);
        add_products(acc[0][n], vcombine_u8(zeros, x), w[n].second);
      }
    }
    ADDERCTL_UNROLL for (int m = 0; m + 1 < M; m += 2) {
      const uint8x16_t x = vcombine_u8(vld1_u8(pixels[m] + offset), vld1_u8(pixels[m + 1] + offset));
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        add_products(acc[m][n], x, w[n].first);
        add_products(acc[m + 1][n], x, w[n].second);
      }
    }
    packed += N * kBlockBytes;
    return (offset += kStepBytes) != end;
  }

  template <int M, int N>
  static ADDERCTL_INLINE void separate(Ints (&acc)[M][N]) {
    ADDERCTL_UNROLL for (int m = 0; m + 1 < M; m += 2) {
      ADDERCTL_UNROLL for (int n = 0; n < N; ++n) {
        const int64x2_t first = int64x2_t(acc[m][n]), second = int64x2_t(acc[m + 1][n]);
        acc[m][n] = Ints(vzip1q_s64(first, second));
        acc[m + 1][n] = Ints(vzip2q_s64(first, second));
      }
    }
  }
};

}  // namespace

const KernelSet kNeonDot =
    make_kernel_set<ByteAdder, ByteProduct, DotConvolution, NeonTableLoop, NeonFloatAdder>("neon-dot");
const KernelSet kNeonI8mm =
    make_kernel_set<ByteAdder, ByteProduct, MatrixConvolution, NeonTableLoop, NeonFloatAdder>("neon-i8mm");

}  // namespace adderctl
