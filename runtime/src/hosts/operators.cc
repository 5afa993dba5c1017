// The list of operators, and their registration with ONNX Runtime.
#include <pthread.h>

#include "adderctl.h"
#include "hosts/node.h"

namespace adderctl {
namespace {

const Operator& self(const OrtCustomOp* op) { return *reinterpret_cast<const Operator*>(op); }

OrtStatus* create_node(const OrtCustomOp* op, const OrtApi* table, const OrtKernelInfo* info, void** result) {
  const ort::Api api = {table};
  Node* node = new Node(self(op), api);
  OrtStatus* status = node ? node->load(info) : api.CreateStatus(ort::kFail, kOutOfMemory);
  if (status) delete node;
  *result = status ? nullptr : node;
  return status;
}

constexpr ort::CustomOp make_callbacks() {
  using Op = const OrtCustomOp*;
  ort::CustomOp callbacks = {};
  callbacks.version = ort::kApiVersion;
  callbacks.GetName = [](Op op) { return self(op).name; };
  callbacks.GetExecutionProviderType = [](Op) -> const char* { return nullptr; };
  callbacks.GetInputTypeCount = [](Op op) { return self(op).input_count(); };
  callbacks.GetInputType = [](Op op, size_t index) { return self(op).input_type(index); };
  callbacks.GetInputCharacteristic = [](Op, size_t) { return ort::kRequired; };
  callbacks.GetInputMemoryType = [](Op, size_t) { return ort::kDefaultMemory; };
  callbacks.GetOutputTypeCount = [](Op op) -> size_t { return self(op).branch ? 2 : 1; };
  callbacks.GetOutputType = [](Op op, size_t) { return self(op).byte_output ? ort::kUint8 : ort::kFloat; };
  callbacks.GetOutputCharacteristic = callbacks.GetInputCharacteristic;
  callbacks.CreateKernelV2 = create_node;
  callbacks.KernelComputeV2 = [](void* node, OrtKernelContext* context) {
    return static_cast<const Node*>(node)->compute(context);
  };
  callbacks.KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  return callbacks;
}

constexpr ort::CustomOp kCallbacks = make_callbacks();

// clang-format off
#define ADDERCTL_EACH_PRECISION(name, suffix, reduction, branch)           \
  {kCallbacks, name suffix, reduction, false, false, branch, false, false},          \
  {kCallbacks, name "ToBytes" suffix, reduction, false, true, branch, false, false}, \
  {kCallbacks, "Q" name suffix, reduction, true, true, branch, false, false},        \
  {kCallbacks, "Q" name "ToFloat" suffix, reduction, true, false, branch, false, false}
// clang-format on
#define ADDERCTL_EACH_VARIANT(name, reduction) \
  ADDERCTL_EACH_PRECISION(name, "", reduction, false), ADDERCTL_EACH_PRECISION(name, "WithBranch", reduction, true)

constexpr Operator kOperators[] = {
    ADDERCTL_EACH_VARIANT("AdderConv", Reduction::kAdder),
    ADDERCTL_EACH_VARIANT("DenseConv", Reduction::kProduct),
    ADDERCTL_EACH_VARIANT("WindowMax", Reduction::kMaximum),
    ADDERCTL_EACH_VARIANT("ImageMean", Reduction::kMean),
    {kCallbacks, "QLevelAdderConv", Reduction::kAdder, true, true, false, true, false},
    {kCallbacks, "QLevelAdderConvWithBranch", Reduction::kAdder, true, true, true, true, false},
    {kCallbacks, "QLevelAdderConvToFloat", Reduction::kAdder, true, false, false, true, false},
    {kCallbacks, "QLevelAdderConvToFloatWithBranch", Reduction::kAdder, true, false, true, true, false},
    {kCallbacks, "QuantizePlanes", Reduction::kProduct, false, true, false, false, true},
};

// ONNX Runtime keeps a bare pointer to the domain, so one domain serves every session. It is never released: a
// session may outlive this library's destructors, and the library stays loaded once it is.
OrtStatus* shared_domain(ort::Api api, OrtCustomOpDomain** result) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static OrtCustomOpDomain* domain = nullptr;
  OrtStatus* status = nullptr;
  pthread_mutex_lock(&mutex);
  if (!domain) {
    status = api.CreateCustomOpDomain("ai.adderctl", &domain);
    for (const Operator& op : kOperators) {
      if (!status) status = api.CustomOpDomain_Add(domain, reinterpret_cast<const OrtCustomOp*>(&op));
    }
    if (status) {
      api.ReleaseCustomOpDomain(domain);
      domain = nullptr;
    }
  }
  *result = domain;
  pthread_mutex_unlock(&mutex);
  return status;
}

}  // namespace
}  // namespace adderctl

OrtStatus* adderctl_register_ops(OrtSessionOptions* options, const OrtApiBase* api_base) {
  const auto* base = reinterpret_cast<const ort::ApiBase*>(api_base);
  const ort::Api api = {base->GetApi(ort::kApiVersion)};
  if (!api.table)
    return ort::Api{base->GetApi(1)}.CreateStatus(ort::kFail, "adderctl needs ONNX Runtime 1.17 or later");
  OrtCustomOpDomain* domain = nullptr;
  OrtStatus* status = adderctl::shared_domain(api, &domain);
  return status ? status : api.AddCustomOpDomain(options, domain);
}
