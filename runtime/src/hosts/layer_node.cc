// Every operator that is a layer: its attributes and tensors, checked and bound to a Layer.
#include "core/layer.h"
#include "hosts/node.h"

namespace adderctl {
namespace {

class LayerNode {
 public:
  void load(Reader& reader);
  void compute(Reader& reader) const;

 private:
  Layer layer_;
  int64_t end_padding_[2] = {};
};

void load_levels(Reader& reader, LayerSpec& spec) {
  int64_t levels[4] = {};
  const size_t count = reader.some_integers("levels", levels, 4);
  bool valid = count == 2 || count == 4;
  for (size_t i = 0; valid && i < count; ++i) {
    valid = levels[i] >= (i ? levels[i - 1] : 0) && levels[i] <= spec.narrowing.limit;
    spec.levels[i] = uint8_t(levels[i]);
  }
  reader.require(valid, "attribute 'levels' must be 2 or 4 integers in rising order, from 0 to 2^bits - 1");
  spec.has_levels = true;
  spec.weight_bits = count == 2 ? 1 : 2;
}

void LayerNode::load(Reader& reader) {
  const LayerForm& form = reader.op().form;
  LayerSpec spec;
  spec.reduction = form.reduction;
  spec.byte_input = form.byte_input;
  spec.byte_output = form.byte_output;
  spec.branch = form.branch;
  spec.activation = form.activation;
  Buffer coefficients;
  spec.in_channels = spec.out_channels = spec.groups =
      reader.float_rows(kCoefficients, "coefficients", kBias + 1, kCoefficientCount, coefficients);
  if (!spec.byte_output) {
    spec.min = reader.real("min");
    spec.max = reader.real("max");
    reader.require(spec.min <= spec.max, "attribute 'min' must not exceed 'max'");
  }

  Tensor padding, weights;
  if (spec.reduction != Reduction::kMean) {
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
  if (spec.reduction == Reduction::kAdder && spec.byte_input) {
    spec.weight_bits = int(reader.integer("bits", form.has_levels ? 4 : 1, 8));
    spec.narrowing = {int16_t(reader.integer("input_offset", 0, 255)),
                      int16_t(reader.integer("input_multiplier", 1, INT16_MAX)), int16_t((1 << spec.weight_bits) - 1)};
    if (form.has_levels) load_levels(reader, spec);
  } else if (spec.reduction == Reduction::kAdder) {
    spec.input_relu = reader.integer("input_relu", 0, 1);
  }
  if (reader.status() || !reader.accept(spec.check())) return;

  if (spec.has_weights()) {
    const int64_t count = form.byte_input ? ceil_div(spec.weight_count() * spec.weight_bits, 8) : spec.weight_count();
    if (!reader.require(weights.is(count), "'W' must be a vector of %lld values", static_cast<long long>(count)))
      return;
    reader.require(spec.byte_input || reader.all_finite(weights.data, count), "'W' holds NaN or infinity");
  }
  Tensor activation;
  if (spec.activation != Activation::kNone) {
    const bool curve = spec.activation == Activation::kCurve;
    const char* const name = curve ? "curve" : spec.activation == Activation::kSlopes ? "slopes" : "ceiling";
    const int64_t count = curve ? kCurveValues : spec.out_channels;
    activation = reader.constant(kActivationValues, name);
    reader.require(activation.is(count) && reader.all_finite(activation.data, count), "'%s' must be %d finite values",
                   name, int(count));
  }
  if (reader.status()) return;
  const LayerConstants constants = {weights.data, padding.data, coefficients.data<float>(),
                                    static_cast<float*>(activation.data)};
  reader.accept(layer_.prepare(spec, constants, reader.kernels()));
}

void LayerNode::compute(Reader& reader) const {
  const LayerSpec& spec = layer_.spec();
  const Tensor x = reader.input(kX, "X");
  if (!reader.require(x.rank == 4 && x.shape[3] == spec.in_channels, "'X' must be [batch, height, width, %d]",
                      int(spec.in_channels))) {
    return;
  }
  int64_t shape[] = {x.shape[0], 1, 1, spec.out_channels};
  for (int i = 0; i < 2 && spec.reduction != Reduction::kMean; ++i) {
    const Axis& axis = i ? spec.columns : spec.rows;
    const int64_t spare = lesser(x.shape[i + 1], kMaxExtent + 1) + axis.padding + end_padding_[i] - axis.extent();
    if (!reader.require(spare >= 0, "the padded input is smaller than the kernel")) return;
    shape[i + 1] = spare / axis.stride + 1;
  }
  Tensors tensors = {x.shape[0], x.shape[1], x.shape[2], shape[1], shape[2], x.data, {}, nullptr, nullptr};
  if (!reader.accept(tensors.check(spec))) return;
  const auto check_finite = [&](const Tensor& t) {
    if (spec.byte_input || !spec.byte_output || reader.status()) return;
    reader.accept(reader.all_finite(t.data, t.shape[0] * t.shape[1] * t.shape[2] * t.shape[3]) ? nullptr : kNotFinite);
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
  if (spec.branch) tensors.branch = reader.output(1, shape);
  if (!reader.status()) reader.accept(layer_.run(tensors, reader.threads()));
}

}  // namespace

constexpr ort::CustomOp kLayerNode = callbacks_of<LayerNode>();

}  // namespace adderctl
