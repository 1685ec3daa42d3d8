import assert from 'node:assert/strict';
import { KiB, MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, oneLink, twoLinks } from './card.js';
import { Load } from './load.js';
import { networkOf } from './network.js';
import { overLinks, Pair } from './pair.js';
import { allLinksFailAndReturn, BACKLOG_BYTES, oneLinkFailsAndReturns } from './scenarios.js';

describeCard('paths that break', {}, ({ fabric, test }) => {
  const network = networkOf(fabric);

  test('one of two links goes down under load, and traffic returns to it', (context) =>
    oneLinkFailsAndReturns(network, context));

  test('with every link down the load goes over tcp, which is reported, and then returns', (context) =>
    allLinksFailAndReturn(network, context));

  for (const [side, device] of [
    ['initiator', 'sim0'],
    ['owner', 'sim1'],
  ] as const) {
    test(`a fatal event on the ${side}'s only queue pair replaces it`, async () => {
      await using pair = await Pair.start(oneLink);
      await using load = await Load.start(pair, 64 * KiB);
      for (let round = 1; round <= 3; round++) {
        assert.ok(fabric.queuePairFatal({ device }) > 0);
        await load.until('the queue pair breaks', () => pair.path('sim0').errors >= round);
        await load.goesOn();
      }
      await load.until('the broken queue pairs are destroyed', () => fabric.counters().queuePairs === 2);
    });

    test(`calls wait while the ${side}'s only port is down`, async () => {
      await using pair = await Pair.start(oneLink);
      await using load = await Load.start(pair, 64 * KiB);
      fabric.portDown(device);
      await load.until('the path is down', () => !pair.path('sim0').up);
      fabric.portUp(device);
      await load.goesOn();
    });

    test(`the ${side} loses one of two devices, and old and new regions use the other`, async () => {
      await using pair = await Pair.start(twoLinks);
      await using load = await Load.start(pair, BACKLOG_BYTES);
      await load.crosses('sim0');
      fabric.deviceFatal(device);
      await load.until('the path is down', () => !pair.path('sim0').up);
      await load.goesOn();
      await (await pair.flow(MiB)).write();
    });

    test(`the ${side} loses its only device, and the load goes over tcp`, async () => {
      await using pair = await Pair.start(overLinks('sim', 1, 'tcp'));
      await using load = await Load.start(pair, 64 * KiB);
      fabric.deviceFatal(device);
      await load.crosses('tcp');
      await (await pair.flow(64 * KiB)).write();
      assert.equal(pair.peer.transport, 'tcp');
    });
  }

  test('queue pairs that broke while idle do not fail the next call', async () => {
    await using pair = await Pair.start(twoLinks);
    const flow = await pair.flow(64 * KiB);
    assert.equal(fabric.queuePairFatal(), 4);
    await waitUntil('the events arrive', () => !pair.path('sim0').up && !pair.path('sim2').up);
    await flow.write();
  });

  test('with every link down and no tcp, a call times out naming the port, and works afterwards', async () => {
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(64 * KiB);
    fabric.linkDown('sim0');
    await assert.rejects(flow.write({ timeoutMs: 500 }), { code: 'TIMEOUT', message: /sim0:1/ });
    fabric.linkUp('sim0');
    await flow.write();
  });

  for (const [slow, fast] of [
    ['sim0', 'sim2'],
    ['sim2', 'sim0'],
  ] as const) {
    test(`${slow} gets less of the work while it is slow`, async () => {
      await using pair = await Pair.start(twoLinks);
      const { local, remote } = await pair.flow(32 * MiB);
      fabric.slowPort(slow, 4 * MiB);
      await waitUntil('the slow port has had a turn', async () => {
        await remote.write(local);
        return pair.path(slow).bytes > 64 * KiB;
      });
      const [slowBytes, fastBytes] = [pair.path(slow).bytes, pair.path(fast).bytes];
      assert.ok(slowBytes < fastBytes / 2, `${slow} carried ${slowBytes} bytes, and ${fast} ${fastBytes}`);
    });
  }
});
