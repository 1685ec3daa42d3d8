// A member of a graph in a process of its own. It ends with its parent.
import { Engine, type EngineOptions } from 'farlane';
import { Graph } from 'farlane/graph';
import { Driver, serveCalls } from '../support/remote-calls.js';

export class NodeDriver extends Driver {
  readonly address: string;
  readonly #engine: Engine;
  #graph: Graph | undefined;

  constructor(engine: Engine) {
    super();
    this.#engine = engine;
    this.address = engine.address;
  }

  async open(members: string[]) {
    this.#graph = await Graph.open({ cluster: { engine: this.#engine, members } });
  }

  load(path: string) {
    return this.#graph!.load(path);
  }

  /** Answers, and then runs no JavaScript for that long. */
  block(durationMs: number) {
    setImmediate(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs));
  }
}

const engine = await Engine.start({ transports: ['tcp'], ...(JSON.parse(process.argv[2]!) as EngineOptions) });
process.on('disconnect', () => process.exit());
serveCalls({ send: (reply) => process.send!(reply), incoming: process }, new NodeDriver(engine));
