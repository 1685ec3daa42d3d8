/** A reason why RDMA fails, with how to confirm it and how to mend it. */
export interface Cause {
  summary: string;
  /** What a log or a user shows. */
  signs: readonly string[];
  check: string;
  fix: string;
  /** The fix for a user of Farlane, where `fix` speaks of other programs or of what Farlane does by itself. */
  ownFix?: string;
}

/** Drawn from public issue threads, and model-labelled from what each thread concluded. */
export const causes = {
  'gid-mismatch': {
    summary:
      "The GID in use exists, but the peer cannot be reached with it: it is link-local, RoCE v1 on a routed network, on the wrong VLAN, or of another type or address family than the peer's.",
    signs: [
      'Status 12 (mlx5 vendor error 0x81, decimal 129) on the very first transfer over RoCE',
      'The move to RTR fails with ETIMEDOUT (110) or ENETUNREACH (101)',
      'The log shows GID index 0 or 1, or an fe80:: GID, on an Ethernet port',
      'Works within one host or one switch, but not across a router',
    ],
    check:
      'List the GID table on both hosts (show_gids or ibv_devinfo -v). Compare type, address family and network interface of the entries in use, then run a ping-pong with exactly those indexes.',
    fix: 'On each host choose the RoCE v2 entry that holds the routable address of the RDMA interface (NCCL_IB_GID_INDEX, UCX_IB_GID_INDEX, MC_GID_INDEX, NVSHMEM_IB_GID_INDEX, perftest -x). The index may differ between hosts.',
    ownFix:
      'Give the RDMA interfaces of both hosts addresses of one family that reach each other, and leave `gidIndex` unset.',
  },
  'gid-index-empty': {
    summary:
      'The GID index names a slot that is empty, or that belongs to another network namespace. Common in containers and after an address or link change.',
    signs: [
      'ibv_modify_qp fails with ENODEV (19) or ENODATA (61)',
      'Querying a GID or reading its type fails with EINVAL',
      'The GID prints as all zeros',
      'Works on the host, fails in a pod',
    ],
    check:
      'List the GID table from inside the same container as the program, and see whether the configured index is in it.',
    fix: 'Stop fixing the index in configuration: look it up at start, skipping empty slots. If the table is empty, give the container an interface on the RDMA NIC with an address (macvlan, SR-IOV or host networking).',
    ownFix:
      'Leave `gidIndex` unset. If the GID table is empty, give the RDMA interface an address; in a container, an interface on that card (macvlan, SR-IOV or host networking).',
  },
  'grh-missing': {
    summary:
      'The program addresses its peer by LID alone, on a port that needs a global route header. Every RoCE port does, and some InfiniBand virtual functions.',
    signs: [
      'The move to RTR fails at once with EINVAL (22)',
      'LID 0 is printed and no GID is',
      'Code written for InfiniBand is run on Ethernet; if partly ported, status 12 on the first transfer',
    ],
    check:
      'Look at link_layer and the GRH-required flag of the port, and at whether the program sends a GID to its peer.',
    fix: 'Exchange GIDs and set is_global, dgid, sgid_index and hop_limit in the address vector. Stock tools do so when given a GID index (ibv_rc_pingpong -g, perftest -x).',
  },
  'no-route': {
    summary:
      'The two NICs have sound addresses but no path between them: separate rails or subnets, a missing route, wrong ARP answers, or a filter on UDP port 4791.',
    signs: [
      'The move to RTR fails with ETIMEDOUT (110) after about a second, with routable GIDs at both ends',
      'Status 12 on the first transfer between some NIC pairs only',
      'Local and remote GIDs lie in different subnets, or the NIC numbers differ',
      'The TCP handshake works, because it uses another network',
    ],
    check:
      "Ping the peer's GID address from the RDMA interface (ping -I), read ip route get and ip neigh for it, and try each NIC pair with a ping-pong.",
    fix: 'Add the routes, or keep traffic on one rail (NCCL_CROSS_NIC=0 or an explicit NIC list). With several NICs in one subnet set arp_ignore and per-source routing. Let UDP 4791 through.',
    ownFix:
      'Check the routes between the two RDMA interfaces and that UDP 4791 gets through, or name ports that share a network in `devices`.',
  },
  'partition-mismatch': {
    summary:
      'The two InfiniBand ports use different partitions, or both are only limited members of theirs. Their packets are dropped without a word.',
    signs: [
      'Status 12 on the very first transfer over InfiniBand, although both ports are active',
      'Index 0 of the P_Key table holds 0x7fff, as is usual in clouds and on virtual functions',
      'The log says that there is no valid pkey, or that the one asked for cannot be found',
    ],
    check:
      'Read /sys/class/infiniband/DEVICE/ports/PORT/pkeys/* on both hosts. They need a key with the same low 15 bits, and on one of them its top bit must be set.',
    fix: 'Choose that key on both hosts (UCX_IB_PKEY, NCCL_IB_PKEY, MC_PKEY_INDEX, perftest --pkey_index), or have the subnet manager put both ports in one partition.',
    ownFix:
      'Name a partition that both ports are in with `partitionKey`, or have the subnet manager make them full members of one.',
  },
  'wrong-device': {
    summary:
      'The program picked an RDMA device that is not on the intended fabric, such as a management or storage NIC, or an Ethernet port among InfiniBand ones.',
    signs: [
      'The list of devices in use mixes link layers or has more entries than expected',
      'Errors always name the same device',
      'ibv_create_ah or the move to RTR fails with EINVAL, or status 12 comes on some NICs only',
    ],
    check:
      'Compare the devices named in the log with rdma link on each host: state, link layer, rate and network interface.',
    fix: 'Name the devices (NCCL_IB_HCA, UCX_NET_DEVICES, NVSHMEM_HCA_LIST, Mooncake device_name, perftest -d) and turn automatic discovery off.',
  },
  'mtu-mismatch': {
    summary: 'The two queue pairs use different path MTUs, or one larger than a link between them carries.',
    signs: [
      'Small messages pass and those above about 1 KiB fail',
      "Status 9 (mlx5 0x8a, decimal 138) at the sender; status 1 or a 'local access violation work queue error' event at the receiver",
      'Status 12 for large messages only, when a switch drops them',
    ],
    check:
      'Compare active_mtu on both hosts (ibv_devinfo), and the interface and switch MTUs. Send unfragmented pings of the full size.',
    fix: 'Set one Ethernet MTU along the path, and have both ends use the smaller active_mtu as path MTU.',
    ownFix:
      'Set one Ethernet MTU along the whole path: a switch or router between the two ports drops packets that both accept.',
  },
  'fabric-loss': {
    summary:
      'The fabric drops or delays packets for longer than the retry budget: congestion on RoCE without PFC or ECN, traffic in the wrong class, or links of unequal speed.',
    signs: [
      'Status 12 after a period of good traffic, under load or only at scale',
      'The failing pair changes from run to run',
      'A two-host test passes',
    ],
    check:
      "Watch packet_seq_err, out_of_sequence and local_ack_timeout_err in the port's hw_counters, and pause and discard counters on NICs and switches. Compare link rates.",
    fix: 'Configure PFC and ECN and send in the matching traffic class (NCCL_IB_TC, UCX_IB_TRAFFIC_CLASS). A longer ACK timeout (NCCL_IB_TIMEOUT) rides out short bursts.',
  },
  'port-down': {
    summary: 'The port is not active, or its link comes and goes.',
    signs: [
      "State Down or Initializing; 'no active port'",
      "'port error' asynchronous events, often followed by status 12",
      'Link-down messages in the kernel log',
    ],
    check:
      'Read state and physical state (ibstat, rdma link) and the link_downed and symbol_error counters. Initializing on InfiniBand means that no subnet manager has configured the port.',
    fix: 'Bring the interface up, reseat or replace the cable, start a subnet manager, or choose a port that is active.',
  },
  'peer-gone': {
    summary: 'The remote process died, closed its queue pair or is not listening. The RDMA error is only the echo.',
    signs: [
      'Status 12 after good traffic, towards one peer',
      'Connection refused, reset or closed on the TCP side channel at about the same time',
      'RDMA_CM_EVENT_DISCONNECTED, or RDMA_CM_EVENT_REJECTED with status 8',
    ],
    check:
      "Find the earliest error across all hosts. Read the peer's own log and its kernel log for a crash or an out-of-memory kill.",
    fix: 'Fix or restart the peer and connect with new queue pairs. At shutdown, wait until both sides have finished before destroying anything.',
    ownFix: 'Check that the peer still runs, and that its port and the links to it are up.',
  },
  'qp-not-connected': {
    summary:
      'The queue pairs are not connected to each other: a wrong or stale QP number or PSN was exchanged, or one side sent before the other reached RTR.',
    signs: [
      'Status 12 on the first operation of one QP while another between the same hosts works',
      'Stock tools pass on the same device and GID',
      'Comes and goes with start-up timing, or follows a restart',
    ],
    check:
      "Print QP number, PSN and state at both ends (rdma resource show qp). Each side's destination number and receive PSN must be the other's own number and send PSN.",
    fix: 'Pair the QPs one to one, discard rendezvous data from earlier runs, and send only after both sides have confirmed RTR.',
  },
  'receiver-not-ready': {
    summary: 'A send, or a write with immediate data, arrived when the peer had no receive posted.',
    signs: [
      "Status 13, 'RNR retry counter exceeded' (mlx5 0x87, decimal 135)",
      'With rnr_retry 7 there is no error, only stalls or very high latency',
    ],
    check:
      "Watch out_of_buffer on the receiver and rnr_nak_retry_err on the sender. Compare posted receives with the sender's window.",
    fix: 'Post receives before connecting and repost promptly; limit the sender with credits; use a short min_rnr_timer and allow RNR retries.',
  },
  'receive-too-small': {
    summary: 'A message was longer than the receive buffer it landed in.',
    signs: [
      "Status 1, 'local length error', at the receiver with status 9 at the sender",
      'Starts at one exact message size',
    ],
    check:
      'Compare the largest send with the posted receive length. A UD receive needs 40 bytes more than the payload.',
    fix: 'Agree on the largest message when connecting, and post buffers of at least that size.',
  },
  'memlock-limit': {
    summary: 'The process may not lock enough memory. Registered regions and queue buffers both count.',
    signs: [
      'ibv_reg_mr, ibv_create_cq or ibv_create_qp fails with ENOMEM (12), usually at start',
      'Works as root or with small buffers',
      'The log mentions ulimit -l or RLIMIT_MEMLOCK',
    ],
    check:
      "Read 'Max locked memory' in /proc/<pid>/limits of the failing process. A launcher, service or container may give it a lower limit than the shell has.",
    fix: 'Raise the limit where the process is started: limits.conf, LimitMEMLOCK=infinity for a service, --ulimit memlock=-1 or the IPC_LOCK capability for a container.',
  },
  'nic-resources-exhausted': {
    summary:
      'The NIC has run out of queue pairs, memory keys, translation entries or doorbell pages, through a leak or through scale.',
    signs: [
      'ENOMEM from creating a QP, registering memory or opening the device, although locked memory is unlimited',
      'Appears after running for a while or with many ranks',
      "The kernel log has a firmware command failing with 'limits exceeded'",
    ],
    check:
      'Watch rdma resource show over time and compare with max_qp, max_mr and max_mr_size from ibv_devinfo -v. Read the kernel log.',
    fix: 'Destroy unused QPs and regions, bound connection and registration caches, register a few large regions, or raise the firmware limit.',
  },
  'queue-caps-too-large': {
    summary:
      'A queue was asked for with more inline data, scatter entries, depth or outstanding reads than this device offers.',
    signs: [
      'ibv_create_qp or ibv_create_cq fails at start with EINVAL, sometimes ENOMEM',
      'The same program works on another NIC model',
      'The kernel log names the refused size',
    ],
    check:
      'Compare the request with max_qp_wr, max_sge, max_cqe and max_qp_rd_atom from ibv_devinfo -v. The inline limit is not listed: try again with 0.',
    fix: "Clamp each value to the device's limit and lower the inline size until creation succeeds (perftest -I).",
  },
  'send-queue-full': {
    summary:
      'Work was posted faster than send completions were polled, or too few sends were signalled to free their slots.',
    signs: [
      'ibv_post_send returns ENOMEM (12); this 12 is an errno, not a completion status',
      'Comes under load, after about one queue depth of posts',
      'An unrelated error text, where the program prints errno in place of the return value',
    ],
    check:
      'Count posted minus completed requests per QP against max_send_wr. On mlx5 also rule out too many scatter entries or too much inline data, which give the same code.',
    fix: 'Hold back posts when the queue is full, signal at least once per queue depth and poll the completions. After a partial post, resume from bad_wr.',
  },
  'cq-overrun': {
    summary: 'More completions arrived than the completion queue holds, which breaks it and every QP that uses it.',
    signs: [
      "A 'CQ error' asynchronous event (IBV_EVENT_CQ_ERR), then fatal QP events",
      'Completions go missing under load',
      'Many QPs share one CQ',
    ],
    check: 'Add up the send and receive depths of all QPs on the CQ and compare with its size.',
    fix: 'Size the CQ for that sum, or bound the work in flight to its size. Recreate the CQ and its QPs after an overrun.',
  },
  'remote-key-invalid': {
    summary:
      'A read, write or atomic named remote memory it may not touch: a stale or wrong rkey, a range outside the region, or a missing access right.',
    signs: [
      "Status 10, 'remote access error' (mlx5 syndrome 0x13, vendor error 0x88, decimal 136)",
      'An access-violation event and flushed requests at the target',
      "On eRDMA: 'general error' with a 'local work queue catastrophic error' event",
      'Follows a restart of the peer or a new registration',
    ],
    check:
      "Compare the address, length and rkey in the request with the region the peer holds now, and look at the access flags of both the region and the peer's QP.",
    fix: "Fetch the peer's keys again after it registers anew, keep regions alive until peers are done, and grant the needed remote rights.",
    ownFix: 'The owner has closed the region or moved its name; a handle that follows its name recovers by itself.',
  },
  'local-key-invalid': {
    summary:
      'A local buffer is not covered by the lkey given with it: not registered, already deregistered, out of range, in another protection domain or not writable.',
    signs: [
      "Status 4, 'local protection error', with host memory",
      "Status 11 at the sender when the faulty buffer is the peer's receive",
      'A library reports that memory is not registered',
    ],
    check: "Check every scatter entry's address, length and lkey against a live region of the QP's protection domain.",
    fix: 'Send from registered memory or copy into it, pass the lkey and not the rkey, and give buffers that receive data local write access.',
  },
  'buffer-reused-early': {
    summary: 'A buffer was changed, freed or shared between threads while the NIC was still using it.',
    signs: [
      'Garbled or unparsable messages with no completion error',
      'Rare, and only under load',
      'Goes away over TCP or when data is copied',
    ],
    check:
      'Turn zero-copy off, add a checksum to each message, and trace who owns a buffer between post and completion.',
    fix: 'Leave a buffer alone until its completion, or that of a later signalled send on the same QP, has been polled.',
  },
  'gpudirect-not-enabled': {
    summary:
      'GPU memory cannot be handed to the NIC, because neither a peer-memory module nor dma-buf registration is available, or the GPU driver lacks the options the library needs.',
    signs: [
      "Registering a GPU address fails with EFAULT (14, 'Bad address') while host memory works",
      "'neither nv_peer_mem, or nvidia_peermem detected'",
      'The IBGDA transport fails to start',
    ],
    check:
      'Look for nvidia_peermem in lsmod on the host, and run perftest with --use_cuda, with and without --use_cuda_dmabuf.',
    fix: 'Load nvidia-peermem or register through dma-buf; set the driver options that IBGDA needs; or stage the data in host memory.',
    ownFix:
      "GPUDirect needs Linux 5.12 and rdma-core 34 or later, NVIDIA's open kernel modules, and a card whose driver takes dma-bufs, such as mlx5. `farlane doctor` says which is missing. Until then, copy through host memory.",
  },
  'gpu-window-full': {
    summary: "BAR1, the window through which cards reach a GPU's memory, has no room for what is being registered.",
    signs: ['ibv_reg_dmabuf_mr fails with ENOMEM (12) for large GPU buffers, and works for small ones'],
    check: 'Compare the BAR1 figures of nvidia-smi -q -d MEMORY with the size of the buffers.',
    fix: "Register less GPU memory at once, or turn on Resizable BAR and Above 4G Decoding in the host's firmware.",
  },
  'pcie-p2p-blocked': {
    summary:
      'GPU memory registers, but PCIe traffic between NIC and GPU is redirected or refused by ACS, the IOMMU or platform firmware.',
    signs: [
      'Status 4 with mlx5 vendor error 0x51 (decimal 81) on GPU buffers; the other side sees status 11 or flushes',
      'Works with GPUDirect off (NCCL_NET_GDR_LEVEL=0) and with host memory',
    ],
    check:
      'Look for SrcValid+ in the ACSCtl lines of lspci -vvv on the bridges between NIC and GPU, and at the IOMMU mode.',
    fix: 'On bare metal turn ACS off on those bridges and put the IOMMU in pass-through; in a virtual machine enable ATS. Update platform firmware.',
  },
  'userspace-driver-missing': {
    summary: 'libibverbs, or its provider for this NIC, is not installed where the program runs.',
    signs: [
      "'Failed to open libibverbs.so', then a quiet fall back to sockets",
      "'no userspace device-specific driver found', or the libibverbs.d directory cannot be opened",
      'No devices are listed although the kernel has some',
      "A warning that some other vendor's driver could not be loaded is harmless",
    ],
    check:
      'Compare ibv_devices with the entries of /sys/class/infiniband, inside the container if there is one. IBV_SHOW_WARNINGS=1 names devices without a provider.',
    fix: "Install the library and its providers (libibverbs1 and ibverbs-providers, or the vendor's package) in the image that runs the program.",
  },
  'driver-mismatch': {
    summary:
      'The user-space provider does not match the kernel driver or libibverbs, typically a distribution image on a host with a vendor driver.',
    signs: [
      "'does not support the kernel ABI'",
      'A missing IBVERBS_PRIVATE or MLX5 symbol version',
      'Works on the host but not in the container, or broke with an upgrade',
    ],
    check:
      "Compare the kernel module's version and ABI with the provider's and with libibverbs, on the host and in the container.",
    fix: "Install the user-space libraries that belong to the host's driver, and remove leftovers of other installations.",
  },
  'device-not-accessible': {
    summary:
      'The process cannot open the RDMA device files: they were not passed into the container, permissions forbid it, or the kernel modules behind them are not loaded.',
    signs: [
      'ibv_open_device fails for a device that is listed',
      'rdma_create_event_channel fails with ENODEV',
      'Works in a privileged container',
    ],
    check:
      'See that /dev/infiniband has the uverbs files and rdma_cm, that the user can open them, and that ib_uverbs and rdma_ucm are loaded.',
    fix: 'Load the modules, and pass the device files into the container or request them from the device plugin.',
  },
  'needs-rdma-cm': {
    summary:
      'The device connects only through the RDMA connection manager, and the program moves its QP to RTS by hand. This holds for iWARP, and for eRDMA outside its compatibility mode.',
    signs: [
      'The move to RTS (sometimes RTR) fails with EINVAL on erdma, siw, cxgb4 or irdma in iWARP mode',
      'rping works and ibv_rc_pingpong does not',
    ],
    check: 'Read the transport in ibv_devinfo. For eRDMA read the compat_mode parameter of the kernel module.',
    fix: 'Connect with rdma_cm (perftest -R), load the eRDMA module with compat_mode=1 on both hosts, or switch the NIC to RoCE.',
  },
  'feature-unsupported': {
    summary:
      'The device lacks something the program takes for granted: RC queue pairs on EFA, shared receive queues, atomics, or mlx5-only interfaces.',
    signs: ['EOPNOTSUPP (95) from creating a QP, SRQ or CQ', 'A library skips the device because it is not mlx5'],
    check: 'Identify the provider and read its capabilities in ibv_devinfo -v.',
    ownFix: 'Do without that feature; listDevices() in farlane/verbs tells what a card has. The engine can use TCP.',
    fix: "Use a transport the device has (libfabric's efa provider on EFA), switch the feature off, or fall back to TCP.",
  },
  'fork-unsafe': {
    summary: 'The process forked while memory was registered, on a kernel that does not copy pinned pages at fork.',
    signs: [
      'A warning or abort that mentions fork() or RDMAV_FORK_SAFE',
      'Stale data in the parent, or a crash in the child, after a subprocess starts',
    ],
    check:
      'See whether rdma system reports copy-on-fork, and whether the program starts subprocesses after registering memory.',
    fix: "Use Linux 5.13 or later, or set RDMAV_FORK_SAFE=1 and register whole pages only. Never use the parent's verbs objects in the child.",
  },
} as const satisfies Record<string, Cause>;

export type CauseId = keyof typeof causes;

/** For the `hint` of Farlane's own errors. */
export function hintFor(id: CauseId): string {
  const cause: Cause = causes[id];
  return cause.ownFix ?? cause.fix;
}
