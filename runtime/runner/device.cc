#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace runner {
namespace {

// adder_runtime/devices/measurements.py interprets these, and reads the same files for the local target.
constexpr struct {
  const char* name;
  const char* path;
} kConditions[] = {
    {"governor", "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"},
    {"allowed_khz", "/sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq"},
    {"rated_khz", "/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"},
    {"millidegrees", "/sys/class/thermal/thermal_zone0/temp"},
    {"pi_throttled", "/sys/devices/platform/soc/soc:firmware/get_throttled"},
    {"pi5_throttled", "/sys/devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled"},
};

constexpr int kLineBytes = 128;

bool FindLine(const char* path, const char* prefix, char (&line)[kLineBytes]) {
  FILE* file = fopen(path, "r");
  if (!file) return false;
  bool found = false;
  while (!found && fgets(line, kLineBytes, file)) found = strncmp(line, prefix, strlen(prefix)) == 0;
  fclose(file);
  if (found) line[strcspn(line, "\n")] = '\0';
  return found;
}

}  // namespace

void Report::Add(const char* name, const char* value) {
  snprintf(text_ + size_, sizeof text_ - size_, "%s %s\n", name, value);
  size_ = strlen(text_);
}

void Report::Add(const char* name, double value) {
  char digits[32];
  snprintf(digits, sizeof digits, "%.9g", value);
  Add(name, digits);
}

double MemoryKib(const char* field) {
  char line[kLineBytes];
  return FindLine("/proc/self/status", field, line) ? strtod(line + strlen(field), nullptr) : 0;
}

void AddConditions(Report* report) {
  char line[kLineBytes];
  for (const auto& condition : kConditions) {
    if (FindLine(condition.path, "", line)) report->Add(condition.name, line);
  }
}

}  // namespace runner
