#include "tcp/stream.h"

#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/failure.h"
#include "tcp/frame.h"

namespace farlane {
namespace {

constexpr size_t kBufferBytes = 64 << 10;
constexpr size_t kLargePayloadBytes = 16 << 10;
constexpr size_t kShortReadAheadBytes = frame::headBytes(128);
static_assert(kBufferBytes >= frame::headBytes(frame::kMaxPieces));

msghdr messageOf(std::span<iovec> pieces) {
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  return message;
}

bool wouldBlock() { return errno == EAGAIN || errno == EINTR; }

bool staysOnThisHost(int socket) {
  sockaddr_in6 local{}, remote{};
  socklen_t length = sizeof local;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&local), &length) != 0) return false;
  if (getpeername(socket, reinterpret_cast<sockaddr*>(&remote), &length) != 0) return false;
  // The port lies at the same place in both families of address.
  local.sin6_port = remote.sin6_port;
  return memcmp(&local, &remote, sizeof local) == 0;
}

}  // namespace

void Pieces::consume(size_t bytes) {
  bytesLeft_ -= bytes;
  if (bytesLeft_ == 0) return clear();
  for (; bytes >= list_[first_].iov_len; first_++) bytes -= list_[first_].iov_len;
  list_[first_].iov_base = static_cast<uint8_t*>(list_[first_].iov_base) + bytes;
  list_[first_].iov_len -= bytes;
}

void Pieces::clear() {
  list_.clear();
  first_ = bytesLeft_ = 0;
}

void Pieces::moveTo(uint8_t* bytes, size_t firstIndex, size_t endIndex) {
  for (size_t index = std::max(firstIndex, first_); index < endIndex; index++) {
    list_[index].iov_base = memcpy(bytes, list_[index].iov_base, list_[index].iov_len);
    bytes += list_[index].iov_len;
  }
}

void tuneIfLocal(int socket) {
  // Loopback has no congestion, yet BBR paces it with timers. Reno does not, and every user may choose it.
  if (staysOnThisHost(socket)) setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

Stream::Stream(int socket) : Stream(copyOf(socket)) { tuneIfLocal(socket); }

Stream::Stream(Descriptor socket)
    : socket_(std::move(socket)), buffer_(new uint8_t[kBufferBytes]), readAheadBytes_(kShortReadAheadBytes) {}

void Stream::abort() noexcept {
  // Unlike closing, this also takes effect while a child between fork and exec holds a copy of the descriptor.
  sockaddr nowhere{};
  nowhere.sa_family = AF_UNSPEC;
  connect(socket_.get(), &nowhere, sizeof nowhere);
  socket_.reset();
  buffer_.reset();
}

uint64_t Stream::bytesDelivered() const {
  int unacknowledged = 0;
  ioctl(socket_.get(), TIOCOUTQ, &unacknowledged);
  return bytesSent_ - std::min<uint64_t>(unacknowledged, bytesSent_);
}

void Stream::notePayload(uint64_t bytes) {
  readAheadBytes_ = bytes >= kLargePayloadBytes ? kShortReadAheadBytes : kBufferBytes;
}

size_t Stream::read(std::span<iovec> into) {
  if (drained_) return 0;
  msghdr message = messageOf(into);
  ssize_t received = into.size() == 1 ? recv(socket_.get(), into[0].iov_base, into[0].iov_len, MSG_DONTWAIT)
                                      : recvmsg(socket_.get(), &message, MSG_DONTWAIT);
  if (received == 0) throw Failure{"recvmsg", ECONNRESET};
  if (received < 0 && !wouldBlock()) throw Failure{"recvmsg", errno};
  size_t wanted = 0;
  for (const iovec& piece : into) wanted += piece.iov_len;
  drained_ = received < static_cast<ssize_t>(wanted);
  if (received < 0) return 0;
  bytesReceived_ += received;
  return received;
}

const uint8_t* Stream::peek(size_t length) {
  if (buffered() < length) {
    memmove(buffer_.get(), buffer_.get() + start_, buffered());
    end_ -= std::exchange(start_, 0);
    iovec room{buffer_.get() + end_, std::max(length, readAheadBytes_) - end_};
    end_ += read({&room, 1});
  }
  return buffered() >= length ? buffer_.get() + start_ : nullptr;
}

bool Stream::receive(Pieces& into) {
  while (!into.empty() && buffered() > 0) {
    const iovec& piece = into[into.first_];
    size_t length = std::min(piece.iov_len, buffered());
    memcpy(piece.iov_base, buffer_.get() + start_, length);
    skip(length);
    into.consume(length);
  }
  while (!into.empty() && !drained_) {
    start_ = end_ = 0;
    into.list_.push_back({buffer_.get(), readAheadBytes_});
    std::span<iovec> rest = std::span(into.list_).subspan(into.first_);
    size_t received = read(rest.first(std::min<size_t>(rest.size(), IOV_MAX)));
    into.list_.pop_back();
    size_t payload = std::min(received, into.bytesLeft());
    end_ = received - payload;
    into.consume(payload);
  }
  return into.empty();
}

bool Stream::discard(uint64_t& bytesLeft) {
  while (bytesLeft > 0) {
    peek(std::min<uint64_t>(bytesLeft, kBufferBytes));
    size_t length = std::min<uint64_t>(bytesLeft, buffered());
    if (length == 0) return false;
    skip(length);
    bytesLeft -= length;
  }
  return true;
}

bool Stream::send(Pieces& from) {
  while (!from.empty()) {
    std::span<iovec> rest = std::span(from.list_).subspan(from.first_);
    msghdr message = messageOf(rest.first(std::min<size_t>(rest.size(), IOV_MAX)));
    ssize_t sent = sendmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && wouldBlock()) return false;
    from.consume(checked(sent, "sendmsg"));
    bytesSent_ += sent;
  }
  return true;
}

}  // namespace farlane
