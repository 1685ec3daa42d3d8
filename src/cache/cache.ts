import {
  checkFunction,
  checkWaitOptions,
  closeWithin,
  Closing,
  Deadline,
  FarlaneError,
  flagOr,
  invalid,
  messageOf,
  OpenCalls,
  OptionNames,
  randomId,
  STALL_LIMIT_MS,
  text,
  waitOptionNames,
  wholeNumber,
  wholeNumberOr,
} from '../core/index.js';
import { Engine, Service, type WaitOptions } from '../transfer/index.js';
import { Client, throwIfAnyFailed } from './client/client.js';
import type { Destination } from './client/search.js';
import { Values, type Local } from './client/values.js';
import { directoryOf } from './cluster/directory.js';
import { Links } from './cluster/links.js';
import type { HolderInfo } from './cluster/placement.js';
import { Roster } from './cluster/roster.js';
import { Holder } from './holder/holder.js';
import { keyProblem } from './keys.js';
import { limits } from './limits.js';
import { Figures, type Operation } from './metrics.js';
import { witnessRequests, type Testimony } from './protocol/messages.js';
import { serviceNameOf } from './protocol/packets.js';
import type {
  CacheOptions,
  CacheStats,
  CloseOptions,
  GetItem,
  HolderStats,
  PagesOptions,
  Pieces,
  PutItem,
  RangesOptions,
} from './types.js';

type Sizes = (number | undefined)[];

const waitNames = ['signal', 'timeoutMs'] as const;
const openNames = OptionNames.of<CacheOptions>()(['name', 'lendBytes', 'replicas', ...waitNames]);
const pagesNames = OptionNames.of<PagesOptions>()(['pageSize', 'pages', 'offsets', ...waitNames]);
const rangesNames = OptionNames.of<RangesOptions>()(['ranges', 'counts', ...waitNames]);
const closeNames = OptionNames.of<CloseOptions>()(['handOver', 'onProgress', ...waitNames]);
const NO_FIGURES = { keys: 0, usedBytes: 0, indexBytes: 0, hits: 0, misses: 0, puts: 0, evictions: 0 };

/** A copy, so that the caller may use its array again at once. */
function arrayOf<Item>(name: string, items: readonly Item[]): Item[] {
  if (!Array.isArray(items)) throw invalid(name, 'an array', items);
  return [...(items as readonly Item[])];
}

function checkedKeys(keys: readonly string[]): string[] {
  const copy = arrayOf('keys', keys);
  for (let index = 0; index < copy.length; index++) {
    const problem = keyProblem(copy[index]);
    if (problem) throw problem;
  }
  return copy;
}

function wrongSize(key: string, size: number, roomBytes: number): FarlaneError {
  const message = `the value of ${JSON.stringify(key.slice(0, 100))} has ${size} bytes, and the room for it ${roomBytes}`;
  return new FarlaneError('OUT_OF_RANGE', message, { hint: 'cache.sizes() gives the sizes of values.' });
}

/**
 * Values by key, in the memory of any number of processes. A key names its content, so a value never changes. Leave the
 * memory of a call alone until it settles; after that nothing touches it.
 */
export class Cache implements AsyncDisposable {
  readonly name: string;
  readonly #engine: Engine;
  readonly #links: Links;
  readonly #client: Client;
  readonly #calls = new OpenCalls('the cache');
  readonly #figures = new Figures();
  readonly #subscriptions: { close(): void }[] = [];
  readonly #closing = new Closing();
  #holder: Holder | undefined;

  private constructor(engine: Engine, name: string, replicas: number) {
    this.name = name;
    this.#engine = engine;
    this.#links = new Links(engine, randomId(), new Roster(directoryOf(engine, name)));
    this.#client = new Client(name, replicas, this.#links);
  }

  /** Holders meet through the engine's `metadata`. With none, the cache is that engine's alone. */
  static async open(engine: Engine, options: CacheOptions = {}): Promise<Cache> {
    if (!(engine instanceof Engine)) throw invalid('engine', 'an Engine', engine);
    openNames.check(options);
    checkWaitOptions(options);
    const name = text('name', options.name ?? 'kv', limits.nameLength);
    const lendBytes = wholeNumberOr(0, 'lendBytes', options.lendBytes);
    const cache = new Cache(engine, name, wholeNumber('replicas', options.replicas ?? 1, 1, limits.replicas));
    // Registering a large pool with a card takes minutes.
    const limitMs = lendBytes > 0 ? Infinity : STALL_LIMIT_MS;
    const subject = `opening the cache ${JSON.stringify(name)}`;
    try {
      await cache.#calls.run(subject, options, (deadline) => cache.#open(lendBytes, deadline), limitMs);
      return cache;
    } catch (error) {
      await cache.close({ handOver: false });
      throw error;
    }
  }

