// The reference: each primitive spelled out lane by lane. The longest stay out of line, which keeps the build short.
#include "kernel_set.h"

namespace adderctl {
namespace {

struct Portable : Vectors<16> {
  static constexpr int kRegisters = 16;
  static constexpr int kMaxBlocks = 2;
  static constexpr int tile_pixels(int) { return 4; }
  static constexpr bool kTuned = false;

  template <class T, class Lane>
  static ADDERCTL_INLINE T each(Lane lane) {
    T result;
    ADDERCTL_UNROLL for (size_t i = 0; i < sizeof(T) / sizeof(result[0]); ++i) result[i] = lane(i);
    return result;
  }

  // Rounded once.
  [[gnu::noinline]] static Floats fma(Floats a, Floats b, Floats c) {
    return each<Floats>([&](int i) { return __builtin_fmaf(a[i], b[i], c[i]); });
  }
  // Fused or not, whichever is faster.
  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  // `turn` counts the calls within a step, for a processor that has two ways to do it.
  static Floats clamped_difference(Floats a, Floats b, int /*turn*/) {
    return min(splat(1.f), max(splat(-1.f), a - b));
  }
  // Ties to even, for values up to 255. Any result below 1 will do for a negative value or a NaN.
  [[gnu::noinline]] static Ints round(Floats value) {
    return each<Ints>([&](int i) { return value[i] > 0 ? int32_t(__builtin_rintf(value[i])) : 0; });
  }
  static Ints widen(Codes codes) { return __builtin_convertvector(codes, Ints); }
  // Saturating.
  [[gnu::noinline]] static Codes pack(Ints value) {
    return each<Codes>([&](int i) { return uint8_t(value[i] < 0 ? 0 : smaller(value[i], 255)); });
  }
  [[gnu::noinline]] static Bytes pack(Ints a, Ints b, Ints c, Ints d) {
    const Codes parts[] = {pack(a), pack(b), pack(c), pack(d)};
    return load<Bytes>(parts);
  }
  [[gnu::noinline]] static Shorts multiply_fraction(Shorts a, Shorts b) {
    return each<Shorts>([&](int i) { return int16_t((a[i] * b[i] + (1 << 14)) >> 15); });
  }
  static Ints even_lanes(Ints a, Ints b) { return Ints{a[0], a[2], b[0], b[2]}; }
  static Ints odd_lanes(Ints a, Ints b) { return Ints{a[1], a[3], b[1], b[3]}; }
  // These three work within each 16 bytes.
  template <class T>
  [[gnu::noinline]] static T zip_low(T a, T b) {
    return each<T>([&](int i) { return (i % 2 ? b : a)[i / 2]; });
  }
  template <class T>
  [[gnu::noinline]] static T zip_high(T a, T b) {
    return each<T>([&](int i) { return (i % 2 ? b : a)[(sizeof a / sizeof a[0] + i) / 2]; });
  }
  static Bytes pack_quarters(Ints a, Ints b, Ints c, Ints d) { return pack(a, b, c, d); }

  static constexpr int table_pixels(int) { return 1; }
  // Within each 16 bytes, for indices below 16.
  [[gnu::noinline]] static Bytes look_up(Bytes table, Bytes indices) {
    return each<Bytes>([&](int i) { return table[indices[i] & 15]; });
  }
  // source[indices[i]], for indices below kCount. It may read a whole vector.
  template <int kCount>
  static Bytes pick(const uint8_t* source, Bytes indices) {
    return look_up(load<Bytes>(source), indices);
  }
  // For values below 128.
  static Bytes distance(Bytes a, Bytes b) { return a > b ? a - b : b - a; }
  // Each 16 bytes of `low` hold eight channels, and those of `high` eight more. Calls put(i, vector) with their sums.
  template <class Put>
  static void sum_tables(Halves low, Halves high, Put put) {
    for (int i = 0; i < 4; ++i) put(i, each<Ints>([&](int lane) { return (i < 2 ? low : high)[i % 2 * 4 + lane]; }));
  }
};

struct ByteAdder : ByteOp<Portable> {
  static constexpr Correction kCorrection = Correction::kLessMagnitude;

  static void step(Ints& acc, Bytes x, Bytes w, int) {
    const Bytes lower = smaller(x, w);
    const V::Words distances = V::Words((x - lower) | (w - lower));
    for (int shift = 0; shift < 32; shift += 8) acc += Ints(distances >> shift & 0xff);
  }
};

struct ByteProduct : ByteOp<Portable> {
  static void add_distances(Ints& acc, Bytes x, Bytes w) { ByteAdder::step(acc, x, w, 0); }
  static void step(Ints& acc, Bytes x, Bytes w, int) {
    for (int shift = 0; shift < 32; shift += 8) {
      acc += Ints(V::Words(x) >> shift & 0xff) * (Ints(V::Words(w) << (24 - shift)) >> 24);
    }
  }
};

}  // namespace

const KernelSet kPortable = make_kernel_set<ByteAdder, ByteProduct>("portable");

}  // namespace adderctl
