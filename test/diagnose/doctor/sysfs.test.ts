import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { doctor } from 'farlane/diagnose';
import { projectRoot } from '../../support/requirements.js';
import { filesOf, problemsOf, rocePort, writeTree, type Files, type TablePort } from './trees.js';

type Choice = { device: string; index: number };
const tables = JSON.parse(readFileSync(join(projectRoot, 'test/fixtures/gid-tables.json'), 'utf8')) as {
  id: string;
  devices: TablePort[];
  expected: Choice | Choice[];
}[];

const problemsByTable: Record<string, string[]> = {
  'vlan-mlx4-and-mlx5': ['warning gid-mismatch', 'warning gid-mismatch'],
  'pod-without-gids': ['error gid-index-empty', 'error gid-index-empty'],
  'first-port-down': ['warning port-down'],
  'link-local-only': ['warning gid-mismatch'],
};

for (const { id, devices, expected } of tables) {
  test(`the right GID comes first for the table ${id}`, async (context) => {
    const report = await doctor({ sysfs: writeTree(context, filesOf(devices)) });
    const [best] = report.selected;
    assert.deepEqual(best && { device: best.device, index: best.gidIndex }, [expected].flat()[0]);
    assert.deepEqual(problemsOf(report), problemsByTable[id] ?? []);
  });
}

const healthy = filesOf([rocePort('mlx5_0')]);
const device = 'class/infiniband/mlx5_0';
const port = `${device}/ports/1`;
const SELECTED = [{ device: 'mlx5_0', port: 1, gidIndex: 3 }];

function moved(from: string, to: string): Files {
  return Object.fromEntries(Object.entries(healthy).map(([path, text]) => [path.replace(from, to), text]));
}

const encodings: Record<string, (text: string) => string | Buffer> = {
  CRLF: (text) => `${text}\r\n`,
  'no line end': (text) => text,
  "tar's padding": (text) => `${text}\n`.padEnd(4096, '\0'),
  'a byte order mark': (text) => `\ufeff${text}\n`,
  'UTF-16': (text) => Buffer.from(`\ufeff${text}\r\n`, 'utf16le'),
};

for (const [name, encode] of Object.entries(encodings)) {
  test(`a copy with ${name} reads the same`, async (context) => {
    const { selected, findings } = await doctor({ sysfs: writeTree(context, healthy, encode) });
    assert.deepEqual({ selected, findings }, { selected: SELECTED, findings: [] });
  });
}

test('a copy may start above or below /sys', async (context) => {
  for (const files of [moved('class/', 'sys/class/'), moved('class/', ''), moved('class/infiniband/', '')]) {
    assert.deepEqual((await doctor({ sysfs: writeTree(context, files) })).selected, SELECTED);
  }
});

test('links are followed, and one that leads nowhere is reported', async (context) => {
  const sysfs = writeTree(context, moved('class/infiniband', 'devices/pci/infiniband'));
  mkdirSync(join(sysfs, 'class/infiniband'));
  for (const name of ['mlx5_0', 'mlx5_1']) {
    symlinkSync(`../../devices/pci/infiniband/${name}`, join(sysfs, 'class/infiniband', name));
  }
  const { selected, findings } = await doctor({ sysfs });
  assert.deepEqual(selected, SELECTED);
  assert.match(findings[0]!.message, /no port of mlx5_1/);
});

test('files that are missing or cannot be read leave the rest to go by', async (context) => {
  const files = Object.entries(healthy).filter(([path]) => !/(state|link_layer|node_type|mtu|gids\/0)$/.test(path));
  const sysfs = writeTree(context, {
    ...Object.fromEntries(files),
    [`${port}/gids/0/file`]: '',
    [`${port}/gids/1`]: '?',
  });
  const { selected, findings } = await doctor({ sysfs });
  assert.deepEqual(selected, SELECTED);
  assert.match(findings[0]!.message, /state of mlx5_0:1 cannot be read/);
});