  /** False, and no change, if the key is there. */
  async put(key: string, value: Pieces, options: WaitOptions = {}): Promise<boolean> {
    const values = new Values(this.#engine);
    values.addBuffers('value', value);
    const [isNew] = await this.#put([key], values, options, waitOptionNames);
    if (values.failures.size > 0) throw values.failures.get(0)!;
    return isNew!;
  }

  /** Undefined for a miss. */
  async get(key: string, options: WaitOptions = {}): Promise<Buffer | undefined> {
    const values = new Values(this.#engine);
    values.addBuffers('into', []);
    let value: Buffer | undefined;
    const prepare = (_: number, size: number): undefined =>
      void values.replace(0, (value = Buffer.allocUnsafeSlow(size)));
    const [size] = await this.#find('get', [key], options, waitOptionNames, { values, prepare });
    if (values.failures.size > 0) throw values.failures.get(0)!;
    return size === undefined ? undefined : value;
  }

  /** If some keys fail, this and the other batches reject with a `BatchError`, which has the results of the rest. */
  async putMany(items: readonly PutItem[], options: WaitOptions = {}): Promise<boolean[]> {
    const values = new Values(this.#engine);
    const keys = arrayOf('items', items).map((item) => (values.addBuffers('value', item?.value), item?.key));
    return this.#putAll(keys, values, options, waitOptionNames);
  }

  /** For each key its value's length, or undefined for a miss. After a miss, `into` may have been written. */
  async getMany(items: readonly GetItem[], options: WaitOptions = {}): Promise<Sizes> {
    const values = new Values(this.#engine);
    const keys = arrayOf('items', items).map((item) => (values.addBuffers('into', item?.into), item?.key));
    return this.#getAll(keys, values, options, waitOptionNames, false, (size) => size);
  }

  async putPages(keys: readonly string[], local: Local, options: PagesOptions): Promise<boolean[]> {
    return this.#putAll(arrayOf('keys', keys), this.#pages(keys, local, options), options, pagesNames);
  }

  /** For each key, whether it was a hit. A value that is not as large as its pages is an error. */
  async getPages(keys: readonly string[], local: Local, options: PagesOptions): Promise<boolean[]> {
    const isHit = (size: number | undefined): boolean => size !== undefined;
    return this.#getAll(arrayOf('keys', keys), this.#pages(keys, local, options), options, pagesNames, true, isHit);
  }

  /** Values of any pieces, in one memory or several, with no object for each piece. */
  async putRanges(
    keys: readonly string[],
    local: Local | readonly Local[],
    options: RangesOptions,
  ): Promise<boolean[]> {
    return this.#putAll(arrayOf('keys', keys), this.#ranges(keys, local, options), options, rangesNames);
  }

  async getRanges(keys: readonly string[], local: Local | readonly Local[], options: RangesOptions): Promise<Sizes> {
    return this.#getAll(
      arrayOf('keys', keys),
      this.#ranges(keys, local, options),
      options,
      rangesNames,
      false,
      (size) => size,
    );
  }

  /** For each key its value's length, or undefined. Like `has` and `prefixLength`, it counts as a use of each. */
  async sizes(keys: readonly string[], options: WaitOptions = {}): Promise<Sizes> {
    return await this.#lookUp(keys, options);
  }

  async has(keys: readonly string[], options: WaitOptions = {}): Promise<boolean[]> {
    return (await this.#lookUp(keys, options)).map((size) => size !== undefined);
  }

  /** How many of the first keys are all there. */
  async prefixLength(keys: readonly string[], options: WaitOptions = {}): Promise<number> {
    const sizes = await this.#lookUp(keys, options);
    const firstMiss = sizes.indexOf(undefined);
    return firstMiss < 0 ? sizes.length : firstMiss;
  }

  /** For each key, whether it was there. It rejects, and names the holder, unless it has reached all that are listed. */
  async remove(keys: readonly string[], options: WaitOptions = {}): Promise<boolean[]> {
    const checked = checkedKeys(keys);
    return this.#run('remove', options, waitOptionNames, (deadline) =>
      this.#client.remove(checked, this.#holder?.self, deadline),
    );
  }

  /** Removes all values, and gives how many the holders had, with each replica. It rejects as `remove` does. */
  async clear(options: WaitOptions = {}): Promise<number> {
    return this.#run('remove', options, waitOptionNames, (deadline) =>
      this.#client.clear(this.#holder?.self, deadline),
    );
  }

  /** It asks every listed holder. */
  async stats(options: WaitOptions = {}): Promise<CacheStats> {
    waitOptionNames.check(options);
    checkWaitOptions(options);
    const holders = await this.#calls.run('asking the holders', options, (deadline) =>
      Promise.all(this.#links.roster.placement.holders.map((holder) => this.#statsOf(holder, deadline))),
    );
    const { hits, misses, puts } = this.#figures;
    return { hits: hits.get + hits.lookup, misses: misses.get + misses.lookup, puts, holders };
  }

  /** A holder first hands its values to the others, as far as their room and the deadline allow. */
  async close(options: CloseOptions = {}): Promise<void> {
    closeNames.check(options);
    const { handOver, onProgress, signal, timeoutMs } = options;
    flagOr(true, 'handOver', handOver);
    if (onProgress !== undefined) checkFunction('onProgress', onProgress);
    return closeWithin({ signal, timeoutMs }, (deadline) =>
      this.#closing.run(deadline, () => this.#close(deadline, options)),
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #open(lendBytes: number, deadline: Deadline): Promise<void> {
    const [engine, links] = [this.#engine, this.#links];
    this.#subscriptions.push(engine.beforeClose((signal) => this.close({ signal, timeoutMs: Infinity })));
    this.#subscriptions.push(
      new Service(engine, serviceNameOf(links.cacheId), witnessRequests, { testify: ({ id }) => this.#testify(id) }),
      engine.addMetrics((add, addHistogram) => this.#figures.report(add, addHistogram, this.name, links, this.#holder)),
    );
    await links.roster.open(deadline);
    if (lendBytes > 0) this.#holder = await Holder.open(links, lendBytes, deadline);
    await links.warmUp(deadline);
    deadline.throwIfExpired();
  }

  async #close(deadline: Deadline, options: CloseOptions): Promise<void> {
    await this.#calls.close(deadline);
    await this.#holder?.close(deadline, options);
    for (const subscription of this.#subscriptions) subscription.close();
    this.#links.close();
    this.#links.roster.close();
    await this.#client.close();
  }

  async #testify(id: string): Promise<Testimony> {
    const { roster } = this.#links;
    const { knowsCaller, hasStayed } = (await this.#holder?.standing.vouchFor(id)) ?? {
      knowsCaller: true,
      hasStayed: false,
    };
    const absence = await roster.takeAbsence(id);
    const sawRemovalWithoutCaller = knowsCaller ? absence?.sawRemoval === true : roster.removalCount > 0;
    return { knowsCaller, hasStayed, hasDroppedCaller: absence !== undefined, sawRemovalWithoutCaller };
  }

  #pages(keys: readonly string[], local: Local, options: PagesOptions): Values {
    pagesNames.check(options);
    const values = new Values(this.#engine);
    values.addPages(keys.length, local, options);
    return values;
  }

  #ranges(keys: readonly string[], local: unknown, options: RangesOptions): Values {
    rangesNames.check(options);
    const values = new Values(this.#engine);
    values.addRanges(keys.length, local, options);
    return values;
  }

  async #run<Result>(
    operation: Operation,
    options: WaitOptions,
    names: OptionNames,
    work: (deadline: Deadline) => Promise<Result>,
  ): Promise<Result> {
    names.check(options);
    checkWaitOptions(options);
    const startedAtMs = performance.now();
    const result = await this.#calls.run(`a ${operation} in the cache`, options, work);
    this.#figures.latencies[operation].record(performance.now() - startedAtMs);
    return result;
  }

  async #put(
    keys: string[],
    values: Values,
    options: WaitOptions,
    names: OptionNames,
  ): Promise<(boolean | undefined)[]> {
    using taken = values;
    const results = await this.#run('put', options, names, (deadline) => this.#client.put(keys, taken, deadline));
    for (const isNew of results) if (isNew) this.#figures.puts++;
    return results;
  }

  async #putAll(keys: string[], values: Values, options: WaitOptions, names: OptionNames): Promise<boolean[]> {
    const results = await this.#put(keys, values, options, names);
    throwIfAnyFailed(values, results);
    return results as boolean[];
  }

  async #find(
    operation: 'get' | 'lookup',
    keys: string[],
    options: WaitOptions,
    names: OptionNames,
    destination?: Destination,
  ): Promise<Sizes> {
    const sizes = await this.#run(operation, options, names, (deadline) =>
      this.#client.find(keys, deadline, destination),
    );
    let hitCount = 0;
    for (let index = 0; index < sizes.length; index++) if (sizes[index] !== undefined) hitCount++;
    this.#figures.hits[operation] += hitCount;
    this.#figures.misses[operation] += Math.max(0, sizes.length - hitCount - (destination?.values.failures.size ?? 0));
    return sizes;
  }

