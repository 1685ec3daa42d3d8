import { Engine } from 'farlane';
import { Graph } from 'farlane/graph';
import { strategies } from '#src/graph/storage/backend.js';
import type { Subject } from './w3c-suite.js';

export async function openOneNode(): Promise<Subject> {
  const graph = await Graph.open();
  return {
    load: (input, options) => graph.load(input, options),
    ask: async (text, options) => [await graph.query(text, options)],
    [Symbol.asyncDispose]: () => graph.close(),
  };
}

/** Three engines, for one graph after another. Each query is asked with each strategy, of the nodes in turn. */
export async function startThreeNodes(): Promise<{ open: () => Promise<Subject> } & AsyncDisposable> {
  const engines = await Promise.all([0, 1, 2].map(() => Engine.start({ listen: '127.0.0.1:0', transports: ['tcp'] })));
  const members = engines.map(({ address }) => address);
  let graphCount = 0;
  let queryCount = 0;

  async function open(): Promise<Subject> {
    const name = `graph-${graphCount++}`;
    const graphs = await Promise.all(engines.map((engine) => Graph.open({ cluster: { engine, members, name } })));
    return {
      load: (input, options) => Promise.all(graphs.map((graph) => graph.load(input, options))),
      ask(text, options) {
        const first = queryCount++;
        return Promise.all(
          strategies.map((strategy, at) => graphs[(first + at) % 3]!.query(text, { ...options, strategy })),
        );
      },
      [Symbol.asyncDispose]: async () => void (await Promise.all(graphs.map((graph) => graph.close()))),
    };
  }
  return { open, [Symbol.asyncDispose]: async () => void (await Promise.all(engines.map((engine) => engine.close()))) };
}
