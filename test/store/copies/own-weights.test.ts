import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { pattern } from '../../support/bytes.js';
import { startMetadataServer } from '../../support/metadata-servers.js';
import { spawnNode } from '../node-process.js';
import * as support from '../support.js';

const { assertFiles, folderWith, RECORD, refuses, SHARD, small, startNode, startNodes, writeFiles } = support;
const filesOf = (seed: number): support.Files => ({ w: pattern(9 * SHARD, seed), config: Buffer.from('{}') });
const [first, second, third] = [filesOf(1), filesOf(2), filesOf(3)];
support.collectWarnings();

/** Dates the weights this many minutes from now. */
function dated(folder: string, minutes: number): string {
  const time = new Date(Date.now() + minutes * 60_000);
  fs.lutimesSync(join(folder, 'w'), time, time);
  fs.utimesSync(join(folder, 'w'), time, time);
  return folder;
}

/** `stale` has the first version. */
async function withStaleReplica(context: TestContext) {
  const [trainer, stale, restarted] = await startNodes(context, 3);
  const older = await trainer.store.publish('model', first, small);
  await stale.store.fetch('model', trainer.here);
  return { trainer, stale, restarted, older };
}

describe('a folder that was published', support.concurrently, () => {
  test('keeps its version after a restart, whatever the times of its files, unless the caller says so', async (context) => {
    const { trainer, stale, restarted } = await withStaleReplica(context);
    const folder = dated(folderWith(second), -5);
    const newer = await trainer.store.publish('model', folder);
    await trainer.engine.close();
    const { version, movedBytes } = await restarted.store.pull('model', folder, stale.here);
    assert.deepEqual([version, movedBytes], [newer.version, 0]);
    assertFiles(folder, second);
    for (const allowOlder of [true, false]) {
      await restarted.store.pull('model', folder, { ...stale.here, allowOlder });
      assertFiles(folder, first);
    }
  });

  test('keeps later changes, against an older version and against its own', async (context) => {
    const { trainer, stale, restarted, older } = await withStaleReplica(context);
    const [folder, replica] = [folderWith(second), await startNode(context)];
    const newer = await trainer.store.publish('model', folder);
    await replica.store.fetch('model', trainer.here);
    await restarted.store.pull('model', folder, { ...replica.here, share: false });
    writeFiles(folder, third);
    dated(folder, 5);
    const from = [trainer.address, replica.address];
    await refuses(trainer.store.pull('model', folder, { from }), 'FILE_CHANGED', /w" may be newer/);
    await trainer.engine.close();
    const both = new RegExp(`${newer.version}.*${older.version}`);
    await refuses(restarted.store.pull('model', folder, stale.here), 'CHECKPOINT_NOT_FOUND', both);
    await refuses(restarted.store.pull('model', folder, replica.here), 'FILE_CHANGED', /w" may be newer/);
    assertFiles(folder, third);
  });

  test('also while the catalogue still lists its killed publisher', async (context) => {
    await using server = await startMetadataServer('http');
    const [folder, options] = [folderWith(second), { metadata: server.options }];
    const trainer = spawnNode(context, { publish: folder, options });
    await trainer.nextLine();
    const [replica, restarted] = await startNodes(context, 2, options);
    await replica.store.fetch('model');
    await trainer.kill();
    writeFiles(folder, third);
    await refuses(restarted.store.pull('model', dated(folder, 5)), 'FILE_CHANGED');
    assertFiles(folder, third);
    await Promise.all([replica, restarted].map(({ engine }) => engine.close()));
  });

  test('is protected if only a file of it was, after a pull', async (context) => {
    const { trainer, stale, restarted } = await withStaleReplica(context);
    const folder = folderWith();
    await trainer.store.pull('model', folder, stale.here);
    writeFiles(folder, second);
    await trainer.store.publish('model', join(folder, 'w'));
    await restarted.store.pull('model', folder, stale.here);
    assertFiles(folder, second);
  });

  test('follows a later version, and is a new one each time that it is published', async (context) => {
    const [trainer, restarted, other, replica] = await startNodes(context, 4);
    const folder = folderWith(first);
    const once = await trainer.store.publish('model', dated(folder, -5));
    const twice = await restarted.store.publish('model', folder);
    assert.ok(twice.publishedAtMs > once.publishedAtMs);
    await other.store.fetch('model', restarted.here);
    await other.store.publish('model', second);
    await replica.store.fetch('model', other.here);
    await restarted.store.pull('model', folder, replica.here);
    assertFiles(folder, second);
  });

  test('records its last eight names, also if they are published at once', async (context) => {
    const [{ store }, folder] = [await startNode(context), folderWith(first)];
    const recorded = () =>
      (JSON.parse(fs.readFileSync(join(folder, RECORD), 'utf8')) as { published: { name: string }[] }).published
        .map(({ name }) => name)
        .sort()
        .join('');
    await Promise.all([...'ab'].map((name) => store.publish(name, folder)));
    assert.equal(recorded(), 'ab');
    for (const name of 'cdefghij') await store.publish(name, folder);
    assert.equal(recorded(), 'cdefghij');
  });

  const untouchable: Record<string, () => string> = {
    'read-only': () => {
      const folder = folderWith(second);
      fs.chmodSync(folder, 0o555);
      return folder;
    },
    'a snapshot of Hugging Face': () => {
      const repository = join(folderWith(), 'models--org--model');
      const folder = join(repository, 'snapshots/abc');
      writeFiles(join(repository, 'blobs'), second);
      fs.mkdirSync(folder, { recursive: true });
      for (const path of Object.keys(second)) fs.symlinkSync(`../../blobs/${path}`, join(folder, path));
      return folder;
    },
  };
  for (const [what, make] of Object.entries(untouchable)) {
    test(`gets no record if it is ${what}, and is not overwritten by a replica`, async (context) => {
      const { trainer, stale, restarted } = await withStaleReplica(context);
      const folder = dated(make(), -5);
      context.after(() => fs.chmodSync(folder, 0o755));
      await trainer.store.publish('model', folder);
      assert.deepEqual(fs.readdirSync(folder).sort(), ['config', 'w']);
      await assert.rejects(restarted.store.pull('model', folder, stale.here), /may be newer|permission denied/);
      assertFiles(folder, second);
    });
  }
});

describe('a folder with no record', support.concurrently, () => {
  test("takes a replica's version if its files are older, or the same", async (context) => {
    const { stale, restarted } = await withStaleReplica(context);
    for (const folder of [dated(folderWith(second), -5), dated(folderWith(first), 5)]) {
      await restarted.store.pull('model', folder, stale.here);
      assertFiles(folder, first);
    }
  });

  test('keeps newer files, unless the publisher or the caller says so', async (context) => {
    const { trainer, stale, restarted, older } = await withStaleReplica(context);
    for (const options of [{ from: [stale.address, trainer.address] }, { ...stale.here, allowOlder: true }]) {
      const folder = dated(folderWith(second), 5);
      await (await startNode(context)).store.publish('model', join(folder, 'w'));
      const message = new RegExp(`w" may be newer .*${older.version}`);
      await refuses(restarted.store.pull('model', folder, stale.here), 'FILE_CHANGED', message);
      assertFiles(folder, second);
      assert.deepEqual(fs.readdirSync(folder).sort(), ['config', 'w']);
      await restarted.store.pull('model', folder, options);
      assertFiles(folder, first);
    }
  });

  test('is restored by any replica once it has been pulled into', async (context) => {
    const { stale, restarted } = await withStaleReplica(context);
    const folder = folderWith();
    await restarted.store.pull('model', folder, stale.here);
    writeFiles(folder, second);
    await restarted.store.pull('model', dated(folder, 5), stale.here);
    assertFiles(folder, first);
  });
});
