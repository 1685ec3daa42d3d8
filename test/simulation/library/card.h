#pragma once

#include <memory>
#include <string>

#include "library/dmabufs.h"
#include "library/held-writes.h"
#include "library/objects.h"
#include "library/remote-copy.h"

namespace simulation {

/** One process's part in one fabric. It lasts as long as the process, with a thread for whatever happens later. */
class Card {
 public:
  /** For the fabric that the environment names now. Gives null and `errno` if there is none. */
  static Card* current();

  int injected(Site site, uint32_t device) {
    if (!fabric.faults.isArmed(site)) return 0;
    return fabric.faults.draw(site, device, process().pid).value_or(Fault{}).code;
  }

  ProcessRecord& process() { return fabric.processes[slot]; }

  Fabric& fabric;
  uint32_t slot = 0;
  /** Those of every host. */
  std::vector<Device> devices;
  RemoteCopier copier{*this};
  Dmabufs dmabufs;
  HeldWrites heldWrites{*this};

  /** Guards these two sets, the choice of region slots and the room on devices. */
  std::mutex guard;
  std::set<Context*> contexts;
  std::set<QueuePair*> queuePairs;

 private:
  Card(Fabric& joined, const std::string& path);
  bool start();
  bool claimSlot();
  uint64_t advance();
};

}  // namespace simulation
