// C4. A holder that closes hands its values on, as far as room and its deadline allow.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { shm, tcp } from '../../transfer/faults/process/support/cases.js';
import { KiB, MiB } from '../../support/bytes.js';
import { runProgram } from '../../support/programs.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster, keyCountOf, resume, settle, stop } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const keys = keysOf('key', 2000, KiB, 3 * KiB);

describe('a holder that closes', { concurrency: 3 }, () => {
  for (const [{ transport, owner }, replicas] of [
    [shm, 1],
    [tcp, 1],
    [tcp, 2],
  ] as const) {
    test(`costs no hit under load, alone or with another, on ${transport} with ${replicas} replicas`, async () => {
      await using cluster = await Cluster.start({ engine: owner, replicas });
      const [first, second, third] = await Promise.all(
        [1, 2, 3, 4, 5].map((n) => cluster.holder({ isAlone: n === 2 })),
      );
      const [current, lagging] = await Promise.all([cluster.client({ isAlone: true }), cluster.client()]);
      await settle(current, 5);
      await current.put(keys);
      await lagging.lag();
      await Promise.all(
        [current, lagging].map((client, seed) => client.startLoad({ keys, seed, putShare: 0.3, batchSize: 64 })),
      );
      const fresh = keysOf('fresh', 200, KiB);
      const putFresh = async (): Promise<void> => {
        for (let at = 0; at < fresh.length; at += 10)
          assert.ok((await current.put(fresh.slice(at, at + 10))).every(Boolean));
      };
      // On a busy machine the default of 5 s cuts the hand-over short.
      const patient = { timeoutMs: 60_000 };
      const progress = (await first!.closeCache(patient))!;
      assert.ok(progress.keys > 0);
      assert.equal(progress.keys, progress.totalKeys);
      await Promise.all([second!.closeEngine(patient), third!.closeCache(patient), putFresh()]);
      await settle(current, 2, replicas * (keys.length + fresh.length));
      for (const client of [current, lagging]) {
        await client.awaitLoad(200);
        const { misses, stored } = await client.endLoad();
        assert.deepEqual({ misses, stored }, { misses: 0, stored: 0 });
        assert.deepEqual(await client.get([...keys, ...fresh]), []);
      }
    });
  }

  test('hands on its hottest values where room is short, and evicts nothing', async () => {
    await using cluster = await Cluster.start();
    const [leaver] = await Promise.all([1, 2].map(() => cluster.holder({ lendBytes: MiB })));
    const client = await cluster.client();
    await settle(client, 2);
    const all = keysOf('key', 360, 4 * KiB);
    await client.put(all);
    const hot = all.slice(-40);
    await client.get(hot);
    const share = await keyCountOf(client, leaver!);
    const progress = (await leaver!.closeCache())!;
    assert.equal(progress.keys, 256 - (all.length - share));
    assert.deepEqual(await client.get(hot), []);
    assert.equal((await client.get(all)).length, all.length - 256);
  });

  test('ends at its deadline, and is off the list then', async () => {
    await using cluster = await Cluster.start();
    const [leaver, heir] = await Promise.all([cluster.holder(), cluster.holder({ isAlone: true })]);
    const client = await cluster.client();
    await settle(client, 2);
    await client.put(keys);
    const share = await keyCountOf(client, leaver);
    await heir.holdAt('before serving offer');
    assert.ok((await leaver.closeCache({ timeoutMs: 300 }))!.keys < share);
    await heir.release();
    await settle(client, 1);
    assert.equal((await client.get(keys)).length, keys.length - (await keyCountOf(client, heir)));
    assert.deepEqual(await leaver.holdings(), { regions: 0, grants: 0, labels: [], handlers: [] });
  });

  test('passes over an heir that is stopped, which gets its share later', async () => {
    await using cluster = await Cluster.start();
    const [leaver, stopped] = await Promise.all([
      cluster.holder(),
      cluster.holder({ isAlone: true }),
      cluster.holder(),
    ]);
    const client = await cluster.client();
    await settle(client, 3);
    await client.put(keys);
    const lostCount = await keyCountOf(client, stopped);
    await stop(stopped);
    await leaver.closeCache();
    assert.equal((await client.get(keys)).length, lostCount);
    resume(stopped);
    await settle(client, 2);
    await waitUntil('all are hits again', async () => (await client.get(keys)).length === 0);
  });

  test('leaves nothing on its engine, and neither does a client', async () => {
    await using cluster = await Cluster.start({ replicas: 2 });
    const members = await Promise.all([cluster.holder(), cluster.holder(), cluster.client()]);
    await settle(members[2], 2);
    for (const member of members) await member.put(keysOf(member.address, 50, KiB));
    const { regions, labels, handlers } = await members[0].holdings();
    assert.ok(regions > 0 && labels.length > 0 && handlers.length > 0);
    for (const member of members) {
      await member.closeCache();
      assert.deepEqual(await member.holdings(), { regions: 0, grants: 0, labels: [], handlers: [] });
    }
  });

  test('lets its process end, also while another holder is stopped and a third is dead', async () => {
    await using cluster = await Cluster.start();
    const [stopped, dead] = await Promise.all([true, true, false].map((isAlone) => cluster.holder({ isAlone })));
    await Promise.all([stop(stopped!), dead!.process.kill()]);
    const script = `
      import { Engine } from ${JSON.stringify(import.meta.resolve('farlane'))};
      import { Cache } from ${JSON.stringify(import.meta.resolve('farlane/cache'))};
      const engine = await Engine.start({ metadata: process.argv[1], listen: '127.0.0.1:0', transports: ['tcp'] });
      const cache = await Cache.open(engine, { lendBytes: 2 ** 24, replicas: 2 });
      for (let index = 0; index < 20; index++) await cache.put('key ' + index, Buffer.alloc(100));
      await engine.close();
      await new Promise((resolve) => setTimeout(resolve, 100));
      console.log(process.getActiveResourcesInfo().filter((kind) => kind !== 'PipeWrap').join());`;
    const { stdout } = await runProgram([process.execPath, '--input-type=module', '-e', script, cluster.url]);
    // The timer is the one that has just fired.
    assert.match(stdout.trim(), /^(Timeout)?$/);
  });
});
