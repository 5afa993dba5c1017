// The one list of kernel sets, and the choice among them.
#include <stdlib.h>
#include <string.h>

#include "adderctl.h"
#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace adderctl {
namespace {

// Each set needs all that the ones after it need, so a processor runs a tail of the list.
#if defined(__x86_64__)
const KernelSet* const kSets[] = {&kAvx512Vnni, &kAvx512, &kAvx2, &kPortable};

int find_best_set() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved_state;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 3;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!has(saved_state, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2)) return 3;
  if (!has(saved_state, 0xe6) || !has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) return 2;
  return has(c, bit_AVX512VNNI) ? 0 : 1;
}
#elif defined(__aarch64__)
const KernelSet* const kSets[] = {&kNeonDot, &kNeon, &kPortable};

int find_best_set() {
#if defined(__APPLE__)
  int dot = 0;
  size_t size = sizeof dot;
  sysctlbyname("hw.optional.arm.FEAT_DotProd", &dot, &size, nullptr, 0);
#else
  constexpr unsigned long kHwcapAsimdDp = 1ul << 20;
  const bool dot = getauxval(AT_HWCAP) & kHwcapAsimdDp;
#endif
  return dot ? 0 : 1;
}
#else
const KernelSet* const kSets[] = {&kPortable};

int find_best_set() { return 0; }
#endif

constexpr int kSetCount = sizeof kSets / sizeof *kSets;

struct Available {
  Available() : best(find_best_set()) {
    char* end = names;
    for (int i = best; i < kSetCount; ++i) {
      if (i > best) *end++ = ' ';
      const size_t length = strlen(kSets[i]->name);
      memcpy(end, kSets[i]->name, length);
      end += length;
    }
  }
  int best;
  char names[64] = {};
};

// Set before the initialisers of a program that links the static library.
const Available kAvailable __attribute__((init_priority(101)));

}  // namespace

const KernelSet* select_kernels() {
  const char* wanted = getenv("ADDERCTL_KERNEL");
  for (int i = kAvailable.best; i < kSetCount; ++i) {
    if (!wanted || !*wanted || strcmp(wanted, kSets[i]->name) == 0) return kSets[i];
  }
  return nullptr;
}

}  // namespace adderctl

const char* adderctl_kernel() {
  const adderctl::KernelSet* kernels = adderctl::select_kernels();
  return kernels ? kernels->name : nullptr;
}

const char* adderctl_kernels() { return adderctl::kAvailable.names; }
