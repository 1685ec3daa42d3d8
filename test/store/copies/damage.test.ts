import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { assertBytes, pattern } from '../../support/bytes.js';
import { meddle, onLease, ration } from '../meddling.js';
import * as support from '../support.js';

const { assertFiles, changed, folderWith, refuses, regionOf, SHARD, small, startNodes } = support;
const w = pattern(30 * SHARD, 1);
const warnings = support.collectWarnings();

describe('damage', support.concurrently, () => {
  const mishaps: Record<string, [(path: string) => void, RegExp]> = {
    changed: [(path) => fs.writeFileSync(path, changed(w, 5)), /1 shard .* 5120 to 6144 of "w".* has changed since/],
    truncated: [(path) => fs.truncateSync(path, 28 * SHARD + 1), /2 shards .* "w" has become shorter/],
    deleted: [(path) => fs.rmSync(path), /30 shards .* no such file/],
  };
  for (const [mishap, [cause, message]] of Object.entries(mishaps)) {
    test(`a file that is ${mishap} under the publisher fails the pull, and both sides are told`, async (context) => {
      const [publisher, reader] = await startNodes(context, 2);
      const before = { w: Buffer.from('before') };
      const [source, target] = [folderWith({ w }), folderWith(before)];
      await publisher.store.publish(mishap, source, small);
      // The publisher keeps a file open for a moment, and would serve a deleted one.
      await support.untilClosed(join(source, 'w'));
      cause(join(source, 'w'));
      await refuses(reader.store.pull(mishap, target, publisher.here), 'SHARD_UNAVAILABLE', message);
      assertFiles(target, before, { mayHavePartials: true });
      assert.equal(warnings.filter((warning) => warning.includes(`"${mishap}"`)).length, 1);
    });
  }

  test('a file that could not be read for a while is served again', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const [source, target] = [folderWith({ w }), folderWith()];
    await publisher.store.publish('model', source, small);
    await support.untilClosed(join(source, 'w'));
    fs.renameSync(source, `${source}-away`);
    await refuses(reader.store.pull('model', target, publisher.here), 'SHARD_UNAVAILABLE');
    fs.renameSync(`${source}-away`, source);
    await reader.store.pull('model', target, publisher.here);
    assertFiles(target, { w });
  });

  test('a file that changes while it is hashed is not published', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const source = folderWith({ w });
    const onProgress = () => fs.appendFileSync(join(source, 'w'), 'more');
    await refuses(publisher.store.publish('model', source, { onProgress }), 'FILE_CHANGED', /w" changed while/);
    assert.deepEqual(await reader.store.list('', publisher.here), []);
  });

  test('a published region that is closed fails the fetch', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const region = await regionOf(publisher, w);
    await publisher.store.publish('model', { w: region }, small);
    const rationed = ration(publisher, 3);
    const refused = refuses(reader.store.fetch('model', publisher.here), 'SHARD_UNAVAILABLE', /27 shards .* is closed/);
    await rationed.spent();
    await region.close();
    rationed.lift();
    await refused;
  });

  test('two damaged holders make one good copy', async (context) => {
    const [publisher, seeder, reader] = await startNodes(context, 3);
    const region = await regionOf(publisher, w);
    await publisher.store.publish('model', { w: region }, small);
    const replica = await seeder.store.fetch('model', publisher.here);
    region.view(0, 15 * SHARD).fill(0);
    replica.buffers
      .get('w')!
      .view()
      .fill(0, 15 * SHARD);
    const { buffers, badShardCount } = await reader.store.fetch('model', publisher.here);
    assertBytes(buffers.get('w')!.view(), w);
    assert.ok(badShardCount > 0);
  });

  test('a shard that is spoilt on the way is fetched again from the same holder', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', { w }, small);
    let leaseCount = 0;
    onLease(publisher, ({ places }) => leaseCount++ === 0 && places[0]![2]++);
    const { buffers, badShardCount, movedBytes } = await reader.store.fetch('model', publisher.here);
    assert.deepEqual([badShardCount, movedBytes], [1, w.length]);
    assertBytes(buffers.get('w')!.view(), w);
  });

  test('a holder that gives only bad bytes, and denies it, is given up', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const region = await regionOf(publisher, w);
    await publisher.store.publish('model', { w: region }, small);
    region.view().fill(0);
    meddle(publisher, (type, _, answer) => (type === 'recheck' ? { losses: [] } : answer()));
    await refuses(reader.store.fetch('model', publisher.here), 'SHARD_UNAVAILABLE', /fail their check/);
  });

  test('a holder that leases what was not asked for is given up', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', { w }, small);
    onLease(publisher, ({ places }) => places.push([999, 0, 0]));
    await refuses(reader.store.fetch('model', publisher.here), 'SHARD_UNAVAILABLE', /not asked for/);
  });
});
