import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { Deadline, deferred, type Deferred } from '#src/core/index.js';
import { checkWithLayer } from '#src/graph/indexing/check-layer.js';
import { loadPartition } from '#src/graph/loading/load.js';
import { LocalBackend } from '#src/graph/local/local-backend.js';
import type { Change } from '#src/graph/storage/change.js';
import { dictionaryOf } from '#src/graph/storage/dictionary.js';
import { byteLengthOf, flatOf } from '#src/graph/storage/layer.js';
import { waitUntil } from '../../support/waiting.js';
import { changeOf, lineOf, type Keys } from '../changes.js';
import { fileWith, linesOf, merged } from '../loading/loading.js';

const forever = new Deadline('the test');
const triple = (name: string | number): Keys => [`<a:${name}>`, '<a:p>', `"${name}"`, ''];
const triples = (first: number, end: number) => Array.from({ length: end - first }, (_, at) => triple(first + at));
const linesIn = (backend: LocalBackend) => linesOf([merged(backend.partition)]);
const linesFor = (all: Keys[]) => all.map(lineOf).sort();

const change = (backend: LocalBackend, deleted: Keys[], added: Keys[]) =>
  backend.update((transaction) => transaction.apply(changeOf(transaction.partition, deleted, added)), forever);

/** A disk that the test holds still, to order what a real one would leave to chance. */
class HeldDisk {
  readonly appends: { changes: readonly Change[]; done: Deferred<void> }[] = [];
  isHeld = true;
  writeArrays = () => Promise.resolve({});
  readonly backend = new LocalBackend(undefined, this as never);

  append(changes: readonly Change[]) {
    if (!this.isHeld) return Promise.resolve();
    this.appends.push({ changes, done: deferred() });
    return this.appends.at(-1)!.done.promise;
  }

  /** Once every transaction that was asked for before has run. */
  settled = () => this.backend.update(() => Promise.reject(new Error('only waiting')), forever).catch(() => {});
  switchTo = () => Promise.resolve();
  discard = () => Promise.resolve();
  close = () => Promise.resolve();
}

test('a transaction that fails leaves nothing, and the next goes on', async () => {
  const backend = new LocalBackend();
  await change(backend, [], triples(0, 2));
  const failing = backend.update(async (transaction) => {
    await transaction.apply(changeOf(transaction.partition, triples(0, 1), triples(2, 4)));
    throw new Error('too late');
  }, forever);
  await assert.rejects(failing, /too late/);
  await change(backend, [], triples(3, 5));
  assert.deepEqual(linesIn(backend), linesFor([0, 1, 3, 4].map(triple)));
});

test('updates that wait share a sync, and nobody sees one before it is synced', async () => {
  const { backend, appends, settled } = new HeldDisk();
  const updates = triples(0, 10).map((keys) => change(backend, [], [keys]));
  let isRepeatDone = false;
  const repeat = change(backend, [], [triple(9)]).then(() => (isRepeatDone = true));
  await settled();
  assert.equal(backend.statistics.quadCount, 0);
  appends[0]!.done.resolve();
  await updates[0];
  assert.deepEqual([backend.statistics.quadCount, isRepeatDone], [1, false]);
  await waitUntil('the second write has begun', () => appends.length === 2);
  appends[1]!.done.resolve();
  await Promise.all([...updates, repeat]);
  assert.deepEqual(
    appends.map(({ changes }) => changes.length),
    [1, 9],
  );
  assert.deepEqual(linesIn(backend), linesFor(triples(0, 10)));
});

test('a failed sync fails the updates that have seen its changes, also one that is still running', async () => {
  const disk = new HeldDisk();
  const { backend, appends } = disk;
  const [hasBegun, mayGoOn] = [deferred(), deferred()];
  const updates = Promise.allSettled([
    change(backend, [], [triple(0)]),
    change(backend, [], [triple(1)]),
    backend.update(async (transaction) => {
      hasBegun.resolve();
      await mayGoOn.promise;
      await transaction.apply(changeOf(transaction.partition, [], [triple(2)]));
    }, forever),
  ]);
  await hasBegun.promise;
  const reason = new Error('the disk is full');
  appends[0]!.done.reject(reason);
  await new Promise(setImmediate);
  mayGoOn.resolve();
  assert.deepEqual(await updates, Array(3).fill({ status: 'rejected', reason }));
  disk.isHeld = false;
  await change(backend, [], [triple(3)]);
  assert.deepEqual(linesIn(backend), linesFor([triple(3)]));
});

test('a merge gives deleted terms back, and keeps the changes that were made meanwhile', async () => {
  const disk = Object.assign(new HeldDisk(), { isHeld: false });
  const { backend } = disk;
  const nextArrays = () => new Promise<void>((resolve) => (backend.onNewArrays = resolve));
  await Promise.all([nextArrays(), change(backend, [], triples(0, 20_000))]);
  const fullBytes = byteLengthOf(backend.partition);
  const written = deferred<object>();
  disk.writeArrays = () => written.promise;
  await change(backend, triples(100, 20_000), []);
  const old = backend.open();
  // These name terms that stay, terms that the merge drops, and new ones.
  for (let at = 0; at < 200; at++) await change(backend, [triple(at)], [triple(19_900 + at)]);
  written.resolve({});
  await nextArrays();
  assert.notEqual(flatOf(backend.partition), flatOf(old.partition));
  assert.deepEqual(linesIn(backend), linesFor(triples(19_900, 20_100)));
  assert.deepEqual(checkWithLayer(backend.partition), []);
  assert.equal(dictionaryOf(backend.partition).size, 1 + 2 * 300);
  assert.ok(byteLengthOf(backend.partition) < fullBytes / 20);
  assert.deepEqual(linesOf([merged(old.partition)]), linesFor(triples(0, 100)));
});

test('a merge that fails is a warning and loses nothing, and a later one succeeds', async () => {
  const disk = Object.assign(new HeldDisk(), { isHeld: false });
  const { backend, writeArrays } = disk;
  disk.writeArrays = () => Promise.reject(new Error('no room'));
  const [warning] = await Promise.all([once(process, 'warning'), change(backend, [], triples(0, 15_000))]);
  assert.match(String(warning[0]), /could not be merged: no room/);
  disk.writeArrays = writeArrays;
  await change(backend, [], triples(15_000, 30_000));
  await waitUntil('it has merged', () => !backend.partition.layer);
  assert.deepEqual(linesIn(backend), linesFor(triples(0, 30_000)));
});

test('a small load goes into the layer, and a large one takes the place of a merge that is under way', async () => {
  const backend = new LocalBackend();
  const load = (all: Keys[]) => {
    const file = fileWith('a.nt', all.map((keys) => `${lineOf(keys)} .\n`).join(''));
    return backend.load((base, resolve) => loadPartition(base, file, {}, resolve, forever), forever);
  };
  await load(triples(0, 1000));
  const flat = backend.partition;
  await load(triples(995, 1005));
  assert.deepEqual([flatOf(backend.partition) === flat, backend.partition.layer!.editCount], [true, 5]);
  await Promise.all([change(backend, triples(0, 10), triples(1005, 15_000)), load(triples(15_000, 20_000))]);
  assert.equal(backend.partition.layer, undefined);
  await change(backend, [], [triple(0)]);
  assert.deepEqual(linesIn(backend), linesFor([triple(0), ...triples(10, 20_000)]));
  await backend.close(forever);
});
