import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'node:test';
import type { Graph } from 'farlane/graph';
import { folderWith } from '../disk/support.js';
import { linesOf, openGraph, startEngines, strategies } from './rig.js';

export const NAMES = ['a', 'b', 'c'];
export const ALL = 'SELECT * { ?s ?p ?o }';
const inputs = folderWith();

export interface Input {
  path: string;
  lines: string[];
}

export function inputOf(name: string, count: number, padding = ''): Input {
  const lines = Array.from({ length: count }, (_, at) => `<urn:v${at}> <urn:${name}> "${name}${at}${padding}"`);
  const path = join(inputs, `${name}.nt`);
  writeFileSync(path, lines.map((line) => `${line} .\n`).join(''));
  return { path, lines };
}

export const [first, small, large, last] = [
  inputOf('first', 120),
  inputOf('small', 6),
  inputOf('large', 90),
  inputOf('last', 5),
];

export const loadAll = (graphs: Pick<Graph, 'load'>[], { path }: Input) =>
  Promise.all(graphs.map((graph) => graph.load(path)));
export const closeAll = (graphs: Graph[]) => Promise.all(graphs.map((graph) => graph.close()));

export async function expectLoads(graphs: Graph[], loads: Input[], cause = '') {
  const expected = loads.flatMap(({ lines }) => lines).sort();
  for (const [at, graph] of graphs.entries()) {
    const { loadCount, quadCount } = graph.stats();
    assert.deepEqual({ loadCount, quadCount }, { loadCount: loads.length, quadCount: expected.length }, cause);
    assert.deepEqual(await linesOf(graph, ALL, { strategy: strategies[at % 3] }), expected, cause);
  }
}

/** Three engines. Each node's folder has its name, under a root. */
export async function startNodes(context: TestContext) {
  const engines = await startEngines(
    context,
    NAMES.map((name) => ({ name })),
  );
  const members = engines.map(({ address }) => address);
  const open = (node: number, root: string | undefined, folder = NAMES[node]!) =>
    openGraph(context, { threads: 0, path: root && join(root, folder), cluster: { engine: engines[node]!, members } });
  return { engines, members, open, openAll: (root: string) => Promise.all(NAMES.map((_, node) => open(node, root))) };
}
