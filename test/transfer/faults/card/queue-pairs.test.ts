import assert from 'node:assert/strict';
import { subscribe } from 'node:diagnostics_channel';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Engine } from 'farlane';
import { assertBytes, KiB, MiB } from '../../../support/bytes.js';
import type { EngineOptions } from '../../../support/drivers.js';
import { HostProcess } from '../../../support/host-process.js';
import { Inbox } from '../../../support/inbox.js';
import type { DeviceOptions } from '../../../support/simulated-fabric.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard } from './card.js';
import { Pair, type Flow } from './pair.js';

const devices: DeviceOptions[] = [
  { maxReads: 126, gidTableLength: 256 },
  { maxReads: 120, gidTableLength: 256 },
  { name: 'mlx5_bond_0', bondMembers: 2, bytesPerSecond: 100e6 },
  { name: 'mlx5_bond_1', bondMembers: 2, bytesPerSecond: 100e6 },
  { name: 'fast0', speedGbps: 800 },
  { name: 'fast1', speedGbps: 800 },
];

const on = (device: string, options?: EngineOptions): EngineOptions => ({
  transports: ['rdma'],
  devices: [device],
  ...options,
});
const start = (from: string, to: string, options?: EngineOptions): Promise<Pair> =>
  Pair.start({ initiator: on(from, options), owner: on(to) });

/** By engine, how many lanes have passed their probe. */
const laneCounts = new Map<string, number>();
subscribe('farlane:connect', (message) => {
  const { engineId, reason } = message as { engineId: string; reason?: string };
  if (reason?.includes(':1 reaches ')) laneCounts.set(engineId, (laneCounts.get(engineId) ?? 0) + 1);
});
const hasLanes = ({ id }: Engine, count: number): Promise<void> =>
  waitUntil(`there are ${count} lanes`, () => laneCounts.get(id) === count);

