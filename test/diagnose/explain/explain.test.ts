import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { explain } from '#src/diagnose/explain/index.js';
import { projectRoot } from '../../support/requirements.js';

async function ranking(...lines: string[]): Promise<string[]> {
  return (await explain(lines.join('\n'))).causes.map(({ id }) => id);
}

test('on logs from the field the cause is first in 80%, and among the first three in 95%', async () => {
  const text = readFileSync(join(projectRoot, 'test/fixtures/logs.json'), 'utf8');
  const cases = JSON.parse(text) as { log: string; cause: string; also: string[] }[];
  const places: number[] = [];
  for (const { log, cause, also } of cases) {
    places.push((await ranking(log)).findIndex((id) => id === cause || also.includes(id)));
  }
  const shareWithin = (count: number) => places.filter((place) => place >= 0 && place < count).length / cases.length;
  assert.ok(shareWithin(1) >= 0.8, `first in ${shareWithin(1)}`);
  assert.ok(shareWithin(3) >= 0.95, `among three in ${shareWithin(3)}`);
});

const SILENCE = 'NCCL WARN NET/IB : Got completion from peer 192.0.2.2<1> with status=12 opcode=0 len=0 vendor err 129';
const FLUSH = 'cqe error: Work Request Flushed Error';
const NO_VERBS = 'NCCL INFO Failed to open libibverbs.so[.1]';
const NO_PROVIDER = 'libibverbs: Warning: no userspace device-specific driver found for uverbs1';
const OVER_TCP = 'NCCL INFO Using network Socket';
const NO_MEMORY = 'ibv_reg_mr failed: Cannot allocate memory';

