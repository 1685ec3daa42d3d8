// The holder of part 0 makes the version, in two rounds: no part shows it until all can serve their shards.
import { finishAll, hasCode, ignore, messageOf, protocolError, type Deadline } from '../../core/index.js';
import { MAX_PROBLEM_LENGTH } from '../manifest/entries.js';
import { versionOf, type Manifest } from '../manifest/manifest.js';
import type { Contact, PartListing } from '../swarm/messages.js';
import { askHolder, readInPieces, type Caller } from '../swarm/shard-client.js';
import { assemble } from './assemble.js';
import { PartManifest } from './part-manifest.js';

/** What a part's holder needs to serve its shards of the version. */
export interface Joining {
  plannedCount: number;
  holders: Contact[];
}

export interface OwnPart {
  join(manifest: Manifest, joining: Joining): Promise<void>;
  reveal(): Promise<void>;
}

/** A rank that has gone, or whose part has, may be back with a new one. Any other failure is the parts' own. */
export const mayPass = (error: unknown): boolean =>
  hasCode(error, 'PEER_UNREACHABLE', 'TIMEOUT', 'CLOSED', 'UNSUPPORTED', 'CHECKPOINT_NOT_FOUND');

async function readPart(caller: Caller, listing: PartListing, deadline: Deadline): Promise<PartManifest> {
  const { id, holder } = listing;
  const first = await askHolder(caller, holder, 'part', { id, offset: 0 }, deadline);
  const bytes = await readInPieces(first.byteLength, async (offset) =>
    offset === 0 ? first : askHolder(caller, holder, 'part', { id, offset }, deadline),
  );
  if (versionOf(bytes) !== id) throw protocolError('a part that is not the one that was listed');
  return PartManifest.decode(bytes);
}

export async function makeVersion(
  caller: Caller,
  listings: readonly PartListing[],
  own: OwnPart,
  deadline: Deadline,
): Promise<void> {
  const parts = await finishAll(listings.map((listing) => readPart(caller, listing, deadline)));
  const { manifest, plannedCount } = await assemble(caller.engine, parts).catch(async (error: unknown) => {
    const reason = messageOf(error).slice(0, MAX_PROBLEM_LENGTH);
    const told = listings.map(({ id, holder }) => askHolder(caller, holder, 'refuse', { id, reason }, deadline));
    await Promise.allSettled(told);
    throw error;
  });
  const { version } = manifest.checkpoint;
  const holders = [...new Map(listings.map(({ holder }) => [holder.engineId, holder])).values()];
  const others = listings.slice(1);
  await own.join(manifest, { plannedCount, holders });
  await finishAll(
    others.map(({ id, holder }) => askHolder(caller, holder, 'join', { id, version, plannedCount, holders }, deadline)),
  );
  await own.reveal();
  // One that misses this serves its shards all the same, and soon asks us.
  await Promise.all(
    others.map(({ id, holder }) => askHolder(caller, holder, 'reveal', { id, version }, deadline).catch(ignore)),
  );
}
