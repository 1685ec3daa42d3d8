#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <vector>

#include "base/descriptor.h"

namespace farlane {

// For a connected TCP socket. It does nothing unless the other end is on this host.
void tuneIfLocal(int socket);

// Memory that a vectored call has yet to fill or to send. Indexes stay the same until it is empty.
class Pieces {
 public:
  void add(const void* data, size_t length) {
    list_.push_back({const_cast<void*>(data), length});
    bytesLeft_ += length;
  }
  void consume(size_t bytes);
  void clear();
  // Copies what is left of these pieces to `bytes`, and points them there.
  void moveTo(uint8_t* bytes, size_t firstIndex, size_t endIndex);

  bool empty() const { return bytesLeft_ == 0; }
  size_t bytesLeft() const { return bytesLeft_; }
  size_t firstIndex() const { return first_; }
  size_t endIndex() const { return list_.size(); }
  iovec& operator[](size_t index) { return list_[index]; }

 private:
  friend class Stream;

  std::vector<iovec> list_;
  size_t first_ = 0;
  size_t bytesLeft_ = 0;
};

// A non-blocking socket. Heads and small payloads pass through a buffer, so that one call brings many; large payloads
// go straight to their memory. Every method throws a Failure when the connection is lost.
class Stream {
 public:
  // Takes its own copy of a descriptor that Node will close.
  explicit Stream(int socket);
  explicit Stream(Descriptor socket);
  int descriptor() const { return socket_.get(); }
  // Resets the connection, which also drops what the kernel has not sent.
  void abort() noexcept;

  // Once a read comes back short the socket is not asked again, until this is called.
  void expectMore() { drained_ = false; }

  // The next bytes, or null if they have not all come. Valid until the next call but `skip`.
  const uint8_t* peek(size_t length);
  void skip(size_t length) { start_ += length; }
  // These return true when finished.
  bool receive(Pieces& into);
  bool discard(uint64_t& bytesLeft);
  bool send(Pieces& from);

  uint64_t bytesSent() const { return bytesSent_; }
  uint64_t bytesReceived() const { return bytesReceived_; }
  // What the peer's kernel has acknowledged.
  uint64_t bytesDelivered() const;

  // Tells how much to read ahead: after a large payload, another is likely.
  void notePayload(uint64_t bytes);

 private:
  size_t buffered() const { return end_ - start_; }
  size_t read(std::span<iovec> into);

  Descriptor socket_;
  std::unique_ptr<uint8_t[]> buffer_;
  size_t start_ = 0;
  size_t end_ = 0;
  size_t readAheadBytes_;
  bool drained_ = false;
  uint64_t bytesSent_ = 0;
  uint64_t bytesReceived_ = 0;
};

}  // namespace farlane
