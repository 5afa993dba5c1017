// The two steps of a resize, on vectors of kWidth bytes. They use the compiler's generic vectors, and become the
// instructions of whichever function they are inlined into. Being integers, they agree on every processor.
#pragma once

#include "frames/taps.h"

#define ADDERCTL_FRAMES_INLINE inline __attribute__((always_inline))

namespace adderctl::frames {

constexpr int kTile = 16;  // the bytes that every processor shuffles among themselves in one instruction

template <class Element, int kWidth>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(kWidth)));
};

template <int kWidth>
struct Vectors {
  using Bytes = typename VectorOf<uint8_t, kWidth>::Type;
  using Words = typename VectorOf<uint32_t, kWidth>::Type;

  // out[i] = sum of in[tap * stride + i] * weights[tap], rounded to a byte. Each byte of a word has its own sum.
  static ADDERCTL_FRAMES_INLINE void blend(const uint8_t* in, int64_t stride, const uint32_t* weights, int count,
                                           uint8_t* out) {
    const Words half = Words{} + (1u << (kWeightBits - 1)), white = Words{} + 255;
    Words sums[4] = {half, half, half, half}, packed = {};
    for (int tap = 0; tap < count; ++tap, in += stride) {
      Words words;
      memcpy(&words, in, kWidth);
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte) sums[byte] += (words >> (8 * byte) & 255) * weights[tap];
    }
#pragma GCC unroll 4
    for (int byte = 0; byte < 4; ++byte) {
      const Words level = sums[byte] >> kWeightBits;
      packed |= (level < white ? level : white) << (8 * byte);
    }
    memcpy(out, &packed, kWidth);
  }

  // From kTile rows of kWidth bytes to kWidth rows of kTile bytes. Four rounds of zipping transpose a tile.
  static ADDERCTL_FRAMES_INLINE void transpose(const uint8_t* in, int64_t in_stride, uint8_t* out, int64_t out_stride) {
    Bytes rows[kTile], zipped[kTile];
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) memcpy(rows + i, in + i * in_stride, kWidth);
    zip_rows(rows, zipped);
    zip_rows(zipped, rows);
    zip_rows(rows, zipped);
    zip_rows(zipped, rows);
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) store_tiles(rows[i], out + i * out_stride, kTile * out_stride);
  }

 private:
  template <int... kValues>
  struct List {};
  template <int kCount, int... kValues>
  static constexpr auto count_to() {
    if constexpr (kCount == 0) {
      return List<kValues...>();
    } else {
      return count_to<kCount - 1, kCount - 1, kValues...>();
    }
  }

  // Where a byte of the result comes from, when the low or high halves of each tile of two vectors alternate.
  static constexpr int source(int byte, int half) {
    return byte % 2 * kWidth + byte / kTile * kTile + half * kTile / 2 + byte % kTile / 2;
  }

  template <int kHalf, int... kBytes>
  static ADDERCTL_FRAMES_INLINE void zip(const Bytes& a, const Bytes& b, Bytes& result, List<kBytes...>) {
#if defined(__clang__)
    result = __builtin_shufflevector(a, b, source(kBytes, kHalf)...);
#else
    result = __builtin_shuffle(a, b, Bytes{source(kBytes, kHalf)...});
#endif
  }

  static ADDERCTL_FRAMES_INLINE void zip_rows(const Bytes (&rows)[kTile], Bytes (&zipped)[kTile]) {
#pragma GCC unroll 8
    for (int i = 0; i < kTile / 2; ++i) {
      zip<0>(rows[i], rows[i + kTile / 2], zipped[2 * i], count_to<kWidth>());
      zip<1>(rows[i], rows[i + kTile / 2], zipped[2 * i + 1], count_to<kWidth>());
    }
  }

  static ADDERCTL_FRAMES_INLINE void store_tiles(const Bytes& row, uint8_t* out, int64_t stride) {
    union {
      Bytes whole;
      VectorOf<uint8_t, kTile>::Type tiles[kWidth / kTile];
    } parts = {row};
#pragma GCC unroll 4
    for (int i = 0; i < kWidth / kTile; ++i) memcpy(out + i * stride, parts.tiles + i, kTile);
  }
};

}  // namespace adderctl::frames
