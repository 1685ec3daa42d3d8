// The layout of the fabric file. Every process maps it, and any of them can be stopped or killed at any moment, so
// nothing in it is guarded by a lock.
#pragma once

#include <infiniband/verbs.h>
#include <linux/futex.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "shared/device-model.h"
#include "shared/faults.h"

namespace simulation {

constexpr uint32_t kMaxDevices = 2048;
constexpr uint32_t kMaxProcesses = 256;
constexpr uint32_t kMaxQueuePairs = 65536;
constexpr uint32_t kMaxRegions = 32768;
constexpr uint32_t kNoDevice = UINT32_MAX;
constexpr uint64_t kUnlimited = UINT64_MAX;
constexpr uint64_t kNever = UINT64_MAX;

enum class Violation {
  kSendQueueFull,
  kCompletionOverrun,
  kBadLocalKey,
  kBadRequest,
  kBadState,
  kBadAttribute,
  kDestroyOrder,
  kUnacknowledgedEvent,
  kUnmappedRegion,
  kEmptyRequest,
};
inline constexpr std::array kViolationNames = {
    "sendQueueFull", "completionOverrun", "badLocalKey",         "badRequest",     "badState",
    "badAttribute",  "destroyOrder",      "unacknowledgedEvent", "unmappedRegion", "emptyRequest"};

enum class Object { kContext, kDomain, kRegion, kChannel, kCompletionQueue, kQueuePair, kLockedByte, kHeldWrite };
inline constexpr std::array kObjectNames = {"contexts",           "protectionDomains", "memoryRegions",
                                            "completionChannels", "completionQueues",  "queuePairs",
                                            "lockedBytes",        "heldWrites"};

enum Traffic { kPostCalls, kWorkRequests, kBytesWritten, kBytesRead, kFailedRequests };
inline constexpr std::array kTrafficNames = {"postCalls", "workRequests", "bytesWritten", "bytesRead",
                                             "failedRequests"};

/** How a device has been used, apart from its traffic. */
struct DeviceUse {
  std::array<std::atomic<uint64_t>, kControlSiteCount> calls, mainThreadCalls;
  std::atomic<uint64_t> registrations, relaxedRegistrations, largestRegistrationBytes;
  std::array<std::atomic<uint64_t>, kMaxCompletionVectors> completionQueuesByVector;
  std::array<std::atomic<uint64_t>, kMaxBondMembers> bytesByMember;
  /** Of the queue pair that last reached RTS. */
  std::atomic<uint32_t> partitionKey, trafficClass, serviceLevel, maxReads, isGlobal;
};

/** A device and its only port. */
struct DeviceRecord {
  DeviceModel model;
  // These two are odd while the fault lasts. Counting changes lets a late reader raise an event for each.
  std::atomic<uint32_t> portChanges, fatalChanges;
  std::atomic<uint32_t> mtuBytes;
  std::atomic<bool> isBlackHole;
  std::atomic<uint64_t> dropAboveBytes, bytesPerSecond, delayNs, roomBytes;
  std::array<std::atomic<uint64_t>, kControlSiteCount> callDelaysNs, callsUnderWay;
  std::atomic<uint32_t> openedCount;
  DeviceUse use;
  /** For each member of a bond. */
  alignas(64) std::array<std::atomic<uint64_t>, kMaxBondMembers> busyUntilNs;
  std::array<std::atomic<uint64_t>, kTrafficNames.size()> traffic;

  bool isDown() const { return portChanges % 2 == 1; }
  bool isFatal() const { return fatalChanges % 2 == 1; }
};

struct RegionRecord {
  /** Unique in the fabric, and 0 while the slot is free. Written last. */
  std::atomic<uint32_t> domain;
  std::atomic<uint32_t> access;
  std::atomic<bool> isDmabuf;
  std::atomic<uint64_t> iova, address, lengthBytes;
};

// A key is a tag and a slot, so the next registration gets a freed key at once, and an lkey is never an rkey.
constexpr uint32_t kLocalKeyBase = 0x100000;
constexpr uint32_t kRemoteKeyBase = 0x200000;

/** The one copy that a process has under way. See `library/remote-copy.cc`. */
struct CopyRecord {
  /** 0 when idle, else a serial number above the target's slot. */
  std::atomic<uint64_t> ticket;
  std::atomic<pid_t> threadId;
  struct {
    std::atomic<uint64_t> address, lengthBytes;
  } remoteRange;
};

struct ProcessRecord {
  /** A robust mutex, held for life: the kernel marks it at death, so a reused pid is never taken for the process. */
  pthread_mutex_t life;
  std::atomic<pid_t> pid;
  alignas(64) std::atomic<uint32_t> doorbell;
  CopyRecord copy;
  std::array<std::atomic<int64_t>, kObjectNames.size()> objects;
  std::atomic<uint32_t> regionSlotsUsed;
  alignas(64) std::array<RegionRecord, kMaxRegions> regions;

