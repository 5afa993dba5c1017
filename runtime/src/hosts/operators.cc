// The list of operators, and their registration with ONNX Runtime.
#include <pthread.h>
#include <stdio.h>

#include "adderctl.h"
#include "hosts/operator.h"

namespace adderctl {
namespace {

struct Family {
  const char* name;
  Reduction reduction;
  bool has_levels;
};
constexpr Family kFamilies[] = {{"AdderConv", Reduction::kAdder, false},
                                {"LevelAdderConv", Reduction::kAdder, true},
                                {"DenseConv", Reduction::kProduct, false},
                                {"WindowMax", Reduction::kMaximum, false},
                                {"ImageMean", Reduction::kMean, false}};

struct Precision {
  const char *prefix, *suffix;
  bool byte_input, byte_output;
};
constexpr Precision kPrecisions[] = {
    {"", "", false, false}, {"", "ToBytes", false, true}, {"Q", "", true, true}, {"Q", "ToFloat", true, false}};

struct Ending {
  const char* suffix;
  bool branch;
  Activation activation;
};
constexpr Ending kEndings[] = {{"", false, Activation::kNone},
                               {"WithBranch", true, Activation::kNone},
                               {"WithSlopes", false, Activation::kSlopes},
                               {"WithCurve", false, Activation::kCurve},
                               {"WithCeiling", false, Activation::kCeiling}};

class Operators {
 public:
  void list() {
    using namespace ort;
    count_ = 0;
    add({kPlanesNode, "QuantizePlanes", {kFloat, kFloat}, {kUint8}, {}});
    add({kGateNode, "QChannelGate", {kUint8, kUint8, kFloat, kFloat}, {kUint8}, {}});
    add({kFrameNode, "FitFrame", {kUint8}, {kUint8}, {}});
    add({kShuffleNode, "PixelShuffle", {kFloat}, {kFloat}, {}});
    add({kShuffleNode, "QPixelShuffle", {kUint8}, {kUint8}, {}});
    for (const Family& family : kFamilies) {
      for (const Precision& precision : kPrecisions) {
        for (const Ending& ending : kEndings) add_layer(family, precision, ending);
      }
    }
  }

  const Operator* begin() const { return all_; }
  const Operator* end() const { return all_ + count_; }

 private:
  void add_layer(const Family& family, const Precision& precision, const Ending& ending) {
    const bool mean = family.reduction == Reduction::kMean, pools = mean || family.reduction == Reduction::kMaximum;
    const bool activates = ending.activation != Activation::kNone;
    if (family.has_levels && !precision.byte_input) return;
    if (activates && (pools || !precision.byte_input || !precision.byte_output)) return;

    Operator op = {kLayerNode,
                   "",
                   {},
                   {},
                   {family.reduction, family.has_levels, precision.byte_input, precision.byte_output, ending.branch,
                    ending.activation}};
    snprintf(op.name, sizeof op.name, "%s%s%s%s", precision.prefix, family.name, precision.suffix, ending.suffix);
    const ort::ElementType data = precision.byte_input ? ort::kUint8 : ort::kFloat;
    op.inputs[kX] = op.inputs[kFirstResidual] = op.inputs[kSecondResidual] = data;
    op.inputs[kCoefficients] = ort::kFloat;
    if (!mean) op.inputs[kPadding] = data;
    if (!pools)
      op.inputs[kWeights] = precision.byte_input && family.reduction == Reduction::kProduct ? ort::kInt8 : data;
    if (activates) op.inputs[kActivationValues] = ort::kFloat;
    for (int i = 0; i <= ending.branch; ++i) op.outputs[i] = precision.byte_output ? ort::kUint8 : ort::kFloat;
    add(op);
  }

  static size_t length(const ort::ElementType* types) { return *types ? 1 + length(types + 1) : 0; }

  // Fills in the callbacks that every operator answers from its row.
  void add(const Operator& row) {
    using Op = const OrtCustomOp*;
    ort::CustomOp& callbacks = (all_[count_++] = row).callbacks;
    callbacks.version = ort::kApiVersion;
    callbacks.GetName = [](Op op) -> const char* { return Operator::of(op).name; };
    callbacks.GetExecutionProviderType = [](Op) -> const char* { return nullptr; };
    callbacks.GetInputTypeCount = [](Op op) { return length(Operator::of(op).inputs); };
    callbacks.GetInputType = [](Op op, size_t index) { return Operator::of(op).inputs[index]; };
    callbacks.GetInputCharacteristic = [](Op, size_t) { return ort::kRequired; };
    callbacks.GetInputMemoryType = [](Op, size_t) { return ort::kDefaultMemory; };
    callbacks.GetOutputTypeCount = [](Op op) { return length(Operator::of(op).outputs); };
    callbacks.GetOutputType = [](Op op, size_t index) { return Operator::of(op).outputs[index]; };
    callbacks.GetOutputCharacteristic = callbacks.GetInputCharacteristic;
  }

  Operator all_[64];
  size_t count_;
};

// ONNX Runtime keeps a bare pointer to the domain, so one domain serves every session. It is never released: a
// session may outlive this library's destructors, and the library stays loaded once it is.
OrtStatus* shared_domain(ort::Api api, OrtCustomOpDomain** result) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static OrtCustomOpDomain* domain = nullptr;
  static Operators operators;
  OrtStatus* status = nullptr;
  pthread_mutex_lock(&mutex);
  if (!domain) {
    operators.list();
    status = api.CreateCustomOpDomain("ai.adderctl", &domain);
    for (const Operator& op : operators) {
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
  // Options that hold the domain twice open no session, so they remember having it.
  constexpr char kMark[] = "adderctl.registered";
  int registered = 0;
  OrtStatus* status = api.HasSessionConfigEntry(options, kMark, &registered);
  if (status || registered) return status;
  OrtCustomOpDomain* domain = nullptr;
  status = adderctl::shared_domain(api, &domain);
  if (!status) status = api.AddCustomOpDomain(options, domain);
  return status ? status : api.AddSessionConfigEntry(options, kMark, "1");
}
