// The last step of every algorithm: from sums to outputs, with the residuals, the clamp and the branch.
#pragma once

#include "core/spec.h"

namespace adderctl {

// The sums of some neighbouring output pixels and channels.
struct SumBlock {
  const float* values;
  int64_t stride;  // from one pixel to the next, in whole vectors of floats
  int64_t first_pixel, pixel_count, first_channel, channels;
};

class Finishing {
 public:
  Error prepare(const LayerSpec& spec, const LayerConstants& constants, const KernelSet& kernels);
  // For channels from this one on. The tensors are still to be filled in.
  FinishArgs args(int64_t channel) const;
  Shape shape() const { return shape_; }
  void apply(const Tensors& tensors, const SumBlock& sums) const;

  // Whether a microkernel may finish tiles of this many channels itself, and what it then needs.
  bool suits_tiles(int64_t channels) const {
    return suits_tiles_ && (kernels_->cheap_parts || channels % kernels_->lanes == 0);
  }
  TileFinish for_tiles(const Tensors& tensors, int64_t pixel, int64_t channel, int64_t channels) const;

  bool changes_nothing() const { return changes_nothing_; }  // in a sum that is already a byte
  bool reads_residual(int index) const { return reads_residual_[index]; }

 private:
  const float* coefficient(Coefficient row, int64_t channel) const {
    return coefficients_.data<float>() + lesser(row, last_row_) * spec_->out_channels + channel;
  }

  const LayerSpec* spec_ = nullptr;
  const KernelSet* kernels_ = nullptr;
  Buffer coefficients_, activation_;
  Coefficient last_row_ = kBias;  // the layer never uses later ones, so they are not kept
  Shape shape_ = kStraight;
  bool reads_residual_[2] = {}, suits_tiles_ = false, changes_nothing_ = false;
};

}  // namespace adderctl
