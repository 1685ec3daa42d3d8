#include "rdma/library.h"

#include <fcntl.h>

#include "rdma/loader.h"

namespace farlane {

Verbs::Verbs(const std::string& path) {
  // Many names also exist in version 1.0, with older structures.
  Loader load(path, "IBVERBS_1.1");
  load(getDeviceList, "ibv_get_device_list");
  load(freeDeviceList, "ibv_free_device_list");
  load(openDevice, "ibv_open_device");
  load(closeDevice, "ibv_close_device");
  load(queryDevice, "ibv_query_device");
  load(queryPort, "ibv_query_port");
  load(queryGid, "ibv_query_gid");
  load(queryPkey, "ibv_query_pkey");
  load(allocPd, "ibv_alloc_pd");
  load(deallocPd, "ibv_dealloc_pd");
  load(regMr, "ibv_reg_mr");
  load(regMrIova, "ibv_reg_mr_iova");
  load(deregMr, "ibv_dereg_mr");
  load(createCompChannel, "ibv_create_comp_channel");
  load(destroyCompChannel, "ibv_destroy_comp_channel");
  load(createCq, "ibv_create_cq");
  load(destroyCq, "ibv_destroy_cq");
  load(getCqEvent, "ibv_get_cq_event");
  load(ackCqEvents, "ibv_ack_cq_events");
  load(createQp, "ibv_create_qp");
  load(modifyQp, "ibv_modify_qp");
  load(queryQp, "ibv_query_qp");
  load(destroyQp, "ibv_destroy_qp");
  load(getAsyncEvent, "ibv_get_async_event");
  load(ackAsyncEvent, "ibv_ack_async_event");
  load.optional(regMrIova2, "ibv_reg_mr_iova2");
  load.optional(regDmabufMr, "ibv_reg_dmabuf_mr");
  load.optional(createAh, "ibv_create_ah");
  load.optional(destroyAh, "ibv_destroy_ah");
  load.optional(queryGidEx, "_ibv_query_gid_ex");
  load.optional(queryGidTable, "_ibv_query_gid_table");

  // Node forks for child_process, and before Linux 5.13 that could take registered pages from under the card.
  decltype(&::ibv_is_fork_initialized) isForkInitialized;
  decltype(&::ibv_fork_init) forkInit;
  load(forkInit, "ibv_fork_init");
  if (!load.optional(isForkInitialized, "ibv_is_fork_initialized") || isForkInitialized() == IBV_FORK_DISABLED) {
    // EINVAL means that other code in this process has registered memory already, and then it is too late.
    if (int result = forkInit(); result != EINVAL) succeeded(result, "ibv_fork_init");
  }
}

void setNonBlocking(int descriptor) {
  checked(fcntl(descriptor, F_SETFL, checked(fcntl(descriptor, F_GETFL), "fcntl") | O_NONBLOCK), "fcntl");
}

}  // namespace farlane
