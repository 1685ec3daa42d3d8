// Loads files of LUBM into a store each, times L1 to L7, and prints the figures: node lubm-main.js ENGINE SECONDS FILE...
import { lubmAnswer, lubmQuery, type LubmAnswer } from '../../test/graph/lubm.js';
import { loaderOf, timeQuery, type GraphEngine, type Store } from './stores.js';

export interface GraphFigures {
  readonly tripleCount: number;
  readonly loadSeconds: number;
  /** Of the whole process, straight after this load. */
  readonly residentBytes: number;
  readonly queries: Record<string, { ms: number; answer: LubmAnswer }>;
}

const [engine, seconds, ...paths] = process.argv.slice(2);
const load = await loaderOf(engine as GraphEngine);
const stores: [Store, GraphFigures][] = [];
for (const path of paths) {
  const startMs = performance.now();
  const store = await load(path);
  const [loadSeconds, residentBytes] = [(performance.now() - startMs) / 1000, process.memoryUsage.rss()];
  stores.push([store, { tripleCount: store.quadCount, loadSeconds, residentBytes, queries: {} }]);
}
for (const name of ['L1', 'L2', 'L3', 'L4', 'L5', 'L6', 'L7']) {
  const text = lubmQuery(name);
  const variables = /SELECT (.*) WHERE/.exec(text)![1]!.replaceAll('?', '').split(' ');
  for (const [store, { queries }] of stores) {
    const { ms, rows = [] } = (await timeQuery([store], text, Number(seconds)))[0]!;
    queries[name] = { ms, answer: lubmAnswer({ variables, rows }) };
  }
}
console.log(JSON.stringify(stores.map(([, figures]) => figures)));
