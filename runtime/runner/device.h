// What Linux shows of the device and of this process.
#pragma once

#include <stddef.h>

namespace runner {

// Lines of "name value", for the values that exist.
class Report {
 public:
  void Add(const char* name, const char* value);
  void Add(const char* name, double value);
  char* text() { return text_; }
  size_t size() const { return size_; }

 private:
  char text_[2048] = {};
  size_t size_ = 0;
};

// A figure in KiB from /proc/self/status, such as "VmHWM:", or 0.
double MemoryKib(const char* field);

// The governor, the temperature and what shows throttling, as the kernel words them.
void AddConditions(Report* report);

}  // namespace runner
