import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertNoMisuse, installFabric, needsSimulation } from '../support/simulation.js';
import { waitUntil } from '../support/waiting.js';
import { roundTrip } from './round-trip.js';
import { refuses, startNode } from './support.js';

for (const transport of ['shm', 'tcp'] as const) {
  const options = { transports: [transport], secret: 'open sesame, open sesame' };
  test(`checkpoints cross ${transport}, with a secret`, (context) => roundTrip(context, options, options));
}

test('without the secret nothing is listed or fetched, and a wait ends', async (context) => {
  const publisher = await startNode(context, { secret: 'open sesame, open sesame' });
  await publisher.store.publish('model', { w: Buffer.from('private') });
  for (const secret of [undefined, 'open barley, open barley']) {
    const { store } = await startNode(context, { secret });
    await refuses(store.list('', publisher.here), 'ACCESS_DENIED');
    await refuses(store.fetch('model', publisher.here), 'ACCESS_DENIED');
    await refuses(store.waitFor('model', publisher.here), 'ACCESS_DENIED');
  }
});

describe('the simulated card', needsSimulation, () => {
  const fabric = installFabric();

  test('checkpoints cross it', async (context) => {
    await roundTrip(context, { transports: ['rdma'], devices: ['sim0'] }, { transports: ['rdma'], devices: ['sim1'] });
    assert.ok(fabric.counters().devices.sim0!.bytesRead > 4 * 300 * 1024);
    assertNoMisuse(fabric);
  });

  test('no memory stays locked', () => waitUntil('the cards are free', () => fabric.counters().memoryRegions === 0));
});
