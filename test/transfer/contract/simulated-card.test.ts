import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { HostProcess } from '../../support/host-process.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { waitUntil } from '../../support/waiting.js';
import { engineContract } from './suite.js';

describe('the simulated card', needsSimulation, () => {
  const fabric = installFabric();
  const host = new HostProcess();
  after(() => host.close());

  engineContract({
    host,
    transport: 'rdma',
    initiator: { transports: ['rdma'], devices: ['sim0', 'sim2'] },
    owner: { transports: ['rdma'], devices: ['sim1', 'sim3'] },
  });

  test('both cards carried reads and writes, with no misuse of the verbs', () => {
    const { sim0, sim2 } = fabric.counters().devices;
    for (const card of [sim0!, sim2!]) assert.ok(card.bytesRead > 2 ** 20 && card.bytesWritten > 2 ** 20);
    assertNoMisuse(fabric);
  });

  test('closed engines hold no queue pair and no locked memory', () =>
    waitUntil('the cards are free', () => {
      const { queuePairs, memoryRegions } = fabric.counters();
      return queuePairs === 0 && memoryRegions === 0;
    }));
});
