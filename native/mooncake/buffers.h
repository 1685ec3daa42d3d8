#pragma once

#include <map>

#include "memory/memory.h"
#include "mooncake/wire.h"

namespace farlane::mooncake {

struct Refusal {
  Header request{};
  bool isReadOnly = false;
  uint64_t count = 0;
};

// The memory that a data port serves, by the addresses under which it is published. Guarded by the server's lock.
class Buffers {
 public:
  struct Place {
    const Memory* memory = nullptr;
    uint8_t* data = nullptr;
  };

  void expose(uint64_t address, std::shared_ptr<Memory> memory, bool writable) {
    byAddress_[address] = {std::move(memory), writable};
  }

  void revoke(const Memory& memory) {
    std::erase_if(byAddress_, [&](const auto& entry) { return entry.second.memory.get() == &memory; });
  }

  // Gives no memory if the request is refused.
  Place admit(const Header& request) {
    auto found = byAddress_.upper_bound(request.address);
    bool isInside = false;
    if (found != byAddress_.begin()) {
      const auto& [address, buffer] = *--found;
      uint64_t offset = request.address - address;
      isInside = request.length > 0 && fits(offset, request.length, buffer.memory->byteLength());
      if (isInside && (buffer.writable || !isWrite(request.opcode))) {
        bytesServed += request.length;
        return {buffer.memory.get(), buffer.memory->data() + offset};
      }
    }
    lastRefusal = {request, isInside, lastRefusal.count + 1};
    return {};
  }

  uint64_t bytesServed = 0;
  Refusal lastRefusal;

 private:
  struct Buffer {
    std::shared_ptr<Memory> memory;
    bool writable;
  };

  std::map<uint64_t, Buffer> byAddress_;
};

}  // namespace farlane::mooncake
