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

struct Candidate {
  const KernelSet* set;
  unsigned needs;  // features
};

// Best first.
#if defined(__x86_64__)
enum Feature { kHasAvx2 = 1, kHasAvxVnni = 2, kHasAvx512 = 4, kHasVnni = 8, kHasVbmi = 16 };

const Candidate kSets[] = {{&kAvx512Vbmi, kHasAvx512 | kHasVnni | kHasVbmi},
                           {&kAvx512Vnni, kHasAvx512 | kHasVnni},
                           {&kAvx512, kHasAvx512},
#if ADDERCTL_AVX_VNNI
                           {&kAvxVnni, kHasAvxVnni},
#endif
                           {&kAvx2, kHasAvx2},
                           {&kPortable, 0}};

unsigned find_features() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved_state, features = kHasAvx2;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!has(saved_state, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, bit_AVX2)) return 0;
  if (has(saved_state, 0xe6) && has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    features |= kHasAvx512;
  if (has(c, bit_AVX512VNNI)) features |= kHasVnni;
  if (has(c, bit_AVX512VBMI)) features |= kHasVbmi;
  constexpr unsigned kBitAvxVnni = 1 << 4;
  if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && has(a, kBitAvxVnni)) features |= kHasAvxVnni;
  return features;
}
#elif defined(__aarch64__)
enum Feature { kHasDot = 1, kHasI8mm = 2 };

const Candidate kSets[] = {{&kNeonI8mm, kHasDot | kHasI8mm}, {&kNeonDot, kHasDot}, {&kNeon, 0}, {&kPortable, 0}};

unsigned find_features() {
#if defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
  };
  const bool dot = has("hw.optional.arm.FEAT_DotProd"), i8mm = has("hw.optional.arm.FEAT_I8MM");
#else
  constexpr unsigned long kHwcapAsimdDp = 1ul << 20, kHwcap2I8mm = 1ul << 13;
  const bool dot = getauxval(AT_HWCAP) & kHwcapAsimdDp, i8mm = getauxval(AT_HWCAP2) & kHwcap2I8mm;
#endif
  return (dot ? kHasDot : 0) | (i8mm ? kHasI8mm : 0);
}
#else
const Candidate kSets[] = {{&kPortable, 0}};

unsigned find_features() { return 0; }
#endif

struct Available {
  Available() {
    const unsigned features = find_features();
    for (const Candidate& candidate : kSets) {
      if (candidate.needs & ~features) continue;
      if (count) strcat(names, " ");
      strcat(names, candidate.set->name);
      sets[count++] = candidate.set;
    }
  }
  const KernelSet* sets[sizeof kSets / sizeof *kSets];
  int count = 0;
  char names[96] = {};
};

// Set before the initialisers of a program that links the static library.
const Available kAvailable __attribute__((init_priority(101)));

}  // namespace

const KernelSet* select_kernels() {
  const char* wanted = getenv("ADDERCTL_KERNEL");
  for (int i = 0; i < kAvailable.count; ++i) {
    if (!wanted || !*wanted || strcmp(wanted, kAvailable.sets[i]->name) == 0) return kAvailable.sets[i];
  }
  return nullptr;
}

}  // namespace adderctl

const char* adderctl_kernel() {
  const adderctl::KernelSet* kernels = adderctl::select_kernels();
  return kernels ? kernels->name : nullptr;
}

const char* adderctl_kernels() { return adderctl::kAvailable.names; }
