#include "shm/local_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "base/failure.h"

namespace farlane {
namespace {

constexpr int kBacklog = 8;

struct AbstractAddress {
  explicit AbstractAddress(const std::string& name) : length(offsetof(sockaddr_un, sun_path) + 1 + name.size()) {
    require(name.size() < sizeof address.sun_path, "a socket name");
    address.sun_family = AF_UNIX;
    name.copy(address.sun_path + 1, name.size());
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{};
  socklen_t length;
};

struct FileMessage {
  FileMessage() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control;
    // Room for exactly one descriptor: the kernel closes any others.
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  uint64_t tag = 0;
  iovec body{&tag, sizeof tag};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
  msghdr header{};
};

Descriptor openSocket() {
  return Descriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
}

void sendFile(int socket, FileMessage& message, int file) {
  auto* rights = reinterpret_cast<cmsghdr*>(message.control);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  memcpy(CMSG_DATA(rights), &file, sizeof file);
  checked(sendmsg(socket, &message.header, MSG_NOSIGNAL), "sendmsg");
}

}  // namespace

bool isSameUser(int socket) {
  ucred credentials;
  socklen_t length = sizeof credentials;
  checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &length), "getsockopt(SO_PEERCRED)");
  return credentials.uid == geteuid();
}

bool hasHungUp(int socket) {
  pollfd request{.fd = socket, .events = POLLRDHUP, .revents = 0};
  return poll(&request, 1, 0) > 0;
}

std::shared_ptr<LocalSocket> LocalSocket::pairOver(int stream) {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "socketpair");
  Descriptor ours(ends[0]), theirs(ends[1]);
  FileMessage message;
  message.body.iov_len = 1;
  sendFile(stream, message, theirs.get());
  return std::make_shared<LocalSocket>(std::move(ours));
}

std::shared_ptr<LocalSocket> LocalSocket::listen(const std::string& name) {
  Descriptor socket = openSocket();
  AbstractAddress address(name);
  checked(bind(socket.get(), address.get(), address.length), "bind");
  checked(::listen(socket.get(), kBacklog), "listen");
  return std::make_shared<LocalSocket>(std::move(socket));
}

std::shared_ptr<LocalSocket> LocalSocket::connect(const std::string& name, const std::string& token) {
  Descriptor socket = openSocket();
  AbstractAddress address(name);
  checked(::connect(socket.get(), address.get(), address.length), "connect");
  if (!isSameUser(socket.get())) throw Failure{"connect", EACCES};
  checked(::send(socket.get(), token.data(), token.size(), MSG_NOSIGNAL), "send");
  return std::make_shared<LocalSocket>(std::move(socket));
}

std::shared_ptr<LocalSocket> LocalSocket::accept(const std::string& token) {
  for (int attempt = 0; attempt <= kBacklog; attempt++) {
    Descriptor socket(checked(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept"));
    std::string sent(token.size(), '\0');
    if (isSameUser(socket.get()) && recv(socket.get(), sent.data(), sent.size(), 0) > 0 && sent == token) {
      return std::make_shared<LocalSocket>(std::move(socket));
    }
  }
  throw Failure{"accept", EACCES};
}

void LocalSocket::send(const Memory& memory, uint64_t tag) {
  FileMessage message;
  message.tag = tag;
  sendFile(socket_.get(), message, memory.file().get());
}

Descriptor LocalSocket::receive(uint64_t tag) {
  for (;;) {
    FileMessage message;
    if (checked(recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC), "recvmsg") == 0) {
      throw Failure{"recvmsg", ECONNRESET};
    }
    int number = -1;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
      memcpy(&number, CMSG_DATA(rights), sizeof number);
    }
    Descriptor file(number);
    if (message.tag < tag) continue;
    // This is the kernel's only sign that the descriptor table is full.
    if (number < 0 && (message.header.msg_flags & MSG_CTRUNC)) throw Failure{"recvmsg", EMFILE};
    if (number < 0 || message.tag != tag) throw Failure{"recvmsg", EPROTO};
    return file;
  }
}

}  // namespace farlane