const firstCauses: [cause: string, ...lines: string[]][] = [
  ['gid-mismatch', SILENCE],
  ['gid-mismatch', SILENCE, 'worker 3 was killed by SIGKILL'],
  ['gid-mismatch', '# nThread 1 minBytes 8 step: 2(factor) warmup iters: 5 iters: 20', SILENCE],
  ['peer-gone', 'worker 3 was killed by SIGKILL', SILENCE],
  ['fabric-loss', 'step 4100 loss 1.93', SILENCE],
  ['fabric-loss', '10:00:01 NCCL INFO NET/IB : Using mlx5_0', `13:20:09 ${SILENCE}`],
  ['gid-mismatch', '10:00:01 NCCL INFO NET/IB : Using mlx5_0', `10:00:19 ${SILENCE}`],
  ['cq-overrun', 'mlx5_core 0000:3b:00.0: cq_err_event_notifier:538:(pid 0): CQ error on CQN 0x4a5, syndrome 0x1'],
  ['no-route', `${SILENCE} localGid ::ffff:192.0.2.1 remoteGids::ffff:198.51.100.2`],
  ['wrong-device', 'NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE', SILENCE],
  ['peer-gone', FLUSH],
  // Whatever is said of a key, a GID, a queue or a device, in any words.
  ['remote-key-invalid', 'pull: there is no rkey for segment 4'],
  ['remote-key-invalid', 'rkey 0x1f00 has expired'],
  ['remote-key-invalid', "RDMA read: couldn't find the remote region"],
  ['local-key-invalid', 'buffer 0x7f00: lkey not found'],
  ['local-key-invalid', 'rdma: the memory region is not registered on any device'],
  ['gid-index-empty', 'GID index 9 out of range for mlx5_0'],
  ['mtu-mismatch', "rdma handshake: the peer's path_mtu differs from ours"],
  ['receiver-not-ready', 'rdma: no receive buffer for an incoming message'],
  ['receive-too-small', 'rdma: recv buffer is too small for 9000 bytes'],
  ['qp-not-connected', 'the QP number of the peer does not match'],
  ['driver-mismatch', 'libibverbs lacks a symbol that this build needs'],
  ['device-not-accessible', 'uverbs3 is not accessible'],
  ['wrong-device', 'rdma_bind_addr: No such device'],
  ['gid-index-empty', 'bringing the queue pair to ready-to-receive failed: No such device'],
  // What came before the error.
  ['qp-not-connected', 'reconnecting to 192.0.2.2', 'send: transport retry counter exceeded'],
  ['qp-not-connected', 'the peer was restarted', 'send: transport retry counter exceeded'],
  ['gid-mismatch', 'send: transport retry counter exceeded', 'reconnecting to 192.0.2.2'],
  ['feature-unsupported', 'INFO skipping hca_0: DEVX is not supported', 'init failed for transport: IBGDA'],
  ['gpudirect-not-enabled', 'ibrc: no nvidia_peermem. Skipping transport.', 'building transport map failed'],
  ['memlock-limit', NO_MEMORY, 'ibv_dealloc_pd failed: Invalid argument', 'no available RNIC'],
  ['remote-key-invalid', 'no userspace device-specific driver found for uverbs2', 'wc status: remote access error'],
  // GIDs in each of their spellings.
  ['no-route', `${SILENCE} localGid 2001:db8:0:1::a remoteGids2001:db8:0:2::a`],
  ['no-route', `${SILENCE} localGid 2001:db8::a remoteGids2001:db8::b`],
  ['gid-mismatch', `${SILENCE} localGid ::ffff:192.0.2.1 remoteGidsfe80::1`],
  ['gid-mismatch', `GID: 254:128:${'00:'.repeat(13)}01`, 'bad wc status 12'],
  ['no-route', `GID: ${'00:'.repeat(10)}255:255:192:00:02:01`, 'bad wc status 12'],
  ['fabric-loss', `RDMA device: mlx5_0, LID: 8, GID: (GID_Index 0) fe:80:${'00:'.repeat(13)}01`, 'bad wc status 12'],
  // With sound addresses, loss needs a sign that traffic had passed.
  ['fabric-loss', 'step 4100 loss 1.93', `${SILENCE} localGid 2001:db8::a remoteGids2001:db8::b`],
  ['fabric-loss', '10:00:01 NET/IB : Using mlx5_0', `13:20:09 ${SILENCE} localGid 2001:db8::a remoteGids2001:db8::b`],
  ['fabric-loss', 'Transport retry count exceeded on mlx5_0:1/RoCE', 'RC QP 0x12 wqe[731]: SEND'],
  ['peer-gone', 'nvmf_rdma: a send ended with transport retry counter exceeded'],
  ['wrong-device', 'NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB', SILENCE],
  ['mtu-mismatch', ' 1024    5000     91.20    90.70    0.9', 'bad wc status 12', 'scnt=64, ccnt=0'],
  // What an errno, or the GIDs beside it, tell.
  ['gid-index-empty', 'NCCL WARN ibv_modify_qp: EINVAL, GID index 3, local GID ::, remote GID ::ffff:192.0.2.2'],
  ['wrong-device', 'NCCL WARN ibv_modify_qp: EINVAL, local GID N/A'],
  ['no-route', 'could not move the QP to RTR', 'errno: 110'],
  ['nic-resources-exhausted', 'ibv_create_qp failed, errno 16.'],
  ['receiver-not-ready', 'a work request failed with status 13.'],
  ['nic-resources-exhausted', 'ibv_create_cq: Too many open files'],
  ['nic-resources-exhausted', 'infiniband efa_3: could not register mr, err -12'],
  ['nic-resources-exhausted', 'efa_mr_reg: failed to register MR: Cannot allocate memory'],
  ['feature-unsupported', 'ibv_create_qp failed: Unknown error 524'],
  ['feature-unsupported', 'ibv_alloc_dm failed'],
  ['memlock-limit', 'fi_enable failed: Cannot allocate memory'],
  ['memlock-limit', 'efa: unable to post internal receive buffers'],
  ['wrong-device', 'rdma_connect failed: No such device'],
  ['wrong-device', 'IB device mlx5_9 not found'],
  ['driver-mismatch', "libmlx5.so.1: version `MLX5_1.24' not found"],
  ['driver-mismatch', "could not insert 'rpcrdma': Invalid argument"],
  ['remote-key-invalid', 'async event: access error on QPN 0x12'],
  ['remote-key-invalid', 'mlx5_0/1: QP 310 error: unrecognized status (0x22 0x0 0x90)'],
  ['wrong-device', 'error while listening on the rdma transport'],
  // A complaint at start-up that does matter.
  ['userspace-driver-missing', NO_VERBS, 'NCCL INFO NET/Socket : Using [0]ibp1s0:192.0.2.1<0>'],
  ['userspace-driver-missing', NO_VERBS, 'NCCL INFO Channel 00 : 0 -> 1 [send] via NET/Socket/0'],
  ['userspace-driver-missing', NO_PROVIDER, 'RuntimeError: the transfer engine did not start'],
  ['userspace-driver-missing', NO_PROVIDER, 'No IB devices found', 'ValueError: the list is empty'],
  ['memlock-limit', 'libibverbs: Warning: RLIMIT_MEMLOCK is 65536 bytes.', "Couldn't create QP"],
  // A complaint that cannot explain the error, and an error that follows from an earlier one.
  ['memlock-limit', NO_PROVIDER, NO_MEMORY],
  ['gid-mismatch', 'warning: mlx5_3 port 1 is not active', SILENCE],
  ['nic-resources-exhausted', 'ibv_reg_mr failed: Input/output error', 'rdma: no lkey for the buffer'],
  ['remote-key-invalid', SILENCE, 'wc status: remote access error'],
  // What the library or the network rules out.
  ['no-route', 'ibv_modify_qp failed: Connection timed out'],
  ['gid-mismatch', 'ibv_modify_qp failed: Network is unreachable'],
  ['gid-mismatch', 'NCCL WARN Call to ibv_modify_qp failed with error Invalid argument'],
  ['memlock-limit', 'ibvwrap.cu:1 WARN Call to ibv_create_qp failed'],
  ['peer-gone', 'nvme nvme0: SEND for CQE 0x1 failed with status transport retry counter exceeded (12)'],
  ['no-route', 'NCCL INFO NET/IB: Dev 0 Port 1 qpn 9 mtu 3 GID 1 (0/10200C0FFFF0000)', SILENCE],
  ['no-route', 'NET/OFI Request 0x1 completed with error. RC: 113. Error: 15 (Unreachable remote)'],
  ['peer-gone', 'NET/OFI Request 0x1 failed: Unresponsive remote (was previously responsive)'],
  ['no-route', 'NET/OFI could not insert the peer into the address vector for device 0'],
  ['memlock-limit', 'fi_cq_open failed on rail 0 (efa): Cannot allocate memory'],
  ['wrong-device', 'cma event RDMA_CM_EVENT_ADDR_ERROR, error -19'],
  ['driver-mismatch', 'UCX ERROR mlx5dv_create_qp(DCI) failed: Invalid argument'],
  ['userspace-driver-missing', "device 'mlx5_2:1' is not available, please use one or more of: 'lo'(tcp)"],
  ['wrong-device', "device 'mlx5_2:1' is not available, please use one or more of: 'mlx5_0:1'(ib), 'lo'(tcp)"],
  ['port-down', "Couldn't get local LID"],
  ['local-key-invalid', 'snd status=4 opcode=0 dst_node=1'],
  ['receiver-not-ready', 'a work item failed: status 13 (Ib failure: Permission denied)'],
  ['memlock-limit', 'UCX WARN failed to register region 0x1: Input/output error', 'pool ud_tx_skb is empty'],
  ['wrong-device', 'cannot bind the RDMA listener: No such device'],
  ['gid-index-empty', 'rdma: unable to fill in the address info from the GID'],
  ['userspace-driver-missing', NO_VERBS, 'NCCL WARN Error: network IB not found.'],
  [
    'userspace-driver-missing',
    'ImportError: libibverbs.so.1: cannot open shared object file',
    'ValueError: no backend',
  ],
  ['userspace-driver-missing', NO_VERBS, OVER_TCP, 'NCCL INFO Using network IB', 'NCCL WARN wrong type 4 != 3'],
  ['peer-gone', 'torch.OutOfMemoryError: CUDA out of memory', SILENCE],
  ['queue-caps-too-large', "Assertion `attr.cap.max_send_sge >= 4' failed"],
  ['memlock-limit', 'uDAPL: locked memory limit too small'],
  ['remote-key-invalid', 'kvstore: RDMA pull failed, the rkey was turned down'],
  ['port-down', 'fatal: the IB fabric is lost: Network is down'],
  ['memlock-limit', 'kvstore: RDMA pull failed, the rkey was turned down', NO_MEMORY],
  ['receiver-not-ready', FLUSH, FLUSH, 'bad wc status 13'],
  ['remote-key-invalid', 'Remote access on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)'],
  ['remote-key-invalid', 'mlx5: host: got completion with error:', '00000000 00008813 10000123 0000a4d2'],
  ['remote-key-invalid', 'transport/ibverbs/pair.cc:587] wc->status == IBV_WC_SUCCESS. 10 vs 0. Memory region send'],
  ['remote-key-invalid', 'ibrc.cpp:962: non-zero status: 10 ibv_poll_cq failed, status: 10'],
  ['receive-too-small', 'Failed status 1: wr_id 0 syndrom 0x68'],
  ['send-queue-full', 'ibv_post_send failed, ret=12'],
  ['memlock-limit', NO_MEMORY],
  ['memlock-limit', 'fi_mr_regattr failed. RC: -12, Error: Cannot allocate memory'],
  ['nic-resources-exhausted', 'max locked memory (kbytes, -l) unlimited', NO_MEMORY],
  [
    'feature-unsupported',
    'Failed to create a queue pair (QP):',
    '',
    'Hostname: a',
    'Error:    Operation not supported',
  ],
  ['driver-mismatch', 'ImportError: engine.so: undefined symbol: ibv_reg_mr_iova2'],
  ['grh-missing', 'ibv_modify_qp: EINVAL'],
  ['needs-rdma-cm', 'using device erdma_0', 'ibv_modify_qp: EINVAL'],
  ['gid-index-empty', 'ibv_modify_qp failed, errno 61'],
  ['no-route', 'cma event RDMA_CM_EVENT_ADDR_ERROR, error -110'],
  ['cq-overrun', 'got async event IBV_EVENT_CQ_ERR', 'got async event IBV_EVENT_QP_FATAL'],
  ['port-down', 'mlx5_core 0000:3b:00.0 eth2: Link down', SILENCE],
  ['gpudirect-not-enabled', 'RegisterMemoryRegion failed, errno 14'],
  ['nic-resources-exhausted', 'could not register memory: EAGAIN'],
  ['receiver-not-ready', 'libfabric:1:efa:cq:poll():1<warn> err: 5, prov_errno: 10'],
  ['receiver-not-ready', 'The OpenFabrics "receiver not ready" retry count on a per-peer'],
  ['send-queue-full', 'could not post a send, errno -12'],
  ['send-queue-full', 'rdma_post_write failed: Cannot allocate memory'],
  ['memlock-limit', 'rdma_reg_msgs: Cannot allocate memory'],
  ['nic-resources-exhausted', 'ibv_create_qp failed: Cannot allocate memory'],
  ['memlock-limit', 'max locked memory (kbytes, -l) 64', 'ibv_create_qp failed: Cannot allocate memory'],
  ['gid-index-empty', 'GID index : 0', `GID: ${'00:'.repeat(15)}00`, 'Failed to modify QP 7 to RTR'],
  ['grh-missing', 'local address: LID 0x0000, QPN 0x000011, GID ::', 'Failed to modify QP to RTR'],
  ['mtu-mismatch', 'slice failed (dest_rkey: 7): local length error'],
  ['receiver-not-ready', 'send failed: err 5, prov_errno 13'],
  ['remote-key-invalid', 'work completion error: RemoteAccessError'],
  ['local-key-invalid', 'Err(WCError(LocProtErr))'],
  ['remote-key-invalid', 'status is not IBV_WC_SUCCESS: 10'],
  ['driver-mismatch', 'ibv_query_device(mlx5_0) failed: Inappropriate ioctl for device'],
  ['driver-mismatch', 'mlx5_core: CREATE_CQ(0x400) op_mod(0x0) failed, status bad parameter(0x3), syndrome (0x1)'],
  ['device-not-accessible', 'Failed to open device'],
  ['userspace-driver-missing', 'fi_getinfo: -61 (No data available)'],
  ['no-route', 'UCX ERROR UD endpoint 0x1 to <no debug data>: unhandled timeout error'],
  ['no-route', 'LNetError: (o2iblnd_cb.c:1:kiblnd_cm_callback()) 192.0.2.1@o2ib: ADDR ERROR -110'],
  ['peer-gone', "ethernet_read_keys: Couldn't read remote address"],
  ['wrong-device', 'NCCL WARN NET/IB : Remote IB device is incompatible with the local [0]mlx5_0:1/RoCE'],
];
for (const [cause, ...lines] of firstCauses) {
  test(`${cause} comes first for: ${lines.join(' / ')}`, async () => {
    assert.equal((await ranking(...lines))[0], cause);
  });
}

