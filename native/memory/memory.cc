#include "memory/memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstdlib>

#include "base/failure.h"

namespace farlane {
namespace {

constexpr uint64_t kDefaultMaxMapCount = 65530;
// A higher number would make the table of descriptors large.
constexpr rlim_t kHighestSharedDescriptor = 32768;

// The processor's translation cache covers less than this in small pages, so huge ones would only commit more memory.
constexpr uint64_t kLeastPagedBytes = 16 << 20;

// Of all threads.
std::atomic<uint64_t> mappedFileCount;

// A mapping of hugetlbfs begins and ends at that file system's pages.
uint64_t pageBytesOf(const Descriptor& file) {
  struct statfs status;
  checked(fstatfs(file.get(), &status), "fstatfs");
  return status.f_type == HUGETLBFS_MAGIC ? status.f_bsize : sysconf(_SC_PAGESIZE);
}

uint64_t roundUp(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

// A free address at which the file's huge pages can be mapped whole. It is only a hint to mmap.
void* placeFor(uint64_t fileOffset, uint64_t length) {
  if (length < kHugePageBytes) return nullptr;
  void* room = mmap(nullptr, length + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  munmap(room, length + kHugePageBytes);
  return static_cast<uint8_t*>(room) + (fileOffset - reinterpret_cast<uintptr_t>(room)) % kHugePageBytes;
}

}  // namespace

uint64_t Memory::mappingLimit() {
  static const uint64_t limit = [] {
    char text[32]{};
    Descriptor file(open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC));
    uint64_t kernelLimit = read(file.get(), text, sizeof text - 1) > 0 ? atoll(text) : kDefaultMaxMapCount;
    return kernelLimit / 4 * 3;
  }();
  return limit;
}

std::shared_ptr<Memory> Memory::allocate(uint64_t byteLength, bool hugetlb) {
  auto memory = std::make_shared<Memory>();
  unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING | (hugetlb ? MFD_HUGETLB : 0);
  memory->file_ = Descriptor(checked(memfd_create("farlane", flags), "memfd_create"));
  uint64_t fileBytes = hugetlb ? roundUp(byteLength, pageBytesOf(memory->file_)) : byteLength;
  checked(ftruncate(memory->file_.get(), fileBytes), "ftruncate");
  checked(fcntl(memory->file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), "fcntl(F_ADD_SEALS)");
  memory->mapFile(memory->file_, 0, byteLength, true);
  if (!hugetlb) memory->startPager(memory->file_.get());
  return memory;
}

std::shared_ptr<Memory> Memory::map(const Descriptor& file, uint64_t byteLength, bool writable) {
  // Touching a page past the end of a file raises SIGBUS.
  require(checked(fcntl(file.get(), F_GET_SEALS), "fcntl(F_GET_SEALS)") & F_SEAL_SHRINK, "a file that can shrink");
  struct stat status;
  checked(fstat(file.get(), &status), "fstat");
  require(static_cast<uint64_t>(status.st_size) >= byteLength, "a file shorter than its region");
  auto memory = std::make_shared<Memory>();
  memory->mapFile(file, 0, byteLength, writable);
  if (writable && pageBytesOf(file) < kHugePageBytes) memory->startPager(-1);
  return memory;
}

std::shared_ptr<Memory> Memory::mapPart(Descriptor file, uint64_t fileOffset, uint64_t byteLength, bool writable,
                                        bool isOwn) {
  require(fits(fileOffset, byteLength, INT64_MAX), "a part of a file");
  auto memory = std::make_shared<Memory>();
  memory->mapFile(file, fileOffset, byteLength, writable);
  memory->file_ = std::move(file);
  memory->fileEnd_ = fileOffset + byteLength;
  int seals = fcntl(memory->file_.get(), F_GET_SEALS);
  struct stat status;
  checked(fstat(memory->file_.get(), &status), "fstat");
  if (seals >= 0 && (seals & F_SEAL_SHRINK) && static_cast<uint64_t>(status.st_size) >= memory->fileEnd_) {
    // A sealed memfd is just like allocated memory, whichever process has made it.
    bool isPaged = writable && fileOffset == 0 && pageBytesOf(memory->file_) < kHugePageBytes;
    if (isPaged) memory->startPager(isOwn ? memory->file_.get() : -1);
    return memory;
  }
  memory->guard_ = std::make_unique<FaultGuard>(memory->mapping_.data(), memory->mapping_.size());
  return memory;
}

std::shared_ptr<Memory> Memory::adoptDmabuf(Descriptor file, uint64_t fileOffset, uint64_t byteLength, int numaNode) {
  require(fits(fileOffset, byteLength, INT64_MAX), "a part of a dma-buf");
  auto memory = borrow(nullptr, byteLength);
  memory->isDevice_ = true;
  memory->file_ = std::move(file);
  memory->dmabufOffset_ = fileOffset;
  memory->nearestNumaNode = numaNode;
  return memory;
}

std::shared_ptr<Memory> Memory::slice(std::shared_ptr<Memory> whole, uint64_t offset, uint64_t byteLength) {
  require(fits(offset, byteLength, whole->byteLength_), "a slice");
  auto memory = borrow(whole->isDevice_ ? nullptr : whole->data_ + offset, byteLength);
  memory->isDevice_ = whole->isDevice_;
  memory->dmabufOffset_ = whole->dmabufOffset_ + offset;
  memory->writable_ = whole->writable_;
  memory->pager_ = whole->pager_;
  memory->whole_ = std::move(whole);
  return memory;
}

std::shared_ptr<Memory> Memory::scratch(uint64_t byteLength) {
  std::unique_ptr<uint8_t[]> bytes(new uint8_t[byteLength]);
  auto memory = borrow(bytes.get(), byteLength);
  memory->heapBytes_ = std::move(bytes);
  return memory;
}

std::shared_ptr<Memory> Memory::borrow(uint8_t* data, uint64_t byteLength) {
  auto memory = std::make_shared<Memory>();
  memory->data_ = data;
  memory->byteLength_ = byteLength;
  return memory;
}

Memory::~Memory() {
  guard_.reset();
  if (pager_ && !whole_) pager_->stop();
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
  if (mapsFile_) mappedFileCount--;
}

void Memory::mapFile(const Descriptor& file, uint64_t fileOffset, uint64_t byteLength, bool writable) {
  if (mappedFileCount >= mappingLimit()) throw Failure{"counting mappings", ENOMEM};
  uint64_t pageBytes = pageBytesOf(file), leadBytes = fileOffset % pageBytes;
  uint64_t from = fileOffset - leadBytes, length = roundUp(leadBytes + byteLength, pageBytes);
  int protection = PROT_READ | (writable ? PROT_WRITE : 0);
  void* address = mmap(placeFor(from, length), length, protection, MAP_SHARED, file.get(), from);
  if (address == MAP_FAILED) throw Failure{"mmap", errno};
  mapping_ = {static_cast<uint8_t*>(address), length};
  data_ = mapping_.data() + leadBytes;
  byteLength_ = byteLength;
  writable_ = writable;
  mapsFile_ = true;
  mappedFileCount++;
}

void Memory::startPager(int ownFile) {
  bool hasHugeBlocks = byteLength_ >= kLeastPagedBytes && reinterpret_cast<uintptr_t>(data_) % kHugePageBytes == 0;
  if (hasHugeBlocks && sysconf(_SC_PAGESIZE) == Pager::kPageBytes) pager_ = std::make_shared<Pager>(mapping_, ownFile);
}

bool Memory::fileIsWhole() const {
  // The rest of the file's last page raises no fault, so only the size tells of a small cut.
  struct stat status;
  if (fstat(file_.get(), &status) == 0 && static_cast<uint64_t>(status.st_size) < fileEnd_) guard_->noteFault();
  return !guard_->hasFaulted();
}

void Memory::noteFault() {
  if (whole_) return whole_->noteFault();
  if (guard_) guard_->noteFault();
}

int Memory::shareFile() {
  requireHost();
  if (sharedFile_.get() >= 0) return sharedFile_.get();
  // The kernel gives out the lowest free number, so those of the upper half are taken only here, in turn.
  static std::atomic<uint64_t> turn;
  rlimit limit;
  checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  int half = std::min(limit.rlim_cur, kHighestSharedDescriptor) / 2;
  int number = fcntl(file_.get(), F_DUPFD_CLOEXEC, half + static_cast<int>(turn++ % half));
  sharedFile_ = number >= 0 ? Descriptor(number) : copyOf(file_.get());
  return sharedFile_.get();
}

void Memory::seal(bool peersMayWrite) {
  checked(fcntl(file().get(), F_ADD_SEALS, F_SEAL_SEAL | (peersMayWrite ? 0 : F_SEAL_FUTURE_WRITE)),
          "fcntl(F_ADD_SEALS)");
}

void Memory::discard() {
  if (isDevice_) file_.reset();
  if (mapping_.empty()) return;
  if (pager_) pager_->stop();
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (mmap(mapping_.data(), mapping_.size(), PROT_READ | PROT_WRITE, kFlags, -1, 0) == MAP_FAILED)
    throw Failure{"mmap", errno};
  file_.reset();
  sharedFile_.reset();
  // The kernel merges neighbouring mappings of zeros.
  if (mapsFile_.exchange(false)) mappedFileCount--;
}

int Memory::numaNode() const {
  int node = -1;
  return syscall(SYS_get_mempolicy, &node, nullptr, 0, data(), MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node : -1;
}

}  // namespace farlane
