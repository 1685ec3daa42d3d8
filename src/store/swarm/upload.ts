import { Deadline, FarlaneError, hasCode, isLoopback, messageOf, quote, within } from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import { scan } from '../copies/scan.js';
import type { Lease } from '../copies/slots.js';
import { BATCH_BYTES } from '../limits.js';
import { keepGood } from '../manifest/digests.js';
import type { Layout } from '../manifest/layout.js';
import { RECORD_BYTES } from '../manifest/manifest.js';
import { sample } from './contacts.js';
import type { Holding } from './holding.js';
import { CHANGED, leaseShards, type Pools, type ShardLease } from './leasing.js';
import {
  CONTACTS_PER_NEWS,
  LONGEST_WAIT_MS,
  MAX_CONTACTS,
  MAX_LEASES,
  MAX_OTHERS,
  MAX_REASON_LENGTH,
  SHARDS_PER_NEWS,
  type Contact,
  type StoreReply,
} from './messages.js';

/** News after a lull goes out at once. More gathers for this long for each reader, so that telling them costs little. */
const GATHER_MS = 30;
const LONGEST_GATHER_MS = 250;

export interface UploadReader {
  peer: Peer;
  /** With the slices that it takes. */
  layout: Layout;
  selection: string | undefined;
}

export interface UploadHost {
  pools: Pools;
  /** Those that have what this holding lacks. */
  others: Contact[];
  onLease(byteLength: number): void;
  onLoss(holding: Holding, reason: string): void;
  /** Its holding has been dropped. The host disposes of it. */
  onDropped(): void;
}

/** The holder's side of one peer's fetch of one holding. Shards that it leases stay readable until they are released. */
export class Upload implements Disposable {
  readonly #host: UploadHost;
  readonly #leases = new Map<number, Lease>();
  /** Why shards could not be read. The cause may pass, so the next upload tries them again. */
  readonly #unread = new Map<number, string>();
  readonly #life = new Deadline('the upload');
  readonly #toldContacts = new WeakSet<Contact>();
  #toldAtMs = -Infinity;
  #lastLeaseId = 0;
  #pendingLeaseCount = 0;

  constructor(
    readonly holding: Holding,
    private readonly reader: UploadReader,
    host: UploadHost,
  ) {
    this.#host = host;
    holding.uploads.add(this);
  }

  /** With `waits` it is a long poll, which ends early once the reader has given up. */
  async watch(
    { knownCount, waits, wantsContacts }: { knownCount: number; waits: boolean; wantsContacts: boolean },
    signal: AbortSignal,
  ): Promise<StoreReply<'watch'>> {
    const { holding } = this;
    if (waits && (holding.isWhole || holding.arrivals.length < knownCount + SHARDS_PER_NEWS)) {
      await within(this.#life, 'watching', LONGEST_WAIT_MS, async (wait) => {
        signal.addEventListener('abort', () => wait.expire(signal.reason));
        const hasNews = !holding.isWhole && holding.arrivals.length > knownCount;
        if (!hasNews && !(await wait.allow(holding.news.next()))) return;
        const gatherMs = Math.min(GATHER_MS * holding.uploads.size, LONGEST_GATHER_MS);
        const leftMs = this.#toldAtMs + gatherMs - performance.now();
        if (leftMs > 0) await wait.allow(wait.sleep(leftMs));
      });
      this.#life.throwIfExpired();
      signal.throwIfAborted();
    }
    const { isWhole, arrivals, download } = holding;
    const arrived = isWhole ? [] : arrivals.slice(knownCount, knownCount + SHARDS_PER_NEWS);
    if (arrived.length > 0) this.#toldAtMs = performance.now();
    return {
      shards: arrived.filter((shard) => this.#covers(shard)),
      knownCount: knownCount + arrived.length,
      isWhole,
      isComplete: !holding.isFilling && knownCount + arrived.length >= arrivals.length,
      others: waits ? [] : this.#host.others.slice(0, MAX_OTHERS),
      isFetching: download?.isFetching ?? false,
      contacts: wantsContacts ? this.#contacts(waits ? CONTACTS_PER_NEWS : MAX_CONTACTS) : [],
    };
  }

