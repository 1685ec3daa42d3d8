import { Queue } from '../../core/index.js';
import { BATCH_BYTES, BATCH_FILES, BATCH_SHARDS } from '../limits.js';
import type { Layout } from '../manifest/layout.js';

const [SPARE, NEEDED, TAKEN] = [0, 1, 2];
const [HELD, QUEUED] = [1, 2];
/** Rarity is judged among this many more than twice a batch, which keeps a pick's cost apart from the checkpoint's size. */
const EXTRA_LOOK = 64;

const FILES_AT_ONCE = 4;

/** Large files take turns, batch by batch, since only writes to different files can run side by side. */
export function interleave(layout: Layout, shards: readonly number[]): number[] {
  const order: number[] = [];
  const turnCount = Math.min(BATCH_SHARDS, Math.floor(BATCH_BYTES / layout.shardBytes));
  const open = new Queue<{ start: number; end: number }>();
  for (let next = 0, openCount = 0; order.length < shards.length;) {
    for (; openCount < FILES_AT_ONCE && next < shards.length; openCount++) {
      const [start, file] = [next, layout.fileOf(shards[next]!)];
      while (next < shards.length && layout.fileOf(shards[next]!) === file) next++;
      open.push({ start, end: next });
    }
    const run = open.shift()!;
    for (const end = Math.min(run.end, run.start + turnCount); run.start < end;) order.push(shards[run.start++]!);
    if (run.start < run.end) open.push(run);
    else openCount--;
  }
  return order;
}

/** The shards that one holder has and we need. */
export class Availability {
  readonly flags: Uint8Array;
  readonly queue = new Queue<number>();

  constructor(shardCount: number) {
    this.flags = new Uint8Array(shardCount);
  }

  has(shard: number): boolean {
    return (this.flags[shard]! & HELD) !== 0;
  }
}

/** Decides which shards to ask of which holder: the rare ones first. */
export class Picker {
  missingCount: number;
  readonly wantedBytes: number;
  readonly #layout: Layout;
  readonly #wanted: readonly number[];
  readonly #states: Uint8Array;
  readonly #holderCounts: Uint8Array;
  readonly #holders = new Set<Availability>();

  constructor(layout: Layout, wanted: readonly number[]) {
    this.#layout = layout;
    this.#wanted = wanted;
    this.missingCount = wanted.length;
    this.wantedBytes = layout.bytesOf(wanted);
    this.#states = new Uint8Array(layout.shardCount);
    this.#holderCounts = new Uint8Array(layout.shardCount);
    for (const shard of wanted) this.#states[shard] = NEEDED;
  }

  open(): Availability {
    const available = new Availability(this.#layout.shardCount);
    this.#holders.add(available);
    return available;
  }

  close(available: Availability): void {
    if (!this.#holders.delete(available) || this.missingCount === 0) return;
    for (const shard of this.#wanted) this.remove(available, shard);
  }

  add(available: Availability, shard: number): void {
    if (!this.#states[shard] || available.has(shard)) return;
    available.flags[shard]! |= HELD;
    this.#holderCounts[shard]!++;
    this.#enqueue(available, shard);
  }

  /** `start`, from 0 to 1, is where in the checkpoint to begin. */
  addAll(available: Availability, start: number): void {
    const wanted = this.#wanted;
    const first = Math.floor(start * wanted.length);
    for (let index = 0; index < wanted.length; index++) this.add(available, wanted[(first + index) % wanted.length]!);
  }

  remove(available: Availability, shard: number): void {
    if (!available.has(shard)) return;
    available.flags[shard]! &= ~HELD;
    this.#holderCounts[shard]!--;
  }

  /** The rarest that the holder has, to choose a batch from. They are out of its queue until they are put back. */
  pick(available: Availability, limitBytes: number, isAlone: boolean): number[] {
    const seen: number[] = [];
    let [bytes, fileCount] = [0, 0];
    for (let shard; seen.length < BATCH_SHARDS && (shard = this.#peek(available)) !== undefined;) {
      bytes += this.#layout.lengthOf(shard);
      if (seen.length === 0 || this.#layout.fileOf(shard) !== this.#layout.fileOf(seen.at(-1)!)) fileCount++;
      if ((bytes > limitBytes || fileCount > BATCH_FILES) && seen.length > 0) break;
      seen.push(available.queue.shift()!);
    }
    // With nobody to trade with, the order of the files is best.
    if (isAlone || seen.length === 0) return seen;
    const batchCount = seen.length;
    while (seen.length < 2 * batchCount + EXTRA_LOOK && this.#peek(available) !== undefined)
      seen.push(available.queue.shift()!);
    const counts = this.#holderCounts;
    seen.sort((one, other) => counts[one]! - counts[other]!);
    const rareCount = seen.findLastIndex((shard) => counts[shard] === counts[seen[batchCount - 1]!]) + 1;
    this.putBack(available, seen.splice(rareCount));
    return seen;
  }

  hasNothingIn(available: Availability): boolean {
    return this.#peek(available) === undefined;
  }

  putBack(available: Availability, picked: readonly number[]): void {
    for (const shard of picked) {
      available.flags[shard]! &= ~QUEUED;
      this.#enqueue(available, shard);
    }
  }

  /** False if it is on its way from another holder, or here. */
  take(shard: number): boolean {
    if (this.#states[shard] !== NEEDED) return false;
    this.#states[shard] = TAKEN;
    return true;
  }

  finish(shard: number): void {
    this.#states[shard] = SPARE;
    this.missingCount--;
  }

  /** For a shard that was taken. If it has not been finished, any holder may be asked again. */
  release(shard: number): void {
    if (this.#states[shard] !== TAKEN) return;
    this.#states[shard] = NEEDED;
    for (const available of this.#holders) this.#enqueue(available, shard);
  }

  firstMissing(): number | undefined {
    return this.#wanted.find((shard) => this.#states[shard] !== SPARE);
  }

  #enqueue(available: Availability, shard: number): void {
    if (available.flags[shard] !== HELD || this.#states[shard] !== NEEDED) return;
    available.flags[shard] |= QUEUED;
    available.queue.push(shard);
  }

  #peek(available: Availability): number | undefined {
    for (let shard; (shard = available.queue.peek()) !== undefined; available.queue.shift()) {
      if (available.has(shard) && this.#states[shard] === NEEDED) return shard;
      available.flags[shard]! &= ~QUEUED;
    }
    return undefined;
  }
}
