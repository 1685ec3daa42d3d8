import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import { FarlaneError } from '#src/core/index.js';
import { GraphFolder } from '#src/graph/disk/folder.js';
import { crashesAfter, filesAfter, type Taken } from './crashes.js';
import { watchSteps } from './steps.js';
import { changeOf, failsWith, filesIn, flatOf, folderWith, inFolderWith, namesIn, never } from './support.js';

const GRAPH = 'new/graph';
const flats = { first: await flatOf('first'), second: await flatOf('second') };

/** Takes the steps down, and fails those with the chosen numbers. */
function record(root: string, steps: Taken[], fails: (number: number) => boolean): void {
  let count = 0;
  watchSteps(root, async (step, perform) => {
    const hasFailed = fails(count++);
    const result = !hasFailed || step.type === 'write' ? await perform() : undefined;
    if (!hasFailed || step.type === 'write' || step.type === 'sync') steps.push({ ...step, hasFailed });
    if (hasFailed) throw Object.assign(new Error('EIO: i/o error'), { code: 'EIO', errno: -5 });
    return result;
  });
}

async function checkCrashes(steps: Taken[], allowed: string[][], partialCount: number): Promise<void> {
  for (const { cause, files } of crashesAfter(steps, partialCount)) {
    const names = await inFolderWith(files, (root) => namesIn(join(root, GRAPH)));
    assert.ok(
      allowed.some((one) => isDeepStrictEqual(one, names)),
      `${names.join()} when ${cause}`,
    );
  }
}

/** A life of appends, switches and an emptying in which some steps fail. Gives whether any did. */
async function live(from: number, failureCount: number): Promise<boolean> {
  const [root, steps] = [folderWith(), [] as Taken[]];
  let count = 0;
  record(root, steps, (number) => {
    count = number + 1;
    return number >= from && number < from + failureCount;
  });
  const failed = failsWith('SYSTEM_ERROR', root, 'i/o error');
  let folder: GraphFolder | undefined;
  while (!folder) await GraphFolder.open(join(root, GRAPH), never).then((opened) => (folder = opened.folder), failed);
  let names: string[] = [];
  let doubtful: string[][] = [];
  for (const name of ['a', 'first', 'b', 'emptied', 'c', 'second', 'd'] as const) {
    const isSwitch = name === 'first' || name === 'second';
    const wanted = isSwitch ? [name, 'late'] : name === 'emptied' ? [name] : [...names, name];
    const stepsBefore = count;
    try {
      if (isSwitch) await folder.switchTo(await folder.writeArrays(flats[name], never), [changeOf('late')]);
      else if (name === 'emptied') await folder.empty({ loadCount: 1, generation: name });
      else await folder.append([changeOf(name, 40)]);
      [names, doubtful] = [wanted, []];
    } catch (error) {
      failed(error);
      if (failureCount > 1 && error instanceof FarlaneError && error.message.includes('could not be taken off'))
        doubtful.push(wanted);
    }
    if (count > from && stepsBefore <= from + failureCount) await checkCrashes(steps, [names, ...doubtful], 2);
  }
  await folder.close().then(() => (doubtful = []), failed);
  assert.deepEqual(
    filesAfter(steps, () => true),
    filesIn(root),
  );
  await checkCrashes(steps, [names, ...doubtful], 0);
  return count > from;
}

for (const failureCount of [1, 3]) {
  test(`when any ${failureCount} of the steps in a row fail, what resolved is kept and what rejected is not, unless it says so`, async () => {
    let from = 0;
    while (await live(from, failureCount)) from++;
    assert.ok(from > 50);
  });
}

test('a record that an opening has shown survives a loss of power, though its sync had failed', async () => {
  const [root, steps] = [folderWith(), [] as Taken[]];
  let lastGood = Infinity;
  record(root, steps, (number) => number > lastGood);
  const { folder } = await GraphFolder.open(join(root, GRAPH), never);
  lastGood = steps.length;
  await assert.rejects(folder.append([changeOf('a')]), failsWith('SYSTEM_ERROR', 'could not be taken off'));
  await assert.rejects(folder.close(), failsWith('SYSTEM_ERROR', 'farlane-log-0'));
  lastGood = Infinity;
  assert.deepEqual(await namesIn(join(root, GRAPH)), ['a']);
  await checkCrashes(steps, [['a']], 0);
});
