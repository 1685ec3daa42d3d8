// Both ends of the connection handshake against what real Mooncake sent, with the simulated card's names and GIDs.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, test, type TestContext } from 'node:test';
import { Memory } from '#src/core/memory.js';
import { Opcode } from '#src/rdma/work-queue.js';
import type { MooncakeContext } from '#src/transfer/mooncake/context.js';
import { readSegment } from '#src/transfer/mooncake/descriptor.js';
import { Dialer } from '#src/transfer/mooncake/rdma/dialer.js';
import type { Exposure } from '#src/transfer/exposures.js';
import { InboundEndpoints } from '#src/transfer/mooncake/rdma/inbound-endpoints.js';
import { MooncakeRdma, readRdmaSettings } from '#src/transfer/mooncake/rdma/index.js';
import { gidFromWire, gidToWire, peerEndpoint, type ConnectionMessage } from '#src/transfer/mooncake/rdma/messages.js';
import { PeerDevices } from '#src/transfer/mooncake/rdma/peer-devices.js';
import { RdmaDriver } from '#src/transfer/transports/rdma/driver.js';
import { projectRoot } from '../../support/requirements.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';

function capture<Value = ConnectionMessage>(name: string): Value {
  const bytes = readFileSync(join(projectRoot, 'test/fixtures/mooncake', name));
  const text = bytes.toString('utf8', name.endsWith('.bin') ? 9 : 0);
  return JSON.parse(text.replaceAll('rxe', 'sim').replaceAll('c0:00:02', 'c6:12:00')) as Value;
}

function withoutReadyAck(message: ConnectionMessage): ConnectionMessage {
  const copy = { ...message };
  delete copy.ready_ack;
  return copy;
}

async function open(context: TestContext, env: Record<string, string> = {}) {
  const settings = await readRdmaSettings(env, {}, {});
  const driver = await RdmaDriver.open(settings.engine);
  const rdma = new MooncakeRdma(driver, settings);
  context.after(async () => {
    await rdma.close();
    await driver.close();
  });
  return { rdma, host: driver.rdma, settings };
}

const PIECE_BYTES = 2 ** 20;

