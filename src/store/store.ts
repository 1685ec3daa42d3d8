import { resolve } from 'node:path';
import * as v from 'valibot';
import {
  closeWithin,
  Closing,
  Deadline,
  FarlaneError,
  finishAll,
  flagOr,
  ignore,
  invalid,
  OpenCalls,
  quote,
  wholeNumber,
  type WaitOptions,
} from '../core/index.js';
import { internalsOf, Service, type Engine, type Subscription } from '../transfer/index.js';
import { Catalogue, type Listing } from './catalogue.js';
import { choose } from './choice.js';
import { readInto } from './copies/buffers.js';
import { Grants } from './copies/grants.js';
import { openMemory } from './copies/memory-original.js';
import { openFiles } from './copies/originals.js';
import { Slots } from './copies/slots.js';
import { fetchBuffers, fetchTensors, lookupIn, selectionOf, type MemoryRequest } from './fetch-memory.js';
import { Finder } from './finder.js';
import { History } from './history.js';
import { FetchError, HoldsLog } from './holds.js';
import { storeLimits } from './limits.js';
import { Meter, type FetchTotals } from './meter.js';
import { addStoreMetrics } from './metrics.js';
import type { Bridge } from './mooncake/bridge.js';
import * as read from './options.js';
import { Parts } from './parts/parts.js';
import { publishOriginal, publishPart } from './publish.js';
import { pullFolder } from './pull-folder.js';
import { readManifest, Retrieval, type FetchContext } from './retrieval.js';
import { seedFolder } from './seed.js';
import type { CallContext, StoreContext } from './store-context.js';
import type { Role } from './swarm/holding.js';
import { Inventory } from './swarm/inventory.js';
import type { Pools } from './swarm/leasing.js';
import { checkpointSchema, storeRequests, type StoreService } from './swarm/messages.js';
import { ShardServer } from './swarm/shard-server.js';
import { Tallies } from './tallies.js';
import { readContents, readWanted } from './tensors/arguments.js';
import type {
  Buffers,
  Checkpoint,
  Contents,
  Fetched,
  FetchOptions,
  FetchTensorsOptions,
  FindOptions,
  Holds,
  ListTensorsOptions,
  OwnerOptions,
  Part,
  ProgressOptions,
  PublishOptions,
  PullOptions,
  Receipt,
  SeedOptions,
  Tensor,
  TensorDescription,
  WaitForOptions,
  WaitForReplicasOptions,
  WantedTensor,
} from './types.js';
import { waitForReplicas, waitForVersion } from './waiting.js';

/** Publishes checkpoints and fetches them, from peer to peer. An engine has one at most, which closes with it. */
export class Store implements AsyncDisposable {
  readonly #engine: Engine;
  readonly #context: StoreContext;
  readonly #service: Service<typeof storeRequests>;
  readonly #server: ShardServer;
  readonly #parts: Parts;
  readonly #subscriptions: Subscription[];
  readonly #bridge: Bridge | undefined;
  readonly #inventory = new Inventory((name, deadline) => this.#announce(name, deadline));
  readonly #holdsLog = new HoldsLog();
  readonly #lastRead: FetchContext['lastRead'] = {};
  readonly #totals: FetchTotals = { movedBytes: 0, reusedBytes: 0, badShardCount: 0 };
  // With the slots of our own calls, two nodes that fetch from each other could fill all, and neither could serve.
  readonly #pools: Pools;
  readonly #calls = new OpenCalls('the store');
  readonly #waits = new Set<Deadline>();
  readonly #closing = new Closing();

