// One model in ONNX Runtime, with our operators. Both libraries are opened at run time.
#pragma once

#include "error.h"
#include "message.h"
#include "ort_api.h"

namespace runner {

struct Settings {
  const char* model;
  const char* onnxruntime;
  const char* library;
  const char* profile_prefix;  // null: no profile
  int threads;
};

// All zeros is a closed session. A call that returns false has filled in `error`.
class Session {
 public:
  bool Open(const Settings& settings, adderctl_error* error);
  void Close();

  // The tensors' elements are used in place, by every run until the next call.
  bool SetInputs(const Tensor* tensors, size_t count, adderctl_error* error);
  bool Run(adderctl_error* error);
  // The elements stay valid until the next run.
  bool GetOutput(size_t index, Tensor* tensor, adderctl_error* error) const;
  // `text` is null where the model has no such entry, and else is for Free.
  bool GetMetadata(const char* key, char** text, adderctl_error* error) const;
  bool EndProfile(char** path, adderctl_error* error) const;
  void Free(char* text) const;

  size_t output_count() const { return outputs_.count; }

  // These describe an open session.
  const char* onnxruntime_version;
  const char* kernel;
  decltype(adderctl_fit_frame)* fit_frame;
  double load_seconds;
  double kib_before_load;

 private:
  struct Ports {
    size_t count;
    char* names[kMaxTensors];
    OrtValue* values[kMaxTensors];
  };

  bool Check(OrtStatus* status, adderctl_error* error) const;
  bool ReadNames(adderctl_error* error);
  void Release(Ports* ports) const;

  ort::SessionApi ort_;
  OrtEnv* environment_;
  OrtSessionOptions* options_;
  OrtSession* session_;
  OrtAllocator* allocator_;
  OrtMemoryInfo* memory_;
  Ports inputs_;
  Ports outputs_;
};

}  // namespace runner