test('dumped completions that differ in their syndrome are not taken for repeats', async () => {
  const causes = await ranking('00000000 00008813 10000123 000000d2', '00000000 00008716 10000124 000000d2');
  assert.deepEqual(causes.slice(0, 2), ['remote-key-invalid', 'receiver-not-ready']);
});

const START_UP = 'NCCL INFO NET/IB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:192.0.2.1<0>';
const harmless = [
  'NCCL INFO NET/Plugin : Plugin load (libnccl-net.so) returned 2 : cannot open shared object file: No such file or directory',
  'NCCL INFO NCCL_IB_TIMEOUT set by environment to 22. NCCL_IB_RETRY_CNT set by environment to 12.',
  'NCCL INFO NET/IB : GPU Direct RDMA Disabled for HCA 0',
  'NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration',
  "libibverbs: Warning: couldn't load driver 'libvmw_pvrdma-rdmav34.so': cannot open shared object file",
  'NCCL INFO dlvsym failed on ibv_reg_dmabuf_mr - /lib/libibverbs.so: undefined symbol: ibv_reg_dmabuf_mr',
  'NCCL INFO NCCL_IB_DISABLE set by environment to 1.\nNCCL INFO NET/IB : No device found.',
  '[    6.1] mlx5_core 0000:3b:00.0 eth2: Link down\n[    9.4] mlx5_core 0000:3b:00.0 eth2: Link up',
  'UCX  DEBUG ibv_reg_dmabuf_mr() failed: Operation not supported',
  'transport retry count set to 7, rnr retry count 7, timeout 14',
  'InfiniBand retry count: 7',
  'modify QP to RTS: timeout=14 retry_cnt=7 rnr_retry=7, errors: 0',
  'wc status 0 (success) vendor_err 0 opcode 1',
  'rnr_nak_retry_err: 0 local_ack_timeout_err: 0 req_cqe_error: 0',
  'RDMA_CM_EVENT_DISCONNECTED received, closing',
  'torch.OutOfMemoryError: CUDA out of memory',
  'HTTP GET failed: connection refused; max retry count exceeded',
  'chat completion error: status 10',
  'fork() failed for the child process: Cannot allocate memory',
  'Failed to open device /dev/video0: No such file or directory',
  'e1000e 0000:00:19.0 eth0: NIC Link is Down',
  'port 8080 is not active yet',
  'failed to get gid for user nobody',
  'checksum mismatch in model.tar, downloading again',
  'state: PORT_ACTIVE (4)\nstate: PORT_DOWN (1)',
  'I0101 00:00:00.0 1 topology.cpp:1] Device mlx5_1 port is not active',
  'libfabric:1:verbs:fabric:vrb_get_rai_id():1<info> rdma_resolve_addr: Invalid argument (22)',
  'rdma.c:1:nvmf_rdma_log_wc_status: *DEBUG*: Error on CQ 0x1, status: (5): Work Request Flushed Error',
  'cudaHostRegister failed to register host memory: invalid argument',
  'botocore: RetryExceededError',
  'UCX  ERROR shmget failed: No space left on device',
  "src/rdma/device.c:10:5: error: 'port' undeclared",
  'INFO RDMA tuning failed on this port, using the defaults',
];
for (const line of harmless) {
  test(`no cause for: ${line}`, async () => {
    assert.deepEqual(await ranking(START_UP, line), []);
  });
}

