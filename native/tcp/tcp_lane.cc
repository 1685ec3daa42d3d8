#include "tcp/tcp_lane.h"

#include "tcp/frame.h"

namespace farlane {

void TcpLane::addRequest(const Slice& slice) {
  static_assert(kSliceLimits.bytes <= frame::kMaxBytes && kSliceLimits.pieces <= frame::kMaxPieces);
  static_assert(frame::headBytes(kSliceLimits.pieces) <= kSliceHeadBytes);
  const Job& job = *slice.job;
  uint8_t* at = addHead(frame::headBytes(slice.pieces));
  auto append = [&](auto value) {
    memcpy(at, &value, sizeof value);
    at += sizeof value;
  };
  append(frame::Request{job.isWrite ? frame::kWrite : frame::kRead, slice.pieces, job.target->exposureId});
  slice.forEachPiece([&](Range piece) {
    append(frame::Piece{piece.remoteOffset, piece.length});
    if (job.isWrite) outgoing_.add(job.memory->data() + piece.localOffset, piece.length);
  });
}

bool TcpLane::receiveReply() {
  if (!stream_.receive(incoming_)) return false;
  const uint8_t* reply = stream_.peek(sizeof(frame::Reply));
  if (!reply) return false;
  auto status = frame::load<frame::Status>(reply);
  stream_.skip(sizeof(frame::Reply));
  requireOldestSent();
  if (status != frame::Status::kDone && status != frame::Status::kGone && status != frame::Status::kGoneMidway) {
    throw Failure{"a malformed reply", EPROTO};
  }

  const Slice& slice = inFlight().front();
  if (status == frame::Status::kDone && !slice.job->isWrite && !insideRead_) {
    // The bytes follow, and then a second reply that says whether they are good.
    insideRead_ = true;
    stream_.notePayload(slice.bytes);
    slice.forEachPiece(
        [&](Range piece) { incoming_.add(slice.job->memory->data() + piece.localOffset, piece.length); });
    return receiveReply();
  }
  insideRead_ = false;
  finishRequest(status == frame::Status::kDone ? Outcome::kDone : Outcome::kRegionGone, status != frame::Status::kGone);
  return true;
}

}  // namespace farlane
