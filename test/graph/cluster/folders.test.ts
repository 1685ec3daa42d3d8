import assert from 'node:assert/strict';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import type { Engine } from 'farlane';
import { Graph } from 'farlane/graph';
import { waitUntil } from '../../support/waiting.js';
import { folderWith } from '../disk/support.js';
import {
  ALL,
  closeAll,
  expectLoads,
  first,
  inputOf,
  large,
  last,
  loadAll,
  small,
  startNodes,
  type Input,
} from './folder-rig.js';
import { linesOf } from './rig.js';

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
