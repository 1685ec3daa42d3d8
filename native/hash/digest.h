#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace farlane {

using Digest = std::array<uint8_t, 16>;

// XXH3 with 128 bits, in the byte order that `xxh128sum` prints. Any thread may call it.
Digest digestOf(std::span<const uint8_t> bytes);

}  // namespace farlane
