import { setImmediate as nextTurn } from 'node:timers/promises';
import { allowBriefly, Backoff, Condition, finishAll, ignore, type Deadline } from '../../core/index.js';
import type { Links } from '../cluster/links.js';
import { KeysByHolder, PLACEMENT_SEED, type HolderInfo, type Placement } from '../cluster/placement.js';
import { MAX_PACKET_NUMBERS } from '../limits.js';
import type { Numbers } from '../protocol/numbers.js';
import { isHeld, Outcome, pack, StandingFlag } from '../protocol/packets.js';
import type { HandOverProgress } from '../types.js';
import type { LentMemory } from './lent-memory.js';
import type { Standing } from './standing.js';

/** An offer ends here, so that a deadline or a failure loses little and progress is seen. */
const BYTES_PER_OFFER = 32 * 2 ** 20;
const WALKS_WHEN_LEAVING = 20;

/** What one pass has left undone, by the ids of the holders concerned. */
class Remainder {
  readonly failed = new Set<string>();
  readonly full = new Set<string>();
}

/** Some entries on their way, by their positions. */
interface Consignment {
  readonly entries: readonly number[];
  readonly versions: readonly number[];
  readonly isFresh: boolean;
  /** Of the holders that were listed when their targets were chosen. */
  readonly digest: number;
  /** Another holder has the value now. */
  readonly isTaken: boolean[];
  /** An offer of it must be made again. */
  readonly hasFailed: boolean[];
  readonly remainder: Remainder;
}

/**
 * Gives values to the holders that should have them: replicas after a put, a joiner's share after a change, and all at a
 * close. It only offers. The other holder fetches and checks each value as any reader does.
 */
export class HandOver {
  readonly #self: HolderInfo;
  readonly #links: Links;
  readonly #memory: LentMemory;
  readonly #standing: Standing;
  readonly #life: Deadline;
  readonly #changed = new Condition();
  readonly #running: Promise<void>;
  /** The holders as of the latest walk that went to its end. */
  #walked: { placement: Placement; remainder: Remainder } | undefined;
  /** Some value may lie wrong although the holders are the same as then. */
  #hasStrays = false;

