import { hashOf, placeKey, slotCountFor } from './dictionary.js';
import type { DictionaryArrays } from './partition.js';
import { checkArrayBytes, grownLength, sharedCopy, WordList } from './arrays.js';

/** Numbers byte strings in the order in which they come. It is a `Dictionary` that grows. */
export class KeyTable {
  text = new Uint8Array(0);
  readonly starts: WordList;
  #slots = new Uint32Array(slotCountFor(0));
  readonly #what: string;

  constructor(what: string) {
    this.#what = what;
    this.starts = new WordList(what, new Uint32Array(1));
  }

  get used(): Pick<DictionaryArrays, 'text' | 'starts'> {
    return { text: this.text.subarray(0, this.starts.words[this.size]), starts: this.starts.used };
  }

  get size(): number {
    return this.starts.length - 1;
  }

  /** -1 if it is not there. */
  indexOf(bytes: Uint8Array, start: number, end: number, hash = hashOf(bytes, start, end)): number {
    return this.#slots[this.#slotOf(bytes, start, end, hash)]! - 1;
  }

  intern(bytes: Uint8Array, start: number, end: number, hash = hashOf(bytes, start, end)): number {
    const slot = this.#slotOf(bytes, start, end, hash);
    if (this.#slots[slot] !== 0) return this.#slots[slot]! - 1;
    this.#append(bytes, start, end);
    this.#slots[slot] = this.size;
    if (2 * this.size > this.#slots.length) this.#rehash();
    return this.size - 1;
  }

  share(): DictionaryArrays {
    const text = new Uint8Array(new SharedArrayBuffer(this.starts.words[this.size]));
    text.set(this.text.subarray(0, text.length));
    return { text, starts: sharedCopy(this.starts.used), slots: sharedCopy(this.#slots) };
  }

  #slotOf(bytes: Uint8Array, start: number, end: number, hash: number): number {
    const text = this.text;
    const starts = this.starts.words;
    const slots = this.#slots;
    const mask = slots.length - 1;
    let slot = hash & mask;
    for (; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const shift = starts[slots[slot]! - 1]! - start;
      if (starts[slots[slot]!]! - shift !== end) continue;
      // IRIs differ at their ends.
      let at = end - 1;
      while (at >= start && bytes[at] === text[at + shift]) at--;
      if (at < start) break;
    }
    return slot;
  }

  #append(bytes: Uint8Array, start: number, end: number): void {
    const usedBytes = this.starts.words[this.size]!;
    const wantedBytes = usedBytes + end - start;
    if (wantedBytes > this.text.length) {
      const grown = new Uint8Array(grownLength(this.#what, wantedBytes, 1));
      grown.set(this.text.subarray(0, usedBytes));
      this.text = grown;
    }
    const text = this.text;
    for (let from = start, to = usedBytes; from < end;) text[to++] = bytes[from++]!;
    this.starts.push(wantedBytes);
  }

  #rehash(): void {
    checkArrayBytes(this.#what, 8 * this.#slots.length);
    this.#slots = new Uint32Array(2 * this.#slots.length);
    const arrays = { text: this.text, starts: this.starts.words, slots: this.#slots };
    for (let index = 0; index < this.size; index++) placeKey(arrays, index);
  }
}
