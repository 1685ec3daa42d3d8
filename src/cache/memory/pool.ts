import { BATCH, limits, PUT_ID_BITS } from '../limits.js';
import type { KeyList } from '../keys.js';
import type { Numbers } from '../protocol/numbers.js';
import { Allocator, roundUp } from './allocator.js';
import { KEY_WORDS, KeyTable } from './key-table.js';
import { RecordTable } from './record-table.js';

/** Values begin after this page of the holder's region. */
export const HEADER_BYTES = 4096;

// The words of an entry, after those of its key.
const HOTTER = KEY_WORDS;
const COLDER = KEY_WORDS + 1;
const FIRST_EXTENT = KEY_WORDS + 2;
/** The size of the value. 2 GiB does not fit a signed word, so it is read as unsigned. */
const SIZE = KEY_WORDS + 3;
const STATE = KEY_WORDS + 4;
/** The count of replicas in its low bits, and above them the id of the put that brought the value. */
const REPLICAS = KEY_WORDS + 5;
const VERSION = KEY_WORDS + 6;
const LAST_USE = KEY_WORDS + 8;
const ENTRY_WORDS = KEY_WORDS + 10;

const REPLICA_BITS = 32 - PUT_ID_BITS;
const REPLICA_MASK = 2 ** REPLICA_BITS - 1;

/** A pending entry has its room, and its bytes are on their way. A pointer stands for a value that only a larger holder has room for. */
export const State = { free: 0, pending: 1, stored: 2, pointer: 3 } as const;
export type State = (typeof State)[keyof typeof State];

/** What `reserve` gives in place of an entry. */
export const Refusal = { noRoom: -1, notInThisTurn: -2 } as const;

/** A value is cut into about this many extents at most, unless that would leave `IDLE_SHARE` of the pool empty. */
const USUAL_EXTENTS = 16;
const MOST_EXTENTS = 4096;
const LEAST_USUAL_EXTENT_BYTES = 4096;
const IDLE_SHARE = 0.1;
/** A millisecond or two of work. */
export const EVICTIONS_PER_TURN = 4096;

/**
 * The bookkeeping of a holder's memory: which keys it has, where their values lie, and which was used last.
 *
 * Readers are never waited for. Each lookup stamps its entries with a new tick of `clock`, and `freedUpTo` is the
 * latest stamp of any entry that has gone. So a reader that finds it below its own stamp, after its bytes have arrived,
 * knows that all its values stood throughout.
 */
export class Pool {
  clock = 1;
  freedUpTo = 0;
  keyCount = 0;
  valueBytes = 0;
  evictionCount = 0;
  /** Of entries that have made room. Unlike `evictionCount`, it has pointers and cleared ones too. */
  victimCount = 0;
  readonly allocator: Allocator;
  readonly #entries = new RecordTable(ENTRY_WORDS);
  readonly #keys = new KeyTable(this.#entries);
  readonly #indexLimitBytes: number;
  /** Each is the end of a ring: its COLDER is the hottest entry, and its HOTTER the coldest. */
  readonly #live = this.#addRing();
  /** A clear moves all entries here in one step. Their room is taken back as it is needed. */
  readonly #cleared = this.#addRing();
  #lastVersion = 0;
  #clearedUpToVersion = 0;
  #pendingBytes = 0;
  /** The next entry of the walk, which `#unlink` keeps in the ring. */
  #cursor = 0;

  constructor(lendBytes: number) {
    this.allocator = new Allocator(HEADER_BYTES, lendBytes);
    this.#indexLimitBytes = Math.max(limits.leastIndexBytes, lendBytes / 8);
  }

  get indexBytes(): number {
    return this.#entries.bytesInUse + this.#keys.indexBytes + this.allocator.indexBytes;
  }

  stateOf(entry: number): State {
    return this.#entries.get(entry, STATE) as State;
  }

  sizeOf(entry: number): number {
    return this.#entries.get(entry, SIZE) >>> 0;
  }

  /** No other entry of this pool ever has the same. */
  versionOf(entry: number): number {
    return this.#entries.getDouble(entry, VERSION);
  }

  replicasOf(entry: number): number {
    return this.#entries.get(entry, REPLICAS) & REPLICA_MASK;
  }

  setReplicas(entry: number, replicas: number): void {
    this.#entries.set(entry, REPLICAS, (this.putIdOf(entry) << REPLICA_BITS) | replicas);
  }