  private constructor(engine: Engine, mooncake: { Bridge: typeof Bridge } | undefined) {
    const { cluster, addressSpace } = internalsOf(engine);
    const caller = { engine, service: { ask: ((...request) => this.#service.ask(...request)) as StoreService['ask'] } };
    const life = new Deadline('the store');
    const tallies = new Tallies(caller, life);
    this.#engine = engine;
    this.#context = {
      ...caller,
      inventory: this.#inventory,
      slots: new Slots(engine),
      grants: new Grants(),
      catalogue: cluster && new Catalogue(cluster, engine.id, cluster.leaseMs),
      history: new History(),
      tallies,
      life,
    };
    this.#pools = { serving: new Slots(engine), cutting: new Slots(engine) };
    this.#parts = new Parts(this.#context);
    this.#server = new ShardServer(this.#context, this.#pools, (name) => this.#parts.listings(name));
    const handlers = { ...this.#server.handlers(), ...this.#parts.handlers(), ...tallies.handlers() };
    this.#service = new Service(engine, 'checkpoint store', storeRequests, handlers);
    this.#bridge = mooncake && new mooncake.Bridge(cluster!.store, addressSpace!, this.#inventory);
    this.#subscriptions = [
      engine.beforeClose((signal) => this.close({ signal, timeoutMs: Infinity })),
      engine.addMetrics((add) => addStoreMetrics(add, this.#inventory, this.#server, this.#totals)),
    ];
  }

  static async open(engine: Engine): Promise<Store> {
    const { cluster, addressSpace } = internalsOf(engine);
    const bridge = addressSpace && cluster?.store.kind === 'etcd' ? await import('./mooncake/bridge.js') : undefined;
    const store = new Store(engine, bridge);
    await store.#bridge?.keys.clearEarlierRuns();
    return store;
  }

  /**
   * Offers a file, a folder, or named buffers and tensors, as the next version of `name` or as a part of it. Files and
   * regions are served from where they are, so leave them unchanged; other buffers are copied. A folder that still has
   * the weights of a pull of `name` keeps that version's place in the order, unless it is given a step.
   */
  async publish(name: string, content: string | Contents, options: PublishOptions = {}): Promise<Checkpoint> {
    const onRelease = read.readOnRelease(options);
    try {
      read.checkName(name);
      read.checkOptions('publish', options);
      const settings = read.readPublishing(options, onRelease);
      const meetingPlaces = read.readFrom(this.#engine, options);
      const source = typeof content === 'string' ? read.readPath('the content', content) : readContents(content);
      return await this.#run(`publishing ${quote(name)}`, options, async (context) => {
        const isPath = typeof source === 'string';
        const original = await (isPath
          ? openFiles(name, source, settings, context.deadline)
          : openMemory(this.#engine, source, settings, context.deadline));
        const publishing = { ...context, parts: this.#parts, settings };
        if (!settings.part) return publishOriginal(name, original, publishing);
        return publishPart(name, original, isPath ? [] : source.tensors, meetingPlaces, publishing);
      });
    } catch (error) {
      onRelease();
      throw error;
    }
  }

  /** Serves a folder that was pulled or published earlier, as the version that it is. No other holder need be alive. */
  async seed(name: string, folder: string, options: SeedOptions = {}): Promise<Checkpoint> {
    read.checkName(name);
    read.checkOptions('seed', options);
    const path = resolve(read.readPath('the folder', folder));
    const allowOutsideLinks = flagOr(false, 'allowOutsideLinks', options.allowOutsideLinks);
    return this.#run(`seeding ${quote(name)}`, options, (context) =>
      seedFolder(context, name, path, allowOutsideLinks),
    );
  }

  /** Brings the latest version into memory, and serves it to others until it is closed or dropped. */
  async fetch(name: string, options: FetchOptions = {}): Promise<Fetched> {
    read.checkName(name);
    read.checkOptions('fetch', options);
    const request = this.#readMemoryRequest(options);
    const worker = read.readWorker(this.#engine, options, request.only !== undefined);
    return this.#retrieve(name, options, { worker }, async (context) => {
      const choice = await choose(context, name);
      if (!choice) return this.#bridge?.fetch(context, name, this.#holdsLog, request);
      const fetching = Retrieval.run(context, choice, (retrieval) => fetchBuffers(retrieval, this.#holdsLog, request));
      return this.#tellingHolds(fetching, request.into);
    });
  }

  /** Brings the latest version into a folder, moving only what differs, and serves it to others until it is dropped. */
  async pull(name: string, folder: string, options: PullOptions = {}): Promise<Receipt> {
    read.checkName(name);
    read.checkOptions('pull', options);
    const request = { root: resolve(read.readPath('the folder', folder)), ...read.readChoice(options) };
    const worker = read.readWorker(this.#engine, options, request.only !== undefined);
    return this.#retrieve(
      name,
      options,
      { worker },
      async (context) =>
        (await pullFolder(context, name, request)) ?? this.#bridge?.pull(context, name, request.root, request.only),
    );
  }

  /** Brings tensors, or slices of them, and serves them to ranks that want the same until they are closed or dropped. */
  async fetchTensors(
    name: string,
    tensors: readonly WantedTensor[],
    options: FetchTensorsOptions = {},
  ): Promise<Fetched<Tensor>> {
    read.checkName(name);
    read.checkOptions('fetchTensors', options);
    const [wanted, request] = [readWanted(tensors), this.#readMemoryRequest(options)];
    const taker = {
      worker: read.readWorker(this.#engine, options, false),
      selection: selectionOf(wanted, request.only),
    };
    return this.#retrieve(name, options, taker, async (context) => {
      const choice = await choose(context, name);
      if (!choice) return undefined;
      const fetching = Retrieval.run(context, choice, (retrieval) =>
        fetchTensors(retrieval, this.#holdsLog, wanted, request),
      );
      return this.#tellingHolds(fetching, request.into);
    });
  }

  /** Which version each of these holds, as this store's fetches have left them. */
  holdsOf(into: Buffers): Map<string, Holds> {
    return this.#holdsLog.of(readInto(this.#engine, into));
  }

  /** The version that a fetch would take. */
  async find(name: string, options: ListTensorsOptions = {}): Promise<Checkpoint> {
    read.checkName(name);
    read.checkOptions('find', options);
    return this.#lookUp(name, options, async (context) => {
      const checkpoint = (await choose(context, name))?.checkpoint ?? (await context.describePayload(name));
      return checkpoint && { ...checkpoint };
    });
  }

  /** The tensors of its safetensors files. It moves only the manifest. */
  async tensors(name: string, options: ListTensorsOptions = {}): Promise<TensorDescription[]> {
    read.checkName(name);
    read.checkOptions('find', options);
    const { only } = read.readChoice(options);
    return this.#lookUp(name, options, async (context) => {
      const choice = await choose(context, name);
      if (!choice) return undefined;
      const { layout } = await readManifest(context, choice);
      return lookupIn(layout, only, name)
        .list()
        .map((number) => {
          const tensor = layout.tensors[number]!;
          return {
            name: tensor.name,
            dtype: tensor.dtype,
            shape: [...tensor.shape],
            file: layout.files[tensor.file]!.path,
          };
        });
    });
  }

  /** The latest version of each name that begins with the prefix, sorted by name. */
  async list(prefix = '', options: FindOptions = {}): Promise<Checkpoint[]> {
    if (typeof prefix !== 'string') throw invalid('the prefix', 'a string', prefix);
    if (prefix !== '') read.checkName(prefix);
    read.checkOptions('list', options);
    const finder = this.#finderFor(options);
    return this.#calls.run('listing checkpoints', options, async (deadline) => {
      const ours = await finder.list(prefix, deadline);
      return this.#bridge?.extend(ours, prefix, deadline) ?? ours;
    });
  }

  /** Waits, with no limit of its own, until the name is there. Holders and services that are down are tried again. */
  async waitFor(name: string, options: WaitForOptions = {}): Promise<Checkpoint> {
    read.checkName(name);
    read.checkOptions('waitFor', options);
    const { newerThan } = options;
    read.checkCheckpoint('newerThan', newerThan);
    const finder = this.#finderFor(options);
    const held = v.is(checkpointSchema, newerThan) && newerThan.name === name ? newerThan : undefined;
    const steps = { step: read.readStep('step', options.step), minStep: read.readStep('minStep', options.minStep) };
    return this.#wait(`waiting for ${quote(name)}`, options, (deadline) => {
      const describePayload = (): ReturnType<FetchContext['describePayload']> => this.#bridge?.describe(name, deadline);
      return waitForVersion(this.#context, finder, name, { newerThan, held, ...steps }, describePayload, deadline);
    });
  }

