import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { pattern } from '../../support/bytes.js';
import { ration } from '../meddling.js';
import { spawnNode } from '../node-process.js';
import {
  assertFiles,
  changed,
  concurrently,
  folderWith,
  refuses,
  SHARD,
  small,
  startNodes,
  untilClosed,
} from '../support.js';

const old = { a: pattern(3 * SHARD, 1), b: pattern(30 * SHARD, 2) };
const files = { a: pattern(4 * SHARD, 3), b: pattern(36 * SHARD, 4) };

/** A pull of `files` over `old`, aborted after 10 of its 40 shards. */
async function interrupt(context: TestContext) {
  const [publisher, reader] = await startNodes(context, 2);
  await publisher.store.publish('model', files, small);
  const [rationed, folder, controller] = [ration(publisher, 10), folderWith(old), new AbortController()];
  const pulling = reader.store.pull('model', folder, { ...publisher.here, signal: controller.signal });
  await rationed.spent();
  controller.abort();
  await assert.rejects(pulling, { name: 'AbortError' });
  rationed.lift();
  const work = join(folder, '.farlane-partial');
  const partials = fs.readdirSync(work).map((name) => join(work, name));
  return { publisher, reader, folder, partials, pull: () => reader.store.pull('model', folder, publisher.here) };
}

describe('a pull moves only what it lacks', concurrently, () => {
  test('after an abort', async (context) => {
    const { folder, pull } = await interrupt(context);
    assertFiles(folder, old, { mayHavePartials: true });
    assert.equal(fs.statSync(join(folder, '.farlane-partial')).mode & 0o077, 0);
    const { movedBytes, reusedBytes } = await pull();
    assert.deepEqual([movedBytes, reusedBytes], [30 * SHARD, 10 * SHARD]);
    assertFiles(folder, files);
  });

  test('after SIGKILL', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', files, small);
    const [rationed, folder] = [ration(publisher, 10), folderWith(old)];
    const puller = spawnNode(context, { pull: folder, from: publisher.address });
    await rationed.spent();
    await puller.kill();
    rationed.lift();
    assertFiles(folder, old, { mayHavePartials: true });
    assert.equal((await reader.store.pull('model', folder, publisher.here)).movedBytes, 30 * SHARD);
    assertFiles(folder, files);
  });

  test('when a later version has shorter and fewer files than the interrupted one', async (context) => {
    const { publisher, folder, pull } = await interrupt(context);
    const b = files.b.subarray(0, 2 * SHARD + 5);
    await publisher.store.publish('model', { b }, small);
    await pull();
    assertFiles(folder, { a: old.a, b });
  });

  test('and does not trust partial files', async (context) => {
    const { folder, partials, pull } = await interrupt(context);
    for (const path of partials) fs.writeFileSync(path, fs.readFileSync(path).reverse());
    assert.equal((await pull()).movedBytes, 40 * SHARD);
    assertFiles(folder, files);
  });

  test('and fails, with the old files whole, if a partial file is deleted under it', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', { b: files.b }, small);
    const [rationed, folder] = [ration(publisher, 1), folderWith(old)];
    const refused = refuses(
      reader.store.pull('model', folder, publisher.here),
      'INVALID_ARGUMENT',
      /"b": no such file/,
    );
    await rationed.spent();
    const work = join(folder, '.farlane-partial');
    const partial = join(work, fs.readdirSync(work)[0]!);
    await untilClosed(partial);
    fs.rmSync(partial);
    rationed.lift();
    await refused;
    assertFiles(folder, old);
  });

  test('and does not write through partial files that have become links', async (context) => {
    const { folder, partials, pull } = await interrupt(context);
    const outside = folderWith(old);
    for (const path of partials) fs.rmSync(path);
    fs.symlinkSync(join(outside, 'a'), partials[0]!);
    fs.linkSync(join(outside, 'b'), partials[1]!);
    await pull();
    assertFiles(folder, files);
    assertFiles(outside, old);
  });

  test('and the folder of an interrupted pull is published without its partial files', async (context) => {
    const { reader, folder } = await interrupt(context);
    assert.equal((await reader.store.publish('again', folder)).fileCount, 2);
  });

  test('after 1% has changed, which costs under 3% with shards of the default size', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const before = pattern(3_000_000, 5);
    const [after, folder] = [Buffer.from(before).fill(1, 1_234_567, 1_264_567), folderWith({ w: before })];
    await publisher.store.publish('model', { w: after });
    const { movedBytes } = await reader.store.pull('model', folder, publisher.here);
    assert.ok(movedBytes >= 30_000 && movedBytes < 90_000, `it moved ${movedBytes}`);
    assertFiles(folder, { w: after });
    assert.equal((await reader.store.pull('model', folder, publisher.here)).movedBytes, 0);
  });

  test('and then serves the new files, not those that they replaced', async (context) => {
    const [publisher, seeder, reader] = await startNodes(context, 3);
    const [next, folder] = [{ b: changed(files.b, 7) }, folderWith()];
    await publisher.store.publish('model', next, small);
    await seeder.store.pull('model', folderWith({ b: files.b }), publisher.here);
    await publisher.store.withdraw('model');
    assert.equal((await reader.store.pull('model', folder, seeder.here)).badShardCount, 0);
    assertFiles(folder, next);
  });
});
