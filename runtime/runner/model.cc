#include "model.h"

#include <dlfcn.h>

#include "process.h"

namespace runner {
namespace {

template <typename Function>
Function* Find(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_NOW);
  void* address = handle ? dlsym(handle, symbol) : nullptr;
  if (!address) Fail(kBadInput, "cannot load a library: %s", dlerror());
  return reinterpret_cast<Function*>(address);
}

}  // namespace

Model::Model(const Settings& settings) : threads_(settings.threads) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);  // Official builds otherwise report to Microsoft.
  const ort::ApiBase* base = Find<const ort::ApiBase*()>(settings.onnxruntime, "OrtGetApiBase")();
  version_ = base->GetVersionString();
  ort_.table = base->GetApi(ort::kApiVersion);
  if (!ort_.table) Fail(kBadInput, "ONNX Runtime %s is too old: 1.17 or later is needed", version_);

  kernel_ = Find<const char*()>(settings.library, "adderctl_kernel")();
  if (!kernel_) {
    const char* kernels = Find<const char*()>(settings.library, "adderctl_kernels")();
    Fail(kBadInput, "ADDERCTL_KERNEL names none of the kernels that this processor runs: %s", kernels);
  }

  OrtEnv* environment;
  OrtSessionOptions* options;
  Check(ort_.CreateEnv(ort::kLogFatalOnly, "adderctl", &environment));
  Check(ort_.CreateSessionOptions(&options));
  Check(ort_.SetIntraOpNumThreads(options, settings.threads));
  if (settings.profile_prefix) Check(ort_.EnableProfiling(options, settings.profile_prefix));
  using Register = OrtStatus*(OrtSessionOptions*, const ort::ApiBase*);
  Check(Find<Register>(settings.library, "adderctl_register_ops")(options, base));

  kib_before_load_ = MemoryKib("VmRSS:");
  const double start = Seconds();
  Check(ort_.CreateSession(environment, settings.model, options, &session_));
  load_seconds_ = Seconds() - start;

  Check(ort_.GetAllocatorWithDefaultOptions(&allocator_));
  Check(ort_.CreateCpuMemoryInfo(ort::kDeviceAllocator, ort::kDefaultMemory, &memory_));
  ReadNames();
}

void Model::SetInputs(Message* inputs) {
  if (inputs->count != inputs_.count) {
    Fail(kBadInput, "the model takes %zu inputs, not %u", inputs_.count, inputs->count);
  }
  Release(&outputs_);  // An output may be a view of an input.
  Release(&inputs_);
  FreeMessage(&input_data_);
  input_data_ = *inputs;
  inputs->count = 0;
  for (size_t i = 0; i < inputs_.count; ++i) {
    const Tensor& tensor = input_data_.tensors[i];
    Check(ort_.CreateTensorWithDataAsOrtValue(memory_, tensor.data, tensor.bytes, tensor.dims, tensor.rank,
                                              static_cast<ort::ElementType>(tensor.type), &inputs_.values[i]));
  }
}

double Model::Run() {
  if (input_data_.count != inputs_.count) Fail(kBadInput, "a run was asked for before any inputs");
  const double start = Seconds();
  Release(&outputs_);
  Check(ort_.Run(session_, nullptr, inputs_.names, inputs_.values, inputs_.count, outputs_.names, outputs_.count,
                 outputs_.values));
  return Seconds() - start;
}

void Model::GetOutputs(Message* outputs) const {
  if (!outputs_.values[0]) Fail(kBadInput, "outputs were asked for before a run");
  for (outputs->count = 0; outputs->count < outputs_.count; ++outputs->count) {
    OrtValue* value = outputs_.values[outputs->count];
    Tensor* tensor = &outputs->tensors[outputs->count];
    OrtTensorTypeAndShapeInfo* shape;
    ort::ElementType type;
    size_t rank;
    Check(ort_.GetTensorTypeAndShape(value, &shape));
    Check(ort_.GetTensorElementType(shape, &type));
    Check(ort_.GetDimensionsCount(shape, &rank));
    if (rank > kMaxRank) Fail(kBadInput, "an output has more than %u dimensions", kMaxRank);
    Check(ort_.GetDimensions(shape, tensor->dims, rank));
    ort_.ReleaseTensorTypeAndShapeInfo(shape);
    tensor->type = type;
    tensor->rank = static_cast<uint32_t>(rank);
    if (const char* problem = SetByteCount(tensor)) Fail(kBadInput, "cannot send the outputs: %s", problem);
    Check(ort_.GetTensorMutableData(value, &tensor->data));
  }
}

const char* Model::EndProfile() const {
  char* path;
  Check(ort_.SessionEndProfiling(session_, allocator_, &path));
  return path;
}

void Model::Describe(Report* report) const {
  report->Add("kernel", kernel_);
  report->Add("onnxruntime", version_);
  report->Add("threads", threads_);
  report->Add("load_ms", 1e3 * load_seconds_);
  report->Add("before_load_kib", kib_before_load_);
  report->Add("peak_kib", MemoryKib("VmHWM:"));
  AddConditions(report);
}

void Model::Check(OrtStatus* status) const {
  if (status) Fail(kBadInput, "ONNX Runtime: %s", ort_.GetErrorMessage(status));
}

void Model::ReadNames() {
  Check(ort_.SessionGetInputCount(session_, &inputs_.count));
  Check(ort_.SessionGetOutputCount(session_, &outputs_.count));
  if (inputs_.count > kMaxTensors || outputs_.count > kMaxTensors) {
    Fail(kBadInput, "the model has more than %u inputs or outputs", kMaxTensors);
  }
  for (size_t i = 0; i < inputs_.count; ++i) {
    Check(ort_.SessionGetInputName(session_, i, allocator_, &inputs_.names[i]));
  }
  for (size_t i = 0; i < outputs_.count; ++i) {
    Check(ort_.SessionGetOutputName(session_, i, allocator_, &outputs_.names[i]));
  }
}

void Model::Release(Ports* ports) const {
  for (size_t i = 0; i < ports->count; ++i) {
    if (ports->values[i]) ort_.ReleaseValue(ports->values[i]);
    ports->values[i] = nullptr;
  }
}

}  // namespace runner
