import { mix } from '../keys.js';
import { limits } from '../limits.js';

/** A holder as the others know it. */
export interface HolderInfo {
  /** 32 hexadecimal digits, different for each run. */
  readonly id: string;
  readonly engineId: string;
  readonly name?: string;
  readonly address: string;
  readonly lendBytes: number;
  /** Equal for holders that would fail together. */
  readonly host: string;
}

/** Of the hash that places a key. All engines of a cluster must agree on it. */
export const PLACEMENT_SEED = 0x4661_726c;

export const titleOf = ({ name, address }: HolderInfo): string =>
  name === undefined ? `the holder at ${address}` : `the holder ${JSON.stringify(name)} at ${address}`;

/**
 * Ranks holders for a key by rendezvous hashing: each draws a time from an exponential distribution whose rate is what
 * it lends, and the earliest is first. So a holder that comes or goes changes the order of no other two.
 */
export class Placement {
  readonly holders: readonly HolderInfo[];
  /** Equal for two placements over the same holders. */
  readonly digest: number;
  /** What the largest holder lends, or 0. */
  readonly largestBytes: number;
  readonly #seeds: Int32Array;
  readonly #scales: Float64Array;
  readonly #hosts: Int32Array;
  readonly #hostCount: number;
  #byId: Map<string, HolderInfo> | undefined;

  constructor(holders: readonly HolderInfo[]) {
    this.holders = holders;
    this.#seeds = new Int32Array(holders.length);
    this.#scales = new Float64Array(holders.length);
    this.#hosts = new Int32Array(holders.length);
    const hostNumbers = new Map<string, number>();
    let digest = 0;
    holders.forEach(({ id, lendBytes, host }, index) => {
      if (!hostNumbers.has(host)) hostNumbers.set(host, hostNumbers.size);
      this.#hosts[index] = hostNumbers.get(host)!;
      this.#seeds[index] = parseInt(id.slice(0, 8), 16);
      this.#scales[index] = 1 / lendBytes;
      digest = (digest + parseInt(id.slice(8, 20), 16)) % 2 ** 48;
    });
    this.digest = digest;
    this.largestBytes = holders.reduce((most, { lendBytes }) => Math.max(most, lendBytes), 0);
    this.#hostCount = hostNumbers.size;
  }

  get(id: string): HolderInfo | undefined {
    return (this.#byId ??= new Map(this.holders.map((holder) => [holder.id, holder]))).get(id);
  }

  /** As if the others were not there. */
  only(isKept: (holder: HolderInfo) => boolean): Placement {
    return this.holders.every(isKept) ? this : new Placement(this.holders.filter(isKept));
  }

  first(hash: number): HolderInfo | undefined {
    return this.holders[this.holders.length === 1 ? 0 : this.#earliest(hash, undefined, false)];
  }

  /** The first `count`. Each is on a host of its own for as long as there is another host. */
  rank(hash: number, count: number): HolderInfo[] {
    const chosen: number[] = [];
    while (chosen.length < Math.min(count, this.holders.length)) {
      chosen.push(this.#earliest(hash, chosen, chosen.length < this.#hostCount));
    }
    return chosen.map((index) => this.holders[index]!);
  }

  /** Those that should have a value, and the smaller ones before them, which keep only a pointer to it. */
  rankForSize(hash: number, count: number, size: number): HolderInfo[] {
    const ranked = this.rank(hash, count);
    const fits = (holder: HolderInfo): boolean => holder.lendBytes >= size;
    return ranked.every(fits) ? ranked : [...new Set([...this.only(fits).rank(hash, count), ...ranked])];
  }

  /** All that may have the value if it has at least that size. */
  rankForSizesFrom(hash: number, count: number, leastSize: number): HolderInfo[] {
    const found = new Set<HolderInfo>();
    for (let size = leastSize; size <= Math.min(this.largestBytes, limits.valueBytes);) {
      const ranked = this.only(({ lendBytes }) => lendBytes >= size).rank(hash, count);
      for (const holder of ranked) found.add(holder);
      size = Math.min(...ranked.map(({ lendBytes }) => lendBytes)) + 1;
    }
    return [...found];
  }

  #earliest(hash: number, chosen: readonly number[] | undefined, wantsNewHost: boolean): number {
    const seeds = this.#seeds;
    const scales = this.#scales;
    const hosts = this.#hosts;
    let best = -1;
    let bestTime = Infinity;
    for (let index = 0; index < seeds.length; index++) {
      const draw = ((mix(hash ^ seeds[index]!) >>> 0) + 0.5) / 2 ** 32;
      // The time is at least this, which spares nearly all holders the logarithm.
      if (draw * scales[index]! >= bestTime) continue;
      if (chosen?.some((other) => (wantsNewHost ? hosts[other] === hosts[index] : other === index))) continue;
      const time = -Math.log1p(-draw) * scales[index]!;
      if (time >= bestTime) continue;
      best = index;
      bestTime = time;
    }
    return best;
  }
}

/** The keys of a batch by the holders that they go to. Each list is ascending. */
export class KeysByHolder {
  readonly #byId = new Map<string, [HolderInfo, number[]]>();
  #last: [HolderInfo, number[]] | undefined;

  static all(holder: HolderInfo, indexes: number[]): KeysByHolder {
    const routes = new KeysByHolder();
    routes.#byId.set(holder.id, [holder, indexes]);
    return routes;
  }

  add(holder: HolderInfo, index: number): void {
    if (this.#last?.[0] !== holder) {
      this.#last = this.#byId.get(holder.id);
      if (!this.#last) this.#byId.set(holder.id, (this.#last = [holder, []]));
    }
    const indexes = this.#last[1];
    const lastIndex = indexes.length === 0 ? -1 : indexes[indexes.length - 1]!;
    // Replies go by position, so another order could give a key the value of another.
    if (index < lastIndex) throw new RangeError(`key ${index} was routed after key ${lastIndex}`);
    if (index > lastIndex) indexes.push(index);
  }

  map<Result>(use: (holder: HolderInfo, indexes: number[]) => Result): Result[] {
    const results: Result[] = [];
    this.#byId.forEach((route) => results.push(use(route[0], route[1])));
    return results;
  }
}
