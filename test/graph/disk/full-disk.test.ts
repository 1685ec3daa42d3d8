import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { fileURLToPath } from 'node:url';
import { Graph } from 'farlane/graph';
import { GraphFolder } from '#src/graph/disk/folder.js';
import { TIED_TO_PARENT } from '../../support/programs.js';
import { relayTests } from '../../support/relay.js';
import { changeOf, failsWith, filesIn, flatOf, folderWith, make, namesIn, never } from './support.js';

function smallDisk(context: TestContext) {
  const disk = folderWith();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=1m', 'tmpfs', disk]);
  context.after(() => execFileSync('umount', ['--lazy', disk]));
  const [path, ballast] = [join(disk, 'graph'), join(disk, 'ballast')];
  const fill = (freePages: number): void => {
    const { bfree, bsize } = statfsSync(disk);
    writeFileSync(ballast, Buffer.alloc((bfree - freePages) * bsize));
  };
  return {
    disk,
    path,
    fill,
    free: () => rmSync(ballast),
    isFull: failsWith('LIMIT_EXCEEDED', path, 'the disk is full'),
  };
}

if (process.argv[2] === 'inside') {
  test('a full disk fails a change and leaves the folder as it was, which opens, and goes on once there is room', async (context) => {
    const { path, fill, free, isFull } = smallDisk(context);
    const first = (await GraphFolder.open(path, never)).folder;
    await first.append([changeOf('a')]);
    const before = filesIn(path);
    fill(1);
    await assert.rejects(first.append([changeOf('b'), changeOf('large', 20_000)]), isFull);
    assert.deepEqual(filesIn(path), before);
    await first.append([changeOf('small')]);
    await first.close();
    free();
    fill(0);
    const second = (await GraphFolder.open(path, never)).folder;
    await assert.rejects(second.append([changeOf('large', 20_000)]), isFull);
    free();
    await second.append([changeOf('large', 20_000)]);
    await second.close();
    assert.deepEqual(await namesIn(path), ['a', 'small', 'large']);
  });

  test('arrays, or their new log, that do not fit leave nothing behind', async (context) => {
    const { path, fill, free, isFull } = smallDisk(context);
    const [{ folder }, flat] = [await GraphFolder.open(path, never), await flatOf('arrays', 2000)];
    await folder.append([changeOf('a')]);
    const before = filesIn(path);
    fill(0);
    await assert.rejects(folder.writeArrays(flat, never), isFull);
    free();
    const arrays = await folder.writeArrays(flat, never);
    fill(0);
    await assert.rejects(folder.switchTo(arrays, []), isFull);
    assert.deepEqual(filesIn(path), before);
    free();
    await folder.switchTo(await folder.writeArrays(flat, never), [changeOf('b')]);
    await folder.close();
    assert.equal(readdirSync(path).length, 3);
    assert.deepEqual(await namesIn(path), ['arrays', 'b']);
  });

  test('a graph shows nothing of an update or a load that did not fit, and a merge that does not fit loses nothing', async (context) => {
    const { path, fill, free, isFull } = smallDisk(context);
    const insert = (value: string) => graph.update(`INSERT DATA { <x:s> <x:p> "${value}" }`);
    const quad = make.quad(make.namedNode('x:s'), make.namedNode('x:p'), make.literal('load'.repeat(5000)));
    const graph = await Graph.open({ path, threads: 1 });
    await insert('first');
    fill(0);
    await Promise.all(['a', 'b', 'c'].map((letter) => assert.rejects(insert(letter.repeat(100_000)), isFull)));
    await assert.rejects(graph.load([quad]), isFull);
    assert.equal(graph.stats().quadCount, 1);
    free();
    await graph.load([quad]);
    const warned = once(process, 'warning');
    await insert('heavy'.repeat(110_000));
    assert.match(String(await warned), /could not be merged: .* the disk is full/);
    await insert('last');
    await graph.close();
    await using reopened = await Graph.open({ path, threads: 1 });
    assert.equal(reopened.stats().quadCount, 4);
    assert.deepEqual(await reopened.query('ASK { ?s ?p "first", "last" }'), { type: 'ask', value: true });
  });

  test('a graph of any size is emptied on a full disk, which makes room', async (context) => {
    const { disk, path, fill, free } = smallDisk(context);
    for (const [count, text] of [
      [9000, 'DROP ALL'],
      [900, 'DROP ALL'],
      [900, 'DELETE WHERE { ?s ?p ?o }'],
    ] as const) {
      const iri = (at: number) => make.namedNode(`x:${at}`);
      const graph = await Graph.open({ path, threads: 1 });
      await graph.load(
        Array.from({ length: count }, (_, at) => make.quad(iri(at % 100), iri(0), iri(Math.floor(at / 100)))),
      );
      const { loadCount, quadCount } = graph.stats();
      fill(0);
      assert.equal((await graph.update(text)).deletedCount, quadCount);
      assert.ok(statfsSync(disk).bfree > 0);
      await graph.update('INSERT DATA { <x:s> <x:p> "after" }');
      await graph.close();
      await using reopened = await Graph.open({ path, threads: 1 });
      assert.deepEqual([reopened.stats().quadCount, reopened.stats().loadCount], [1, loadCount]);
      free();
    }
  });

  test('a graph that could not be made on a full disk can be made later', async (context) => {
    const { path, fill, free, isFull } = smallDisk(context);
    for (const freePages of [0, 1]) {
      fill(freePages);
      await assert.rejects(namesIn(path), isFull);
      free();
    }
    assert.deepEqual(await namesIn(path), []);
  });

  test('a disk that is read-only is named', async (context) => {
    const { disk, path } = smallDisk(context);
    await namesIn(path);
    execFileSync('mount', ['-o', 'remount,bind,ro', disk]);
    await assert.rejects(namesIn(path), failsWith('ACCESS_DENIED', path, 'read-only file system'));
  });
} else {
  const launcher = ['unshare', '--map-root-user', '--mount', ...TIED_TO_PARENT];
  await relayTests(launcher, [fileURLToPath(import.meta.url), 'inside']);
}
