import * as v from 'valibot';
import { controlLimits, hex, listUpTo, shownText, whole, type Reply } from '../../core/index.js';
import type { Service } from '../../transfer/index.js';
import { BATCH_SHARDS, MEMORY_BATCH_BYTES, storeLimits } from '../limits.js';
import { checkpointName, timeMs, VERSION_DIGITS } from '../manifest/manifest.js';

export const CHECKPOINTS_PER_PAGE = 500;
export const MANIFEST_PIECE_BYTES = 2 ** 20;
export const SHARDS_PER_NEWS = 65_536;
/** An upload's first news has all that the holder remembers, so that no holder goes unasked. Later news has a sample. */
export const MAX_CONTACTS = 256;
export const CONTACTS_PER_NEWS = 8;
export const MAX_CANDIDATES = 2 * BATCH_SHARDS + 64;
/** Of one upload at a time. */
export const MAX_LEASES = 4;
export const MAX_REASON_LENGTH = 500;
/** A request that waits for something is answered after this long in any case. */
export const LONGEST_WAIT_MS = 1000;

const nothing = v.object({});
const version = hex(VERSION_DIGITS);
const uploadId = whole();
const shard = whole(storeLimits.shards - 1);
const address = shownText(300);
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
export const contactSchema = v.object({ engineId: shownText(64), address });
export type Contact = v.InferOutput<typeof contactSchema>;

/** What one store asks of another. See docs/wire-format.md. */
export const storeRequests = {
  describe: [
    v.object({ name: checkpointName, known: v.optional(checkpointSchema) }),
    v.object({
      checkpoint: v.optional(checkpointSchema),
      /** How long the holder has had it. */
      ageMs: v.optional(v.pipe(v.number(), v.minValue(0)), 0),
      isFirstHand: v.optional(v.boolean(), false),
      /** The newest version that the holder knows of, whether or not anybody still has it. */
      newest: v.optional(checkpointSchema),
    }),
  ],
  list: [
    v.object({ prefix: v.string(), after: v.string() }),
    v.object({ checkpoints: listUpTo(CHECKPOINTS_PER_PAGE, checkpointSchema) }),
  ],
  begin: [
    v.object({ version, address: v.optional(address) }),
    v.object({ uploadId, manifestBytes: whole(storeLimits.manifestBytes) }),
  ],
  manifest: [v.object({ uploadId, offset: whole() }), v.object({ bytes: v.instance(Uint8Array<ArrayBufferLike>) })],
  watch: [
    v.object({ uploadId, knownCount: whole(), waits: v.boolean(), wantsContacts: v.boolean() }),
    v.object({
      shards: listUpTo(SHARDS_PER_NEWS, shard),
      isWhole: v.boolean(),
      isFetching: v.boolean(),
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
    }),
  ],
  release: [v.object({ uploadId, leaseId: whole() }), nothing],
  recheck: [v.object({ uploadId, shards: listUpTo(BATCH_SHARDS, shard) }), v.object({ losses })],
  end: [v.object({ uploadId }), nothing],
} as const;

export type StoreService = Service<typeof storeRequests>;
export type StoreReply<Type extends keyof typeof storeRequests> = Reply<typeof storeRequests, Type>;
