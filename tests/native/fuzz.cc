// A libFuzzer target for all that native code takes from outside: ONNX nodes, and the runner's messages.
#include <fuzzer/FuzzedDataProvider.h>
#include <math.h>
#include <stdio.h>

#include "../../runtime/runner/message.h"
#include "adderctl.h"
#include "fake_ort.h"
#include "hosts/operator.h"

using namespace adderctl;

// Through the linker's --wrap: a machine with little memory, which can also run out at a chosen allocation.
namespace {
constexpr size_t kMostBytes = 1 << 20;
int allocations_until_failure = 0;
bool can_allocate(size_t bytes) { return --allocations_until_failure != 0 && bytes <= kMostBytes; }
}  // namespace

extern "C" void* __real_malloc(size_t);
extern "C" void* __real_calloc(size_t, size_t);
extern "C" void* __wrap_malloc(size_t size) { return can_allocate(size) ? __real_malloc(size) : nullptr; }
extern "C" void* __wrap_calloc(size_t count, size_t size) {
  return can_allocate(count * size) ? __real_calloc(count, size) : nullptr;
}

namespace {

constexpr int64_t kMostElements = 1 << 13, kMostTerms = 1 << 20;

void require(bool condition, const std::string& claim) {
  if (condition) return;
  fprintf(stderr, "untrue: %s\n", claim.c_str());
  abort();
}

// A valid node, in which any one thing may be replaced. Random bytes would never get past the first check.
class NodeMaker {
 public:
  NodeMaker(const Operator& op, FuzzedDataProvider& data) : op_(op), data_(data) {
    node.name = rarely() ? std::string(1000, '%') : "fuzzed";
    const std::string name = op.name;
    if (name == "QuantizePlanes") {
      make_planes();
    } else if (name == "QChannelGate") {
      make_gate();
    } else if (name == "FitFrame") {
      make_frame();
    } else if (name.find("PixelShuffle") != std::string::npos) {
      make_shuffle();
    } else {
      make_layer(op.form);
    }
    if (rarely()) node.inputs.resize(between(0, node.inputs.size()));
  }

  OrtKernelInfo node;
  int64_t taps = 1, depth = 1;

 private:
  int64_t between(int64_t least, int64_t most) { return data_.ConsumeIntegralInRange(least, most); }
  bool rarely() { return data_.ConsumeIntegral<uint8_t>() == 0xff; }

  // Next to a power of two, where limits and overflows are.
  int64_t wild() {
    const uint64_t power = uint64_t{1} << between(0, 63), value = power + between(-1, 1);
    return int64_t(between(0, 7) == 7 ? -value : value);
  }
  int64_t usually(int64_t value) { return rarely() ? wild() : value; }
  int64_t size(int64_t least, int64_t most) { return usually(between(least, most)) & INT64_MAX; }
  float special() { return data_.PickValueInArray<float>({NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e-45f}); }

  template <class T>
  void set(const char* name, T value) {
    if (!rarely()) {
      node.attributes[name] = value;
    } else if (data_.ConsumeBool()) {
      node.attributes[name] = std::vector<int64_t>(between(0, 5), 1);
    }
  }

  OrtValue& add_input(std::vector<int64_t> shape) {
    OrtValue value;
    value.type = rarely() ? ort::ElementType(between(1, 3)) : op_.inputs[node.inputs.size()];
    value.present = !rarely();
    value.constant = !rarely();
    if (rarely()) shape.resize(between(0, 6), 1);
    if (rarely() && !shape.empty()) shape[between(0, shape.size() - 1)] = wild() & INT64_MAX;
    value.shape = shape;
    if (!value.allocate(kMostElements)) value.shape[between(0, shape.size() - 1)] = 0;  // empty, with huge sides
    uint32_t state = data_.ConsumeIntegral<uint8_t>();
    const auto next = [&] { return uint8_t((state = state * 1664525 + 1013904223) >> 24); };
    if (value.type == ort::kFloat) {
      float* floats = reinterpret_cast<float*>(value.bytes.data());
      for (size_t i = 0; i < value.bytes.size() / 4; ++i) floats[i] = float(next() - 128) / 256;
      if (rarely() && floats) floats[between(0, value.bytes.size() / 4 - 1)] = special();
    } else {
      for (uint8_t& byte : value.bytes) byte = next();
    }
    return node.inputs.emplace_back(std::move(value));
  }

  void make_planes() {
    const int64_t channels = size(1, 9);
    add_input({size(0, 3), channels, size(0, 9), size(0, 40)});
    add_input({2, channels});
  }

  void make_gate() {
    const int64_t batch = size(0, 3), channels = size(1, 70);
    add_input({batch, size(0, 5), size(0, 5), channels});
    add_input({batch, 1, 1, channels});
    add_input({3, channels});
    add_input({256});
  }

  void make_frame() {
    add_input({size(0, 2), size(1, 80), size(1, 80), size(1, 4)});
    set("crop", std::vector<int64_t>{size(1, 8), size(7, 9)});
    set("height", size(1, 70));
    set("width", size(1, 70));
    set("channels", size(1, 3));
    set("bgr", size(0, 1));
  }

  void make_shuffle() {
    const std::vector<int64_t> block = {size(1, 3), size(1, 3)};
    add_input({size(0, 2), size(0, 5), size(0, 5), product(block[0], block[1], size(1, 40))});
    set("block", block);
    set("crop", std::vector<int64_t>{size(0, 2), size(0, 2), size(0, 2), size(0, 2)});
    set("channels_outer", size(0, 1));
  }

