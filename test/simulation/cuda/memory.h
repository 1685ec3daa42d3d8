#pragma once

#include <memory>
#include <vector>

#include "cuda/driver.h"

namespace cuda {

/** The bytes of an allocation, which lie far from the addresses that the program is given for them. */
class Pages {
 public:
  Pages(size_t size, int device);
  ~Pages();

  void read(size_t offset, uint8_t* to, size_t length);
  void write(size_t offset, const uint8_t* from, size_t length);

  /** From now on the file at `fileOffset` stands for those bytes, as a card sees them through a dma-buf. */
  void addWindow(size_t offset, size_t length, int file, size_t fileOffset);

  /** Lands what cards have written. */
  void flush();

  const size_t size;
  const int device;

 private:
  struct Window {
    size_t offset;
    uint8_t* shared;
    /** What `shared` held when it was last looked at, so that a difference is a card's write. */
    std::vector<uint8_t> seen;
    bool needsFlush;
    bool dropsWrites;
  };

  void takeRemoteWrites(Window& window, size_t offset, size_t length);

  std::mutex mutex_;
  uint8_t* bytes_;
  std::vector<Window> windows_;
};

/** A part of a copy that lies in one allocation. */
struct Extent {
  std::shared_ptr<Pages> pages;
  size_t offset;
  size_t length;
};

/** Empty unless one copy may cover the range: one allocation, or chunks that are mapped side by side. Needs the lock.
 */
std::vector<Extent> extentsOf(Address address, size_t length);

/** Whether the range lies in one registration that the current context may use. Needs the lock. */
bool isPinned(Address address, size_t length);

/** As the driver does before it frees or unpins memory. */
void waitForAllStreams(std::unique_lock<std::mutex>& lock);

}  // namespace cuda
