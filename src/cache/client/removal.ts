import { FarlaneError, finishAll, inContext, randomId, STALL_LIMIT_MS, type Deadline } from '../../core/index.js';
import { isHolderFault, type Links } from '../cluster/links.js';
import { titleOf, type HolderInfo, type Placement } from '../cluster/placement.js';
import { WATCH_LAG_MS } from '../cluster/roster.js';
import type { KeyList } from '../keys.js';
import { pack } from '../protocol/packets.js';

const RETRY_PAUSE_MS = 100;
/** A holder that is closing, or whose connection has just broken, gets this long to answer or to leave the list. */
const GRACE_MS = 1500;

/**
 * Removes keys, or all, at every holder that anybody lists. From the first request until the last, a holder takes none of
 * those keys from another, so no copy slips from one that has not been reached to one that has.
 */
export class Removal {
  /** For each batch, the positions of the keys that some holder had. */
  readonly found: Set<number>[];
  /** Of values that were there, with each replica. */
  count = 0;
  readonly #links: Links;
  readonly #packets: (Buffer | undefined)[];
  readonly #own: HolderInfo | undefined;
  readonly #gone = new Set<string>();
  #hasRecalled = false;

  /** Without batches it removes all. `own` is the holder of this cache, which is reached also while it is not listed. */
  constructor(links: Links, batches: KeyList[] | undefined, own: HolderInfo | undefined) {
    this.#links = links;
    this.#packets = batches?.map((keys) => pack([], keys)) ?? [undefined];
    this.found = this.#packets.map(() => new Set());
    this.#own = own;
  }

  async run(deadline: Deadline): Promise<void> {
    const { roster } = this.#links;
    const failingSinceMs = new Map<string, number>();
    for (;;) {
      while (roster.status === 'recovering') await deadline.race(roster.changed.next());
      const listed = await this.#list(deadline);
      roster.removalCount++;
      const { failures, waitMs } = await this.#try(listed, deadline);
      if (failures.size === 0 && waitMs <= 0) return;
      for (const [holder, failure] of failures) {
        if (!failingSinceMs.has(holder.id)) failingSinceMs.set(holder.id, performance.now());
        // One that only another engine still lists is dropped there within a lease.
        const limitMs = listed.some(({ id }) => id === holder.id) ? GRACE_MS : STALL_LIMIT_MS;
        if (performance.now() - failingSinceMs.get(holder.id)! > limitMs)
          throw unreached(holder, failure, failures.size);
      }
      await deadline.sleep(failures.size > 0 ? RETRY_PAUSE_MS : waitMs);
    }
  }

  /** Our watch may not have heard yet of a holder that has been put to already. While the service is away, none joins. */
  async #list(deadline: Deadline): Promise<readonly HolderInfo[]> {
    const { roster } = this.#links;
    const listing = roster.status === 'up' ? roster.directory.list(deadline) : undefined;
    const isAnswered = listing !== undefined && (await deadline.allow(listing));
    deadline.throwIfExpired();
    return isAnswered ? listing : roster.placement.holders;
  }

  async #try(
    listed: readonly HolderInfo[],
    deadline: Deadline,
  ): Promise<{ failures: Map<HolderInfo, FarlaneError>; waitMs: number }> {
    const links = this.#links;
    const { roster } = links;
    const removalId = randomId();
    const seen = new Map<string, HolderInfo>();
    const seenDigests = new Set<number>();
    const reached: HolderInfo[] = [];
    const failures = new Map<HolderInfo, FarlaneError>();
    let waitMs = 0;
    const attempt = (holder: HolderInfo, work: Promise<void>): Promise<void> =>
      work.catch((error: unknown) => {
        if (deadline.expired || !isHolderFault(error)) throw error;
        if (!links.of(holder).isGone) failures.set(holder, error);
        // It may have handed its values to a holder that joined after we got the list.
        else if (this.#gone.size < this.#gone.add(holder.id).size) waitMs = Math.max(waitMs, 1);
      });

    const reach = async (holders: readonly HolderInfo[]): Promise<void> => {
      const unseen = holders.filter((holder) => !seen.has(holder.id) && seen.set(holder.id, holder));
      await finishAll(unseen.map((holder) => attempt(holder, removeAt(holder))));
    };
    const reachAllOf = async ({ digest, holders }: Placement): Promise<void> => {
      if (seenDigests.has(digest)) return;
      seenDigests.add(digest);
      await reach(holders);
    };
    const removeAt = async (holder: HolderInfo): Promise<void> => {
      const views = await links.of(holder).run(deadline, async (connection, call) => {
        const views: Placement[] = [];
        for (const [batch, bytes] of this.#packets.entries()) {
          const reply = await connection.ask('remove', { removalId, bytes }, call);
          this.count += reply.count;
          for (const position of reply.found) this.found[batch]!.add(position);
          waitMs = Math.max(waitMs, reply.waitMs);
          const { placement } = roster;
          views.push(reply.digest === placement.digest ? placement : await connection.view(reply.digest, call));
        }
        return views;
      });
      reached.push(holder);
      await finishAll(views.map(reachAllOf));
    };
    const endAt = (holder: HolderInfo): Promise<void> =>
      links.of(holder).run(deadline, async (connection, call) => {
        // A holder ends a removal by itself if we stand still in the middle of it. Then it is made again.
        if (!(await connection.ask('endRemoval', { removalId }, call)).wasOpen) waitMs = Math.max(waitMs, 1);
      });

    try {
      await reach([...listed, ...roster.placement.holders, ...(this.#own ? [this.#own] : [])]);
      await reachAllOf(roster.placement);
    } finally {
      await finishAll(reached.map((holder) => attempt(holder, endAt(holder))));
    }
    const hasReachedNobody = reached.length === 0 && failures.size === 0 && waitMs === 0;
    return { failures, waitMs: hasReachedNobody ? await this.#recallAbsentHolders(deadline) : waitMs };
  }

  /** With no holder for a witness, the metadata service keeps the word. Gives how long to wait before another try. */
  async #recallAbsentHolders(deadline: Deadline): Promise<number> {
    const { roster, engine } = this.#links;
    if (!engine.metadata || this.#hasRecalled) return 0;
    // The list may be that of a service that has just returned, or one that a holder has only just dropped out of.
    const settledAtMs = Math.max(roster.droppedAtMs, roster.openedAtMs + engine.metadata.leaseMs / 3) + WATCH_LAG_MS;
    if (performance.now() < settledAtMs) return Math.min(settledAtMs - performance.now(), RETRY_PAUSE_MS);
    await roster.directory.recall?.(deadline);
    this.#hasRecalled = true;
    // A holder that has just looked for that word in vain is listed by then.
    return RETRY_PAUSE_MS;
  }
}

function unreached(holder: HolderInfo, failure: FarlaneError, count: number): FarlaneError {
  const others = count > 1 ? ` and ${count - 1} more` : '';
  const { message } = inContext(`the removal has not reached ${titleOf(holder)}${others}`, failure);
  return new FarlaneError('PEER_UNREACHABLE', message, {
    hint: 'The old values may still be there. Try again once that holder answers, or has left the list with the end of its lease.',
    cause: failure,
  });
}
