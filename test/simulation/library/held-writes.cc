#include "library/held-writes.h"

#include "library/card.h"

namespace simulation {

void HeldWrites::hold(std::span<const iovec> local, const RemoteRange& remote, uint64_t delayNs, bool isToDmabuf) {
  const uint64_t heldAtNs = nowNs();
  Write write{remote, {}, heldAtNs, later(heldAtNs, delayNs), isToDmabuf};
  for (const iovec& range : local) {
    const auto start = static_cast<const std::byte*>(range.iov_base);
    write.bytes.insert(write.bytes.end(), start, start + range.iov_len);
  }
  std::lock_guard lock(mutex_);
  const bool needsAlarm = writes_.empty() || write.dueAtNs < writes_.back().dueAtNs ||
                          remote.queuePairNumber != writes_.back().remote.queuePairNumber;
  writes_.push_back(std::move(write));
  card_.process().count(Object::kHeldWrite)++;
  if (needsAlarm) card_.process().wake();
}

void HeldWrites::place(Write& write) {
  const iovec local{write.bytes.data(), write.bytes.size()};
  // It has completed already, so nobody is left to hear that its target is gone.
  card_.copier.copy({&local, 1}, write.remote, [] { return true; });
  card_.process().count(Object::kHeldWrite)--;
}

bool HeldWrites::placeFor(uint32_t queuePairNumber, bool isToDmabuf) {
  std::lock_guard lock(mutex_);
  bool hasPlacedAll = true;
  writes_.remove_if([&](Write& write) {
    if (write.remote.queuePairNumber != queuePairNumber) return false;
    if (write.isToDmabuf != isToDmabuf) return hasPlacedAll = false;
    place(write);
    return true;
  });
  return hasPlacedAll;
}

uint64_t HeldWrites::placeDue() {
  std::lock_guard lock(mutex_);
  const uint64_t timeNs = nowNs();
  uint64_t nextNs = kNever;
  // Writes to one queue pair land in order.
  std::set<uint32_t> blocked;
  writes_.remove_if([&](Write& write) {
    if (blocked.contains(write.remote.queuePairNumber)) return false;
    if (write.dueAtNs <= timeNs || write.heldAtNs <= card_.fabric.landHeldBeforeNs) {
      place(write);
      return true;
    }
    blocked.insert(write.remote.queuePairNumber);
    nextNs = std::min(nextNs, write.dueAtNs);
    return false;
  });
  return nextNs;
}

}  // namespace simulation
