#include "serve.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "process.h"

namespace runner {
namespace {

void Reply(FILE* replies, const Message& message) {
  if (replies && !WriteMessage(replies, message)) Fail(kBadInput, "cannot write a reply");
}

void ReplyVector(FILE* replies, Kind kind, ElementType type, void* data, size_t count) {
  Message reply = {kind, 0, 1, {{type, 1, {static_cast<int64_t>(count)}, data, 0}}};
  if (const char* problem = SetByteCount(reply.tensors)) Fail(kBadInput, "cannot reply: %s", problem);
  Reply(replies, reply);
}

template <typename Timed>
void ReplyTimes(FILE* replies, const Message& request, Timed timed) {
  double* seconds = Allocate<double>(request.number);
  for (uint32_t run = 0; run < request.number; ++run) seconds[run] = timed();
  ReplyVector(replies, request.kind, kDouble, seconds, request.number);
  free(seconds);
}

void ReplyProfile(FILE* replies, const char* path) {
  FILE* file = fopen(path, "rb");
  if (!file) Fail(kBadInput, "no profile was recorded: start with --profile and a folder that can be written");
  unlink(path);
  fseek(file, 0, SEEK_END);
  const size_t size = static_cast<size_t>(ftell(file));
  fseek(file, 0, SEEK_SET);
  char* text = Allocate<char>(size);
  ReplyVector(replies, Kind::kProfile, kUint8, text, fread(text, 1, size, file));
  free(text);
  fclose(file);
}

// Floats: the norm of the difference over the norm of what was expected. Anything else must be equal.
double RelativeError(const Tensor& actual, const Tensor& expected) {
  if (actual.type != expected.type || actual.bytes != expected.bytes) return INFINITY;
  if (actual.bytes == 0 || memcmp(actual.data, expected.data, actual.bytes) == 0) return 0;
  if (actual.type != kFloat) return INFINITY;
  double difference = 0, norm = 0;
  for (size_t i = 0; i < actual.bytes / sizeof(float); ++i) {
    const double got = static_cast<const float*>(actual.data)[i], wanted = static_cast<const float*>(expected.data)[i];
    difference += (got - wanted) * (got - wanted);
    norm += wanted * wanted;
  }
  return difference == 0 ? 0 : sqrt(difference / norm);
}

void Expect(const Message& outputs, const Message& expected) {
  if (outputs.count != expected.count) {
    Fail(kCheckFailed, "self-check failed: the model has %u outputs, not %u", outputs.count, expected.count);
  }
  for (uint32_t i = 0; i < outputs.count; ++i) {
    const double error = RelativeError(outputs.tensors[i], expected.tensors[i]);
    if (!(error <= 1e-6 * expected.number)) {
      Fail(kCheckFailed, "self-check failed: output %u is off by %.3g%%", i, 100 * error);
    }
  }
}

bool AtEnd(FILE* stream) { return ungetc(fgetc(stream), stream) == EOF; }

}  // namespace

int Server::Serve(FILE* requests, FILE* replies) {
  int expectations = 0;
  while (!AtEnd(requests)) {
    Message request, outputs = {Kind::kOutputs, 0, 0, {}};
    if (const char* problem = ReadMessage(requests, &request)) Fail(kBadInput, "cannot read the input: %s", problem);
    switch (request.kind) {
      case Kind::kInputs:
        if (!session_->SetInputs(request.tensors, request.count, &error_)) Fail(error_);
        FreeMessage(&inputs_);
        inputs_ = request;
        request.count = 0;
        break;
      case Kind::kRun:
        ReplyTimes(replies, request, [&] { return Run(); });
        break;
      case Kind::kFrame:
        ReplyTimes(replies, request, [&] { return Classify(request); });
        break;
      case Kind::kOutputs:
        GetOutputs(&outputs);
        Reply(replies, outputs);
        break;
      case Kind::kExpect:
        GetOutputs(&outputs);
        Expect(outputs, request);
        ++expectations;
        break;
      case Kind::kReport: {
        Report report;
        Describe(&report);
        ReplyVector(replies, Kind::kReport, kUint8, report.text(), report.size());
        break;
      }
      case Kind::kProfile: {
        char* path;
        if (!session_->EndProfile(&path, &error_)) Fail(error_);
        ReplyProfile(replies, path);
        break;
      }
    }
    FreeMessage(&request);
  }
  return expectations;
}

double Server::Run() {
  const double start = Seconds();
  if (!session_->Run(&error_)) Fail(error_);
  return Seconds() - start;
}

double Server::Classify(const Message& request) {
  const Tensor& pixels = request.tensors[0];
  if (request.count != 1 || pixels.type != kUint8 || pixels.rank != 3 || pixels.bytes == 0) {
    Fail(kBadInput, "a frame is one tensor of height x width x channels bytes");
  }
  if (!classifier_.classes() && !classifier_.Open(session_, &error_)) Fail(error_);
  const auto side = [&](int axis) { return static_cast<int32_t>(pixels.dims[axis]); };
  const adderctl_frame frame = {static_cast<const uint8_t*>(pixels.data), side(1), side(0), side(2), 0, 0};
  adderctl_guess guess;
  const double start = Seconds();
  if (classifier_.Classify(frame, &guess, 1, &error_) < 0) Fail(error_);
  return Seconds() - start;
}

void Server::GetOutputs(Message* outputs) {
  for (outputs->count = 0; outputs->count < session_->output_count(); ++outputs->count) {
    if (!session_->GetOutput(outputs->count, &outputs->tensors[outputs->count], &error_)) Fail(error_);
  }
}

void Server::Describe(Report* report) const {
  report->Add("kernel", session_->kernel);
  report->Add("onnxruntime", session_->onnxruntime_version);
  report->Add("threads", threads_);
  if (*cores_.name) report->Add("cores", cores_.name);
  report->Add("load_ms", 1e3 * session_->load_seconds);
  report->Add("before_load_kib", session_->kib_before_load);
  report->Add("peak_kib", MemoryKib("VmHWM:"));
  AddConditions(cores_.first, report);
}

}  // namespace runner
