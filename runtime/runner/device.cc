#include "device.h"

// Tests build the runner with a folder that plays a device's.
#ifndef ADDERCTL_SYSFS
#define ADDERCTL_SYSFS "/sys"
#endif

namespace runner {
namespace {

// adder_runtime/devices/measurements.py interprets all these, and conditions.py reads them for the local target.
constexpr struct {
  const char* name;
  const char* file;
} kCoreFiles[] = {
    {"governor", "cpufreq/scaling_governor"},
    {"allowed_khz", "cpufreq/scaling_max_freq"},
    {"rated_khz", "cpufreq/cpuinfo_max_freq"},
};

constexpr int kMaxSensors = 32;

bool ReadNumbered(const char* stem, int number, const char* file, char (&line)[kLineBytes]) {
  char path[512];
  snprintf(path, sizeof path, "%s/%s%d/%s", ADDERCTL_SYSFS, stem, number, file);
  return FindLine(path, "", line);
}

// The firmware's flags cover heat too, but only members of the group "video" may ask for them.
void AddRaspberryPi(Report* report) {
  char line[kLineBytes];
  for (int sensor = 0; sensor < kMaxSensors; ++sensor) {
    if (!ReadNumbered("class/hwmon/hwmon", sensor, "name", line) || strcmp(line, "rpi_volt") != 0) continue;
    if (ReadNumbered("class/hwmon/hwmon", sensor, "in0_lcrit_alarm", line)) report->Add("undervoltage", line);
    if (FILE* answer = popen("vcgencmd get_throttled < /dev/null 2> /dev/null", "r")) {
      if (FindLine(answer, "throttled=", line)) report->Add("pi_throttled", line + strlen("throttled="));
      pclose(answer);
    }
  }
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

bool ReadCoreFile(int core, const char* file, char (&line)[kLineBytes]) {
  return ReadNumbered("devices/system/cpu/cpu", core, file, line);
}

void AddConditions(int core, Report* report) {
  char line[kLineBytes];
  for (const auto& [name, file] : kCoreFiles) {
    if (ReadCoreFile(core, file, line)) report->Add(name, line);
  }
  if (ReadNumbered("class/thermal/thermal_zone", 0, "temp", line)) report->Add("millidegrees", line);
  AddRaspberryPi(report);
}

}  // namespace runner
