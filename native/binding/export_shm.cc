#include "binding/exports.h"
#include "shm/life_sign.h"
#include "shm/local_socket.h"
#include "shm/shm_channel.h"

namespace farlane {

void exportShm(Exports& exports) {
  exports.add("createLifeSign", [](Scope, Held<Memory> board) { return std::make_shared<LifeSign>(board); });

  exports.add("listenLocal", [](Scope, std::string name) { return LocalSocket::listen(name); });

  exports.add("connectLocal",
              [](Scope, std::string name, std::string token) { return LocalSocket::connect(name, token); });

  exports.add("acceptLocal",
              [](Scope, Held<LocalSocket> listener, std::string token) { return listener->accept(token); });

  exports.add("localHungUp", [](Scope, Held<LocalSocket> socket) { return socket->hungUp(); });

  exports.add("pairLocal", [](Scope, int stream) { return LocalSocket::pairOver(stream); });

  exports.add("receiveDescriptor",
              [](Scope, Held<LocalSocket> socket, uint64_t tag) -> ssize_t { return socket->receive(tag).release(); });

  exports.add("socketHasSameUser", [](Scope, int socket) { return isSameUser(socket); });

  exports.add("socketHungUp", [](Scope, int socket) { return hasHungUp(socket); });

  exports.add("sendMemory", [](Scope, Held<LocalSocket> socket, Held<Memory> memory, uint64_t tag) {
    memory->noteUse();
    socket->send(*memory, tag);
  });

  exports.add("receiveMemory", [](Scope, Held<LocalSocket> socket, uint64_t tag, uint64_t byteLength, bool writable) {
    return Memory::map(socket->receive(tag), byteLength, writable);
  });

  exports.add("receiveFilePart",
              [](Scope, Held<LocalSocket> socket, uint64_t tag, uint64_t offset, uint64_t byteLength, bool writable) {
                return Memory::mapPart(socket->receive(tag), offset, byteLength, writable, false);
              });

  exports.add("createShmChannel", [](Scope, Held<Runtime> runtime, Held<Memory> board, Held<Memory> gate) {
    return std::make_shared<ShmChannel>(runtime, board, gate);
  });

  exports.add("createShmLane", [](Scope scope, Held<ShmChannel> channel) {
    return startSource(scope, std::make_shared<ShmLane>(channel));
  });

  exports.add("shmOwnerIsThere", [](Scope, Held<ShmChannel> channel) { return channel->ownerIsThere(); });

  exports.add("copyJob", [](Scope, ShmChannel* channel, Job* job, Target* target) -> int {
    require(!job->progress.running, "a job that is running");
    target->requireAccess(job->plan.isWrite, 0, job->plan.remoteEnd());
    require(target->mapping != nullptr, "a region that is not mapped");
    job->plan.memory->requireHost();
    job->plan.memory->noteUse();
    // Page faults are kept off the event loop.
    if (job->plan.writesFreshPages(job->plan.isWrite ? *target->mapping : *job->plan.memory)) return -1;
    bool touchedTarget;
    Outcome outcome = channel->copy(job->plan, *target, job->plan.whole(), touchedTarget);
    job->progress.touchedTarget = touchedTarget;
    return static_cast<int>(outcome);
  });

  exports.add("copyRange", [](Scope, ShmChannel* channel, Target* target, bool isWrite, Memory* local,
                              uint64_t localOffset, uint64_t remoteOffset, uint64_t length) {
    require(fits(localOffset, length, local->byteLength()), "a local range");
    return channel->copy(*target, isWrite, local->data() + localOffset, remoteOffset, length);
  });

  exports.add("copyBytes", [](Scope, ShmChannel* channel, Target* target, bool isWrite, std::span<uint8_t> local,
                              uint64_t localOffset, uint64_t remoteOffset, uint64_t length) {
    require(fits(localOffset, length, local.size()), "a local range");
    return channel->copy(*target, isWrite, local.data() + localOffset, remoteOffset, length);
  });
}

}  // namespace farlane
