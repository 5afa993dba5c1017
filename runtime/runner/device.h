// What Linux shows of the device.
#pragma once

#include <stddef.h>

#include "process.h"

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

// The first line of a file in a core's folder in sysfs.
bool ReadCoreFile(int core, const char* file, char (&line)[kLineBytes]);

// The governor and clock of `core`, the temperature, and what shows throttling, as the system words them.
void AddConditions(int core, Report* report);

}  // namespace runner
