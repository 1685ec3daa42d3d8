#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/failure.h"
#include "memory/memory.h"

namespace farlane {

struct Range {
  uint64_t localOffset;
  uint64_t remoteOffset;
  uint64_t length;
};

// A place in a plan.
struct Cursor {
  size_t rangeIndex = 0;
  uint64_t offsetInRange = 0;
  uint64_t bytesBefore = 0;
};

struct SliceLimits {
  uint64_t bytes;
  uint32_t pieces;
  bool allowsDeviceTarget = true;
};

// A run of a plan. Its pieces are ranges, of which the first and the last may be cut.
struct Extent {
  Cursor start;
  uint64_t bytes = 0;
  uint32_t pieces = 0;
};

// What one call moves: its ranges, inside the local memory, with neighbours merged and empty ones dropped.
class Plan {
 public:
  Plan(std::shared_ptr<Memory> local, bool write, size_t expectedRanges, bool background = false)
      : memory(std::move(local)), isWrite(write), isBackground(background) {
    ranges_.reserve(expectedRanges);
  }

  std::shared_ptr<Memory> memory;
  bool isWrite;
  // It gets only a small share of the lanes while other jobs wait.
  bool isBackground;

  void add(uint64_t localOffset, uint64_t remoteOffset, uint64_t length) {
    require(fits(localOffset, length, memory->byteLength()) && fits(remoteOffset, length, UINT64_MAX), "a range");
    require(!__builtin_add_overflow(bytes_, length, &bytes_), "a call's size");
    if (length == 0) return;
    remoteEnd_ = std::max(remoteEnd_, remoteOffset + length);
    if (!ranges_.empty()) {
      Range& last = ranges_.back();
      if (last.localOffset + last.length == localOffset && last.remoteOffset + last.length == remoteOffset) {
        last.length += length;
        return;
      }
    }
    ranges_.push_back({localOffset, remoteOffset, length});
  }

  uint64_t bytes() const { return bytes_; }
  uint64_t remoteEnd() const { return remoteEnd_; }
  Extent whole() const { return {{}, bytes_, static_cast<uint32_t>(ranges_.size())}; }

  // Whether the side that is written, which lies in `destination`, has large ranges that are not faulted in yet.
  bool writesFreshPages(const Memory& destination) const {
    return bytes_ >= Pager::kLargeWriteBytes && std::ranges::any_of(ranges_, [&](const Range& range) {
             return range.length >= Pager::kLargeWriteBytes &&
                    destination.isFresh(isWrite ? range.remoteOffset : range.localOffset, range.length);
           });
  }

  // The longest run from `cursor` that the limits allow. Moves the cursor past it.
  Extent cut(Cursor& cursor, SliceLimits limits) const {
    return cut(cursor, limits, [](uint64_t, uint64_t) { return UINT64_MAX; });
  }

  // The run also ends where a piece would cross a seam. `bytesToSeam` is given a local and a remote offset.
  template <typename BytesToSeam>
  Extent cut(Cursor& cursor, SliceLimits limits, BytesToSeam bytesToSeam) const {
    Extent extent{cursor};
    while (cursor.rangeIndex < ranges_.size() && extent.pieces < limits.pieces && extent.bytes < limits.bytes) {
      const Range& range = ranges_[cursor.rangeIndex];
      uint64_t skipped = cursor.offsetInRange;
      uint64_t taken = std::min(range.length - skipped, limits.bytes - extent.bytes);
      taken = std::min(taken, bytesToSeam(range.localOffset + skipped, range.remoteOffset + skipped));
      extent.bytes += taken;
      extent.pieces++;
      cursor.offsetInRange += taken;
      if (cursor.offsetInRange < range.length) break;
      cursor.rangeIndex++;
      cursor.offsetInRange = 0;
    }
    cursor.bytesBefore += extent.bytes;
    return extent;
  }

  template <typename Visit>
  void forEachPiece(const Extent& extent, Visit visit) const {
    const Range* range = ranges_.data() + extent.start.rangeIndex;
    uint64_t skipped = extent.start.offsetInRange;
    for (uint64_t left = extent.bytes; left > 0; range++, skipped = 0) {
      uint64_t length = std::min(range->length - skipped, left);
      visit(Range{range->localOffset + skipped, range->remoteOffset + skipped, length});
      left -= length;
    }
  }

 private:
  std::vector<Range> ranges_;
  uint64_t bytes_ = 0;
  uint64_t remoteEnd_ = 0;
};

}  // namespace farlane
