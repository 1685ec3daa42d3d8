#pragma once

#include "tcp/frame.h"

// The bytes on Mooncake's TCP data port. Each request is one range, and a write's bytes follow its header.
namespace farlane::mooncake {

constexpr uint8_t kWrite = 0x01;
// The second framing: a status comes before the bytes of a read, and after those of a write.
constexpr uint8_t kWantsStatus = 0x80;

inline bool isWrite(uint8_t opcode) { return (opcode & ~kWantsStatus) == kWrite; }

struct Header {
  uint64_t length;
  uint64_t address;
  uint8_t opcode;
  std::array<uint8_t, 7> padding{};
};
static_assert(sizeof(Header) == 24);

using Status = uint64_t;
inline constexpr Status kAccepted = 0x4d43'5456'0000'0000;
inline constexpr Status kRefused = kAccepted | 1;

}  // namespace farlane::mooncake
