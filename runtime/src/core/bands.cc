#include "core/bands.h"

namespace adderctl {
namespace {

constexpr int64_t kItemSteps = 24'000;          // vector steps worth handing to another thread
constexpr int64_t kLeastBandPixels = 48;        // below this, reading the weights is the bottleneck
constexpr int64_t kLargestBandBytes = 4 << 20;  // unless one row of windows takes more
constexpr int64_t kSmallBandBytes = 24 << 10;   // stays in the first-level cache
constexpr int64_t kEnoughItems = 8;

}  // namespace

// The plan never looks at the thread count, so that float sums do not depend on it.
Error BandPlan::make(const Demands& demands, const Tensors& tensors) {
  const int64_t width = tensors.out_width, height = tensors.out_height, row_bytes = demands.row_bytes;
  if (product(row_bytes, demands.window_rows) > kMaxElements) return "one padded row of windows exceeds 2 GiB";
  const int64_t total_steps = product(tensors.batch, height, width, demands.groups, demands.pixel_steps);

  // A band wants enough pixels to pay for the weights, within the second-level cache. In a light layer it grows on,
  // within the first, until it is worth a thread's while.
  const auto pixels_in = [&](int64_t bytes) { return bytes * width / (row_bytes * demands.row_stride); };
  const int64_t wanted =
      greater(lesser(greater(demands.band_pixels, 2 * kItemSteps / demands.pixel_steps), pixels_in(kSmallBandBytes)),
              lesser(demands.band_pixels, greater(kLeastBandPixels, pixels_in(demands.band_bytes))));
  // Rows that two bands share are staged twice, so a band is no shorter than half of them.
  const int64_t shared_rows = lesser(demands.window_rows / demands.row_stride / 2, kLargestBandBytes / row_bytes);
  rows = ceil_div(height, ceil_div(height, greater(ceil_div(wanted, width), shared_rows)));
  image_bands = ceil_div(height, rows);
  const int64_t image_bytes = product(row_bytes, (rows - 1) * demands.row_stride + demands.window_rows);
  if (image_bytes > kMaxElements) return "one padded band of the input exceeds 2 GiB";
  images = greater(1, lesser(lesser(tensors.batch, wanted / (height * width)), kLargestBandBytes / image_bytes));
  pixels = images * rows * width;

  // With too few bands to share out, threads split the channels instead, and each stages the band for itself.
  const int64_t stagings = ceil_div(tensors.batch, images) * image_bands * demands.groups;
  const int64_t wanted_slices = lesser(ceil_div(4 * kEnoughItems, stagings), total_steps / stagings / kItemSteps);
  slice_panels = stagings >= kEnoughItems ? demands.panels : ceil_div(demands.panels, greater(1, wanted_slices));
  // Threads that write into one pair of cache lines slow each other.
  const int64_t line_panels = ceil_div(kCacheLine, demands.panel_bytes);
  slice_panels = round_up(slice_panels, line_panels * (demands.panels >= 2 * kEnoughItems * line_panels ? 2 : 1));
  slice_panels = greater(slice_panels, demands.least_slice_panels);
  slices = ceil_div(demands.panels, slice_panels);
  items = stagings * slices;
  useful_workers = lesser(items, total_steps / kItemSteps);
  return nullptr;
}

Band BandPlan::band(int64_t index, const Tensors& tensors) const {
  Band band;
  band.first_image = index / image_bands * images;
  band.images = lesser(images, tensors.batch - band.first_image);
  band.first_row = index % image_bands * rows;
  band.rows = lesser(rows, tensors.out_height - band.first_row);
  band.first_pixel = (band.first_image * tensors.out_height + band.first_row) * tensors.out_width;
  band.pixel_count = band.images * band.rows * tensors.out_width;
  return band;
}

// A worker cannot know yet how many others will come, so it starts small.
ItemQueue::Claim ItemQueue::join() {
  const Claim items = claim(kEnoughItems);
  if (items.first < items.end) __atomic_fetch_add(&workers_, 1, __ATOMIC_RELAXED);
  return items;
}

ItemQueue::Claim ItemQueue::next() { return claim(2 * __atomic_load_n(&workers_, __ATOMIC_RELAXED) - 1); }

// Up to one in `parts` of the items left. Slices taken together share their staging.
ItemQueue::Claim ItemQueue::claim(int64_t parts) {
  int64_t first = __atomic_load_n(&next_item_, __ATOMIC_RELAXED), end;
  do {
    if (first >= items_) return {};
    end = lesser(round_up(first + 1, slices_), first + greater(1, (items_ - first) / parts));
  } while (!__atomic_compare_exchange_n(&next_item_, &first, end, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return {first, end};
}

}  // namespace adderctl
