import assert from 'node:assert/strict';
import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import type { Engine } from 'farlane';
import { Graph } from 'farlane/graph';
import { freePort } from '../../support/metadata-servers.js';
import { waitUntil } from '../../support/waiting.js';
import { linesOf, openGraph, spawnNode, startEngines, strategies } from './rig.js';
import { crashesAfter, type Taken } from '../disk/crashes.js';
import { watchSteps } from '../disk/steps.js';
import { folderWith } from '../disk/support.js';

const NAMES = ['a', 'b', 'c'];
const ALL = 'SELECT * { ?s ?p ?o }';
const inputs = folderWith();

interface Input {
  path: string;
  lines: string[];
}

function inputOf(name: string, count: number, padding = ''): Input {
  const lines = Array.from({ length: count }, (_, at) => `<urn:v${at}> <urn:${name}> "${name}${at}${padding}"`);
  const path = join(inputs, `${name}.nt`);
  writeFileSync(path, lines.map((line) => `${line} .\n`).join(''));
  return { path, lines };
}

const [first, small, large, last] = [
  inputOf('first', 120),
  inputOf('small', 6),
  inputOf('large', 90),
  inputOf('last', 5),
];

const loadAll = (graphs: Pick<Graph, 'load'>[], { path }: Input) =>
  Promise.all(graphs.map((graph) => graph.load(path)));
const closeAll = (graphs: Graph[]) => Promise.all(graphs.map((graph) => graph.close()));

async function expectLoads(graphs: Graph[], loads: Input[], cause = '') {
  const expected = loads.flatMap(({ lines }) => lines).sort();
  for (const [at, graph] of graphs.entries()) {
    const { loadCount, quadCount } = graph.stats();
    assert.deepEqual({ loadCount, quadCount }, { loadCount: loads.length, quadCount: expected.length }, cause);
    assert.deepEqual(await linesOf(graph, ALL, { strategy: strategies[at % 3] }), expected, cause);
  }
}

/** Three engines. Each node's folder has its name, under a root. */
async function startNodes(context: TestContext) {
  const engines = await startEngines(
    context,
    NAMES.map((name) => ({ name })),
  );
  const members = engines.map(({ address }) => address);
  const open = (node: number, root: string | undefined, folder = NAMES[node]!) =>
    openGraph(context, { threads: 0, path: root && join(root, folder), cluster: { engine: engines[node]!, members } });
  return { engines, members, open, openAll: (root: string) => Promise.all(NAMES.map((_, node) => open(node, root))) };
}

test('nodes come back from their folders, all at once or one by one, and go on', async (context) => {
  const { open, openAll } = await startNodes(context);
  const root = folderWith();
  let graphs = await openAll(root);
  const loads: Input[] = [];
  for (const input of [first, small, large]) {
    await loadAll(graphs, input);
    loads.push(input);
    await closeAll(graphs);
    await expectLoads((graphs = await openAll(root)), loads);
  }
  for (const node of [0, 1, 2]) {
    await graphs[node]!.close();
    graphs[node] = await open(node, root);
    await expectLoads(graphs, loads);
  }
  for (const { addedCount } of await loadAll(graphs, last)) assert.equal(addedCount, 5);
  await expectLoads(graphs, [...loads, last]);
  for (const graph of graphs) assert.deepEqual(await graph.check(), []);
});

test('a node that comes back with merged arrays is not read by what was known of its old ones', async (context) => {
  const { open, openAll } = await startNodes(context);
  const root = folderWith();
  const graphs = await openAll(root);
  const arraysIn = () =>
    readdirSync(join(root, 'b'))
      .filter((name) => name.includes('arrays'))
      .join();
  const loads = [inputOf('base', 900, 'x'.repeat(2000))];
  await loadAll(graphs, loads[0]!);
  const before = arraysIn();
  for (let round = 0; round < 30; round++) {
    loads.push(inputOf(`more${round}`, 30, 'x'.repeat(2000)));
    await loadAll(graphs, loads.at(-1)!);
  }
  await waitUntil('the merge is in the folder', () => !arraysIn().includes(before));
  await expectLoads(graphs, loads);
  await graphs[1]!.close();
  graphs[1] = await open(1, root);
  await expectLoads(graphs, loads);
  // It still knows all the loads, so another can catch up beside it.
  await closeAll([graphs[0]!, graphs[2]!]);
  [graphs[0], graphs[2]] = await Promise.all([open(0, root), open(2, undefined)]);
  for (const { path, lines } of loads) assert.equal((await graphs[2].load(path)).addedCount, lines.length);
  await expectLoads(graphs, loads);
});

test('a node without a folder, or with a lost one, is named until it has repeated the loads', async (context) => {
  const { open } = await startNodes(context);
  const root = folderWith();
  const openMixed = () => Promise.all([open(0, undefined), open(1, root), open(2, root)]);
  let graphs = await openMixed();
  const loads = [first, small, large];
  for (const input of loads) await loadAll(graphs, input);
  await closeAll(graphs);
  rmSync(join(root, 'c'), { recursive: true });
  graphs = await openMixed();
  const behind = [graphs[0], graphs[2]];
  await Promise.all(behind.map((graph) => assert.rejects(graph.load(small.path), /different input in load 1/)));
  for (const [doneCount, input] of loads.entries()) {
    const message = new RegExp(`node [02] \\([ac]\\) has done ${doneCount} of the graph's 3 loads`);
    for (const graph of graphs) await assert.rejects(linesOf(graph, ALL), { message, hint: /Repeat on that node/ });
    for (const { addedCount } of await loadAll(behind, input)) assert.equal(addedCount, input.lines.length);
  }
  await expectLoads(graphs, loads);
  await graphs[2].close();
  graphs[2] = await open(2, root);
  await expectLoads(graphs, loads);
});

test("a folder that is not this node's is refused with the cause, and stays as it was", async (context) => {
  const { engines, members, open, openAll } = await startNodes(context);
  const [root, other] = [folderWith(), folderWith()];
  const strangers = await openAll(other);
  await loadAll(strangers, large);
  await closeAll(strangers);
  const alone = await Graph.open({ path: join(root, 'alone') });
  await alone.load(small.path);
  await alone.close();
  const graphs = await openAll(root);
  for (const input of [first, small]) await loadAll(graphs, input);
  await closeAll(graphs.slice(1));
  const [engine, path] = [engines[1] as Engine, join(root, 'b')];
  const refuses = (opening: Promise<unknown>, message: RegExp) =>
    assert.rejects(opening, { code: 'INVALID_ARGUMENT', message });
  await refuses(Graph.open({ path }), /only the part of node 1 of a cluster of 3/);
  await refuses(
    Graph.open({ path, cluster: { engine, members: members.slice(0, 2) } }),
    /a cluster of 3, and this one has 2/,
  );
  await refuses(
    Graph.open({ path, cluster: { engine, members, name: 'other' } }),
    /the graph "graph", and this is "other"/,
  );
  await refuses(open(1, root, 'alone'), /a graph that was not in a cluster/);
  [graphs[1], graphs[2]] = await Promise.all([open(1, root), open(2, root)]);
  await graphs[1].close();
  await refuses(open(1, other, 'c'), /the part of node 2, and this is node 1/);
  await refuses(open(1, other), /node 1 \(b\).* hold parts of different graphs/);
  graphs[1] = await open(1, root);
  await expectLoads(graphs, [first, small]);
});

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
