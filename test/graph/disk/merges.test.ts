import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { Graph } from 'farlane/graph';
import { watchSteps } from './steps.js';
import { folderWith, make } from './support.js';

const quadOf = (value: string) => make.quad(make.namedNode('x:s'), make.namedNode('x:p'), make.literal(value));

test('loads that add nothing do not let the log grow for ever', async () => {
  const path = folderWith();
  const graph = await Graph.open({ path, threads: 1 });
  await graph.load(Array.from({ length: 100 }, (_, at) => quadOf(`${at}`)));
  const [log] = readdirSync(path).filter((name) => name.includes('log'));
  await Promise.all(Array.from({ length: 4100 }, () => graph.load([quadOf('0')])));
  await graph.close({ timeoutMs: 60_000 });
  assert.ok(!readdirSync(path).includes(log!));
  await using reopened = await Graph.open({ path, threads: 1 });
  assert.deepEqual([reopened.stats().quadCount, reopened.stats().loadCount], [100, 4101]);
});

test('a large load that overtakes a merge is kept, however long its arrays take to write', async () => {
  const path = folderWith();
  watchSteps(path, async (step, perform) => {
    if (step.type === 'create' && step.path.includes('arrays')) await setTimeout(300);
    return perform();
  });
  const graph = await Graph.open({ path, threads: 1 });
  await graph.update(`INSERT DATA { <x:s> <x:p> "${'heavy'.repeat(110_000)}" }`);
  await graph.load([quadOf('long'.repeat(50_000))]);
  // It waits for any merge that is left.
  await graph.close({ timeoutMs: 60_000 });
  await using reopened = await Graph.open({ path, threads: 1 });
  assert.equal(reopened.stats().quadCount, 2);
});
