#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cuda/memory.h"

namespace cuda {
namespace {

uint8_t* mapOrAbort(size_t length, int flags, int file, size_t offset) {
  void* bytes = mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, file, static_cast<off_t>(offset));
  if (bytes == MAP_FAILED) std::abort();
  return static_cast<uint8_t*>(bytes);
}

}  // namespace

Pages::Pages(size_t byteLength, int ordinal)
    : size(byteLength), device(ordinal), bytes_(mapOrAbort(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {}

Pages::~Pages() {
  munmap(bytes_, size);
  for (Window& window : windows_) munmap(window.shared, window.seen.size());
}

void Pages::read(size_t offset, uint8_t* to, size_t length) {
  std::lock_guard lock(mutex_);
  for (Window& window : windows_) {
    if (!window.needsFlush) takeRemoteWrites(window, offset, length);
  }
  std::memcpy(to, bytes_ + offset, length);
}

void Pages::addWindow(size_t offset, size_t length, int file, size_t fileOffset) {
  std::lock_guard lock(mutex_);
  for (Window& window : windows_) takeRemoteWrites(window, offset, length);
  uint8_t* shared = mapOrAbort(length, MAP_SHARED, file, fileOffset);
  std::memcpy(shared, bytes_ + offset, length);
  windows_.push_back(
      {offset, shared, {shared, shared + length}, setting("needsFlush") != 0, setting("dropsRemoteWrites") != 0});
}

void Pages::flush() {
  std::lock_guard lock(mutex_);
  for (Window& window : windows_) takeRemoteWrites(window, 0, size);
}

void Pages::takeRemoteWrites(Window& window, size_t offset, size_t length) {
  if (window.dropsWrites) return;
  const size_t end = std::min(offset + length, window.offset + window.seen.size());
  for (size_t at = std::max(offset, window.offset); at < end; at++) {
    const size_t index = at - window.offset;
    const uint8_t byte = window.shared[index];
    if (byte == window.seen[index]) continue;
    bytes_[at] = window.seen[index] = byte;
    for (Window& other : windows_) {
      const size_t there = at - other.offset;
      if (&other != &window && there < other.seen.size()) other.shared[there] = other.seen[there] = byte;
    }
  }
}

void Pages::write(size_t offset, const uint8_t* from, size_t length) {
  std::lock_guard lock(mutex_);
  std::memcpy(bytes_ + offset, from, length);
  for (Window& window : windows_) {
    const size_t first = std::max(offset, window.offset);
    const size_t end = std::min(offset + length, window.offset + window.seen.size());
    if (first >= end) continue;
    std::memcpy(window.shared + first - window.offset, bytes_ + first, end - first);
    std::memcpy(window.seen.data() + first - window.offset, bytes_ + first, end - first);
  }
}

}  // namespace cuda
