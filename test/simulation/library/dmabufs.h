// A memfd stands in for a dma-buf. The card maps it once for all its registrations, as a GPU gives it one part of BAR1.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <map>

namespace simulation {

/** The card's lock guards it. */
class Dmabufs {
 public:
  /** Gives where its first byte is, or 0 and `errno`. */
  uint64_t attach(int descriptor, const struct stat& status, uint64_t windowBytes) {
    auto known = byInode_.find(status.st_ino);
    if (known == byInode_.end()) {
      const uint64_t sizeBytes = status.st_size;
      errno = ENOMEM;
      if (attachedBytes_ + sizeBytes > windowBytes) return 0;
      void* start = mmap(nullptr, sizeBytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
      if (start == MAP_FAILED) return 0;
      attachedBytes_ += sizeBytes;
      known = byInode_.emplace(status.st_ino, Attachment{reinterpret_cast<uint64_t>(start), sizeBytes, 0}).first;
    }
    known->second.users++;
    return known->second.address;
  }

  /** Takes any address in it. */
  void detach(uint64_t address) {
    for (auto each = byInode_.begin(); each != byInode_.end(); each++) {
      Attachment& attachment = each->second;
      if (address - attachment.address >= attachment.sizeBytes) continue;
      if (--attachment.users > 0) return;
      munmap(reinterpret_cast<void*>(attachment.address), attachment.sizeBytes);
      attachedBytes_ -= attachment.sizeBytes;
      byInode_.erase(each);
      return;
    }
  }

 private:
  struct Attachment {
    uint64_t address, sizeBytes;
    uint32_t users;
  };

  std::map<ino_t, Attachment> byInode_;
  uint64_t attachedBytes_ = 0;
};

}  // namespace simulation
