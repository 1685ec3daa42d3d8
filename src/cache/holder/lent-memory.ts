import { signalOf, type Deadline } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import type { KeyList } from '../keys.js';
import { MAX_PACKET_NUMBERS } from '../limits.js';
import { HEADER_BYTES, Pool, State } from '../memory/pool.js';
import { Numbers } from '../protocol/numbers.js';
import { Found, FREED_MARK_BYTES, LookupFlag, writeFreedMark, type Packet } from '../protocol/packets.js';

/** A holder's region, which peers only read, together with the bookkeeping of what lies in it. */
export class LentMemory {
  hitCount = 0;
  missCount = 0;
  readonly pool: Pool;
  readonly region: Region;
  readonly #mark: BigInt64Array;
  readonly #reply = new Numbers();
  #markedUpTo = -1;

  private constructor(pool: Pool, region: Region) {
    this.pool = pool;
    this.region = region;
    const { buffer, byteOffset } = region.view(0, FREED_MARK_BYTES);
    this.#mark = new BigInt64Array(buffer, byteOffset, 2);
    this.publishFreed();
  }

  static async open(engine: Engine, name: string, lendBytes: number, deadline: Deadline): Promise<LentMemory> {
    const pool = new Pool(lendBytes);
    const options = { name, signal: signalOf(deadline) };
    return new LentMemory(pool, await engine.allocate(HEADER_BYTES + pool.allocator.capacity, options));
  }

  /** Must run after entries have gone, before any byte of theirs is overwritten or their removal is confirmed. */
  publishFreed(): void {
    if (this.#markedUpTo !== this.pool.freedUpTo) writeFreedMark(this.#mark, (this.#markedUpTo = this.pool.freedUpTo));
  }

  /** Has every reader that is under way ask again whether its values still stand. */
  recallReaders(): void {
    this.pool.freedUpTo = this.pool.clock;
    this.publishFreed();
  }

  clear(): number {
    const { keyCount } = this.pool;
    this.pool.clear();
    this.publishFreed();
    return keyCount;
  }

  /** Gives the positions of the keys that it had. */
  remove(keys: KeyList): number[] {
    const found: number[] = [];
    for (let index = 0; index < keys.count; index++) {
      const entry = this.pool.find(keys, index);
      if (entry === 0) continue;
      if (this.pool.stateOf(entry) === State.stored) found.push(index);
      this.pool.remove(entry);
    }
    this.publishFreed();
    return found;
  }

  /** The numbers of a `Listing` begin with these. The entries that are added to them get its stamp. */
  beginListing(standing: number, digest: number, keyCount: number): Numbers {
    const numbers = new Numbers(8 * keyCount + 4);
    numbers.addTriple(standing, digest, ++this.pool.clock);
    return numbers;
  }

  addToListing(numbers: Numbers, entry: number): void {
    this.pool.stamp(entry);
    numbers.addPair(Found.value, this.pool.versionOf(entry));
    this.pool.describe(entry, numbers);
  }

  /** Gives the numbers of a `Listing`, which the next lookup overwrites. */
  lookUp(request: Packet, standing: number, digest: number): Float64Array {
    const { keys } = request;
    const flags = (request.numbers[0] ?? 0) | 0;
    const { pool } = this;
    const numbers = this.#reply;
    numbers.length = 0;
    numbers.addTriple(standing, digest, ++pool.clock);
    const entries = pool.findAll(keys);
    const wantsPieces = (flags & LookupFlag.wantsPieces) !== 0;
    let hitCount = 0;
    for (let index = 0; index < entries.length; index++) {
      const entry = entries[index]!;
      const state = entry === 0 ? State.free : pool.stateOf(entry);
      if (state !== State.stored && state !== State.pointer) {
        numbers.addPair(Found.nothing, 0);
        numbers.addPair(0, 0);
        continue;
      }
      entries[hitCount++] = entry;
      if (state === State.stored && wantsPieces && numbers.length <= MAX_PACKET_NUMBERS) {
        this.addToListing(numbers, entry);
        continue;
      }
      const found = state === State.pointer ? Found.pointer : wantsPieces ? Found.askAgain : Found.value;
      numbers.addPair(found, pool.versionOf(entry));
      numbers.addPair(pool.sizeOf(entry), 0);
    }
    if (flags & LookupFlag.refreshes) this.refresh(entries, hitCount);
    if (flags & LookupFlag.counts) {
      this.hitCount += hitCount;
      this.missCount += keys.count - hitCount;
    }
    return numbers.all;
  }

  /** The first becomes the hottest, since the tail of a prefix is of no use without its head. */
  refresh(entries: readonly number[], count = entries.length): void {
    for (let index = count - 1; index >= 0; index--) this.pool.touch(entries[index]!);
  }

  /** The entries of those keys that it has, in their order. */
  storedAmong(keys: KeyList): number[] {
    return this.pool.findAll(keys).filter((entry) => entry !== 0 && this.pool.stateOf(entry) === State.stored);
  }
}
