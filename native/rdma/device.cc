#include "rdma/device.h"

#include <linux/capability.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/runtime.h"

namespace farlane {
namespace {

constexpr size_t kMaxKeptEvents = 4096;
// IBV_ACCESS_RELAXED_ORDERING, which headers before rdma-core 28 lack.
constexpr int kRelaxedOrdering = 1 << 20;
// From Linux 5.14. Before that the pages are faulted in as they are pinned.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

bool mayLock(uint64_t byteLength) {
  rlimit limit;
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || byteLength <= limit.rlim_cur) return true;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3]{};
  return syscall(SYS_capget, &header, capabilities) == 0 && (capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

uint32_t subjectOf(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return event.element.qp->qp_num;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
      return event.element.port_num;
    default:
      return 0;
  }
}

}  // namespace

void Device::open(const std::string& name) {
  require(slot < kMaxDevices, "a device's slot");
  verbs->forEachDevice([&](ibv_device& device) {
    if (name == device.name) context = created("ibv_open_device", verbs->openDevice, &device);
  });
  if (!context) throw Failure{"ibv_open_device", ENODEV};
  setNonBlocking(context->async_fd);
  domain = created("ibv_alloc_pd", verbs->allocPd, context);
}

Device::~Device() {
  destroy(verbs->deallocPd, domain);
  if (context) verbs->closeDevice(context);
}

void touchShare(Memory& memory, uint32_t share, uint32_t shareCount) {
  require(share < shareCount, "a share");
  if (!mayLock(memory.byteLength())) return;
  memory.prepareToPin();
  uint64_t pageBytes = getpagesize();
  uint64_t shareBytes = memory.byteLength() / shareCount;
  uint64_t start = reinterpret_cast<uint64_t>(memory.data()) + share * shareBytes;
  // Reading private memory would only map the page of zeros, and writing to a file would make its pages dirty.
  int advice = memory.isPrivate() ? kPopulateWrite : kPopulateRead;
  madvise(reinterpret_cast<void*>(start - start % pageBytes), shareBytes, advice);
}

void Registration::create(RegistrationTerms terms) {
  require(terms.pieceBytes > 0, "the size of a piece");
  if (mayLock(memory_->byteLength())) memory_->prepareToPin();
  address = memory_->localAddress();
  if (terms.addressBase != 0) address = terms.addressBase + address % (terms.isStable ? getpagesize() : kHugePageBytes);
  uint64_t byteLength = memory_->byteLength();
  pieces_.reserve(byteLength / terms.pieceBytes + 1);
  std::vector<uint32_t> localKeys;
  for (uint64_t offset = 0; offset == 0 || offset < byteLength; offset += terms.pieceBytes) {
    pieces_.push_back(registerPiece(offset, std::min(terms.pieceBytes, byteLength - offset), terms.access));
    localKeys.push_back(pieces_.back()->lkey);
    remoteKeys.push_back(pieces_.back()->rkey);
  }
  localKey = localKeys.front();
  if (terms.addressBase != 0) return;
  if (!memory_->isDevice()) memory_->nearestNumaNode = memory_->numaNode();
  memory_->localKeys.add(device_->slot, Keys(std::move(localKeys), terms.pieceBytes, 0, byteLength));
}

ibv_mr* Registration::registerPiece(uint64_t offset, uint64_t length, int access) {
  const Verbs& verbs = *device_->verbs;
  if (memory_->isDevice()) {
    if (!verbs.regDmabufMr) throw Failure{"ibv_reg_dmabuf_mr", ENOSYS};
    return created("ibv_reg_dmabuf_mr", verbs.regDmabufMr, device_->domain, memory_->dmabufOffset() + offset, length,
                   address + offset, memory_->dmabuf(), access & ~kRelaxedOrdering);
  }
  uint8_t* data = memory_->data() + offset;
  if ((access & kRelaxedOrdering) && verbs.regMrIova2) {
    try {
      return created("ibv_reg_mr", verbs.regMrIova2, device_->domain, data, length, address + offset, access);
    } catch (const Failure& failure) {
      // Drivers ought to ignore a wish that they do not know, but some check the flags against a list.
      if (failure.errorNumber != EINVAL && failure.errorNumber != EOPNOTSUPP) throw;
    }
  }
  access &= ~kRelaxedOrdering;
  if (address + offset == reinterpret_cast<uint64_t>(data)) {
    return created("ibv_reg_mr", verbs.regMr, device_->domain, data, length, access);
  }
  return created("ibv_reg_mr", verbs.regMrIova, device_->domain, data, length, address + offset, access);
}

int Registration::deregister() {
  int failure = 0;
  std::erase_if(pieces_, [&](ibv_mr* piece) {
    int result = destroy(device_->verbs->deregMr, piece);
    if (result != 0) failure = result;
    return result == 0;
  });
  return failure;
}

Progress DeviceWatcher::pump(Pumper) {
  watch(device_->context->async_fd, EPOLLIN);
  ibv_async_event event;
  errno = 0;
  if (device_->verbs->getAsyncEvent(device_->context, &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return Progress::kIdle;
    throw Failure{"ibv_get_async_event", errno};
  }
  DeviceEvent kept{event.event_type, subjectOf(event)};
  // At once: destroying its object waits for this.
  device_->verbs->ackAsyncEvent(&event);
  if (kept.type < IBV_EVENT_QP_FATAL || kept.type > IBV_EVENT_PATH_MIG_ERR) portChanges_++;
  if (events_.empty()) runtime_->events.push(handle, 1);
  if (events_.size() < kMaxKeptEvents) events_.push_back(kept);
  return Progress::kWorked;
}

uint64_t DeviceWatcher::countPortChanges() {
  for (size_t count = 0; count < kMaxKeptEvents && drive(Pumper::kCaller) == Progress::kWorked;) count++;
  auto lock = interrupt();
  // A watcher that has failed hears of no change.
  return device_ ? portChanges_ : ++portChanges_;
}

std::vector<DeviceEvent> DeviceWatcher::takeEvents() {
  auto lock = interrupt();
  return std::exchange(events_, {});
}

}  // namespace farlane