describeCard('the queue pairs of one path', { devices }, ({ fabric, test }) => {
  const queuePairs = (): number => fabric.counters().queuePairs;
  const underWay = (): number => fabric.counters().callsUnderWay.destroy_qp;

  async function flowOver(pair: Pair, laneCount: number, byteLength: number): Promise<Flow> {
    const flow = await pair.flow(byteLength);
    await hasLanes(pair.engine, laneCount);
    assert.equal(queuePairs(), 2 * laneCount);
    return flow;
  }

  for (const [title, from, to, options, count] of [
    ['an ordinary port gets 2', 'sim0', 'sim1', {}, 2],
    ['a bond gets 4', 'mlx5_bond_0', 'mlx5_bond_1', {}, 4],
    ['a port of 800 Gb/s gets 4', 'fast0', 'fast1', {}, 4],
    ['an option sets the number', 'fast0', 'fast1', { queuePairsPerPath: 3 }, 3],
  ] as const) {
    test(`${title}, of which connecting makes one`, async () => {
      await using pair = await start(from, to, options);
      assert.equal(queuePairs(), 2);
      const flow = await flowOver(pair, count, 4 * MiB);
      await flow.write();
      await flow.read();
      assert.equal(pair.engine.stats().peers[0]!.paths.length, 1);
    });
  }

  test('one peer uses both members of a bond, at both ends', async () => {
    await using pair = await start('mlx5_bond_0', 'mlx5_bond_1');
    const flow = await flowOver(pair, 4, 16 * MiB);
    await flow.write();
    await flow.read();
    for (const name of ['mlx5_bond_0', 'mlx5_bond_1']) {
      const { bytesByMember } = fabric.counters().cards[name]!;
      assert.ok(Math.min(...bytesByMember) > 8 * MiB, `${name} carried ${bytesByMember.join(' and ')} bytes`);
    }
  });

  test('so does each of two peers whose queue pairs are made in turns', async () => {
    await using owner = await Engine.start(on('mlx5_bond_1'));
    await using first = await Engine.start(on('mlx5_bond_0', { queuePairsPerPath: 2 }));
    await using second = await Engine.start(on('mlx5_bond_0', { queuePairsPerPath: 2 }));
    await owner.allocate(16 * MiB, { name: 'data' });
    const [peer] = [await first.connect(owner.address), await second.connect(owner.address)];
    const remote = await peer.region('data');
    await hasLanes(first, 2);
    await remote.read(await first.allocate(16 * MiB));
    const { bytesByMember } = fabric.counters().cards.mlx5_bond_1!;
    assert.ok(Math.min(...bytesByMember) > 2 * MiB, `the members carried ${bytesByMember.join(' and ')} bytes`);
  });

  test('as many reads are under way as both cards allow', async () => {
    await using pair = await start('sim0', 'sim1');
    await (await pair.flow(KiB)).read();
    assert.equal(fabric.counters().cards.sim0!.lastConnection.maxReads, 120);
  });

  test('completion queues take different interrupts', async () => {
    await using pair = await start('fast0', 'fast1');
    await flowOver(pair, 4, KiB);
    assert.deepEqual(fabric.counters().cards.fast0!.completionQueuesByVector, [1, 1, 1, 1]);
  });

  test('calls go on while further queue pairs cannot be made, and get them later', async () => {
    await using pair = await start('sim0', 'sim1');
    fabric.failCall('create_cq', { times: Infinity });
    const flow = await pair.flow(MiB);
    await waitUntil('one is refused', () => fabric.counters().faultsInjected > 0);
    await flow.write();
    fabric.heal();
    await waitUntil('there are two', async () => (await flow.write()) && queuePairs() === 4);
  });

  test('a write that is spread over them is placed before it resolves and notifies', async () => {
    await using pair = await start('fast0', 'fast1');
    const flow = await flowOver(pair, 4, 8 * MiB);
    const inbox = new Inbox(pair.owner, () => Buffer.from(flow.memory));
    fabric.delay('fast0', 2);
    fabric.deferPlacement(60_000);
    const bytes = await flow.write({ notify: 'placed' });
    assertBytes((await inbox.take(1))[0]!.snapshot!, bytes, 'the memory at the notification');
    assert.equal(fabric.counters().heldWrites, 0);
  });

  test('no write goes on a sound one until the owner has destroyed that on which one is late', async () => {
    await using pair = await start('sim0', 'sim1');
    const flow = await flowOver(pair, 2, 64 * KiB);
    fabric.slowCall('destroy_qp', Infinity, { device: 'sim1' });
    fabric.failRequest({ only: 'write', status: 5, lands: 'late', lateByMs: Infinity });
    try {
      await assert.rejects(flow.write({ timeoutMs: 300 }), { code: 'TIMEOUT' });
      await waitUntil('it is being destroyed', () => underWay() === 1);
      await assert.rejects(flow.write({ timeoutMs: 300 }), { code: 'TIMEOUT' });
      await flow.read();
    } finally {
      fabric.slowCall('destroy_qp', 0, { device: 'sim1' });
    }
    const later = await flow.write();
    fabric.landHeldWrites();
    await waitUntil('no write is held', () => fabric.counters().heldWrites === 0);
    assertBytes(flow.memory, later);
  });

  for (const closed of ['grant', 'peer'] as const) {
    test(`closing a ${closed} waits until all of them are destroyed, and nothing lands afterwards`, async () => {
      await using pair = await start('fast0', 'fast1');
      const { local, region, memory } = await flowOver(pair, 4, 8 * MiB);
      const grant = await region.grant({ access: 'read-write' });
      const remote = await pair.peer.open(grant.token);
      const sender = await pair.owner.connect(pair.engine.address);
      await remote.write(local);
      local.view().fill(1);
      fabric.blackHole('fast0');
      fabric.slowCall('destroy_qp', Infinity, { device: 'fast1' });
      let hasClosed = false;
      let closing: Promise<void>, rejection: Promise<void>;
      try {
        const { postCalls } = fabric.counters().devices.fast0!;
        rejection = assert.rejects(remote.write(local), { code: /REGION_GONE|PEER_UNREACHABLE/ });
        await waitUntil('it is posted', () => fabric.counters().devices.fast0!.postCalls >= postCalls + 4);
        closing = { grant, peer: sender }[closed].close().then(() => void (hasClosed = true));
        await waitUntil('they are being destroyed', () => underWay() === 4);
        await nextTurn();
        assert.equal(hasClosed, false);
      } finally {
        fabric.slowCall('destroy_qp', 0, { device: 'fast1' });
      }
      await closing;
      fabric.heal();
      await rejection;
      assertBytes(memory, Buffer.alloc(8 * MiB));
    });
  }

  test('a path that falls silent costs a call one wait, and not one for each queue pair', async () => {
    await using pair = await start('fast0', 'fast1');
    const flow = await flowOver(pair, 4, KiB);
    const { calls } = fabric.counters().cards.fast0!;
    fabric.failRequest({ only: 'read', status: 12 });
    await flow.read();
    await waitUntil(
      'all are destroyed',
      () => fabric.counters().cards.fast0!.calls.destroy_qp === calls.destroy_qp + 4,
    );
  });

  test('the event loop neither queries a port nor destroys a queue pair, from connecting to closing', async () => {
    await using owner = await Engine.start(on('sim1'));
    await using engine = await Engine.start(on('sim0'));
    const { calls } = fabric.counters();
    assert.deepEqual([calls.query_gid_table, calls.query_gid], [2, 0]);
    await owner.allocate(KiB, { name: 'data' });
    fabric.reset();
    const peer = await engine.connect(owner.address);
    const remote = await peer.region('data');
    await hasLanes(engine, 2);
    await remote.read(await engine.allocate(KiB));
    await peer.close();
    await waitUntil('they are destroyed', () => queuePairs() === 0);
    const slow = ['query_port', 'query_gid', 'query_gid_table', 'modify_qp', 'destroy_qp', 'destroy_cq'] as const;
    const { mainThreadCalls } = fabric.counters();
    assert.deepEqual(
      slow.filter((verb) => mainThreadCalls[verb] > 0),
      [],
    );
  });

  for (const closer of ['initiator', 'owner'] as const) {
    test(`the ${closer} closes in order while further queue pairs are being made`, async () => {
      await using host = new HostProcess();
      const owner = await host.startEngine(on('fast1'));
      await using engine = await Engine.start(on('fast0'));
      await owner.allocate(KiB, { name: 'data' });
      fabric.slowCall('modify_qp', 1);
      for (let round = 0; round < 40; round++) {
        const peer = await engine.connect(owner.address);
        const reverse = await owner.connect(engine.address);
        await peer.region('data');
        await sleep(round % 4);
        await (closer === 'owner' ? reverse : peer).close();
        assert.equal(await (closer === 'owner' ? peer.closed : reverse.closed()), undefined);
      }
    });
  }

  test('a new MTU, of which no event tells, is used by the next connection', async () => {
    await using owner = await Engine.start(on('sim1'));
    await using engine = await Engine.start(on('sim0'));
    fabric.setMtu('sim1', 512);
    assert.equal((await engine.connect(owner.address)).transport, 'rdma');
  });
});
