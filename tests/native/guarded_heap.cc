// Through the linker's --wrap, the library's own buffers get guard pages too, and start out as NaN. This stands in
// for AddressSanitizer under emulation, and sees the masked loads and stores that a sanitizer may not.
#include <atomic>
#include <map>
#include <mutex>

#include "guarded.h"

namespace {

std::mutex mutex;
std::map<void*, Guarded*> blocks;

void* allocate(size_t size, uint8_t fill) {
  static std::atomic<unsigned> count;
  const Touch touch = count++ % 7 == 0 ? Touch::kStart : Touch::kEnd;
  auto* block = new Guarded((size + 15) / 16 * 16, touch, fill);
  const std::lock_guard lock(mutex);
  blocks[block->data()] = block;
  return block->data();
}

}  // namespace

extern "C" void* __wrap_malloc(size_t size) { return allocate(size, 0xff); }
extern "C" void* __wrap_calloc(size_t count, size_t size) { return allocate(count * size, 0); }

extern "C" void __wrap_free(void* data) {
  if (!data) return;
  const std::lock_guard lock(mutex);
  delete blocks.at(data);
  blocks.erase(data);
}
