import {
  Condition,
  Deadline,
  FarlaneError,
  finishAll,
  hasCode,
  ignore,
  protocolError,
  signalOf,
  within,
} from '../../core/index.js';
import type { Engine, Region, RemoteRegion } from '../../transfer/index.js';
import type { Place } from '../copies/slots.js';
import type { Layout } from '../manifest/layout.js';
import { RECORD_BYTES } from '../manifest/manifest.js';
import { MAX_LEASES, type Contact, type StoreReply } from './messages.js';
import type { Availability, Picker } from './picker.js';
import type { ShardClient } from './shard-client.js';

/** A batch is what the holder gives us in about this long, so a faster holder gives more and a slow one holds up little. */
const BATCH_MS = 400;
/** While other nodes fetch too. They can pass a shard on only once its whole batch has arrived. */
const RELAY_BATCH_MS = 250;
const FIRST_BATCH_BYTES = 256 * 1024;
/** So that even a small checkpoint comes from all its holders. */
const FEWEST_BATCHES = 32;
/** From a single holder, so that one is checked while the next moves. */
const FEWEST_BATCHES_ALONE = 12;
/** Enough to keep a slow holder's link busy. Where other nodes fetch too, their batches fill the gaps between ours. */
const [SLOW_LEASES, RELAY_LEASES] = [2, 1];
/** Batches that may fail in a row, with no fault that the holder admits, before it is given up. */
const MAX_FAILED_BATCHES = 3;
/** A batch may be taken from its holder once it is this old, and this many times slower than an idle holder. */
const LATE_MS = 1000;
const LATE_FACTOR = 4;
/** Small shards that follow one another on both sides are read as one item, up to this size. */
const JOINED_BYTES = 2 ** 20;

const OVERTAKEN = new FarlaneError('TIMEOUT', 'another holder is faster');

type LeaseReply = StoreReply<'lease'>;

/** What a source needs of its download. */
export interface SourceHost {
  readonly engine: Engine;
  readonly layout: Layout;
  readonly picker: Picker;
  readonly batchBytes: number;
  readonly isAlone: boolean;
  /** Some holder is itself still fetching. */
  readonly hasRelays: boolean;
  readonly wantsContacts: boolean;
  addContact(contact: Contact): void;
  /** One that may be our own engine, with another copy. */
  addHolder(contact: Contact): void;
  noteSpent(): void;
  /** For a shard that our slice cuts, as its holder gives it. */
  noteRecord(shard: number, record: Uint8Array): void;
  noteNews(): void;
  noteLoss(shard: number, reason: string): void;
  /** Has `read` fill memory for the shards, checks and keeps them, and returns those that were bad. */
  receive(
    shards: number[],
    holder: string,
    deadline: Deadline,
    read: (places: readonly Place[]) => Promise<void>,
  ): Promise<number[]>;
  /** Shards have become free to ask for. */
  wakeAll(): void;
}

interface Read {
  op: 'read';
  local: Region;
  localOffset: number;
  remote: RemoteRegion;
  remoteOffset: number;
  length: number;
}

interface Batch {
  shards: number[];
  bytes: number;
  startedAtMs: number;
  deadline: Deadline;
}

/** One holder that a download fetches from. */
export class Source {
  /** It says that shards are on their way to it. */
  isFetching = false;
  readonly client: ShardClient;
  readonly #host: SourceHost;
  readonly #available: Availability;
  readonly #life = new Deadline('fetching');
  readonly #work = new Condition();
  readonly #batches = new Set<Batch>();
  /** By token. */
  readonly #grants = new Map<string, Promise<RemoteRegion>>();
  /** They are released with the next request for shards, if there is one. */
  readonly #spentLeaseIds: number[] = [];
  #bytesPerMs: number | undefined;
  #leaseCount = 0;
  #movingCount = 0;
  #failedBatchCount = 0;
  #hasAnswered = false;
  #isComplete = false;

  constructor(client: ShardClient, host: SourceHost) {
    this.client = client;
    this.#host = host;
    this.#available = host.picker.open();
  }

  /** It has nothing that we need. */
  get isIdle(): boolean {
    return this.#hasAnswered && this.#leaseCount === 0;
  }

  /** It has nothing that we need, and will get no more. */
  get isSpent(): boolean {
    return this.#isComplete && this.isIdle && this.#host.picker.hasNothingIn(this.#available);
  }

  /** Bytes are on their way from it, and the engine watches that they get further. */
  get isMoving(): boolean {
    return this.#movingCount > 0;
  }

