import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { HostProcess } from '../../../support/host-process.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, twoLinks } from './card.js';
import { networkOf } from './network.js';
import { Pair } from './pair.js';
import { closingThePeerFences, nameMovesUnderLoad, regionClosesUnderLoad, stoppedTargetServes } from './scenarios.js';

describeCard('closing and moving', {}, ({ fabric, test }) => {
  const network = networkOf(fabric);

  for (const [title, scenario] of [
    ['no write lands in a region that was closed under load', regionClosesUnderLoad],
    ['a name moves under load, and each read sees one region', nameMovesUnderLoad],
    ['no write of a peer lands after it was closed under load', closingThePeerFences],
  ] as const) {
    test(title, () => {
      // So that requests are on their way at every moment.
      for (const device of ['sim0', 'sim2']) fabric.delay(device, 3);
      return scenario(network);
    });
  }

  for (const closed of ['region', 'peer', 'engine'] as const) {
    test(`a write that is still in the network does not land after the owner closes the ${closed}`, async () => {
      await using pair = await Pair.start(twoLinks);
      const flow = await pair.flow(64 * KiB);
      const earlier = await flow.write();
      const sender = await pair.owner.connect(pair.engine.address);
      for (const device of ['sim0', 'sim2']) fabric.blackHole(device);
      const postCount = () => Object.values(fabric.counters().devices).reduce((sum, card) => sum + card.postCalls, 0);
      const earlierPostCount = postCount();
      const code = closed === 'region' ? 'REGION_GONE' : 'PEER_UNREACHABLE';
      const rejection = assert.rejects(flow.write(), { code });
      await waitUntil('the write is posted', () => postCount() > earlierPostCount);

      await { region: flow.region, peer: sender, engine: pair.owner }[closed].close();
      fabric.heal();
      await rejection;
      assertBytes(flow.memory, earlier);
    });
  }

  test('grants on one region register no memory after the first', async () => {
    await using pair = await Pair.start(twoLinks);
    const region = await pair.owner.allocate(128 * KiB);
    const local = await pair.engine.allocate(4 * KiB);
    async function writeUnderGrant(page: number): Promise<void> {
      const offset = page * 4 * KiB;
      const grant = await region.grant({ access: 'read-write', offset, length: 4 * KiB });
      const remote = await pair.peer.open(grant.token);
      local.view().fill(page + 1);
      await remote.write(local);
      await grant.close();
      assertBytes(region.view(offset, 4 * KiB), local.view());
    }
    await writeUnderGrant(0);
    const { memoryRegions } = fabric.counters();
    fabric.failCall('reg_mr', { times: Infinity });
    for (let page = 1; page < 32; page++) await writeUnderGrant(page);
    assert.equal(fabric.counters().faultsInjected, 0);
    assert.equal(fabric.counters().memoryRegions, memoryRegions);

    // This shows that the card would have told of a registration.
    await region.expose({ name: 'exposed' });
    assert.ok(fabric.counters().faultsInjected > 0);
  });

  test('a stopped target still serves, and only what needs its event loop times out', async () => {
    await using host = new HostProcess();
    await stoppedTargetServes(network, host);
  });
});