  #lookUp(keys: readonly string[], options: WaitOptions): Promise<Sizes> {
    return this.#find('lookup', checkedKeys(keys), options, waitOptionNames);
  }

  async #getAll<Result>(
    keys: string[],
    values: Values,
    options: WaitOptions,
    names: OptionNames,
    mustFill: boolean,
    resultOf: (size: number | undefined) => Result,
  ): Promise<Result[]> {
    using taken = values;
    const prepare = (index: number, size: number): FarlaneError | undefined => {
      const roomBytes = taken.layout.sizeOf(index);
      return size > roomBytes || (mustFill && size < roomBytes) ? wrongSize(keys[index]!, size, roomBytes) : undefined;
    };
    const results = (await this.#find('get', keys, options, names, { values, prepare })).map(resultOf);
    throwIfAnyFailed(values, results);
    return results;
  }

  async #statsOf(holder: HolderInfo, parent: Deadline): Promise<HolderStats> {
    const { id, name, address, lendBytes } = holder;
    const figures = await this.#links
      .of(holder)
      .run(parent, (connection, deadline) => connection.ask('stats', {}, deadline))
      .catch((error: unknown) => {
        parent.throwIfExpired();
        return { state: 'unreachable' as const, problem: messageOf(error), ...NO_FIGURES };
      });
    return { id, name, address, lendBytes, ...figures };
  }
}
