import assert from 'node:assert/strict';
import { KiB, MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, failedRequests, oneLink, twoLinks } from './card.js';
import { watchEvents } from './events.js';
import { overLinks, Pair } from './pair.js';

const FLOW_BYTES = 8 * MiB;

describeCard('a card that refuses a registration', {}, ({ fabric, test }) => {
  const triesOn = (device: string): number => fabric.counters().cards[device]!.calls.reg_mr;

  for (const [side, first, second] of [
    ['initiator', 'sim0', 'sim2'],
    ['owner', 'sim1', 'sim3'],
  ] as const) {
    test(`of the ${side} is left out alone, and only for that region`, async () => {
      await using pair = await Pair.start(overLinks('sim', 2, 'tcp'));
      fabric.limitRoom(first, 6 * MiB);
      const large = await pair.flow(FLOW_BYTES);
      await large.write();
      await large.movePages('readPages', 512);
      assert.deepEqual([pair.path('sim0').bytes, pair.path('sim2').bytes], [0, 2 * FLOW_BYTES]);

      const small = await pair.flow(4 * MiB);
      await waitUntil('a smaller region uses the card', async () => {
        await Promise.all([large.write(), small.write()]);
        await small.read();
        return pair.path('sim0').bytes > 0;
      });
      assert.deepEqual([large.remote.transport, pair.path('tcp').bytes, failedRequests(fabric)], ['rdma', 0, 0]);
    });

    test(`of the ${side} leaves the region to tcp while the other card's link is down`, async () => {
      await using pair = await Pair.start(overLinks('sim', 2, 'tcp'));
      fabric.limitRoom(first, MiB);
      const flow = await pair.flow(FLOW_BYTES);
      await flow.write();
      fabric.slowPort(second, 4 * MiB);
      const writing = flow.write();
      fabric.linkDown(second);
      await writing;
      assert.equal(flow.remote.transport, 'tcp');
      fabric.slowPort(second, Infinity);
      fabric.linkUp(second);
      await waitUntil('it is back on rdma', async () => (await flow.read(), flow.remote.transport === 'rdma'));
    });

    test(`of the ${side} is not reported again for each call that goes over tcp`, async (context) => {
      await using pair = await Pair.start(overLinks('sim', 2, 'tcp'));
      fabric.limitRoom(first, 64 * KiB);
      const flow = await pair.flow(128 * KiB);
      await flow.write();
      const fallbacks = watchEvents(context, pair.engine, 'fallback');
      fabric.linkDown(second);
      for (let round = 0; round < 40; round++) await flow.write();
      assert.equal(flow.remote.transport, 'tcp');
      assert.ok(fallbacks.length > 0 && fallbacks.length < 10, `there were ${fallbacks.length} events`);
    });

    for (const errno of ['EIO', 'EINVAL', 'EFAULT'] as const) {
      test(`of the ${side} with ${errno} is not asked for each call, and the transport is given as tcp`, async () => {
        await using pair = await Pair.start(overLinks('sim', 1, 'tcp'));
        fabric.failCall('reg_mr', { errno, device: first, times: Infinity });
        const before = triesOn(first);
        const flow = await pair.flow(64 * KiB);
        for (let round = 0; round < 20; round++) {
          await flow.write();
          await using grant = await flow.region.grant();
          await (await pair.peer.open(grant.token)).read(flow.local);
        }
        assert.equal(flow.remote.transport, 'tcp');
        assert.ok(triesOn(first) - before <= 10, `it was asked ${triesOn(first) - before} times`);
      });

      test(`of the ${side} with ${errno} fails a call that has only rdma, without waiting`, async () => {
        await using pair = await Pair.start(oneLink);
        const region = await pair.owner.allocate(64 * KiB);
        const local = await pair.engine.allocate(64 * KiB);
        await using grant = await region.grant({ ownKey: true });
        fabric.failCall('reg_mr', { errno, device: first, times: Infinity });
        const read = async () => (await pair.peer.open(grant.token)).read(local);
        await assert.rejects(read(), {
          code: errno === 'EIO' ? 'LIMIT_EXCEEDED' : 'UNSUPPORTED',
          message: new RegExp(`cannot register 65536 bytes with ${first}`),
        });
        fabric.heal();
        await read();
      });
    }

    test(`nothing is pinned for the ${side}'s port while it is down, and the port is used once it is up`, async () => {
      fabric.portDown(first);
      await using pair = await Pair.start(twoLinks);
      const flow = await pair.flow(FLOW_BYTES);
      await flow.write();
      assert.ok(fabric.counters().cards[first]!.largestRegistrationBytes < FLOW_BYTES);
      fabric.portUp(first);
      await waitUntil('the port carries the region', async () => (await flow.write(), pair.path('sim0').bytes > 0));
      assert.equal(fabric.counters().cards[first]!.largestRegistrationBytes, FLOW_BYTES);
    });
  }
});
