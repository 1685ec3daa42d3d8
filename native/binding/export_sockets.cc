#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "binding/exports.h"
#include "tcp/stream.h"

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

  exports.add("socketSilenceMs", [](Scope, int socket) -> ssize_t {
    int queuedBytes = 0;
    tcp_info info{};
    socklen_t length = sizeof info;
    if (ioctl(socket, SIOCOUTQ, &queuedBytes) != 0 || queuedBytes == 0) return -1;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return -1;
    // A peer that is only stopped answers each probe of its full window, however far apart they are.
    bool isUnanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    return isUnanswered ? std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) : 0;
  });

  exports.add("sinceLastDataMs", [](Scope, int socket) -> ssize_t {
    tcp_info info{};
    socklen_t length = sizeof info;
    return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 ? info.tcpi_last_data_recv : 0;
  });

  exports.add("discardBuffer",
              [](Scope scope, napi_value buffer) { return napi_detach_arraybuffer(scope.env, buffer) == napi_ok; });

  exports.add("tuneIfLocal", [](Scope, int socket) { tuneIfLocal(socket); });

  exports.add("receiveSome", [](Scope, int socket, std::span<uint8_t> into) {
    return std::max<ssize_t>(0, recv(socket, into.data(), into.size(), MSG_DONTWAIT));
  });
}

}  // namespace farlane
