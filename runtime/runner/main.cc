// adderctl-runner: runs a model on a device that has no Python.
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "process.h"
#include "serve.h"

namespace runner {
namespace {

constexpr char kUsage[] = R"(usage: adderctl-runner MODEL [OPTIONS]
  --check FILE        run the samples in FILE, compare the outputs, and print a report
                      (without it: answer requests from standard input, as adderctl sends them)
  --threads N         default: one per core
  --onnxruntime FILE  default: libonnxruntime.so beside this program
  --library FILE      default: libadderctl.so beside this program
  --profile PREFIX    record a trace in a file whose name starts so)";

constexpr int kMaxThreads = 1024;

const char* BesideProgram(const char* name) {
  char* path = Allocate<char>(PATH_MAX + strlen(name) + 1);
  if (readlink("/proc/self/exe", path, PATH_MAX) <= 0) Fail(kBadInput, "cannot find %s: /proc is missing", name);
  strcpy(strrchr(path, '/') + 1, name);
  return path;
}

int ParseThreads(const char* text) {
  char* end;
  const long threads = strtol(text, &end, 10);
  if (*end || threads < 1 || threads > kMaxThreads) Fail(kBadInput, "--threads takes 1 to %d", kMaxThreads);
  return static_cast<int>(threads);
}

// Of a second's worth of runs on the last inputs.
double MedianSeconds(Model* model) {
  double seconds[255];
  size_t runs = 0;
  for (const double start = Seconds(); runs == 0 || (runs < 255 && Seconds() < start + 1); ++runs) {
    seconds[runs] = model->Run();
  }
  qsort(seconds, runs, sizeof *seconds, [](const void* left, const void* right) {
    const double a = *static_cast<const double*>(left), b = *static_cast<const double*>(right);
    return (a > b) - (a < b);
  });
  return seconds[runs / 2];
}

void SelfCheck(Model* model, const char* path) {
  FILE* file = fopen(path, "rb");
  if (!file) Fail(kBadInput, "cannot open %s", path);
  const int samples = Serve(model, file, nullptr);
  fclose(file);
  if (samples == 0) Fail(kBadInput, "%s holds no samples", path);
  Report report;
  report.Add("latency_ms", 1e3 * MedianSeconds(model));
  model->Describe(&report);
  printf("self-check passed on %d samples\n%s", samples, report.text());
}

int Main(int count, char** arguments) {
  if (count == 2 && strcmp(arguments[1], "--help") == 0) return puts(kUsage) == EOF;
  if (count < 2 || count % 2 != 0) Fail(kBadInput, "%s", kUsage);
  Settings settings = {arguments[1], nullptr, nullptr, nullptr, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))};
  const char* check = nullptr;
  for (int i = 2; i < count; i += 2) {
    const char *option = arguments[i], *value = arguments[i + 1];
    if (strcmp(option, "--check") == 0) {
      check = value;
    } else if (strcmp(option, "--threads") == 0) {
      settings.threads = ParseThreads(value);
    } else if (strcmp(option, "--onnxruntime") == 0) {
      settings.onnxruntime = value;
    } else if (strcmp(option, "--library") == 0) {
      settings.library = value;
    } else if (strcmp(option, "--profile") == 0) {
      settings.profile_prefix = value;
    } else {
      Fail(kBadInput, "unknown option %s\n%s", option, kUsage);
    }
  }
  if (!check && isatty(STDIN_FILENO)) Fail(kBadInput, "%s", kUsage);
  if (!settings.onnxruntime) settings.onnxruntime = BesideProgram("libonnxruntime.so");
  if (!settings.library) settings.library = BesideProgram("libadderctl.so");

  Model model(settings);
  if (check) {
    SelfCheck(&model, check);
  } else {
    Serve(&model, stdin, stdout);
  }
  _Exit(fflush(stdout) == 0 ? 0 : kBadInput);  // Like Fail, it leaves ONNX Runtime's threads to the system.
}

}  // namespace
}  // namespace runner

int main(int count, char** arguments) { return runner::Main(count, arguments); }