  void make_layer(const LayerForm& form) {
    const bool mean = form.reduction == Reduction::kMean, pool = mean || form.reduction == Reduction::kMaximum;
    const int64_t groups = size(1, pool ? 70 : 3), inputs = pool ? 1 : size(1, 20), outputs = pool ? 1 : size(1, 70);
    const std::vector<int64_t> x = {size(0, 3), size(1, 9), size(1, 9), product(groups, inputs)};
    std::vector<int64_t> y = {x[0], 1, 1, product(groups, outputs)}, kernel, strides, dilations, pads(4);
    for (int axis = 0; axis < 2 && !mean; ++axis) {
      kernel.push_back(size(1, 4));
      strides.push_back(usually(between(1, 3)));
      dilations.push_back(usually(between(1, 3)));
      const __int128 extent = __int128(kernel[axis] - 1) * dilations[axis] + 1;
      pads[axis] = usually(between(0, 3));
      pads[axis + 2] = data_.ConsumeBool() ? int64_t(extent - 1) : usually(between(0, 3));
      const __int128 spare = __int128(x[axis + 1]) + pads[axis] + pads[axis + 2] - extent;
      y[axis + 1] = int64_t(spare / greater(strides[axis], 1) + 1) & INT64_MAX;
      taps = product(taps, kernel[axis]);
    }
    depth = product(taps, inputs);
    const int64_t bits = form.reduction == Reduction::kAdder && form.byte_input ? size(form.has_levels ? 4 : 1, 8) : 8;
    const int64_t middle = usually(between(0, 15));
    std::vector<int64_t> levels = {0, usually(between(0, 1) ? middle : 0), middle, usually(15)};
    if (data_.ConsumeBool()) levels = {levels[1], levels[3]};
    set("levels", levels);
    set("kernel_shape", kernel);
    set("strides", strides);
    set("dilations", dilations);
    set("pads", pads);
    set("group", usually(groups));
    set("bits", bits);
    set("input_offset", usually(between(0, 255)));
    set("input_multiplier", usually(32767 - between(0, 32766)));
    set("input_relu", usually(between(0, 1)));
    set("min", rarely() ? special() : 0.f);
    set("max", rarely() ? special() : 6.f);

    add_input(x);
    add_input(y);
    add_input(y);
    const int64_t rows = between(2, kCoefficientCount);
    OrtValue& coefficients = add_input({rows, y[3]});
    for (int row : {kFirstWeight, kSecondWeight}) {
      const size_t row_bytes = coefficients.bytes.size() / rows;
      if (row < rows && !data_.ConsumeBool()) std::fill_n(coefficients.bytes.begin() + row * row_bytes, row_bytes, 0);
    }
    if (!mean) add_input({x[3]});
    const int64_t weight_bits = product(y[3], depth, form.has_levels ? levels.size() / 2 : bits);
    if (!pool) add_input({weight_bits / 8 + (weight_bits % 8 != 0)});
    if (form.activation != Activation::kNone) add_input({form.activation == Activation::kCurve ? kCurveValues : y[3]});
  }

  const Operator& op_;
  FuzzedDataProvider& data_;
};

// Empty if the node was refused.
std::vector<uint8_t> run_node(const OrtCustomOp* handle, const NodeMaker& made, const char* kernels, int failing) {
  const Operator& op = *reinterpret_cast<const Operator*>(handle);
  setenv("ADDERCTL_KERNEL", kernels, 1);
  // A window too large for this machine's memory costs no time, and is worth trying.
  const int64_t most = made.taps > int64_t{kMostBytes} ? kMostElements : kMostTerms / greater(made.depth, 1);
  OrtKernelContext context = {made.node, lesser(most, kMostElements), {}};
  for (OrtValue& output : context.outputs) output.type = op.callbacks.GetOutputType(handle, 0);

  allocations_until_failure = failing;
  void* kernel = nullptr;
  OrtStatus* status = op.callbacks.CreateKernelV2(handle, fake_ort::api(), &made.node, &kernel);
  if (!status) {
    status = op.callbacks.KernelComputeV2(kernel, &context);
    op.callbacks.KernelDestroy(kernel);
  }
  allocations_until_failure = 0;
  if (!status) return context.outputs[0].bytes;
  const std::string message = status->message, name = op.name + (" node '" + made.node.name.substr(0, 100));
  delete status;
  require(message.rfind(name, 0) == 0 || message == fake_ort::kOutputRefused || failing, "names its node: " + message);
  return {};
}

void fuzz_node(FuzzedDataProvider& data) {
  const auto& operators = fake_ort::operators();
  const OrtCustomOp* handle = operators[data.ConsumeIntegralInRange<size_t>(0, operators.size() - 1)];
  const Operator& op = *reinterpret_cast<const Operator*>(handle);
  const NodeMaker made(op, data);
  const std::vector<uint8_t> best = run_node(handle, made, "", data.ConsumeIntegral<uint8_t>() - 245);
  if (best.empty() || op.inputs[kX] != ort::kUint8) return;
  const std::vector<uint8_t> portable = run_node(handle, made, "portable", 0);
  require(portable.empty() || portable == best, "integer kernels agree bit for bit");
}

void fuzz_messages(std::vector<uint8_t> bytes) {
  if (bytes.empty()) return;
  FILE* stream = fmemopen(bytes.data(), bytes.size(), "rb");
  std::vector<uint8_t> copy(bytes.size() + 1);
  FILE* echo = fmemopen(copy.data(), copy.size(), "wb");
  for (runner::Message message; !runner::ReadMessage(stream, &message); runner::FreeMessage(&message)) {
    require(runner::WriteMessage(echo, message) && ftell(echo) == ftell(stream) &&
                memcmp(copy.data(), bytes.data(), ftell(stream)) == 0,
            "a message is written as it was read");
  }
  fclose(echo);
  fclose(stream);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  fuzz_messages({bytes, bytes + size});
  FuzzedDataProvider data(bytes, size);
  fuzz_node(data);
  return 0;
}
