#pragma once

#include <string>

#include "memory/memory.h"

namespace farlane {

// These two are for any Unix socket.
bool isSameUser(int socket);
bool hasHungUp(int socket);

// An abstract Unix socket that carries memfds, between processes of one user. No call blocks: each is made after the
// control connection has said that the other side did its part.
class LocalSocket : public Resource {
 public:
  explicit LocalSocket(Descriptor socket) : socket_(std::move(socket)) {}
  static std::shared_ptr<LocalSocket> listen(const std::string& name);
  static std::shared_ptr<LocalSocket> connect(const std::string& name, const std::string& token);
  // Makes a connected pair, and sends the other end over a Unix stream socket, with one byte.
  static std::shared_ptr<LocalSocket> pairOver(int stream);
  void close() override { socket_.reset(); }

  // Takes the waiting connection that sent the token.
  std::shared_ptr<LocalSocket> accept(const std::string& token);

  void send(const Memory& memory, uint64_t tag);
  // Skips files with lower tags, whose receiver gave up on them.
  Descriptor receive(uint64_t tag);
  // True once every thread of the other process has ended, or it has closed its end.
  bool hungUp() { return hasHungUp(socket_.get()); }

 private:
  Descriptor socket_;
};

}  // namespace farlane
