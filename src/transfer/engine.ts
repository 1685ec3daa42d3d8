import { EventEmitter } from 'node:events';
import {
  checkFunction,
  checkWaitOptions,
  closeWithin,
  Closing,
  countEvents,
  Deadline,
  FarlaneError,
  finishAll,
  invalid,
  isDmabufSource,
  isFileSource,
  Memory,
  notBytes,
  optional,
  OptionNames,
  readDmabufSource,
  sharedBytesOf,
  signalOf,
  stopCounting,
  text,
  waitOptionNames,
  wholeNumber,
  type DiagnosticKind,
  type DmabufSource,
  type FileSource,
  type WaitOptions,
} from '../core/index.js';
import { readLabels, type Cluster, type Labels, type Member, type MetadataStatus } from '../metadata/index.js';
import { transfer, type TransferItem } from './calls/batch.js';
import { Network, openEngineParts, type EngineParts } from './connect/network.js';
import { Handlers, subscription, type HandleOptions, type RequestHandler, type Subscription } from './handlers.js';
import { OwnLabels, type AddedLabels, type AddLabelsOptions } from './labels.js';
import { renderMetrics, type MetricsSource } from './metrics.js';
import { readSettings, type EngineOptions } from './options.js';
import { Peer } from './peer.js';
import { Inbox } from './peer/inbox.js';
import type { Link } from './peer/link.js';
import { checkExposeOptions, Region } from './region.js';
import { addCalls, type EngineStats } from './stats.js';
import { driverForDeviceMemory, type Drivers } from './transports/drivers.js';
import type { CallOptions, ExposeOptions, Transport } from './types.js';

export interface Notification {
  from: Peer;
  message: Buffer;
}

export interface EngineEvents {
  /** Notifications wait until there is a listener. */
  notification: [notification: Notification];
}

export interface MembersOptions extends WaitOptions {
  /** Only members that have all of these labels, with these values. */
  labels?: Labels;
}

export interface WatchMembersOptions extends MembersOptions {
  /** Hears how the metadata service is, at first and whenever that changes. Only while it is `'up'` is the list current. */
  onStatus?: (status: MetadataStatus) => void;
}

const membersOptionNames = OptionNames.of<MembersOptions>()(['labels', 'signal', 'timeoutMs']);
const watchOptionNames = OptionNames.of<WatchMembersOptions>()(['labels', 'onStatus', 'signal', 'timeoutMs']);
const closedError = (): FarlaneError => new FarlaneError('CLOSED', 'the engine is closed');
const batchOptionNames = OptionNames.of<CallOptions>()(['notify', 'background', 'signal', 'timeoutMs']);

/** Owns regions, listens for peers and connects to them. It keeps the process alive until it is closed. */
export class Engine extends EventEmitter<EngineEvents> implements AsyncDisposable {
  /** Random, and different for each run. */
  readonly id: string;
  readonly name: string | undefined;
  /** The transports that are allowed and that this host has, best first. */
  readonly transports: readonly Transport[];

  readonly #network: Network;
  readonly #drivers: Drivers;
  readonly #regions = new Map<Memory, Region>();
  readonly #peers = new WeakMap<Link, Peer>();
  readonly #handlers = new Handlers();
  readonly #closeHooks = new Set<(signal: AbortSignal) => unknown>();
  readonly #metricsSources = new Set<MetricsSource>();
  readonly #eventCounts: ReadonlyMap<DiagnosticKind, number>;
  readonly #hugetlb: boolean;
  readonly #labels: OwnLabels;
  #isReleasing = false;
  readonly #closing = new Closing();

  private constructor(parts: EngineParts) {
    super();
    this.id = parts.engineId;
    this.name = parts.settings.name;
    this.#drivers = parts.drivers;
    this.#hugetlb = parts.settings.hugetlb;
    this.transports = Object.freeze(parts.drivers.drivers.map(({ name }) => name));
    const inbox = new Inbox({
      isListening: () => this.listenerCount('notification') > 0,
      deliver: (link, message) => this.emit('notification', { from: this.#peerOf(link), message }),
    });
    this.#watchForListeners(() => inbox.schedule());
    this.#eventCounts = countEvents(this.id);
    this.#network = new Network(parts, {
      owner: this,
      onNotification: (link, message) => inbox.add(link, message),
      handle: (name, handler) => this.handle(name, handler),
      findHandler: (link, name) => this.#handlers.find(name, this.#peerOf(link)),
    });
    this.#labels = new OwnLabels(parts.settings.labels, this.#network.cluster);
  }

