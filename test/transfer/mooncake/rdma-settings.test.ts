import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { readRdmaSettings } from '#src/transfer/mooncake/rdma/index.js';

const folder = mkdtempSync(join(tmpdir(), 'farlane-matrix-'));
after(() => rmSync(folder, { recursive: true }));

function fileWith(content: string | Buffer): string {
  const path = join(mkdtempSync(join(folder, 'case-')), 'matrix.json');
  writeFileSync(path, content);
  return path;
}

const MATRIX = '{\r\n "cpu:0": [["a"], ["b", "c"]],\r\n "cpu:1": [["b"], ["a"]],\r\n "cuda:0": [["d"], []]\r\n}\r\n';
const defined = (object: object) => JSON.parse(JSON.stringify(object)) as unknown;
const environment = {
  MC_NUM_QP_PER_EP: '4',
  MC_MTU: '1024',
  MC_GID_INDEX: '0',
  NCCL_IB_GID_INDEX: '3',
  MC_IB_PORT: '2',
  MC_PKEY_INDEX: '1',
  MC_IB_SL: '5',
  MC_IB_PCI_RELAXED_ORDERING: '0',
  MC_IB_TC: '106',
  MC_TE_FILTERS: ' mlx5_0, mlx5_1,',
  MC_RDMA_BIND_ADDRESS: '192.0.2.9',
};

test("without settings, or with empty ones, the defaults are Mooncake's", async () => {
  const empty = Object.fromEntries(Object.keys(environment).map((name) => [name, '']));
  for (const env of [{}, empty, { NCCL_IB_GID_INDEX: '-1' }]) {
    const expected = { engine: {}, queuePairCount: 2, mtuBytes: 4096, preferredDevices: [] };
    assert.deepEqual(defined(await readRdmaSettings(env, {}, {})), expected);
  }
});

test('each variable is read', async () => {
  const choice = { allowedDevices: ['mlx5_0', 'mlx5_1'], defaultPort: 2, gidIndex: 0 };
  assert.deepEqual(defined(await readRdmaSettings(environment, {}, {})), {
    engine: { ...choice, trafficClass: 106, serviceLevel: 5, relaxedOrdering: false, partitionKeyIndex: 1 },
    queuePairCount: 4,
    mtuBytes: 1024,
    bindAddress: '192.0.2.9',
    preferredDevices: [],
  });
  assert.equal((await readRdmaSettings({ NCCL_IB_GID_INDEX: '3' }, {}, {})).engine.gidIndex, 3);
});

test("the engine's options win over the environment", async () => {
  const options = { devices: ['rxe0'], gidIndex: 7, trafficClass: 0, serviceLevel: 0, relaxedOrdering: true };
  const { engine } = await readRdmaSettings(environment, {}, options);
  assert.deepEqual(defined(engine), { ...options, defaultPort: 2, partitionKeyIndex: 1 });
});

test('a bad value is an error that names its variable', async () => {
  const cases = {
    MC_NUM_QP_PER_EP: '0',
    MC_MTU: '1500',
    MC_GID_INDEX: '3x',
    NCCL_IB_GID_INDEX: '256',
    MC_IB_PORT: '0',
    MC_PKEY_INDEX: '65536',
    MC_IB_SL: '16',
    MC_IB_TC: '1.5',
    MC_ENABLE_HCA_PEER_AFFINITY: 'maybe',
  };
  for (const [name, value] of Object.entries(cases)) {
    const message = new RegExp(`^${name} must be .*${value}`);
    await assert.rejects(readRdmaSettings({ [name]: value }, {}, {}), { code: 'INVALID_ARGUMENT', message });
  }
});

test('affinity goes by name, or by a map that must be turned on', async () => {
  const partners = async (env: Record<string, string>) => (await readRdmaSettings(env, {}, {})).peerDevicesFor('a');
  const map = { MC_NIC_PEER_AFFINITY: 'a = b, c;d=e;' };
  const on = { MC_ENABLE_HCA_PEER_AFFINITY: 'TRUE' };
  assert.deepEqual(await partners({ MC_ENABLE_DEST_DEVICE_AFFINITY: '1' }), ['a']);
  assert.deepEqual(await partners(map), []);
  assert.deepEqual(await partners({ ...on, ...map }), ['b', 'c']);
  await assert.rejects(partners({ ...on, MC_NIC_PEER_AFFINITY: 'a=b;c' }), /MC_NIC_PEER_AFFINITY.*'c'/);
  await assert.rejects(partners({ ...on, MC_ENABLE_DEST_DEVICE_AFFINITY: '1' }), /both set/);
});

test('a matrix file is read in any common encoding, and wins over MC_TE_FILTERS', async () => {
  const utf16 = Buffer.from(`\ufeff${MATRIX}`, 'utf16le');
  for (const content of [MATRIX, `\ufeff${MATRIX}`, utf16, Buffer.from(utf16).swap16()]) {
    const settings = await readRdmaSettings({ MC_CUSTOM_TOPO_JSON: fileWith(content), MC_TE_FILTERS: 'z' }, {}, {});
    assert.deepEqual(settings.engine.allowedDevices, ['a', 'b', 'c', 'd']);
    assert.deepEqual(settings.preferredDevices, ['a', 'b']);
  }
});

test('a bad matrix file is an error that names the file and the cause', async () => {
  const cases: [string, string][] = [
    [join(folder, 'absent'), 'ENOENT'],
    [folder, 'EISDIR'],
    [fileWith(''), 'it is empty'],
    [fileWith(MATRIX.slice(0, 20)), 'it is not JSON'],
    [fileWith('[]'), 'not a JSON object'],
    [fileWith('{"cpu:0": ["a", "b"]}'), 'the row "cpu:0" is not two lists'],
    [fileWith('{"cpu:0": [[], []]}'), 'names no device'],
    [fileWith(' '.repeat(2 ** 21)), 'longer than'],
  ];
  for (const [path, cause] of cases) {
    const env = { MC_CUSTOM_TOPO_JSON: fileWith(MATRIX) };
    await assert.rejects(readRdmaSettings(env, { priorityMatrix: path }, {}), (error: Error & { code: string }) => {
      assert.equal(error.code, 'INVALID_ARGUMENT');
      assert.ok(error.message.includes(`${path} (priorityMatrix)`) && error.message.includes(cause), error.message);
      return true;
    });
  }
});
