import assert from 'node:assert/strict';
import { Engine } from 'farlane';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { assertReaches } from '../../../support/exchange.js';
import { describeCard, oneLink, twoLinks } from './card.js';
import { watchEvents } from './events.js';
import { Load } from './load.js';
import { Pair } from './pair.js';

describeCard('a black hole, which gives no completion and no event', {}, ({ fabric, test }) => {
  test('on one of two links is given up, and its calls finish on the other', async (context) => {
    // The engine counts a stall in the ticks of an interval, so this makes its 10 s pass in 2.5.
    const realInterval = setInterval;
    context.mock.method(globalThis, 'setInterval', (tick: () => void, periodMs: number) =>
      realInterval(tick, periodMs / 4),
    );
    await using pair = await Pair.start(twoLinks);
    const failovers = watchEvents(context, pair.engine, 'failover');
    // This lasts until the engine gives up, and would keep a core busy all that time.
    for (const device of ['sim0', 'sim2']) fabric.delay(device, 20);
    await using load = await Load.start(pair, 64 * KiB);
    fabric.blackHole('sim0');
    await load.until('the path is given up', () => failovers.length > 0);
    assert.match(failovers[0]!.reason, /sim1:1 has not answered sim0:1/);
    await load.goesOn();
    fabric.blackHole('sim0', false);
    await load.crosses('sim0');
  });

  test('a read that timed out in it never touches the local memory again', async () => {
    await using pair = await Pair.start(oneLink);
    const [flow, next] = [await pair.flow(64 * KiB), await pair.flow(64 * KiB)];
    await flow.read();
    fabric.blackHole('sim0');
    await assert.rejects(flow.remote.read(flow.local, { timeoutMs: 100 }), withCode('TIMEOUT'));
    const reused = flow.refill();
    fabric.heal();
    await next.read();
    assertBytes(flow.local.view(), reused);
  });

  test('a write that was aborted in it never sends what the local memory holds later', async () => {
    await using pair = await Pair.start(oneLink);
    const [flow, next] = [await pair.flow(64 * KiB), await pair.flow(64 * KiB)];
    const earlier = await flow.write();
    fabric.blackHole('sim0');
    await assert.rejects(flow.remote.write(flow.local, { signal: AbortSignal.timeout(100) }), { name: 'TimeoutError' });
    flow.refill();
    fabric.heal();
    await next.write();
    assertBytes(flow.memory, earlier);
  });

  test('an engine closes with calls in it', async () => {
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(64 * KiB);
    await flow.write();
    fabric.blackHole('sim0');
    await Promise.all([assert.rejects(flow.read(), withCode('CLOSED')), pair.engine.close({ timeoutMs: 100 })]);
  });

  test('connect times out in it, and works afterwards', async () => {
    await using owner = await Engine.start(oneLink.owner);
    await using engine = await Engine.start(oneLink.initiator);
    fabric.blackHole('sim0');
    await assert.rejects(engine.connect(owner.address, { timeoutMs: 200 }), withCode('TIMEOUT'));
    fabric.heal();
    assert.equal(await assertReaches(await engine.connect(owner.address), owner), 'rdma');
  });
});
