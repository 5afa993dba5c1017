#include "hosts/node.h"

#include <stdarg.h>
#include <stdio.h>

namespace adderctl {
namespace {

constexpr size_t kMaxRank = 4;

struct Tensor {
  void* data = nullptr;
  size_t rank = 0;
  int64_t shape[kMaxRank] = {};

  template <class... Sizes>
  bool is(Sizes... sizes) const {
    const int64_t wanted[] = {static_cast<int64_t>(sizes)...};
    return rank == sizeof...(sizes) && memcmp(shape, wanted, sizeof wanted) == 0;
  }
};

constexpr Error kNotFinite = "an input holds NaN or infinity, which 8 bits cannot stand for";

struct Pool {
  ort::Api api;
  const OrtKernelContext* context;

  static bool run(const Threads& threads, size_t count, void (*work)(void*, size_t), void* job) {
    const Pool& pool = *static_cast<const Pool*>(threads.host);
    OrtStatus* status = pool.api.KernelContext_ParallelFor(pool.context, work, count, size_t{0}, job);
    if (status) pool.api.ReleaseStatus(status);
    return !status;
  }
  Threads threads() const { return {run, this, 32}; }
};

}  // namespace

size_t Operator::input_count() const {
  if (planes) return 2;
  return reduction == Reduction::kMean ? kPadding : reduction == Reduction::kMaximum ? kWeights : kWeights + 1;
}

ort::ElementType Operator::input_type(size_t index) const {
  if (!byte_input || index == kCoefficients) return ort::kFloat;
  return index == kWeights && reduction == Reduction::kProduct ? ort::kInt8 : ort::kUint8;
}

// Reads attributes and tensors, and keeps the first failure. After one, reads give zeros.
class Node::Reader {
 public:
  Reader(const Node& node, const OrtKernelInfo* info, OrtKernelContext* context)
      : node_(node), api_(node.api_), info_(info), context_(context) {}

  OrtStatus* status() const { return status_; }
  Pool pool() const { return {api_, context_}; }

