import {
  allowBriefly,
  Condition,
  FarlaneError,
  hasCode,
  inContext,
  messageOf,
  quote,
  STALL_LIMIT_MS,
  within,
  WorkSet,
  type Deadline,
} from '../../core/index.js';
import type { Engine } from '../../transfer/index.js';
import type { Target } from '../copies/copy.js';
import type { Place, Slots } from '../copies/slots.js';
import { BATCH_BYTES } from '../limits.js';
import { keepGood, keepLikely } from '../manifest/digests.js';
import type { Layout } from '../manifest/layout.js';
import { RECORD_BYTES, type Manifest } from '../manifest/manifest.js';
import type { Meter } from '../meter.js';
import { namingHolders, PAUSE_MS, PeerTimeout } from '../peer-timeout.js';
import type { ActiveDownload, Holding } from './holding.js';
import { KnownHolders } from './known-holders.js';
import type { Contact } from './messages.js';
import { interleave, Picker } from './picker.js';
import { ShardClient, type Caller, type Holder } from './shard-client.js';
import { Source, type SourceHost } from './source.js';

/** What a node spends on a swarm stays the same however large that is. */
const MAX_SOURCES = 12;
const TICK_MS = 100;
/** How long all holders may be idle before a shard counts as unavailable. They tell their state once a second. */
const IDLE_LIMIT_MS = 2000;
const SEARCH_PERIOD_MS = 500;
export const CONNECT_LIMIT_MS = 5000;
const MAX_REASONS = 4;
/** After these the holder may well have the shards, and publishing again would not help. */
const OBSTACLES = ['CLOSED', 'LIMIT_EXCEEDED', 'SYSTEM_ERROR'] as const;

export interface DownloadPlan extends Caller {
  manifest: Manifest;
  /** With the slices that are taken. */
  layout: Layout;
  /** Those of the manifest, or a copy that takes those of the shards that slices cut. */
  records: Buffer;
  selection: string | undefined;
  target: Target;
  shards: readonly number[];
  /** Where checked shards are offered to others, if they are. */
  holding: Holding | undefined;
  slots: Slots;
  meter: Meter;
  holders: readonly Holder[];
  /** Looks for holders again. Undefined means that a later version has taken this one's place. */
  search(deadline: Deadline): Promise<readonly Holder[] | undefined>;
}

/** Brings shards of one version from all the holders that it can find. */
export class Download implements SourceHost, ActiveDownload {
  readonly engine: Engine;
  readonly layout: Layout;
  readonly picker: Picker;
  readonly #plan: DownloadPlan;
  /** Expires when the download is over, however it ends. */
  readonly #life: Deadline;
  readonly #holders = new KnownHolders();
  /** Those that are being dialed, or have yet to begin their uploads. */
  readonly #reaching = new Set<Holder>();
  readonly #sources = new Set<Source>();
  readonly #tasks = new WorkSet<object>();
  readonly #change = new Condition();
  readonly #lossReasons = new Map<number, string>();
  /** Why holders are of no use, by address. */
  readonly #failures = new Map<string, unknown>();
  #supervisedAtMs = performance.now();
  #progressAtMs = performance.now();
  #idleSinceMs = performance.now();
  #activeAtMs = performance.now();
  #searchAtMs = 0;

  private constructor(plan: DownloadPlan, life: Deadline) {
    this.#plan = plan;
    this.#life = life;
    this.engine = plan.engine;
    this.layout = plan.layout;
    this.picker = new Picker(
      this.layout,
      plan.target.copy.windowBytes ? plan.shards : interleave(this.layout, plan.shards),
    );
    for (const holder of plan.holders) this.#holders.add(holder);
  }

