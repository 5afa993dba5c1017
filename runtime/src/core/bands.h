// The scheduler. It cuts a layer's output into bands and slices, and hands them to threads.
//
// An item is one band, one group, and one slice of that group's panels. Workers claim items in order and keep their
// staged band from one to the next, so a lone thread repeats no work.
#pragma once

#include "core/spec.h"
#include "core/threads.h"
#include "core/workspace.h"

namespace adderctl {

// Whole output rows of one image, or several whole images.
struct Band {
  int64_t first_image, images, first_row, rows;
  int64_t first_pixel, pixel_count;  // counted through the batch
};

// What the scheduler must know of an algorithm, for one input size.
struct Demands {
  int64_t groups, panels;  // panels in each group
  int64_t panel_bytes;     // of output, for one pixel
  int64_t pixel_steps;     // vector steps for one pixel of one group
  // Staging `n` output rows takes ((n - 1) * row_stride + window_rows) * row_bytes.
  int64_t row_bytes, row_stride, window_rows;
  int64_t band_pixels = 192;       // enough to pay for reading the weights
  int64_t band_bytes = 256 << 10;  // which stay in the second-level cache
  int64_t least_slice_panels = 1;
};

struct BandPlan {
  Error make(const Demands& demands, const Tensors& tensors);
  Band band(int64_t index, const Tensors& tensors) const;

  int64_t images, rows, pixels;  // in the largest band
  int64_t image_bands, slice_panels, slices, items;
  int64_t useful_workers;
};

class ItemQueue {
 public:
  // Items [first, end), all of one band and group. None are left if first >= end.
  struct Claim {
    int64_t first, end;
  };

  explicit ItemQueue(const BandPlan& plan) : items_(plan.items), slices_(plan.slices) {}
  Claim join();  // a worker's first claim
  Claim next();

 private:
  Claim claim(int64_t parts);

  const int64_t items_, slices_;
  // On a line of its own, since every worker writes it.
  alignas(kCacheLine) int64_t next_item_ = 0;
  int workers_ = 0;
};

// Each thread calls make_worker(plan), and then on the result:
//   reserve(Workspace&)                    states its scratch memory
//   start()                                once that memory is there
//   stage(band, group)                     whenever either changes
//   compute(band, group, first, end)       writes those panels of the output
template <class MakeWorker>
Error run_in_bands(const Demands& demands, const Tensors& tensors, const Threads& threads, MakeWorker make_worker) {
  BandPlan plan;
  if (Error error = plan.make(demands, tensors)) return error;
  ItemQueue queue(plan);
  bool out_of_memory = false;
  const Error error = threads.each(lesser(plan.useful_workers, threads.most), [&](int64_t) {
    ItemQueue::Claim items = queue.join();
    if (items.first >= items.end) return;
    auto worker = make_worker(plan);
    Workspace workspace;
    if (!workspace.provide(worker)) return __atomic_store_n(&out_of_memory, true, __ATOMIC_RELAXED);
    worker.start();
    Band band = {};
    for (int64_t staged = -1; items.first < items.end; items = queue.next()) {
      const int64_t staging = items.first / plan.slices, group = staging % demands.groups;
      if (staging != staged) worker.stage(band = plan.band(staging / demands.groups, tensors), group);
      staged = staging;
      const int64_t first = items.first % plan.slices * plan.slice_panels;
      worker.compute(band, group, first, lesser(demands.panels, first + (items.end - items.first) * plan.slice_panels));
    }
  });
  return out_of_memory ? kOutOfMemory : error;
}

}  // namespace adderctl
