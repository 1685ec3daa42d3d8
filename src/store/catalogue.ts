import { createHash } from 'node:crypto';
import * as v from 'valibot';
import { Deadline, finishAll, hasCode, ignore, STALL_LIMIT_MS } from '../core/index.js';
import { SILENCE_LIMIT_MS, type Cluster } from '../metadata/index.js';
import { isNewer } from './manifest/manifest.js';
import { passes, topicsOf, type Filter } from './swarm/inventory.js';
import { checkpointSchema, contactSchema, partListingSchema, type PartListing } from './swarm/messages.js';

/** The publisher has the first place, and replicas share the others. */
const PLACE_COUNT = 8;
/** A rank looks for so many parts at a time, and stops at the first that is missing. */
const PARTS_AT_ONCE = 32;

const listingSchema = v.object({
  checkpoint: checkpointSchema,
  holder: contactSchema,
  isOriginal: v.boolean(),
  /** The holder has made the version. An original may also be a folder that was pulled. */
  isFirstHand: v.optional(v.boolean()),
  isWhole: v.boolean(),
});
export type Listing = v.InferOutput<typeof listingSchema>;

interface Own {
  listing: Listing;
  /** Somebody else's listing is in our place, and as good as ours. */
  isDisplaced: boolean;
}

function parse<Value>(schema: v.GenericSchema<unknown, Value>, value: string | undefined): Value[] {
  try {
    return value === undefined ? [] : [v.parse(schema, JSON.parse(value))];
  } catch {
    return [];
  }
}

function outranks(one: Listing, other: Listing): boolean {
  const isSameVersion = one.checkpoint.version === other.checkpoint.version;
  return isSameVersion ? one.isWhole && !other.isWhole : isNewer(one.checkpoint, other.checkpoint);
}

const escape = (name: string): string => name.replace(/[%/]/g, encodeURIComponent);

/**
 * Who holds what, in a metadata service. A name has a fixed number of places, each under its writer's lease, so a node's
 * traffic is the same in any cluster. The holders that are listed know the others, and those take a place that falls free.
 */
export class Catalogue {
  readonly #cluster: Cluster;
  readonly #ownPlace: number;
  readonly #checkPeriodMs: number;
  /** By key. */
  readonly #own = new Map<string, Own>();
  /** Those that we may have a listing under, by name. */
  readonly #topics = new Map<string, string[]>();
  #timer: NodeJS.Timeout | undefined;

  constructor(cluster: Cluster, engineId: string, leaseMs: number) {
    this.#cluster = cluster;
    this.#ownPlace = 1 + (createHash('sha256').update(engineId).digest().readUInt32LE() % (PLACE_COUNT - 1));
    this.#checkPeriodMs = leaseMs / 2;
  }

