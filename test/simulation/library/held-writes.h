#pragma once

#include <cstddef>
#include <list>
#include <vector>

#include "library/remote-copy.h"

namespace simulation {

/** Writes that have completed but not landed. They outlive the queue pair that sent them. Any thread may call. */
class HeldWrites {
 public:
  explicit HeldWrites(Card& card) : card_(card) {}

  void hold(std::span<const iovec> local, const RemoteRange& remote, uint64_t delayNs, bool isToDmabuf);
  /**
   * Places those for one queue pair that a read of host memory, or of a dma-buf, pushes ahead of it. The two take
   * different ways over PCIe. Gives whether that was all of them.
   */
  bool placeFor(uint32_t queuePairNumber, bool isToDmabuf);
  /** Gives the time when the next is due. */
  uint64_t placeDue();

 private:
  struct Write {
    RemoteRange remote;
    std::vector<std::byte> bytes;
    uint64_t heldAtNs, dueAtNs;
    bool isToDmabuf;
  };

  void place(Write& write);

  Card& card_;
  std::mutex mutex_;
  std::list<Write> writes_;
};

}  // namespace simulation
