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

void ReplyTimes(FILE* replies, Model* model, uint32_t runs) {
  double* seconds = Allocate<double>(runs);
  for (uint32_t run = 0; run < runs; ++run) seconds[run] = model->Run();
  ReplyVector(replies, Kind::kRun, kDouble, seconds, runs);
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

int Serve(Model* model, FILE* requests, FILE* replies) {
  int expectations = 0;
  while (!AtEnd(requests)) {
    Message request, outputs = {Kind::kOutputs, 0, 0, {}};
    if (const char* problem = ReadMessage(requests, &request)) Fail(kBadInput, "cannot read the input: %s", problem);
    switch (request.kind) {
      case Kind::kInputs:
        model->SetInputs(&request);
        break;
      case Kind::kRun:
        ReplyTimes(replies, model, request.number);
        break;
      case Kind::kOutputs:
        model->GetOutputs(&outputs);
        Reply(replies, outputs);
        break;
      case Kind::kExpect:
        model->GetOutputs(&outputs);
        Expect(outputs, request);
        ++expectations;
        break;
      case Kind::kReport: {
        Report report;
        model->Describe(&report);
        ReplyVector(replies, Kind::kReport, kUint8, report.text(), report.size());
        break;
      }
      case Kind::kProfile:
        ReplyProfile(replies, model->EndProfile());
        break;
    }
    FreeMessage(&request);
  }
  return expectations;
}

}  // namespace runner
