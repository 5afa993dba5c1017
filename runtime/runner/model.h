// One model in ONNX Runtime, with our operators. It lives as long as the process, and any error ends both.
#pragma once

#include "device.h"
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

class Model {
 public:
  explicit Model(const Settings& settings);

  // Takes over the message's tensors.
  void SetInputs(Message* inputs);
  // Returns the seconds that it took.
  double Run();
  // The tensors stay valid until the next run.
  void GetOutputs(Message* outputs) const;
  // Returns the path of the trace.
  const char* EndProfile() const;
  void Describe(Report* report) const;

 private:
  struct Ports {
    size_t count;
    char* names[kMaxTensors];
    OrtValue* values[kMaxTensors];
  };

  void Check(OrtStatus* status) const;
  void ReadNames();
  void Release(Ports* ports) const;

  ort::SessionApi ort_;
  OrtSession* session_ = nullptr;
  OrtAllocator* allocator_ = nullptr;
  OrtMemoryInfo* memory_ = nullptr;
  Ports inputs_ = {};
  Ports outputs_ = {};
  Message input_data_ = {};
  const char* version_;
  const char* kernel_;
  int threads_;
  double kib_before_load_;
  double load_seconds_;
};

}  // namespace runner
