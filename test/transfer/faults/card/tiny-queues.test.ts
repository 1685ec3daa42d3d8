import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { describeCard, failedRequests, twoLinks } from './card.js';
import { Pair } from './pair.js';

const SEND_DEPTH = 4;
const COUNT = 2048;

describeCard('queues that hold four requests', { maxSendDepth: SEND_DEPTH, maxInlineBytes: 32 }, ({ fabric, test }) => {
  for (const method of ['writePages', 'readPages'] as const) {
    test(`one ${method} of thousands of pages waits its turn`, async () => {
      await using pair = await Pair.start(twoLinks);
      await (await pair.flow(COUNT * 48)).movePages(method, COUNT);
      const { sim0, sim2 } = fabric.counters().devices;
      assert.ok(sim0!.postCalls + sim2!.postCalls >= COUNT / SEND_DEPTH);
      assert.equal(failedRequests(fabric), 0);
    });
  }

  test('thousands of calls at once all land, while queue pairs break under them', async () => {
    await using pair = await Pair.start(twoLinks);
    const flow = await pair.flow(COUNT * 16);
    const bytes = flow.refill();
    fabric.failRequest({ share: 0.01, times: 4, lands: 'part' });
    await Promise.all(
      Array.from({ length: COUNT }, (_, index) =>
        flow.remote.write(flow.local, { localOffset: 16 * index, remoteOffset: 16 * index, length: 16 }),
      ),
    );
    assertBytes(flow.memory, bytes);
    assert.equal(fabric.counters().faultsInjected, 4);
  });

  test('calls wait behind full queues of a slow network', async () => {
    await using pair = await Pair.start(twoLinks);
    const flows = await Promise.all(Array.from({ length: 16 }, () => pair.flow(16 * KiB)));
    for (const device of ['sim0', 'sim2']) fabric.delay(device, 2);
    await Promise.all(flows.map((flow, index) => flow.movePages(index % 2 === 0 ? 'readPages' : 'writePages', 16)));
    assert.equal(failedRequests(fabric), 0);
  });
});
