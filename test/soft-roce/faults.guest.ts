import assert from 'node:assert/strict';
import { afterEach, test } from 'node:test';
import { addon } from '#src/core/addon.js';
import {
  lowerLockedLimit,
  unlockableRegionIsAnError,
  unlockableRegionUsesTcp,
} from '../transfer/faults/card/locked-memory.js';
import { overLinks, Pair } from '../transfer/faults/card/pair.js';
import * as scenarios from '../transfer/faults/card/scenarios.js';
import { grantFencesStoppedSender } from '../transfer/faults/process/support/grant-fence.js';
import { KiB } from '../support/bytes.js';
import type { Guest } from '../support/guest-main.js';
import { restoreNetwork, setState } from '../support/guest-network.js';

const network: scenarios.Network = {
  prefix: 'rxe',
  setLink: (link, state) => setState(link === 0 ? 'v1' : 'v3', state),
};

export default function ({ host }: Guest): void {
  afterEach(restoreNetwork);

  test('no write lands in a region that was closed under load', () => scenarios.regionClosesUnderLoad(network));

  test('a name moves under load, and each read sees one region', () => scenarios.nameMovesUnderLoad(network));

  test('no write of a peer lands after it was closed under load', () => scenarios.closingThePeerFences(network));

  for (const ownKey of [false, true]) {
    test(`a grant fences a sender that is stopped, with ownKey ${ownKey}`, () =>
      grantFencesStoppedSender({ transport: 'rdma', ...overLinks('rxe', 2) }, { ownKey, rounds: 2 }, host));
  }

  test('a stopped target still serves, and only what needs its event loop times out', () =>
    scenarios.stoppedTargetServes(network, host));

  test('a region past the limit on locked memory is an error that states the limit', (context) => {
    lowerLockedLimit(context, host.pid);
    return unlockableRegionIsAnError({ host, transport: 'rdma', ...overLinks('rxe', 1) });
  });

  test('a region past the limit on locked memory goes over tcp, where that is allowed', (context) => {
    lowerLockedLimit(context, host.pid);
    return unlockableRegionUsesTcp({ host, transport: 'rdma', ...overLinks('rxe', 1, 'tcp') }, context);
  });

  test('a region above the largest registration is read and written across its seams', async (context) => {
    // Soft-RoCE states no limit, so the engines are told of one.
    const queryDevice = addon.queryDevice.bind(addon);
    context.mock.method(addon, 'queryDevice', (device: Parameters<typeof queryDevice>[0]) => ({
      ...queryDevice(device),
      maxRegionBytes: 256 * KiB,
    }));
    const registering = context.mock.method(addon, 'describeRegistration');
    await using pair = await Pair.start(overLinks('rxe', 2));
    const flow = await pair.flow(3 * 257 * KiB);
    await flow.write();
    await flow.read();
    await flow.movePages('writePages', 257);
    await flow.movePages('readPages', 257);
    assert.ok(registering.mock.calls.some(({ result }) => result?.remoteKeys.length === 4));
  });

  test('one of two links goes down under load, and traffic returns to it', (context) =>
    scenarios.oneLinkFailsAndReturns(network, context));

  test('with every link down the load goes over tcp, which is reported, and then returns', (context) =>
    scenarios.allLinksFailAndReturn(network, context));
}
