// adderctl-runner: runs a model on a device that has no Python.
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "label.h"
#include "process.h"
#include "serve.h"

namespace runner {
namespace {

constexpr char kUsage[] = R"(usage: adderctl-runner MODEL FRAME.ppm... [OPTIONS]
         print each frame's label. A file may hold many frames, and - is standard input
       adderctl-runner MODEL --check FILE [OPTIONS]
         run the samples in FILE, compare the outputs, and print a report
       adderctl-runner MODEL [OPTIONS]
         answer requests from standard input, as adderctl sends them

  --top N              print the N likeliest labels, each with its confidence
  --threads N          default: one for each core in use
  --cores cluster|all  where cores differ, use only the fastest cluster that is large enough (the default on ARM)
  --onnxruntime FILE   default: libonnxruntime.so beside this program
  --library FILE       default: libadderctl.so beside this program
  --profile PREFIX     record a trace in a file whose name starts so)";

constexpr int kMaxThreads = 1024;
constexpr int kMaxTop = 1'000'000;

struct Options {
  Settings settings;
  const char* check;
  char** frames;
  int frame_count;
  int top;
#if defined(__aarch64__)
  bool one_cluster = true;
#else
  bool one_cluster = false;
#endif
};

const char* BesideProgram(const char* name) {
  char* path = Allocate<char>(PATH_MAX + strlen(name) + 1);
  if (readlink("/proc/self/exe", path, PATH_MAX) <= 0) Fail(kBadInput, "cannot find %s: /proc is missing", name);
  strcpy(strrchr(path, '/') + 1, name);
  return path;
}

int ParseCount(const char* option, const char* text, int most) {
  char* end;
  const long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > most) Fail(kBadInput, "%s takes 1 to %d", option, most);
  return static_cast<int>(count);
}

Options Parse(int count, char** arguments) {
  Options options = {};
  Settings& settings = options.settings;
  options.frames = Allocate<char*>(count);
  for (int i = 1; i < count; ++i) {
    if (strncmp(arguments[i], "--", 2) != 0) {
      if (settings.model) options.frames[options.frame_count++] = arguments[i];
      if (!settings.model) settings.model = arguments[i];
      continue;
    }
    const char *option = arguments[i], *value = arguments[++i];
    const auto is = [option](const char* name) { return strcmp(option, name) == 0; };
    if (is("--help")) _Exit(puts(kUsage) == EOF || fflush(stdout) != 0);
    if (!value) Fail(kBadInput, "%s", kUsage);
    if (is("--check")) {
      options.check = value;
    } else if (is("--top")) {
      options.top = ParseCount(option, value, kMaxTop);
    } else if (is("--threads")) {
      settings.threads = ParseCount(option, value, kMaxThreads);
    } else if (is("--cores")) {
      options.one_cluster = strcmp(value, "cluster") == 0;
      if (!options.one_cluster && strcmp(value, "all") != 0) Fail(kBadInput, "--cores takes cluster or all");
    } else if (is("--onnxruntime")) {
      settings.onnxruntime = value;
    } else if (is("--library")) {
      settings.library = value;
    } else if (is("--profile")) {
      settings.profile_prefix = value;
    } else {
      Fail(kBadInput, "unknown option %s\n%s", option, kUsage);
    }
  }
  const bool serving = !options.check && !options.frame_count;
  if (!settings.model || (options.check && options.frame_count) || (serving && isatty(STDIN_FILENO))) {
    Fail(kBadInput, "%s", kUsage);
  }
  if (!settings.onnxruntime) settings.onnxruntime = BesideProgram("libonnxruntime.so");
  if (!settings.library) settings.library = BesideProgram("libadderctl.so");
  return options;
}

// Of a second's worth of runs on the last inputs.
double MedianSeconds(Server* server) {
  double seconds[255];
  size_t runs = 0;
  for (const double start = Seconds(); runs == 0 || (runs < 255 && Seconds() < start + 1); ++runs) {
    seconds[runs] = server->Run();
  }
  qsort(seconds, runs, sizeof *seconds, [](const void* left, const void* right) {
    const double a = *static_cast<const double*>(left), b = *static_cast<const double*>(right);
    return (a > b) - (a < b);
  });
  return seconds[runs / 2];
}

void SelfCheck(Server* server, const char* path) {
  FILE* file = fopen(path, "rb");
  if (!file) Fail(kBadInput, "cannot open %s", path);
  const int samples = server->Serve(file, nullptr);
  fclose(file);
  if (samples == 0) Fail(kBadInput, "%s holds no samples", path);
  Report report;
  report.Add("latency_ms", 1e3 * MedianSeconds(server));
  server->Describe(&report);
  printf("self-check passed on %d samples\n%s", samples, report.text());
}

int Main(int count, char** arguments) {
  Options options = Parse(count, arguments);
  int& threads = options.settings.threads;
  const Cores cores = options.one_cluster ? PinToOneCluster(threads) : AllCores();
  // Always given: left to choose, ONNX Runtime takes half of a phone's cores, and pins its threads by itself.
  if (!threads) threads = cores.count;

  Session session = {};
  if (adderctl_error error; !session.Open(options.settings, &error)) Fail(error);
  Server server(&session, threads, cores);
  if (options.frame_count) {
    LabelFrames(&session, options.frames, options.frame_count, options.top);
  } else if (options.check) {
    SelfCheck(&server, options.check);
  } else {
    server.Serve(stdin, stdout);
  }
  _Exit(fflush(stdout) == 0 ? 0 : kBadInput);  // Like Fail, it leaves ONNX Runtime's threads to the system.
}

}  // namespace
}  // namespace runner

int main(int count, char** arguments) { return runner::Main(count, arguments); }
