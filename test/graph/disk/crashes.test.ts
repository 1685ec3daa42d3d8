import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { hasCode } from '#src/core/index.js';
import { Random } from '../../model/random.js';
import { crashesAfter, filesAfter } from './crashes.js';
import { checkRequests, makeRequests, type Progress } from './requests.js';
import { watchSteps, type Step } from './steps.js';
import { failsWith, filesIn, folderWith, inFolderWith } from './support.js';

const GRAPH = 'new/parents/graph';
const root = folderWith();
const steps: Step[] = [];
const progress: Progress = { begun: [], acknowledged: [] };
/** By the number of steps that were done: how far the requests had come by the time of the next. */
const progresses: Progress[] = [];
watchSteps(root, (step, perform) => {
  progresses.push(structuredClone(progress));
  steps.push(step);
  return perform();
});
await makeRequests(join(root, GRAPH), progress);
progresses.push(progress);

/** All but the first and the last write of an arrays file leave it alike: begun, and not named by the head. */
const isAmidArrays = (count: number): boolean =>
  [count - 2, count - 1, count].every((at) => steps[at]?.type === 'write' && steps[at].path.includes('arrays'));
const moments = [...progresses.entries()].filter(([count]) => !isAmidArrays(count));

test('after a kill or a loss of power at every step, all acknowledged requests are there, and only whole ones', async () => {
  assert.deepEqual(
    filesAfter(steps, () => true),
    filesIn(root),
    'the steps are all that was done to the files',
  );
  for (const [count, progress] of moments) {
    for (const { cause, files } of crashesAfter(steps.slice(0, count), 2)) {
      await inFolderWith(files, (copy) => checkRequests(join(copy, GRAPH), progress, cause));
    }
  }
});

test('each file, cut short after a kill at every step, is named in an error unless nothing acknowledged is lost', async () => {
  const random = new Random(1);
  const outcomes = { opened: 0, refused: 0 };
  for (const [count, progress] of moments) {
    const files = filesAfter(steps.slice(0, count), () => true);
    for (const [name, bytes] of Object.entries(files).filter(([, { length }]) => length > 0)) {
      const cut = bytes.subarray(0, bytes.length - random.magnitude(bytes.length));
      await inFolderWith({ ...files, [name]: cut }, async (copy) => {
        try {
          await checkRequests(join(copy, GRAPH), progress, `${name} is cut to ${cut.length} after ${count} steps`);
          outcomes.opened++;
        } catch (error) {
          if (!hasCode(error, 'FILE_CHANGED')) throw error;
          failsWith('FILE_CHANGED', join(copy, name))(error);
          outcomes.refused++;
        }
      });
    }
  }
  assert.ok(outcomes.opened > 0 && outcomes.refused > 0);
});

test('a process that is really killed, in a commit, a merge or a large load, leaves the same', async () => {
  const main = fileURLToPath(new URL('killed-main.js', import.meta.url));
  const after = (type: Step['type'], name: string): number =>
    steps.findLastIndex((step) => step.type === type && step.path.endsWith(name));
  for (const count of [after('sync', 'log-2'), after('sync', 'arrays-3'), after('unlink', 'arrays-3')]) {
    const watched = folderWith();
    const path = join(watched, GRAPH);
    const { signal, stdout, stderr } = spawnSync(process.execPath, [main, watched, path, `${count}`], {
      encoding: 'utf8',
    });
    assert.equal(signal, 'SIGKILL', stderr);
    await checkRequests(path, JSON.parse(stdout) as Progress, `it is killed after ${count} steps`);
  }
});
