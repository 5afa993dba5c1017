#include "avx512.h"
#include "kernel_set.h"

namespace adderctl {
namespace {

struct ByteProduct : ByteOp<Avx512> {
  // In assembly because, given the intrinsic, GCC copies every accumulator on every step.
  static ADDERCTL_INLINE void step(Ints& acc, Bytes x, Bytes w, int) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(acc) : "v"(x), "v"(w));
  }
};

// |x - w| - w = x - 2 min(x, w): the accumulator starts from the window sum.
struct ByteAdder : ByteOp<Avx512> {
  using Sum = V::Words;
  static constexpr bool kWindowSums = true;

  static ADDERCTL_INLINE Ints start(const float*, const float* window_sum) {
    return V::splat(load<int32_t>(window_sum));
  }
  static ADDERCTL_INLINE void step(Ints& acc, Bytes x, Bytes w, int turn) {
    ByteProduct::step(acc, Bytes(_mm512_min_epu8(__m512i(x), __m512i(w))), Bytes(_mm512_set1_epi8(-2)), turn);
  }
  static ADDERCTL_INLINE Sum add_lanes(Sum sum, Bytes x) {
    return Sum(_mm512_dpbusd_epi32(__m512i(sum), __m512i(x), _mm512_set1_epi8(1)));
  }
};

}  // namespace

const KernelSet kAvx512Vnni = make_kernel_set<ByteAdder, ByteProduct>("avx512-vnni");

}  // namespace adderctl