  // True if nothing has failed so far.
  __attribute__((format(printf, 3, 4))) bool require(bool condition, const char* format, ...) {
    if (condition || status_) return !status_;
    char cause[256], message[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const char* name = node_.name_.data<char>();
    snprintf(message, sizeof message, "%s node '%.300s': %s", node_.op_.name, name ? name : "", cause);
    status_ = api_.CreateStatus(ort::kInvalidArgument, message);
    return false;
  }
  bool accept(Error error) { return error ? require(false, "%s", error) : !status_; }

  int64_t integer(const char* name, int64_t least, int64_t most) {
    int64_t value = 0;
    const bool found = succeeded(api_.KernelInfoGetAttribute_int64(info_, name, &value));
    return require(found && value >= least && value <= most, "attribute '%s' must be an integer from %lld to %lld",
                   name, static_cast<long long>(least), static_cast<long long>(most))
               ? value
               : 0;
  }

  float real(const char* name) {
    float value = 0;
    require(succeeded(api_.KernelInfoGetAttribute_float(info_, name, &value)), "attribute '%s' must be a float", name);
    return value;
  }

  // How many there are, or 0 if they are missing or too many.
  template <size_t kMost>
  size_t some_integers(const char* name, int64_t (&values)[kMost]) {
    size_t count = kMost;
    return succeeded(api_.KernelInfoGetAttributeArray_int64(info_, name, values + 0, &count)) ? count : 0;
  }

  template <size_t kCount>
  void integers(const char* name, int64_t least, int64_t (&values)[kCount]) {
    bool valid = some_integers(name, values) == kCount;
    for (int64_t value : values) valid &= value >= least && value <= kMaxExtent;
    require(valid, "attribute '%s' must be %d integers from %d to 2^24", name, int(kCount), int(least));
  }

  Tensor constant(size_t index, const char* name) {
    int is_constant = 0;
    const OrtValue* value = nullptr;
    const bool found = succeeded(api_.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
    require(found && is_constant, "input '%s' must be an initializer", name);
    return tensor(value, index, name);
  }

  Tensor input(size_t index, const char* name) {
    const OrtValue* value = nullptr;
    require(succeeded(api_.KernelContext_GetInput(context_, index, &value)), "input '%s' is missing", name);
    return tensor(value, index, name);
  }

  void* output(size_t index, const int64_t (&shape)[4]) {
    OrtValue* value = nullptr;
    void* data = nullptr;
    if (!status_) status_ = api_.KernelContext_GetOutput(context_, index, shape + 0, size_t{4}, &value);
    if (!status_ && value) status_ = api_.GetTensorMutableData(value, &data);
    require(value, "an output is missing");
    return data;
  }

 private:
  bool succeeded(OrtStatus* status) const {
    if (status) api_.ReleaseStatus(status);
    return !status;
  }

  Tensor tensor(const OrtValue* value, size_t index, const char* name) {
    Tensor result;
    OrtTensorTypeAndShapeInfo* info = nullptr;
    if (status_ ||
        !require(value && succeeded(api_.GetTensorTypeAndShape(value, &info)), "input '%s' must be a tensor", name)) {
      return result;
    }
    ort::ElementType type{};
    const bool valid = succeeded(api_.GetTensorElementType(info, &type)) && type == node_.op_.input_type(index) &&
                       succeeded(api_.GetDimensionsCount(info, &result.rank)) && result.rank <= kMaxRank &&
                       succeeded(api_.GetDimensions(info, result.shape + 0, result.rank)) &&
                       succeeded(api_.GetTensorMutableData(const_cast<OrtValue*>(value), &result.data));
    api_.ReleaseTensorTypeAndShapeInfo(info);
    return require(valid, "input '%s' has the wrong element type, or more than 4 dimensions", name) ? result : Tensor{};
  }

  const Node& node_;
  const ort::Api api_;
  const OrtKernelInfo* const info_;
  OrtKernelContext* const context_;
  OrtStatus* status_ = nullptr;
};

bool Node::all_finite(const void* floats, int64_t count) const {
  return count == 0 || !kernels_->any_non_finite(static_cast<const float*>(floats), count);
}

OrtStatus* Node::load(const OrtKernelInfo* info) {
  Reader reader(*this, info, nullptr);
  size_t length = 0;
  if (OrtStatus* status = api_.KernelInfo_GetNodeName(info, static_cast<char*>(nullptr), &length)) return status;
  if (!reader.accept(name_.allocate_zeros(length + 1) ? nullptr : kOutOfMemory)) return reader.status();
  if (OrtStatus* status = api_.KernelInfo_GetNodeName(info, name_.data<char>(), &length)) return status;
  kernels_ = select_kernels();
  if (reader.accept(kernels_ ? nullptr : kUnknownKernel)) op_.planes ? load_planes(reader) : load_layer(reader);
  return reader.status();
}

void Node::load_levels(Reader& reader, LayerSpec& spec) {
  int64_t levels[4] = {};
  const size_t count = reader.some_integers("levels", levels);
  bool valid = count == 2 || count == 4;
  for (size_t i = 0; valid && i < count; ++i) {
    valid = levels[i] >= (i ? levels[i - 1] : 0) && levels[i] <= spec.narrowing.limit;
    spec.levels[i] = uint8_t(levels[i]);
  }
  reader.require(valid, "attribute 'levels' must be 2 or 4 integers in rising order, from 0 to 2^bits - 1");
  spec.has_levels = true;
  spec.weight_bits = count == 2 ? 1 : 2;
}

void Node::load_layer(Reader& reader) {
  LayerSpec spec;
  spec.reduction = op_.reduction;
  spec.byte_input = op_.byte_input;
  spec.byte_output = op_.byte_output;
  spec.branch = op_.branch;
  const Tensor coefficients = reader.constant(kCoefficients, "coefficients");
  spec.in_channels = spec.out_channels = spec.groups = coefficients.shape[1];
  reader.require(coefficients.is(kCoefficientCount, spec.out_channels), "'coefficients' must be [6, output channels]");
  if (!op_.byte_output) {
    spec.min = reader.real("min");
    spec.max = reader.real("max");
    reader.require(spec.min <= spec.max, "attribute 'min' must not exceed 'max'");
  }

  Tensor padding, weights;
  if (op_.reduction != Reduction::kMean) {
    int64_t kernel[2] = {}, strides[2] = {}, dilations[2] = {}, pads[4] = {};
    reader.integers("kernel_shape", 1, kernel);
    reader.integers("strides", 1, strides);
    reader.integers("dilations", 1, dilations);
    reader.integers("pads", 0, pads);
    spec.rows = {kernel[0], strides[0], dilations[0], pads[0]};
    spec.columns = {kernel[1], strides[1], dilations[1], pads[1]};
    memcpy(end_padding_, pads + 2, sizeof end_padding_);
    padding = reader.constant(kPadding, "padding");
    spec.in_channels = padding.shape[0];
    reader.require(padding.rank == 1, "'padding' must have one value for each input channel");
  }
  if (spec.has_weights()) {
    spec.groups = reader.integer("group", 1, kMaxExtent);
    weights = reader.constant(kWeights, "W");
  }
  if (op_.reduction == Reduction::kAdder && op_.byte_input) {
    spec.weight_bits = int(reader.integer("bits", op_.levels ? 4 : 1, 8));
    spec.narrowing = {int16_t(reader.integer("input_offset", 0, 255)),
                      int16_t(reader.integer("input_multiplier", 1, INT16_MAX)), int16_t((1 << spec.weight_bits) - 1)};
    if (op_.levels) load_levels(reader, spec);
  } else if (op_.reduction == Reduction::kAdder) {
    spec.input_relu = reader.integer("input_relu", 0, 1);
  }
  if (reader.status() || !reader.accept(spec.check())) return;

  if (spec.has_weights()) {
    const int64_t count = op_.byte_input ? ceil_div(spec.weight_count() * spec.weight_bits, 8) : spec.weight_count();
    if (!reader.require(weights.is(count), "'W' must be a vector of %lld values", static_cast<long long>(count)))
      return;
    reader.require(op_.byte_input || all_finite(weights.data, count), "'W' holds NaN or infinity");
  }
  if (!reader.status() && reader.require(all_finite(coefficients.data, kCoefficientCount * spec.out_channels),
                                         "'coefficients' holds NaN or infinity")) {
    reader.accept(
        layer_.prepare(spec, {weights.data, padding.data, static_cast<float*>(coefficients.data)}, *kernels_));
  }
}

void Node::load_planes(Reader& reader) {
  const Tensor coefficients = reader.constant(1, "coefficients");
  plane_count_ = coefficients.shape[1];
  if (!reader.require(
          coefficients.is(2, plane_count_) && plane_count_ > 0 && all_finite(coefficients.data, 2 * plane_count_),
          "'coefficients' must be [2, channels] and finite")) {
    return;
  }
  const size_t bytes = 2 * plane_count_ * sizeof(float);
  if (reader.accept(plane_coefficients_.allocate(bytes) ? nullptr : kOutOfMemory)) {
    memcpy(plane_coefficients_.data(), coefficients.data, bytes);
  }
}

OrtStatus* Node::compute(OrtKernelContext* context) const {
  Reader reader(*this, nullptr, context);
  op_.planes ? compute_planes(reader) : compute_layer(reader);
  return reader.status();
}

void Node::compute_layer(Reader& reader) const {
  const LayerSpec& spec = layer_.spec();
  const Tensor x = reader.input(kX, "X");
  if (!reader.require(x.rank == 4 && x.shape[3] == spec.in_channels, "'X' must be [batch, height, width, %d]",
                      int(spec.in_channels))) {
    return;
  }
  int64_t shape[] = {x.shape[0], 1, 1, spec.out_channels};
  for (int i = 0; i < 2 && op_.reduction != Reduction::kMean; ++i) {
    const Axis& axis = i ? spec.columns : spec.rows;
    const int64_t spare = lesser(x.shape[i + 1], kMaxExtent + 1) + axis.padding + end_padding_[i] - axis.extent();
    if (!reader.require(spare >= 0, "the padded input is smaller than the kernel")) return;
    shape[i + 1] = spare / axis.stride + 1;
  }
  Tensors tensors = {x.shape[0], x.shape[1], x.shape[2], shape[1], shape[2], x.data, {}, nullptr, nullptr};
  if (!reader.accept(tensors.check(spec))) return;
  const auto check_finite = [&](const Tensor& t) {
    if (op_.byte_input || !op_.byte_output || reader.status()) return;
    reader.accept(all_finite(t.data, t.shape[0] * t.shape[1] * t.shape[2] * t.shape[3]) ? nullptr : kNotFinite);
  };
  check_finite(x);
  for (int i = 0; i < 2; ++i) {
    if (!layer_.finishing().reads_residual(i)) continue;
    const char* name = i ? "B" : "A";
    const Tensor residual = reader.input(kFirstResidual + i, name);
    reader.require(residual.is(shape[0], shape[1], shape[2], shape[3]), "residual '%s' must have the output's shape",
                   name);
    check_finite(residual);
    tensors.residuals[i] = residual.data;
  }
  tensors.output = reader.output(0, shape);
  if (op_.branch) tensors.branch = reader.output(1, shape);
  const Pool pool = reader.pool();
  if (!reader.status()) reader.accept(layer_.run(tensors, pool.threads()));
}

void Node::compute_planes(Reader& reader) const {
  const Tensor x = reader.input(kX, "X");
  if (!reader.require(x.rank == 4 && x.shape[1] == plane_count_, "'X' must be [batch, %lld, height, width]",
                      static_cast<long long>(plane_count_))) {
    return;
  }
  uint8_t* const output = static_cast<uint8_t*>(reader.output(0, {x.shape[0], x.shape[2], x.shape[3], plane_count_}));
  const int64_t pixels = product(x.shape[2], x.shape[3]), all_pixels = product(x.shape[0], pixels);
  if (reader.status() || all_pixels == 0) return;

  const Pool pool = reader.pool();
  const float* const scale = plane_coefficients_.data<float>();
  bool finite = true;
  reader.accept(pool.threads().share(all_pixels, plane_count_, [&](int64_t at, int64_t end) {
    while (at < end) {
      const int64_t image = at / pixels, pixel = at % pixels, count = lesser(end - at, pixels - pixel);
      const float* const planes = static_cast<const float*>(x.data) + image * plane_count_ * pixels + pixel;
      if (!kernels_->quantize_planes({planes, size_t(pixels), size_t(plane_count_), size_t(count), scale,
                                      scale + plane_count_, output + at * plane_count_})) {
        __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
      }
      at += count;
    }
  }));
  reader.accept(finite ? nullptr : kNotFinite);
}

}  // namespace adderctl
