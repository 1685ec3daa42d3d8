#pragma once

#include "library/path.h"

namespace simulation {

inline bool isSend(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
}

/** Carries out a run of one queue pair's requests, under its lock. Completions and counters appear when it ends. */
class Executor {
 public:
  explicit Executor(QueuePair& queuePair);
  ~Executor();

  /** Completes the request, or gives false if it must wait until the queue pair's `givesUpAtNs`. */
  bool execute(const ibv_send_wr& request, uint32_t lengthBytes);
  void complete(const ibv_send_wr& request, uint32_t lengthBytes, ibv_wc_status status);

  /**
   * When nothing is moved, finishes the plain unsignalled requests that follow one that has just succeeded and that
   * share its opcode and keys, for the price of their bounds checks. Gives the last request finished.
   */
  ibv_send_wr* skimAfter(ibv_send_wr* request);

  Path path;
  std::array<uint64_t, kTrafficNames.size()> traffic{};

 private:
  ibv_wc_status readOrWrite(const ibv_send_wr& request, uint32_t lengthBytes);
  ibv_wc_status send(const ibv_send_wr& request, uint32_t lengthBytes);
  bool translateLocal(const ibv_send_wr& request, iovec* ranges) const;
  ibv_wc_status admit(const RemoteRange& remote) const;
  ibv_wc_status move(const ibv_send_wr& request, std::span<const iovec> local, const RemoteRange& remote);
  void land(const Fault& fault, const ibv_send_wr& request, std::span<const iovec> local, RemoteRange remote);
  ibv_wc_status blame(ibv_wc_status status);

  QueuePair& queuePair_;
  Card& card_;
  Fabric& fabric_;
  const ProcessRecord &ownProcess_, &targetProcess_;
  const bool hasFaults_;
  bool hasSent_ = false;
};

}  // namespace simulation
