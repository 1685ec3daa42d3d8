import { deferred, finishAll, ignore, type Deadline, type FarlaneError } from '../../core/index.js';
import type { HolderConnection } from '../cluster/holder-connection.js';
import { isHolderFault, type Links } from '../cluster/links.js';
import { KeysByHolder, PLACEMENT_SEED, type HolderInfo, type Placement } from '../cluster/placement.js';
import type { KeyList } from '../keys.js';
import { limits } from '../limits.js';
import { indexesBelow, repeated } from '../lists.js';
import { rangesOf, readEach } from '../protocol/layout.js';
import { Found, LookupFlag, StandingFlag, type Listing } from '../protocol/packets.js';
import type { Values } from './values.js';

/** Where the values that are found should go. A key that fails alone is noted among the failures of the values. */
export interface Destination {
  values: Values;
  /** Is told a value's size before it is read, and gives the reason if it must not be. */
  prepare(index: number, size: number): FarlaneError | undefined;
}

const MAX_WAVES = 64;
/** A first failure may only be that of a connection which had been closed. */
const FAILURES_PER_HOLDER = 2;

/**
 * Finds the keys of one batch, and reads their values if it has a destination. It asks each holder once, all at the same
 * time. Only a miss that may be wrong leads to another wave: one at a holder that failed, is filling or leaving, or knows
 * other holders than we do.
 */
export class Search {
  /** Undefined for a miss. */
  readonly sizes: (number | undefined)[];
  readonly foundAt: (HolderInfo | undefined)[];
  readonly #links: Links;
  readonly #keys: KeyList;
  readonly #replicas: number;
  readonly #destination: Destination | undefined;
  /** Of each key, among the destination's values. */
  readonly #valueIndexes: readonly number[];
  #openCount: number;
  #onAllFound = ignore;
  /** Of the holders that were listed when this wave began. */
  #routedDigest = 0;
  #doubtful = new Set<number>();
  /** This wave has brought something that changes whom to ask. */
  #hasNews = false;
  readonly #otherViews = new Map<number, Placement>();
  /** Holders that are filling or leaving. A value may pass any of them on its way, so each is asked for every open key. */
  readonly #unsettled = new Map<string, HolderInfo>();
  readonly #failureCounts = new Map<string, number>();
  readonly #sizesBehindPointers = new Map<number, number>();

  constructor(
    links: Links,
    keys: KeyList,
    replicas: number,
    destination?: Destination,
    valueIndexes: readonly number[] = [],
  ) {
    this.#links = links;
    this.#keys = keys;
    this.#replicas = replicas;
    this.#destination = destination;
    this.#valueIndexes = valueIndexes;
    this.#openCount = keys.count;
    this.sizes = repeated(undefined, keys.count);
    this.foundAt = repeated(undefined, keys.count);
  }

