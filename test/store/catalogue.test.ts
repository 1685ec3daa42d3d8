import assert from 'node:assert/strict';
import { after, before, describe, test, type TestContext } from 'node:test';
import { assertBytes, pattern } from '../support/bytes.js';
import { needsService, serviceKinds, startMetadataServer, type MetadataServer } from '../support/metadata-servers.js';
import { waitUntil } from '../support/waiting.js';
import { spawnNode } from './node-process.js';
import { assertFiles, concurrently, folderWith, refuses, SHARD, small, startNode, startNodes } from './support.js';

const w = pattern(10 * SHARD, 1);

describe('the catalogue', concurrently, () => {
  for (const kind of serviceKinds) {
    describe(kind, { ...needsService(kind), ...concurrently }, () => {
      let server: MetadataServer;
      let clusterCount = 0;
      before(async () => (server = await startMetadataServer(kind)));
      after(() => server.stop());
      const newCluster = () => ({ metadata: { ...server.options, prefix: `cluster${clusterCount++}`, leaseMs: 2000 } });
      const startCluster = (context: TestContext, count: number) => startNodes(context, count, newCluster());

      test('a name is waited for, fetched, published again and withdrawn', async (context) => {
        const [publisher, reader] = await startCluster(context, 2);
        for (const name of ['model', 'a/0 *[模型]%2F', 'rpc_meta']) {
          await refuses(reader.store.fetch(name), 'CHECKPOINT_NOT_FOUND', /in the catalogue/);
          const waiting = reader.store.waitFor(name);
          const first = await publisher.store.publish(name, { w: Buffer.from('first') });
          assert.deepEqual(await waiting, first);
          await reader.store.fetch(name);
          await publisher.store.publish(name, { w });
          assertBytes((await reader.store.fetch(name)).buffers.get('w')!.view(), w);
          await Promise.all([publisher.store.withdraw(name), reader.store.dropReplica(name)]);
          await refuses(reader.store.fetch(name), 'CHECKPOINT_NOT_FOUND');
        }
      });

      test(kind === 'http' ? 'it cannot be listed' : 'it is listed by prefix', async (context) => {
        const [one, two, reader] = await startCluster(context, 3);
        if (kind === 'http') return refuses(reader.store.list(), 'UNSUPPORTED', /list/);
        for (const name of ['a', 'a/0', 'a*', 'ab', 'rpc_meta']) await one.store.publish(name, { w });
        const newer = await two.store.publish('ab', { w });
        await reader.store.fetch('a');
        const namesOf = async (prefix: string) => (await reader.store.list(prefix)).map(({ name }) => name);
        assert.deepEqual(await namesOf('a'), ['a', 'a*', 'a/0', 'ab']);
        assert.deepEqual(await Promise.all(['a/', 'a*', 'rpc_m'].map(namesOf)), [['a/0'], ['a*'], ['rpc_meta']]);
        await one.store.close();
        assert.deepEqual(await reader.store.list('ab'), [newer]);
        assert.deepEqual(await namesOf(''), ['a', 'ab']);
      });

      test('a new puller finds a seeder after the publisher is killed, and the dead disappear', async (context) => {
        const options = newCluster();
        const [seeder, reader] = await startNodes(context, 2, options);
        const publisher = spawnNode(context, { options, publish: folderWith({ w }) });
        await publisher.nextLine();
        await seeder.store.pull('model', folderWith());
        await publisher.kill();
        const folder = folderWith();
        const { holders } = await reader.store.pull('model', folder, { share: false });
        assertFiles(folder, { w });
        assert.deepEqual(holders, [{ address: seeder.address, movedBytes: w.length }]);
        await seeder.store.dropReplica('model');
        // Nothing expires on that server.
        if (kind === 'http') return refuses(reader.store.fetch('model'), 'PEER_UNREACHABLE', /"model"/);
        await waitUntil('the name is gone', async () => (await reader.store.list()).length === 0);
      });

      // Places are shared in the same way on every service, and this takes many engines.
      if (kind !== 'redis') return;
      test('the last of more holders than there are places is still found', async (context) => {
        const [publisher, reader, ...seeders] = await startCluster(context, 10);
        await publisher.store.publish('model', { w }, small);
        for (const { store } of seeders) await store.fetch('model');
        const last = seeders.pop()!;
        await Promise.all([publisher, ...seeders].map(({ engine }) => engine.close()));
        await reader.store.waitFor('model', { timeoutMs: 15_000 });
        assert.deepEqual((await reader.store.fetch('model')).holders, [
          { address: last.address, movedBytes: w.length },
        ]);
      });
    });
  }
});

test('a version from a host whose clock is behind is still the latest', async (context) => {
  await using server = await startMetadataServer('http');
  const [ahead, behind, reader] = await startNodes(context, 3, { metadata: server.options });
  const tomorrowMs = Date.now() + 86_400_000;
  const clock = context.mock.method(Date, 'now', () => tomorrowMs);
  await ahead.store.publish('model', { w: Buffer.from('first') });
  clock.mock.restore();
  const { version } = await behind.store.publish('model', { w });
  assert.equal((await reader.store.fetch('model')).version, version);
  await Promise.all([ahead, behind, reader].map(({ engine }) => engine.close()));
});

test('while the service is down `from` works, and listings return with it', needsService('redis'), async (context) => {
  await using server = await startMetadataServer('redis');
  const options = { metadata: { ...server.options, leaseMs: 500 } };
  const [publisher, reader] = [await startNode(context, options), await startNode(context, options)];
  await server.stop();
  const checkpoint = await publisher.store.publish('model', { w });
  assertBytes((await reader.store.fetch('model', publisher.here)).buffers.get('w')!.view(), w);
  await server.start();
  assert.deepEqual(await reader.store.waitFor('model', { timeoutMs: 15_000 }), checkpoint);
});