const notRdma = [
  [NO_VERBS, OVER_TCP],
  [NO_PROVIDER, 'Traceback (most recent call last):', 'AssertionError: the batch is empty'],
  [NO_PROVIDER, 'DistNetworkError: the client socket has timed out'],
  ['but there are no active ports detected. The openib BTL will be ignored', 'Segmentation fault'],
  ['E0101 1 Failed to open device mlx5_1', 'RDMA device: mlx5_0, LID: 3', 'OSError: the file is locked'],
  ['NCCL INFO NET/IB : No device found.', 'NCCL INFO NET/IB : Using [RO]', 'NCCL WARN bad address family'],
  ['rdma_resolve_addr failed: Address already in use'],
  [NO_VERBS, OVER_TCP, 'NCCL WARN cannot extend /dev/shm/nccl-a1'],
  [NO_VERBS, "NCCL WARN Cuda failure 'invalid device ordinal'"],
  [NO_VERBS, OVER_TCP, 'RuntimeError: shapes cannot be multiplied'],
  [NO_VERBS, 'NCCL INFO comm 0x1 rank 0 nRanks 2 nNodes 1 localRanks 2'],
  ['NCCL INFO NET/IB : No device found.', OVER_TCP, 'NCCL WARN Connection closed by remote peer'],
  ['warning: no RDMA devices found', 'falling back to TCP', 'fatal: the catalogue is locked'],
  ["librdmacm: Warning: couldn't read ABI version.", "KeyError: 'rank'"],
  ['NCCL INFO Using network IB', 'NCCL WARN socketProgress: Connection closed by remote peer'],
  ['NCCL WARN NET/IB : collective mismatch error, local size 8 remote 4 rkey 5'],
  ['UCX ERROR no active messages transport: tcp/eth0 - Destination is unreachable'],
  [NO_VERBS, OVER_TCP, 'NCCL INFO connect to 192.0.2.2: Connection refused, trying again'],
  ['NCCL INFO Using network IB', 'NCCL WARN Net : Connection closed by remote peer'],
  ['rdma_transport.cpp:1] cannot connect to the metadata server'],
  ['SocketHandShakePlugin: bind failed: Address already in use'],
  [START_UP, 'could not register memory, as cudaHostRegister failed'],
  ['dlvsym failed on mlx5dv_reg_dmabuf_mr: undefined symbol: mlx5dv_reg_dmabuf_mr', 'Segmentation fault'],
  ['Failed to destroy the completion queue'],
  ['rdma: GID index 3, rkey 0x1f00, no errors', 'the user has no gid'],
];
for (const lines of notRdma) {
  test(`no cause for: ${lines.join(' / ')}`, async () => {
    assert.deepEqual(await ranking(...lines), []);
  });
}

test('text that only looks like a GID is passed over', async () => {
  for (const gid of [
    ':',
    '1:2',
    ':::',
    '::1:',
    '::1.2.3',
    '::1.2.3.4',
    '1::',
    'f:'.repeat(15),
    '999:'.repeat(15) + '1',
    '1:2:3:4:5:6:7::',
  ]) {
    assert.equal((await ranking(`GID ${gid}`, NO_MEMORY))[0], 'memlock-limit');
  }
});

test('repeats are counted under their first line, and decoded', async () => {
  const lines = Array.from({ length: 3000 }, (_, rank) => `[rank${rank}] ${SILENCE}`);
  const { causes, lineCount } = await explain(['starting', ...lines].join('\n'));
  assert.equal(lineCount, 3001);
  assert.deepEqual(causes[0]!.evidence, [lines[0]]);
  const meaning = 'completion status 12: the peer never answered; vendor code 0x81 (on mlx5, a timeout)';
  assert.deepEqual(causes[0]!.details, [{ lineNumber: 2, count: 3000, meaning }]);
});
