import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  Engine,
  FarlaneError,
  type AddedLabels,
  type EngineOptions,
  type MetadataStatus,
  type Region,
  type WaitOptions,
} from 'farlane';
import { Cache, type CacheOptions, type CloseOptions, type HandOverProgress } from 'farlane/cache';
import { assertBytes, MiB, pattern } from '../../support/bytes.js';
import { Driver } from '../../support/remote-calls.js';
import { waitUntil } from '../../support/waiting.js';
import { sizeOf, valueOf } from './contents.js';
import { setTrap, watchHandlers, type Step } from './traps.js';

export interface LoadOptions {
  keys: string[];
  seed?: number;
  /** Of the calls, from 0 to 1. */
  putShare?: number;
  batchSize?: number;
}

export interface LoadCounts {
  hits: number;
  misses: number;
  /** Puts that gave true, and those that gave false. */
  stored: number;
  present: number;
}

interface Load {
  counts: LoadCounts;
  isOver: boolean;
  ended: Promise<unknown>;
}

export async function start(options?: EngineOptions): Promise<Member> {
  return new Member(await Engine.start(options));
}

/** An engine with a cache, which checks every value that it gets. */
export class Member extends Driver {
  readonly address: string;
  readonly #engine: Engine;
  readonly #handlerNames: Set<string>;
  readonly #life = new AbortController();
  readonly #idleRegions: Region[] = [];
  #cache!: Cache;
  #load: Load | undefined;
  #release: (() => void) | undefined;
  #watchGate: Promise<void> | undefined;
  #openWatchGate = (): void => {};
  #status: MetadataStatus | undefined;
  #labels: AddedLabels | undefined;

  constructor(engine: Engine) {
    super();
    this.address = engine.address;
    this.#engine = engine;
    this.#handlerNames = watchHandlers(engine);
    const addLabels = engine.addLabels.bind(engine);
    engine.addLabels = async (...args) => (this.#labels = await addLabels(...args));
    const watchMembers = engine.watchMembers.bind(engine);
    const gate = () => this.#watchGate;
    const noteStatus = (status: MetadataStatus) => (this.#status = status);
    engine.watchMembers = async function* (options) {
      const onStatus = (status: MetadataStatus) => options?.onStatus?.(noteStatus(status));
      for await (const members of watchMembers({ ...options, onStatus })) {
        await gate();
        yield members;
      }
    };
  }

  async open(options: CacheOptions) {
    this.#cache = await Cache.open(this.#engine, options);
  }

  /** From a region, which is overwritten as soon as the call has settled. */
  put(keys: string[], generation = 0, options?: WaitOptions) {
    return this.#withRoom(keys, (views) => {
      const items = keys.map((key, index) => ({ key, value: views[index]! }));
      for (const { key, value } of items) value.set(valueOf(key, generation));
      return this.#cache.putMany(items, options);
    });
  }

