// The common depthwise layers, from bytes to bytes in one pass; isa/depthwise.h has the loop.
//
// Strips cover a unit: one pixel or, without a stride, as many neighbouring pixels as fill whole vectors. Where
// a unit is one pixel of at least a vector, the kernel reads the input where it lies.
#include "core/staging.h"

namespace adderctl {
namespace {

constexpr int64_t kMostUnitPixels = 8;
constexpr int64_t kBandRows = 8;  // enough to pay for the rows that a strip reads before its first output

class Depthwise : public OnHeap {
 public:
  explicit Depthwise(const Layer& layer)
      : layer_(layer),
        spec_(layer.spec()),
        kernel_(spec_.reduction == Reduction::kAdder ? layer.kernels().byte_depthwise_adder
                                                     : layer.kernels().byte_depthwise_product),
        strip_bytes_(4 * layer.kernels().lanes),
        strip_vectors_(spec_.rows.kernel * ceil_div(spec_.rows.kernel, 4) * 4) {}

  static bool accepts(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels) {
    const Axis& rows = spec.rows;
    return kernels.byte_depthwise_product.run[0][0] && spec.has_weights() && spec.is_depthwise() && spec.byte_input &&
           spec.byte_output && !spec.branch && (rows.kernel == 3 || rows.kernel == 5) &&
           spec.columns.kernel == rows.kernel && rows.stride <= 2 && rows.dilation == 1 &&
           !constants.weighs_residual(spec, 0) && !constants.weighs_residual(spec, 1) && constants.keeps_to_int32(spec);
  }

  Error prepare(const LayerConstants& constants) {
    const int64_t channels = spec_.in_channels;
    if (Error error = format_.prepare(layer_, constants.padding, spec_.narrows() ? kNarrowBytes : kCopyBytes, channels,
                                      1, Merging::kNone)) {
      return error;
    }
    const auto waste = [&](int64_t pixels) { return double(round_up(pixels * channels, strip_bytes_)) / pixels; };
    for (int64_t pixels = 2; pixels <= kMostUnitPixels && spec_.columns.stride == 1; pixels *= 2) {
      if (waste(pixels) < 0.95 * waste(unit_pixels_)) unit_pixels_ = pixels;
    }
    in_place_ = unit_pixels_ == 1 && channels >= strip_bytes_ && !spec_.narrows();
    const int64_t strips = ceil_div(unit_pixels_ * channels, strip_bytes_);
    if (!weights_.allocate_zeros(strips * strip_vectors_ * strip_bytes_) ||
        !ceilings_.allocate_zeros(strips * strip_bytes_) ||
        !constants_.allocate_zeros(strips * kStripRows * strip_bytes_ * sizeof(float))) {
      return kOutOfMemory;
    }
    for (int64_t position = 0; position < strips * strip_bytes_; ++position) pack(position, {spec_, constants});
    return nullptr;
  }

  Error run(const Tensors& tensors, const Threads& threads) const {
    const Stager stager(layer_, format_, tensors);
    Demands demands = stager.demands();
    demands.panels = 1;
    demands.panel_bytes = spec_.out_channels;
    demands.pixel_steps = ceil_div(2 * strip_vectors_ * spec_.out_channels, strip_bytes_);
    demands.band_pixels = kBandRows * tensors.out_width;
    return run_in_bands(demands, tensors, threads,
                        [&](const BandPlan& plan) { return Worker{*this, tensors, plan, stager}; });
  }

 private:
  struct Worker {
    void reserve(Workspace& workspace) {
      if (!depthwise.in_place_) stager.reserve(workspace, plan);
    }
    void start() {}
    void stage(const Band& band, int64_t group) {
      if (!depthwise.in_place_) stager.stage(band, group);
    }

    void compute(const Band& band, int64_t, int64_t, int64_t) const {
      const LayerSpec& spec = depthwise.spec_;
      const Finishing& finishing = depthwise.layer_.finishing();
      DepthwiseArgs args;
      args.padding = depthwise.format_.padding.data();
      args.tap_bytes = spec.columns.dilation * spec.in_channels;
      args.unit_bytes = depthwise.unit_pixels_ * spec.in_channels;
      args.input_unit_bytes = args.unit_bytes * spec.columns.stride;
      args.rows = band.rows;
      args.output_row_bytes = tensors.out_width * spec.in_channels;
      args.weights = depthwise.weights_.data();
      args.constants = depthwise.constants_.data<float>();
      args.ceilings = depthwise.ceilings_.data();
      args.shape = finishing.shape();
      args.curve = finishing.args(0).activation;
      for (int64_t image = 0; image < band.images; ++image) {
        const int64_t pixel = image * band.rows * tensors.out_width;
        depthwise.in_place_ ? point_at_input(args, band.first_image + image, band.first_row)
                            : point_at_staged(args, pixel);
        args.output = static_cast<uint8_t*>(tensors.output) + (band.first_pixel + pixel) * spec.in_channels;
        depthwise.kernel_.run[spec.rows.kernel == 5][spec.rows.stride - 1](args);
      }
    }

