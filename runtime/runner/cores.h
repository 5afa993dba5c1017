// A phone has clusters of fast and slow cores. Left to the scheduler, two runs of one model can land on different ones.
#pragma once

namespace runner {

struct Cores {
  int count;
  int first;       // the one whose clock and governor are reported
  char name[256];  // empty where all cores are alike
};

// All that this process may run on.
Cores AllCores();

// Keeps this process, and the threads that it starts, on the fastest cluster that has `threads` cores.
// With no such cluster, it changes nothing.
Cores PinToOneCluster(int threads);

}  // namespace runner
