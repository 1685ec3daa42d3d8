import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertNoMisuse, installFabric, needsSimulation } from '../support/simulation.js';
import { waitUntil } from '../support/waiting.js';
import { testRoundTrips } from './round-trip.js';

for (const transport of ['shm', 'tcp'] as const) {
  const options = { transports: [transport], secret: 'open sesame, open sesame' };
  testRoundTrips(options, options);
}

describe('the simulated card', needsSimulation, () => {
  const fabric = installFabric();
  testRoundTrips({ transports: ['rdma'], devices: ['sim0'] }, { transports: ['rdma'], devices: ['sim1'] });

  test('the values have crossed it both ways, and no memory stays locked', async () => {
    for (const name of ['sim0', 'sim1']) assert.ok(fabric.counters().devices[name]!.bytesRead > 2 ** 20, name);
    assertNoMisuse(fabric);
    await waitUntil('the cards are free', () => fabric.counters().memoryRegions === 0);
  });
});
