// C3. A holder that is dead or stopped is a quick miss, and with replicas none.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Placement, PLACEMENT_SEED } from '#src/cache/cluster/placement.js';
import { KeyList } from '#src/cache/keys.js';
import { shm, tcp } from '../../transfer/faults/process/support/cases.js';
import { KiB, MiB } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { awaitStop, Cluster, keyCountOf, resume, settle, SHORT_LEASE_MS, stop } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const keys = keysOf('key', 300, 4 * KiB);

describe('a lost holder', { concurrency: 3 }, () => {
  for (const { transport, owner } of [shm, tcp]) {
    test(`costs only its own keys, long before its lease ends, on ${transport}`, async () => {
      await using cluster = await Cluster.start({ engine: owner });
      const [victim] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder(), cluster.holder()]);
      const client = await cluster.client();
      await settle(client, 3);
      await client.put(keys);
      const share = await keyCountOf(client, victim);
      await stop(victim);
      const lost = await client.get(keys);
      assert.equal(lost.length, share);
      const fresh = keysOf('fresh', 60, KiB);
      assert.ok((await client.put(fresh)).every(Boolean));
      assert.deepEqual(await client.get([...keys, ...fresh]), lost);
      resume(victim);
      await settle(client, 3);
      await waitUntil('all are hits again', async () => (await client.get([...keys, ...fresh])).length === 0);

      const others = keys.filter((key) => !lost.includes(key));
      await victim.signalAt('before serving lookup', 'SIGSTOP');
      let isWaiting = true;
      const waiting = client.get(lost).finally(() => (isWaiting = false));
      await awaitStop(victim);
      assert.deepEqual(await client.get(others.slice(0, 20)), []);
      assert.ok(isWaiting, 'a get of other keys has waited for the stopped holder');
      assert.deepEqual(await waiting, lost);
      await victim.process.kill();
      assert.deepEqual(await (await cluster.client()).get(keys), lost);
    });

    test(`is no miss with replicas, at whichever step it is stopped, on ${transport}`, async () => {
      await using cluster = await Cluster.start({ engine: owner, replicas: 2 });
      const [victim] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder(), cluster.holder()]);
      const client = await cluster.client();
      for (const step of ['before serving lookup', 'before serving offer', 'after read', 'before offer'] as const) {
        await settle(client, 3);
        const some = keysOf(step, 100, KiB);
        await client.put(keys);
        await victim.signalAt(step, 'SIGSTOP');
        await client.put(some);
        await awaitStop(victim);
        assert.deepEqual(await client.get([...keys, ...some]), [], step);
        resume(victim);
        await settle(client, 3);
        assert.deepEqual(await client.get([...keys, ...some]), [], step);
      }
    });
  }

  for (const replicas of [1, 2]) {
    test(`hides no value that was too large for it, with ${replicas} replicas`, async () => {
      await using cluster = await Cluster.start({ replicas });
      const lendBytes = 500 * KiB;
      const [client, large, ...small] = await Promise.all([
        cluster.client({ isAlone: true }),
        cluster.holder({ lendBytes: 2 * MiB, isAlone: true }),
        ...[true, true, false, false].map((isAlone) => cluster.holder({ lendBytes, isAlone })),
      ]);
      await settle(client, 5);
      const placement = new Placement((await client.holders()).map((each) => ({ ...each, engineId: '', host: '' })));
      // The two that share a process have the pointers, and the large holder is the last to be asked.
      const order = [...small.toReversed(), large].map(({ address }) => address).join();
      const orderOf = (key: string): string[] =>
        placement.rank(KeyList.of([key]).hash(0, PLACEMENT_SEED), 5).map(({ address }) => address);
      const candidates = keysOf('large', 20_000, 512 * KiB);
      const hidden = candidates.filter((key) => orderOf(key).join() === order).slice(0, 3);
      // One that goes straight to the large holder must not be taken for another of the batch.
      const chosen = [...hidden, candidates.find((key) => orderOf(key)[0] === large.address)!];
      assert.deepEqual(await client.put(chosen), [true, true, true, true]);
      await small.at(-1)!.process.kill();
      assert.deepEqual(await client.get(chosen), []);
      assert.deepEqual(await client.get(chosen), []);
      assert.deepEqual(await client.put(chosen), [false, false, false, false]);
    });
  }

  test('is no miss for a reader that asks one holder, if the writer made replicas', async () => {
    await using cluster = await Cluster.start({ replicas: 2 });
    const [victim, reader, writer] = await Promise.all([
      cluster.holder({ host: 'a', isAlone: true }),
      cluster.startEngine(),
      cluster.client(),
      cluster.holder({ host: 'a', lendBytes: 32 * MiB }),
      cluster.holder({ host: 'b', lendBytes: 24 * MiB }),
    ]);
    await reader.open({ replicas: 1 });
    await settle(writer, 3);
    await writer.put(keys);
    await settle(reader, 3, 2 * keys.length);
    await victim.process.kill();
    assert.deepEqual(await reader.get(keys), []);
    assert.deepEqual(await reader.get(keys), []);
  });

  test('takes no value with its whole host, and the replicas are made anew', async () => {
    await using cluster = await Cluster.start({ replicas: 2, leaseMs: SHORT_LEASE_MS });
    const hosts = ['a', 'a', 'b', 'c'];
    const holders = await Promise.all(hosts.map((host) => cluster.holder({ host, isAlone: host !== 'c' })));
    const client = await cluster.client();
    await settle(client, 4);
    await client.put(keys);
    await settle(client, 4, 2 * keys.length);
    await Promise.all(holders.slice(0, 2).map(({ process }) => process.kill()));
    assert.deepEqual(await client.get(keys), []);
    await settle(client, 2, 2 * keys.length);
    await holders[2]!.process.kill();
    assert.deepEqual(await client.get(keys), []);
  });
});