  async find(name: string, deadline: Deadline, filter: Filter = {}): Promise<Listing[]> {
    const keys = topicsOf(filter).flatMap((topic) =>
      Array.from({ length: PLACE_COUNT }, (_, place) => this.#keyOf(name, topic, place)),
    );
    const entries = await Promise.all(keys.map((key) => this.#cluster.store.get(key, deadline)));
    const listings = entries.flatMap((entry) => parse(listingSchema, entry?.value));
    return listings.filter(({ checkpoint }) => checkpoint.name === name && passes(checkpoint, filter));
  }

  /** Calls `onNews` whenever somebody lists a version of the name. It rejects if the service goes away. */
  async follow(name: string, onNews: () => void, deadline: Deadline): Promise<never> {
    const folder = `${this.#cluster.keyOf('checkpoints', escape(name))}/`;
    const onEvents = (events: { value?: string }[]): void => void (events.some(({ value }) => value) && onNews());
    // A service that says nothing for longer counts as gone.
    const heartbeatMs = Math.min(this.#checkPeriodMs, SILENCE_LIMIT_MS / 2);
    for (;;) await this.#cluster.store.watch(folder, heartbeatMs, { onListing: onNews, onEvents }, deadline);
  }

  publishPart(listing: PartListing, deadline: Deadline): Promise<void> {
    return this.#cluster.publish(this.#keyOfPart(listing, listing.index), JSON.stringify(listing), deadline);
  }

  withdrawPart(listing: PartListing, deadline: Deadline): Promise<void> {
    return this.#cluster.withdraw(this.#keyOfPart(listing, listing.index), deadline);
  }

  /** Of the same step as `ours`. */
  async findPart(ours: PartListing, index: number, deadline: Deadline): Promise<PartListing | undefined> {
    return parse(partListingSchema, (await this.#cluster.store.get(this.#keyOfPart(ours, index), deadline))?.value)[0];
  }

  async findParts(ours: PartListing, deadline: Deadline): Promise<PartListing[]> {
    const found: PartListing[] = [];
    for (let start = 0; start < ours.count && found.length === start; start += PARTS_AT_ONCE) {
      const indexes = Array.from({ length: Math.min(PARTS_AT_ONCE, ours.count - start) }, (_, index) => start + index);
      const some = await Promise.all(indexes.map((index) => this.findPart(ours, index, deadline)));
      found.push(...some.filter((listing) => listing !== undefined));
    }
    return found;
  }

  async list(prefix: string, deadline: Deadline): Promise<Listing[]> {
    const entries = await this.#cluster.store.list(this.#cluster.keyOf('checkpoints', escape(prefix)), deadline);
    return entries
      .flatMap(({ value }) => parse(listingSchema, value))
      .filter(({ checkpoint }) => checkpoint.name.startsWith(prefix));
  }

  /** Says what we hold under a name now, by topic. While the service is down it is remembered. */
  async set(name: string, listings: ReadonlyMap<string, Listing>, deadline: Deadline): Promise<void> {
    const update = async (key: string, listing: Listing | undefined): Promise<void> => {
      const before = this.#own.get(key);
      if (listing) {
        if (JSON.stringify(before?.listing) === JSON.stringify(listing)) return;
        this.#own.set(key, { listing, isDisplaced: true });
        await this.#tend(key, deadline, true).catch((error: unknown) => {
          if (!hasCode(error, 'NAME_IN_USE')) throw error;
          // An engine that has lost its name can list nothing. Only a publisher's call fails for that.
          this.#own.delete(key);
          if (listing.isOriginal) throw error;
        });
      } else if (this.#own.delete(key)) await this.#cluster.withdraw(key, deadline);
    };
    this.#timer ??= setTimeout(() => void this.#tendAll(), this.#checkPeriodMs).unref();
    const topics = new Set([...(this.#topics.get(name) ?? []), ...listings.keys()]);
    if (listings.size > 0) this.#topics.set(name, [...listings.keys()]);
    else this.#topics.delete(name);
    await finishAll(
      [...topics].flatMap((topic) => {
        const listing = listings.get(topic);
        return [
          update(this.#keyOf(name, topic, 0), listing?.isOriginal ? listing : undefined),
          update(this.#keyOf(name, topic, this.#ownPlace), listing?.isOriginal ? undefined : listing),
        ];
      }),
    );
  }

  #keyOf(name: string, topic: string, place: number): string {
    const folder = topic ? ['checkpoint-topics', escape(name), topic] : ['checkpoints', escape(name)];
    return this.#cluster.keyOf(...folder, String(place));
  }

  #keyOfPart({ name, step }: PartListing, index: number): string {
    return this.#cluster.keyOf('checkpoint-parts', escape(name), String(step), String(index));
  }

  async #tendAll(): Promise<void> {
    for (const key of [...this.#own.keys()]) {
      using deadline = new Deadline('checking the catalogue', {}, STALL_LIMIT_MS);
      await this.#tend(key, deadline, false).catch(ignore);
    }
    if (this.#own.size > 0) this.#timer!.refresh();
    else this.#timer = undefined;
  }

  async #tend(key: string, deadline: Deadline, isNew: boolean): Promise<void> {
    const own = this.#own.get(key);
    if (!own) return;
    const entry = await this.#cluster.store.get(key, deadline).catch((error: unknown) => {
      if (!isNew) throw error;
    });
    if (this.#own.get(key) !== own) return;
    const [held] = parse(listingSchema, entry?.value);
    const isOurs = held?.holder.engineId === own.listing.holder.engineId;
    // A periodic check may have begun to write a new listing, and its caller must still wait for that.
    if (isOurs && !own.isDisplaced && !isNew) return;
    own.isDisplaced = held !== undefined && !isOurs && !outranks(own.listing, held);
    // Withdrawing leaves another's listing alone, and stops our lease from keeping it alive.
    if (own.isDisplaced) await this.#cluster.withdraw(key, deadline);
    else await this.#cluster.publish(key, JSON.stringify(own.listing), deadline);
  }
}
