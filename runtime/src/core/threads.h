#pragma once

#include "core/support.h"

namespace adderctl {

constexpr Error kPoolFailed = "the host's thread pool failed";

// The host's threads: run calls work(context, i) for each i below `count`, in any order, and waits.
struct Threads {
  bool (*run)(const Threads&, size_t count, void (*work)(void* context, size_t i), void* context);
  const void* host;
  int64_t most;

  // Calls task(i) for each i below `count`, and at least once.
  template <class Task>
  Error each(int64_t count, Task task) const {
    if (count <= 1) return task(0), nullptr;
    const auto call = [](void* erased, size_t index) { (*static_cast<Task*>(erased))(index); };
    return run(*this, count, call, &task) ? nullptr : kPoolFailed;
  }

  // Calls work(first, end) over equal shares of `items`, each of which reads `item_values` values.
  template <class Work>
  Error share(int64_t items, int64_t item_values, Work work) const {
    constexpr int64_t kTaskValues = 128 << 10;
    const int64_t tasks = greater(1, lesser(lesser(most, items), product(items, item_values) / kTaskValues));
    return each(tasks, [&](int64_t index) { work(items * index / tasks, items * (index + 1) / tasks); });
  }
};

}  // namespace adderctl
