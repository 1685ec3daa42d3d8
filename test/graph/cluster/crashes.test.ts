import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import type { Engine } from 'farlane';
import { freePort } from '../../support/metadata-servers.js';
import { waitUntil } from '../../support/waiting.js';
import { crashesAfter, type Taken } from '../disk/crashes.js';
import { watchSteps } from '../disk/steps.js';
import { folderWith } from '../disk/support.js';
import { closeAll, expectLoads, first, large, last, loadAll, NAMES, small, startNodes } from './folder-rig.js';
import { openGraph, spawnNode, startEngines } from './rig.js';

test('after a kill or a loss of power on all nodes at any step, a load is there whole or not at all', async (context) => {
  const { openAll } = await startNodes(context);
  const root = folderWith();
  const steps: Taken[] = [];
  watchSteps(root, (step, perform) => (steps.push(step), perform()));
  const graphs = await openAll(root);
  const loads = [first, small, large];
  /** By load: how many steps there were as it began, and as it first resolved. */
  const spans: [number, number][] = [];
  for (const { path } of loads) {
    const [start, loading] = [steps.length, graphs.map((graph) => graph.load(path))];
    spans.push([start, await Promise.race(loading).then(() => steps.length)]);
    await Promise.all(loading);
  }
  await closeAll(graphs);
  /** By the files: the load count that they open with. */
  const tried = new Map<string, number>();
  for (let count = spans[1]![0]; count <= spans[2]![1]; count++) {
    // Until it is held or switched to, a file of arrays is only a stray one.
    if (steps[count - 1]!.type === 'write' && steps[count - 1]!.path.includes('arrays')) continue;
    for (const { cause, files } of crashesAfter(steps.slice(0, count), 0)) {
      const key = Object.entries(files)
        .map(([path, bytes]) => path + bytes.toString('latin1'))
        .sort()
        .join();
      if (!tried.has(key)) {
        const again = await openAll(folderWith(files));
        tried.set(key, again[0]!.stats().loadCount);
        await expectLoads(again, loads.slice(0, tried.get(key)), cause);
        await closeAll(again);
      }
      assert.ok(tried.get(key)! >= spans.filter(([, resolved]) => resolved <= count).length, cause);
    }
  }
  assert.deepEqual([...new Set(tried.values())], [1, 2, 3]);
});

test('a disk that fills up on one node fails the load everywhere, unless it counts already', async (context) => {
  const { openAll } = await startNodes(context);
  for (const [name, input] of [
    ['a', small],
    ['b', small],
    ['a', large],
    ['b', large],
  ] as const) {
    const outcomes = new Set<string>();
    for (let allowedCount = 0, hasFailed = true; hasFailed; allowedCount++) {
      const root = folderWith();
      let leftCount = Infinity;
      // A file is written in place, or grows. Only one write of the arrays is tried.
      watchSteps(join(root, name), (step, perform) => {
        const grows =
          step.type === 'write' && step.path !== 'farlane-head' && (step.position === 0 || step.path.includes('log'));
        if (!grows || leftCount-- > 0) return perform();
        return Promise.reject(Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' }));
      });
      let graphs = await openAll(root);
      await loadAll(graphs, first);
      leftCount = allowedCount;
      const results = await Promise.allSettled(graphs.map((graph) => graph.load(input.path)));
      hasFailed = leftCount < 0;
      const { status } = results[0]!;
      for (const result of results) {
        assert.equal(result.status, status);
        if (result.status === 'rejected') assert.match(String(result.reason), /cannot write .*farlane-/);
      }
      if (hasFailed) outcomes.add(status);
      const loads = status === 'fulfilled' ? [first, input] : [first];
      await expectLoads(graphs, loads);
      if (status === 'rejected') assert.equal(readdirSync(join(root, name)).length, 3);
      // It goes on in the same run, or after a restart.
      if (allowedCount % 2 === 0) leftCount = Infinity;
      else {
        await closeAll(graphs);
        await expectLoads((graphs = await openAll(root)), loads);
        leftCount = Infinity;
      }
      await loadAll(graphs, last);
      await closeAll(graphs);
      await expectLoads((graphs = await openAll(root)), [...loads, last]);
      await closeAll(graphs);
    }
    assert.deepEqual([...outcomes], name === 'a' ? ['rejected'] : ['rejected', 'fulfilled']);
  }
});

describe('a node that is killed comes back to the same loads as the others', { concurrency: 2 }, () => {
  for (const [node, when, input, pattern, count, counts] of [
    [1, 'staged', small, /ask resolve/, 1, false],
    [0, 'built', small, /ask statistics/, 1, false],
    [1, 'synced and not ready', large, /sync farlane-head/, 1, false],
    [1, 'ready with a change', small, /write farlane-log/, 2, true],
    [1, 'ready with arrays', large, /create farlane-log/, 1, true],
    [0, 'about to decide', large, /create farlane-log/, 1, false],
    [0, 'the only one that knows of a change', small, /sync farlane-log/, 2, true],
    [0, 'the only one that knows of arrays', large, /unlink/, 1, true],
  ] as const) {
    test(`node ${node}, ${when}`, async (context) => {
      const root = folderWith();
      const [name, listen] = [NAMES[node]!, `127.0.0.1:${await freePort()}`];
      const engines = await startEngines(
        context,
        NAMES.filter((other) => other !== name).map((name) => ({ name })),
      );
      const members = [...engines.map(({ address }) => address), listen];
      const open = (engine: Engine) =>
        openGraph(context, { threads: 0, path: join(root, engine.name!), cluster: { engine, members } });
      await using victim = await spawnNode({ name, listen });
      await victim.watch(join(root, name));
      const [graphs] = await Promise.all([Promise.all(engines.map(open)), victim.open(members, join(root, name))]);
      await Promise.all([victim.load(first.path), loadAll(graphs, first)]);
      await victim.dieAt(pattern, count);
      const loading = Promise.allSettled(graphs.map((graph) => graph.load(input.path)));
      await assert.rejects(victim.load(input.path), /SIGKILL/);
      for (const result of await loading) {
        assert.equal(result.status, counts && node !== 0 ? 'fulfilled' : 'rejected');
        if (result.status === 'rejected' && counts) assert.match(String(result.reason), /may count on the other nodes/);
      }
      graphs.push(await open((await startEngines(context, [{ name, listen }]))[0]!));
      const loads = counts ? [first, input] : [first];
      await waitUntil('all are at one load', () => graphs.every((graph) => graph.stats().loadCount === loads.length));
      await expectLoads(graphs, loads);
      await loadAll(graphs, last);
      await expectLoads(graphs, [...loads, last]);
    });
  }
});
