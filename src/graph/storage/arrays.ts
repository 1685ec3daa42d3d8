import { FarlaneError } from '../../core/index.js';
import { sharedWords } from './partition.js';

/** Offsets are 32 bits wide, and Node 20 has no longer arrays. */
const MAX_ARRAY_BYTES = 2 ** 32 - 8;

const hint = 'Spread the graph over more nodes.';

export function checkArrayBytes(what: string, byteLength: number): void {
  if (byteLength <= MAX_ARRAY_BYTES) return;
  throw new FarlaneError('LIMIT_EXCEEDED', `${what} would take 4 GiB or more on one node`, { hint });
}

/** The length to which an array grows that must hold `wanted` items. */
export function grownLength(what: string, wanted: number, itemBytes: number): number {
  checkArrayBytes(what, wanted * itemBytes);
  return Math.min(Math.max(64, 2 * wanted), MAX_ARRAY_BYTES / itemBytes);
}

export function sharedCopy(words: Uint32Array): Uint32Array {
  const copy = sharedWords(words.length);
  copy.set(words);
  return copy;
}

/** A list of words that grows. */
export class WordList {
  words: Uint32Array;
  length: number;
  readonly #what: string;

  /** `initial` is never written to: it is full, so the first addition moves the list. Without it the list is empty. */
  constructor(what: string, initial?: Uint32Array, roomWords = 0) {
    this.#what = what;
    this.words = initial ?? new Uint32Array(roomWords);
    this.length = initial?.length ?? 0;
  }

  get used(): Uint32Array {
    return this.words.subarray(0, this.length);
  }

  /** Makes room for that many more, which may replace `words`. */
  reserve(count: number): void {
    if (this.length + count <= this.words.length) return;
    const words = new Uint32Array(grownLength(this.#what, this.length + count, 4));
    words.set(this.used);
    this.words = words;
  }

  append(source: Uint32Array, start: number, end: number): void {
    this.reserve(end - start);
    const { words } = this;
    for (let from = start, to = this.length; from < end;) words[to++] = source[from++]!;
    this.length += end - start;
  }

  push(word: number): void {
    if (this.length === this.words.length) this.reserve(1);
    this.words[this.length++] = word;
  }
}