  constructor(self: HolderInfo, links: Links, memory: LentMemory, standing: Standing, life: Deadline) {
    this.#self = self;
    this.#links = links;
    this.#memory = memory;
    this.#standing = standing;
    this.#life = life;
    links.roster.listeners.add(() => this.#changed.announce());
    this.#running = this.#keepInPlace().catch(ignore);
  }

  /** For entries that have just been put. A copy here stays, since its writer may not reach the holder that should have it. */
  async forward(entries: readonly number[]): Promise<void> {
    const { writable, roster } = this.#links;
    if (roster.placement.holders.length < 2 || entries.length === 0) return;
    if (writable !== roster.placement && !this.#hasStrays && this.#hasUnreachableTarget(entries)) this.noteStrays();
    const remainder = new Remainder();
    await this.#offer(entries, true, (hash, entry) => this.#targetsOf(writable, hash, entry), remainder, this.#life);
    if (remainder.failed.size > 0) this.noteStrays();
  }

  /** Has a walk look at all values again. */
  noteStrays(): void {
    if (this.#hasStrays) return;
    this.#hasStrays = true;
    this.#changed.announce();
  }

  /**
   * Resolves once that holder has been offered all that is its own, or, if it is leaving, once its heirs have. Gives
   * whether some did not fit. While this holder is leaving it waits to the end, since any of its values may be that one's.
   */
  async collectFor(id: string, signal: AbortSignal): Promise<boolean> {
    this.noteStrays();
    for (;;) {
      signal.throwIfAborted();
      const walked = this.#hasStrays ? undefined : this.#walked;
      if (walked?.placement.get(id) && !walked.remainder.failed.has(id)) return walked.remainder.full.has(id);
      const { placement, leavers } = this.#links.roster;
      if (!placement.get(id) || (walked && leavers.has(id))) return false;
      await this.#life.race(this.#changed.next());
    }
  }

  /** The standing says that it is leaving, and nothing is put any more. It gives up at the deadline. */
  async leave(deadline: Deadline, onProgress: (progress: HandOverProgress, isLast: boolean) => void): Promise<void> {
    const { pool } = this.#memory;
    this.#changed.announce();
    await deadline.allow(this.#running);
    const progress = { keys: 0, bytes: 0, totalKeys: pool.keyCount, totalBytes: pool.valueBytes };
    const countTaken = (entry: number): void => {
      // It needs no more copies, so no later step offers it again.
      pool.setReplicas(entry, 0);
      progress.keys++;
      progress.bytes += pool.sizeOf(entry);
      onProgress({ ...progress }, false);
    };
    for (let walkCount = 0; walkCount < WALKS_WHEN_LEAVING && !deadline.expired; walkCount++) {
      if (pool.keyCount === 0) break;
      const remainder = new Remainder();
      let hadNoHeir = false;
      for (const entries of pool.walk()) {
        const heirs = this.#links.writable.only(({ id }) => id !== this.#self.id);
        hadNoHeir = heirs.holders.length === 0;
        if (deadline.expired || hadNoHeir) break;
        const targetsOf = (hash: number, entry: number): HolderInfo[] => this.#targetsOf(heirs, hash, entry);
        await this.#offer(entries, false, targetsOf, remainder, deadline, countTaken);
        await nextTurn();
      }
      // An heir that is silent for a moment may be the only one.
      const awaitsHeir = hadNoHeir && this.#links.roster.owners.holders.some(({ id }) => id !== this.#self.id);
      if (remainder.failed.size === 0 && !awaitsHeir) break;
      await deadline.sleep(100).catch(ignore);
    }
    onProgress(progress, true);
  }

  #targetsOf(placement: Placement, hash: number, entry: number): HolderInfo[] {
    const { pool } = this.#memory;
    return placement.rankForSize(hash, pool.replicasOf(entry), pool.sizeOf(entry));
  }

  #hasUnreachableTarget(entries: readonly number[]): boolean {
    const { roster, isReachable } = this.#links;
    const hashes = this.#memory.pool.keysOf(entries).hashes(PLACEMENT_SEED);
    return entries.some((entry, index) => !this.#targetsOf(roster.placement, hashes[index]!, entry).every(isReachable));
  }

  async #keepInPlace(): Promise<void> {
    for (const backoff = new Backoff(50, 5000); !this.#standing.isLeaving;) {
      const placement = this.#links.roster.owners;
      const failed = [...(this.#walked?.remainder.failed ?? [])].flatMap((id) => placement.get(id) ?? []);
      const isCurrent = placement.digest === this.#walked?.placement.digest;
      // While it is off the list, all its values would seem to belong elsewhere.
      const mayWalk = !this.#standing.doubt && placement.get(this.#self.id);
      if (!mayWalk || (isCurrent && !this.#hasStrays && !failed.some(this.#links.isReachable))) {
        await this.#life.race(this.#changed.next());
        continue;
      }
      await this.#walk(placement);
      this.#changed.announce();
      if (!this.#walked?.remainder.failed.size) backoff.reset();
      else await allowBriefly(this.#links.roster.changed.next(), backoff.nextMs(), this.#life);
      this.#life.throwIfExpired();
    }
  }

  async #walk(placement: Placement): Promise<void> {
    const { pool } = this.#memory;
    const isSelf = ({ id }: HolderInfo): boolean => id === this.#self.id;
    const before = this.#hasStrays || this.#walked?.remainder.failed.size ? undefined : this.#walked?.placement;
    this.#hasStrays = false;
    this.#walked = undefined;
    const kept = new Set<number>();
    const targetsOf = (hash: number, entry: number): HolderInfo[] => {
      const targets = this.#targetsOf(placement, hash, entry);
      if (!targets.some(isSelf)) return targets;
      kept.add(entry);
      // Replicas that were in place at the last walk still are.
      const earlier = before && targets.length > 1 ? this.#targetsOf(before, hash, entry) : [];
      return targets.filter(({ id }) => !earlier.some((holder) => holder.id === id));
    };
    const dropUnlessKept = (entry: number): void => void (kept.has(entry) || pool.remove(entry));
    const remainder = new Remainder();
    for (const entries of placement.holders.length > 1 ? pool.walk() : []) {
      kept.clear();
      await this.#offer(entries, false, targetsOf, remainder, this.#life, dropUnlessKept);
      await this.#life.race(nextTurn());
      if (this.#standing.isLeaving || this.#standing.doubt || this.#links.roster.owners.digest !== placement.digest)
        return;
    }
    this.#walked = { placement, remainder };
  }

  /** `onTaken` hears of each entry that is still here, and that all its targets have or have no room for, but one has. */
  async #offer(
    entries: readonly number[],
    isFresh: boolean,
    targetsOf: (hash: number, entry: number) => HolderInfo[],
    remainder: Remainder,
    deadline: Deadline,
    onTaken: (entry: number) => void = ignore,
  ): Promise<void> {
    const { pool } = this.#memory;
    const keys = pool.keysOf(entries);
    const routes = new KeysByHolder();
    entries.forEach((entry, position) => {
      for (const holder of targetsOf(keys.hash(position, PLACEMENT_SEED), entry)) {
        if (holder.id !== this.#self.id) routes.add(holder, position);
      }
    });
    const versions = entries.map((entry) => pool.versionOf(entry));
    const { digest } = this.#links.roster.placement;
    const consignment: Consignment = { entries, versions, isFresh, digest, isTaken: [], hasFailed: [], remainder };
    await finishAll(routes.map((holder, positions) => this.#offerTo(holder, positions, consignment, deadline)));
    consignment.isTaken.forEach((_, position) => {
      const entry = entries[position]!;
      if (!consignment.hasFailed[position] && pool.holds(entry, versions[position]!)) onTaken(entry);
    });
    this.#memory.publishFreed();
  }

  async #offerTo(holder: HolderInfo, positions: number[], consignment: Consignment, parent: Deadline): Promise<void> {
    const { pool } = this.#memory;
    const { entries, versions, isTaken, hasFailed, remainder } = consignment;
    for (let next = 0; next < positions.length;) {
      const numbers = this.#memory.beginListing(this.#standing.flags, consignment.digest, positions.length);
      const offered: number[] = [];
      for (let bytes = 0; next < positions.length && bytes < BYTES_PER_OFFER && numbers.length < MAX_PACKET_NUMBERS;) {
        const position = positions[next++]!;
        if (!pool.holds(entries[position]!, versions[position]!)) continue;
        this.#memory.addToListing(numbers, entries[position]!);
        offered.push(position);
        bytes += pool.sizeOf(entries[position]!);
      }
      const offeredEntries = offered.map((position) => entries[position]!);
      const outcomes = await this.#send(holder, numbers, offeredEntries, consignment.isFresh, parent);
      offered.forEach((position, index) => {
        const outcome = outcomes[index];
        if (isHeld(outcome)) {
          // A holder that is too small has kept only a pointer.
          if (holder.lendBytes >= pool.sizeOf(entries[position]!)) isTaken[position] = true;
        } else if (outcome === Outcome.noRoom) {
          remainder.full.add(holder.id);
        } else if (outcome !== Outcome.gone) {
          remainder.failed.add(holder.id);
          hasFailed[position] = true;
        }
      });
    }
  }

  /** Gives no outcomes if the holder could not be asked. */
  async #send(
    holder: HolderInfo,
    listing: Numbers,
    entries: number[],
    isFresh: boolean,
    parent: Deadline,
  ): Promise<ArrayLike<number>> {
    const { pool } = this.#memory;
    if (entries.length === 0 || this.#standing.doubt) return [];
    listing.add(Number(isFresh));
    for (const entry of entries) listing.addPair(pool.replicasOf(entry), pool.putIdOf(entry));
    const packet = pack(listing.all, pool.keysOf(entries), [this.#self.id]);
    try {
      const link = this.#links.of(holder);
      const { numbers } = await link.run(parent, (connection, deadline) => connection.send('offer', packet, deadline));
      if (numbers[0]! & StandingFlag.leaving) this.#links.roster.noteLeaver(holder.id);
      return numbers.subarray(1);
    } catch {
      return [];
    }
  }
}
