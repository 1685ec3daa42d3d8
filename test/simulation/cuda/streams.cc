// Streams, events and copies. Each stream has a thread, so its work lands after the call that asked for it.
#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <set>
#include <thread>
#include <utility>

#include "cuda/memory.h"

namespace cuda {
namespace {

using Clock = std::chrono::steady_clock;

auto& finished = *new std::condition_variable;

struct Stream {
  explicit Stream(int ordinal) : device(ordinal) { std::thread(&Stream::run, this).detach(); }

  void add(std::function<void()> work) {
    queue.push_back(std::move(work));
    addedCount++;
    added.notify_one();
  }

  void run() {
    for (std::unique_lock lock(stateMutex());; finished.notify_all()) {
      added.wait(lock, [&] { return !queue.empty(); });
      const auto work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      work();
      lock.lock();
      doneCount++;
    }
  }

  const int device;
  std::condition_variable added;
  std::deque<std::function<void()>> queue;
  uint64_t addedCount = 0;
  uint64_t doneCount = 0;
};

struct Event {
  bool hasHappened() const { return !stream || stream->doneCount >= position; }

  int device;
  Stream* stream = nullptr;
  uint64_t position = 0;
};

struct Copy2d {
  struct Side {
    size_t x, y;
    int memoryType;
    Address host, device, array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

struct CopyAttributes {
  int sourceAccessOrder;
  int hints[4];
  unsigned flags;
};

auto& streams = *new std::set<Stream*>;
auto& events = *new std::set<Event*>;

/** Null for a handle that is not of the current context. The handles up to 2 name its default stream. */
Stream* streamOf(Stream* handle) {
  static std::array<Stream*, kDeviceCount> defaults{};
  if (reinterpret_cast<uintptr_t>(handle) > 2) {
    return streams.contains(handle) && handle->device == currentDevice() ? handle : nullptr;
  }
  Stream*& stream = defaults[currentDevice()];
  if (!stream) streams.insert(stream = new Stream(currentDevice()));
  return stream;
}

/** The copies of one call, which are all checked before any begins. */
class Copies {
 public:
  explicit Copies(bool toDevice) : toDevice_(toDevice) {}

  bool add(Address device, Address host, size_t length) {
    std::vector<Extent> extents = extentsOf(device, length);
    if (extents.empty() || !isPinned(host, length)) return false;
    for (Extent& extent : extents) {
      // Without peer access, a context reaches only its own device.
      if (extent.pages->device != currentDevice()) return false;
      parts_.emplace_back(std::move(extent), reinterpret_cast<uint8_t*>(host));
      host += parts_.back().first.length;
    }
    byteLength_ += length;
    return true;
  }

  Result startOn(Stream* handle) {
    Stream* stream = streamOf(handle);
    if (!stream) return kInvalidHandle;
    // The streams of a device share its rate, in each direction.
    static Clock::time_point freeAt[kDeviceCount][2];
    Clock::time_point& endsAt = freeAt[stream->device][toDevice_];
    const int64_t rate = setting("bytesPerSecond");
    const Clock::time_point beginsAt =
        std::max(endsAt, Clock::now() + std::chrono::microseconds(setting("delayMicroseconds")));
    const Clock::time_point end = beginsAt + std::chrono::nanoseconds(rate ? int64_t(1e9 * byteLength_ / rate) : 0);
    if (rate) endsAt = end;
    stream->add([beginsAt, end, toDevice = toDevice_, parts = std::move(parts_)] {
      std::this_thread::sleep_until(beginsAt);
      for (const auto& [extent, host] : parts) {
        if (toDevice) {
          extent.pages->write(extent.offset, host, extent.length);
        } else {
          extent.pages->read(extent.offset, host, extent.length);
        }
      }
      std::this_thread::sleep_until(end);
    });
    return kSuccess;
  }

