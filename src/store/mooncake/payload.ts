import { isInteger, isSafeNumber, parse, stringify } from 'lossless-json';
import * as v from 'valibot';
import { check, controlLimits, listUpTo, protocolError, quote, shownText, whole } from '../../core/index.js';
import { storeLimits } from '../limits.js';

/** Mooncake registers memory in chunks of this size, and refuses a shard size that does not divide it. */
const CHUNK_BYTES = 2 ** 32;
const SMALLEST_SHARD_BYTES = 64 * 2 ** 20;
/** It reads all shards at once, and each replica adds a location for each to the one key. */
const FEW_SHARDS = 256;

// Go writes `null` for an empty list.
const orEmpty = <Item>(item: v.GenericSchema<unknown, Item>): v.GenericSchema<unknown, Item[]> =>
  v.nullish(listUpTo(storeLimits.entries, item), []);

const locationSchema = v.object({
  segment_name: shownText(controlLimits.nameLength),
  offset: v.pipe(
    v.union([whole(), v.bigint()]),
    v.transform((value) => BigInt(value)),
  ),
});
const payloadSchema = v.object({
  name: v.string(),
  size: whole(),
  size_list: orEmpty(whole()),
  max_shard_size: whole(),
  shards: orEmpty(v.object({ size: whole(), gold: orEmpty(locationSchema), replica_list: orEmpty(locationSchema) })),
  /** Our mark. Mooncake ignores it, and drops it when it adds a replica. */
  farlane: v.optional(v.boolean()),
});

export type Location = v.InferOutput<typeof locationSchema>;
/** What Mooncake's P2P Store keeps in etcd for one name. */
export type Payload = v.InferOutput<typeof payloadSchema>;
type Shard = Payload['shards'][number];

function shardsMatchSizes({ size_list: sizes, max_shard_size: shardBytes, shards }: Payload): boolean {
  let next = 0;
  for (const size of sizes) {
    for (let offset = 0; offset < size; offset += shardBytes) {
      if (shards[next++]?.size !== Math.min(shardBytes, size - offset)) return false;
    }
  }
  return next === shards.length;
}

/** Addresses above 2^53 come as bigints. */
function parseJson(text: string, what: string): unknown {
  try {
    return parse(text, null, (digits) =>
      isInteger(digits) && !isSafeNumber(digits) ? BigInt(digits) : Number(digits),
    );
  } catch {
    throw protocolError(`a ${what} that is not JSON`);
  }
}

export function decodePayload(key: string, text: string): Payload {
  const what = `value under ${quote(key)}`;
  const payload = check(payloadSchema, parseJson(text, what), what);
  if (CHUNK_BYTES % payload.max_shard_size !== 0)
    throw protocolError(`a ${what} whose shard size does not divide 4 GiB`);
  if (!shardsMatchSizes(payload)) throw protocolError(`a ${what} whose shards do not match its size_list`);
  return payload;
}

export function encodePayload(payload: Payload): string {
  const orNull = (locations: Location[]): Location[] | null => (locations.length > 0 ? locations : null);
  const shards = payload.shards.map(({ size, gold, replica_list: replicas }) => ({
    size,
    gold: orNull(gold),
    replica_list: orNull(replicas),
  }));
  return stringify({ ...payload, shards })!;
}

export const locationsOf = ({ gold, replica_list: replicas }: Shard): Location[] => [...gold, ...replicas];

/** A payload whose one copy is in our segment. */
export function ownPayload(name: string, segment: string, buffers: { address: bigint; byteLength: number }[]): Payload {
  const sizes = buffers.map(({ byteLength }) => byteLength);
  const size = sizes.reduce((total, each) => total + each, 0);
  let shardBytes = SMALLEST_SHARD_BYTES;
  while (shardBytes < CHUNK_BYTES && size / shardBytes > FEW_SHARDS) shardBytes *= 2;
  const shards = buffers.flatMap(({ address, byteLength }) =>
    Array.from({ length: Math.ceil(byteLength / shardBytes) }, (_, index) => ({
      size: Math.min(shardBytes, byteLength - index * shardBytes),
      gold: [{ segment_name: segment, offset: address + BigInt(index * shardBytes) }],
      replica_list: [],
    })),
  );
  return { name, size, size_list: sizes, max_shard_size: shardBytes, shards, farlane: true };
}

export function withoutSegment(payload: Payload, segment: string): Payload {
  const isOthers = (location: Location): boolean => location.segment_name !== segment;
  const shards = payload.shards.map(({ size, gold, replica_list: replicas }) => ({
    size,
    gold: gold.filter(isOthers),
    replica_list: replicas.filter(isOthers),
  }));
  return { ...payload, shards };
}

export const countLocations = ({ shards }: Payload): number =>
  shards.reduce((total, shard) => total + locationsOf(shard).length, 0);

/**
 * Whether new replicas explain a write to the key. After any other write the bytes may be others: a holder that has left
 * may have reused its memory, and the same value again is a new payload at the old addresses.
 */
export function hasOnlyGainedReplicas(before: Payload, after: Payload): boolean {
  const beginning = after.shards.map((shard, index) => ({
    ...shard,
    replica_list: shard.replica_list.slice(0, before.shards[index]?.replica_list.length),
  }));
  const isKept = encodePayload({ ...after, shards: beginning }) === encodePayload(before);
  return isKept && countLocations(after) > countLocations(before);
}
