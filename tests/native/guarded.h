// Memory between two pages that fault when touched.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

using Bytes = std::vector<uint8_t>;

// A buffer can touch only one of its two guards, so tests run with each.
enum class Touch { kStart, kEnd };

class Guarded {
 public:
  Guarded(size_t size, Touch touch, uint8_t fill) : size_(size) {
    const size_t page = sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
    mapped_ = usable + 2 * page;
    mapping_ = static_cast<uint8_t*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (mapping_ == MAP_FAILED || (size && mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE))) abort();
    memset(mapping_ + page, fill, usable);
    data_ = mapping_ + page + (touch == Touch::kEnd ? usable - size : 0);
  }

  // A read-only copy.
  template <class T>
  Guarded(const std::vector<T>& values, Touch touch) : Guarded(values.size() * sizeof(T), touch, 0xff) {
    if (size_) memcpy(data_, values.data(), size_);
    const size_t page = sysconf(_SC_PAGESIZE);
    if (size_ && mprotect(mapping_ + page, mapped_ - 2 * page, PROT_READ)) abort();
  }

  Guarded(const Guarded&) = delete;
  ~Guarded() { munmap(mapping_, mapped_); }

  template <class T = uint8_t>
  T* data() const {
    return size_ ? reinterpret_cast<T*>(data_) : nullptr;
  }
  Bytes copy() const { return Bytes(data_, data_ + size_); }

 private:
  uint8_t *mapping_, *data_;
  size_t size_, mapped_;
};
