// Sends, and the receives that they land in.
#include "library/executor.h"

namespace simulation {

int postReceive(ibv_qp* handle, ibv_recv_wr* chain, ibv_recv_wr** refused) {
  auto& queuePair = *static_cast<QueuePair*>(handle);
  const Context& context = contextOf(handle->context);
  std::lock_guard lock(queuePair.guard);
  int error = context.injected("post_recv");
  if (ReceiveRing& ring = context.card.fabric.receives(handle->qp_num); queuePair.receives.empty()) {
    // The ring may have served an earlier queue pair.
    ring.shownCount = queuePair.collectedCount = ring.filledCount;
  }
  while (chain && !error) {
    if (chain->num_sge > 1 || queuePair.receives.size() >= queuePair.initial.cap.max_recv_wr) {
      error = context.misuse(Violation::kBadRequest, ENOMEM);
    } else {
      queuePair.receives.emplace_back(chain->wr_id, chain->num_sge ? *chain->sg_list : ibv_sge{});
      chain = chain->next;
    }
  }
  if (error) *refused = chain;
  queuePair.collectReceives();
  return error;
}

void QueuePair::collectReceives() {
  if (receives.empty()) return;
  Fabric& fabric = contextOf(context).card.fabric;
  ReceiveRing& ring = fabric.receives(qp_num);
  std::vector<Completion> completions;
  for (; collectedCount < ring.filledCount && !receives.empty(); receives.pop_front()) {
    const ReceiveRing::Entry& entry = ring.at(collectedCount++);
    ibv_wc result{};
    result.wr_id = receives.front().first;
    result.opcode = IBV_WC_RECV;
    result.qp_num = qp_num;
    result.byte_len = entry.lengthBytes;
    result.imm_data = entry.immediate;
    result.wc_flags = entry.hasImmediate ? IBV_WC_WITH_IMM : 0;
    completions.push_back({result, this, 0, entry.isSolicited});
  }
  for (; ring.shownCount - collectedCount < std::min(receives.size(), ring.entries.size()); ring.shownCount++) {
    const ibv_sge& range = receives[ring.shownCount - collectedCount].second;
    ring.at(ring.shownCount) = {range.addr, range.lkey, range.length, 0, false, false};
  }
  if (!completions.empty() && !static_cast<CompletionQueue*>(recv_cq)->push(completions)) {
    fabric.breakQueuePair(qp_num, IBV_EVENT_QP_FATAL);
  }
}

[[gnu::noinline]] ibv_wc_status Executor::send(const ibv_send_wr& request, uint32_t lengthBytes) {
  iovec ranges[kMaxScatterEntries];
  if (!translateLocal(request, ranges)) return blame(IBV_WC_LOC_PROT_ERR);
  if (const ibv_wc_status status = path.carry(lengthBytes, true)) return blame(status);
  if (!path.target.responds(path.targetNumber)) return IBV_WC_RETRY_EXC_ERR;
  ReceiveRing& ring = fabric_.receives(path.targetNumber);
  if (ring.filledCount >= ring.shownCount) return IBV_WC_RNR_RETRY_EXC_ERR;
  ReceiveRing::Entry& entry = ring.at(ring.filledCount);
  if (lengthBytes > entry.lengthBytes) return blame(IBV_WC_REM_INV_REQ_ERR);
  if (lengthBytes) {
    const uint32_t key = entry.key - kLocalKeyBase + kRemoteKeyBase;
    const RemoteRange remote{path.targetNumber, key, entry.iova, lengthBytes, true, true};
    const auto isLocalValid = [&] { return translateLocal(request, ranges); };
    const std::span<const iovec> local(ranges, request.num_sge);
    if (const ibv_wc_status status = card_.copier.copy(local, remote, isLocalValid)) return blame(status);
  }
  entry.lengthBytes = lengthBytes;
  entry.immediate = request.imm_data;
  entry.hasImmediate = request.opcode == IBV_WR_SEND_WITH_IMM;
  entry.isSolicited = request.send_flags & IBV_SEND_SOLICITED;
  ring.filledCount++;
  hasSent_ = true;
  return IBV_WC_SUCCESS;
}

}  // namespace simulation
