#include "cores.h"

#include <sched.h>
#include <string.h>

#include "device.h"
#include "process.h"

namespace runner {
namespace {

constexpr int kMaxCores = 64;  // no device with clusters has more

long CoreNumber(int core, const char* file) {
  char line[kLineBytes];
  return ReadCoreFile(core, file, line) ? strtol(line, nullptr, 10) : 0;
}

// The scheduler's own rating where the kernel shows it, and else the highest clock.
long Speed(int core) {
  const long capacity = CoreNumber(core, "cpu_capacity");
  return capacity ? capacity : CoreNumber(core, "cpufreq/cpuinfo_max_freq");
}

// The fastest cluster that is slower than `*speed`, which becomes its own. Returns its size.
int NextCluster(const cpu_set_t& allowed, long* speed, cpu_set_t* cluster) {
  long found = -1;
  int size = 0;
  for (int core = 0; core < kMaxCores; ++core) {
    const long own = CPU_ISSET(core, &allowed) ? Speed(core) : *speed;
    if (own >= *speed || own < found) continue;
    if (own > found) {
      CPU_ZERO(cluster);
      found = own;
      size = 0;
    }
    CPU_SET(core, cluster);
    ++size;
  }
  *speed = found;
  return size;
}

Cores Describe(const cpu_set_t& set) {
  Cores cores = {};
  for (int core = CPU_SETSIZE - 1; core >= 0; --core) {
    if (CPU_ISSET(core, &set)) cores.first = core, ++cores.count;
  }
  return cores;
}

template <typename... Values>
void Append(Cores* cores, const char* format, Values... values) {
  const size_t used = strlen(cores->name);
  snprintf(cores->name + used, sizeof cores->name - used, format, values...);
}

}  // namespace

Cores AllCores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? Describe(allowed) : Cores{1, 0, {}};
}

Cores PinToOneCluster(int threads) {
  Cores all = AllCores();
  cpu_set_t allowed, cluster;
  if (all.count > kMaxCores || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return all;
  long speed = __LONG_MAX__;
  for (int rank = 1; const int size = NextCluster(allowed, &speed, &cluster); ++rank) {
    if (size == all.count) return all;
    if (size < threads || sched_setaffinity(0, sizeof cluster, &cluster) != 0) continue;
    Cores pinned = Describe(cluster);
    Append(&pinned, "cluster %d by speed:", rank);
    for (int core = 0; core < kMaxCores; ++core) {
      if (CPU_ISSET(core, &cluster)) Append(&pinned, " cpu%d", core);
    }
    if (const long khz = CoreNumber(pinned.first, "cpufreq/cpuinfo_max_freq")) {
      Append(&pinned, ", up to %.2f GHz", 1e-6 * static_cast<double>(khz));
    }
    return pinned;
  }
  Append(&all, "not pinned, since no cluster has %d cores", threads);
  return all;
}

}  // namespace runner
