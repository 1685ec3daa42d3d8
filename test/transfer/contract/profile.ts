import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { MiB } from '../../support/bytes.js';
import type { EngineOptions } from '../../support/drivers.js';
import { HostProcess } from '../../support/host-process.js';
import type { CardModel } from '../../support/simulated-devices.js';
import type { Profile } from '../../support/simulated-profiles.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';
import type { Scale } from './contract.js';
import { engineContract } from './suite.js';

/** `simulated-card.test.ts` has the full sizes. */
const scale: Scale = { largeBytes: 4 * MiB, manyCount: 1000, propertyRuns: 10 };

/** Runs the contract between two hosts that have this kind of card. A file can do so once. */
export function contractOnProfile(profile: Profile, changes: CardModel = {}): void {
  const transport = profile === 'efa' ? 'tcp' : 'rdma';
  describe(`two hosts with two ${profile} cards each`, needsSimulation, () => {
    const fabric = installFabric({ ...changes, profile, hosts: 2, deviceCount: 2 });
    const host = new HostProcess({ env: fabric.envOf(1) });
    after(() => host.close());

    const options: EngineOptions = { transports: transport === 'tcp' ? ['rdma', 'tcp'] : ['rdma'] };
    engineContract({ host, transport, initiator: options, owner: options }, scale);

    if (transport === 'tcp') {
      test('nothing was registered in vain', () => assert.equal(fabric.counters().calls.reg_mr, 0));
    } else {
      test('both cards carried reads and writes', () => {
        const { sim0, sim1 } = fabric.counters().devices;
        for (const card of [sim0!, sim1!]) assert.ok(card.bytesRead > MiB && card.bytesWritten > MiB);
      });
    }

    test('the verbs were not misused, and closed engines hold nothing', async () => {
      assertNoMisuse(fabric);
      await waitUntil('the cards are free', () => {
        const { queuePairs, memoryRegions } = fabric.counters();
        return queuePairs === 0 && memoryRegions === 0;
      });
    });
  });
}
