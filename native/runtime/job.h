#pragma once

#include "memory/memory.h"
#include "runtime/plan.h"

namespace farlane {

// The same numbers are `Outcome` in src/core/addon.ts. Where slices disagree, the highest stands.
enum class Outcome : uint8_t { kDone, kPathFailed, kRegionGone, kPeerGone, kCancelled, kRegionGoneMidway };

// A peer's region, with what each transport needs to reach it. It never changes, except that devices can be added.
struct Target : Resource {
  uint64_t exposureId = 0;
  uint64_t byteLength = 0;
  bool writable = false;
  bool isDevice = false;

  std::shared_ptr<Memory> mapping;
  uint32_t boardSlot = 0;

  uint64_t address = 0;
  KeyTable remoteKeys;

  void requireAccess(bool isWrite, uint64_t offset, uint64_t length) const {
    require(fits(offset, length, byteLength) && (writable || !isWrite), "a remote range");
  }
};

// How far a job has come. The lock of the channel that runs it guards this.
struct JobProgress {
  Cursor next;
  uint32_t slicesOut = 0;
  uint64_t bytesThisTurn = 0;
  uint64_t queuedAtNs = 0;
  Outcome outcome = Outcome::kDone;

  // The JavaScript thread also reads these.
  std::atomic<bool> running = false;
  std::atomic<uint64_t> bytesMoved = 0;
  // Some of it has reached the target, or may have.
  std::atomic<bool> touchedTarget = false;
};

// A plan on its way to one target. After a failure it can be started again, on any channel, from where that began.
struct Job : Resource {
  explicit Job(Plan finished) : plan(std::move(finished)) {}

  const Plan plan;
  // It changes only while the job is not running.
  std::shared_ptr<Target> target;
  JobProgress progress;
};

struct Slice : Extent {
  std::shared_ptr<Job> job;
  // Its call was given up while it was on its way, and `job` is a stand-in with memory of its own.
  bool isOrphan = false;

  template <typename Visit>
  void forEachPiece(Visit visit) const {
    job->plan.forEachPiece(*this, visit);
  }
};

}  // namespace farlane