  /** It settles only once nothing touches the copy. */
  static run(plan: DownloadPlan, deadline: Deadline): Promise<void> {
    return within(deadline, 'fetching', Infinity, (life) => new Download(plan, life).#run());
  }

  get batchBytes(): number {
    return this.#plan.target.copy.windowBytes ?? BATCH_BYTES;
  }

  get isAlone(): boolean {
    return this.#holders.size <= 1;
  }

  get hasRelays(): boolean {
    return [...this.#sources].some(({ isFetching }) => isFetching);
  }

  get isFetching(): boolean {
    return [...this.#sources].some(({ isIdle }) => !isIdle);
  }

  get wantsContacts(): boolean {
    return this.#holders.size < 2 * MAX_SOURCES || this.#sources.size < MAX_SOURCES || !this.isFetching;
  }

  addContact(contact: Contact): void {
    if (contact.engineId !== this.engine.id) this.addHolder(contact);
  }

  addHolder(contact: Contact): void {
    const isOurCopy =
      contact.engineId === this.engine.id &&
      contact.holdingId !== undefined &&
      contact.holdingId === this.#plan.holding?.id;
    if (!isOurCopy && this.#holders.add(contact)) this.#change.announce();
  }

  noteSpent(): void {
    this.#change.announce();
  }

  noteRecord(shard: number, record: Uint8Array): void {
    this.#plan.records.set(record, shard * RECORD_BYTES);
  }

  noteNews(): void {
    this.#progressAtMs = performance.now();
  }

  noteLoss(shard: number, reason: string): void {
    this.#lossReasons.set(shard, reason);
  }

  wakeAll(): void {
    for (const source of this.#sources) source.wake();
  }

  async receive(
    shards: number[],
    holder: string,
    deadline: Deadline,
    read: (places: readonly Place[]) => Promise<void>,
  ): Promise<number[]> {
    const { target, slots, meter, holding } = this.#plan;
    const { copy } = target;
    const failHere = (error: unknown): never => {
      if (error !== deadline.reason) this.#life.expire(error);
      throw error;
    };
    using window = await copy.window(shards, slots, deadline).catch(failHere);
    const here = await this.#findHere(window.places).catch(failHere);
    const wanted = here.size === 0 ? window.places : window.places.filter(({ shard }) => !here.has(shard));
    target.noteWriting?.(wanted.map(({ shard }) => shard));
    await read(wanted).catch((error: unknown) => {
      const isClosed = window.places.some(({ region }) => region.isClosed);
      if (isClosed) failHere(new FarlaneError('CLOSED', 'a region was closed while it was being fetched into'));
      throw error;
    });
    const keep = async (): Promise<number[]> => {
      const places = await keepGood(this.#plan, wanted);
      await copy.save(places);
      return places.map(({ shard }) => shard);
    };
    const moved = await keep().catch(failHere);
    const good = [...moved, ...here];
    target.noteGood?.(good);
    for (const shard of good) this.picker.finish(shard);
    holding?.add(good);
    meter.noteBadShards(shards.length - good.length);
    meter.advanceReused(this.layout.bytesOf([...here]));
    meter.advance(this.layout.bytesOf(moved), holder);
    if (good.length > 0) this.#idleSinceMs = this.#activeAtMs = this.#progressAtMs = performance.now();
    if (this.picker.missingCount === 0) this.#change.announce();
    return good.length === shards.length ? [] : shards.filter((shard) => !good.includes(shard));
  }

  /** Whether the memory has a slice of a shard already shows only once a holder has given its digest. */
  async #findHere(places: readonly Place[]): Promise<Set<number>> {
    const { target } = this.#plan;
    const cut = places.filter(({ shard }) => this.layout.isCut(shard) && target.mayHold?.(shard));
    if (cut.length === 0) return new Set();
    for (const failure of (await target.copy.load(cut)).values()) throw failure;
    return new Set((await keepGood(this.#plan, await keepLikely(this.#plan, cut))).map(({ shard }) => shard));
  }

  async #run(): Promise<void> {
    const { holding } = this.#plan;
    let awaited: string[] = [];
    const stopAll = (): void => {
      // Once they are stopped, all holders have failed alike.
      awaited = this.#awaitedAddresses();
      for (const source of this.#sources) source.stop(this.#life.reason);
    };
    this.#life.addListener(stopAll);
    if (holding) holding.download = this;
    try {
      while (this.picker.missingCount > 0) {
        this.#supervise();
        await allowBriefly(this.#change.next(), TICK_MS, this.#life);
        this.#life.throwIfExpired();
      }
    } catch (error) {
      throw namingHolders(error, awaited);
    } finally {
      this.#life.expire(new FarlaneError('CLOSED', 'the fetch is over'));
      await this.#tasks.emptied();
      if (holding) holding.download = undefined;
    }
  }

  /** Those that have not answered come before those that are giving shards. */
  #awaitedAddresses(): string[] {
    return [
      ...[...this.#failures].filter(([, error]) => hasCode(error, 'TIMEOUT')).map(([address]) => address),
      ...[...this.#reaching].map(({ address }) => address),
      ...[...this.#sources].filter(({ isIdle }) => !isIdle).map(({ client }) => client.peer.address),
    ];
  }

  #supervise(): void {
    const nowMs = performance.now();
    this.#discountPause(nowMs);
    const sources = [...this.#sources];
    const idle = sources.filter(({ isIdle }) => isIdle);
    for (const source of sources) source.yieldLateBatches(idle);
    // Holders that answer and then fail, again and again, never count as idle, so this ends the download.
    if (nowMs - this.#progressAtMs > STALL_LIMIT_MS && !sources.some(({ isMoving }) => isMoving))
      throw this.#unavailableError();
    if (idle.length < sources.length) this.#idleSinceMs = this.#activeAtMs = nowMs;
    else this.#searchWhileIdle(idle, nowMs);
    // Each rank of a trainer has only its own part, and there may be many more ranks than sources.
    if (this.#holders.inUseCount >= MAX_SOURCES && this.#holders.countUnaskedSince(0) > 0)
      for (const source of idle) if (source.isSpent) source.stop(undefined);
    for (let holder; this.#holders.inUseCount < MAX_SOURCES && (holder = this.#holders.take());)
      this.#start(this.#fetchFrom(holder));
  }

  /** Time in which this process did not run says nothing about the holders. */
  #discountPause(nowMs: number): void {
    const gapMs = nowMs - this.#supervisedAtMs;
    this.#supervisedAtMs = nowMs;
    if (gapMs < PAUSE_MS) return;
    const later = (atMs: number): number => Math.min(nowMs, atMs + gapMs);
    this.#progressAtMs = later(this.#progressAtMs);
    this.#idleSinceMs = later(this.#idleSinceMs);
    this.#activeAtMs = later(this.#activeAtMs);
  }

  /** No holder that we know has a shard that we need. */
  #searchWhileIdle(sources: Source[], nowMs: number): void {
    const isAnyFetching = sources.some(({ isFetching }) => isFetching);
    if (isAnyFetching) this.#activeAtMs = nowMs;
    if (nowMs - this.#idleSinceMs < SEARCH_PERIOD_MS) return;
    const unaskedCount = this.#holders.countUnaskedSince(this.#idleSinceMs);
    if (unaskedCount > 0 && this.#holders.inUseCount >= MAX_SOURCES) {
      const spare = sources.find(({ isFetching }) => !isFetching) ?? sources[0];
      spare?.stop(undefined);
    }
    if (!isAnyFetching && nowMs >= this.#searchAtMs) this.#start(this.#search());
    const hasAskedAll = unaskedCount === 0 && this.#holders.inUseCount === sources.length;
    // One that is only busy or stopped may be the one holder of a part, so it gets until the stall limit.
    const isAnySilent = [...this.#failures.values()].some((error) => hasCode(error, 'TIMEOUT'));
    if (hasAskedAll && !isAnySilent && nowMs - this.#activeAtMs > IDLE_LIMIT_MS) throw this.#unavailableError();
  }

  #start(work: Promise<void>): void {
    this.#tasks.add(work);
    void work.catch((error: unknown) => this.#life.expire(error)).then(() => this.#tasks.delete(work));
  }

  async #search(): Promise<void> {
    this.#searchAtMs = Infinity;
    const holders = await this.#plan.search(this.#life).catch(() => []);
    this.#searchAtMs = performance.now() + SEARCH_PERIOD_MS;
    if (!holders && !this.isFetching) throw this.#unavailableError();
    for (const holder of holders ?? []) this.#holders.add(holder);
  }

  async #fetchFrom(holder: Holder): Promise<void> {
    const { manifest, holding, selection, meter } = this.#plan;
    const reader = { isServing: holding !== undefined, selection, slices: this.layout.slices };
    let failure: unknown;
    let wasCutOff = false;
    this.#reaching.add(holder);
    try {
      const client = await PeerTimeout.run(this.#life, `reaching ${holder.address}`, CONNECT_LIMIT_MS, (timeout) =>
        ShardClient.begin(this.#plan, holder, manifest.checkpoint.version, reader, timeout),
      ).finally(() => this.#reaching.delete(holder));
      holding?.remember(client.peer, { engineId: holder.engineId, address: holder.address }, client.upload.selection);
      const source = new Source(client, this);
      if (this.#life.expired) source.stop(this.#life.reason);
      meter.holderCount = this.#sources.add(source).size;
      this.#failures.delete(holder.address);
      failure = await source.run();
      wasCutOff = client.wasCutOffBy(failure);
      this.#sources.delete(source);
      if (!this.#life.expired) meter.holderCount = this.#sources.size;
    } catch (error) {
      failure = error;
    }
    if (wasCutOff) this.#holders.releaseUnasked(holder);
    else this.#holders.release(holder, !hasCode(failure, 'PROTOCOL_ERROR', 'ACCESS_DENIED'));
    if (failure) this.#failures.set(holder.address, failure);
    this.#change.announce();
    this.wakeAll();
  }

  #unavailableError(): FarlaneError {
    const shard = this.picker.firstMissing()!;
    const { missingCount } = this.picker;
    const what = `${missingCount} ${missingCount === 1 ? 'shard' : 'shards'} of ${quote(this.#plan.manifest.checkpoint.name)}`;
    const obstacle = [...this.#failures].find(([, error]) => hasCode(error, ...OBSTACLES));
    if (obstacle) return inContext(`cannot fetch ${what} from ${obstacle[0]}`, obstacle[1]);
    const failures = [...this.#failures].map(([address, error]) => {
      const why = messageOf(error);
      return why.includes(address) ? why : `${address}: ${why}`;
    });
    const reasons = [this.#lossReasons.get(shard) ?? [], ...failures].flat().slice(0, MAX_REASONS);
    const message = `no holder has ${what}, such as ${this.layout.describe(shard)}`;
    return new FarlaneError('SHARD_UNAVAILABLE', [message, ...reasons].join('; '), {
      hint: 'Publish it again, or start a node that has all of it. A pull into a folder keeps what has arrived.',
    });
  }
}
