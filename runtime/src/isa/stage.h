// Copies a band of the input into a padded buffer, converting on the way. Every store is a whole vector: it may
// run into the next pixel, which is written later.
#pragma once

#include "kernels.h"
#include "vectors.h"

namespace adderctl {
namespace {

template <class V, Conversion kConversion>
struct Converter {
  using Bytes = typename V::Bytes;
  using Floats = typename V::Floats;
  using Halves = typename V::Halves;
  using Shorts = typename V::Shorts;
  static constexpr size_t kSourceSize = kConversion <= kNarrowAndWidenBytes ? 1 : 4;
  static constexpr size_t kStagedSize = kConversion < kBytesToShorts ? 1 : kConversion == kBytesToShorts ? 2 : 4;
  static constexpr size_t kSourceBytes = V::kBytes / kStagedSize * kSourceSize;  // for one staged vector

  explicit Converter(Narrowing to)
      : offset(to.offset - Shorts{}),
        multiplier(to.multiplier - Shorts{}),
        limit(to.limit - Shorts{}),
        byte_offset(uint8_t(to.offset) - Bytes{}),
        byte_limit(uint8_t(to.limit) - Bytes{}) {}

  ADDERCTL_INLINE Shorts narrow(Shorts codes) const {
    return smaller(V::multiply_fraction(codes - smaller(codes, offset), multiplier), limit);
  }

  ADDERCTL_INLINE Bytes operator()(const uint8_t* source) const {
    if constexpr (kConversion == kNarrowBytes) {
      const Bytes x = load<Bytes>(source);
      const Halves pairs = Halves(x - smaller(x, byte_offset));
      const auto scale = [&](Halves codes) { return Halves(V::multiply_fraction(Shorts(codes), multiplier)); };
      return smaller(Bytes(scale(pairs & 0xff) | scale(pairs >> 8) << 8), byte_limit);
    } else if constexpr (kConversion == kBytesToShorts) {
      return Bytes(__builtin_convertvector(load<typename VectorOf<uint8_t, kSourceBytes>::Type>(source), Halves));
    } else if constexpr (kConversion == kWidenBytes) {
      return Bytes(V::to_floats(V::widen(load<typename V::Codes>(source))));
    } else if constexpr (kConversion == kNarrowAndWidenBytes) {
      const auto codes = V::widen(load<typename V::Codes>(source));
      return Bytes(V::to_floats(typename V::Ints(narrow(Shorts(codes)))));
    } else if constexpr (kConversion == kReluFloats) {
      return Bytes(V::max(Floats{}, load<Floats>(source)));
    } else if constexpr (kConversion == kFoldInfinity) {
      const Floats x = load<Floats>(source), infinity = V::splat(__builtin_inff());
      return Bytes(x == -infinity ? infinity : x);
    } else {
      return load<Bytes>(source);
    }
  }

  Shorts offset, multiplier, limit;
  Bytes byte_offset, byte_limit;
};

template <class V, Conversion kConversion>
void stage(const StageArgs& shared) {
  using Bytes = typename V::Bytes;
  using Convert = Converter<V, kConversion>;
  const StageArgs args = shared;  // a copy, which no store can alias
  const Convert convert(args.narrowing);
  const size_t pixel_bytes = args.staged_pixel_bytes;
  const size_t source_step = args.columns.step * args.pixel_bytes;

  // A row with no gaps on either side is copied as one long span.
  const size_t columns = args.columns.end - args.columns.begin;
  const bool contiguous =
      source_step == args.channels * Convert::kSourceSize && pixel_bytes == args.channels * Convert::kStagedSize;
  const size_t spans = contiguous ? columns > 0 : columns,
               span_channels = contiguous ? columns * args.channels : args.channels;
  const size_t span_bytes = contiguous ? columns * pixel_bytes : pixel_bytes;
  const size_t whole = span_channels * Convert::kStagedSize / V::kBytes;
  const size_t rest = span_channels * Convert::kStagedSize % V::kBytes;
  const Bytes rest_mask = V::leading_mask(rest);  // depth padding is zero

  uint8_t* staged = args.staged;
  const auto pad = [&](size_t count) __attribute__((always_inline)) {
    for (; count; --count, staged += pixel_bytes) {
      size_t at = 0;
      do store(staged + at, load<Bytes>(args.padding + at));
      while ((at += V::kBytes) < pixel_bytes);
    }
  };

  pad(args.rows.begin * args.columns.count);
  for (int64_t row = args.rows.begin; row < args.rows.end; ++row) {
    pad(args.columns.begin);
    size_t start = (args.rows.first + row * args.rows.step) * args.row_bytes +
                   (args.columns.first + args.columns.begin * args.columns.step) * args.pixel_bytes;
    for (size_t span = 0; span < spans; ++span, start += source_step, staged += span_bytes) {
      const uint8_t* source = args.image + start;
      for (size_t i = 0; i < whole; ++i, source += Convert::kSourceBytes)
        store(staged + i * V::kBytes, convert(source));
      if (!rest) continue;
      const size_t readable = args.tensor_end - source;
      if (__builtin_expect(readable >= Convert::kSourceBytes, true)) {
        store(staged + whole * V::kBytes, convert(source) & rest_mask);
      } else {
        const Bytes tail = V::template load_part<Bytes>(source, readable);
        store(staged + whole * V::kBytes, convert(reinterpret_cast<const uint8_t*>(&tail)) & rest_mask);
      }
    }
    pad(args.columns.count - args.columns.end);
  }
  pad((args.rows.count - args.rows.end) * args.columns.count);
}

template <class V>
void list_windows(int32_t* windows, int32_t first, int32_t rows, int32_t row_step, int32_t columns,
                  int32_t column_step) {
  typename V::Words lanes;  // unsigned, since lanes past a row's end may wrap
  for (int lane = 0; lane < V::kLanes; ++lane) lanes[lane] = lane;
  lanes = lanes * uint32_t(column_step) + uint32_t(first);
  for (int32_t row = 0; row < rows; ++row, windows += columns, lanes += uint32_t(row_step)) {
    auto next = lanes;
    for (int32_t column = 0; column < columns; column += V::kLanes, next += uint32_t(column_step) * V::kLanes) {
      store(windows + column, next);
    }
  }
}

}  // namespace
}  // namespace adderctl
