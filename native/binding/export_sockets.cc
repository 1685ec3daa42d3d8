#include <sys/socket.h>

#include "binding/exports.h"

namespace farlane {
namespace {

constexpr uint32_t kMaxPieces = 256;

}  // namespace

// For sockets that Node owns, and whose failures and ends Node reports: here they count as no bytes.
void exportSockets(Exports& exports) {
  exports.add("sendSome", [](Scope scope, int socket, napi_value pieces) {
    uint32_t count;
    ok(napi_get_array_length(scope.env, pieces, &count));
    require(count <= kMaxPieces, "the number of pieces");
    // Fetching an element could run JavaScript, which must be over before the first address is taken.
    std::array<napi_value, kMaxPieces> values;
    for (uint32_t index = 0; index < count; index++) ok(napi_get_element(scope.env, pieces, index, &values[index]));
    std::array<iovec, kMaxPieces> list;
    for (uint32_t index = 0; index < count; index++) {
      auto bytes = read(scope, values[index], As<std::span<uint8_t>>{});
      list[index] = {bytes.data(), bytes.size()};
    }
    msghdr message{};
    message.msg_iov = list.data();
    message.msg_iovlen = count;
    return std::max<ssize_t>(0, sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
  });

  exports.add("discardBuffer",
              [](Scope scope, napi_value buffer) { return napi_detach_arraybuffer(scope.env, buffer) == napi_ok; });

  exports.add("receiveSome", [](Scope, int socket, std::span<uint8_t> into) {
    return std::max<ssize_t>(0, recv(socket, into.data(), into.size(), MSG_DONTWAIT));
  });
}

}  // namespace farlane
