// C4. A holder that joins costs no hit.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { KiB, MiB } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster, keyCountOf, settle } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const keys = keysOf('key', 2000, KiB, 3 * KiB);

describe('a holder that joins', { concurrency: 2 }, () => {
  for (const replicas of [1, 2]) {
    test(`costs no hit, alone or with another, also of a client that lags, with ${replicas} replicas`, async () => {
      await using cluster = await Cluster.start({ replicas });
      await Promise.all([cluster.holder(), cluster.holder()]);
      const clients = await Promise.all([cluster.client({ isAlone: true }), cluster.client({ isAlone: true })]);
      const [current, lagging] = clients;
      await settle(current, 2);
      await current.put(keys);
      await lagging.lag();
      await Promise.all(clients.map((client, seed) => client.startLoad({ keys, seed, putShare: 0.3, batchSize: 64 })));
      const joiner = await cluster.holder();
      await settle(current, 3, replicas * keys.length);
      assert.ok((await keyCountOf(current, joiner)) > keys.length / 5);
      await Promise.all([cluster.holder(), cluster.holder()]);
      await settle(current, 5, replicas * keys.length);
      // With replicas, a put that races with the hand-over may leave a copy more.
      const copyCount = (await current.holders()).reduce((total, holder) => total + holder.keys, 0);
      assert.ok(copyCount <= (replicas === 1 ? 1 : 2.2) * keys.length, `there are ${copyCount} copies`);
      for (const client of clients) {
        await client.awaitLoad(200);
        const { misses, stored } = await client.endLoad();
        assert.deepEqual({ misses, stored }, { misses: 0, stored: 0 });
      }
      const fresh = keysOf('fresh', 100, KiB);
      assert.ok((await lagging.put(fresh)).every(Boolean));
      assert.deepEqual(await current.get([...keys, ...fresh]), []);
    });
  }

  test('a full cluster costs no hit, also if its share does not fit', async () => {
    await using cluster = await Cluster.start();
    await cluster.holder({ lendBytes: MiB });
    const client = await cluster.client();
    const all = keysOf('key', 256, 4 * KiB);
    await client.put(all);
    const joiner = await cluster.startEngine({ isAlone: true });
    await joiner.holdAt('before serving offer');
    await joiner.open({ lendBytes: MiB });
    await joiner.awaitHold();
    assert.deepEqual(await client.get(all), []);
    // These leave the joiner little room, and those of them that belong to the other holder evict there.
    await client.put(keysOf('fresh', 400, 4 * KiB));
    const misses = await client.get(all);
    assert.ok(misses.length < all.length);
    await joiner.release();
    await waitUntil('the joiner is full', async () => (await keyCountOf(client, joiner)) > 200);
    assert.deepEqual(await client.get(all), misses);
  });

  test('while values are on their way to an earlier joiner costs no hit', async () => {
    await using cluster = await Cluster.start();
    await cluster.holder();
    const client = await cluster.client();
    await client.put(keys);
    const first = await cluster.startEngine({ isAlone: true });
    await first.holdAt('after check');
    await first.open({ lendBytes: 16 * MiB });
    await first.awaitHold();
    await cluster.holder();
    await client.startLoad({ keys, batchSize: 200 });
    await client.awaitLoad(4000);
    await first.release('before offer');
    await first.awaitHold();
    await client.awaitLoad(8000);
    await first.release();
    await settle(client, 3, keys.length);
    assert.equal((await client.endLoad()).misses, 0);
  });

  test('while another is leaving costs no hit', async () => {
    await using cluster = await Cluster.start();
    const [leaver] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder()]);
    const client = await cluster.client();
    await settle(client, 2);
    await client.put(keys);
    await leaver.holdAt('before offer');
    const closed = leaver.closeCache({ timeoutMs: 60_000 });
    await leaver.awaitHold();
    await cluster.holder();
    await client.startLoad({ keys, batchSize: 200 });
    await client.awaitLoad(8000);
    await leaver.release();
    await closed;
    await settle(client, 2, keys.length);
    assert.equal((await client.endLoad()).misses, 0);
  });
});
