import assert from 'node:assert/strict';
import { MiB } from '../../../support/bytes.js';
import { describeCard, failedRequests, oneLink } from './card.js';
import { networkOf } from './network.js';
import { Pair } from './pair.js';
import { allLinksFailAndReturn, oneLinkFailsAndReturns } from './scenarios.js';

describeCard('InfiniBand', { linkLayer: 'infiniband' }, ({ fabric, test }) => {
  test('ports with unequal MTUs connect at the first try', async () => {
    fabric.setMtu('sim1', 2048);
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(MiB);
    await flow.write();
    await flow.read();
    assert.equal(failedRequests(fabric), 0);
  });

  test('an error at connect names LIDs, not GIDs', async () => {
    fabric.failCall('modify_qp', { device: 'sim1', nth: 2, times: Infinity, errno: 'EINVAL' });
    await assert.rejects(Pair.start(oneLink), { code: 'PEER_UNREACHABLE', message: /RTR from LID \d+ to \d+/ });
  });

  test('one of two links goes down under load, and traffic returns to it', (context) =>
    oneLinkFailsAndReturns(networkOf(fabric), context));

  test('with every link down the load goes over tcp, and then returns', (context) =>
    allLinksFailAndReturn(networkOf(fabric), context));
});
