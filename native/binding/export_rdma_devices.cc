#include <net/if.h>

#include "binding/exports.h"
#include "rdma/port.h"
#include "runtime/runtime.h"

namespace farlane {
namespace {

std::string hexOf(const ibv_gid& gid) {
  std::string text;
  for (uint8_t byte : gid.raw) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::vector<napi_value> listGids(Scope scope, const Device& device, const Port& port) {
  std::vector<napi_value> gids;
  for (const ibv_gid_entry& entry : port.gids()) {
    Object gid(scope);
    gid.set("index", entry.gid_index).set("hex", hexOf(entry.gid));
    if (device.verbs->queryGidEx) gid.set("type", entry.gid_type);
    char name[IF_NAMESIZE];
    if (entry.ndev_ifindex && if_indextoname(entry.ndev_ifindex, name)) gid.set("interfaceName", std::string(name));
    gids.push_back(gid);
  }
  return gids;
}

}  // namespace

void exportRdmaDevices(Exports& exports) {
  exports.add("loadVerbs", [](Scope, std::string path) { return std::make_shared<Library>(path); });

  exports.add("libraryHasDmabufs", [](Scope, Held<Library> library) { return library->regDmabufMr != nullptr; });

  exports.add("listDevices", [](Scope scope, Held<Library> library) {
    std::vector<napi_value> devices;
    library->forEachDevice([&](ibv_device& device) {
      devices.push_back(Object(scope)
                            .set("name", std::string(device.name))
                            .set("sysfsPath", std::string(device.ibdev_path))
                            .set("isIwarp", device.transport_type == IBV_TRANSPORT_IWARP)
                            .set("hasConnections", device.transport_type <= IBV_TRANSPORT_IWARP));
    });
    return devices;
  });

  exports.add("openDevice", [](Scope, Held<Library> library, std::string name, uint32_t slot) {
    return Background(Pool::kQuick, [=] {
      auto device = std::make_shared<Device>(library, slot);
      device->open(name);
      return device;
    });
  });

  exports.add("queryDevice", [](Scope scope, Held<Device> device) -> napi_value {
    ibv_device_attr attributes{};
    succeeded(device->verbs->queryDevice(device->context, &attributes), "ibv_query_device");
    return Object(scope)
        .set("portCount", attributes.phys_port_cnt)
        .set("maxQueueDepth", attributes.max_qp_wr)
        .set("maxCompletions", attributes.max_cqe)
        .set("maxReadsAsInitiator", attributes.max_qp_init_rd_atom)
        .set("maxReadsAsTarget", attributes.max_qp_rd_atom)
        .set("maxSegments", attributes.max_sge)
        .set("maxReadSegments", attributes.max_sge_rd)
        .set("maxQueuePairs", attributes.max_qp)
        .set("maxRegions", attributes.max_mr)
        .set("maxRegionBytes", attributes.max_mr_size)
        .set("hasAtomics", attributes.atomic_cap != IBV_ATOMIC_NONE);
  });

  exports.add("queryPort", [](Scope scope, Held<Device> device, uint32_t number) -> napi_value {
    Port port(*device, number);
    const ibv_port_attr& attributes = port.attributes;
    std::vector<napi_value> partitionKeys;
    for (uint16_t key : port.partitionKeys()) partitionKeys.push_back(write(scope, key));
    return Object(scope)
        .set("state", attributes.state)
        .set("isEthernet", attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
        .set("activeMtu", port.mtuBytes())
        .set("speedGbps", port.speedGbps())
        .set("partitionKeys", partitionKeys)
        .set("lid", attributes.lid)
        .set("requiresGlobalRoute", (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0)
        .set("gids", listGids(scope, *device, port));
  });

  exports.add("watchDevice", [](Scope scope, Held<Runtime> runtime, Held<Device> device) {
    return startSource(scope, std::make_shared<DeviceWatcher>(runtime, device));
  });

  exports.add("countPortChanges", [](Scope, DeviceWatcher* watcher) { return watcher->countPortChanges(); });

  exports.add("takeDeviceEvents", [](Scope scope, Held<DeviceWatcher> watcher) {
    std::vector<napi_value> events;
    for (DeviceEvent event : watcher->takeEvents()) {
      events.push_back(Object(scope).set("type", event.type).set("subject", event.subject));
    }
    return events;
  });

  exports.add("touchShare", [](Scope, Held<Memory> memory, uint32_t share, uint32_t shareCount) {
    return Background(Pool::kLargeMemory, [=] {
      touchShare(*memory, share, shareCount);
      return nullptr;
    });
  });

  exports.add("registerMemory", [](Scope, Held<Device> device, Held<Memory> memory, Object fields) {
    RegistrationTerms terms{fields.get<int>("access"), fields.get<uint64_t>("addressBase"),
                            fields.get<bool>("isStable"), fields.get<uint64_t>("pieceBytes")};
    return Background(poolForMemory(memory->byteLength()), [=] {
      auto registration = std::make_shared<Registration>(device, memory);
      registration->create(terms);
      return registration;
    });
  });

  exports.add("describeRegistration", [](Scope scope, Held<Registration> registration) -> napi_value {
    std::vector<napi_value> keys;
    for (uint32_t key : registration->remoteKeys) keys.push_back(write(scope, key));
    return Object(scope).set("address", registration->address).set("remoteKeys", keys);
  });

  exports.add("revokeRegistration", [](Scope, Held<Registration> registration) {
    return Background(poolForMemory(registration->memory().byteLength()), [registration] {
      registration->revoke();
      return nullptr;
    });
  });
}

}  // namespace farlane
