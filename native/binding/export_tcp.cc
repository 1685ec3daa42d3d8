#include "binding/exports.h"
#include "tcp/tcp_lane.h"
#include "tcp/tcp_server.h"

namespace farlane {

void exportTcp(Exports& exports) {
  exports.add("createTcpServer", [](Scope) { return std::make_shared<TcpServer>(); });

  exports.add("exposeOverTcp",
              [](Scope, Held<TcpServer> server, uint64_t exposureId, Held<Memory> memory, bool writable, bool isGrant) {
                memory->requireHost();
                server->expose(exposureId, {memory, writable}, isGrant);
              });

  exports.add("allowOverTcp", [](Scope, Held<TcpServer> server, uint64_t exposureId, uint64_t peerKey) {
    server->allow(exposureId, peerKey);
  });

  exports.add("revokeOverTcp", [](Scope, Held<TcpServer> server, uint64_t exposureId) { server->revoke(exposureId); });

  exports.add("createTcpResponder",
              [](Scope scope, Held<Runtime> runtime, Held<TcpServer> server, int socket, uint64_t peerKey) {
                return startSource(scope, std::make_shared<TcpResponder>(runtime, server, socket, peerKey));
              });

  exports.add("bytesServed", [](Scope, Held<TcpResponder> responder) { return responder->bytesServed.load(); });

  exports.add("createTcpLane", [](Scope scope, Held<Channel> channel, int socket) {
    return startSource(scope, std::make_shared<TcpLane>(channel, socket));
  });
}

}  // namespace farlane
