// A member of a graph in a process of its own. It ends with its parent.
import { Engine, type EngineOptions } from 'farlane';
import { Graph } from 'farlane/graph';
import { Member } from '#src/graph/cluster/member.js';
import { Driver, serveCalls } from '../../support/remote-calls.js';
import { watchSteps } from '../disk/steps.js';

export class NodeDriver extends Driver {
  readonly address: string;
  readonly #engine: Engine;
  #graph: Graph | undefined;
  #onEvent: ((event: string) => unknown) | undefined;

  constructor(engine: Engine) {
    super();
    this.#engine = engine;
    this.address = engine.address;
  }

  async open(members: string[], path?: string) {
    this.#graph = await Graph.open({ path, cluster: { engine: this.#engine, members } });
  }

  load(path: string) {
    return this.#graph!.load(path);
  }

  /** Its events are its steps in that folder, and its requests. Call it before `open`. */
  watch(path: string) {
    const pass = (event: string) => this.#onEvent?.(event);
    watchSteps(path, (step, perform) => (pass(`${step.type} ${step.path}`), perform()));
    const send = Reflect.get(Member.prototype, 'send');
    Reflect.set(Member.prototype, 'send', function (this: Member, ...words: Parameters<Member['send']>) {
      pass(`ask ${words[1]}`);
      return send.apply(this, words);
    });
  }

  /** Kills itself just before the given one of the events that match. */
  dieAt(pattern: RegExp, count: number) {
    this.#onEvent = (event) => pattern.test(event) && --count === 0 && process.kill(process.pid, 'SIGKILL');
  }

  /** Answers, and then runs no JavaScript for that long. */
  block(durationMs: number) {
    setImmediate(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs));
  }
}

const engine = await Engine.start({ transports: ['tcp'], ...(JSON.parse(process.argv[2]!) as EngineOptions) });
process.on('disconnect', () => process.exit());
serveCalls({ send: (reply) => process.send!(reply), incoming: process }, new NodeDriver(engine));
