// From a put, false means only that the key was there before.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { KiB } from '../../support/bytes.js';
import { Cluster, settle } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const [old, fresh] = [keysOf('old', 20, KiB), keysOf('fresh', 20, KiB)];

describe('a put whose answer is lost', { concurrency: true }, () => {
  for (const [holderCount, replicas] of [
    [1, 1],
    [1, 2],
    [3, 1],
    [3, 2],
  ] as const) {
    test(`tells its own values from older ones, with ${holderCount} holders and ${replicas} replicas`, async () => {
      await using cluster = await Cluster.start({ replicas });
      await Promise.all(Array.from({ length: holderCount }, () => cluster.holder()));
      const client = await cluster.client();
      await settle(client, holderCount);
      await client.put(old);
      await client.failAt('after put');
      const keys = [...old, ...fresh, ...fresh];
      const expected = keys.map((key, index) => !old.includes(key) && keys.indexOf(key) === index);
      assert.deepEqual(await client.put(keys), expected);
      assert.deepEqual(await client.get(keys), []);
    });
  }

  test('tells its own values from those that a holder has handed on', async () => {
    await using cluster = await Cluster.start();
    const [leaver] = await Promise.all([cluster.holder(), cluster.holder()]);
    const client = await cluster.client();
    await settle(client, 2);
    await client.put(old);
    await leaver.closeCache();
    await settle(client, 1, old.length);
    await client.failAt('after put');
    assert.deepEqual(await client.put([...old, ...fresh]), [...old.map(() => false), ...fresh.map(() => true)]);
  });

  test('since its holder is stopped gives true for the replicas that it finds', async () => {
    await using cluster = await Cluster.start({ replicas: 2 });
    const [victim] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder()]);
    const client = await cluster.client();
    await settle(client, 2);
    await client.put(old);
    await victim.signalAt('after serving put', 'SIGSTOP');
    assert.deepEqual(await client.put([...old, ...fresh]), [...old.map(() => false), ...fresh.map(() => true)]);
  });
});