  static async start(options: EngineOptions = {}): Promise<Engine> {
    const settings = readSettings(options);
    using deadline = new Deadline('starting the engine', options);
    const engine = new Engine(await openEngineParts(settings));
    try {
      await engine.#network.open(deadline);
      deadline.throwIfExpired();
      return engine;
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /** @internal For internals.ts alone. */
  static networkOf(value: unknown): Network {
    if (typeof value !== 'object' || value === null || !(#network in value))
      throw invalid('engine', 'an Engine', value);
    value.#checkOpen();
    return value.#network;
  }

  /** What peers dial. */
  get address(): string {
    return this.#network.address;
  }

  /** Its metadata service, if it has one. The URL has no user or password. */
  get metadata(): { readonly url: string; readonly leaseMs: number } | undefined {
    const { cluster } = this.#network;
    return cluster && { url: cluster.url, leaseMs: cluster.leaseMs };
  }

  /** As they were last set. */
  get labels(): Labels {
    return this.#labels.chosen;
  }

  /** Replaces all of its labels. Resolves once the metadata service has them, or is found to be down: then it gets them later. */
  async setLabels(labels: Labels, options: WaitOptions = {}): Promise<void> {
    const checked = readLabels(labels);
    waitOptionNames.check(options);
    checkWaitOptions(options);
    this.#checkOpen();
    using deadline = new Deadline('setting the labels', options);
    await this.#labels.set(checked, deadline);
  }

  /** Publishes labels of something that stands on the engine. `setLabels` leaves them alone, and closing the result takes them away. */
  async addLabels(labels: Labels, options: AddLabelsOptions = {}): Promise<AddedLabels> {
    this.#checkOpen();
    return this.#labels.add(readLabels(labels), options);
  }

  /** Leaves word in the metadata service for engines that have added that label and are off the list, which their `onLapse` gets. */
  async recallLabel(key: string, options: WaitOptions = {}): Promise<void> {
    text('key', key, 4096);
    waitOptionNames.check(options);
    checkWaitOptions(options);
    using deadline = new Deadline('recalling the label', options);
    await this.#cluster().recallLabel(key, deadline);
  }

  /** The engines in the metadata service that have a name or a label, this one among them, by name. */
  async members(options: MembersOptions = {}): Promise<Member[]> {
    membersOptionNames.check(options);
    checkWaitOptions(options);
    const labels = optional(options.labels, readLabels) ?? {};
    using deadline = new Deadline('listing the members', options);
    return await this.#cluster().members(labels, deadline);
  }

  /**
   * Gives the members now, and again after each change, until the engine closes. A slow reader skips to the latest. While
   * the metadata service is down, and for one lease after it returns, no member is dropped for being missing there.
   */
  async *watchMembers(options: WatchMembersOptions = {}): AsyncGenerator<Member[], void> {
    watchOptionNames.check(options);
    checkWaitOptions(options);
    const labels = optional(options.labels, readLabels) ?? {};
    const { onStatus } = options;
    if (onStatus !== undefined) checkFunction('onStatus', onStatus);
    using deadline = new Deadline('watching the members', options);
    yield* this.#cluster().watchMembers({ labels, onStatus }, deadline);
  }

  /** New memory, filled with zeros, that every transport can reach. With options, it is exposed too. */
  async allocate(byteLength: number, options?: ExposeOptions): Promise<Region> {
    wholeNumber('byteLength', byteLength, 1);
    return this.#addRegion(() => Memory.allocate(this, byteLength, { hugetlb: this.#hugetlb }), options);
  }

  /**
   * Makes a region of a file that others may have mapped too, of a SharedArrayBuffer, of the part of one that a view
   * covers, or of a dma-buf. Peers cannot reach a SharedArrayBuffer over shm, and a dma-buf only over RDMA.
   */
  async register(
    memory: ArrayBufferView | SharedArrayBuffer | FileSource | DmabufSource,
    options?: ExposeOptions,
  ): Promise<Region> {
    if (isDmabufSource(memory)) {
      const part = readDmabufSource(memory);
      const driver = driverForDeviceMemory(this.#drivers);
      return this.#addRegion(
        () => driver.adopt(this, part),
        options,
        (adopted) => driver.registerNow(adopted),
      );
    }
    if (isFileSource(memory)) return this.#addRegion(() => Memory.map(this, memory), options);
    const bytes = sharedBytesOf(memory);
    return this.#addRegion(() => Memory.borrow(this, bytes), options);
  }

  /** The open region of this engine that the bytes are a view of, and where they begin in it. */
  regionOf(view: ArrayBufferView): { region: Region; offset: number } | undefined {
    if (!ArrayBuffer.isView(view)) throw notBytes('view', 'a Buffer or another view', view);
    const placement = Memory.locate(this, view);
    const region = placement && !placement.memory.closed ? this.#regions.get(placement.memory) : undefined;
    return region && { region, offset: placement!.offset };
  }

  /** Whether it is a region that this engine has made. */
  owns(region: Region): boolean {
    return Region.memoryOf(region)?.owner === this;
  }

  /** Answers peers' requests of that name, until the result is closed. */
  handle(name: string, handler: RequestHandler, options: HandleOptions = {}): Subscription {
    this.#checkOpen();
    return this.#handlers.add(name, handler, options);
  }

  /**
   * Takes an address or, with `metadata`, a name. Resolves once a probe has crossed the best path that works. It gives
   * the same object for as long as the peer lives.
   */
  async connect(nameOrAddress: string, options: WaitOptions = {}): Promise<Peer> {
    const target = this.#network.directory.check(nameOrAddress);
    waitOptionNames.check(options);
    checkWaitOptions(options);
    this.#checkOpen();
    using deadline = new Deadline(`connecting to ${target}`, options);
    const link = await this.#network.connect(target, deadline);
    if (!this.#peers.has(link)) this.#network.fallbackWarning.checkNewLink(link);
    return this.#peerOf(link);
  }

  /** Any mix of reads and writes, to any peers, in no order. It rejects with a `TransferError` once all have settled. */
  async transfer(items: readonly TransferItem[], options: CallOptions = {}): Promise<void> {
    batchOptionNames.check(options);
    checkWaitOptions(options);
    this.#checkOpen();
    await transfer(this, items, options);
  }

  stats(): EngineStats {
    const peers = this.#network.links().map((link) => link.stats());
    const calls = peers.reduce(addCalls, this.#network.otherCalls());
    return { ...calls, regions: this.#regions.size, grants: this.#network.exposures.grantCount, peers };
  }

  /** Its figures, and those of what stands on it, in Prometheus's text format. */
  metrics(): Promise<string> {
    const { latencies } = this.#network;
    return renderMetrics({
      stats: this.stats(),
      latencies,
      eventCounts: this.#eventCounts,
      sources: this.#metricsSources,
    });
  }

  /** Has `metrics` include the figures of something that stands on the engine. */
  addMetrics(source: MetricsSource): Subscription {
    return this.#subscribe(this.#metricsSources, source);
  }

  /**
   * Has `close` first run this and wait for it, while the engine still works. The signal tells of the deadline of that
   * close. What it throws does not keep the engine from closing.
   */
  beforeClose(hook: (signal: AbortSignal) => unknown): Subscription {
    if (this.#closing.hasBegun) throw closedError();
    return this.#subscribe(this.#closeHooks, hook);
  }

  /** Lets calls in flight finish until the deadline, then closes every peer and every region. */
  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #checkOpen(): void {
    if (this.#isReleasing) throw closedError();
  }

  #cluster(): Cluster {
    this.#checkOpen();
    if (this.#network.cluster) return this.#network.cluster;
    throw new FarlaneError('UNSUPPORTED', 'an engine without `metadata` knows of no members', {
      hint: "Start one engine with `metadata: 'embedded'` and the others with 'farlane://HOST:PORT', or use etcd or Redis.",
    });
  }

  #subscribe<Callback>(callbacks: Set<Callback>, callback: Callback): Subscription {
    checkFunction('the callback', callback);
    callbacks.add(callback);
    return subscription(() => void callbacks.delete(callback));
  }

  #watchForListeners(onListener: () => void): void {
    const emitter = this as EventEmitter;
    emitter.on('newListener', onListener);
    // `removeAllListeners()` would take this one too.
    const removeAll = emitter.removeAllListeners.bind(emitter);
    emitter.removeAllListeners = (...event) => {
      removeAll(...event);
      return emitter.listeners('newListener').includes(onListener) ? emitter : emitter.on('newListener', onListener);
    };
  }

  #peerOf(link: Link): Peer {
    if (!this.#peers.has(link)) this.#peers.set(link, new Peer(link));
    return this.#peers.get(link)!;
  }

  async #addRegion(
    makeMemory: () => Memory,
    options: ExposeOptions | undefined,
    prepare?: (memory: Memory) => Promise<void>,
  ): Promise<Region> {
    if (options !== undefined) checkExposeOptions(options);
    this.#checkOpen();
    const memory = makeMemory();
    const region = new Region(memory, this.#network.exposures, () => this.#regions.delete(memory));
    this.#regions.set(memory, region);
    try {
      if (prepare) await prepare(memory);
      if (options !== undefined) await region.expose(options);
      return region;
    } catch (error) {
      await region.close();
      throw error;
    }
  }

  async #close(deadline: Deadline): Promise<void> {
    const hooks = [...this.#closeHooks].map(async (hook) => await hook(signalOf(deadline)));
    if (hooks.length > 0) await Promise.allSettled(hooks);
    this.#isReleasing = true;
    await this.#network.leave(deadline);
    const options = { signal: signalOf(deadline) };
    await finishAll([...this.#regions.values()].map((region) => region.close(options))).finally(() => {
      stopCounting(this.id);
      return this.#network.close();
    });
  }
}
