#include <sys/file.h>
#include <unistd.h>

#include <cstring>

#include "binding/exports.h"
#include "hash/digest.h"
#include "memory/memory.h"
#include "memory/strided.h"

namespace farlane {
namespace {

struct Digests : Resource {
  std::vector<Digest> list;
};

void copyFileRun(int descriptor, uint8_t* bytes, uint64_t offset, uint64_t length, bool reads) {
  while (length > 0) {
    const ssize_t done = reads ? pread(descriptor, bytes, length, offset) : pwrite(descriptor, bytes, length, offset);
    if (done < 0 && errno == EINTR) continue;
    if (checked(done, reads ? "pread" : "pwrite") == 0) throw Failure{"pread", ENODATA};
    bytes += done;
    offset += done;
    length -= done;
  }
}

}  // namespace

void exportStore(Exports& exports) {
  exports.add("digestRanges", [](Scope, Held<Memory> memory, std::span<double> pairs) {
    std::vector<std::span<const uint8_t>> ranges;
    for (size_t index = 0; index + 1 < pairs.size(); index += 2) {
      double offset = pairs[index], length = pairs[index + 1];
      require(offset >= 0 && length >= 0 && offset + length <= memory->byteLength(), "a range");
      ranges.emplace_back(memory->data() + static_cast<uint64_t>(offset), static_cast<size_t>(length));
    }
    return Background(Pool::kHashing, [memory, ranges = std::move(ranges)] {
      auto digests = std::make_shared<Digests>();
      for (auto range : ranges) digests->list.push_back(digestOf(range));
      return digests;
    });
  });

  exports.add("copyDigests", [](Scope, Digests* digests, std::span<uint8_t> into) {
    require(into.size() == digests->list.size() * sizeof(Digest), "the room for the digests");
    if (!into.empty()) memcpy(into.data(), digests->list.data(), into.size());
  });

  exports.add("copyRanges", [](Scope, Held<Memory> packed, Held<Memory> other, std::span<double> numbers, bool packs) {
    require((packs ? packed : other)->writable(), "memory that can be written");
    auto ranges = StridedRange::parseAll(numbers, packed->byteLength(), other->byteLength());
    return Background(Pool::kHashing, [packed, other, packs, ranges = std::move(ranges)] {
      uint8_t *const packedData = packed->data(), *const otherData = other->data();
      for (const auto& range : ranges) {
        range.forEachRun([=](uint64_t packedOffset, uint64_t offset, uint64_t length) {
          if (packs)
            memmove(packedData + packedOffset, otherData + offset, length);
          else
            memmove(otherData + offset, packedData + packedOffset, length);
        });
      }
      return nullptr;
    });
  });

  exports.add("copyFileRanges", [](Scope, Held<Memory> packed, int descriptor, std::span<double> numbers, bool packs) {
    require(packed->writable(), "memory that can be written");
    auto ranges = StridedRange::parseAll(numbers, packed->byteLength(), INT64_MAX);
    return Background(Pool::kQuick, [packed, descriptor, packs, ranges = std::move(ranges)] {
      for (const auto& range : ranges) {
        range.forEachRun([&](uint64_t packedOffset, uint64_t offset, uint64_t length) {
          copyFileRun(descriptor, packed->data() + packedOffset, offset, length, packs);
        });
      }
      return nullptr;
    });
  });

  // Node has no flock, and nothing else is let go by a kill and holds across containers.
  exports.add("tryLockFile", [](Scope, int descriptor) {
    int result = flock(descriptor, LOCK_EX | LOCK_NB);
    // Some network file systems have no locks.
    return result == 0 || errno != EWOULDBLOCK;
  });
}

}  // namespace farlane
