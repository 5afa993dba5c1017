// What every part of the runner needs from its process: a way out, memory and a clock.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

namespace runner {

constexpr int kCheckFailed = 1;
constexpr int kBadInput = 2;

// _Exit, because ONNX Runtime's threads may still be using what exit() would destroy.
[[noreturn]] __attribute__((format(printf, 2, 3))) inline void Fail(int status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("adderctl-runner: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  _Exit(status);
}

template <typename T>
T* Allocate(size_t count) {
  void* memory = calloc(count ? count : 1, sizeof(T));
  if (!memory) Fail(kBadInput, "out of memory");
  return static_cast<T*>(memory);
}

inline double Seconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace runner
