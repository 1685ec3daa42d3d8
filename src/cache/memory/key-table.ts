import { randomInt } from 'node:crypto';
import { KeyList, wordsFor } from '../keys.js';
import { RecordTable } from './record-table.js';

// The words of an entry that belong to its key. The rest of the record is the owner's.
const NEXT_IN_BUCKET = 0;
const HASH = 1;
const FIRST_CELL = 2;
const KEY_BYTES = 3;
export const KEY_WORDS = 4;

/** A key's text lies in a chain of cells, each a link and this many words. Any free cell fits any key. */
const CELL_WORDS = 15;
const FIRST_BUCKET_COUNT = 64;
/** A bucket costs four bytes, and each further entry in its chain a wait for memory. */
const BUCKETS_PER_ENTRY = 2;

/** Finds entries by their keys. It grows by one bucket at a time (linear hashing), so no insertion rehashes all. */
export class KeyTable {
  readonly #entries: RecordTable;
  readonly #cells = new RecordTable(1 + CELL_WORDS);
  /** Bucket n is record n + 1. */
  readonly #buckets = new RecordTable(1);
  /** Its own, so that nobody can choose keys that share a bucket. */
  readonly #seed = randomInt(2 ** 31);
  /** Buckets below `#splitCount` have been split in this round, and go by one more bit of the hash. */
  #mask = FIRST_BUCKET_COUNT - 1;
  #splitCount = 0;

