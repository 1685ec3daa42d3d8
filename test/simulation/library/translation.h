// From a key and an iova to an address. Inline, as it runs twice for every request.
#pragma once

#include "shared/fabric.h"

namespace simulation {

/** What a key gives access to. Empty unless its slot holds a region of that domain, with those rights. */
struct Extent {
  Extent(const ProcessRecord& owner, uint32_t slot, uint32_t domain, uint32_t rights) {
    if (slot >= kMaxRegions) return;
    const RegionRecord& region = owner.regions[slot];
    if (region.domain != domain || (region.access & rights) != rights) return;
    iova = region.iova;
    address = region.address;
    lengthBytes = region.lengthBytes;
  }

  bool covers(uint64_t start, uint64_t countBytes) const {
    return start - iova < lengthBytes && countBytes <= lengthBytes - (start - iova);
  }

  uint64_t iova = 0, address = 0, lengthBytes = 0;
};

/** Gives 0 unless the key covers the whole range. */
inline uint64_t translate(const ProcessRecord& owner, uint32_t slot, uint32_t domain, uint32_t rights, uint64_t iova,
                          uint64_t lengthBytes) {
  const Extent extent(owner, slot, domain, rights);
  return extent.covers(iova, lengthBytes) ? extent.address + (iova - extent.iova) : 0;
}

inline bool isDmabuf(const ProcessRecord& owner, uint32_t slot) {
  return slot < kMaxRegions && owner.regions[slot].isDmabuf;
}

/** The remote side of a read or a write, as its packets name it. */
struct RemoteRange {
  uint32_t queuePairNumber, key;
  uint64_t iova;
  uint32_t lengthBytes;
  bool isWrite;
  /** It is a posted receive, which needs no remote right. */
  bool isReceive = false;

  uint32_t right() const {
    return isReceive ? IBV_ACCESS_LOCAL_WRITE : isWrite ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
  }
};

}  // namespace simulation
