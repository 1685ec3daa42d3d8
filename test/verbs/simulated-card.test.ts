// What only the simulated card can count or cause. The verbs themselves are tested on Soft-RoCE.
import assert from 'node:assert/strict';
import { after, afterEach, describe, test } from 'node:test';
import { listDevices } from 'farlane/verbs';
import { withCode } from '../support/errors.js';
import { needs } from '../support/requirements.js';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { useAdapters } from '../support/verbs-pair.js';

describe('the verbs layer on the simulated card', needs('libibverbs-dev'), () => {
  const fabric = SimulatedFabric.create();
  Object.assign(process.env, fabric.env);
  const adapters = useAdapters('sim0', 'sim1');
  afterEach(() => {
    assert.equal(fabric.counters().violations, 0);
    fabric.reset();
  });
  after(() => {
    const { contexts, queuePairs, memoryRegions } = fabric.counters();
    fabric.dispose();
    assert.deepEqual([contexts, queuePairs, memoryRegions], [0, 0, 0]);
  });

  async function prepare() {
    const link = await adapters.connect();
    const [{ remote }, local] = [await adapters.farRegion(8, { access: 'read-only' }), await adapters.near.allocate(8)];
    const reads = (length: number) => Array.from({ length }, () => ({ op: 'read', local, remote }) as const);
    fabric.reset();
    return { ...link, local, remote, reads };
  }

  test('listening beyond loopback needs a secret, or the word that there is none', async () => {
    await assert.rejects(adapters.far.listen(':0'), { code: 'INVALID_ARGUMENT', message: /with no secret/ });
    for (const secret of [false, 'shared'] as const) {
      await using listener = await adapters.far.listen(':0', { secret });
      await (await adapters.near.connect(listener.address.replace(/.*:/, '127.0.0.1:'), { secret })).close();
    }
  });

  test('devices are listed with the GID that would be used', async () => {
    const found = (await listDevices()).map(({ name, ports }) => [name, ports[0]!.bestGidIndex]);
    assert.deepEqual(found, [
      ['sim0', 5],
      ['sim1', 7],
      ['sim2', 5],
      ['sim3', 7],
    ]);
  });

  // Soft-RoCE does not keep it.
  test('the service level is read back from the queue pair', async () => {
    await using link = await adapters.connect({ serviceLevel: 3 }, {});
    assert.deepEqual([link.near.attributes().serviceLevel, link.far.attributes().serviceLevel], [3, 0]);
  });

  test('a batch rings the doorbell once', async () => {
    await using rig = await prepare();
    await Promise.all([rig.near.batch(rig.reads(200)), rig.near.batch(rig.reads(200))]);
    const { postCalls, workRequests } = fabric.counters().devices.sim0!;
    assert.deepEqual({ postCalls, workRequests }, { postCalls: 2, workRequests: 400 });
  });

  test('a detached message is refused, and is not sent as an empty one', async () => {
    await using rig = await prepare();
    const message = new Uint8Array(8);
    structuredClone(message.buffer, { transfer: [message.buffer] });
    await assert.rejects(rig.near.send(message), { code: 'INVALID_ARGUMENT', message: /detached/ });
  });

  test('a post that finds no room midway goes on from the request that was refused', async () => {
    await using rig = await prepare();
    fabric.reset();
    fabric.failCall('post_send', { position: 3, errno: 'ENOMEM' });
    await rig.near.batch(rig.reads(10));
    const { postCalls, workRequests } = fabric.counters().devices.sim0!;
    assert.deepEqual({ postCalls, workRequests }, { postCalls: 2, workRequests: 10 });
  });

  test('a post that is refused midway is never counted as sent', async () => {
    await using rig = await prepare();
    fabric.failCall('post_send', { position: 3, errno: 'EINVAL' });
    await assert.rejects(rig.near.batch(rig.reads(10)), { message: /ibv_post_send/ });
    await assert.rejects(rig.near.read(rig.local, rig.remote), { message: /ibv_post_send/ });
    assert.equal((await rig.far.closed)?.code, 'PEER_UNREACHABLE');
  });

  test('a call that the card holds is taken back by ending the connection', async () => {
    await using rig = await prepare();
    fabric.blackHole('sim0');
    const other = assert.rejects(rig.near.read(rig.local, rig.remote), withCode('CLOSED'));
    await assert.rejects(rig.near.read(rig.local, rig.remote, { timeoutMs: 10 }), withCode('TIMEOUT'));
    await other;
  });

  test('a call that has been carried out resolves, even if it was aborted meanwhile', async () => {
    await using rig = await prepare();
    const aborter = new AbortController();
    const read = rig.near.read(rig.local, rig.remote, { signal: aborter.signal });
    aborter.abort();
    await read;
    assert.equal(fabric.counters().devices.sim0!.bytesRead, 8);
  });

  test('connecting fails at its probe where large packets are dropped, and names the MTU', async () => {
    fabric.dropAbove('sim1', 1024);
    await assert.rejects(adapters.connect(), { code: 'PEER_UNREACHABLE', message: /full-size write/, hint: /MTU/ });
  });

  test('a fatal event ends an idle connection', async () => {
    await using rig = await prepare();
    fabric.queuePairFatal({ device: 'sim0' });
    await assert.rejects(rig.near.receive(), withCode('PEER_UNREACHABLE'));
  });
});
