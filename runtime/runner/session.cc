#include "session.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "process.h"

namespace runner {
namespace {

template <typename Function>
bool Find(const char* library, const char* symbol, Function** function, adderctl_error* error) {
  void* handle = dlopen(library, RTLD_NOW);
  *function = reinterpret_cast<Function*>(handle ? dlsym(handle, symbol) : nullptr);
  return *function || Refuse(error, "cannot load a library: %s", dlerror());
}

}  // namespace

bool Session::Open(const Settings& settings, adderctl_error* error) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);  // Official builds otherwise report to Microsoft.
  const ort::ApiBase* (*get_base)();
  OrtStatus* (*register_ops)(OrtSessionOptions*, const ort::ApiBase*);
  const char* (*get_kernel)(), *(*get_kernels)();
  if (!Find(settings.onnxruntime, "OrtGetApiBase", &get_base, error) ||
      !Find(settings.library, "adderctl_register_ops", &register_ops, error) ||
      !Find(settings.library, "adderctl_kernel", &get_kernel, error) ||
      !Find(settings.library, "adderctl_kernels", &get_kernels, error) ||
      !Find(settings.library, "adderctl_fit_frame", &fit_frame, error)) {
    return false;
  }
  const ort::ApiBase* base = get_base();
  onnxruntime_version = base->GetVersionString();
  ort_.table = base->GetApi(ort::kApiVersion);
  if (!ort_.table) return Refuse(error, "ONNX Runtime %s is too old: 1.17 or later is needed", onnxruntime_version);
  kernel = get_kernel();
  if (!kernel) {
    return Refuse(error, "ADDERCTL_KERNEL names none of the kernels that this processor runs: %s", get_kernels());
  }

  if (!Check(ort_.CreateEnv(ort::kLogFatalOnly, "adderctl", &environment_), error) ||
      !Check(ort_.CreateSessionOptions(&options_), error) ||
      !Check(ort_.SetIntraOpNumThreads(options_, settings.threads), error) ||
      (settings.profile_prefix && !Check(ort_.EnableProfiling(options_, settings.profile_prefix), error)) ||
      !Check(register_ops(options_, base), error)) {
    return false;
  }
  kib_before_load = MemoryKib("VmRSS:");
  const double start = Seconds();
  if (!Check(ort_.CreateSession(environment_, settings.model, options_, &session_), error)) return false;
  load_seconds = Seconds() - start;

  return Check(ort_.GetAllocatorWithDefaultOptions(&allocator_), error) &&
         Check(ort_.CreateCpuMemoryInfo(ort::kDeviceAllocator, ort::kDefaultMemory, &memory_), error) &&
         ReadNames(error);
}

void Session::Close() {
  Ports* const both[] = {&outputs_, &inputs_};
  for (Ports* ports : both) {
    Release(ports);
    for (char* name : ports->names) Free(name);
  }
  if (memory_) ort_.ReleaseMemoryInfo(memory_);
  if (session_) ort_.ReleaseSession(session_);
  if (options_) ort_.ReleaseSessionOptions(options_);
  if (environment_) ort_.ReleaseEnv(environment_);
  *this = {};
}

bool Session::SetInputs(const Tensor* tensors, size_t count, adderctl_error* error) {
  if (count != inputs_.count) return Refuse(error, "the model takes %zu inputs, not %zu", inputs_.count, count);
  Release(&outputs_);  // An output may be a view of an input.
  Release(&inputs_);
  for (size_t i = 0; i < count; ++i) {
    const Tensor& tensor = tensors[i];
    const auto type = static_cast<ort::ElementType>(tensor.type);
    if (!Check(ort_.CreateTensorWithDataAsOrtValue(memory_, tensor.data, tensor.bytes, tensor.dims, tensor.rank, type,
                                                   &inputs_.values[i]),
               error)) {
      return false;
    }
  }
  return true;
}

bool Session::Run(adderctl_error* error) {
  if (inputs_.count && !inputs_.values[0]) return Refuse(error, "a run was asked for before any inputs");
  Release(&outputs_);
  return Check(ort_.Run(session_, nullptr, inputs_.names, inputs_.values, inputs_.count, outputs_.names, outputs_.count,
                        outputs_.values),
               error);
}

bool Session::GetOutput(size_t index, Tensor* tensor, adderctl_error* error) const {
  OrtValue* value = outputs_.values[index];
  if (!value) return Refuse(error, "outputs were asked for before a run");
  OrtTensorTypeAndShapeInfo* shape;
  if (!Check(ort_.GetTensorTypeAndShape(value, &shape), error)) return false;
  ort::ElementType type;
  size_t rank;
  const bool described = Check(ort_.GetTensorElementType(shape, &type), error) &&
                         Check(ort_.GetDimensionsCount(shape, &rank), error) &&
                         (rank <= kMaxRank || Refuse(error, "an output has more than %u dimensions", kMaxRank)) &&
                         Check(ort_.GetDimensions(shape, tensor->dims, rank), error);
  ort_.ReleaseTensorTypeAndShapeInfo(shape);
  if (!described) return false;
  tensor->type = type;
  tensor->rank = static_cast<uint32_t>(rank);
  if (const char* problem = SetByteCount(tensor)) return Refuse(error, "cannot use the outputs: %s", problem);
  return Check(ort_.GetTensorMutableData(value, &tensor->data), error);
}

bool Session::GetMetadata(const char* key, char** text, adderctl_error* error) const {
  OrtModelMetadata* metadata;
  if (!Check(ort_.SessionGetModelMetadata(session_, &metadata), error)) return false;
  const bool read = Check(ort_.ModelMetadataLookupCustomMetadataMap(metadata, allocator_, key, text), error);
  ort_.ReleaseModelMetadata(metadata);
  return read;
}

bool Session::EndProfile(char** path, adderctl_error* error) const {
  return Check(ort_.SessionEndProfiling(session_, allocator_, path), error);
}

void Session::Free(char* text) const {
  if (text) Check(ort_.AllocatorFree(allocator_, text), nullptr);
}

bool Session::Check(OrtStatus* status, adderctl_error* error) const {
  if (!status) return true;
  Refuse(error, "ONNX Runtime: %s", ort_.GetErrorMessage(status));
  ort_.ReleaseStatus(status);
  return false;
}

bool Session::ReadNames(adderctl_error* error) {
  size_t inputs, outputs;
  if (!Check(ort_.SessionGetInputCount(session_, &inputs), error) ||
      !Check(ort_.SessionGetOutputCount(session_, &outputs), error)) {
    return false;
  }
  if (inputs > kMaxTensors || outputs > kMaxTensors) {
    return Refuse(error, "the model has more than %u inputs or outputs", kMaxTensors);
  }
  for (size_t& i = inputs_.count; i < inputs; ++i) {
    if (!Check(ort_.SessionGetInputName(session_, i, allocator_, &inputs_.names[i]), error)) return false;
  }
  for (size_t& i = outputs_.count; i < outputs; ++i) {
    if (!Check(ort_.SessionGetOutputName(session_, i, allocator_, &outputs_.names[i]), error)) return false;
  }
  return true;
}

void Session::Release(Ports* ports) const {
  for (size_t i = 0; i < ports->count; ++i) {
    if (ports->values[i]) ort_.ReleaseValue(ports->values[i]);
    ports->values[i] = nullptr;
  }
}

}  // namespace runner
