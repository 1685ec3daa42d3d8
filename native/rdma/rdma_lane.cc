#include "rdma/rdma_lane.h"

#include <sys/epoll.h>

#include "base/clock.h"

namespace farlane {
namespace {

constexpr uint64_t kChainBytes = 512 << 10;
// A small call waits behind what its lane holds. So a lane that is slow to answer gets a smaller window.
constexpr uint64_t kMinWindowBytes = 256 << 10;
// A lone port takes nothing from another, and with full chains it pays for fewer completions.
constexpr uint64_t kMinLoneWindowBytes = 4 * kChainBytes;
constexpr uint64_t kMaxWindowBytes = 8 << 20;
constexpr uint64_t kSlowChainNs = 20'000'000;

}  // namespace

RdmaLane::RdmaLane(std::shared_ptr<Channel> channel, std::shared_ptr<QueuePair> queuePair, RdmaPath path)
    : Lane(std::move(channel), path.ends),
      queuePair_(std::move(queuePair)),
      path_(std::move(path)),
      freeRequests_(queuePair_->sendDepth),
      windowBytes_(2 * kChainBytes) {
  require(freeRequests_ >= 2 && path_.ends.remoteSlot < kMaxDevices, "an RDMA path");
}

uint32_t RdmaLane::sendSequence() {
  auto lock = interrupt();
  if (!queuePair_) throw Failure{"ibv_query_qp", ECANCELED};
  return queuePair_->query(IBV_QP_SQ_PSN).sq_psn;
}

void RdmaLane::disconnect() noexcept {
  // Destroying is slow, so TypeScript does it in the background, unless the card holds requests of ours.
  if (!chains_.empty()) queuePair_->close();
  queuePair_.reset();
  path_.localScratch.reset();
}

Progress RdmaLane::pump(Pumper pumper) {
  // An idle lane is pumped for a new job or for a late wake-up, which would keep its descriptor ready for ever.
  if (pumper == Pumper::kReactor && (armed_ || chains_.empty()) && queuePair_->consumeWakeUp()) armed_ = false;
  bool posted = postChain();
  if (reap() || posted) return Progress::kWorked;
  return chains_.empty() ? Progress::kIdle : Progress::kWaiting;
}

bool RdmaLane::armWakeUp() {
  watch(queuePair_->wakeUpDescriptor(), EPOLLIN);
  queuePair_->arm();
  armed_ = true;
  return !reap();
}

Extent RdmaLane::cut(Job& job, SliceLimits limits) const {
  const Keys& localKeys = *job.plan.memory->localKeys[path_.ends.localSlot];
  const Keys& remoteKeys = *job.target->remoteKeys[path_.ends.remoteSlot];
  if (localKeys.isWhole() && remoteKeys.isWhole()) return Lane::cut(job, limits);
  return job.plan.cut(job.progress.next, limits, [&](uint64_t localOffset, uint64_t remoteOffset) {
    return std::min(localKeys.bytesFrom(localOffset), remoteKeys.bytesFrom(remoteOffset));
  });
}

bool RdmaLane::postChain() {
  // One request is kept for the read that follows writes.
  uint32_t room = std::min(freeRequests_, kChainRequests);
  uint64_t chainBytes = std::min(kChainBytes, windowBytes_ / 2);
  Chain chain{};
  uint64_t bytes = 0;
  // A read pushes only the writes that take its way over PCIe, so a slice for device memory has a chain to itself.
  bool isForDevice = false;
  while (chain.requests + 1 < room && bytes < chainBytes && bytesInFlight < windowBytes_ && !isForDevice) {
    const Slice* slice =
        take({.bytes = chainBytes, .pieces = room - 1 - chain.requests, .allowsDeviceTarget = chain.slices == 0});
    if (!slice) break;
    const Job& job = *slice->job;
    isForDevice = job.target->isDevice;
    uint64_t localAddress = job.plan.memory->localAddress();
    const Keys& localKeys = *job.plan.memory->localKeys[path_.ends.localSlot];
    const Keys& remoteKeys = *job.target->remoteKeys[path_.ends.remoteSlot];
    uint32_t firstRequest = chain.requests;
    slice->forEachPiece([&](Range piece) {
      // How many slices of the chain may have landed, if this request is refused.
      requests_[chain.requests].wr_id = chain.slices + (chain.requests > firstRequest);
      ibv_sge local{localAddress + piece.localOffset, static_cast<uint32_t>(piece.length),
                    localKeys.at(piece.localOffset)};
      addRequest(chain.requests++, job.plan.isWrite, local, job.target->address + piece.remoteOffset,
                 remoteKeys.at(piece.remoteOffset));
    });
    // It is the processor that reads inline data.
    if (job.plan.memory->isDevice()) {
      for (uint32_t index = firstRequest; index < chain.requests; index++) requests_[index].send_flags = 0;
    }
    chain.slices++;
    bytes += slice->bytes;
  }
  if (chain.requests == 0) return false;

  // A write completes when the peer's card has it. A read is answered only when earlier writes are in memory.
  if (requests_[chain.requests - 1].opcode == IBV_WR_RDMA_WRITE) {
    requests_[chain.requests].wr_id = chain.slices;
    ibv_sge local{path_.localScratch->address, 1, path_.localScratch->localKey};
    if (path_.remoteScratchAddress != 0 && !isForDevice) {
      addRequest(chain.requests++, false, local, path_.remoteScratchAddress, path_.remoteScratchKey);
    } else {
      const ibv_send_wr& last = requests_[chain.requests - 1];
      addRequest(chain.requests++, false, local, last.wr.rdma.remote_addr + last.sg_list->length - 1,
                 last.wr.rdma.rkey);
    }
  }
  requests_[chain.requests - 1].send_flags |= IBV_SEND_SIGNALED;
  requests_[chain.requests - 1].next = nullptr;
  chain.postedAtNs = nowNs();
  chains_.push_back(chain);
  freeRequests_ -= chain.requests;
  queuePair_->post(requests_.data());
  return true;
}

void RdmaLane::addRequest(uint32_t index, bool isWrite, ibv_sge local, uint64_t remoteAddress, uint32_t remoteKey) {
  segments_[index] = local;
  ibv_send_wr& request = requests_[index];
  request.next = &request + 1;
  request.sg_list = &segments_[index];
  request.num_sge = 1;
  request.opcode = isWrite ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
  request.send_flags = isWrite && local.length <= queuePair_->inlineBytes ? IBV_SEND_INLINE : 0;
  request.wr.rdma.remote_addr = remoteAddress;
  request.wr.rdma.rkey = remoteKey;
}

bool RdmaLane::reap() {
  if (chains_.empty()) return false;
  std::array<ibv_wc, 16> room;
  std::span<ibv_wc> completions = queuePair_->poll(room);
  for (const ibv_wc& completion : completions) {
    if (completion.status != IBV_WC_SUCCESS) {
      // eRDMA reports a stale key as a general error.
      if (completion.status == IBV_WC_REM_ACCESS_ERR || completion.status == IBV_WC_GENERAL_ERR) {
        firstRefusedSlice_ = completion.wr_id;
      }
      throw Failure{"a work request", 0, completion.status, completion.vendor_err};
    }
    if (chains_.empty()) throw Failure{"a completion of no request", EPROTO};
    Chain chain = chains_.front();
    chains_.pop_front();
    freeRequests_ += chain.requests;
    adaptWindow(nowNs() - chain.postedAtNs);
    while (chain.slices-- > 0) finishOldest();
  }
  return !completions.empty();
}

void RdmaLane::adaptWindow(uint64_t latencyNs) {
  uint64_t step = windowBytes_ / 8;
  bool isSlow = latencyNs > kSlowChainNs;
  uint64_t leastBytes = isSlow && isOnOnlyPath() ? kMinLoneWindowBytes : kMinWindowBytes;
  windowBytes_ = std::clamp(isSlow ? windowBytes_ - step : windowBytes_ + step, leastBytes, kMaxWindowBytes);
}

}  // namespace farlane