  /** Gives the keys that were misses. */
  get(keys: string[], generation = 0) {
    return this.#withRoom(keys, async (views) => {
      const sizes = await this.#cache.getMany(keys.map((key, index) => ({ key, into: views[index]! })));
      return keys.filter((key, index) => {
        const size = sizes[index];
        if (size !== undefined) assertBytes(views[index]!.subarray(0, size), valueOf(key, generation), key);
        return size === undefined;
      });
    });
  }

  remove(keys: string[], options?: WaitOptions) {
    return this.#cache.remove(keys, options);
  }

  clear(options?: WaitOptions) {
    return this.#cache.clear(options);
  }

  async holders() {
    return (await this.#cache.stats()).holders;
  }

  /** Of the metadata service, as the cache has been told it. */
  status() {
    return this.#status;
  }

  isLastSigner() {
    return this.#labels!.isLastSigner();
  }

  /** What the cache has on its engine. */
  async holdings() {
    await Promise.all(this.#idleRegions.splice(0).map((region) => region.close()));
    const { regions, grants } = this.#engine.stats();
    const own = (await this.#engine.members()).find(({ id }) => id === this.#engine.id);
    const labels = Object.keys(own?.labels ?? {}).filter((label) => label.startsWith('farlane/'));
    return { regions, grants, labels, handlers: [...this.#handlerNames] };
  }

  /** Two callers get and put batches of these keys, chosen by the seed. */
  startLoad({ keys, seed = 1, putShare = 0, batchSize = 8 }: LoadOptions) {
    const draws = pattern(2 ** 16, seed);
    let at = 0;
    const draw = (): number => draws.readUInt16LE((at = (at + 2) % draws.length)) / 2 ** 16;
    const counts = { hits: 0, misses: 0, stored: 0, present: 0 };
    const load: Load = (this.#load = { counts, isOver: false, ended: Promise.resolve() });
    const run = async (): Promise<void> => {
      for (; !load.isOver && !this.#life.signal.aborted; await nextTurn()) {
        const batch = Array.from({ length: batchSize }, () => keys[Math.floor(draw() * keys.length)]!);
        if (draw() < putShare) {
          for (const isNew of await this.put(batch)) counts[isNew ? 'stored' : 'present']++;
        } else {
          const missCount = (await this.get(batch)).length;
          counts.misses += missCount;
          counts.hits += batch.length - missCount;
        }
      }
    };
    load.ended = Promise.all([run(), run()]);
    load.ended.catch(() => (load.isOver = true));
  }

  /** Resolves once the load has dealt with that many more keys, and rejects if it has failed. */
  async awaitLoad(keyCount: number) {
    const load = this.#load!;
    const total = (): number => load.counts.hits + load.counts.misses + load.counts.stored + load.counts.present;
    const goal = total() + keyCount;
    await waitUntil('the load has gone on', () => load.isOver || total() >= goal);
    if (load.isOver) await load.ended;
  }

  async endLoad() {
    const load = this.#load!;
    load.isOver = true;
    await load.ended;
    return load.counts;
  }

  /** Traps are those of the whole process. */
  signalAt(step: Step, signal: 'SIGSTOP' | 'SIGKILL') {
    setTrap(step, () => void process.kill(process.pid, signal));
  }

  failAt(step: Step) {
    setTrap(step, () => Promise.reject(new FarlaneError('PEER_UNREACHABLE', 'the connection has broken')));
  }

  /** Only the call that comes to this step waits, until `release`. */
  holdAt(step: Step) {
    this.#release = undefined;
    setTrap(step, () => new Promise((resolve) => (this.#release = resolve)));
  }

  awaitHold() {
    return waitUntil('a call is held', () => this.#release !== undefined);
  }

  /** With a step, it holds the next call that comes to that one. */
  release(next?: Step) {
    this.#release?.();
    if (next) this.holdAt(next);
  }

  /** The cache hears of no change of members until `catchUp`. */
  lag() {
    this.#watchGate = new Promise((resolve) => (this.#openWatchGate = resolve));
  }

  catchUp() {
    this.#openWatchGate();
  }

  /** Gives the last progress. */
  async closeCache(options: Omit<CloseOptions, 'onProgress'> = {}) {
    let last: HandOverProgress | undefined;
    await this.#cache.close({ ...options, onProgress: (progress) => (last = progress) });
    return last;
  }

  closeEngine(options?: WaitOptions) {
    this.#life.abort();
    return this.#engine.close(options);
  }

  async #withRoom<Result>(keys: string[], work: (views: Buffer[]) => Promise<Result>): Promise<Result> {
    const byteLength = keys.reduce((total, key) => total + sizeOf(key), 0);
    assert.ok(byteLength <= 16 * MiB);
    const region = this.#idleRegions.pop() ?? (await this.#engine.allocate(16 * MiB));
    let end = 0;
    const views = keys.map((key) => region.view((end += sizeOf(key)) - sizeOf(key), sizeOf(key)));
    try {
      return await work(views);
    } finally {
      for (const view of views) view.fill(0xee);
      this.#idleRegions.push(region);
    }
  }
}
