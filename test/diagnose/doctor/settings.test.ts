import assert from 'node:assert/strict';
import { test } from 'node:test';
import { checkManagerNode, explainUnlisted } from '#src/diagnose/doctor/access.js';
import { checkEnvironment } from '#src/diagnose/doctor/environment.js';
import { Folder } from '#src/diagnose/doctor/folder.js';
import { readCopy } from '#src/diagnose/doctor/host.js';
import { selectPorts } from '#src/diagnose/doctor/selection.js';
import { filesOf, rocePort, writeTree, type Files } from './trees.js';

const files = filesOf([rocePort('mlx5_0', { activeMtu: 1024 }), rocePort('mlx5_1', { state: 'DOWN' })]);

const settings: [variable: string, value: string, cause?: string | null, fix?: string][] = [
  ['NCCL_IB_GID_INDEX', '3'],
  ['NCCL_IB_GID_INDEX', '-1'],
  ['NCCL_IB_GID_INDEX', '1', 'gid-mismatch', 'export NCCL_IB_GID_INDEX=3'],
  ['UCX_IB_GID_INDEX', 'auto'],
  ['UCX_IB_GID_INDEX', '2', 'gid-mismatch', 'export UCX_IB_GID_INDEX=3'],
  ['MC_GID_INDEX', '7', 'gid-index-empty', 'export MC_GID_INDEX=3'],
  ['NCCL_IB_HCA', 'mlx5'],
  ['NCCL_IB_HCA', '^=mlx5_1:1'],
  ['NCCL_IB_HCA', '=mlx5', 'wrong-device', 'export NCCL_IB_HCA==mlx5_0:1'],
  ['NCCL_IB_HCA', '^mlx5_0', 'wrong-device', 'export NCCL_IB_HCA==mlx5_0:1'],
  ['UCX_NET_DEVICES', 'all'],
  ['UCX_NET_DEVICES', 'mlx5_0:1,eth0'],
  ['UCX_NET_DEVICES', 'mlx5_0:1,mlx5_1:1', 'wrong-device', 'export UCX_NET_DEVICES=mlx5_0:1'],
  ['MC_MTU', '1024'],
  ['UCX_IB_PATH_MTU', '4096', 'mtu-mismatch', 'unset UCX_IB_PATH_MTU'],
  ['NCCL_IB_ADDR_FAMILY', 'AF_INET'],
  ['NCCL_IB_ADDR_FAMILY', 'AF_INET6', 'gid-mismatch', 'export NCCL_IB_GID_INDEX=3'],
  ['NCCL_IB_DISABLE', '1', null, 'unset NCCL_IB_DISABLE'],
];

for (const [variable, value, cause, fix] of settings) {
  test(`${variable}=${value} ${fix ? 'contradicts' : 'fits'} the ports`, (context) => {
    const { ports } = readCopy(writeTree(context, files));
    assert.deepEqual(
      checkEnvironment({ [variable]: value }, ports, selectPorts(ports)).map((each) => [each.cause, each.fix]),
      fix ? [[cause, fix]] : [],
    );
  });
}

const offered = { 'sys/class/infiniband_verbs/uverbs0/ibdev': 'mlx5_0' };
const systems: [lack: string, files: Files, cause: string, text: RegExp][] = [
  ['kernel module', {}, 'device-not-accessible', /modprobe ib_uverbs/],
  ['device node', offered, 'device-not-accessible', /uverbs0[^]*--device \/dev\/infiniband/],
  ['provider', { ...offered, 'dev/uverbs0': '', 'etc/rxe.driver': '' }, 'userspace-driver-missing', /are: rxe/],
];

for (const [lack, system, cause, text] of systems) {
  test(`a device that libibverbs does not list is traced to its missing ${lack}`, (context) => {
    const root = new Folder(writeTree(context, system));
    const folders = { sysfs: root.at('sys'), deviceNodes: root.at('dev'), providers: root.at('etc') };
    const finding = explainUnlisted(folders, 'mlx5_0');
    assert.equal(finding.cause, cause);
    assert.match(`${finding.message} ${finding.fix}`, text);
  });
}

test('iWARP needs the node of the connection manager', (context) => {
  const check = (nodes: Files) => {
    const root = new Folder(writeTree(context, nodes));
    return checkManagerNode({ sysfs: root, deviceNodes: root, providers: root })?.cause;
  };
  assert.deepEqual([check({ uverbs0: '' }), check({ rdma_cm: '' })], ['device-not-accessible', undefined]);
});