  /** Resolves with the reason for its end, once nothing touches memory on its behalf. */
  async run(): Promise<unknown> {
    const workers = Array.from({ length: MAX_LEASES }, (_, worker) => this.#fetchBatches(worker));
    await Promise.all([this.#watch(), ...workers].map((loop) => loop.catch((error: unknown) => this.stop(error))));
    this.#host.picker.close(this.#available);
    this.client[Symbol.dispose]();
    return this.#life.reason;
  }

  stop(reason: unknown): void {
    this.#life.expire(reason);
  }

  wake(): void {
    this.#work.announce();
  }

  /** Gives up batches that an idle holder would bring much sooner. */
  yieldLateBatches(idle: readonly Source[]): void {
    for (const { shards, bytes, startedAtMs, deadline } of this.#batches) {
      const elapsedMs = performance.now() - startedAtMs;
      const isSooner = (other: Source): boolean =>
        shards.every((shard) => other.#available.has(shard)) &&
        (LATE_FACTOR * bytes) / (other.#bytesPerMs ?? Infinity) < elapsedMs;
      if (elapsedMs < LATE_MS || !idle.some(isSooner)) continue;
      this.#bytesPerMs = bytes / elapsedMs;
      deadline.expire(OVERTAKEN);
    }
  }

  async #watch(): Promise<void> {
    const host = this.#host;
    for (let knownCount = 0, wasWhole = false; ;) {
      const question = { knownCount, waits: this.#hasAnswered, wantsContacts: host.wantsContacts };
      const news = await this.client.ask('watch', question, this.#life);
      const { shards, isWhole, isFetching, contacts, others } = news;
      if (news.knownCount < knownCount + shards.length || news.knownCount > host.layout.shardCount)
        throw protocolError('news of too many shards');
      knownCount = news.knownCount;
      this.#isComplete = news.isComplete && !isWhole;
      for (const other of others) host.addHolder(this.#asReachable(other));
      this.isFetching = isFetching;
      for (const contact of contacts) host.addContact(contact);
      for (const shard of shards) host.picker.add(this.#available, shard);
      if (shards.length > 0) host.noteNews();
      // Nodes that begin at different places have something to give one another.
      if (isWhole && !wasWhole) host.picker.addAll(this.#available, host.isAlone ? 0 : Math.random());
      wasWhole ||= isWhole;
      this.#hasAnswered = true;
      this.wake();
    }
  }

  /** The address that a holder gives for itself may not be the one that leads to it from here. */
  #asReachable(contact: Contact): Contact {
    const { id, address } = this.client.peer;
    return contact.engineId === id ? { ...contact, address } : contact;
  }

  async #fetchBatches(worker: number): Promise<void> {
    const { picker, layout, batchBytes } = this.#host;
    for (;;) {
      const [batchMs, slowLeases] = this.#host.hasRelays ? [RELAY_BATCH_MS, RELAY_LEASES] : [BATCH_MS, SLOW_LEASES];
      const wantedBytes = this.#bytesPerMs ? this.#bytesPerMs * batchMs : FIRST_BATCH_BYTES;
      const shareBytes = this.#host.isAlone
        ? picker.wantedBytes / FEWEST_BATCHES_ALONE
        : layout.byteLength / FEWEST_BATCHES;
      const limitBytes = Math.floor(Math.min(wantedBytes, batchBytes, shareBytes));
      const mayFetch = worker < slowLeases || wantedBytes >= batchBytes;
      const candidates = mayFetch ? picker.pick(this.#available, limitBytes, this.#host.isAlone) : [];
      if (candidates.length === 0) {
        this.#release();
        if (this.isSpent) this.#host.noteSpent();
        await this.#life.race(this.#work.next());
        continue;
      }
      this.#leaseCount++;
      const wasLate = await this.#fetch(candidates, limitBytes).finally(() => this.#leaseCount--);
      if (!wasLate) continue;
      this.#release();
      // The pause lets a faster holder take those shards.
      await this.#life.sleep(LATE_MS);
    }
  }

  #release(): void {
    for (const leaseId of this.#spentLeaseIds.splice(0)) this.client.release(leaseId);
  }

  /** Returns whether the batch was given up for being late. */
  async #fetch(candidates: number[], limitBytes: number): Promise<boolean> {
    const { picker, layout } = this.#host;
    const lease = await this.client.ask(
      'lease',
      { shards: candidates, limitBytes, released: this.#spentLeaseIds.splice(0) },
      this.#life,
    );
    this.#noteLosses(lease.losses);
    // A holder with no free slot is busy serving others, which is no stall.
    if (lease.leaseId === undefined) this.#host.noteNews();
    const leased = lease.places.map(([shard]) => shard);
    const asked = new Set(candidates);
    if (leased.some((shard) => !asked.has(shard)) || layout.bytesOf(leased) > this.#host.batchBytes) {
      throw protocolError('shards that were not asked for');
    }
    const cut = leased.filter((shard) => layout.isCut(shard));
    if (cut.length * RECORD_BYTES !== (lease.bytes?.length ?? 0)) throw protocolError('slices without their hashes');
    const shards = leased.filter((shard) => picker.take(shard));
    const taken = new Set(cut.length > 0 ? shards : []);
    cut.forEach((shard, index) => {
      if (taken.has(shard))
        this.#host.noteRecord(shard, lease.bytes!.subarray(index * RECORD_BYTES, (index + 1) * RECORD_BYTES));
    });
    picker.putBack(this.#available, candidates);
    if (candidates.length > shards.length) this.wake();
    let isSound = false;
    this.#movingCount++;
    try {
      const bad = await within(this.#life, 'a batch', Infinity, (deadline) => this.#move(shards, lease, deadline));
      isSound = bad.length === 0;
      if (bad.length > 0) await this.#reportBadShards(bad);
      else if (shards.length > 0) this.#failedBatchCount = 0;
      return false;
    } catch (error) {
      this.#life.throwIfExpired();
      if (error === OVERTAKEN) return true;
      if (!hasCode(error, 'REGION_GONE') || ++this.#failedBatchCount >= MAX_FAILED_BATCHES) throw error;
      this.#grants.clear();
      return false;
    } finally {
      this.#movingCount--;
      if (lease.leaseId !== undefined) this.#spentLeaseIds.push(lease.leaseId);
      for (const shard of shards) picker.release(shard);
      if (!isSound) this.#host.wakeAll();
    }
  }

  async #move(shards: number[], lease: LeaseReply, deadline: Deadline): Promise<number[]> {
    if (shards.length === 0) return [];
    const batch = { shards, bytes: this.#host.layout.bytesOf(shards), startedAtMs: 0, deadline };
    return this.#host.receive(shards, this.client.peer.address, deadline, async (places) => {
      if (places.length === 0) return;
      batch.startedAtMs = performance.now();
      this.#batches.add(batch);
      const bytesInFlight = [...this.#batches].reduce((total, { bytes }) => total + bytes, 0);
      await this.#read(places, lease, deadline).finally(() => this.#batches.delete(batch));
      const bytesPerMs = bytesInFlight / (performance.now() - batch.startedAtMs);
      this.#bytesPerMs = ((this.#bytesPerMs ?? bytesPerMs) + bytesPerMs) / 2;
      this.wake();
    });
  }

  async #read(places: readonly Place[], lease: LeaseReply, deadline: Deadline): Promise<void> {
    const remotes = await deadline.race(finishAll(lease.tokens.map((token) => this.#open(token))));
    const leased = new Map(lease.places.map((place) => [place[0], place]));
    const items: Read[] = [];
    for (const { shard, region, offset, length } of places) {
      const [, grant, remoteOffset] = leased.get(shard)!;
      const [remote, last] = [remotes[grant]!, items.at(-1)];
      const adjoinsHere = last?.local === region && last.localOffset + last.length === offset;
      const adjoins = adjoinsHere && last.remote === remote && last.remoteOffset + last.length === remoteOffset;
      if (adjoins && last.length + length <= JOINED_BYTES) last.length += length;
      else items.push({ op: 'read', local: region, localOffset: offset, remote, remoteOffset, length });
    }
    await this.#host.engine.transfer(items, { signal: signalOf(deadline), background: true });
  }

  #open(token: string): Promise<RemoteRegion> {
    if (!this.#grants.has(token)) {
      const opened = this.client.peer.open(token);
      opened.catch(ignore);
      this.#grants.set(token, opened);
    }
    return this.#grants.get(token)!;
  }

  /** The holder checks its own copy, and so learns that a file has changed. */
  async #reportBadShards(bad: number[]): Promise<void> {
    const { losses } = await this.client.ask('recheck', { shards: bad }, this.#life);
    this.#noteLosses(losses);
    if (losses.length >= bad.length || ++this.#failedBatchCount < MAX_FAILED_BATCHES) return;
    const what = `shards from it fail their check here, such as ${this.#host.layout.describe(bad[0]!)}`;
    const causes = 'they change on the way, or something else writes to the memory that they land in';
    throw new FarlaneError('PROTOCOL_ERROR', `${what}, though it finds its own copy sound: ${causes}`);
  }

  #noteLosses(losses: LeaseReply['losses']): void {
    for (const [shard, reason] of losses) {
      this.#host.picker.remove(this.#available, shard);
      this.#host.noteLoss(shard, `${this.client.peer.address} says: ${reason}`);
    }
  }
}