    void point_at_input(DepthwiseArgs& args, int64_t image, int64_t output_row) const {
      const LayerSpec& spec = depthwise.spec_;
      const int64_t row = output_row * spec.rows.stride - spec.rows.padding;
      const int64_t first = lesser(greater(row, 0), tensors.height);
      args.top = greater(-row, 0);
      args.left = spec.columns.padding * spec.in_channels;
      args.input_rows = tensors.height - first;
      args.input_row_bytes = tensors.width * spec.in_channels;
      args.input = static_cast<const uint8_t*>(tensors.input) + (image * tensors.height + first) * args.input_row_bytes;
    }

    void point_at_staged(DepthwiseArgs& args, int64_t pixel) const {
      args.top = args.left = 0;
      args.input_rows = SIZE_MAX;
      args.input_row_bytes = stager.pitch() * depthwise.spec_.in_channels;
      args.input = stager.pixels() + stager.windows()[pixel] * depthwise.spec_.in_channels;
    }

    const Depthwise& depthwise;
    const Tensors& tensors;
    const BandPlan& plan;
    Stager stager;
  };

  // Interleaving works within each 16 bytes, so quarter q of a strip holds bytes 4 q to 4 q + 3 of each 16.
  void pack(int64_t position, const ByteWeights& weight) {
    const int64_t strip = position / strip_bytes_, at = position % strip_bytes_;
    const int64_t first = lesser(strip * strip_bytes_, greater(unit_pixels_ * spec_.in_channels - strip_bytes_, 0));
    const int64_t channel = (first + at) % spec_.in_channels;
    const int64_t slot = at % 16 / 4 * strip_bytes_ / 4 + at / 16 * 4 + at % 4;
    const int64_t size = spec_.rows.kernel, quads = ceil_div(size, 4);
    uint8_t* const weights = weights_.data() + strip * strip_vectors_ * strip_bytes_ + 4 * slot;
    int32_t correction = 0;
    for (int64_t tap = 0; tap < size * size; ++tap) {
      const int value = weight(channel * size * size + tap);
      weights[(tap / size * quads + tap % size / 4) * 4 * strip_bytes_ + tap % size % 4] = uint8_t(value);
      correction += int32_t(correction_term(kernel_.correction, value));
    }
    const auto row = [&](StripRow index) {
      return constants_.data<float>() + (strip * kStripRows + index) * strip_bytes_ + slot;
    };
    const FinishArgs finish = layer_.finishing().args(channel);
    memcpy(row(kStripCorrection), &correction, sizeof correction);
    *row(kStripScale) = *finish.scale;
    *row(kStripBias) = *finish.bias;
    *row(kStripSlopes) = spec_.activation == Activation::kSlopes ? *finish.activation : 0;
    *row(kStripGridScale) = *finish.grid_scale;
    *row(kStripGridBias) = *finish.grid_bias;
    // Rounding keeps the order of values, so a ceiling may wait until they are bytes.
    const float ceiling = spec_.activation == Activation::kCeiling ? *finish.activation : 255;
    constexpr float kRounder = 1 << 23;  // adding it rounds to even
    ceilings_.data()[position] = uint8_t(ceiling < 0 ? 0 : ceiling > 255 ? 255 : ceiling + kRounder - kRounder);
  }

  const Layer& layer_;
  const LayerSpec& spec_;
  const DepthwiseKernel& kernel_;
  const int64_t strip_bytes_, strip_vectors_;  // the second counts vectors of weights
  int64_t unit_pixels_ = 1;
  bool in_place_ = false;
  StagedFormat format_;
  Buffer weights_, constants_, ceilings_;
};

}  // namespace

extern const Algorithm kDepthwise = algorithm_of<Depthwise>("depthwise");

}  // namespace adderctl
