// One thread's scratch memory for one run, in a single allocation.
#pragma once

#include "core/support.h"

namespace adderctl {

class Workspace {
 public:
  // Calls user.reserve(*this) twice: to learn the size, and then to hand out the parts. False if memory ran out.
  template <class User>
  [[nodiscard]] bool provide(User& user) {
    user.reserve(*this);
    if (!memory_.allocate(used_)) return false;
    start_ = memory_.data();
    used_ = 0;
    user.reserve(*this);
    return true;
  }

  // Each part starts on a cache line, and has a spare one after it.
  template <class T>
  void reserve(T*& part, int64_t count) {
    part = start_ ? reinterpret_cast<T*>(start_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), kCacheLine) + kCacheLine;
  }

 private:
  Buffer memory_;
  uint8_t* start_ = nullptr;
  int64_t used_ = 0;
};

}  // namespace adderctl