describe("Mooncake's RDMA handshake", needsSimulation, () => {
  const fabric = installFabric({ maxRegionBytes: PIECE_BYTES });
  const request = capture('rdma-connect.request.bin');
  const queuePairs = () => fabric.counters().queuePairs;
  afterEach(() => {
    assertNoMisuse(fabric);
    fabric.reset();
  });

  test('a target answers the captured calls as Mooncake did', async (context) => {
    const { rdma } = await open(context);
    const reply = await rdma.answer(request);
    assert.deepEqual(reply, { ...withoutReadyAck(capture('rdma-connect.response.bin')), qp_num: reply.qp_num });
    assert.equal(new Set(reply.qp_num).size, 2);
    assert.deepEqual(await rdma.answer(capture('rdma-ready.request.bin')), capture('rdma-ready.response.bin'));
    const single = await rdma.answer(capture('rdma-connect-refused.request.bin'));
    assert.deepEqual([single.reply_msg, single.qp_num.length], ['', 1]);
    await rdma.close();
    assert.equal(queuePairs(), 0);
    assert.match((await rdma.answer(request)).reply_msg, /closing/);
  });

  test('a repeat gets the same answer, and new numbers or a broken queue pair replace the endpoint', async (context) => {
    const { rdma } = await open(context);
    const [first, second] = await Promise.all([rdma.answer(request), rdma.answer(request)]);
    assert.deepEqual([second, await rdma.answer(request), queuePairs()], [first, first, 2]);
    const renewed = { ...request, qp_num: [30, 31, 32] };
    assert.equal((await rdma.answer(renewed)).qp_num.length, 3);
    assert.equal(fabric.queuePairFatal(), 3);
    assert.equal((await rdma.answer(renewed)).reply_msg, '');
    assert.deepEqual([queuePairs(), fabric.queuePairFatal()], [3, 3]);
  });

  test('a bad request is refused with its reason, and displaces nothing', async (context) => {
    const { rdma } = await open(context);
    const good = await rdma.answer(request);
    const cases: [object, RegExp][] = [
      [{ qp_num: [] }, /no queue pair/],
      [{ qp_num: [2 ** 24] }, /qp_num/],
      [{ qp_num: new Array(256).fill(1) }, /qp_num/],
      [{ local_gid: 'fe80::1' }, /local_gid/],
      [{ local_gid: undefined }, /0\.3\.11/],
      [{ local_gid: `20:01:0d:b8${':00'.repeat(11)}:01` }, /2001:db8::1 is of another address family/],
      [{ local_nic_path: {} }, /local_nic_path/],
      [{ local_nic_path: 'host' }, /local_nic_path/],
      [{ peer_nic_path: 'host@mlx\x1b' }, /"host@mlx\\u001b" names none .* sim0, sim1/],
    ];
    for (const [change, reason] of cases) {
      const reply = await rdma.answer({ ...request, ...change });
      assert.match(reply.reply_msg, reason);
      assert.deepEqual({ ...reply, reply_msg: '' }, capture('rdma-ready.response.bin'));
    }
    assert.match((await rdma.answer(null)).reply_msg, /malformed/);
    assert.deepEqual(await rdma.answer(request), good);
  });

  test('a failure of the card is a refusal that leaves nothing behind', async (context) => {
    const { rdma } = await open(context);
    fabric.failCall('create_qp', { nth: 2 });
    assert.match((await rdma.answer(request)).reply_msg, /cannot create a queue pair on sim0/);
    await waitUntil('the first queue pair is gone', () => queuePairs() === 0);
    assert.equal((await rdma.answer(request)).reply_msg, '');
  });

  test('past the limit the oldest endpoints give way', async (context) => {
    const inbound = new InboundEndpoints((await open(context)).host, 4096, 6);
    const from = (peer: number) => inbound.answer({ ...request, local_nic_path: `peer${peer}@sim1` });
    const replies = await Promise.all([0, 1, 2, 3, 4].map(from));
    assert.deepEqual([queuePairs(), await from(4), await from(2)], [6, replies[4], replies[2]]);
    await inbound.close();
  });

  test('each device has a limit of its own', async (context) => {
    const inbound = new InboundEndpoints((await open(context)).host, 4096, 2);
    for (const device of ['sim0', 'sim2']) await inbound.answer({ ...request, peer_nic_path: `target@${device}` });
    assert.equal(queuePairs(), 4);
    await inbound.close();
  });

  test('an endpoint that is in use outlives younger ones that are not', async (context) => {
    const { host } = await open(context);
    const inbound = new InboundEndpoints(host, 4096, 2);
    const port = host.offers().find(({ device }) => device === 'sim1')!;
    const sizes = { sendDepth: 4, receiveDepth: 1, slotBytes: 8, sendSlots: 1 };
    const queue = await host.openWorkQueue({ ...port, gid: port.gids[0]! }, { ...sizes, access: 0, firstSequence: 0 });
    const { gid, queuePairNumber } = queue.queuePair.endpoint;
    const from = (peer: number) =>
      inbound.answer({
        ...request,
        local_gid: gidToWire(gid),
        local_nic_path: `peer${peer}@sim1`,
        qp_num: [queuePairNumber],
      });
    try {
      const reply = await from(0);
      await queue.queuePair.connect(peerEndpoint(gidFromWire(reply.local_gid, 'v2')!, 0, reply.qp_num[0]!));
      for (let peer = 1; peer <= 6; peer++) {
        await new Promise<void>((resolve, reject) => {
          queue.listener = { onCompletions: () => resolve(), onFailure: reject };
          queue.add({ opcode: Opcode.write, segments: [] });
          queue.post();
        });
        await from(peer);
      }
      assert.equal(queuePairs(), 3);
    } finally {
      queue.close();
      await Promise.all([queue.closed, inbound.close()]);
    }
  });

  test('an initiator that keeps dialling draws a warning that names the MTU', async (context) => {
    const { rdma } = await open(context, { MC_MTU: '2048' });
    const warned = once(process, 'warning') as Promise<[Error & { detail: string }]>;
    for (let number = 1; number <= 6; number++) await rdma.answer({ ...request, qp_num: [number] });
    const [{ message, detail }] = await warned;
    assert.match(`${message} ${detail}`, /127\.0\.0\.1:15222@sim1 keeps replacing .* MTU is 2048 .*MC_MTU/);
  });

  test("the descriptor's fields are those of the capture, at the address given", async (context) => {
    const { rdma } = await open(context, { MC_TE_FILTERS: 'sim0,absent', MC_RDMA_BIND_ADDRESS: '192.0.2.9' });
    const { devices, priority_matrix } = capture<Record<string, unknown>>('segment-rdma.json');
    assert.deepEqual(rdma.describe('node:16741'), { devices, priority_matrix, rdma_server_name: '192.0.2.9:16741' });
    const memory = Memory.allocate(rdma, 4096);
    const exposure = { id: 1, name: 'a', memory, access: 'read-write' as const, holders: new Set<never>() };
    await rdma.admit(exposure, 2 ** 40);
    const { addr, name, rkey, lkey } = rdma.describeBuffers(exposure)[0]!;
    assert.deepEqual([addr, name, rkey.length, lkey.length], [2 ** 40, 'cpu:0', 1, 1]);
    await rdma.revoke(exposure);
    assert.equal(fabric.counters().memoryRegions, 0);
    await memory.release();
  });

  /** It is revoked and released before the devices are closed. */
  async function withExposure(rdma: MooncakeRdma, byteLength: number, body: (exposure: Exposure) => Promise<void>) {
    const memory = Memory.allocate(rdma, byteLength);
    const exposure = { id: 1, name: 'a', memory, access: 'read-write' as const, holders: new Set<never>() };
    try {
      await body(exposure);
    } finally {
      await rdma.revoke(exposure);
      await memory.release();
    }
  }

  test('a region above the largest registration is a row of buffers, each with its own keys', async (context) => {
    const { rdma } = await open(context, { MC_TE_FILTERS: 'sim0' });
    await withExposure(rdma, 2 * PIECE_BYTES + 5, async (exposure) => {
      await rdma.admit(exposure, 2 ** 40);
      const buffers = rdma.describeBuffers(exposure);
      assert.deepEqual(
        buffers.map(({ addr, length }) => [addr - 2 ** 40, length]),
        [0, 1, 2].map((piece) => [piece * PIECE_BYTES, piece < 2 ? PIECE_BYTES : 5]),
      );
      assert.equal(new Set(buffers.flatMap(({ rkey }) => rkey)).size, 3);
    });
  });

  test('a device is in the descriptor only while it has keys for every buffer', async (context) => {
    fabric.portDown('sim1');
    fabric.limitRoom('sim2', 4096);
    const { rdma } = await open(context, { MC_TE_FILTERS: 'sim0,sim1,sim2' });
    const names = () => rdma.describe('node').devices.map(({ name }) => name);
    await withExposure(rdma, 8192, async (exposure) => {
      await rdma.admit(exposure, 2 ** 40);
      assert.deepEqual([names(), fabric.counters().memoryRegions], [['sim0'], 1]);
      fabric.portUp('sim1');
      await waitUntil('the port is listed', () => names().includes('sim1'));
      assert.deepEqual(rdma.describeBuffers(exposure)[0]!.rkey.map(Boolean), [true, true]);
    });
    assert.deepEqual(names(), ['sim0', 'sim1', 'sim2']);
  });

  test('a filter or a port number that leaves nothing is an error', async (context) => {
    await assert.rejects(open(context, { MC_TE_FILTERS: 'absent' }), /only the RDMA devices absent .* has sim0/);
    await assert.rejects(open(context, { MC_IB_PORT: '2' }), /none of the ports named/);
  });

  test('a port that goes down leaves the descriptor, and returns', async (context) => {
    const { rdma } = await open(context, { MC_TE_FILTERS: 'sim0,sim2' });
    let latest = '';
    rdma.onChanged = () => (latest = JSON.stringify(rdma.describe('node').priority_matrix));
    fabric.portDown('sim0');
    await waitUntil('it has left', () => latest === '{"cpu:0":[["sim2"],[]]}');
    fabric.portUp('sim0');
    await waitUntil('it is back', () => latest === '{"cpu:0":[["sim0","sim2"],[]]}');
  });

  test("a peer's devices go by name, and affinity comes first", async (context) => {
    const { host, settings } = await open(context, { MC_TE_FILTERS: 'sim1', MC_ENABLE_DEST_DEVICE_AFFINITY: '1' });
    const segment = readSegment(capture('segment-rdma-two-devices.json'));
    const devices = new PeerDevices();
    const groups = (change = {}) =>
      devices
        .pairs({ ...segment, ...change }, host.offers(), settings)
        .map((pairs) => [...new Set(pairs.map(({ remote }) => remote.device))]);
    assert.deepEqual(groups(), [['sim1'], ['sim0']]);
    assert.deepEqual(groups({ priorityMatrix: { 'cpu:0': [['sim0'], []] } }), [['sim0'], []]);
    const reordered = { ...segment, devices: segment.devices.toReversed() };
    assert.deepEqual([...devices.keysOf(reordered, segment.buffers[0]!).slice(0, 2)], [1305, 2455]);
  });

  test('an initiator sends the captured requests, and takes the count from a refusal', async (context) => {
    const { host, settings } = await open(context, { MC_TE_FILTERS: 'sim1' });
    const segment = readSegment(capture('segment-rdma.json'));
    const [pair] = new PeerDevices().pairs(segment, host.offers(), settings)[0]!;
    const sent: unknown[] = [];
    const replies = ['-refused', '', '-refused'].map((kind) => capture(`rdma-connect${kind}.response.bin`));
    replies.push(capture('rdma-ready.response.bin'));
    const exchange = (message: object) => Promise.resolve(replies[sent.push(message) - 1]);
    const dialer = new Dialer({ segment, exchange } as MooncakeContext, host, '127.0.0.1:15222', 1);
    const { queuePair } = await dialer.dial(pair!, 4096);
    queuePair.close();
    const number = queuePair.endpoint.queuePairNumber;
    const expected = [[number], [number, number]].map((qp_num) => ({ ...withoutReadyAck(request), qp_num }));
    assert.deepEqual(sent, expected);
    await assert.rejects(dialer.dial(pair!, 4096), /16741@sim0 refuses .*QP count mismatch/);
    await assert.rejects(dialer.dial(pair!, 4096), /without queue pairs/);
    assert.equal(queuePairs(), 0);
  });
});
