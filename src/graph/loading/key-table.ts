import { hashOf } from '../storage/dictionary.js';
import type { DictionaryArrays } from '../storage/partition.js';
import { checkArrayBytes, grownLength, sharedCopy, WordList } from './arrays.js';

/** Numbers byte strings in the order in which they come. It is a `Dictionary` that grows. */
export class KeyTable {
  text: Uint8Array;
  readonly starts: WordList;
  #slots: Uint32Array;
  readonly #what: string;

  /** `base` is never written to. */
  constructor(what: string, base?: DictionaryArrays) {
    this.#what = what;
    this.text = base?.text ?? new Uint8Array(0);
    this.starts = new WordList(what, base?.starts ?? new Uint32Array(1));
    this.#slots = base ? new Uint32Array(base.slots) : new Uint32Array(16);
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
    const length = Math.max(16, 2 * this.#slots.length);
    checkArrayBytes(this.#what, 4 * length);
    const slots = new Uint32Array(length);
    const starts = this.starts.words;
    for (let index = 0; index < this.size; index++) {
      let slot = hashOf(this.text, starts[index]!, starts[index + 1]!) & (length - 1);
      while (slots[slot] !== 0) slot = (slot + 1) & (length - 1);
      slots[slot] = index + 1;
    }
    this.#slots = slots;
  }
}
