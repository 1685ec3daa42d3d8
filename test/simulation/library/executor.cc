#include "library/executor.h"

namespace simulation {
namespace {

/** As mlx5 gives them. */
uint32_t vendorCode(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
      return 0xf9;
    case IBV_WC_REM_INV_REQ_ERR:
      return 0x8a;
    case IBV_WC_REM_ACCESS_ERR:
      return 0x88;
    case IBV_WC_RETRY_EXC_ERR:
      return 0x81;
    default:
      return 0;
  }
}

}  // namespace

Executor::Executor(QueuePair& queuePair)
    : path(queuePair),
      queuePair_(queuePair),
      card_(contextOf(queuePair.context).card),
      fabric_(card_.fabric),
      ownProcess_(card_.process()),
      targetProcess_(fabric_.processes[path.target.process]),
      hasFaults_(fabric_.faults.isArmed("read") || fabric_.faults.isArmed("write")) {}

Executor::~Executor() {
  if (hasSent_) fabric_.processes[path.target.process].wake();
  auto& totals = contextOf(queuePair_.context).record.traffic;
  for (size_t kind = 0; kind < traffic.size(); kind++) {
    if (traffic[kind]) totals[kind] += traffic[kind];
  }
  if (traffic[kWorkRequests] > traffic[kFailedRequests]) path.target.requestsTaken++;
  path.countOnBonds(traffic[kBytesWritten] + traffic[kBytesRead]);
  if (queuePair_.unpublished.empty()) return;
  if (!static_cast<CompletionQueue*>(queuePair_.send_cq)->push(queuePair_.unpublished)) {
    fabric_.breakQueuePair(queuePair_.qp_num, IBV_EVENT_QP_FATAL);
  }
  queuePair_.unpublished.clear();
}

[[gnu::flatten]] bool Executor::execute(const ibv_send_wr& request, uint32_t lengthBytes) {
  const bool isBroken = queuePair_.record->state() == IBV_QPS_ERR;
  const ibv_wc_status status = isBroken          ? IBV_WC_WR_FLUSH_ERR
                               : isSend(request) ? send(request, lengthBytes)
                                                 : readOrWrite(request, lengthBytes);
  if (status == IBV_WC_RETRY_EXC_ERR && fabric_.retryTimeoutNs) {
    queuePair_.givesUpAtNs = later(nowNs(), fabric_.retryTimeoutNs);
    return false;
  }
  complete(request, lengthBytes, status);
  return true;
}

ibv_send_wr* Executor::skimAfter(ibv_send_wr* request) {
  if (!fabric_.movesNothing || hasFaults_ || !path.carriesAnySize() || queuePair_.initial.sq_sig_all) return request;
  if (isSend(*request) || request->num_sge != 1 || queuePair_.record->state() != IBV_QPS_RTS) return request;
  const ibv_wr_opcode opcode = request->opcode;
  const bool isWrite = opcode == IBV_WR_RDMA_WRITE;
  const uint32_t localKey = request->sg_list->lkey, remoteKey = request->wr.rdma.rkey;
  const Extent local(ownProcess_, localKey - kLocalKeyBase, queuePair_.pd->handle,
                     isWrite ? 0 : IBV_ACCESS_LOCAL_WRITE);
  const Extent remote(targetProcess_, remoteKey - kRemoteKeyBase, path.target.domain,
                      isWrite ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ);
  const uint64_t freeSlots = queuePair_.initial.cap.max_send_wr - (queuePair_.postedCount - queuePair_.retiredCount);
  uint64_t count = 0, totalBytes = 0;
  for (ibv_send_wr* next = request->next; next && count < freeSlots; request = next, next = next->next, count++) {
    if (next->opcode != opcode || next->send_flags || next->num_sge != 1 || next->wr.rdma.rkey != remoteKey) break;
    const ibv_sge& entry = *next->sg_list;
    if (entry.lkey != localKey || entry.length > kMaxMessageBytes) break;
    if (!local.covers(entry.addr, entry.length) || !remote.covers(next->wr.rdma.remote_addr, entry.length)) break;
    totalBytes += entry.length;
  }
  queuePair_.postedCount += count;
  queuePair_.finishedCount += count;
  traffic[kWorkRequests] += count;
  traffic[isWrite ? kBytesWritten : kBytesRead] += totalBytes;
  return request;
}

void Executor::complete(const ibv_send_wr& request, uint32_t lengthBytes, ibv_wc_status status) {
  const bool isWrite = request.opcode != IBV_WR_RDMA_READ;
  queuePair_.finishedCount++;
  if (status == IBV_WC_SUCCESS) {
    traffic[isWrite ? kBytesWritten : kBytesRead] += lengthBytes;
    if (!(request.send_flags & IBV_SEND_SIGNALED) && !queuePair_.initial.sq_sig_all) return;
  }
  ibv_wc result{};
  result.wr_id = request.wr_id;
  result.status = status;
  result.qp_num = queuePair_.qp_num;
  if (status == IBV_WC_SUCCESS) {
    result.opcode = isSend(request) ? IBV_WC_SEND : isWrite ? IBV_WC_RDMA_WRITE : IBV_WC_RDMA_READ;
    result.byte_len = isWrite ? 0 : lengthBytes;
  } else {
    // A failed completion has no valid opcode or length, so give ones that would mislead.
    result.opcode = IBV_WC_RECV;
    result.byte_len = UINT32_MAX;
    result.vendor_err = vendorCode(status);
    traffic[kFailedRequests]++;
    queuePair_.record->numberAndState = queuePair_.qp_num << 8 | IBV_QPS_ERR;
  }
  queuePair_.unpublished.push_back({result, &queuePair_, queuePair_.finishedCount});
}

