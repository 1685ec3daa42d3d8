import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Deadline } from '#src/core/index.js';
import { GraphFolder } from '#src/graph/disk/folder.js';
import { Program } from '../../support/programs.js';
import { watchSteps } from './steps.js';
import { changeOf, failsWith, filesIn, flatOf, folderWith, namesIn, never } from './support.js';

test('arrays and changes come back as they were, and the arrays each alone in shared memory', async () => {
  const path = join(folderWith(), 'new', 'parents');
  const small = await flatOf('arrays');
  // It takes several reads and writes, and is a part of its buffer.
  const text = new Uint8Array(new SharedArrayBuffer(9 * 2 ** 20), 5).fill(7).fill(9, 2 ** 22, 2 ** 22 + 3);
  const flat = { ...small, node: 1, nodeCount: 3, dictionary: { ...small.dictionary, text } };
  const nothing = { terms: { text: Buffer.alloc(0), starts: Uint32Array.of(0) }, deleted: new Uint32Array(0) };
  const changes = [changeOf('a'), changeOf('bb', 300_000), { ...changeOf('', 0), ...nothing }];
  const first = await GraphFolder.open(path, never);
  assert.deepEqual([first.base, first.changes], [undefined, []]);
  await first.folder.append([changeOf('merged')]);
  await first.folder.switchTo(await first.folder.writeArrays(flat, never), changes.slice(0, 1));
  await first.folder.append(changes.slice(1));
  await first.folder.close();
  assert.deepEqual(readdirSync(path).sort(), ['farlane-arrays-1', 'farlane-head', 'farlane-log-2']);

  const second = await GraphFolder.open(path, never);
  await second.folder.close();
  assert.deepEqual(second.base, flat);
  assert.deepEqual(second.changes, changes);
  const { dictionary, meanings, graphIndex, sides } = second.base;
  for (const group of [dictionary, meanings, graphIndex, ...sides]) {
    for (const { buffer, byteLength } of Object.values(group) as ArrayBufferView[]) {
      assert.ok(buffer instanceof SharedArrayBuffer && buffer.byteLength === byteLength);
    }
  }
});

test('an append syncs only the log, and the appends of a second share one later sync of the head', async (context) => {
  const [path, steps] = [folderWith(), [] as string[]];
  watchSteps(path, (step, perform) => (steps.push(`${step.type} ${step.path}`), perform()));
  const { folder } = await GraphFolder.open(path, never);
  context.mock.timers.enable({ apis: ['setTimeout'] });
  const append = ['write farlane-log-0', 'sync farlane-log-0', 'write farlane-head'];
  for (let round = 0; round < 2; round++) {
    steps.length = 0;
    await folder.append([changeOf('a'), changeOf('b')]);
    context.mock.timers.tick(999);
    await folder.append([changeOf('c')]);
    context.mock.timers.tick(1);
    await setImmediate();
    assert.deepEqual(steps, [...append, ...append, 'sync farlane-head']);
  }
  await folder.close();
});

test('arrays are written beside appends and each other, and count only once they are switched to', async () => {
  const [path, one, other] = [folderWith(), await flatOf('one'), await flatOf('other')];
  const { folder } = await GraphFolder.open(path, never);
  const [first, second] = await Promise.all([
    folder.writeArrays(one, never),
    folder.writeArrays(other, never),
    folder.append([changeOf('a')]),
  ]);
  assert.deepEqual(await namesIn(folderWith(filesIn(path))), ['a']);
  await folder.switchTo(second, []);
  assert.deepEqual(await namesIn(folderWith(filesIn(path))), ['other']);
  await folder.switchTo(first, [changeOf('b')]);
  await folder.discard(await folder.writeArrays(other, never));
  const [late, reason] = [new Deadline('writing'), new Error('enough')];
  late.expire(reason);
  await assert.rejects(folder.writeArrays(other, late), reason);
  await folder.close();
  assert.equal(readdirSync(path).length, 3);
  await assert.rejects(GraphFolder.open(path, late), reason);
  assert.deepEqual(await namesIn(path), ['one', 'b']);
});

test('a second opening is refused, under any name, until the first is closed', async () => {
  const [path, link] = [folderWith(), join(folderWith(), 'link')];
  symlinkSync(path, link);
  const outcomes = await Promise.allSettled([path, link, path].map((name) => GraphFolder.open(name, never)));
  assert.deepEqual(outcomes.map(({ status }) => status).sort(), ['fulfilled', 'rejected', 'rejected']);
  for (const outcome of outcomes) {
    if (outcome.status === 'rejected') failsWith('NAME_IN_USE', path)(outcome.reason);
    else await outcome.value.folder.close();
  }
  assert.deepEqual(await namesIn(link), []);
});

test('nothing is written while the folder is away, and one that has taken its place stays as it is', async () => {
  const [root, away] = [folderWith(), folderWith()];
  const { folder } = await GraphFolder.open(root, never);
  await folder.append([changeOf('a')]);
  const [flat, backup] = [await flatOf('flat'), folderWith()];
  const arrays = await folder.writeArrays(flat, never);
  const files = filesIn(root);
  renameSync(root, away);
  renameSync(folderWith(files), root);
  const isAway = failsWith('FILE_CHANGED', root, 'was moved, replaced or deleted');
  await assert.rejects(folder.append([changeOf('b')]), isAway);
  await assert.rejects(folder.writeArrays(flat, never), isAway);
  await assert.rejects(folder.switchTo(arrays, []), isAway);
  assert.deepEqual(filesIn(root), files);
  renameSync(root, backup);
  renameSync(away, root);
  await folder.append([changeOf('c')]);
  const kept = folderWith(filesIn(root));
  rmSync(join(root, 'farlane-log-0'));
  await assert.rejects(folder.append([changeOf('d')]), failsWith('FILE_CHANGED', 'farlane-log-0'));
  await folder.close();
  assert.deepEqual(await namesIn(kept), ['a', 'c']);
});

test('another process has the folder until it is killed', async () => {
  const path = folderWith();
  await using owner = new Program([process.execPath, fileURLToPath(new URL('owner-main.js', import.meta.url)), path]);
  await owner.until(({ stdout }) => stdout || undefined);
  await assert.rejects(namesIn(path), failsWith('NAME_IN_USE', path));
  await owner.stop('SIGKILL');
  assert.deepEqual(await namesIn(path), []);
});

test('a folder of other files is refused, and so is a file', async () => {
  const files = { 'notes.txt': Buffer.from('mine') };
  const path = folderWith(files);
  await assert.rejects(namesIn(path), failsWith('INVALID_ARGUMENT', path, 'notes.txt'));
  await assert.rejects(namesIn(join(path, 'notes.txt')), failsWith('INVALID_ARGUMENT', 'notes.txt'));
  assert.deepEqual(filesIn(path), files);
});

test("a new volume's files do not count, and what is put beside a graph later stays", async () => {
  const path = folderWith({ '.DS_Store': Buffer.from('view') });
  mkdirSync(join(path, 'lost+found'));
  assert.deepEqual(await namesIn(path), []);
  writeFileSync(join(path, 'dump.nq'), '');
  assert.deepEqual(await namesIn(path), []);
  assert.deepEqual(readdirSync(path).sort(), ['.DS_Store', 'dump.nq', 'farlane-head', 'farlane-log-0', 'lost+found']);
});
