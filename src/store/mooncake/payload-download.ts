import { FarlaneError, messageOf, quote, within, type Deadline } from '../../core/index.js';
import type { AddressSpace } from '../../transfer/index.js';
import type { Sink } from '../copies/copy.js';
import { batchesOf } from '../copies/scan.js';
import { defaultShardBytes, Layout, totalOf } from '../manifest/layout.js';
import type { FetchContext } from '../retrieval.js';
import { sample } from '../swarm/contacts.js';
import { PayloadHolder } from './payload-holder.js';
import { locationsOf, type Location, type Payload } from './payload.js';

const HOLDERS_AT_ONCE = 8;
const READS_PER_HOLDER = 3;
const MAX_REASONS = 4;

/** Its buffers as files named by position. Both shard sizes are powers of two, so each of ours lies in one of its. */
export function layoutOf({ size_list: sizes, max_shard_size: shardBytes }: Payload): Layout {
  const files = sizes.map((byteLength, index) => ({ path: String(index), byteLength, isExecutable: false }));
  return new Layout(files, [], Math.min(shardBytes, defaultShardBytes(totalOf(files))));
}

/** Brings a payload's bytes from the locations that its key lists. Nothing can check them. */
export class PayloadDownload {
  readonly #context: FetchContext;
  readonly #addressSpace: AddressSpace;
  readonly #payload: Payload;
  readonly #revision: bigint;
  readonly #layout: Layout;
  /** By buffer, the index of its first shard in the payload. */
  readonly #firstShards: number[];
  /** For each shard of the payload, its address by segment. A later location stands over that of an earlier run. */
  readonly #addresses: Map<string, bigint>[];
  readonly #missing = new Set<number>();
  readonly #taken = new Set<number>();
  /** Why segments are of no use. */
  readonly #failures = new Map<string, string>();

  constructor(context: FetchContext, addressSpace: AddressSpace, payload: Payload, revision: bigint, layout: Layout) {
    this.#revision = revision;
    this.#addressSpace = addressSpace;
    this.#context = context;
    this.#payload = payload;
    this.#layout = layout;
    let end = 0;
    this.#firstShards = payload.size_list.map((size) => {
      const count = Math.ceil(size / payload.max_shard_size);
      return (end += count) - count;
    });
    const pairOf = (location: Location): [string, bigint] => [location.segment_name, location.offset];
    this.#addresses = payload.shards.map((shard) => new Map(locationsOf(shard).map(pairOf)));
  }

  /** It settles only once nothing touches the copy. Each round gets all that its holders have, or ends when they fail. */
  async run(copy: Sink, files: readonly number[]): Promise<void> {
    const { meter, deadline } = this.#context;
    for (const file of files) for (const shard of this.#layout.shardsOf(file)) this.#missing.add(shard);
    meter.begin('fetching', this.#layout.bytesOf([...this.#missing]));
    while (this.#missing.size > 0) {
      const segments = sample(this.#usefulSegments(), HOLDERS_AT_ONCE);
      await within(deadline, 'fetching', Infinity, async (round) => {
        await Promise.all(segments.map((segment) => this.#fetchFrom(segment, copy, round)));
        if (this.#missing.size > 0) round.throwIfExpired();
      });
    }
  }

  #addressesOf(shard: number): Map<string, bigint> {
    const index = Math.floor(this.#layout.rangeOf(shard).offset / this.#payload.max_shard_size);
    return this.#addresses[this.#firstShards[this.#layout.fileOf(shard)]! + index]!;
  }

  #usefulSegments(): Set<string> {
    const useful = new Set<string>();
    const seen = new Set<Map<string, bigint>>();
    for (const shard of this.#missing) {
      const addresses = this.#addressesOf(shard);
      if (seen.has(addresses)) continue;
      seen.add(addresses);
      const segments = [...addresses.keys()].filter((segment) => !this.#failures.has(segment));
      if (segments.length === 0) throw this.#unavailableError(shard);
      for (const segment of segments) useful.add(segment);
    }
    return useful;
  }

  /** Never rejects: a fault of the holder is noted, and one of ours ends the round. */
  async #fetchFrom(segment: string, copy: Sink, round: Deadline): Promise<void> {
    const { engine, slots, meter } = this.#context;
    const note = (error: unknown): undefined => void this.#failures.set(segment, messageOf(error));
    const holder = await PayloadHolder.reach(engine, this.#addressSpace, segment, this.#revision, round).catch(note);
    if (!holder) return;
    const addressOf = (shard: number): bigint =>
      this.#addressesOf(shard).get(segment)! +
      BigInt(this.#layout.rangeOf(shard).offset % this.#payload.max_shard_size);
    const held = [...this.#missing].filter((shard) => this.#addressesOf(shard).has(segment));
    const batches = batchesOf(this.#layout, held);
    const receive = async (shards: number[]): Promise<void> => {
      using window = await copy.window(shards, slots, round);
      try {
        await holder.read(window.places, addressOf, round);
      } catch (error) {
        if (window.places.some(({ region }) => region.isClosed))
          throw new FarlaneError('CLOSED', 'a region was closed while it was being fetched into');
        // Without a note, the next round dials it again.
        if (holder.wasClosedBy(error)) return void batches.return(undefined);
        return note(error);
      }
      await copy.save(window.places);
      meter.advance(this.#layout.bytesOf(shards), segment);
      for (const shard of shards) this.#missing.delete(shard);
      // Nobody waits for the holders that are still being dialed.
      if (this.#missing.size === 0) round.expire(new FarlaneError('CLOSED', 'the fetch is over'));
    };
    const readBatches = async (): Promise<void> => {
      for (let next; !round.expired && !this.#failures.has(segment) && !(next = batches.next()).done;) {
        const shards = next.value.filter((shard) => this.#missing.has(shard) && !this.#taken.has(shard));
        for (const shard of shards) this.#taken.add(shard);
        if (shards.length > 0) await receive(shards).catch((error: unknown) => round.expire(error));
        for (const shard of shards) this.#taken.delete(shard);
      }
    };
    meter.holderCount++;
    await Promise.all(Array.from({ length: READS_PER_HOLDER }, readBatches));
    meter.holderCount--;
  }

  #unavailableError(shard: number): FarlaneError {
    const reasons = [...this.#addressesOf(shard).keys()].map((segment) => `${segment}: ${this.#failures.get(segment)}`);
    const message = `no holder has ${this.#layout.describe(shard)} of Mooncake's payload ${quote(this.#payload.name)}`;
    return new FarlaneError('SHARD_UNAVAILABLE', [message, ...reasons.slice(0, MAX_REASONS)].join('; '), {
      hint: "Mooncake's P2P Store keeps dead processes listed. Register the payload again, with forceCreate.",
    });
  }
}