ibv_wc_status Executor::readOrWrite(const ibv_send_wr& request, uint32_t lengthBytes) {
  const bool isWrite = request.opcode == IBV_WR_RDMA_WRITE;
  const RemoteRange remote{path.targetNumber, request.wr.rdma.rkey, request.wr.rdma.remote_addr, lengthBytes, isWrite};
  iovec ranges[kMaxScatterEntries];
  const std::span<const iovec> local(ranges, request.num_sge);
  if (!translateLocal(request, ranges)) return blame(IBV_WC_LOC_PROT_ERR);
  if (lengthBytes > kMaxMessageBytes) return blame(IBV_WC_LOC_LEN_ERR);
  if (!isWrite && queuePair_.attributes.max_rd_atomic == 0) return blame(IBV_WC_LOC_QP_OP_ERR);
  if (const ibv_wc_status status = path.carry(lengthBytes, isWrite)) return blame(status);
  if (const ibv_wc_status status = admit(remote)) return blame(status);
  if (hasFaults_) {
    const Site site = isWrite ? Site("write") : Site("read");
    if (const auto fault = fabric_.faults.draw(site, queuePair_.record->device, ownProcess_.pid)) {
      land(*fault, request, local, remote);
      return static_cast<ibv_wc_status>(fault->code);
    }
  }
  return fabric_.movesNothing ? IBV_WC_SUCCESS : blame(move(request, local, remote));
}

bool Executor::translateLocal(const ibv_send_wr& request, iovec* ranges) const {
  const uint32_t rights = request.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
  for (const ibv_sge& entry : std::span(request.sg_list, request.num_sge)) {
    uint64_t address = entry.addr;
    if (entry.length && !queuePair_.sendsInline(request)) {
      address =
          translate(ownProcess_, entry.lkey - kLocalKeyBase, queuePair_.pd->handle, rights, address, entry.length);
      if (!address) return false;
    }
    *ranges++ = {reinterpret_cast<void*>(address), entry.length};
  }
  return true;
}

ibv_wc_status Executor::admit(const RemoteRange& remote) const {
  const QueuePairRecord& target = path.target;
  ibv_wc_status status = IBV_WC_SUCCESS;
  // A card fails only once too many reads really overlap, which here they never do.
  const bool mayOverrun = !remote.isWrite && queuePair_.attributes.max_rd_atomic > target.maxIncomingReads;
  if (mayOverrun || !(target.access & remote.right())) {
    status = IBV_WC_REM_INV_REQ_ERR;
  } else if (remote.lengthBytes && !translate(targetProcess_, remote.key - kRemoteKeyBase, target.domain,
                                              remote.right(), remote.iova, remote.lengthBytes)) {
    status = IBV_WC_REM_ACCESS_ERR;
  }
  return target.responds(remote.queuePairNumber) ? status : IBV_WC_RETRY_EXC_ERR;
}

[[gnu::noinline]] ibv_wc_status Executor::move(const ibv_send_wr& request, std::span<const iovec> local,
                                               const RemoteRange& remote) {
  const bool isToDmabuf = isDmabuf(targetProcess_, remote.key - kRemoteKeyBase);
  if (fabric_.dropsDmabufWrites && remote.lengthBytes &&
      (remote.isWrite ? isToDmabuf : isDmabuf(ownProcess_, request.sg_list->lkey - kLocalKeyBase))) {
    return IBV_WC_SUCCESS;
  }
  const uint64_t placementDelayNs = fabric_.placementDelayNs;
  if (remote.isWrite && remote.lengthBytes && placementDelayNs) {
    card_.heldWrites.hold(local, remote, placementDelayNs, isToDmabuf);
    queuePair_.hasUnplacedWrites = true;
    return IBV_WC_SUCCESS;
  }
  // A read of no bytes need not reach the target's memory, so it pushes nothing there.
  if (!remote.lengthBytes) return IBV_WC_SUCCESS;
  if (queuePair_.hasUnplacedWrites) {
    queuePair_.hasUnplacedWrites = !card_.heldWrites.placeFor(remote.queuePairNumber, isToDmabuf);
  }
  return card_.copier.copy(local, remote, [&] {
    iovec unused[kMaxScatterEntries];
    return translateLocal(request, unused);
  });
}

[[gnu::noinline]] void Executor::land(const Fault& fault, const ibv_send_wr& request, std::span<const iovec> local,
                                      RemoteRange remote) {
  if (fault.landing == Landing::kNone || fabric_.movesNothing) return;
  if (fault.landing == Landing::kPart) remote.lengthBytes /= 2;
  if (fault.landing != Landing::kLate) {
    move(request, local, remote);
  } else if (remote.isWrite && remote.lengthBytes) {
    card_.heldWrites.hold(local, remote, fault.lateByNs, isDmabuf(targetProcess_, remote.key - kRemoteKeyBase));
  }
}

/** Does to whichever end caused the status what a card does, and gives the status that the initiator sees. */
[[gnu::noinline]] ibv_wc_status Executor::blame(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_PROT_ERR:
      fabric_.report(Violation::kBadLocalKey);
      return status;
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
      fabric_.report(Violation::kBadRequest);
      return status;
    case IBV_WC_REM_INV_REQ_ERR:
      fabric_.breakQueuePair(path.targetNumber, IBV_EVENT_QP_REQ_ERR);
      return status;
    case IBV_WC_REM_ACCESS_ERR:
      fabric_.breakQueuePair(path.targetNumber, IBV_EVENT_QP_ACCESS_ERR);
      return static_cast<ibv_wc_status>(fabric_.staleKeyStatus.load());
    default:
      return status;
  }
}

}  // namespace simulation
