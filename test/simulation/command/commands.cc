#include "command/commands.h"

#include <bit>
#include <new>

namespace simulation {
namespace {

void setFault(std::atomic<uint32_t>& changes, bool isOn) {
  if ((changes % 2 == 1) != isOn) changes++;
}

void heal(Fabric& fabric) {
  fabric.faults.clear();
  fabric.movesNothing = false;
  fabric.takesDmabufs = true;
  fabric.dropsDmabufWrites = false;
  fabric.dmabufWindowBytes = kUnlimited;
  fabric.staleKeyStatus = IBV_WC_REM_ACCESS_ERR;
  fabric.lockedLimitBytes = kUnlimited;
  fabric.placementDelayNs = 0;
  fabric.retryTimeoutNs = 0;
  fabric.landHeldBeforeNs = nowNs();
  for (DeviceRecord& device : fabric.usedDevices()) {
    device.mtuBytes = device.model.mtuBytes;
    device.isBlackHole = false;
    device.dropAboveBytes = kUnlimited;
    device.bytesPerSecond = device.model.bytesPerSecond;
    device.roomBytes = device.model.roomBytes;
    std::ranges::copy(device.model.callDelaysNs, device.callDelaysNs.begin());
    device.delayNs = 0;
    for (auto& timeNs : device.busyUntilNs) timeNs = 0;
    setFault(device.portChanges, false);
    setFault(device.fatalChanges, false);
  }
}

void reset(Fabric& fabric) {
  heal(fabric);
  fabric.faults.injected = 0;
  for (auto& count : fabric.violations) count = 0;
  for (DeviceRecord& device : fabric.usedDevices()) {
    for (auto& count : device.traffic) count = 0;
    new (&device.use) DeviceUse{};
  }
}

void slowCall(Fabric& fabric, const Arguments& arguments) {
  const size_t site = std::countr_zero(siteBit(arguments.text("verb")));
  if (site >= kControlSiteCount) arguments.reject("verb");
  auto devices = fabric.usedDevices();
  if (arguments.has("device")) devices = devices.subspan(arguments.device(fabric), 1);
  for (DeviceRecord& device : devices) device.callDelaysNs[site] = arguments.msAsNs("delayMs");
}

void addRule(Fabric& fabric, const Arguments& arguments, uint32_t sites, const Fault& fault) {
  const Trigger trigger{
      .nth = arguments.whole("nth", 1),
      .times = arguments.whole("times", arguments.has("share") ? INFINITY : 1),
      .seed = arguments.has("seed") ? arguments.whole("seed") : fabric.seed,
      .share = arguments.real("share", 1),
      .device = arguments.has("device") ? arguments.device(fabric) : kNoDevice,
      .pid = static_cast<pid_t>(arguments.whole("pid", 0)),
  };
  if (!fabric.faults.add(sites, trigger, fault)) throw std::runtime_error("too many faults are set");
}

void failCall(Fabric& fabric, const Arguments& arguments) {
  const uint32_t site = siteBit(arguments.text("verb"));
  if (!site) arguments.reject("verb");
  Fault fault{};
  fault.code = arguments.whole("errno", EIO);
  fault.position = arguments.whole("position", 0);
  if (!fault.code) arguments.reject("errno");
  if (fault.position && site != siteBit("post_send")) arguments.reject("position");
  addRule(fabric, arguments, site, fault);
}

void failRequest(Fabric& fabric, const Arguments& arguments) {
  const std::map<std::string, Landing> landings = {
      {"none", Landing::kNone}, {"part", Landing::kPart}, {"whole", Landing::kWhole}, {"late", Landing::kLate}};
  const auto landing = landings.find(arguments.text("lands", "none"));
  if (landing == landings.end()) arguments.reject("lands");
  uint32_t sites = siteBit("read") | siteBit("write");
  if (arguments.has("only")) sites &= siteBit(arguments.text("only"));
  if (!sites) arguments.reject("only");
  const int status = arguments.whole("status", IBV_WC_RETRY_EXC_ERR);
  if (status == IBV_WC_SUCCESS) arguments.reject("status");
  addRule(fabric, arguments, sites, {status, 0, landing->second, arguments.msAsNs("lateByMs", 50)});
}

uint32_t breakQueuePairs(Fabric& fabric, const Arguments& arguments) {
  const uint32_t device = arguments.has("device") ? arguments.device(fabric) : kNoDevice;
  uint32_t count = 0;
  for (QueuePairRecord& record : fabric.usedQueuePairs()) {
    const uint32_t number = record.number();
    const ProcessRecord& owner = fabric.processes[record.process];
    if (!number || !owner.isAlive() || (device != kNoDevice && record.device != device)) continue;
    if (arguments.has("pid") && arguments.real("pid") != owner.pid) continue;
    if (arguments.has("queuePairNumber") && arguments.whole("queuePairNumber") != number) continue;
    count += fabric.breakQueuePair(number, IBV_EVENT_QP_FATAL);
  }
  return count;
}

void changeDevice(Fabric& fabric, const std::string& name, const Arguments& arguments) {
  DeviceRecord& device = fabric.devices[arguments.device(fabric)];
  if (name == "port-down" || name == "port-up") {
    setFault(device.portChanges, name == "port-down");
  } else if (name == "link-down" || name == "link-up") {
    for (DeviceRecord& end : fabric.usedDevices()) {
      if (end.model.rail == device.model.rail) setFault(end.portChanges, name == "link-down");
    }
  } else if (name == "device-fatal") {
    setFault(device.fatalChanges, true);
    breakQueuePairs(fabric, arguments);
  } else if (name == "black-hole") {
    device.isBlackHole = arguments.whole("enabled", 1);
  } else if (name == "drop-above") {
    device.dropAboveBytes = arguments.whole("payloadBytes");
  } else if (name == "slow-port") {
    if (arguments.whole("bytesPerSecond") == 0) arguments.reject("bytesPerSecond");
    device.bytesPerSecond = arguments.whole("bytesPerSecond");
    for (auto& timeNs : device.busyUntilNs) timeNs = 0;
  } else if (name == "delay") {
    device.delayNs = arguments.msAsNs("delayMs");
  } else if (name == "mtu") {
    device.mtuBytes = mtuBytesOf(arguments);
  } else if (name == "room") {
    device.roomBytes = arguments.whole("roomBytes");
  } else {
    throw std::invalid_argument("there is no such command");
  }
}

}  // namespace

std::string runCommand(Fabric& fabric, const std::string& name, const Arguments& arguments) {
  if (name == "counters") return countersAsJson(fabric);
  if (name == "queue-pair-fatal") return std::to_string(breakQueuePairs(fabric, arguments));

  if (name == "create") {
    create(fabric, arguments);
    heal(fabric);
  } else if (name == "heal") {
    heal(fabric);
  } else if (name == "reset") {
    reset(fabric);
  } else if (name == "fail-call") {
    failCall(fabric, arguments);
  } else if (name == "slow-call") {
    slowCall(fabric, arguments);
  } else if (name == "fail-request") {
    failRequest(fabric, arguments);
  } else if (name == "defer-placement") {
    fabric.placementDelayNs = arguments.msAsNs("delayMs");
  } else if (name == "land-held-writes") {
    fabric.landHeldBeforeNs = nowNs();
  } else if (name == "locked-memory") {
    fabric.lockedLimitBytes = arguments.whole("limitBytes");
  } else if (name == "dmabuf") {
    fabric.takesDmabufs = arguments.whole("isSupported", 1);
    fabric.dropsDmabufWrites = arguments.whole("dropsWrites", 0);
    fabric.dmabufWindowBytes = arguments.whole("windowBytes", INFINITY);
  } else if (name == "stale-key-status") {
    fabric.staleKeyStatus = arguments.whole("status");
  } else if (name == "retry-timeout") {
    fabric.retryTimeoutNs = arguments.msAsNs("timeoutMs");
  } else if (name == "move-nothing") {
    fabric.movesNothing = arguments.whole("enabled", 1);
  } else {
    changeDevice(fabric, name, arguments);
  }
  for (ProcessRecord& process : fabric.usedProcesses()) process.wake();
  return "";
}

}  // namespace simulation
