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
  static ADDERCTL_INLINE Bytes zip_low(Bytes a, Bytes b) { return vzip1q_u8(a, b); }
  static ADDERCTL_INLINE Bytes zip_high(Bytes a, Bytes b) { return vzip2q_u8(a, b); }
  static ADDERCTL_INLINE Halves zip_low(Halves a, Halves b) { return vzip1q_u16(a, b); }
  static ADDERCTL_INLINE Halves zip_high(Halves a, Halves b) { return vzip2q_u16(a, b); }
  static ADDERCTL_INLINE Bytes pack_quarters(Ints a, Ints b, Ints c, Ints d) { return pack(a, b, c, d); }

  static constexpr int table_pixels(int blocks) { return blocks == 1 ? 8 : blocks == 2 ? 6 : 4; }
  static ADDERCTL_INLINE Bytes look_up(Bytes table, Bytes indices) { return vqtbl1q_u8(table, indices); }
  template <int kCount>
  static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
    return look_up(load<Bytes>(source), indices);
  }
  static ADDERCTL_INLINE Bytes distance(Bytes a, Bytes b) { return vabdq_u8(a, b); }
  template <class Put>
  static ADDERCTL_INLINE void sum_tables(Halves low, Halves high, Put put) {
    put(0, Ints(vmovl_u16(vget_low_u16(low))));
    put(1, Ints(vmovl_high_u16(low)));
    put(2, Ints(vmovl_u16(vget_low_u16(high))));
    put(3, Ints(vmovl_high_u16(high)));
  }
};

// A step of two instructions, Op::term and Op::accumulate, in a fixed order: all loads, and then up to eight terms
// before their sums. The little cores run in order and would wait for each result; left alone, compilers spill.
template <class Op, class Base>
struct Scheduled : Base {
  static constexpr bool kOwnSchedule = true;

  template <class Acc, int M, int N>
  static ADDERCTL_INLINE bool step_tile(Acc (&acc)[M][N], const uint8_t* const (&pixels)[M], size_t& offset, size_t end,
                                        const uint8_t*& packed) {
    // Each scalar add comes just before a load, and issues in the same cycle.
    const uint8_t* sources[M];
    size_t left;
    uint8x16_t x[M], w[kPanelBlocks], terms[M * N];
    ADDERCTL_UNROLL for (int i = 0; i < M || i < N; ++i) {
      if (i < M) __asm__ volatile("add %0, %1, %2" : "=r"(sources[i]) : "r"(pixels[i]), "r"(offset));
      if (i == 0) __asm__ volatile("ldr %q0, [%1]" : "=w"(w[0]) : "r"(packed));
      if (i == 1 && i < N) __asm__ volatile("ldr %q0, [%1, 16]" : "=w"(w[1]) : "r"(packed));
      if (i == 2 && i < N) __asm__ volatile("ldr %q0, [%1, 32]" : "=w"(w[2]) : "r"(packed));
      if (i == 3 && i < N) __asm__ volatile("ldr %q0, [%1, 48]" : "=w"(w[3]) : "r"(packed));
    }
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) {
      if (m == 0) __asm__ volatile("add %0, %0, 4" : "+r"(offset));
      if (m == smaller(1, M - 1)) __asm__ volatile("add %0, %0, %1" : "+r"(packed) : "I"(16 * N));
      if (m == smaller(2, M - 1)) __asm__ volatile("sub %0, %1, %2" : "=r"(left) : "r"(end), "r"(offset));
      __asm__ volatile("ld1r {%0.4s}, [%1]" : "=w"(x[m]) : "r"(sources[m]));
    }
    constexpr int kBatch = N == 3 ? 6 : 8;
    ADDERCTL_UNROLL for (int first = 0; first < M * N; first += kBatch) {
      const int last = smaller(first + kBatch, M * N);
      ADDERCTL_UNROLL for (int i = first; i < last; ++i) terms[i] = Op::term(x[i / N], w[i % N]);
      ADDERCTL_UNROLL for (int i = first; i < last; ++i) Op::accumulate(acc[i / N][i % N], terms[i]);
    }
    return left;
  }
};

template <class Op>
struct ScheduledBytes : Scheduled<Op, ByteOp<Neon>> {
  static constexpr Correction kCorrection = Correction::kLessMagnitude;

  static ADDERCTL_INLINE uint8x16_t term(uint8x16_t x, uint8x16_t w) {
    __asm__ volatile("uabd %0.16b, %1.16b, %2.16b" : "=w"(x) : "w"(x), "w"(w));
    return x;
  }
};

// A plain add is quicker here than a multiply-add, so the factor of -2 waits until the end.
struct NeonFloatAdder : Scheduled<NeonFloatAdder, FloatAdder<Neon>> {
  static ADDERCTL_INLINE Floats start(const float*, const float*) { return Floats{}; }
  static ADDERCTL_INLINE uint8x16_t term(uint8x16_t x, uint8x16_t w) {
    __asm__ volatile("fmin %0.4s, %1.4s, %2.4s" : "=w"(x) : "w"(x), "w"(w));
    return x;
  }
  static ADDERCTL_INLINE void accumulate(Floats& acc, uint8x16_t term) {
    __asm__ volatile("fadd %0.4s, %0.4s, %1.4s" : "+w"(acc) : "w"(term));
  }
  static ADDERCTL_INLINE Floats finish(Floats acc, const float* corrections, const float*) {
    return V::fma(acc, V::splat(-2.f), load<Floats>(corrections));
  }
};

// NEON multiplies signed by signed bytes, so x is moved down by 128 and the correction makes up for it.
struct SignedByteOp : ByteOp<Neon> {
  static constexpr Correction kCorrection = Correction::kSignFlip;

  static ADDERCTL_INLINE int8x16_t operand(Bytes x) { return int8x16_t(x ^ 0x80); }
  static ADDERCTL_INLINE int8x16_t input(const uint8_t* x) { return operand(ByteOp::input(x)); }
  static ADDERCTL_INLINE int8x16_t weights(const uint8_t* w) { return load<int8x16_t>(w); }
};

}  // namespace
}  // namespace adderctl
