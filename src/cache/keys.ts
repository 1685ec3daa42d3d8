import { FarlaneError, invalid } from '../core/index.js';
import { limits } from './limits.js';

export const wordsFor = (byteLength: number): number => (byteLength + 3) >>> 2;

/** By the bytes that a key has in its last word. */
const PADDING = ['', '\0\0\0', '\0\0', '\0'];

/** Node's pool hands out multiples of eight bytes. */
const wordsOf = ({ buffer, byteOffset, length }: Buffer): Int32Array => new Int32Array(buffer, byteOffset, length / 4);

/** MurmurHash3's last step, after which each bit depends on all. */
export function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return value ^ (value >>> 16);
}

export function keyProblem(key: unknown): FarlaneError | undefined {
  if (typeof key !== 'string' || key === '') return invalid('a key', 'a string that is not empty', key);
  if (3 * key.length > limits.keyBytes && Buffer.byteLength(key) > limits.keyBytes) {
    const message = `a key of ${Buffer.byteLength(key)} bytes is over the limit of ${limits.keyBytes}`;
    return new FarlaneError('LIMIT_EXCEEDED', message, { hint: 'Use a hash of it.' });
  }
  // UTF-8 would turn each lone surrogate into the same character, and two keys into one.
  return key.isWellFormed() ? undefined : invalid('a key', 'Unicode text, with no lone surrogate', key);
}

/** Keys as UTF-8, each padded with zeros to whole words, so that they are hashed, compared and copied a word at a time. */
export class KeyList {
  readonly words: Int32Array;
  readonly byteLengths: ArrayLike<number>;
  /** In `words`, and lastly the end of all. */
  readonly starts: number[];
  #hashed: { seed: number; hashes: number[] } | undefined;

  constructor(words: Int32Array, byteLengths: ArrayLike<number>) {
    this.words = words;
    this.byteLengths = byteLengths;
    const starts = (this.starts = new Array<number>(byteLengths.length + 1));
    let at = (starts[0] = 0);
    for (let index = 0; index < byteLengths.length; index++) starts[index + 1] = at += wordsFor(byteLengths[index]!);
  }

  /** The keys have passed `keyProblem`. */
  static of(keys: readonly string[]): KeyList {
    // One call for all keys costs less than one for each. A NUL is a zero byte in UTF-8.
    let padded = '';
    const byteLengths = new Array<number>(keys.length);
    for (let index = 0; index < keys.length; index++) {
      const key = keys[index]!;
      padded += key + PADDING[key.length & 3]!;
      byteLengths[index] = key.length;
    }
    const bytes = Buffer.from(padded);
    // Otherwise some key is not ASCII, and has more bytes than characters.
    if (bytes.length === padded.length) return new KeyList(wordsOf(bytes), byteLengths);
    const realLengths = keys.map((key) => Buffer.byteLength(key));
    const realPadded = keys.map((key, index) => key + PADDING[realLengths[index]! & 3]!).join('');
    return new KeyList(wordsOf(Buffer.from(realPadded)), realLengths);
  }

  get count(): number {
    return this.byteLengths.length;
  }

  hash(index: number, seed: number): number {
    const { words } = this;
    let hash = seed ^ this.byteLengths[index]!;
    for (let at = this.starts[index]!, end = this.starts[index + 1]!; at < end; at++) {
      const word = Math.imul(words[at]!, 0xcc9e2d51);
      hash ^= Math.imul((word << 15) | (word >>> 17), 0x1b873593);
      hash = (Math.imul((hash << 13) | (hash >>> 19), 5) + 0xe6546b64) | 0;
    }
    return mix(hash);
  }

  /** Of all keys. It keeps those of the latest seed. */
  hashes(seed: number): readonly number[] {
    if (this.#hashed?.seed !== seed) {
      const hashes = new Array<number>(this.count);
      for (let index = 0; index < hashes.length; index++) hashes[index] = this.hash(index, seed);
      this.#hashed = { seed, hashes };
    }
    return this.#hashed.hashes;
  }

  /** The indexes are ascending and distinct, so as many as there are keys are all of them. */
  pick(indexes: readonly number[]): KeyList {
    if (indexes.length === this.count) return this;
    const { starts } = this;
    const byteLengths = indexes.map((index) => this.byteLengths[index]!);
    const words = new Int32Array(byteLengths.reduce((total, byteLength) => total + wordsFor(byteLength), 0));
    let to = 0;
    for (const index of indexes) {
      for (let from = starts[index]!; from < starts[index + 1]!; from++) words[to++] = this.words[from]!;
    }
    return new KeyList(words, byteLengths);
  }

  text(index: number): string {
    const { buffer, byteOffset } = this.words;
    return Buffer.from(buffer, byteOffset + 4 * this.starts[index]!, this.byteLengths[index]).toString();
  }
}
