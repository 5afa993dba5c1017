// The traits that the NEON sets share.
#pragma once

#include <arm_neon.h>

#include "ops.h"
#include "tables.h"

namespace adderctl {
namespace {

struct Neon : Vectors<16> {
  static constexpr int kRegisters = 32;
  static constexpr int kMaxBlocks = 4;
  static constexpr bool kOnlyModelled = true;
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

  static ADDERCTL_INLINE Bytes look_up(Bytes table, Bytes indices) { return vqtbl1q_u8(table, indices); }
  template <int kCount>
  static ADDERCTL_INLINE Bytes pick(const uint8_t* source, Bytes indices) {
    return look_up(load<Bytes>(source), indices);
  }
  static ADDERCTL_INLINE Bytes distance(Bytes a, Bytes b) { return vabdq_u8(a, b); }
};

// ShuffleLoop's way, but with registers enough for the totals, and in a fixed order like Scheduled below.
struct NeonTableLoop : TableLoopDefaults {
  using V = Neon;
  static constexpr int tile_pixels(int blocks) { return blocks <= 2 ? 4 : 2; }

  template <bool kFirst, int M, int N>
  static ADDERCTL_INLINE void step(uint8x16_t (&sums)[M * N], const uint8_t* const (&pixels)[M], size_t offset,
                                   const uint8_t* weights) {
    uint8x16_t tables[M], indices[N], entries[M * N];
    ADDERCTL_UNROLL for (int n = 0; n < N; ++n) indices[n] = vld1q_u8(weights + 16 * n);
    ADDERCTL_UNROLL for (int m = 0; m < M; ++m) tables[m] = vld1q_u8(pixels[m] + offset);
    // The longer side of the tile goes outside, so that its registers come free for the entries.
    const auto at = [](int turn) { return N > M ? turn % M * N + turn / M : turn; };
    ADDERCTL_UNROLL for (int first = 0; first < M * N; first += 4) {
      const int end = smaller(first + 4, M * N);
      ADDERCTL_UNROLL for (int turn = first; turn < end; ++turn) {
        const int i = at(turn);
        __asm__ volatile("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(entries[i]) : "w"(tables[i / N]), "w"(indices[i % N]));
        if (kFirst) sums[i] = entries[i];
      }
      if (kFirst) continue;
      ADDERCTL_UNROLL for (int turn = first; turn < end; ++turn) {
        __asm__ volatile("add %0.16b, %0.16b, %1.16b" : "+w"(sums[at(turn)]) : "w"(entries[at(turn)]));
      }
    }
  }

  template <int M, int N, class Start, class Put>
  static ADDERCTL_INLINE void run(const TableArgs& args, const uint8_t* const (&pixels)[M], Prefetcher&, Start start,
                                  Put put) {
    uint16x8_t even[M * N], odd[M * N];
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) even[i] = odd[i] = vdupq_n_u16(0);
    const uint8_t* weights = args.weights;
    const uint32_t *next = args.steps, *const last = args.steps_end;
    const size_t burst = args.burst_steps;
    size_t offset = *next;
    do {
      const uint32_t* const end = next + smaller<size_t>(burst, last - next);
      uint8x16_t sums[M * N];
      // Each offset loads a step ahead.
      step<true, M, N>(sums, pixels, offset, weights);
      while (weights += 16 * N, offset = *++next, next != end) step<false, M, N>(sums, pixels, offset, weights);
      ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
        __asm__ volatile("add %0.8h, %0.8h, %1.8h" : "+w"(even[i]) : "w"(sums[i]));
        __asm__ volatile("usra %0.8h, %1.8h, 8" : "+w"(odd[i]) : "w"(sums[i]));
      }
    } while (next != last);
    ADDERCTL_UNROLL for (int i = 0; i < M * N; ++i) {
      const uint16x8_t halves[] = {even[i] - (odd[i] << 8), odd[i]};
      ADDERCTL_UNROLL for (int part = 0; part < 4; ++part) {
        const int channel = i % N * kTableBlock + 4 * part;
        const uint32x4_t base = uint32x4_t(start(i / N, channel));
        const uint16x8_t half = halves[part / 2];
        put(i / N, channel, V::Ints(part % 2 ? vaddw_high_u16(base, half) : vaddw_u16(base, vget_low_u16(half))));
      }
    }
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
  static ADDERCTL_INLINE int8x16_t weights(const uint8_t* w) { return load<int8x16_t>(w); }
};

// A convolution's step of eight bytes, with two vectors of weights for a block.
struct WideStep : ByteOp<Neon> {
  struct Weights {
    int8x16_t first, second;
  };
  static constexpr int kDepthStep = 8;
  static constexpr int kLaneInputs = 4;
  static constexpr int kStepBytes = 8;
  static constexpr int kBlockBytes = 32;

  static ADDERCTL_INLINE Weights weights(const uint8_t* w) { return {load<int8x16_t>(w), load<int8x16_t>(w + 16)}; }
};

}  // namespace
}  // namespace adderctl
