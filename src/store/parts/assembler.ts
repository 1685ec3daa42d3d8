// The holder of part 0 makes the version, in two rounds: no part shows it until all can serve their shards.
import { finishAll, hasCode, ignore, inContext, messageOf, protocolError, type Deadline } from '../../core/index.js';
import { MAX_PROBLEM_LENGTH } from '../manifest/entries.js';
import { versionOf, type Manifest } from '../manifest/manifest.js';
import type { Contact, PartListing } from '../swarm/messages.js';
import { askHolder, readInPieces, type Caller } from '../swarm/shard-client.js';
import { assemble } from './assemble.js';
import { PartManifest } from './part-manifest.js';

/** What a part's holder needs to serve its shards of the version. */
export interface Joining {
  plannedCount: number;
  /** Each with how long its store has been open. */
  holders: (Contact & { storeAgeMs: number })[];
}

export interface OwnPart {
  join(manifest: Manifest, joining: Joining): Promise<void>;
  reveal(): Promise<void>;
}

/** A rank that has gone, or whose part has, may be back with a new one. Any other failure is the parts' own. */
export const mayPass = (error: unknown): boolean =>
  hasCode(error, 'PEER_UNREACHABLE', 'TIMEOUT', 'CLOSED', 'UNSUPPORTED', 'CHECKPOINT_NOT_FOUND');

const blame =
  ({ index, holder }: PartListing) =>
  (error: unknown): never => {
    throw inContext(`part ${index} at ${holder.address}`, error);
  };

/** `openedAtMs` is when its holder's store was opened, by our `performance.now()`. */
async function readPart(
  caller: Caller,
  listing: PartListing,
  deadline: Deadline,
): Promise<{ part: PartManifest; openedAtMs: number }> {
  const { id, holder } = listing;
  const first = await askHolder(caller, holder, 'part', { id, offset: 0 }, deadline);
  const openedAtMs = performance.now() - first.storeAgeMs;
  const bytes = await readInPieces(first.byteLength, async (offset) =>
    offset === 0 ? first : askHolder(caller, holder, 'part', { id, offset }, deadline),
  );
  if (versionOf(bytes) !== id) throw protocolError('a part that is not the one that was listed');
  return { part: PartManifest.decode(bytes), openedAtMs };
}

export async function makeVersion(
  caller: Caller,
  listings: readonly PartListing[],
  own: OwnPart,
  deadline: Deadline,
): Promise<void> {
  const read = await finishAll(listings.map((listing) => readPart(caller, listing, deadline).catch(blame(listing))));
  const parts = read.map(({ part }) => part);
  const { manifest, plannedCount } = await assemble(caller.engine, parts).catch(async (error: unknown) => {
    const reason = messageOf(error).slice(0, MAX_PROBLEM_LENGTH);
    const told = listings.map(({ id, holder }) => askHolder(caller, holder, 'refuse', { id, reason }, deadline));
    await Promise.allSettled(told);
    throw error;
  });
  const { version } = manifest.checkpoint;
  const all = listings.map(({ holder }, index) => ({
    ...holder,
    storeAgeMs: performance.now() - read[index]!.openedAtMs,
  }));
  const holders = [...new Map(all.map((holder) => [holder.engineId, holder])).values()];
  const others = listings.slice(1);
  await own.join(manifest, { plannedCount, holders });
  await finishAll(
    others.map((listing) =>
      askHolder(caller, listing.holder, 'join', { id: listing.id, version, plannedCount, holders }, deadline).catch(
        blame(listing),
      ),
    ),
  );
  await own.reveal();
  // One that misses this serves its shards all the same, and soon asks us.
  await Promise.all(
    others.map(({ id, holder }) => askHolder(caller, holder, 'reveal', { id, version }, deadline).catch(ignore)),
  );
}
