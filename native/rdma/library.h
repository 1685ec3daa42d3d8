#pragma once

#include <infiniband/verbs.h>

#include <string>

#include "base/failure.h"

namespace farlane {

// The functions of libibverbs.
struct Verbs {
  // Throws the loader's message as a std::runtime_error.
  explicit Verbs(const std::string& path);

  decltype(&::ibv_get_device_list) getDeviceList;
  decltype(&::ibv_free_device_list) freeDeviceList;
  decltype(&::ibv_open_device) openDevice;
  decltype(&::ibv_close_device) closeDevice;
  decltype(&::ibv_query_device) queryDevice;
  int (*queryPort)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(&::ibv_query_gid) queryGid;
  decltype(&::ibv_query_pkey) queryPkey;
  decltype(&::ibv_alloc_pd) allocPd;
  decltype(&::ibv_dealloc_pd) deallocPd;
  ibv_mr* (*regMr)(ibv_pd*, void*, size_t, int);
  ibv_mr* (*regMrIova)(ibv_pd*, void*, size_t, uint64_t, int);
  // Null before rdma-core 28. It drops optional flags that the kernel does not know.
  ibv_mr* (*regMrIova2)(ibv_pd*, void*, size_t, uint64_t, unsigned);
  // Null before rdma-core 34.
  ibv_mr* (*regDmabufMr)(ibv_pd*, uint64_t offset, size_t length, uint64_t iova, int descriptor, int access);
  decltype(&::ibv_dereg_mr) deregMr;
  decltype(&::ibv_create_comp_channel) createCompChannel;
  decltype(&::ibv_destroy_comp_channel) destroyCompChannel;
  decltype(&::ibv_create_cq) createCq;
  decltype(&::ibv_destroy_cq) destroyCq;
  decltype(&::ibv_get_cq_event) getCqEvent;
  decltype(&::ibv_ack_cq_events) ackCqEvents;
  decltype(&::ibv_create_qp) createQp;
  decltype(&::ibv_modify_qp) modifyQp;
  decltype(&::ibv_query_qp) queryQp;
  decltype(&::ibv_destroy_qp) destroyQp;
  decltype(&::ibv_get_async_event) getAsyncEvent;
  decltype(&::ibv_ack_async_event) ackAsyncEvent;
  // Null in a library without datagrams, such as the simulated one.
  decltype(&::ibv_create_ah) createAh;
  decltype(&::ibv_destroy_ah) destroyAh;
  // Null before rdma-core 32.
  decltype(&::_ibv_query_gid_ex) queryGidEx;
  decltype(&::_ibv_query_gid_table) queryGidTable;
};

// For calls that return an object, or null. Some providers refuse without setting errno, so it is cleared first.
template <typename Object, typename... Parameters, typename... Arguments>
Object* created(const char* call, Object* (*create)(Parameters...), Arguments... arguments) {
  errno = 0;
  Object* object = create(arguments...);
  if (!object) throw Failure{call, errno};
  return object;
}

// For calls whose result is the error number, after which errno may be stale. Some providers negate it.
inline void succeeded(int result, const char* call) {
  if (result != 0) throw Failure{call, result < 0 ? -result : result};
}

// A destroy call that fails leaves the card with access to memory, so it is worth asking again.
template <typename Object>
int destroy(int (*call)(Object*), Object* object) {
  int result = 0;
  for (int attempt = 0; object && attempt < 8 && (result = call(object)) != 0;) attempt++;
  return result;
}

void setNonBlocking(int descriptor);

}  // namespace farlane
