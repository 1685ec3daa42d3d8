#include <charconv>

#include "binding/exports.h"
#include "mooncake/mooncake_lane.h"
#include "mooncake/mooncake_server.h"

namespace farlane {
namespace {

std::string hexadecimal(uint64_t number) {
  std::array<char, 16> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, 16).ptr};
}

}  // namespace

void exportMooncake(Exports& exports) {
  exports.add("createMooncakeServer", [](Scope scope, Held<Runtime> runtime, int listener, uint64_t connectionLimit) {
    return startSource(scope, std::make_shared<MooncakeServer>(runtime, listener, connectionLimit));
  });

  exports.add("exposeToMooncake",
              [](Scope, Held<MooncakeServer> server, uint64_t address, Held<Memory> memory, bool writable) {
                memory->requireHost();
                server->expose(address, memory, writable);
              });

  exports.add("revokeFromMooncake",
              [](Scope, Held<MooncakeServer> server, Held<Memory> memory) { server->revoke(*memory); });

  exports.add("takeMooncakeRefusal", [](Scope scope, Held<MooncakeServer> server) -> napi_value {
    auto [request, isReadOnly, count] = server->takeRefusal();
    return Object(scope)
        .set("address", hexadecimal(request.address))
        .set("length", request.length)
        .set("isWrite", mooncake::isWrite(request.opcode))
        .set("isReadOnly", isReadOnly)
        .set("count", count);
  });

  exports.add("bytesServedToMooncake", [](Scope, Held<MooncakeServer> server) { return server->bytesServed(); });

  exports.add("createMooncakeLane", [](Scope scope, Held<Channel> channel, int socket, bool hasStatuses) {
    return startSource(scope, std::make_shared<MooncakeLane>(channel, socket, hasStatuses));
  });
}

}  // namespace farlane