  putIdOf(entry: number): number {
    return this.#entries.get(entry, REPLICAS) >>> REPLICA_BITS;
  }

  setPutId(entry: number, putId: number): void {
    this.#entries.set(entry, REPLICAS, (putId << REPLICA_BITS) | this.replicasOf(entry));
  }

  keysOf(entries: readonly number[]): KeyList {
    return this.#keys.keysOf(entries);
  }

  /** Appends where the value lies, as a `Layout` has it. */
  describe(entry: number, to: Numbers): void {
    const { allocator } = this;
    let left = this.sizeOf(entry);
    to.addPair(left, 0);
    const countAt = to.length - 1;
    for (let extent = this.#entries.get(entry, FIRST_EXTENT); extent !== 0; extent = allocator.nextOf(extent)) {
      const length = Math.min(left, allocator.lengthOf(extent));
      to.addTriple(0, allocator.offsetOf(extent), length);
      to.items[countAt]!++;
      left -= length;
    }
  }

  /** The entry, in any state, or 0. */
  find(keys: KeyList, index: number): number {
    const entry = this.#keys.find(keys, index);
    if (entry === 0 || !this.#isCleared(entry)) return entry;
    this.remove(entry);
    return 0;
  }

  /** The same for each key, which is quicker for many. */
  findAll(keys: KeyList): number[] {
    const entries = this.#keys.findAll(keys);
    // Those from before a clear are left to `find`, since two of the keys may be the same.
    for (let index = 0; index < entries.length; index++) {
      if (entries[index] !== 0 && this.#isCleared(entries[index]!)) entries[index] = 0;
    }
    return entries;
  }

  /** Whether it still holds the value that it held at that version. */
  holds(entry: number, version: number): boolean {
    return this.stateOf(entry) === State.stored && this.versionOf(entry) === version && !this.#isCleared(entry);
  }

  stamp(entry: number): void {
    this.#entries.setDouble(entry, LAST_USE, this.clock);
  }

  touch(entry: number): void {
    this.stamp(entry);
    this.#unlink(entry);
    this.#linkAfter(this.#live, entry);
  }

  /** Makes a pending entry for a key that has none, or gives a `Refusal`. A value that can never fit takes no room. */
  reserve(keys: KeyList, index: number, size: number, replicas: number, mayEvict: boolean): number {
    const { allocator } = this;
    const neededBytes = size > allocator.capacity ? 0 : roundUp(size);
    if (neededBytes > allocator.capacity - this.#pendingBytes) return Refusal.noRoom;
    let extent = 0;
    for (let count = 0; ; count++) {
      const victim = this.#coldestOf(this.#cleared) || (mayEvict ? this.#coldestOf(this.#live) : 0);
      if (this.#hasRoomInIndex()) {
        if (neededBytes === 0) break;
        const isDesperate = victim === 0 || allocator.freeBytes - neededBytes > IDLE_SHARE * allocator.capacity;
        const leastBytes = isDesperate ? size / MOST_EXTENTS : Math.max(size / USUAL_EXTENTS, LEAST_USUAL_EXTENT_BYTES);
        if ((extent = allocator.allocate(size, leastBytes)) !== 0) break;
      }
      if (victim === 0) return Refusal.noRoom;
      if (count === EVICTIONS_PER_TURN) return Refusal.notInThisTurn;
      if (!this.#isCleared(victim) && this.stateOf(victim) === State.stored) this.evictionCount++;
      this.victimCount++;
      this.remove(victim);
    }
    const entries = this.#entries;
    const entry = entries.add();
    this.#keys.add(entry, keys, index);
    entries.set(entry, FIRST_EXTENT, extent);
    entries.set(entry, SIZE, size);
    entries.set(entry, STATE, State.pending);
    entries.set(entry, REPLICAS, replicas);
    entries.setDouble(entry, VERSION, ++this.#lastVersion);
    entries.setDouble(entry, LAST_USE, 0);
    this.#pendingBytes += neededBytes;
    return entry;
  }

  /** Ends a pending entry, which becomes the coldest. False if its key was removed meanwhile, and it with it. */
  commit(entry: number): boolean {
    if (!this.#keys.has(entry) || this.#isCleared(entry)) {
      this.abandon(entry);
      return false;
    }
    const size = this.sizeOf(entry);
    const fits = size <= this.allocator.capacity;
    this.#entries.set(entry, STATE, fits ? State.stored : State.pointer);
    this.stamp(entry);
    this.#linkAfter(this.#entries.get(this.#live, HOTTER), entry);
    if (!fits) return true;
    this.#pendingBytes -= roundUp(size);
    this.valueBytes += size;
    this.keyCount++;
    return true;
  }

  /** Ends a pending entry, once nothing writes to its room any more. */
  abandon(entry: number): void {
    if (this.sizeOf(entry) <= this.allocator.capacity) this.#pendingBytes -= roundUp(this.sizeOf(entry));
    this.#free(entry);
  }

  /** A pending entry only loses its key, since bytes may still be on their way to its room. */
  remove(entry: number): void {
    const state = this.stateOf(entry);
    if (state === State.pending) return this.#keys.delete(entry);
    if (state === State.stored && !this.#isCleared(entry)) {
      this.keyCount--;
      this.valueBytes -= this.sizeOf(entry);
    }
    this.freedUpTo = Math.max(this.freedUpTo, this.#entries.getDouble(entry, LAST_USE));
    this.#unlink(entry);
    this.#free(entry);
  }

  clear(): void {
    const entries = this.#entries;
    const [hottest, coldest] = [entries.get(this.#live, COLDER), entries.get(this.#live, HOTTER)];
    if (hottest !== this.#live) {
      this.#connect(coldest, entries.get(this.#cleared, COLDER));
      this.#connect(this.#cleared, hottest);
      this.#connect(this.#live, this.#live);
    }
    this.#cursor = this.#live;
    this.#clearedUpToVersion = this.#lastVersion;
    this.keyCount = this.valueBytes = 0;
    this.freedUpTo = this.clock;
  }

  /**
   * Gives each entry that is stored throughout, the hottest first, in short steps between which the pool may change.
   * An entry may come twice, and a step may be empty. There is one walk at a time.
   */
  *walk(): Generator<number[], void> {
    const entries = this.#entries;
    const startedAt = ++this.clock;
    let step: number[] = [];
    let [visitCount, keyBytes] = [0, 0];
    const visit = (entry: number, isWanted: boolean): boolean => {
      if (isWanted && this.stateOf(entry) === State.stored && !this.#isCleared(entry)) {
        step.push(entry);
        keyBytes += this.#keys.byteLengthOf(entry);
      }
      return ++visitCount === BATCH.keys || keyBytes >= BATCH.keyBytes;
    };
    const endStep = (): number[] => {
      const ended = step;
      [step, visitCount, keyBytes] = [[], 0, 0];
      return ended;
    };
    // Entries that are used meanwhile move ahead of the cursor, where a second pass finds them by their stamps.
    for (this.#cursor = entries.get(this.#live, COLDER); this.#cursor !== this.#live;) {
      const entry = this.#cursor;
      this.#cursor = entries.get(entry, COLDER);
      if (visit(entry, true)) yield endStep();
    }
    yield endStep();
    for (let entry = 1; entry < entries.end; entry++) {
      if (visit(entry, entries.getDouble(entry, LAST_USE) >= startedAt)) yield endStep();
    }
    yield endStep();
  }

  #isCleared(entry: number): boolean {
    return this.versionOf(entry) <= this.#clearedUpToVersion;
  }

  #hasRoomInIndex(): boolean {
    return this.indexBytes < this.#indexLimitBytes && this.#entries.count < limits.keysPerHolder;
  }

  #free(entry: number): void {
    if (this.#keys.has(entry)) this.#keys.delete(entry);
    this.allocator.free(this.#entries.get(entry, FIRST_EXTENT));
    this.#entries.set(entry, STATE, State.free);
    this.#entries.delete(entry);
  }

  #addRing(): number {
    const ring = this.#entries.add();
    this.#connect(ring, ring);
    return ring;
  }

  #coldestOf(ring: number): number {
    const entry = this.#entries.get(ring, HOTTER);
    return entry === ring ? 0 : entry;
  }

  #connect(hotter: number, colder: number): void {
    this.#entries.set(hotter, COLDER, colder);
    this.#entries.set(colder, HOTTER, hotter);
  }

  #linkAfter(hotter: number, entry: number): void {
    this.#connect(entry, this.#entries.get(hotter, COLDER));
    this.#connect(hotter, entry);
  }

  #unlink(entry: number): void {
    const colder = this.#entries.get(entry, COLDER);
    if (this.#cursor === entry) this.#cursor = colder;
    this.#connect(this.#entries.get(entry, HOTTER), colder);
  }
}
