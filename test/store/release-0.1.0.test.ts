// Opens what release 0.1.0 stored. test/fixtures/README.md says how those bytes were made.
import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import type { Checkpoint } from 'farlane/store';
import { Manifest } from '#src/store/manifest/manifest.js';
import { projectRoot } from '../support/requirements.js';
import {
  assertFiles,
  changed,
  concurrently,
  folderWith,
  refuses,
  SHARD,
  small,
  startNodes,
  writeFiles,
  type Files,
} from './support.js';

const STORED = join(projectRoot, 'test/fixtures/store/0.1.0');
const PATHS = ['config.json', 'model.safetensors', 'run', 'sub/empty', 'sub/é.bin'];
const files: Files = Object.fromEntries(PATHS.map((path) => [path, readFileSync(join(STORED, 'pulled', path))]));
const checkpoint = JSON.parse(readFileSync(join(STORED, 'checkpoint.json'), 'utf8')) as Checkpoint;
const manifestBytes = readFileSync(join(STORED, 'manifest.bin'));

function copyOf(name: 'pulled' | 'killed'): string {
  const folder = folderWith();
  cpSync(join(STORED, name), folder, { recursive: true });
  // Git keeps no empty folder.
  if (name === 'pulled') mkdirSync(join(folder, 'hollow'), { recursive: true });
  return folder;
}

function assertWhole(folder: string, expected = files): void {
  assertFiles(folder, expected);
  assert.ok(statSync(join(folder, 'hollow')).isDirectory());
  assert.ok(statSync(join(folder, 'run')).mode & 0o100);
  assert.ok(!existsSync(join(folder, '.farlane-partial')));
}

describe('what 0.1.0 stored', concurrently, () => {
  test('its manifest is the same version, and its hashes pass the same bytes', async (context) => {
    const [seeder, reader] = await startNodes(context, 2);
    assert.deepEqual(Manifest.decode(manifestBytes).checkpoint, checkpoint);
    const { name, version } = checkpoint;
    const published = [{ name, version, manifest: manifestBytes.toString('base64') }];
    const [held, folder] = [copyOf('pulled'), folderWith()];
    writeFiles(held, { '.farlane-record': Buffer.from(JSON.stringify({ format: 2, checkpoints: [], published })) });
    assert.deepEqual(await seeder.store.seed(name, held), checkpoint);
    assert.equal((await reader.store.pull(name, folder, seeder.here)).version, version);
    assertWhole(folder);
  });

  test('a pull that was killed moves only what is missing', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const folder = copyOf('killed');
    await publisher.store.publish('model', copyOf('pulled'), small);
    const { movedBytes, reusedBytes } = await reader.store.pull('model', folder, publisher.here);
    const missingBytes = files['sub/é.bin']!.length - 4 * SHARD;
    assert.deepEqual([movedBytes, reusedBytes], [missingBytes, checkpoint.byteLength - missingBytes]);
    assertWhole(folder);
  });

  test('a pulled folder is reused, and can be seeded after that one pull', async (context) => {
    const [publisher, worker, restarted, reader] = await startNodes(context, 4);
    const [folder, copy] = [copyOf('pulled'), folderWith()];
    await refuses(worker.store.seed('model', folder), 'CHECKPOINT_NOT_FOUND', /it has no record/);
    const { version } = await publisher.store.publish('model', copyOf('pulled'));
    assert.equal((await worker.store.pull('model', folder, publisher.here)).movedBytes, 0);
    assertWhole(folder);
    assert.equal((await restarted.store.seed('model', folder)).version, version);
    assert.equal((await reader.store.pull('model', copy, restarted.here)).version, version);
    assertWhole(copy);
  });

  test('a pulled folder takes only what a later version changes', async (context) => {
    const [publisher, worker] = await startNodes(context, 2);
    const [source, folder] = [copyOf('pulled'), copyOf('pulled')];
    const later = { ...files, 'sub/é.bin': changed(files['sub/é.bin']!, 3) };
    writeFiles(source, later);
    await publisher.store.publish('model', source, small);
    assert.equal((await worker.store.pull('model', folder, publisher.here)).movedBytes, SHARD);
    assertWhole(folder, later);
  });

  test('a pulled folder is published, with its tensors', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', copyOf('pulled'));
    await using fetched = await reader.store.fetchTensors('model', ['b'], publisher.here);
    assert.deepEqual(fetched.buffers.get('b')!.view(), files['model.safetensors']!.subarray(-3000));
  });
});
