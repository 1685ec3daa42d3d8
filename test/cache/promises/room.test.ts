// C2. A put makes its own room.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { shm, tcp } from '../../transfer/faults/process/support/cases.js';
import { KiB, MiB } from '../../support/bytes.js';
import { Cluster, settle } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

describe('a put', { concurrency: true }, () => {
  for (const { transport, owner } of [shm, tcp]) {
    test(`as large as the pool is not starved by small ones, on ${transport}`, async () => {
      await using cluster = await Cluster.start({ engine: owner });
      await cluster.holder({ lendBytes: MiB, isAlone: true });
      const [large, ...small] = await Promise.all([
        cluster.client({ isAlone: true }),
        cluster.client(),
        cluster.client(),
      ]);
      const keys = keysOf('small', 2000, 4 * KiB, 9000);
      await Promise.all(small.map((writer, seed) => writer.startLoad({ keys, seed, putShare: 0.9 })));
      for (const key of keysOf('large', 10, MiB)) {
        await small[0].awaitLoad(32);
        assert.deepEqual(await large.put([key]), [true]);
        await large.get([key]);
      }
      for (const writer of small) assert.ok((await writer.endLoad()).stored > 0);
    });
  }

  for (const replicas of [1, 2]) {
    test(`that fits only the larger holders is found, through joins and closes, with ${replicas} replicas`, async () => {
      await using cluster = await Cluster.start({ replicas });
      const startSmall = () => Promise.all([1, 2, 3, 4].map(() => cluster.holder({ lendBytes: 500 * KiB })));
      const first = await cluster.holder({ lendBytes: 8 * MiB });
      const small = await startSmall();
      const client = await cluster.client({ isAlone: true });
      await settle(client, 5);
      const keys = keysOf('large', 14, 512 * KiB);
      const assertAllThere = async (holderCount: number): Promise<void> => {
        assert.deepEqual(await client.get(keys), []);
        await settle(client, holderCount);
        assert.deepEqual(await client.get(keys), []);
        assert.ok(!(await client.put(keys)).includes(true));
      };
      assert.ok((await client.put(keys)).every(Boolean));
      await assertAllThere(5);
      await Promise.all([startSmall(), startSmall()]);
      await assertAllThere(13);
      for (const holder of small) await holder.closeCache();
      await assertAllThere(9);
      await cluster.holder({ lendBytes: 8 * MiB });
      await assertAllThere(10);
      await first.closeCache();
      await assertAllThere(9);
      await assert.rejects(client.put(keysOf('too large', 1, 8 * MiB + 1)), /can never fit/);
    });
  }

  test('fails, and names the holder, only once none can be reached', async () => {
    await using cluster = await Cluster.start();
    const holders = await Promise.all([1, 2].map(() => cluster.holder({ isAlone: true })));
    const client = await cluster.client();
    await holders[0]!.process.kill();
    const keys = keysOf('key', 64, KiB);
    assert.ok((await client.put(keys)).every(Boolean));
    assert.deepEqual(await client.get(keys), []);
    await holders[1]!.process.kill();
    await assert.rejects(client.put(keys), /no holder of the cache "kv" takes the value.*127\.0\.0\.1/);
  });
});
