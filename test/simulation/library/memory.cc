// The verbs for protection domains and memory regions.
#include <fcntl.h>
#include <sys/mman.h>

#include "library/card.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace simulation;

namespace {

const uint64_t kPageBytes = sysconf(_SC_PAGESIZE);

int64_t lockedBytes(uint64_t address, uint64_t lengthBytes) {
  return (address % kPageBytes + lengthBytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

int checkMemory(uint64_t address, uint64_t lengthBytes, bool isWritten) {
  void* firstPage = reinterpret_cast<void*>(address - address % kPageBytes);
  if (msync(firstPage, lockedBytes(address, lengthBytes), MS_ASYNC) != 0) return EFAULT;
  if (!isWritten) return 0;
  // Only one page is tried, so that a huge region stays sparse. An old kernel refuses both kinds of advice.
  const bool isReadOnly =
      madvise(firstPage, 1, MADV_POPULATE_WRITE) != 0 && madvise(firstPage, 1, MADV_POPULATE_READ) == 0;
  return isReadOnly ? EFAULT : 0;
}

bool isValidAccess(unsigned access) {
  constexpr unsigned kNeedsLocalWrite = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned kKnown = kNeedsLocalWrite | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |
                              IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
  return !(access & ~kKnown) && (!(access & kNeedsLocalWrite) || (access & IBV_ACCESS_LOCAL_WRITE));
}

/** Call it with the card's lock. */
ibv_mr* addRegion(ibv_pd* domain, uint64_t address, uint64_t lengthBytes, uint64_t iova, unsigned access,
                  bool isDmabuf) {
  Context& context = contextOf(domain->context);
  Card& card = context.card;
  uint64_t& registeredBytes = card.devices[context.index].registeredBytes;
  if (registeredBytes + lengthBytes > context.record.roomBytes) return failNull(EIO);
  auto& regions = card.process().regions;
  const auto region = std::ranges::find_if(regions, [](const RegionRecord& record) { return !record.domain; });
  if (region == regions.end()) return failNull(ENOMEM);
  const uint32_t slot = region - regions.begin();
  raiseTo(card.process().regionSlotsUsed, slot + 1);
  region->access = access;
  region->isDmabuf = isDmabuf;
  region->iova = iova;
  region->address = address;
  region->lengthBytes = lengthBytes;
  region->domain = domain->handle;
  registeredBytes += lengthBytes;
  DeviceUse& use = context.record.use;
  use.registrations++;
  if (access & IBV_ACCESS_RELAXED_ORDERING) use.relaxedRegistrations++;
  raiseTo(use.largestRegistrationBytes, lengthBytes);
  static_cast<Domain*>(domain)->users++;
  context.count(Object::kRegion, 1);
  void* memory = reinterpret_cast<void*>(address);
  return new ibv_mr{domain->context, domain, memory, lengthBytes, slot, kLocalKeyBase + slot, kRemoteKeyBase + slot};
}

}  // namespace

ibv_pd* ibv_alloc_pd(ibv_context* handle) {
  Context& context = contextOf(handle);
  if (const int error = context.refusal("alloc_pd")) return failNull(error);
  context.count(Object::kDomain, 1);
  return new Domain{{handle, ++context.card.fabric.lastDomain}};
}

int ibv_dealloc_pd(ibv_pd* handle) {
  Context& context = contextOf(handle->context);
  const auto domain = static_cast<Domain*>(handle);
  if (const int error = context.injected("dealloc_pd")) return error;
  if (domain->users) return context.misuse(Violation::kDestroyOrder, EBUSY);
  context.count(Object::kDomain, -1);
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t lengthBytes, uint64_t iova, unsigned access) {
  Context& context = contextOf(domain->context);
  Card& card = context.card;
  const auto address = reinterpret_cast<uint64_t>(memory);
  const uint64_t pinningNs = lengthBytes * 0x1p-30 * context.model.registrationNsPerGiB;
  if (const int error = context.refusal("reg_mr", pinningNs)) return failNull(error);
  if (lengthBytes > context.model.maxRegionBytes) return failNull(context.model.oversizeErrno);
  if (!lengthBytes || iova + lengthBytes < iova || iova % kPageBytes != address % kPageBytes ||
      !isValidAccess(access)) {
    return failNull(context.misuse(Violation::kBadAttribute, EINVAL));
  }
  if (const int error = checkMemory(address, lengthBytes, access & IBV_ACCESS_LOCAL_WRITE)) return failNull(error);

  std::lock_guard lock(card.guard);
  auto& locked = card.process().count(Object::kLockedByte);
  const uint64_t limitBytes = card.fabric.lockedLimitBytes, totalBytes = locked + lockedBytes(address, lengthBytes);
  if (totalBytes > limitBytes) return failNull(limitBytes ? ENOMEM : EPERM);
  ibv_mr* region = addRegion(domain, address, lengthBytes, iova, access, false);
  if (region) locked = totalBytes;
  return region;
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t lengthBytes, uint64_t iova, int descriptor,
                          int access) {
  Context& context = contextOf(domain->context);
  Card& card = context.card;
  if (const int error = context.refusal("reg_dmabuf_mr")) return failNull(error);
  if (!card.fabric.takesDmabufs) return failNull(EOPNOTSUPP);
  if (lengthBytes > context.model.maxRegionBytes) return failNull(context.model.oversizeErrno);
  struct stat status;
  if (fstat(descriptor, &status) != 0) return failNull(context.misuse(Violation::kBadAttribute, EBADF));
  if (fcntl(descriptor, F_GET_SEALS) < 0) return failNull(EINVAL);
  const uint64_t sizeBytes = status.st_size;
  if (!lengthBytes || offset > sizeBytes || lengthBytes > sizeBytes - offset || iova + lengthBytes < iova ||
      iova % kPageBytes != offset % kPageBytes || !isValidAccess(access) ||
      (access & (IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB))) {
    return failNull(context.misuse(Violation::kBadAttribute, EINVAL));
  }

  std::lock_guard lock(card.guard);
  const uint64_t start = card.dmabufs.attach(descriptor, status, card.fabric.dmabufWindowBytes);
  if (!start) return nullptr;
  ibv_mr* region = addRegion(domain, start + offset, lengthBytes, iova, access, true);
  if (region) {
    region->addr = reinterpret_cast<void*>(offset);
  } else {
    card.dmabufs.detach(start);
  }
  return region;
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* domain, void* memory, size_t lengthBytes, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(domain, memory, lengthBytes, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* memory, size_t lengthBytes, int access) {
  return ibv_reg_mr_iova2(domain, memory, lengthBytes, reinterpret_cast<uint64_t>(memory), access);
}

int ibv_dereg_mr(ibv_mr* region) {
  Context& context = contextOf(region->context);
  Card& card = context.card;
  if (const int error = context.injected("dereg_mr")) return error;
  std::lock_guard lock(card.guard);
  RegionRecord& record = card.process().regions[region->handle];
  record.domain = 0;
  card.copier.fence();
  if (record.isDmabuf) {
    card.dmabufs.detach(record.address);
  } else {
    card.process().count(Object::kLockedByte) -= lockedBytes(record.address, region->length);
  }
  card.devices[context.index].registeredBytes -= region->length;
  static_cast<Domain*>(region->pd)->users--;
  context.count(Object::kRegion, -1);
  delete region;
  return 0;
}
