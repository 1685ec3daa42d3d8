import { addon, finishAll, Memory, type Placement } from '../../core/index.js';
import type { Place } from '../copies/slots.js';
import { DIGEST_BYTES, PREFIX_DIGEST_BYTES, RECORD_BYTES } from './manifest.js';

/** A manifest, or what knows the records of shards that slices have cut too. */
interface Checks {
  readonly records: Buffer;
}

const PREFIX_BYTES = 256;

/** A view costs more than hashing a small shard, so a place in the memory of the one before it gets none. */
function placementsOf(places: readonly Place[]): Placement[] {
  let last: Placement | undefined;
  return places.map(({ region, offset, length }, index) => {
    const before = places[index - 1];
    if (last && before?.region === region) {
      const start = last.offset + offset - before.offset;
      if (start >= 0 && start + length <= last.memory.byteLength)
        return (last = { memory: last.memory, offset: start });
    }
    return (last = Memory.find(region.view(offset, length))!);
  });
}

/** The digest of each place, or of its beginning, made off the event loop. */
async function digest(places: readonly Place[], limitBytes = Infinity): Promise<Buffer> {
  const digests = Buffer.allocUnsafe(places.length * DIGEST_BYTES);
  const placements = placementsOf(places);
  const digestRun = async (start: number, end: number): Promise<void> => {
    const pairs = new Float64Array(2 * (end - start));
    for (let index = start; index < end; index++) {
      pairs[2 * (index - start)] = placements[index]!.offset;
      pairs[2 * (index - start) + 1] = Math.min(places[index]!.length, limitBytes);
    }
    const result = await addon.digestRanges(placements[start]!.memory.handle, pairs);
    addon.copyDigests(result, digests.subarray(start * DIGEST_BYTES, end * DIGEST_BYTES));
    addon.release(result);
  };
  const runs: Promise<void>[] = [];
  for (let start = 0, end = 1; start < places.length; end++) {
    if (placements[end]?.memory === placements[start]!.memory) continue;
    runs.push(digestRun(start, end));
    start = end;
  }
  await finishAll(runs);
  // A region that has closed or failed meanwhile shows zeros. Asking it for a view throws the reason.
  for (const region of new Set(places.map((place) => place.region))) region.view(0, 0);
  return digests;
}

/** The record of each place, one after another. */
export async function recordsOf(places: readonly Place[]): Promise<Buffer> {
  const records = Buffer.allocUnsafe(places.length * RECORD_BYTES);
  await record(
    places.map((place, index) => ({ ...place, shard: index })),
    records,
  );
  return records;
}

/** Writes the shards' records of a manifest. */
export async function record(places: readonly Place[], records: Buffer): Promise<void> {
  const [digests, prefixDigests] = await finishAll([digest(places), digest(places, PREFIX_BYTES)]);
  places.forEach(({ shard }, index) => {
    const start = index * DIGEST_BYTES;
    const at = shard * RECORD_BYTES;
    for (let byte = 0; byte < DIGEST_BYTES; byte++) records[at + byte] = digests![start + byte]!;
    for (let byte = 0; byte < PREFIX_DIGEST_BYTES; byte++)
      records[at + DIGEST_BYTES + byte] = prefixDigests![start + byte]!;
  });
}

function equalTo({ records }: Checks, places: readonly Place[], digests: Buffer, at: number, size: number): Place[] {
  return places.filter(({ shard }, index) => {
    const [ours, theirs] = [index * DIGEST_BYTES, shard * RECORD_BYTES + at];
    // For so few bytes, a call of `compare` costs more than this loop.
    for (let byte = 0; byte < size; byte++) if (digests[ours + byte] !== records[theirs + byte]) return false;
    return true;
  });
}

/** The places that hold their shards. */
export async function keepGood(checks: Checks, places: readonly Place[]): Promise<Place[]> {
  return equalTo(checks, places, await digest(places), 0, DIGEST_BYTES);
}

/** The places that begin as their shards do. It spares hashing memory that holds something else altogether. */
export async function keepLikely(checks: Checks, places: readonly Place[]): Promise<Place[]> {
  return equalTo(checks, places, await digest(places, PREFIX_BYTES), DIGEST_BYTES, PREFIX_DIGEST_BYTES);
}
