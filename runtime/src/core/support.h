// The little that the library needs of a standard library. It uses libc alone, so that it loads beside any C++
// runtime and cross-compiles in seconds. Not for the files under isa/: the linker could keep their copy.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

namespace adderctl {

// Null on success, or a static text.
using Error = const char*;
constexpr Error kOutOfMemory = "out of memory";

constexpr size_t kCacheLine = 64;

constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The product of non-negative factors, or INT64_MAX if it overflows.
template <class... Rest>
int64_t product(int64_t first, Rest... rest) {
  const int64_t factors[] = {static_cast<int64_t>(rest)...};
  for (int64_t factor : factors) {
    if (__builtin_mul_overflow(first, factor, &first)) first = INT64_MAX;
  }
  return first;
}

// A base for classes made with `new`, which then gives null if memory ran out.
struct OnHeap {
  static void* operator new(size_t bytes) noexcept { return malloc(bytes); }
  static void operator delete(void* memory) { free(memory); }
};

// Owned memory that starts on a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { free(block_); }

  [[nodiscard]] bool allocate(size_t bytes) { return adopt(malloc(bytes + kCacheLine)); }
  [[nodiscard]] bool allocate_zeros(size_t bytes) { return adopt(calloc(bytes + kCacheLine, 1)); }

  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<uint8_t*>(block_) + (-reinterpret_cast<uintptr_t>(block_) % kCacheLine));
  }

 private:
  bool adopt(void* block) {
    free(block_);
    block_ = block;
    return block != nullptr;
  }

  void* block_ = nullptr;
};

}  // namespace adderctl
