#pragma once

#include "tcp/stream_lane.h"

namespace farlane {

// Speaks to a Mooncake target, which takes one request for each piece of a slice.
//
// A target serves in order and hangs up on a refusal, so one answer vouches for all that came before it. A status costs
// it a system call, so we ask only for two: a slice's first, which tells a refusal from a broken connection, and the
// last of its writes. Without statuses, a read of the last byte stands in for that one.
class MooncakeLane : public StreamLane {
 public:
  MooncakeLane(std::shared_ptr<Channel> channel, int socket, bool hasStatuses)
      : StreamLane(std::move(channel), socket), hasStatuses_(hasStatuses) {}

 private:
  void addRequest(const Slice& slice) override;
  bool receiveReply() override;
  void addHeader(uint8_t opcode, uint64_t address, uint64_t length);
  void expectReply(const Slice& slice);

  const bool hasStatuses_;
  bool insideReply_ = false;
  uint32_t statusesDue_ = 0;
  uint8_t lastByte_ = 0;
};

}  // namespace farlane
