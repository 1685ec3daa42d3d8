#include "hash/digest.h"

#if defined(__x86_64__)
#ifndef __clang__
// GCC 12 warns of its own AVX-512 header.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
// Chooses AVX2 or AVX-512 at run time.
#include <xxh_x86dispatch.c>
#else
#define XXH_INLINE_ALL
#include <xxhash.h>
#define XXH3_128bits_dispatch XXH3_128bits
#endif

#include <bit>

namespace farlane {

Digest digestOf(std::span<const uint8_t> bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits_dispatch(bytes.data(), bytes.size()));
  return std::bit_cast<Digest>(canonical);
}

}  // namespace farlane
