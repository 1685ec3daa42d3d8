import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import type { TestContext } from 'node:test';
import { fileURLToPath } from 'node:url';
import type * as RDF from '@rdfjs/types';
import { Engine, type EngineOptions } from 'farlane';
import { Graph, type GraphOptions, type LoadInput, type QueryOptions } from 'farlane/graph';
import { Parser } from 'n3';
import { keyOf } from '#src/graph/model/terms.js';
import { connectCalls } from '../../support/remote-calls.js';
import type { NodeDriver } from './node-main.js';

export const strategies = ['read', 'ship', 'auto'] as const;

export const quadsOf = (trig: string): RDF.Quad[] => new Parser().parse(`@prefix : <urn:> . ${trig}`);

export async function startEngines(context: TestContext, options: EngineOptions[]) {
  const engines = await Promise.all(options.map((each) => Engine.start({ transports: ['tcp'], ...each })));
  context.after(() => Promise.all(engines.map((engine) => engine.close())));
  return engines;
}

export async function openGraph(context: TestContext, options: GraphOptions = {}) {
  const graph = await Graph.open(options);
  context.after(() => graph.close());
  return graph;
}

/** In this process. The engines are named `a`, `b` and so on, so the nodes are numbered in that order. */
export async function startCluster(
  context: TestContext,
  options: GraphOptions = {},
  each: EngineOptions[] = [{}, {}, {}],
) {
  const engines = await startEngines(
    context,
    each.map((own, at) => ({ name: 'abcdefgh'[at], ...own })),
  );
  const members = engines.map(({ address }) => address);
  const open = (engine: Engine) => openGraph(context, { threads: 0, ...options, cluster: { engine, members } });
  const graphs = await Promise.all(engines.map(open));
  const load = (input: LoadInput) => Promise.all(graphs.map((graph) => graph.load(input)));
  return { engines, graphs, open, load };
}

export async function select(graph: Graph, text: string, options?: QueryOptions) {
  const result = await graph.query(text, options);
  assert.equal(result.type, 'select');
  return result;
}

/** A line for each row, sorted. */
export async function linesOf(graph: Graph, text: string, options?: QueryOptions): Promise<string[]> {
  const { variables, rows } = await select(graph, `PREFIX : <urn:> ${text}`, options);
  return Array.from(rows, (row) => variables.map((name) => row[name] && keyOf(row[name])).join(' ')).sort();
}

/** A node in a process of its own, over TCP. */
export async function spawnNode(options: EngineOptions) {
  const program = fileURLToPath(new URL('./node-main.js', import.meta.url));
  const child = fork(program, [JSON.stringify(options)], { execArgv: [], serialization: 'advanced' });
  const ended = once(child, 'exit').then(String);
  const driver = await connectCalls<NodeDriver>({ send: (call) => child.send(call), incoming: child }, ended);
  const kill = async () => {
    child.kill('SIGKILL');
    await ended;
  };
  return { ...driver, child, kill, [Symbol.asyncDispose]: kill };
}