  bool isAlive() const { return (__atomic_load_n(&life.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0; }
  std::atomic<int64_t>& count(Object kind) { return objects[static_cast<size_t>(kind)]; }
  void wake();
  void sleep(uint32_t doorbellSeen, uint64_t untilNs);
};

struct QueuePairRecord {
  static constexpr uint32_t kPsnAgreed = UINT32_MAX;

  std::atomic<bool> isTaken;
  /** Number and state share a word, so that a peer cannot change the state of the slot's next user. */
  std::atomic<uint32_t> numberAndState;
  /** The number above an `ibv_event_type` that the owner has yet to raise, or 0. */
  std::atomic<uint32_t> numberAndEvent;
  std::atomic<uint32_t> generation, process, device, domain, access, bondMember, partitionKey;
  std::atomic<uint32_t> peerNumber, peerDevice, receivePsn, mtuBytes, maxIncomingReads;
  /** Moves the sequence number that a query gives: by one for each chain, where a card counts packets. */
  std::atomic<uint32_t> requestsTaken;

  ibv_qp_state state() const { return static_cast<ibv_qp_state>(numberAndState & 0xff); }
  uint32_t number() const { return numberAndState >> 8; }
  bool responds(uint32_t wantedNumber) const {
    const uint32_t word = numberAndState;
    return word == (wantedNumber << 8 | IBV_QPS_RTS) || word == (wantedNumber << 8 | IBV_QPS_RTR);
  }
};

/** The oldest receives of a queue pair. Its owner shows them, its peer fills them, and its owner completes them. */
struct ReceiveRing {
  struct Entry {
    uint64_t iova;
    uint32_t key, lengthBytes, immediate;
    bool hasImmediate, isSolicited;
  };

  Entry& at(uint64_t count) { return entries[count % entries.size()]; }

  std::atomic<uint64_t> shownCount, filledCount;
  std::array<Entry, 256> entries;
};

struct Fabric {
  uint32_t deviceCount;
  uint64_t seed;

  std::atomic<bool> movesNothing;
  std::atomic<bool> takesDmabufs, dropsDmabufWrites;
  /** BAR1: how many bytes of dma-bufs a process can have registered. */
  std::atomic<uint64_t> dmabufWindowBytes;
  std::atomic<uint32_t> staleKeyStatus;
  std::atomic<uint64_t> lockedLimitBytes, placementDelayNs, retryTimeoutNs;
  /** Writes held since before this time are due. */
  std::atomic<uint64_t> landHeldBeforeNs;
  FaultTable faults;

  std::array<std::atomic<uint64_t>, kViolationNames.size()> violations;
  std::atomic<uint32_t> lastDomain, processSlotsUsed, queuePairSlotsUsed;
  /** Where the search for a free slot starts. */
  std::atomic<uint32_t> likelyFreeQueuePairSlot;
  std::array<DeviceRecord, kMaxDevices> devices;
  std::array<QueuePairRecord, kMaxQueuePairs> queuePairs;
  std::array<ProcessRecord, kMaxProcesses> processes;
  std::array<ReceiveRing, kMaxQueuePairs> receiveRings;

  /** Maps the file, after making it if asked to. Gives null and `errno` on failure. */
  static Fabric* map(const char* path, bool create);

  std::span<ProcessRecord> usedProcesses() { return {processes.data(), processSlotsUsed.load()}; }
  std::span<DeviceRecord> usedDevices() { return {devices.data(), deviceCount}; }
  std::span<QueuePairRecord> usedQueuePairs() { return {queuePairs.data(), queuePairSlotsUsed.load()}; }
  QueuePairRecord& queuePair(uint32_t number) { return queuePairs[number % kMaxQueuePairs]; }
  ReceiveRing& receives(uint32_t number) { return receiveRings[number % kMaxQueuePairs]; }
  void report(Violation kind) { violations[static_cast<size_t>(kind)]++; }
  void freeQueuePair(QueuePairRecord& record);
  /** Moves a connected queue pair of any process to the error state, and has its owner raise the event. */
  bool breakQueuePair(uint32_t number, ibv_event_type event);
};

uint64_t nowNs();

template <typename Number>
void raiseTo(std::atomic<Number>& highest, std::type_identity_t<Number> value) {
  for (Number seen = highest; seen < value && !highest.compare_exchange_weak(seen, value);) continue;
}

constexpr uint64_t later(uint64_t timeNs, uint64_t delayNs) {
  return delayNs > kNever - timeNs ? kNever : timeNs + delayNs;
}

}  // namespace simulation