  /** A search that `counts` shows in the holders' hits and misses. */
  async run(deadline: Deadline, counts: boolean): Promise<this> {
    let indexes = indexesBelow(this.#keys.count);
    let flags =
      LookupFlag.refreshes | (this.#destination ? LookupFlag.wantsPieces : 0) | (counts ? LookupFlag.counts : 0);
    // A value that moves can be missed at both ends in one wave, but not in two.
    for (let wave = 0, quietCount = 0; indexes.length > 0 && quietCount < 2 && wave < MAX_WAVES; wave++) {
      const asks = this.#route(indexes).map((holder, some) => this.#ask(holder, some, flags, deadline));
      await this.#await(asks);
      if (this.#doubtful.size === 0) break;
      indexes = indexes.filter((index) => this.#doubtful.has(index) && !this.foundAt[index]);
      quietCount = this.#hasNews ? 0 : quietCount + 1;
      flags &= ~LookupFlag.counts;
      this.#doubtful = new Set();
      this.#hasNews = false;
    }
    return this;
  }

  /** A replica that is slow is not waited for once the others have given all. */
  #await(asks: Promise<void>[]): Promise<unknown> {
    if (asks.length === 1) return asks[0]!;
    const allFound = deferred();
    this.#onAllFound = allFound.resolve;
    return Promise.race([finishAll(asks), allFound.promise]);
  }

  #route(indexes: number[]): KeysByHolder {
    const { isReachable, reachable, roster } = this.#links;
    this.#routedDigest = roster.placement.digest;
    const isAsked = (holder: HolderInfo): boolean =>
      isReachable(holder) && (this.#failureCounts.get(holder.id) ?? 0) < FAILURES_PER_HOLDER;
    let placements = [reachable];
    if (this.#failureCounts.size + this.#otherViews.size + this.#unsettled.size > 0) {
      placements = [reachable, ...this.#otherViews.values()].map((view) =>
        view.only((holder) => isAsked(holder) && !this.#unsettled.has(holder.id)),
      );
    } else if (reachable === roster.placement && reachable.holders.length === 1) {
      return KeysByHolder.all(reachable.holders[0]!, indexes);
    }
    const routes = new KeysByHolder();
    const unsettled = [...this.#unsettled.values()].filter(isAsked);
    const isPlain = this.#replicas === 1 && this.#sizesBehindPointers.size === 0;
    const substitutesOf = placements[0] === roster.placement ? undefined : this.#substitutes(isAsked);
    for (const index of indexes) {
      for (const holder of unsettled) routes.add(holder, index);
      if (substitutesOf) for (const holder of substitutesOf(index)) routes.add(holder, index);
      for (const placement of placements) {
        const hash = placement.holders.length > 1 ? this.#keys.hash(index, PLACEMENT_SEED) : 0;
        if (isPlain && placement.holders.length > 0) {
          routes.add(placement.first(hash)!, index);
          continue;
        }
        const size = this.#sizesBehindPointers.get(index) ?? 0;
        for (const holder of placement.rankForSize(hash, this.#replicas, size)) routes.add(holder, index);
      }
    }
    return routes;
  }

  /** Gives who else may have a key whose first holder cannot be asked. Undefined if all can be. */
  #substitutes(isAsked: (holder: HolderInfo) => boolean): ((index: number) => HolderInfo[]) | undefined {
    const { placement } = this.#links.roster;
    const others = placement.only(isAsked);
    if (others === placement) return undefined;
    const depth = Math.min(limits.replicas, placement.holders.length - others.holders.length + 1);
    return (index) => {
      const hash = this.#keys.hash(index, PLACEMENT_SEED);
      const first = placement.first(hash)!;
      if (isAsked(first)) return [];
      // The writer may have made more replicas than we ask for, and those avoid the host of the first.
      const replicas = placement.rank(hash, depth).filter(isAsked).slice(0, 1);
      // The first may have had the only pointer to a value that was too large for it.
      return [...replicas, ...others.rankForSizesFrom(hash, this.#replicas, first.lendBytes + 1)];
    };
  }

  async #ask(holder: HolderInfo, indexes: number[], flags: number, parent: Deadline): Promise<void> {
    const keys = this.#keys.pick(indexes);
    /** The positions of the values that this holder is to give, and no other. */
    let claimed: number[] = [];
    try {
      await this.#links.of(holder).run(parent, async (connection, deadline) => {
        const listing = await connection.lookUp(keys, flags, deadline);
        claimed = this.#claim(holder, indexes, listing);
        if (claimed.length < indexes.length) await this.#weighMisses(holder, connection, indexes, listing, deadline);
        if (this.#destination && claimed.length > 0) {
          await this.#read(connection, indexes, listing, claimed, deadline);
          const changed = await connection.findChanged(keys, listing, claimed, deadline);
          for (const position of changed) this.#release(indexes[position]!);
          if (changed.length > 0) claimed = claimed.filter((position) => !changed.includes(position));
        }
        this.#settle(indexes, listing, claimed);
      });
    } catch (error) {
      parent.throwIfExpired();
      if (!isHolderFault(error)) throw error;
      this.#failureCounts.set(holder.id, (this.#failureCounts.get(holder.id) ?? 0) + 1);
      for (const position of claimed) this.#release(indexes[position]!);
      for (const index of indexes) this.#doubt(index, true);
    }
  }

  #settle(indexes: number[], { layout }: Listing, positions: number[]): void {
    const { sizes } = this;
    // As a whole number it needs no allocation.
    for (let at = 0; at < positions.length; at++) sizes[indexes[positions[at]!]!] = layout.sizeOf(positions[at]!) >>> 0;
    if ((this.#openCount -= positions.length) === 0) this.#onAllFound();
  }

  #claim(holder: HolderInfo, indexes: number[], listing: Listing): number[] {
    const destination = this.#destination;
    const claimed = new Array<number>(indexes.length);
    let claimedCount = 0;
    for (let position = 0; position < indexes.length; position++) {
      const index = indexes[position]!;
      const found = listing.foundOf(position);
      if (found === Found.nothing || this.foundAt[index]) continue;
      const size = listing.layout.sizeOf(position) >>> 0;
      if (found === Found.value) {
        this.foundAt[index] = holder;
        const failure = destination?.prepare(this.#valueIndexes[index]!, size);
        if (failure) {
          destination!.values.failures.set(this.#valueIndexes[index]!, failure);
          this.#openCount--;
        } else {
          claimed[claimedCount++] = position;
        }
      } else {
        this.#doubt(index, found === Found.askAgain || !this.#sizesBehindPointers.has(index));
        if (found === Found.pointer) this.#sizesBehindPointers.set(index, size);
      }
    }
    return claimedCount === claimed.length ? claimed : claimed.slice(0, claimedCount);
  }

  async #weighMisses(
    holder: HolderInfo,
    connection: HolderConnection,
    indexes: number[],
    { standing, digest }: Listing,
    deadline: Deadline,
  ): Promise<void> {
    const { id } = holder;
    const hasOtherView = digest !== this.#routedDigest;
    if (standing === 0 && !hasOtherView) return;
    if (standing & StandingFlag.leaving) this.#links.roster.noteLeaver(id);
    const isNews = standing !== 0 && !this.#unsettled.has(id);
    if (standing !== 0) this.#unsettled.set(id, holder);
    for (const index of indexes) this.#doubt(index, isNews);
    if (!hasOtherView) return;
    const view = this.#otherViews.get(digest) ?? (await connection.view(digest, deadline));
    // One that joins just after the service has returned is filling, and does not know it until the others are listed again.
    const isUnaware = !this.#unsettled.has(id) && this.#links.reachable.holders.some((other) => !view.get(other.id));
    if (isUnaware) this.#unsettled.set(id, holder);
    this.#hasNews ||= isUnaware || !this.#otherViews.has(digest);
    this.#otherViews.set(digest, view);
  }

  /** A buffer that cannot be written fails the keys that lie in it, and no others. */
  async #read(
    connection: HolderConnection,
    indexes: number[],
    listing: Listing,
    positions: number[],
    deadline: Deadline,
  ): Promise<void> {
    const { values } = this.#destination!;
    const wanted = positions.map((position) => this.#valueIndexes[indexes[position]!]!);
    await readEach(rangesOf(values.layout, wanted, listing.layout, positions), (local, ranges) =>
      connection.read(values.locals[local]!, ranges, deadline).catch((error: unknown) => {
        if (deadline.expired || isHolderFault(error) || connection.peer.isClosed) throw error;
        for (const index of wanted) if (values.liesIn(index, local)) values.failures.set(index, error as FarlaneError);
      }),
    );
  }

  #release(index: number): void {
    this.foundAt[index] = undefined;
    this.#doubt(index, true);
  }

  #doubt(index: number, isNews: boolean): void {
    this.#doubtful.add(index);
    this.#hasNews ||= isNews;
  }
}
