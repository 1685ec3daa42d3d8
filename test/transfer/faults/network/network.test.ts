// One file, so that the tests that must outlast the engine's own limits all wait at the same time.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { needsNamespaces, Network, type Side } from './network.js';

const cache = { name: 'cache', access: 'read-write' } as const;
const STALL_LIMIT_MS = 30_000;

const struck = (network: Network, packets = 1) =>
  waitUntil('the fault has struck', async () => (await network.struckPackets()) >= packets);

async function loadBothWays(sides: Side[], byteLength: number) {
  for (const { engine } of sides) await engine.allocate(byteLength, cache);
  const loads = await Promise.all(sides.map(({ caller }) => caller.checkedLoad('cache')));
  return {
    advance: (rounds?: number) => Promise.all(loads.map((load) => load.advance(rounds))),
    finish: () => Promise.all(loads.map((load) => load.finish())),
  };
}

describe('a faulty network', { ...needsNamespaces, concurrency: true }, () => {
  test('a call across a partition times out after 30 s, and the peer works again once it heals', async () => {
    await using network = new Network();
    const { dialer, listener } = await network.connect();
    const region = await listener.engine.allocate(MiB, cache);
    const copier = await dialer.caller.open('cache');
    await network.partition();
    const startedAtMs = performance.now();
    await assert.rejects(copier.write(1), { code: 'TIMEOUT', message: /no progress for 30000 ms/ });
    assert.ok(performance.now() - startedAtMs > STALL_LIMIT_MS - 1000);
    await network.heal();
    await copier.write(2);
    assertBytes(await copier.read(), pattern(MiB, 2));
    assertBytes(await region.bytes(), pattern(MiB, 2));
  });

  test('writes go on after a partition that has ended the control connection', async () => {
    await using network = new Network();
    const { dialer, listener } = await network.connect();
    const region = await listener.engine.allocate(MiB, cache);
    const copier = await dialer.caller.open('cache');
    await network.partition();
    await assert.rejects(copier.write(1), { code: 'TIMEOUT' });
    // The request that fences that write was sent at 10 s, and the peer would be given up at 42 s.
    await sleep(3000);
    await network.heal();
    await copier.write(2);
    assertBytes(await region.bytes(), pattern(MiB, 2));
  });

  for (const isBusy of [false, true]) {
    test(`a peer that has vanished is given up, ${isBusy ? 'with a message on its way' : 'while idle'}`, async () => {
      await using network = new Network();
      const { dialer, listener } = await network.connect();
      const peer = await dialer.engine.connect(listener.engine.address);
      await waitUntil('nothing awaits an acknowledgement', () => network.isQuiet());
      await network.partition();
      if (isBusy) await peer.notify('into the void');
      assert.equal(await peer.closed(), 'PEER_UNREACHABLE');
    });
  }

  for (const op of ['read', 'write'] as const) {
    test(`a ${op} that takes over 30 s on a slow but live link is neither reset nor timed out`, async () => {
      const [byteLength, kilobitsPerSecond] = [768 * KiB, 208];
      await using network = new Network();
      const { dialer, listener } = await network.connect();
      const region = await listener.engine.allocate(byteLength, cache);
      await region.fill(1);
      const copier = await dialer.caller.open('cache');
      await network.throttle(kilobitsPerSecond);
      const startedAtMs = performance.now();
      if (op === 'read') assertBytes(await copier.read(), pattern(byteLength, 1));
      else await copier.write(2).then(async () => assertBytes(await region.bytes(), pattern(byteLength, 2)));
      assert.ok(performance.now() - startedAtMs > STALL_LIMIT_MS, 'the link was not slow enough to prove anything');
      const { retries, peers } = await dialer.engine.stats();
      assert.deepEqual([retries, ...peers[0]!.paths.map(({ errors }) => errors)], [0, 0]);
    });
  }

  describe('short faults', { concurrency: 1 }, () => {
    test('reads and writes in both directions outlive resets', async () => {
      await using network = new Network();
      const { dialer, listener } = await network.connect();
      const load = await loadBothWays([dialer, listener], 2 * MiB);
      for (let round = 0; round < 4; round++) {
        await load.advance();
        await network.reset();
        await struck(network, 2);
        await network.heal();
      }
      await load.advance();
      await load.finish();
      for (const { engine } of [dialer, listener]) assert.ok((await engine.stats()).retries > 0);
    });

    test('reads and writes in both directions outlive a partition, and loss', async () => {
      await using network = new Network();
      const { dialer, listener } = await network.connect();
      const load = await loadBothWays([dialer, listener], 256 * KiB);
      await load.advance();
      await network.partition();
      await struck(network, 8);
      await network.heal();
      await load.advance();
      await network.lose(3);
      await struck(network, 10);
      await load.advance(3);
      await network.heal();
      await load.finish();
    });
  });

  for (const [from, to] of [
    ['dialer', 'listener'],
    ['listener', 'dialer'],
  ] as const) {
    test(`a reset that only the ${from} sees does not lose the idle ${to}`, async () => {
      await using network = new Network();
      const sides = await network.connect();
      const inbox = await sides[to].engine.listen();
      await waitUntil('nothing awaits an acknowledgement', () => network.isQuiet());
      await network.reset();
      const sent = sides[from].caller.notifyNumbers(1, 1, 0);
      await struck(network);
      await network.heal();
      await sent;
      assert.deepEqual(await inbox.takeTexts(1), ['1']);
    });

    describe(`from the ${from} to the ${to}`, { concurrency: 1 }, () => {
      test('notifications arrive once and in order across resets', async () => {
        const [rounds, count, length] = [4, 200, 2 * KiB];
        await using network = new Network();
        const sides = await network.connect();
        const inbox = await sides[to].engine.listen();
        for (let round = 0; round < rounds; round++) {
          // The first lot is on its way, or not yet acknowledged, when the reset comes. The second meets it.
          await sides[from].caller.notifyNumbers(2 * round * count, count, length);
          await network.reset();
          const sent = sides[from].caller.notifyNumbers((2 * round + 1) * count, count, length);
          await struck(network);
          await network.heal();
          await sent;
          const expected = Array.from({ length: 2 * count }, (_, index) => 2 * round * count + index);
          assert.deepEqual((await inbox.takeTexts(2 * count)).map(Number), expected);
        }
        await sides[from].caller.notifyNumbers(-1, 1, 0);
        assert.deepEqual(await inbox.takeTexts(1), ['-1']);
      });

      test('the notification of a write that met a reset arrives once, after its bytes', async () => {
        await using network = new Network();
        const sides = await network.connect();
        const inbox = await (await sides[to].engine.allocate(MiB, cache)).listen();
        const copier = await sides[from].caller.open('cache');
        for (let seed = 1; seed <= 4; seed++) {
          await network.reset();
          const written = copier.write(seed, { notify: `seed ${seed}` });
          await struck(network);
          await network.heal();
          await written;
          const [arrival] = await inbox.take(1);
          assert.equal(arrival!.message.toString(), `seed ${seed}`);
          assertBytes(arrival!.snapshot!, pattern(MiB, seed));
        }
      });

      test('a write that timed out in a partition does not land over a later one', async () => {
        await using network = new Network();
        const sides = await network.connect();
        const region = await sides[to].engine.allocate(MiB, cache);
        const copier = await sides[from].caller.open('cache');
        await network.partition();
        await assert.rejects(copier.write(1, { timeoutMs: 100 }), { code: 'TIMEOUT' });
        const written = copier.write(2);
        await network.heal();
        await written;
        assertBytes(await copier.read(), pattern(MiB, 2));
        assertBytes(await region.bytes(), pattern(MiB, 2));
      });
    });
  }
});
