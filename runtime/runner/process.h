// What every part of the runner needs from its process: a way out, memory, a clock and its status.
#pragma once

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "adderctl_classifier.h"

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

[[noreturn]] inline void Fail(const adderctl_error& error) { Fail(kBadInput, "%s", error.message); }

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

constexpr int kLineBytes = 128;

inline bool FindLine(FILE* file, const char* prefix, char (&line)[kLineBytes]) {
  bool found = false;
  while (!found && fgets(line, kLineBytes, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
  if (found) line[strcspn(line, "\n")] = '\0';
  return found;
}

inline bool FindLine(const char* path, const char* prefix, char (&line)[kLineBytes]) {
  FILE* file = fopen(path, "r");
  const bool found = file && FindLine(file, prefix, line);
  if (file) fclose(file);
  return found;
}

// A figure in KiB from /proc/self/status, such as "VmHWM:", or 0.
inline double MemoryKib(const char* field) {
  char line[kLineBytes];
  return FindLine("/proc/self/status", field, line) ? strtod(line + strlen(field), nullptr) : 0;
}

}  // namespace runner
