// Billions of (x, w) pairs a second for each kernel's step, on registers alone. Built once for each instruction set,
// with that set's source file as ISA.
#include <stdio.h>
#include <time.h>

#include ISA

namespace adderctl {
namespace {

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

// The compiler must assume that the value has changed, and keep it in vector registers.
template <class V, class T>
ADDERCTL_INLINE void disturb(T& value) {
  typename V::Ints parts[sizeof(T) / V::kBytes];
  memcpy(parts, &value, sizeof value);
#if defined(__aarch64__)
  ADDERCTL_UNROLL for (auto& part : parts) __asm__ volatile("" : "+w"(part));
#else
  ADDERCTL_UNROLL for (auto& part : parts) __asm__ volatile("" : "+v"(part));
#endif
  memcpy(static_cast<void*>(&value), parts, sizeof value);
}

template <class Op>
void measure(const char* name) {
  using V = typename Op::V;
  using Acc = decltype(Op::start(nullptr, nullptr));
  constexpr int kAccumulators = (V::kRegisters == 32 ? 20 : 10) * V::kBytes / sizeof(Acc), kRounds = 200'000;
  static const float zeros[64] = {};
  double best = 1e9;
  for (int trial = 0; trial < 20; ++trial) {
    Acc acc[kAccumulators];
    ADDERCTL_UNROLL for (Acc& one : acc) one = Op::start(zeros, zeros);
    auto x = Op::input(reinterpret_cast<const uint8_t*>(zeros));
    auto w = Op::weights(reinterpret_cast<const uint8_t*>(zeros));
    disturb<V>(w);
    const double start = now();
    for (int round = 0; round < kRounds; ++round) {
      ADDERCTL_UNROLL for (int i = 0; i < kAccumulators; ++i) {
        disturb<V>(x);
        Op::step(acc[i], x, w, i);
        disturb<V>(acc[i]);
      }
    }
    best = smaller(best, now() - start);
  }
  printf("%s\t%.0f\n", name, 1e-9 * kRounds * kAccumulators * V::kLanes * Op::kDepthStep / best);
}

}  // namespace
}  // namespace adderctl

int main() {
  using namespace adderctl;
  measure<FloatProduct<ByteAdder::V, false>>("float conv");
  measure<FloatAdder<ByteAdder::V>>("float adder");
  measure<ByteProduct>("int8 conv");
  measure<ByteAdder>("int8 adder");
  measure<Gradient<ByteAdder::V, false>>("input gradient");
}
