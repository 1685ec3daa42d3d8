#include <poll.h>
#include <sys/mman.h>

#include "self-test/endpoint.h"

namespace simulation {
namespace {

const Case kMoves("reads and writes move exactly their bytes, also scattered and inline", [] {
  auto [initiator, target] = Link();
  EXPECT_EQUAL(initiator.write(5000), 0);
  EXPECT_EQUAL(target.count(1), 5000);
  target.fill(2);
  target.buffer[10] = 3;
  initiator.prepare(IBV_WR_RDMA_READ, 0);
  ibv_sge parts[] = {{kIova, 10, initiator.region->lkey}, {kIova + 9000, 20, initiator.region->lkey}};
  initiator.requests[0].sg_list = parts;
  initiator.requests[0].num_sge = 2;
  EXPECT_EQUAL(initiator.finish(), 0);
  EXPECT(initiator.count(2) == 29 && initiator.buffer[9000] == 3);

  command("black-hole device=sim0");
  std::vector<uint8_t> unregistered(65, 4);
  initiator.prepare(IBV_WR_RDMA_WRITE, 64);
  initiator.ranges[0] = {reinterpret_cast<uint64_t>(unregistered.data()), 64, 0};
  initiator.requests[0].send_flags |= IBV_SEND_INLINE;
  EXPECT_EQUAL(initiator.post(), 0);
  unregistered.assign(65, 5);
  command("heal");
  EXPECT_EQUAL(initiator.nextCompletion().status, 0);
  EXPECT_EQUAL(target.count(4), 64);
  initiator.ranges[0].length = 65;
  EXPECT_EQUAL(initiator.post(), ENOMEM);
});

const Case kDmabuf("a dma-buf is a memfd, within its size, at an iova with the page offset of its offset", [] {
  auto [initiator, target] = Link();
  const int file = memfd_create("gpu", 0);
  EXPECT_EQUAL(ftruncate(file, 8192), 0);
  const auto refusal = [&](uint64_t offset, size_t lengthBytes, uint64_t iova, int descriptor) {
    return ibv_reg_dmabuf_mr(target.domain, offset, lengthBytes, iova, descriptor, kAllRights) ? 0 : errno;
  };
  EXPECT_EQUAL(refusal(1, 100, kIova, file), EINVAL);
  EXPECT_EQUAL(refusal(4096, 4097, kIova, file), EINVAL);
  EXPECT_EQUAL(refusal(0, 100, kIova, -1), EBADF);
  EXPECT_EQUAL(violations(Violation::kBadAttribute), 3);
  EXPECT_EQUAL(refusal(0, 100, kIova, target.channel->fd), EINVAL);

  const uint32_t hostKey = initiator.peer.key;
  const uint32_t deviceKey = ibv_reg_dmabuf_mr(target.domain, 4096, 100, kIova, file, kAllRights)->rkey;
  const auto firstByte = [&] {
    uint8_t byte = 9;
    return pread(file, &byte, 1, 4096) == 1 ? byte : -1;
  };
  command("defer-placement delayMs=60000");
  initiator.peer.key = deviceKey;
  EXPECT_EQUAL(initiator.write(100), 0);
  initiator.peer.key = hostKey;
  EXPECT_EQUAL(initiator.read(1), 0);
  EXPECT_EQUAL(firstByte(), 0);
  initiator.peer.key = deviceKey;
  EXPECT_EQUAL(initiator.read(1), 0);
  EXPECT_EQUAL(firstByte(), 1);
  EXPECT_EQUAL(initiator.write(101), 10);
});

const Case kStates("a queue pair refuses wrong moves, wrong masks and early posts", [] {
  Endpoint one(0), other(1);
  one.prepare(IBV_WR_RDMA_WRITE, 1);
  EXPECT_EQUAL(one.post(), EINVAL);
  EXPECT_EQUAL(one.moveTo(IBV_QPS_RTS), EINVAL);
  EXPECT_EQUAL(one.moveTo(IBV_QPS_RTR), EINVAL);
  EXPECT_EQUAL(violations(Violation::kBadState), 3);
  one.outstandingReads = 17;
  EXPECT_EQUAL(one.moveToReceiving(other.address()), EINVAL);
  EXPECT_EQUAL(one.state(), IBV_QPS_INIT);
});

const Case kMismatch("a wrong PSN, a wrong peer or an unready peer gives status 12", [] {
  for (const auto field : {&Address::psn, &Address::queuePairNumber}) {
    Endpoint initiator(0), target(1);
    initiator.connect(target.address());
    Address wrong = initiator.address();
    wrong.*field ^= 1;
    target.connect(wrong);
    EXPECT_EQUAL(initiator.write(1), 12);
  }
  Endpoint initiator(0), unready(1);
  initiator.connect(unready.address());
  EXPECT_EQUAL(initiator.write(1), 12);
});

const Case kAddresses("only RoCE v2 with IPv4 on one subnet gets across", [] {
  EXPECT_EQUAL(Link({}, 2, 3).initiator.write(1), 0);
  EXPECT_EQUAL(Link({}, 0, 3).initiator.write(1), 12);
  EXPECT_EQUAL(Link([](Link& link) { link.initiator.gidIndex = link.target.gidIndex = 1; }).initiator.write(1), 12);
  EXPECT_EQUAL(Link([](Link& link) { link.initiator.gidIndex--, link.target.gidIndex--; }).initiator.write(1), 12);
  Endpoint one(0), other(1);
  for (const int holeOrOtherFamily : {other.gidIndex, 1}) {
    one.gidIndex = holeOrOtherFamily;
    EXPECT_EQUAL(one.moveToReceiving(other.address()), EINVAL);
  }
});

const Case kMtu("a path MTU that is too large or unequal fails only large messages", [] {
  Link unequal([](Link& link) { link.target.mtu = IBV_MTU_1024; });
  EXPECT_EQUAL(unequal.initiator.write(1024), 0);
  EXPECT_EQUAL(unequal.initiator.write(1025), 9);
  command("mtu device=sim1 mtuBytes=1024");
  Link oversize;
  EXPECT_EQUAL(oversize.initiator.write(64), 0);
  EXPECT_EQUAL(oversize.initiator.write(65536), 12);
  EXPECT_EQUAL(Link({}, 1, 0).initiator.write(65536), 5);
  EXPECT_EQUAL(Link([](Link& link) { link.initiator.mtu = link.target.mtu = IBV_MTU_1024; }).initiator.write(65536), 0);
});

const Case kDepth("unsignalled requests keep their slots until a later completion is polled", [] {
  auto [initiator, target] = Link();
  initiator.prepare(IBV_WR_RDMA_WRITE, 1, kSendDepth + 1);
  for (ibv_send_wr& request : initiator.requests) request.send_flags = request.wr_id == 9 ? IBV_SEND_SIGNALED : 0;
  EXPECT_EQUAL(initiator.post(), ENOMEM);
  EXPECT_EQUAL(initiator.refused->wr_id, kSendDepth);
  EXPECT_EQUAL(target.count(1), kSendDepth);
  EXPECT_EQUAL(initiator.nextCompletion().wr_id, 9);
  EXPECT_EQUAL(initiator.post(), ENOMEM);
  EXPECT_EQUAL(initiator.refused->wr_id, 10);
  EXPECT_EQUAL(violations(Violation::kSendQueueFull), 2);
});

const Case kOverrun("an overrun loses the completion queue", [] {
  Endpoint initiator(0, 2), target(1);
  initiator.connect(target.address());
  target.connect(initiator.address());
  initiator.prepare(IBV_WR_RDMA_WRITE, 1, 3);
  EXPECT_EQUAL(initiator.post(), 0);
  ibv_wc result;
  EXPECT(ibv_poll_cq(initiator.queue, 1, &result) < 0);
  EXPECT_EQUAL(initiator.nextEvent().event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQUAL(violations(Violation::kCompletionOverrun), 1);
});

const Case kKeys("keys, domains, bounds and rights are checked before a byte moves", [] {
  const auto statusAfter = [](void (*spoil)(Endpoint&, Endpoint&), ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    auto [initiator, target] = Link();
    initiator.prepare(opcode, 2);
    spoil(initiator, target);
    const ibv_wc_status status = initiator.finish();
    EXPECT(target.count(1) == 0 && initiator.count(0) == 0);
    return status;
  };
  EXPECT_EQUAL(statusAfter([](auto& own, auto&) { own.ranges[0].lkey = own.region->rkey; }), 4);
  EXPECT_EQUAL(statusAfter([](auto& own, auto& other) { own.ranges[0].lkey = other.region->lkey; }), 4);
  EXPECT_EQUAL(statusAfter([](auto& own, auto&) { own.ranges[0].addr = reinterpret_cast<uint64_t>(own.buffer); }), 4);
  const auto intoReadOnly = [](Endpoint& own, Endpoint&) {
    own.ranges[0].lkey = ibv_reg_mr_iova2(own.domain, own.buffer, 2, kIova, 0)->lkey;
  };
  EXPECT_EQUAL(statusAfter(intoReadOnly, IBV_WR_RDMA_READ), 4);
  EXPECT_EQUAL(violations(Violation::kBadLocalKey), 4);
  EXPECT_EQUAL(statusAfter([](auto& own, auto&) { own.requests[0].wr.rdma.rkey = own.region->rkey; }), 10);
  EXPECT_EQUAL(statusAfter([](auto& own, auto&) { own.requests[0].wr.rdma.remote_addr += kBufferBytes - 1; }), 10);
  EXPECT_EQUAL(statusAfter([](auto& own, auto&) { own.requests[0].wr.rdma.remote_addr--; }), 10);
  const auto toReadOnly = [](Endpoint& own, Endpoint& other) {
    own.requests[0].wr.rdma.rkey = ibv_reg_mr_iova2(other.domain, other.buffer, 2, kIova, IBV_ACCESS_REMOTE_READ)->rkey;
  };
  EXPECT_EQUAL(statusAfter(toReadOnly), 10);
  EXPECT_EQUAL(Link([](Link& link) { link.target.queuePairRights = IBV_ACCESS_REMOTE_READ; }).initiator.write(1), 9);
  EXPECT_EQUAL(Link([](Link& link) { link.target.outstandingReads = 1; }).initiator.read(1), 9);
  EXPECT_EQUAL(Link([](Link& link) { link.initiator.outstandingReads = 0; }).initiator.read(1), 2);
});

const Case kRegistration("registration checks rights, alignment and the mapping", [] {
  Endpoint own(0);
  EXPECT(!ibv_reg_mr_iova2(own.domain, own.buffer, 1, kIova, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
  EXPECT(!ibv_reg_mr_iova2(own.domain, own.buffer, 1, kIova + 1, 0) && errno == EINVAL);
  munmap(own.buffer, kBufferBytes);
  EXPECT(!ibv_reg_mr(own.domain, own.buffer, 1, 0) && errno == EFAULT);
});

const Case kRecycling("a key is recycled at once, and a stale one breaks both ends", [] {
  auto [initiator, target] = Link();
  EXPECT_EQUAL(ibv_dereg_mr(target.region), 0);
  ibv_mr* sameIova = ibv_reg_mr_iova2(target.domain, target.buffer, kBufferBytes, kIova, kAllRights);
  EXPECT_EQUAL(initiator.write(1), 0);
  EXPECT_EQUAL(ibv_dereg_mr(sameIova), 0);
  EXPECT_EQUAL(ibv_reg_mr_iova2(target.domain, target.buffer, kBufferBytes, 2 * kIova, kAllRights)->rkey,
               initiator.peer.key);
  initiator.prepare(IBV_WR_RDMA_WRITE, 1, 2);
  for (ibv_send_wr& request : initiator.requests) request.send_flags = 0;
  EXPECT_EQUAL(initiator.finish(), 10);
  EXPECT_EQUAL(initiator.nextCompletion().status, 5);
  EXPECT_EQUAL(initiator.write(1), 5);
  EXPECT_EQUAL(target.nextEvent().event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQUAL(target.state(), IBV_QPS_ERR);
});

const Case kNotification("a notification fires once, and only for a new completion", [] {
  auto [initiator, target] = Link();
  pollfd readable{initiator.channel->fd, POLLIN, 0};
  initiator.prepare(IBV_WR_RDMA_WRITE, 1);
  EXPECT_EQUAL(initiator.post(), 0);
  EXPECT_EQUAL(ibv_req_notify_cq(initiator.queue, 0), 0);
  EXPECT_EQUAL(poll(&readable, 1, 0), 0);
  EXPECT(initiator.post() == 0 && initiator.post() == 0);
  EXPECT_EQUAL(poll(&readable, 1, 0), 1);
  ibv_cq* queue;
  void* userContext;
  EXPECT(ibv_get_cq_event(initiator.channel, &queue, &userContext) == 0 && queue == initiator.queue);
  EXPECT(ibv_get_cq_event(initiator.channel, &queue, &userContext) == -1 && errno == EAGAIN);
  EXPECT_EQUAL(poll(&readable, 1, 0), 0);

  EXPECT_EQUAL(ibv_destroy_qp(initiator.queuePair), 0);
  EXPECT(initiator.staysSilent());
  EXPECT_EQUAL(ibv_destroy_cq(queue), EBUSY);
  EXPECT_EQUAL(violations(Violation::kUnacknowledgedEvent), 1);
  ibv_ack_cq_events(queue, 1);
  EXPECT_EQUAL(ibv_destroy_cq(queue), 0);
});

const Case kTeardown("objects are destroyed only in order, and are counted", [] {
  Endpoint own(0);
  EXPECT_EQUAL(fabric().processes[0].count(Object::kLockedByte), kBufferBytes);
  EXPECT_EQUAL(ibv_destroy_cq(own.queue), EBUSY);
  EXPECT_EQUAL(ibv_destroy_comp_channel(own.channel), EBUSY);
  EXPECT_EQUAL(ibv_dealloc_pd(own.domain), EBUSY);
  EXPECT_EQUAL(ibv_close_device(own.context), -1);
  EXPECT(!ibv_destroy_qp(own.queuePair) && !ibv_dereg_mr(own.region) && !ibv_destroy_cq(own.queue));
  EXPECT(!ibv_destroy_comp_channel(own.channel) && !ibv_dealloc_pd(own.domain) && !ibv_close_device(own.context));
  EXPECT_EQUAL(violations(Violation::kDestroyOrder), 4);
  for (const auto& count : fabric().processes[0].objects) EXPECT_EQUAL(count, 0);
});

}  // namespace
}  // namespace simulation
