import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { assertBytes, pattern } from '../support/bytes.js';
import { assertFiles, folderWith, RECORD, refuses, SHARD, small, startNodes, type Files } from './support.js';
import { safetensors, tensorOf } from './tensor-support.js';

const [a, b, c] = [tensorOf('F32', [30, 100], 1), tensorOf('BF16', [7000], 2), tensorOf('U8', [3, 5000], 3)];
const other = tensorOf('BF16', [7000], 4);
const headerBytesOf = (files: Files) =>
  Object.values(files).reduce((total, file) => total + 8 + Number(file.readBigUInt64LE()), 0);
const POINTER = Buffer.from('version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n');

for (const hasRecord of [true, false]) {
  test(`a pull moves only the tensors that changed, whatever files they are in, with ${hasRecord ? 'a' : 'no'} record`, async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const folder = folderWith();
    const update = async (files: Files, shardBytes = SHARD) => {
      await publisher.store.publish('model', folderWith(files), { shardBytes });
      if (!hasRecord) rmSync(join(folder, RECORD), { force: true });
      const { movedBytes } = await reader.store.pull('model', folder, publisher.here);
      if (hasRecord) assertFiles(folder, files);
      return movedBytes - headerBytesOf(files);
    };
    await update({ 'model.safetensors': safetensors({ a, b, c }) });
    assert.equal(await update({ 'model.safetensors': safetensors({ a, b, c }, 'a longer header') }), 0);
    assert.equal(
      await update({ '1.safetensors': safetensors({ c }), 'sub/2.safetensors': safetensors({ b, a }) }, 4096),
      0,
    );
    assert.equal(await update({ 'sub/all.safetensors': safetensors({ a, b: other, c }) }), other.data.length);
  });
}

test('an unfinished pull of 0.1.0 resumes, though its shards did not follow the tensors', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const digest = (text: string) => createHash('sha256').update(text).digest('hex').slice(0, 24);
  const files = { 'model.safetensors': safetensors({ a, b, c }) };
  const arrived = files['model.safetensors'].subarray(0, 20 * SHARD);
  const folder = folderWith({ [`.farlane-partial/${digest('model')}-${digest('model.safetensors')}`]: arrived });
  await publisher.store.publish('model', files, small);
  const { reusedBytes } = await reader.store.pull('model', folder, publisher.here);
  assert.ok(reusedBytes > arrived.length - SHARD, `it reused ${reusedBytes}`);
  assertFiles(folder, files);
});

test('a file of any kind that was renamed does not move', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const [folder, bytes] = [folderWith(), pattern(9 * SHARD, 1)];
  for (const [path, movedBytes] of [
    ['a.bin', bytes.length],
    ['sub/b.bin', 0],
  ] as const) {
    await publisher.store.publish('model', { [path]: bytes }, small);
    assert.equal((await reader.store.pull('model', folder, publisher.here)).movedBytes, movedBytes);
    assertFiles(folder, { [path]: bytes });
  }
});

test('in given memory the tensors shift with their header', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const into = { 'm.safetensors': await reader.engine.allocate(50_000) };
  for (const [index, note] of ['', 'x'.repeat(700), 'x'].entries()) {
    const files = { 'm.safetensors': safetensors({ a, b, c }, note) };
    await publisher.store.publish('model', files, small);
    const { movedBytes, buffers } = await reader.store.fetch('model', { ...publisher.here, into });
    assertBytes(buffers.get('m.safetensors')!.view(), files['m.safetensors']);
    if (index > 0) assert.equal(movedBytes, headerBytesOf(files));
  }
});

test('stray files block nothing, but a pointer never lets a stale copy pass', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const sidecar = Buffer.concat([Buffer.from('00051607', 'hex')], 4096);
  const indexOf = (map: object) => Buffer.from(JSON.stringify({ weight_map: map }));
  const files = {
    '1.safetensors': safetensors({ a, b: other }),
    '2.safetensors': safetensors({ b }),
    'model.safetensors.index.json': indexOf({ a: '1.safetensors', b: '2.safetensors' }),
    '._1.safetensors': sidecar,
    '._model.safetensors.index.json': sidecar,
    'old.safetensors.index.json': POINTER,
    'extra.safetensors': POINTER,
  };
  await publisher.store.publish('model', folderWith(files));
  assert.deepEqual(await reader.store.tensors('model', publisher.here), [
    { name: 'a', dtype: 'F32', shape: [30, 100], file: '1.safetensors' },
    { name: 'b', dtype: 'BF16', shape: [7000], file: '2.safetensors' },
  ]);
  assertBytes((await reader.store.fetchTensors('model', ['b'], publisher.here)).buffers.get('b')!.view(), b.data);
  await publisher.store.publish('model', folderWith({ ...files, '2.safetensors': POINTER }));
  await reader.store.fetchTensors('model', ['a'], publisher.here);
  for (const call of [
    () => reader.store.fetchTensors('model', ['b'], publisher.here),
    () => reader.store.tensors('model', publisher.here),
  ])
    await refuses(call(), 'INVALID_ARGUMENT', /"b" of "model" cannot be had, since "2.safetensors" .* Git LFS/);
});

test('`only` takes paths, folders and patterns', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const paths = ['a[1].json', 'unet/.keep', 'unet/deep/w.bin', 'unet/x.json', 'unet2/w.bin'];
  await publisher.store.publish('model', Object.fromEntries(paths.map((path) => [path, Buffer.from(path)])));
  const unet = paths.slice(1, 4);
  const cases: [string, string[]][] = [
    ...['unet', 'unet/', './unet', 'unet/*', 'unet/**', 'une?'].map((only): [string, string[]] => [only, unet]),
    ['*.json', ['a[1].json', 'unet/x.json']],
    ['a[1].json', ['a[1].json']],
    ['**/w.{bin,pt}', ['unet/deep/w.bin', 'unet2/w.bin']],
  ];
  for (const [only, expected] of cases) {
    await using fetched = await reader.store.fetch('model', { ...publisher.here, only: [only] });
    assert.deepEqual([...fetched.buffers.keys()], expected, only);
  }
  const folder = folderWith();
  await refuses(
    reader.store.pull('model', folder, { ...publisher.here, only: ['unet', '*.pt'] }),
    'INVALID_ARGUMENT',
    /"\*\.pt"/,
  );
  assert.deepEqual(readdirSync(folder), []);
});