  constructor(entries: RecordTable) {
    this.#entries = entries;
    while (this.#buckets.count < FIRST_BUCKET_COUNT) this.#buckets.add();
  }

  get indexBytes(): number {
    return this.#cells.bytesInUse + this.#buckets.bytesInUse;
  }

  /** The entry, or 0. */
  find(keys: KeyList, index: number): number {
    const entries = this.#entries;
    const hash = keys.hashes(this.#seed)[index]!;
    let entry = this.#buckets.get(this.#bucketOf(hash), 0);
    while (entry !== 0 && !(entries.get(entry, HASH) === hash && this.#hasKey(entry, keys, index))) {
      entry = entries.get(entry, NEXT_IN_BUCKET);
    }
    return entry;
  }

  /** Each step is done for all keys in turn, so that the processor waits for their memory at the same time. */
  findAll(keys: KeyList): number[] {
    const entries = this.#entries;
    const cells = this.#cells;
    const hashes = keys.hashes(this.#seed);
    const { count } = keys;
    const found = new Array<number>(count);
    const loaded = new Array<number>(count);
    for (let index = 0; index < count; index++) found[index] = this.#buckets.get(this.#bucketOf(hashes[index]!), 0);
    for (let index = 0; index < count; index++) loaded[index] = entries.get(found[index]!, HASH);
    for (let index = 0; index < count; index++) {
      let entry = found[index]!;
      for (let hash = loaded[index]!; entry !== 0 && hash !== hashes[index]; hash = entries.get(entry, HASH)) {
        entry = entries.get(entry, NEXT_IN_BUCKET);
      }
      found[index] = entry;
    }
    // Loading the links of their first two cells brings the text of most keys into the processor's cache.
    for (let index = 0; index < count; index++) loaded[index] = cells.get(entries.get(found[index]!, FIRST_CELL), 0);
    for (let index = 0; index < count; index++) loaded[index] = cells.get(loaded[index]!, 0);
    for (let index = 0; index < count; index++) {
      if (found[index] !== 0 && !this.#hasKey(found[index]!, keys, index)) found[index] = this.find(keys, index);
    }
    return found;
  }

  add(entry: number, keys: KeyList, index: number): void {
    const entries = this.#entries;
    const cells = this.#cells;
    const { words } = keys;
    const end = keys.starts[index + 1]!;
    let cell = cells.add();
    entries.set(entry, FIRST_CELL, cell);
    for (let at = keys.starts[index]!; cell !== 0;) {
      const chunk = cells.chunkOf(cell);
      const start = cells.startOf(cell);
      for (let to = start + 1, stop = Math.min(end, at + CELL_WORDS); at < stop;) chunk[to++] = words[at++]!;
      chunk[start] = cell = at < end ? cells.add() : 0;
    }
    entries.set(entry, KEY_BYTES, keys.byteLengths[index]!);
    entries.set(entry, HASH, keys.hashes(this.#seed)[index]!);
    this.#link(entry);
    while (BUCKETS_PER_ENTRY * entries.count > this.#buckets.count) this.#split();
  }

  /** Whether it has been added and not deleted. */
  has(entry: number): boolean {
    return this.#entries.get(entry, FIRST_CELL) !== 0;
  }

  delete(entry: number): void {
    const entries = this.#entries;
    const bucket = this.#bucketOf(entries.get(entry, HASH));
    const after = entries.get(entry, NEXT_IN_BUCKET);
    let before = this.#buckets.get(bucket, 0);
    if (before === entry) {
      this.#buckets.set(bucket, 0, after);
    } else {
      while (entries.get(before, NEXT_IN_BUCKET) !== entry) before = entries.get(before, NEXT_IN_BUCKET);
      entries.set(before, NEXT_IN_BUCKET, after);
    }
    for (let cell = entries.get(entry, FIRST_CELL); cell !== 0;) {
      const next = this.#cells.get(cell, 0);
      this.#cells.delete(cell);
      cell = next;
    }
    entries.set(entry, FIRST_CELL, 0);
  }

  byteLengthOf(entry: number): number {
    return this.#entries.get(entry, KEY_BYTES);
  }

  keysOf(entries: readonly number[]): KeyList {
    const byteLengths = entries.map((entry) => this.byteLengthOf(entry));
    const words = new Int32Array(byteLengths.reduce((total, byteLength) => total + wordsFor(byteLength), 0));
    let at = 0;
    for (const entry of entries) {
      const end = at + wordsFor(this.byteLengthOf(entry));
      for (let cell = this.#entries.get(entry, FIRST_CELL); cell !== 0; cell = this.#cells.get(cell, 0)) {
        for (let word = 1; word <= CELL_WORDS && at < end; word++) words[at++] = this.#cells.get(cell, word);
      }
    }
    return new KeyList(words, byteLengths);
  }

  #hasKey(entry: number, keys: KeyList, index: number): boolean {
    if (this.byteLengthOf(entry) !== keys.byteLengths[index]) return false;
    const cells = this.#cells;
    const { words } = keys;
    const end = keys.starts[index + 1]!;
    let at = keys.starts[index]!;
    let difference = 0;
    for (let cell = this.#entries.get(entry, FIRST_CELL); cell !== 0;) {
      const chunk = cells.chunkOf(cell);
      let from = cells.startOf(cell);
      cell = chunk[from++]!;
      for (const stop = Math.min(end, at + CELL_WORDS); at < stop;) difference |= chunk[from++]! ^ words[at++]!;
    }
    return difference === 0;
  }

  #bucketOf(hash: number): number {
    const bucket = hash & this.#mask;
    return 1 + (bucket < this.#splitCount ? hash & (2 * this.#mask + 1) : bucket);
  }

  #link(entry: number): void {
    const bucket = this.#bucketOf(this.#entries.get(entry, HASH));
    this.#entries.set(entry, NEXT_IN_BUCKET, this.#buckets.get(bucket, 0));
    this.#buckets.set(bucket, 0, entry);
  }

  #split(): void {
    const bucket = 1 + this.#splitCount;
    let entry = this.#buckets.get(bucket, 0);
    this.#buckets.set(bucket, 0, 0);
    this.#buckets.add();
    if (++this.#splitCount > this.#mask) {
      this.#mask = 2 * this.#mask + 1;
      this.#splitCount = 0;
    }
    while (entry !== 0) {
      const next = this.#entries.get(entry, NEXT_IN_BUCKET);
      this.#link(entry);
      entry = next;
    }
  }
}
