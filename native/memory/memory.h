#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "base/descriptor.h"
#include "base/resource.h"
#include "memory/fault_guard.h"
#include "memory/keys.h"
#include "memory/pager.h"

namespace farlane {

// Bytes that stay mapped while anything holds them: a handle, a view, a job or a registration.
class Memory : public Resource {
 public:
  // A new memfd, sealed against resizing. With `hugetlb` its pages come from the kernel's reserved pool.
  static std::shared_ptr<Memory> allocate(uint64_t byteLength, bool hugetlb = false);
  // A peer's memfd.
  static std::shared_ptr<Memory> map(const Descriptor& file, uint64_t byteLength, bool writable);
  // Part of any file, which may shrink while it is mapped.
  static std::shared_ptr<Memory> mapPart(Descriptor file, uint64_t fileOffset, uint64_t byteLength, bool writable,
                                         bool isOwn);
  // Part of a dma-buf, such as a GPU's memory. It is never mapped, so only cards reach it.
  static std::shared_ptr<Memory> adoptDmabuf(Descriptor file, uint64_t fileOffset, uint64_t byteLength, int numaNode);
  // Part of another memory, which it keeps mapped.
  static std::shared_ptr<Memory> slice(std::shared_ptr<Memory> whole, uint64_t offset, uint64_t byteLength);
  // Bytes of its own on the heap, which are not initialised.
  static std::shared_ptr<Memory> scratch(uint64_t byteLength);
  // Bytes of a SharedArrayBuffer, which TypeScript keeps alive.
  static std::shared_ptr<Memory> borrow(uint8_t* data, uint64_t byteLength);
  ~Memory() override;
  // How many files may be mapped at once. V8 ends the process if it cannot map, so part of the kernel's limit is left.
  static uint64_t mappingLimit();

  bool isDevice() const { return isDevice_; }
  // Every way by which the processor could touch the bytes, or hand them to another that would, passes here.
  void requireHost() const { require(!isDevice_, "device memory, which only a card can reach"); }
  uint8_t* data() const {
    requireHost();
    return data_;
  }
  // Where local registrations have it. For device memory that is made up, and has the page offset of `dmabufOffset`.
  uint64_t localAddress() const {
    return isDevice_ ? kDeviceAddress + dmabufOffset_ : reinterpret_cast<uint64_t>(data_);
  }
  int dmabuf() const { return whole_ ? whole_->dmabuf() : file_.get(); }
  uint64_t dmabufOffset() const { return dmabufOffset_; }
  uint64_t byteLength() const { return byteLength_; }
  bool writable() const { return writable_; }
  const Descriptor& file() const {
    requireHost();
    return file_;
  }

  bool isPrivate() const { return whole_ ? whole_->isPrivate() : mapping_.empty(); }
  bool canShrink() const { return whole_ ? whole_->canShrink() : guard_ != nullptr; }
  // False for good once its file has shrunk. What was copied from or to it since the last true is then worthless.
  bool isIntact() const { return whole_ ? whole_->isIntact() : !guard_ || fileIsWhole(); }
  // For a fault that the kernel met on our behalf, which raises no signal.
  void noteFault();
  // Another descriptor of the file. Its number is not soon used again, since others open the file by that number.
  int shareFile();

  // These pass on to the pager, which only a large memfd has.
  bool isFresh(uint64_t offset, uint64_t length) const { return pager_ && pager_->isFresh(data_ + offset, length); }
  uint8_t* prepareToWrite(uint64_t offset, uint64_t length) const {
    if (pager_) pager_->prepareToWrite(data_ + offset, length);
    return data() + offset;
  }
  void prepareToPin() const {
    if (pager_) pager_->prepareToPin(data_, byteLength_);
  }
  void noteUse() const {
    if (pager_) pager_->watch();
  }

  // Fixes for good what a process that is handed the file may do with it.
  void seal(bool peersMayWrite);
  // Puts private zeros in place of the file, so that peers can no longer reach what views show. A dma-buf is closed.
  void discard();
  // The node that holds the first page, or -1.
  int numaNode() const;

  // Set by local registrations.
  KeyTable localKeys;
  std::atomic<int> nearestNumaNode{-1};

 private:
  static constexpr uint64_t kDeviceAddress = uint64_t{1} << 40;

  void mapFile(const Descriptor& file, uint64_t fileOffset, uint64_t byteLength, bool writable);
  void startPager(int ownFile);
  bool fileIsWhole() const;

  uint8_t* data_ = nullptr;
  uint64_t byteLength_ = 0;
  bool writable_ = true;
  bool isDevice_ = false;
  uint64_t dmabufOffset_ = 0;
  // The mapping begins at a page, which may be before `data_`.
  std::span<uint8_t> mapping_;
  // False again once it is discarded, which happens on another thread.
  std::atomic<bool> mapsFile_ = false;
  Descriptor file_;
  Descriptor sharedFile_;
  uint64_t fileEnd_ = 0;
  std::unique_ptr<FaultGuard> guard_;
  std::shared_ptr<Pager> pager_;
  std::shared_ptr<Memory> whole_;
  std::unique_ptr<uint8_t[]> heapBytes_;
};

}  // namespace farlane