  /** Of the candidates it takes those that it has leased least, so that what leaves this node is new to the others. */
  async lease(candidates: number[], limitBytes: number): Promise<StoreReply<'lease'>> {
    const { leaseCounts, copy } = this.holding;
    const { layout } = this.reader;
    if (this.#leases.size + this.#pendingLeaseCount >= MAX_LEASES) {
      throw new FarlaneError('LIMIT_EXCEEDED', `an upload has at most ${MAX_LEASES} leases`);
    }
    const held = [...new Set(candidates)].filter((shard) => this.#has(shard));
    held.sort((one, other) => leaseCounts[one]! - leaseCounts[other]!);
    const shards = layout
      .firstBatch(held, Math.min(limitBytes, copy.windowBytes ?? BATCH_BYTES))
      .sort((one, other) => one - other);
    // They count while we wait for a slot, so that other readers are given other shards meanwhile.
    for (const shard of shards) leaseCounts[shard]!++;
    this.#pendingLeaseCount++;
    const lease = await this.#tryLease(shards).finally(() => {
      this.#pendingLeaseCount--;
      for (const shard of shards) leaseCounts[shard]!--;
    });
    if (this.#life.expired) lease?.[Symbol.dispose]();
    this.#life.throwIfExpired();
    if (!lease) return { tokens: [], places: [], losses: this.#lossesAmong(candidates) };
    this.#leases.set(++this.#lastLeaseId, lease);
    for (const [shard, failure] of lease.failures) {
      if (failure === CHANGED) this.#noteChanged(shard);
      else this.#lose(this.#unread, shard, messageOf(failure));
    }
    const places = lease.places.filter(({ shard }) => this.#has(shard));
    for (const { shard } of places) leaseCounts[shard]!++;
    this.#host.onLease(layout.bytesOf(places.map(({ shard }) => shard)));
    const tokens = [...new Set(places.map(({ token }) => token))];
    const recordOf = (shard: number): Buffer =>
      lease.records.get(shard) ?? this.holding.records.subarray(shard * RECORD_BYTES, (shard + 1) * RECORD_BYTES);
    const records = places.filter(({ shard }) => layout.isCut(shard)).map(({ shard }) => recordOf(shard));
    return {
      bytes: records.length > 0 ? Buffer.concat(records) : undefined,
      leaseId: this.#lastLeaseId,
      tokens,
      places: places.map(({ shard, token, offset }) => [shard, tokens.indexOf(token), offset]),
      losses: this.#lossesAmong(candidates),
    };
  }

  release(leaseId: number): void {
    this.#leases.get(leaseId)?.[Symbol.dispose]();
    this.#leases.delete(leaseId);
  }

  /** The reader got bad bytes. Only our own check makes a shard lost. */
  async recheck(suspects: number[]): Promise<StoreReply<'recheck'>> {
    const { holding } = this;
    const { layout, copy } = holding;
    const shards = layout.firstBatch(
      suspects.filter((shard) => this.#has(shard)),
      copy.windowBytes,
    );
    await scan(
      copy,
      shards,
      { layout, slots: this.#host.pools.serving, deadline: this.#life },
      async (places, failures) => {
        for (const [shard, failure] of failures) this.#lose(this.#unread, shard, messageOf(failure));
        const good = new Set(await keepGood(holding, places));
        for (const { shard } of places.filter((place) => !good.has(place))) this.#noteChanged(shard);
      },
    );
    return { losses: this.#lossesAmong(suspects) };
  }

  cutOff(): void {
    this.#host.onDropped();
  }

  [Symbol.dispose](): void {
    this.#life.expire(new FarlaneError('CHECKPOINT_NOT_FOUND', `it no longer offers ${quote(this.holding.name)}`));
    for (const leaseId of this.#leases.keys()) this.release(leaseId);
    this.holding.uploads.delete(this);
  }

  /** Undefined if there are no shards, or no slot comes free in time. */
  async #tryLease(shards: number[]): Promise<ShardLease | undefined> {
    if (shards.length === 0) return undefined;
    try {
      return await within(this.#life, 'waiting for a slot', LONGEST_WAIT_MS, (wait) =>
        leaseShards(this.holding, this.reader.layout, shards, this.#host.pools, { wait, life: this.#life }),
      );
    } catch (error) {
      if (hasCode(error, 'TIMEOUT')) return undefined;
      throw error;
    }
  }

  #has(shard: number): boolean {
    return this.holding.has(shard) && !this.#unread.has(shard) && this.#covers(shard);
  }

  #covers(shard: number): boolean {
    return this.reader.layout.lengthOf(shard) > 0 && this.holding.layout.covers(this.reader.layout, shard);
  }

  #noteChanged(shard: number): void {
    const { layout, role, losses } = this.holding;
    this.#lose(
      losses,
      shard,
      `${layout.nameOf(shard)} has changed since it was ${role === 'original' ? 'published' : 'fetched'}`,
    );
  }

  #lose(losses: Map<number, string>, shard: number, reason: string): void {
    if (!this.holding.isDamaged) this.#host.onLoss(this.holding, reason);
    this.holding.isDamaged = true;
    losses.set(shard, reason.slice(0, MAX_REASON_LENGTH));
  }

  #lossesAmong(shards: number[]): [number, string][] {
    const { holding } = this;
    const lost = shards.filter((shard) => !this.#has(shard));
    return lost.map((shard) => [
      shard,
      holding.losses.get(shard) ?? this.#unread.get(shard) ?? 'it does not have that shard',
    ]);
  }

  /** Each is told once. A loopback address is of no use to a reader on another host. */
  #contacts(count: number): Contact[] {
    const { peer, selection } = this.reader;
    const untold = this.holding.contacts(selection).filter((contact) => !this.#toldContacts.has(contact));
    const chosen = sample(untold, count);
    for (const contact of chosen) this.#toldContacts.add(contact);
    return chosen.filter(
      ({ engineId, address }) => engineId !== peer.id && (!isLoopback(address) || isLoopback(peer.address)),
    );
  }
}