  /** Waits, with no limit of its own, until `count` workers have finished taking a version. */
  async waitForReplicas(name: string, options: WaitForReplicasOptions): Promise<Checkpoint & { replicaCount: number }> {
    read.checkName(name);
    read.checkOptions('waitForReplicas', options);
    const goal = {
      step: read.readStep('step', options.step),
      count: wholeNumber('count', options.count, 0, storeLimits.workers),
    };
    const finder = this.#context.catalogue || options.from ? this.#finderFor(options) : undefined;
    return this.#wait(`waiting for the replicas of ${quote(name)}`, options, (deadline) =>
      waitForReplicas(this.#context, this.#parts, finder, name, goal, deadline),
    );
  }

  /** Stops serving what this store has published under the name. Replicas stay. Returns whether there was something. */
  withdraw(name: string, options: OwnerOptions = {}): Promise<boolean> {
    return this.#drop(name, 'original', options);
  }

  /** Stops serving what this store has fetched under the name. The files or the memory stay as they are. */
  dropReplica(name: string, options: OwnerOptions = {}): Promise<boolean> {
    return this.#drop(name, 'replica', options);
  }

  /** Lets our calls, and peers that are fetching from us, finish until the deadline. The engine stays open. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #finderFor(options: FindOptions): Finder {
    return new Finder(this.#context, this.#context.catalogue, read.readFrom(this.#engine, options), options.timeoutMs);
  }

  #readMemoryRequest(options: FetchOptions): MemoryRequest {
    return { ...read.readChoice(options), into: readInto(this.#engine, options.into) };
  }

  #run<Result>(
    subject: string,
    options: ProgressOptions,
    work: (context: CallContext) => Promise<Result>,
  ): Promise<Result> {
    return this.#calls.run(subject, options, (deadline) =>
      work({
        ...this.#context,
        owner: options.owner,
        meter: new Meter(options.onProgress, deadline, this.#totals),
        deadline,
      }),
    );
  }

  /** Closing does not wait for such a call. */
  #wait<Result>(subject: string, options: WaitOptions, work: (deadline: Deadline) => Promise<Result>): Promise<Result> {
    return this.#calls.run(subject, options, (deadline) => {
      this.#waits.add(deadline);
      return work(deadline).finally(() => this.#waits.delete(deadline));
    });
  }

  #look<Result>(
    name: string,
    options: PullOptions,
    work: (context: FetchContext) => Promise<Result | undefined>,
    selection?: string,
  ): Promise<Result> {
    const allowOlder = flagOr(false, 'allowOlder', options.allowOlder);
    const finder = this.#finderFor(options).narrowedTo({ ...read.readFilter(options), selection });
    return this.#run(`fetching ${quote(name)}`, options, async (context) => {
      const describePayload: FetchContext['describePayload'] = (each) => this.#bridge?.describe(each, context.deadline);
      const result = await work({ ...context, finder, allowOlder, describePayload, lastRead: this.#lastRead });
      if (!result) throw finder.notFound(name);
      return result;
    });
  }

  #lookUp<Result>(
    name: string,
    options: ListTensorsOptions,
    work: (context: FetchContext) => Promise<Result | undefined>,
  ): Promise<Result> {
    const { only } = read.readChoice(options);
    return this.#look(name, options, work, options.wanted && selectionOf(readWanted(options.wanted), only));
  }

  #retrieve<Result extends Receipt>(
    name: string,
    options: PullOptions,
    { worker, selection }: { worker: string | undefined; selection?: string },
    work: (context: FetchContext) => Promise<Result | undefined>,
  ): Promise<Result> {
    const takeAndReport = async (context: FetchContext): Promise<Result | undefined> => {
      const result = await work(context);
      if (result && worker !== undefined) await context.tallies.note(result.version, worker);
      return result;
    };
    return this.#look(name, options, takeAndReport, selection);
  }

  async #tellingHolds<Result>(fetching: Promise<Result>, into: ReadonlyMap<string, Part>): Promise<Result> {
    try {
      return await fetching;
    } catch (error) {
      if (!(error instanceof FarlaneError) || into.size === 0) throw error;
      throw new FetchError(error, this.#holdsLog.of(into));
    }
  }

  async #announce(name: string, deadline: Deadline): Promise<void> {
    const { catalogue } = this.#context;
    const holder = { engineId: this.#engine.id, address: this.#engine.address };
    const listings = new Map<string, Listing>();
    for (const [topic, { manifest, role, isFirstHand, isWhole }] of catalogue ? this.#inventory.byTopic(name) : [])
      listings.set(topic, {
        checkpoint: manifest.checkpoint,
        holder,
        isOriginal: role === 'original',
        isFirstHand,
        isWhole,
      });
    await finishAll([catalogue?.set(name, listings, deadline), this.#bridge?.keys.update(name, deadline)]);
  }

  async #drop(name: string, role: Role, options: OwnerOptions): Promise<boolean> {
    read.checkName(name);
    read.checkOptions('drop', options);
    const { owner, ...wait } = options;
    const isChosen = (held: { owner: string | undefined }): boolean => owner === undefined || held.owner === owner;
    const holdings = this.#inventory
      .named(name, role)
      .filter((held) => !held.isFilling && !held.isHidden && isChosen(held));
    const parts = role === 'original' ? this.#parts.named(name).filter(isChosen) : [];
    await closeWithin(wait, async (deadline) => {
      await finishAll([...parts.map((part) => part.drop(deadline)), this.#inventory.drop(holdings, deadline)]);
    });
    return holdings.length + parts.length > 0;
  }

  async #close(deadline: Deadline): Promise<void> {
    const { slots, tallies, life } = this.#context;
    const closed = new FarlaneError('CLOSED', 'the store is closed');
    for (const wait of this.#waits) wait.expire(closed);
    await this.#calls.close(deadline);
    const uploads = this.#inventory.all().map((holding) => holding.uploads.emptied());
    await deadline.allow(Promise.all([...uploads, tallies.reportsDone()]));
    this.#service.close();
    this.#server.close();
    life.expire(closed);
    await this.#parts.close(deadline).catch(ignore);
    await this.#inventory.drop(this.#inventory.all(), deadline).finally(async () => {
      await finishAll([slots, this.#pools.serving, this.#pools.cutting].map((pool) => pool.close()));
      for (const subscription of this.#subscriptions) subscription.close();
    });
  }
}
