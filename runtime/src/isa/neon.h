// The traits that both NEON sets share.
#pragma once

#include <arm_neon.h>

#include "ops.h"

namespace adderctl {
namespace {

struct Neon : Vectors<16> {
  static constexpr int kRegisters = 32;
  static constexpr int kMaxBlocks = 4;
  static constexpr int tile_pixels(int blocks) { return blocks == 1 ? 8 : 4; }

  static ADDERCTL_INLINE Floats abs(Floats value) { return vabsq_f32(value); }
  static ADDERCTL_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static ADDERCTL_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  static ADDERCTL_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static ADDERCTL_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }
  static ADDERCTL_INLINE Floats clamped_difference(Floats a, Floats b, int) {
    return min(splat(1.f), max(splat(-1.f), a - b));
  }
  static ADDERCTL_INLINE Ints round(Floats value) { return vcvtnq_s32_f32(value); }
  static ADDERCTL_INLINE Ints widen(Codes codes) {
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(uint8x8_t(vdup_n_u32(load<uint32_t>(&codes)))))));
  }
  static ADDERCTL_INLINE uint8x8_t pack(Ints a, Ints b) { return vqmovn_u16(vqmovun_high_s32(vqmovun_s32(a), b)); }
  static ADDERCTL_INLINE Codes pack(Ints value) {
    const uint32_t word = vget_lane_u32(uint32x2_t(pack(value, value)), 0);
    return load<Codes>(&word);
  }
  static ADDERCTL_INLINE Bytes pack(Ints a, Ints b, Ints c, Ints d) { return vcombine_u8(pack(a, b), pack(c, d)); }
  static ADDERCTL_INLINE Shorts multiply_fraction(Shorts a, Shorts b) { return vqrdmulhq_s16(a, b); }
  static ADDERCTL_INLINE Ints even_lanes(Ints a, Ints b) { return vuzp1q_s32(a, b); }
  static ADDERCTL_INLINE Ints odd_lanes(Ints a, Ints b) { return vuzp2q_s32(a, b); }
  static ADDERCTL_INLINE Floats zip_low(Floats a, Floats b) { return vzip1q_f32(a, b); }
  static ADDERCTL_INLINE Floats zip_high(Floats a, Floats b) { return vzip2q_f32(a, b); }
};

// NEON multiplies signed by signed bytes, so x is moved down by 128 and the seed makes up for it.
struct SignedByteOp : ByteOp<Neon> {
  static constexpr Seed kSeed = Seed::kSignFlip;

  static ADDERCTL_INLINE int8x16_t input(const uint8_t* x) { return int8x16_t(ByteOp::input(x) ^ 0x80); }
  static ADDERCTL_INLINE int8x16_t weights(const uint8_t* w) { return load<int8x16_t>(w); }
};

}  // namespace
}  // namespace adderctl
