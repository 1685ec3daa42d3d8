// Loads files of LUBM into a store each, times L1 to L7, and prints the figures: node graph-main.js ENGINE SECONDS FILE...
import { closeSync, openSync, readSync } from 'node:fs';
import { lubmAnswer, lubmQuery, type LubmAnswer } from '../test/graph/lubm.js';
import { median } from './report.js';

const LEAST_RUNS = 3;
const READ_BYTES = 2 ** 20;

export type GraphEngine = 'Farlane' | 'oxigraph';

export interface GraphFigures {
  readonly tripleCount: number;
  readonly loadSeconds: number;
  /** Of the whole process, straight after this load. */
  readonly residentBytes: number;
  readonly queries: Record<string, { ms: number; answer: LubmAnswer }>;
}

interface Term {
  termType: string;
  value: string;
}

interface Loaded {
  tripleCount: number;
  /** Hands over every term of every row. */
  query: (text: string, variables: readonly string[], onTerm: (term: Term) => void) => Promise<void> | void;
}

async function farlaneLoader(): Promise<(path: string) => Promise<Loaded>> {
  const { Graph } = await import('farlane/graph');
  return async (path) => {
    const graph = await Graph.open();
    const { addedCount } = await graph.load(path);
    const query: Loaded['query'] = async (text, variables, onTerm) => {
      const result = await graph.query(text);
      if (result.type !== 'select') throw new Error(`a query gave ${result.type}`);
      for (const row of result.rows) for (const name of variables) onTerm(row[name]!);
    };
    return { tripleCount: addedCount, query };
  };
}

function* piecesOf(path: string): Generator<Uint8Array> {
  const file = openSync(path, 'r');
  const piece = new Uint8Array(READ_BYTES);
  for (let length; (length = readSync(file, piece)) > 0;) yield piece.subarray(0, length);
  closeSync(file);
}

async function oxigraphLoader(): Promise<(path: string) => Loaded> {
  const { Store } = await import('oxigraph');
  return (path) => {
    const store = new Store();
    store.load(piecesOf(path), { format: 'application/n-triples', no_transaction: true });
    const query: Loaded['query'] = (text, variables, onTerm) => {
      for (const row of store.query(text) as Map<string, Term>[]) for (const name of variables) onTerm(row.get(name)!);
    };
    return {
      get tripleCount() {
        return store.size;
      },
      query,
    };
  };
}

/** The median run. Each must give as much text as the first, whose answer is checked. */
async function timeQuery({ query }: Loaded, name: string, seconds: number): Promise<GraphFigures['queries'][string]> {
  const text = lubmQuery(name);
  const variables = /SELECT (.*) WHERE/.exec(text)![1]!.replaceAll('?', '').split(' ');
  const rows: Record<string, Term>[] = [];
  let [termCount, expectedLength] = [0, 0];
  await query(text, variables, ({ termType, value }) => {
    (rows[Math.floor(termCount / variables.length)] ??= {})[variables[termCount++ % variables.length]!] = {
      termType,
      value,
    };
    expectedLength += value.length;
  });
  const runsMs: number[] = [];
  for (const endMs = performance.now() + 1000 * seconds; runsMs.length < LEAST_RUNS || performance.now() < endMs;) {
    let length = 0;
    const startMs = performance.now();
    await query(text, variables, (term) => (length += term.value.length));
    runsMs.push(performance.now() - startMs);
    if (length !== expectedLength) throw new Error(`${name} gave ${length} characters, and at first ${expectedLength}`);
  }
  return { ms: median(runsMs), answer: lubmAnswer({ variables, rows }) };
}

const [engine, seconds, ...paths] = process.argv.slice(2);
const load = await (engine === 'Farlane' ? farlaneLoader() : oxigraphLoader());
const stores: [Loaded, GraphFigures][] = [];
for (const path of paths) {
  const startMs = performance.now();
  const loaded = await load(path);
  const [loadSeconds, residentBytes] = [(performance.now() - startMs) / 1000, process.memoryUsage.rss()];
  stores.push([loaded, { tripleCount: loaded.tripleCount, loadSeconds, residentBytes, queries: {} }]);
}
for (const name of ['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7']) {
  for (const [loaded, { queries }] of stores) queries[name] = await timeQuery(loaded, name, Number(seconds));
}
console.log(JSON.stringify(stores.map(([, figures]) => figures)));
