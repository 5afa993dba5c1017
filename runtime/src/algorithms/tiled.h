// What the algorithms on isa/tile.h's loop nest share: the packing of weights for a microkernel, and its worker.
#pragma once

#include "core/staging.h"

namespace adderctl {

class Tiled : public OnHeap {
 public:
  class Worker;

  explicit Tiled(const Layer& layer) : layer_(layer), spec_(layer.spec()), lanes_(layer.kernels().lanes) {}
  Error run(const Tensors& tensors, const Threads& threads) const;

 protected:
  const Microkernel& direct_microkernel(const LayerConstants& constants) const;
  Error prepare_with(const Microkernel& kernel, const LayerConstants& constants);
  Demands demands(const Stager& stager) const;

  const Layer& layer_;
  const LayerSpec& spec_;
  const int64_t lanes_;
  StagedFormat format_;
  int64_t group_outputs_ = 0, group_blocks_ = 0;

 private:
  Conversion conversion() const;
  template <class Stored, class Reader>
  void pack_weights(Reader weight);
  int64_t outputs_of(int64_t group) const {
    return lesser(group_outputs_, spec_.out_channels - group * group_outputs_);
  }

  const Microkernel* kernel_ = nullptr;
  int64_t steps_ = 0, segment_steps_ = 0, segments_ = 0, block_step_bytes_ = 0;
  Buffer weights_;      // [group][as many blocks as a tile has][as TileArgs says]
  Buffer corrections_;  // [group][segment][block][lane]
};

class Tiled::Worker {
 public:
  Worker(const Tiled& tiled, const Tensors& tensors, const Stager& stager, const BandPlan& plan)
      : tensors_(tensors), plan_(plan), stager_(stager), tiled_(tiled), kernel_(*tiled.kernel_) {}

  void reserve(Workspace& workspace);
  void start();
  void stage(const Band& band, int64_t group);
  void compute(const Band& band, int64_t group, int64_t first_panel, int64_t end_panel) const;

 protected:
  const Tensors& tensors_;
  const BandPlan& plan_;
  Stager stager_;
  float* window_sums_ = nullptr;

 private:
  TileArgs tile_args(int64_t first_pixel, int64_t count, int64_t group, int64_t block, int64_t blocks,
                     int64_t segment) const;
  int64_t compute_to_bytes(const Band& band, int64_t group, int64_t first_block, int64_t channels) const;
  void reduce(int64_t first_pixel, int64_t count, int64_t group, int64_t first_block, int64_t blocks) const;

  const Tiled& tiled_;
  const Microkernel& kernel_;
  float* sums_ = nullptr;
  RunList runs_ = {};
};

}  // namespace adderctl
