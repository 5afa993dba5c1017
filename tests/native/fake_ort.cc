#include "fake_ort.h"

#include <algorithm>

#include "adderctl.h"
#include "core/support.h"

struct OrtTensorTypeAndShapeInfo {
  const OrtValue& value;
};

bool OrtValue::allocate(int64_t most) {
  int64_t count = 1;
  for (int64_t size : shape) {
    if (size < 0) abort();
    count = adderctl::product(count, size);
  }
  if (count > most) return false;
  bytes.resize(count * (type == ort::kFloat ? 4 : 1));
  return true;
}

namespace fake_ort {
namespace {

using namespace ort;

std::vector<const OrtCustomOp*> registered;

template <class Target, class Value>
OrtStatus* give(Target* target, Value value) {
  *target = value;
  return nullptr;
}

template <class T>
OrtStatus* attribute(const OrtKernelInfo* node, const char* name, T* value) {
  const auto found = node->attributes.find(name);
  const T* stored = found == node->attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return stored ? give(value, *stored) : new OrtStatus{"no such attribute"};
}

OrtStatus* input(const OrtKernelInfo& node, size_t index, const OrtValue** value) {
  if (index >= node.inputs.size()) return new OrtStatus{"no such input"};
  return give(value, node.inputs[index].present ? &node.inputs[index] : nullptr);
}

using Shape = OrtTensorTypeAndShapeInfo;

OrtStatus* CreateStatus(ErrorCode, const char* message) { return new OrtStatus{message}; }
void ReleaseStatus(OrtStatus* status) { delete status; }
OrtStatus* CreateCustomOpDomain(const char*, OrtCustomOpDomain**) { return nullptr; }
void ReleaseCustomOpDomain(OrtCustomOpDomain*) {}
OrtStatus* AddCustomOpDomain(OrtSessionOptions*, OrtCustomOpDomain*) { return nullptr; }
OrtStatus* AddSessionConfigEntry(OrtSessionOptions*, const char*, const char*) { return nullptr; }
OrtStatus* HasSessionConfigEntry(const OrtSessionOptions*, const char*, int* has) { return give(has, 0); }
OrtStatus* CustomOpDomain_Add(OrtCustomOpDomain*, const OrtCustomOp* op) {
  registered.push_back(op);
  return nullptr;
}

OrtStatus* GetTensorMutableData(OrtValue* value, void** data) { return give(data, value->bytes.data()); }
OrtStatus* GetTensorTypeAndShape(const OrtValue* value, Shape** info) { return give(info, new Shape{*value}); }
void ReleaseTensorTypeAndShapeInfo(Shape* info) { delete info; }
OrtStatus* GetTensorElementType(const Shape* info, ElementType* type) { return give(type, info->value.type); }
OrtStatus* GetDimensionsCount(const Shape* info, size_t* rank) { return give(rank, info->value.shape.size()); }
OrtStatus* GetDimensions(const Shape* info, int64_t* sizes, size_t rank) {
  std::copy_n(info->value.shape.begin(), std::min(rank, info->value.shape.size()), sizes);
  return nullptr;
}

constexpr auto KernelInfoGetAttribute_float = attribute<float>;
constexpr auto KernelInfoGetAttribute_int64 = attribute<int64_t>;
OrtStatus* KernelInfoGetAttributeArray_int64(const OrtKernelInfo* node, const char* name, int64_t* out, size_t* size) {
  std::vector<int64_t> values;
  if (OrtStatus* status = attribute(node, name, &values)) return status;
  const bool fits = values.size() <= *size;
  *size = values.size();
  if (fits) std::copy(values.begin(), values.end(), out);
  return fits ? nullptr : new OrtStatus{"the buffer is too small"};
}
OrtStatus* KernelInfo_GetNodeName(const OrtKernelInfo* node, char* name, size_t* size) {
  if (name) memcpy(name, node->name.c_str(), *size);
  return give(size, node->name.size() + 1);
}
OrtStatus* KernelInfoGetConstantInput_tensor(const OrtKernelInfo* node, size_t index, int* constant,
                                             const OrtValue** value) {
  *constant = index < node->inputs.size() && node->inputs[index].constant;
  return *constant ? input(*node, index, value) : nullptr;
}

OrtStatus* KernelContext_GetInput(const OrtKernelContext* context, size_t index, const OrtValue** value) {
  return input(context->node, index, value);
}
OrtStatus* KernelContext_GetOutput(OrtKernelContext* context, size_t index, const int64_t* shape, size_t rank,
                                   OrtValue** value) {
  OrtValue& output = context->outputs[index];
  output.shape.assign(shape, shape + rank);
  if (!output.allocate(context->most_elements)) return new OrtStatus{kOutputRefused};
  return give(value, output.present ? &output : nullptr);
}
OrtStatus* KernelContext_ParallelFor(const OrtKernelContext*, void (*work)(void*, size_t), size_t count, size_t,
                                     void* job) {
  while (count) work(job, --count);
  return nullptr;
}

}  // namespace

const OrtApi* api() {
  static void* table[512];
#define FILL_SLOT(position, name, Result, ...) \
  table[position] = reinterpret_cast<void*>(static_cast<Result (*)(__VA_ARGS__)>(name));
  ADDERCTL_ORT_SLOTS(FILL_SLOT)
  return reinterpret_cast<const OrtApi*>(table);
}

const std::vector<const OrtCustomOp*>& operators() {
  const ApiBase base = {[](uint32_t) { return api(); }, nullptr};
  if (registered.empty() && adderctl_register_ops(nullptr, reinterpret_cast<const OrtApiBase*>(&base))) abort();
  return registered;
}

}  // namespace fake_ort
