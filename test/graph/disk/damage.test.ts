import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { GraphFolder } from '#src/graph/disk/folder.js';
import {
  changeOf,
  failsWith,
  filesIn,
  flatOf,
  folderWith,
  inFolderWith,
  namesIn,
  never,
  type Files,
} from './support.js';

const [HEAD, ARRAYS, LOG] = ['farlane-head', 'farlane-arrays-1', 'farlane-log-2'];

/** The files after each append, as a kill would leave them, and then after the close. */
async function history(arrays: string | undefined, changes: string[], from: Files = {}): Promise<Files[]> {
  const path = folderWith(from);
  const { folder } = await GraphFolder.open(path, never);
  if (arrays) await folder.switchTo(await folder.writeArrays(await flatOf(arrays), never), []);
  const states = [filesIn(path)];
  for (const name of changes) {
    await folder.append([changeOf(name, name === 'long' ? 100 : 1)]);
    states.push(filesIn(path));
  }
  await folder.close();
  return [...states, filesIn(path)];
}

const refuses = (files: Files, name: string, what: string): Promise<void> =>
  inFolderWith(files, async (path) => {
    await assert.rejects(namesIn(path), failsWith('FILE_CHANGED', join(path, name)), what);
    assert.deepEqual(filesIn(path), files, what);
  });

function flipped(bytes: Buffer, at: number): Buffer {
  const copy = Buffer.from(bytes);
  copy[at]! ^= 1 << (at % 8);
  return copy;
}

const [empty, withOne, killed, closed] = (await history('ours', ['a', 'b'])) as [Files, Files, Files, Files];

test('a kill leaves the files as a close does, so damage after either is found', async () => {
  assert.deepEqual(killed, closed);
  assert.deepEqual(await inFolderWith(killed, namesIn), ['ours', 'a', 'b']);
});

for (const [name, stride] of [
  [LOG, 1],
  [HEAD, 17],
  [ARRAYS, 11],
] as const) {
  test(`a flipped bit in ${name}, or a cut, is an error that names it, and nothing is touched`, async () => {
    for (let at = 0; at < closed[name]!.length; at += stride) {
      await refuses({ ...closed, [name]: flipped(closed[name]!, at) }, name, `a flip at ${at}`);
      if (name === LOG || at % 5 === 0)
        await refuses({ ...closed, [name]: closed[name]!.subarray(0, at) }, name, `a cut at ${at}`);
    }
  });
}

test('a file that is missing or zeroed is named, in a graph with no arrays too', async () => {
  for (const files of [empty, closed, (await history(undefined, ['a'])).at(-1)!]) {
    for (const [name, bytes] of Object.entries(files)) {
      await refuses(Object.fromEntries(Object.entries(files).filter(([other]) => other !== name)), name, 'missing');
      await refuses({ ...files, [name]: Buffer.alloc(bytes.length) }, name, 'zeroed');
    }
  }
});

test("another graph's file is refused, and so is one of an older state or of a copy that went its own way", async () => {
  const theirs = (await history('them', ['a', 'b'])).at(-1)!;
  const copy = (await history(undefined, ['c', 'd'], withOne)).at(-1)!;
  for (const ours of [empty, closed]) {
    for (const name of [LOG, ARRAYS]) await refuses({ ...ours, [name]: theirs[name]! }, name, 'theirs');
  }
  await refuses({ ...closed, [HEAD]: theirs[HEAD]! }, ARRAYS, 'their head');
  await refuses({ ...closed, [LOG]: withOne[LOG]! }, LOG, 'an older log');
  await refuses({ ...closed, [LOG]: copy[LOG]! }, LOG, "a copy's log");
  const merged = (await history('next', [], closed)).at(-1)!;
  await refuses({ ...merged, [HEAD]: closed[HEAD]! }, ARRAYS, 'a head from before a merge');
});

test('behind a head that lags, the log counts whole, and damage before its last record is still found', async () => {
  const lagging = { ...closed, [HEAD]: empty[HEAD]! };
  assert.deepEqual(await inFolderWith(lagging, namesIn), ['ours', 'a', 'b']);
  for (let at = 0; at < withOne[LOG]!.length; at++) {
    await refuses({ ...lagging, [LOG]: flipped(closed[LOG]!, at) }, LOG, `a flip at ${at}`);
  }
});

test('behind a head that lags, damage to the last record never goes without a warning', async (context) => {
  const { mock } = context.mock.method(process, 'emitWarning', () => {});
  const [lagging, start] = [{ ...closed, [HEAD]: withOne[HEAD]! }, withOne[LOG]!.length];
  await inFolderWith(lagging, namesIn);
  assert.equal(mock.callCount(), 0);
  for (let at = start; at < closed[LOG]!.length; at++) {
    mock.resetCalls();
    assert.deepEqual(await inFolderWith({ ...lagging, [LOG]: flipped(closed[LOG]!, at) }, namesIn), ['ours', 'a']);
    const [message, options] = mock.calls[0]!.arguments;
    assert.match(String(message), new RegExp(`${closed[LOG]!.length - start} bytes was dropped .*${LOG}`));
    assert.equal((options as NodeJS.EmitWarningOptions).code, 'FARLANE_WRITE_DROPPED');
  }
});

test('a torn last write is dropped, whichever of its sectors are missing, and the graph goes on', async () => {
  const [before, after] = (await history(undefined, ['long'], withOne)) as [Files, Files];
  const [start, log] = [before[LOG]!.length, after[LOG]!];
  const torn: Buffer[] = [];
  for (let length = start; length < log.length; length += length < start + 20 ? 1 : 101)
    torn.push(log.subarray(0, length));
  const sectorCount = Math.ceil(log.length / 512);
  for (let missing = 1; missing < 2 ** sectorCount; missing++) {
    for (const filling of [0, 0xa5]) {
      torn.push(Buffer.from(log.map((byte, at) => (at >= start && missing & (1 << (at >> 9)) ? filling : byte))));
    }
  }
  for (const bytes of torn) {
    const [opened, withNext] = (await history(undefined, ['next'], { ...before, [LOG]: bytes })) as [Files, Files];
    assert.deepEqual(opened, before);
    assert.deepEqual(await inFolderWith(withNext, namesIn), ['ours', 'a', 'next']);
  }
});
