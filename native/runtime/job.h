#pragma once

#include "memory/memory.h"
#include "runtime/plan.h"

namespace farlane {

// The same numbers are `Outcome` in src/core/addon.ts. Where slices disagree, the highest stands.
enum class Outcome : uint8_t { kDone, kPathFailed, kRegionGone, kPeerGone, kCancelled, kRegionGoneMidway };

// A peer's region, with what each transport needs to reach it. It never changes.
struct Target : Resource {
  uint64_t exposureId = 0;
  uint64_t byteLength = 0;
  bool writable = false;

  std::shared_ptr<Memory> mapping;
  uint32_t boardSlot = 0;

  uint64_t address = 0;
  std::array<uint32_t, kMaxDevices> remoteKeys{};

  void requireAccess(bool isWrite, uint64_t offset, uint64_t length) const {
    require(fits(offset, length, byteLength) && (writable || !isWrite), "a remote range");
  }
};

// One call's ranges. After a failure it can be started again, on any channel, from where the failure began.
struct Job : Resource {
  Job(std::shared_ptr<Memory> local, bool write, size_t expectedRanges)
      : memory(std::move(local)), isWrite(write), plan(memory->byteLength(), expectedRanges) {}

  const std::shared_ptr<Memory> memory;
  const bool isWrite;
  Plan plan;

  // From here on, guarded by the lock of the channel that runs it.
  std::shared_ptr<Target> target;
  Cursor next;
  uint32_t slicesOut = 0;
  uint64_t bytesThisTurn = 0;
  uint64_t queuedAtNs = 0;
  Outcome outcome = Outcome::kDone;

  // The JavaScript thread also reads these.
  std::atomic<bool> running = false;
  std::atomic<uint64_t> bytesMoved = 0;
  // Some of it has reached this target, or may have.
  std::atomic<bool> touchedTarget = false;
};

struct Slice : Extent {
  std::shared_ptr<Job> job;

  template <typename Visit>
  void forEachPiece(Visit visit) const {
    job->plan.forEachPiece(*this, visit);
  }
};

}  // namespace farlane