 private:
  bool toDevice_;
  size_t byteLength_ = 0;
  std::vector<std::pair<Extent, uint8_t*>> parts_;
};

Result copyOne(bool toDevice, Address device, Address host, size_t length, Stream* stream) {
  Copies copies(toDevice);
  return copies.add(device, host, length) ? copies.startOn(stream) : kInvalidValue;
}

Result copyBatch(const Address* to, const Address* from, const size_t* lengths, size_t count,
                 const CopyAttributes* attributes, const size_t* firstIndexes, size_t attributeCount, Stream* stream) {
  if (count == 0 || attributeCount != 1 || firstIndexes[0] != 0) return kInvalidValue;
  if (attributes->sourceAccessOrder != 1 || reinterpret_cast<uintptr_t>(stream) < 2) return kInvalidValue;
  // Real drivers have crashed on tens of thousands of copies, and faulted on pinned memory that has another address
  // there.
  if (count > 8192 || !setting("usesHostPointers")) return kIllegalAddress;
  const bool toDevice = isPinned(from[0], 1);
  Copies copies(toDevice);
  for (size_t index = 0; index < count; index++) {
    if (!copies.add((toDevice ? to : from)[index], (toDevice ? from : to)[index], lengths[index])) return kInvalidValue;
  }
  return copies.startOn(stream);
}

}  // namespace

void waitForAllStreams(std::unique_lock<std::mutex>& lock) {
  finished.wait(lock, [] {
    return std::ranges::all_of(streams, [](Stream* stream) { return stream->doneCount == stream->addedCount; });
  });
}

CUDA_CALL simulatedUnfinished(int64_t* count) {
  std::lock_guard lock(stateMutex());
  *count = 0;
  for (Stream* stream : streams) *count += static_cast<int64_t>(stream->addedCount - stream->doneCount);
  return kSuccess;
}

CUDA_CALL cuStreamCreate(Stream** stream, unsigned flags) {
  ENTER(kContext);
  // A blocking stream would wait for all of the program's kernels, and hold them up.
  constexpr unsigned kNonBlocking = 1;
  if (flags != kNonBlocking) return kInvalidValue;
  streams.insert(*stream = new Stream(currentDevice()));
  return kSuccess;
}

CUDA_CALL cuStreamSynchronize(Stream* handle) {
  ENTER(kNoCapture);
  Stream* stream = streamOf(handle);
  if (!stream) return kInvalidHandle;
  finished.wait(lock, [stream, position = stream->addedCount] { return stream->doneCount >= position; });
  return kSuccess;
}

CUDA_CALL cuStreamBeginCapture_v2(Stream* handle, int) {
  ENTER(kContext);
  capture() = {.stream = streamOf(handle)};
  return capture().stream ? kSuccess : kInvalidHandle;
}

CUDA_CALL cuStreamIsCapturing(Stream* handle, int* status) {
  ENTER(kContext);
  Stream* stream = streamOf(handle);
  if (!stream) return kInvalidHandle;
  *status = stream == capture().stream;
  return kSuccess;
}

CUDA_CALL cuStreamEndCapture(Stream* handle, void**) {
  ENTER(kContext);
  if (streamOf(handle) != capture().stream) return kInvalidValue;
  return std::exchange(capture(), {}).isInvalidated ? kCaptureInvalidated : kSuccess;
}

CUDA_CALL cuLaunchHostFunc(Stream* handle, void (*function)(void*), void* argument) {
  ENTER(kContext);
  Stream* stream = streamOf(handle);
  if (!stream) return kInvalidHandle;
  stream->add([=] { function(argument); });
  return kSuccess;
}

CUDA_CALL cuMemsetD8Async(Address address, uint8_t value, size_t length, Stream* handle) {
  ENTER(kContext);
  Stream* stream = streamOf(handle);
  if (!stream) return kInvalidHandle;
  const std::vector<Extent> extents = extentsOf(address, length);
  if (extents.empty()) return kInvalidValue;
  stream->add([=] {
    for (const auto& [pages, offset, size] : extents) pages->write(offset, std::vector(size, value).data(), size);
  });
  return kSuccess;
}

CUDA_CALL cuEventCreate(Event** event, unsigned) {
  ENTER(kContext);
  events.insert(*event = new Event{currentDevice()});
  return kSuccess;
}

CUDA_CALL cuEventRecord(Event* event, Stream* handle) {
  ENTER(kContext);
  Stream* stream = streamOf(handle);
  if (!stream || !events.contains(event) || event->device != stream->device) return kInvalidHandle;
  // The real driver spoils the capture only once such an event is waited for.
  if (stream == capture().stream) capture().isInvalidated = true;
  event->stream = stream;
  event->position = stream->addedCount;
  return kSuccess;
}

CUDA_CALL cuEventQuery(Event* event) {
  ENTER(kNoCapture);
  if (!events.contains(event)) return kInvalidHandle;
  return event->hasHappened() ? kSuccess : kNotReady;
}

CUDA_CALL cuEventSynchronize(Event* event) {
  ENTER(kNoCapture);
  if (!events.contains(event)) return kInvalidHandle;
  finished.wait(lock, [recorded = *event] { return recorded.hasHappened(); });
  return kSuccess;
}

CUDA_CALL cuMemcpyHtoDAsync_v2(Address to, Address from, size_t length, Stream* stream) {
  ENTER(kContext);
  return copyOne(true, to, from, length, stream);
}

CUDA_CALL cuMemcpyDtoHAsync_v2(Address to, Address from, size_t length, Stream* stream) {
  ENTER(kContext);
  return copyOne(false, from, to, length, stream);
}

CUDA_CALL cuMemcpy2DAsync_v2(const Copy2d* copy, Stream* stream) {
  ENTER(kContext);
  enum { kHost = 1, kDevice = 2 };
  const bool toDevice = copy->to.memoryType == kDevice;
  const auto& device = toDevice ? copy->to : copy->from;
  const auto& host = toDevice ? copy->from : copy->to;
  if (device.memoryType != kDevice || host.memoryType != kHost || copy->height == 0) return kInvalidValue;
  for (const auto& side : {device, host}) {
    if (side.x != 0 || side.y != 0 || side.pitch < copy->width || side.pitch > kMaxPitch) return kInvalidValue;
  }
  const auto spanOf = [&](size_t pitch) { return (copy->height - 1) * pitch + copy->width; };
  if (extentsOf(device.device, spanOf(device.pitch)).empty() || !isPinned(host.host, spanOf(host.pitch))) {
    return kInvalidValue;
  }
  Copies copies(toDevice);
  for (size_t row = 0; row < copy->height; row++) {
    if (!copies.add(device.device + row * device.pitch, host.host + row * host.pitch, copy->width))
      return kInvalidValue;
  }
  return copies.startOn(stream);
}

CUDA_CALL cuMemcpyBatchAsync(const Address* to, const Address* from, const size_t* lengths, size_t count,
                             const CopyAttributes* attributes, const size_t* firstIndexes, size_t attributeCount,
                             size_t* failedIndex, Stream* stream) {
  ENTER(kContext);
  if (setting("version") < 12080) return kNotSupported;
  *failedIndex = SIZE_MAX;
  return copyBatch(to, from, lengths, count, attributes, firstIndexes, attributeCount, stream);
}

CUDA_CALL cuMemcpyBatchAsync_v2(const Address* to, const Address* from, const size_t* lengths, size_t count,
                                const CopyAttributes* attributes, const size_t* firstIndexes, size_t attributeCount,
                                Stream* stream) {
  ENTER(kContext);
  if (setting("version") < 13000) return kNotSupported;
  return copyBatch(to, from, lengths, count, attributes, firstIndexes, attributeCount, stream);
}

}  // namespace cuda