const iwarpGid = { index: 0, gid: '0200:5e00:5301:0000:0000:0000:0000:0000', type: 'IB/RoCE v1', netdev: null };
const cases: [name: string, files: Files, expected: string, text: RegExp][] = [
  ['no RDMA at all', { 'class/net/eth0/mtu': '1500' }, 'info null', /shared memory[^]*rdma link add rxe0/],
  ['its only port down', { ...healthy, [`${port}/state`]: '1: DOWN' }, 'error port-down', /ip link set net-mlx5_0 up/],
  [
    'no subnet manager',
    filesOf([rocePort('mlx5_0', { state: 'INIT', linkLayer: 'InfiniBand' })]),
    'error port-down',
    /is initializing[^]*opensm/,
  ],
  [
    'a card in iWARP mode',
    { ...filesOf([{ name: 'erdma_0', gids: [iwarpGid] }]), 'class/infiniband/erdma_0/node_type': '4: RNIC' },
    'warning needs-rdma-cm',
    /compat_mode=1/,
  ],
  ['an EFA card', { ...healthy, [`${device}/node_type`]: '7: unspecified' }, 'error feature-unsupported', /tcp/],
  ['a small MTU', filesOf([rocePort('mlx5_0', { activeMtu: 1024 })]), 'info null', /is 1024[^]*mtu 9000/],
  [
    'two MTUs',
    filesOf([rocePort('mlx5_0'), rocePort('mlx5_1', { activeMtu: 1024 })]),
    'warning mtu-mismatch',
    /ip link set net-mlx5_1 mtu 9000$/,
  ],
  [
    'two link types',
    filesOf([rocePort('mlx5_0'), rocePort('mlx5_1', { linkLayer: 'InfiniBand' })]),
    'info wrong-device',
    /NCCL_IB_HCA==mlx5_0:1 /,
  ],
  ['a bad cable', { ...healthy, [`${port}/counters/symbol_error`]: '912' }, 'warning port-down', /symbol_error 912/],
  ['lost packets', { ...healthy, [`${port}/hw_counters/packet_seq_err`]: '7' }, 'warning fabric-loss', /PFC/],
  [
    'two NUMA nodes',
    { ...healthy, 'devices/system/node/online': '0-1', [`${device}/device/numa_node`]: '1' },
    'info null',
    /--cpunodebind=1/,
  ],
];

for (const [name, files, expected, text] of cases) {
  test(`a host with ${name} gets that finding and no other`, async (context) => {
    const { findings } = await doctor({ sysfs: writeTree(context, files) });
    assert.deepEqual(
      findings.map(({ severity, cause }) => `${severity} ${cause}`),
      [expected],
    );
    assert.match(`${findings[0]!.message} ${findings[0]!.fix}`, text);
  });
}

test('a card with no driver is found on the PCI bus', async (context) => {
  const card = 'bus/pci/devices/0000:3b:00.0';
  const sysfs = writeTree(context, { [`${card}/vendor`]: '0x15b3', [`${card}/class`]: '0x020700' });
  assert.deepEqual(problemsOf(await doctor({ sysfs })), ['warning device-not-accessible']);
});

test('the faster port comes first, and `devices` narrows the choice', async (context) => {
  const sysfs = writeTree(context, {
    ...filesOf([rocePort('mlx5_0'), rocePort('mlx5_1')]),
    [`${port}/rate`]: '25 Gb/sec (1X EDR)',
    'class/infiniband/mlx5_1/ports/1/rate': '200 Gb/sec (4X HDR)',
  });
  assert.equal((await doctor({ sysfs })).selected.map(({ device }) => device).join(), 'mlx5_1,mlx5_0');
  assert.deepEqual((await doctor({ sysfs, devices: ['mlx5_0:1'] })).selected, SELECTED);
  await assert.rejects(doctor({ sysfs, devices: ['mlx5_9'] }), { code: 'INVALID_ARGUMENT', message: /mlx5_9/ });
});
