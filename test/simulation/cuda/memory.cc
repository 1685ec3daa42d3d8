// Device memory, whose addresses lead to pages that kill whoever touches them, and pinned host memory.
#include "cuda/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace cuda {
namespace {

constexpr size_t kArenaBytes = size_t{64} << 30;
constexpr size_t kChunkBytes = size_t{2} << 20;

enum class Kind { kPlain, kManaged, kChunk, kPinned };

struct Range {
  size_t size;
  Kind kind;
  /** For pinned memory that every context may use, -1. */
  int device;
  uint64_t bufferId;
  std::shared_ptr<Pages> pages;
  bool syncsMemoryOperations = false;
};

struct AllocationProperties {
  int type, handleTypes, locationType, device;
};

auto& ranges = *new std::map<Address, Range>;
auto& reservations = *new std::map<Address, size_t>;
auto& chunks = *new std::map<uint64_t, std::shared_ptr<Pages>>;
uint64_t lastId = 0;

size_t roundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/** The first gap that fits, so that allocations touch and a freed address is soon used again. 0 if there is none. */
Address reserve(size_t size) {
  static const auto arena = reinterpret_cast<Address>(
      mmap(nullptr, kArenaBytes + kChunkBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  Address start = roundUp(arena, kChunkBytes);
  for (const auto& [taken, takenBytes] : reservations) {
    if (start + size <= taken) break;
    start = taken + takenBytes;
  }
  if (size > kArenaBytes || start + size > arena + kArenaBytes) return 0;
  reservations[start] = roundUp(size, kChunkBytes);
  return start;
}

auto rangeAt(Address address) {
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return ranges.end();
  --found;
  return address - found->first < found->second.size ? found : ranges.end();
}

/** As the pointer's attributes give them: for chunks, mapped or not, those of the whole reservation. Or a size of 0. */
std::pair<Address, size_t> mappableBoundsAt(Address address) {
  const auto found = rangeAt(address);
  if (found != ranges.end() && found->second.kind != Kind::kChunk) return {found->first, found->second.size};
  for (const auto& [start, size] : reservations) {
    if (address - start < size) return {start, size};
  }
  return {};
}

bool overlapsRange(Address address, size_t size) {
  const auto next = ranges.lower_bound(address);
  return rangeAt(address) != ranges.end() || (next != ranges.end() && next->first < address + size);
}

Result allocate(Address* address, size_t size, Kind kind) {
  if (size == 0) return kInvalidValue;
  *address = reserve(size);
  if (*address == 0) return kOutOfMemory;
  const auto pages = std::make_shared<Pages>(roundUp(size, getpagesize()), currentDevice());
  ranges[*address] = {size, kind, currentDevice(), ++lastId, pages};
  return kSuccess;
}

template <typename Value>
void put(void* to, Value value) {
  *static_cast<Value*>(to) = value;
}

}  // namespace

std::vector<Extent> extentsOf(Address address, size_t length) {
  std::vector<Extent> extents;
  for (const Address end = address + length; address < end; address += extents.back().length) {
    const auto found = rangeAt(address);
    if (found == ranges.end() || !found->second.pages) return {};
    const auto& [start, range] = *found;
    if (range.kind != Kind::kChunk && (!extents.empty() || end > start + range.size)) return {};
    extents.push_back({range.pages, address - start, std::min(end, start + range.size) - address});
  }
  return extents;
}

bool isPinned(Address address, size_t length) {
  const auto found = rangeAt(address);
  if (found == ranges.end()) return false;
  const auto& [start, range] = *found;
  return range.kind == Kind::kPinned && address + length <= start + range.size &&
         (range.device < 0 || range.device == currentDevice());
}

CUDA_CALL cuMemAlloc_v2(Address* address, size_t size) {
  ENTER(kNoCapture);
  return allocate(address, size, Kind::kPlain);
}

CUDA_CALL cuMemAllocManaged(Address* address, size_t size, unsigned) {
  ENTER(kNoCapture);
  return allocate(address, size, Kind::kManaged);
}

CUDA_CALL cuMemFree_v2(Address address) {
  ENTER(kNoCapture);
  waitForAllStreams(lock);
  return reservations.erase(address) && ranges.erase(address) ? kSuccess : kInvalidValue;
}

CUDA_CALL cuMemAddressReserve(Address* address, size_t size, size_t, Address, uint64_t) {
  ENTER(kInit);
  if (size == 0 || size % kChunkBytes != 0) return kInvalidValue;
  *address = reserve(size);
  return *address ? kSuccess : kOutOfMemory;
}

CUDA_CALL cuMemAddressFree(Address address, size_t size) {
  ENTER(kInit);
  return !overlapsRange(address, size) && reservations.erase(address) ? kSuccess : kInvalidValue;
}

CUDA_CALL cuMemCreate(uint64_t* handle, size_t size, const AllocationProperties* properties, uint64_t) {
  ENTER(kInit);
  if (size == 0 || size % kChunkBytes != 0) return kInvalidValue;
  *handle = ++lastId;
  chunks[*handle] = std::make_shared<Pages>(size, properties->device);
  return kSuccess;
}

CUDA_CALL cuMemRelease(uint64_t handle) {
  ENTER(kInit);
  return chunks.erase(handle) ? kSuccess : kInvalidValue;
}

CUDA_CALL cuMemMap(Address address, size_t size, size_t offset, uint64_t handle, uint64_t) {
  ENTER(kInit);
  if (!chunks.contains(handle) || chunks[handle]->size != size || offset != 0) return kInvalidValue;
  if (overlapsRange(address, size)) return kInvalidValue;
  ranges[address] = {size, Kind::kChunk, chunks[handle]->device, ++lastId, chunks[handle]};
  return kSuccess;
}

CUDA_CALL cuMemSetAccess(Address address, size_t size, const void*, size_t) {
  ENTER(kInit);
  return extentsOf(address, size).empty() ? kInvalidValue : kSuccess;
}

CUDA_CALL cuMemUnmap(Address address, size_t size) {
  ENTER(kInit);
  if (extentsOf(address, size).empty()) return kInvalidValue;
  ranges.erase(ranges.lower_bound(address), ranges.lower_bound(address + size));
  return kSuccess;
}

CUDA_CALL cuMemHostRegister_v2(Address address, size_t size, unsigned flags) {
  ENTER(kNoCapture);
  constexpr unsigned kPortable = 1;
  if (size == 0) return kInvalidValue;
  if (overlapsRange(address, size)) return kAlreadyRegistered;
  ranges[address] = {size, Kind::kPinned, flags & kPortable ? -1 : currentDevice(), ++lastId, nullptr};
  return kSuccess;
}

CUDA_CALL cuMemHostUnregister(Address address) {
  ENTER(kNoCapture);
  if (!ranges.contains(address) || ranges[address].kind != Kind::kPinned) return kNotRegistered;
  ranges.erase(address);
  return kSuccess;
}

CUDA_CALL cuPointerGetAttributes(unsigned count, const int* attributes, void** values, Address address) {
  ENTER(kContext);
  enum { kType = 2, kSyncs = 6, kBufferId = 7, kIsManaged = 8, kDevice = 9, kStart = 11, kSize = 12 };
  const auto [start, size] = mappableBoundsAt(address);
  const auto found = rangeAt(address);
  const bool isKnown = found != ranges.end();
  const Range range = isKnown ? found->second : Range{0, Kind::kPlain, -2, 0, nullptr};
  for (unsigned index = 0; index < count; index++) {
    void* to = values[index];
    switch (attributes[index]) {
      case kType:
        put<unsigned>(to, !isKnown ? 0 : range.pages ? 2 : 1);
        break;
      case kSyncs:
        put<bool>(to, range.syncsMemoryOperations);
        break;
      case kBufferId:
        put<uint64_t>(to, range.bufferId);
        break;
      case kIsManaged:
        put<bool>(to, range.kind == Kind::kManaged);
        break;
      case kDevice:
        put<int>(to, range.device == -1 ? 0 : range.device);
        break;
      // The driver leaves these as they are for an address that it does not know.
      case kStart:
        if (size) put<Address>(to, start);
        break;
      case kSize:
        if (size) put<size_t>(to, size);
        break;
      default:
        return kInvalidValue;
    }
  }
  return kSuccess;
}

CUDA_CALL cuMemGetAddressRange_v2(Address* start, size_t* size, Address address) {
  ENTER(kContext);
  const auto found = rangeAt(address);
  if (found == ranges.end() || !found->second.pages) return kNotFound;
  *start = found->first;
  *size = found->second.size;
  return kSuccess;
}

CUDA_CALL cuPointerSetAttribute(const unsigned* value, int attribute, Address address) {
  ENTER(kContext);
  constexpr int kSyncs = 6;
  const auto found = rangeAt(address);
  if (found == ranges.end() || attribute != kSyncs) return kInvalidValue;
  if (found->second.kind == Kind::kChunk) return kNotSupported;
  found->second.syncsMemoryOperations = *value != 0;
  return kSuccess;
}

/** The dma-buf is a memfd whose byte 0 is the range's first. It outlives the memory, and never follows a new mapping.
 */
CUDA_CALL cuMemGetHandleForAddressRange(int* descriptor, Address address, size_t size, int type, uint64_t flags) {
  ENTER(kContext);
  const size_t pageBytes = getpagesize();
  if (type != 1 || size == 0 || address % pageBytes != 0 || size % pageBytes != 0) return kInvalidValue;
  const auto first = rangeAt(address);
  if (first == ranges.end()) return kInvalidValue;
  if (flags != 0 || !setting("dmabuf") || first->second.kind == Kind::kManaged) return kNotSupported;
  // An allocation owns the whole of its last page.
  std::vector<Extent> extents = extentsOf(address, size - pageBytes + 1);
  if (extents.empty()) return kInvalidValue;
  extents.back().length += pageBytes - 1;
  if (static_cast<int64_t>(size) > setting("bar1Bytes")) return kOutOfMemory;
  *descriptor = memfd_create("simulated-dmabuf", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (*descriptor < 0 || ftruncate(*descriptor, static_cast<off_t>(size)) != 0) return kOutOfMemory;
  fcntl(*descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW);
  size_t fileOffset = 0;
  for (const Extent& extent : extents) {
    extent.pages->addWindow(extent.offset, extent.length, *descriptor, fileOffset);
    fileOffset += extent.length;
  }
  return kSuccess;
}

CUDA_CALL cuFlushGPUDirectRDMAWrites(int target, int scope) {
  ENTER(kContext);
  if (target != 0 || (scope != 100 && scope != 200)) return kInvalidValue;
  for (const auto& [start, range] : ranges) {
    if (range.pages && range.device == currentDevice()) range.pages->flush();
  }
  return kSuccess;
}

}  // namespace cuda
