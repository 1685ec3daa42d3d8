import * as v from 'valibot';
import { controlLimits, hex, listUpTo, shownText, whole, type Reply } from '../../core/index.js';
import type { Service } from '../../transfer/index.js';
import { BATCH_SHARDS, MEMORY_BATCH_BYTES, storeLimits } from '../limits.js';
import { MAX_PROBLEM_LENGTH } from '../manifest/entries.js';
import { checkpointName, timeMs, VERSION_DIGITS } from '../manifest/manifest.js';

export const CHECKPOINTS_PER_PAGE = 500;
export const MANIFEST_PIECE_BYTES = 2 ** 20;
export const SHARDS_PER_NEWS = 65_536;
/** An upload's first news has all that the holder remembers, so that no holder goes unasked. Later news has some new ones. */
export const MAX_CONTACTS = 256;
/** The holders of a version's parts, and the holder's other copies. */
export const MAX_OTHERS = 2 * storeLimits.parts;
export const SELECTION_DIGITS = 16;
export const CONTACTS_PER_NEWS = 8;
const MAX_CANDIDATES = 2 * BATCH_SHARDS + 64;
/** Of one upload at a time. */
export const MAX_LEASES = 4;
export const MAX_REASON_LENGTH = 500;
/** A request that waits for something is answered after this long in any case. */
export const LONGEST_WAIT_MS = 1000;

const nothing = v.object({});
const version = hex(VERSION_DIGITS);
const selection = v.optional(hex(SELECTION_DIGITS));
const bytes = v.instance(Uint8Array<ArrayBufferLike>);
const uploadId = whole();
const shard = whole(storeLimits.shards - 1);
const address = shownText(300);
const ageMs = v.pipe(v.number(), v.minValue(0));
const losses = listUpTo(MAX_CANDIDATES, v.tuple([shard, shownText(MAX_REASON_LENGTH)]));

export const checkpointSchema = v.object({
  name: checkpointName,
  version,
  step: v.optional(whole()),
  publishedAtMs: timeMs,
  amendedAtMs: v.optional(timeMs),
  byteLength: whole(),
  fileCount: whole(),
});

/** An engine that may hold shards. */
export const contactSchema = v.object({
  engineId: shownText(64),
  address,
  /** One of its copies of the version. Without it, the engine chooses. */
  holdingId: v.optional(whole()),
});
export type Contact = v.InferOutput<typeof contactSchema>;

export const partListingSchema = v.pipe(
  v.object({
    name: checkpointName,
    step: whole(),
    index: whole(),
    count: whole(storeLimits.parts),
    id: version,
    holder: contactSchema,
  }),
  v.check(({ index, count }) => index < count),
);
export type PartListing = v.InferOutput<typeof partListingSchema>;
const listings = listUpTo(16 * storeLimits.parts, partListingSchema);

/** Between the ranks that publish the parts of a version. `id` is a part's. */
export const partRequests = {
  meet: [v.object({ listing: partListingSchema }), v.object({ listings })],
  part: [
    v.object({ id: version, offset: whole() }),
    v.object({ bytes, byteLength: whole(storeLimits.manifestBytes), storeAgeMs: ageMs }),
  ],
  assemble: [v.object({ listings }), nothing],
  join: [
    v.object({
      id: version,
      version,
      plannedCount: whole(),
      holders: listUpTo(storeLimits.parts, v.object({ ...contactSchema.entries, storeAgeMs: ageMs })),
    }),
    nothing,
  ],
  reveal: [v.object({ id: version, version }), nothing],
  refuse: [v.object({ id: version, reason: shownText(MAX_PROBLEM_LENGTH) }), nothing],
} as const;

export const tallyRequests = {
  taken: [v.object({ version, worker: v.pipe(v.string(), v.maxLength(controlLimits.nameLength)) }), nothing],
  counted: [v.object({ version, count: whole() }), nothing],
  tally: [v.object({ version, count: whole() }), v.object({ count: whole(), keeper: v.optional(contactSchema) })],
} as const;

/** From a reader to a holder. */
export const shardRequests = {
  describe: [
    v.object({
      name: checkpointName,
      known: v.optional(checkpointSchema),
      step: v.optional(whole()),
      version: v.optional(version),
      selection,
    }),
    v.object({
      checkpoint: v.optional(checkpointSchema),
      /** How long the holder has had it. */
      ageMs: v.optional(ageMs, 0),
      isFirstHand: v.optional(v.boolean(), false),
      /** The newest version that the holder knows of, whether or not anybody still has it. */
      newest: v.optional(checkpointSchema),
      /** Its parts that wait for others. */
      parts: v.optional(listings, []),
    }),
  ],
  news: [v.object({ name: checkpointName, seen: v.optional(v.string()) }), v.object({ state: shownText(64) })],
  list: [
    v.object({ prefix: v.string(), after: v.string() }),
    v.object({ checkpoints: listUpTo(CHECKPOINTS_PER_PAGE, checkpointSchema) }),
  ],
  begin: [
    v.object({
      version,
      address: v.optional(address),
      holdingId: v.optional(whole()),
      selection,
      /** For each tensor that the reader takes a slice of: its number, and the slice's dim, start and end. */
      slices: v.optional(v.array(v.tuple([whole(), whole(), whole(), whole()])), []),
    }),
    v.object({
      uploadId,
      manifestBytes: whole(storeLimits.manifestBytes),
      selection,
      keeper: v.optional(contactSchema),
    }),
  ],
  manifest: [v.object({ uploadId, offset: whole() }), v.object({ bytes })],
  watch: [
    v.object({ uploadId, knownCount: whole(), waits: v.boolean(), wantsContacts: v.boolean() }),
    v.object({
      shards: listUpTo(SHARDS_PER_NEWS, shard),
      /** With those arrivals that are of no use to the reader. */
      knownCount: whole(storeLimits.shards),
      isWhole: v.boolean(),
      /** No more will come. */
      isComplete: v.boolean(),
      isFetching: v.boolean(),
      others: listUpTo(MAX_OTHERS, contactSchema),
      contacts: listUpTo(MAX_CONTACTS, contactSchema),
    }),
  ],
  lease: [
    v.object({
      uploadId,
      shards: listUpTo(MAX_CANDIDATES, shard),
      limitBytes: whole(MEMORY_BATCH_BYTES),
      released: listUpTo(16, whole()),
    }),
    v.object({
      leaseId: v.optional(whole()),
      tokens: listUpTo(BATCH_SHARDS, v.pipe(v.string(), v.minLength(1), v.maxLength(controlLimits.nameLength))),
      /** The shard, the index of its grant's token, and its offset there. */
      places: listUpTo(BATCH_SHARDS, v.tuple([shard, whole(BATCH_SHARDS), whole()])),
      losses,
      /** The record of each of the places that the reader's slices cut. */
      bytes: v.optional(bytes),
    }),
  ],
  release: [v.object({ uploadId, leaseId: whole() }), nothing],
  recheck: [v.object({ uploadId, shards: listUpTo(BATCH_SHARDS, shard) }), v.object({ losses })],
  end: [v.object({ uploadId }), nothing],
} as const;

/** What one store asks of another. See docs/wire-format.md. */
export const storeRequests = { ...shardRequests, ...partRequests, ...tallyRequests } as const;

export type StoreService = Pick<Service<typeof storeRequests>, 'ask'>;
export type StoreReply<Type extends keyof typeof storeRequests> = Reply<typeof storeRequests, Type>;
