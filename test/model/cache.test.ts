import assert from 'node:assert/strict';
import { test } from 'node:test';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { installFabric, needsSimulation } from '../support/simulation.js';
import { ModelKey } from './cache-model.js';
import { planCacheRounds } from './cache-plan.js';
import type { CacheWorld } from './cache-world.js';
import { requestedSeed } from './random.js';
import { simulateCache } from './simulate.js';

const seed = requestedSeed() ?? 1;
const fabric = SimulatedFabric.isBuilt ? installFabric() : undefined;

for (const transport of ['shm', 'tcp', 'rdma'] as const) {
  const options = transport === 'rdma' ? needsSimulation : {};

  test(`a crowded cache gives only what was put, through faults and changes, on ${transport}`, options, async () => {
    const totals = await simulateCache({ seed, transport, fabric, phase: 'crowded', roundCount: 15 });
    for (const count of ['hitsAfterRemoval', 'cancelled', 'evictions', 'faults', 'joins', 'closes'] as const) {
      assert.ok(totals[count] > 0, `no ${count}: ${JSON.stringify(totals)}`);
    }
  });

  test(`a roomy cache has no miss while holders join and close, on ${transport}`, options, async () => {
    const totals = await simulateCache({ seed, transport, fabric, phase: 'roomy', roundCount: 15 });
    assert.ok(totals.requiredHits > 0 && totals.joins > 0 && totals.closes > 0, JSON.stringify(totals));
  });
}

test('planted wrong values fail the simulation, which names its seed', async () => {
  const beforeRound = async ({ caches, keys }: CacheWorld) => {
    await caches[0]!.putMany(keys.map(({ name }) => ({ key: name, value: Buffer.alloc(8192) })));
  };
  await assert.rejects(
    simulateCache({ seed: 7, transport: 'shm', phase: 'roomy', beforeRound }),
    /nothing that was put under it[^]*FARLANE_SEED=7 /,
  );
});

test('the model lets a put outlive a removal only if it was under way then', () => {
  const key = new ModelKey('key', true);
  const check = (value: Buffer) => key.observe().checkHit('the hit', (expected) => expected.equals(value));
  const put = key.beginPut();
  key.beginRemoval()(true);
  put.end(true);
  assert.equal(key.observe().wasStoredThroughout(), false);
  check(put.value);
  key.beginRemoval()(false);
  check(put.value);
  key.beginRemoval()(true);
  assert.throws(() => check(put.value), /a removed value came back/);
});

test("a seed fixes the cache's schedule", () => {
  assert.deepEqual(planCacheRounds(5, 'rdma', 'crowded', 20), planCacheRounds(5, 'rdma', 'crowded', 20));
  assert.notDeepEqual(planCacheRounds(5, 'rdma', 'crowded', 20), planCacheRounds(6, 'rdma', 'crowded', 20));
});
