import assert from 'node:assert/strict';
import { describeCard, oneLink } from './card.js';
import { Pair } from './pair.js';

/** With the read that follows writes, this is the longest chain. */
const PAGE_COUNT = 127;

describeCard('a refused post', {}, ({ fabric, test }) => {
  for (const [method, chainLength] of [
    ['writePages', PAGE_COUNT + 1],
    ['readPages', PAGE_COUNT],
  ] as const) {
    test(`at every position in the chain of ${method} loses no page`, async () => {
      await using pair = await Pair.start(oneLink);
      const flow = await pair.flow(PAGE_COUNT * 256);
      for (let position = 0; position < chainLength; position++) {
        fabric.failCall('post_send', { position, errno: 'ENOMEM' });
        await flow.movePages(method, PAGE_COUNT);
      }
      assert.equal(fabric.counters().faultsInjected, chainLength);
    });
  }

  test('in each chain of a long call, with the earlier ones still on their way, loses no page', async () => {
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(5 * PAGE_COUNT * 64);
    fabric.delay('sim0', 2);
    for (let nth = 1; nth <= 5; nth++) {
      fabric.failCall('post_send', { nth, position: 50 });
      await flow.movePages('writePages', 5 * PAGE_COUNT);
      assert.equal(fabric.counters().faultsInjected, nth);
    }
  });
});
