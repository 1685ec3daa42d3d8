import type { DictionaryArrays, Partition } from './partition.js';

/** Murmur3's mixing. Every node must get the same value, so it is part of the protocol. */
export function hashOf(bytes: Uint8Array, start: number, end: number): number {
  let hash = end - start;
  let at = start;
  for (; at + 4 <= end; at += 4) {
    const word = Math.imul(
      bytes[at]! | (bytes[at + 1]! << 8) | (bytes[at + 2]! << 16) | (bytes[at + 3]! << 24),
      0xcc9e2d51,
    );
    hash ^= Math.imul((word << 15) | (word >>> 17), 0x1b873593);
    hash = (Math.imul((hash << 13) | (hash >>> 19), 5) + 0xe6546b64) | 0;
  }
  for (; at < end; at++) hash = Math.imul(hash ^ bytes[at]!, 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}

/** By the upper bits, since the lower ones choose the slot. */
export const nodeOfHash = (hash: number, nodeCount: number): number => Math.floor((hash / 2 ** 32) * nodeCount);

export function nodeOfKey(key: string, nodeCount: number): number {
  if (nodeCount === 1) return 0;
  const bytes = Buffer.from(key);
  return nodeOfHash(hashOf(bytes, 0, bytes.length), nodeCount);
}

/** A hash table's size is a power of two, at most half of it is used, and it is probed linearly. */
export const slotCountFor = (keyCount: number): number => 2 ** Math.ceil(Math.log2(Math.max(16, 2 * keyCount)));

/** Enters the key with that index into the hash table. */
export function placeKey({ text, starts, slots }: DictionaryArrays, index: number): void {
  let slot = hashOf(text, starts[index]!, starts[index + 1]!) & (slots.length - 1);
  while (slots[slot] !== 0) slot = (slot + 1) & (slots.length - 1);
  slots[slot] = index + 1;
}

/** Takes the key that was entered last out again. */
export function removeLastKey({ text, starts, slots }: DictionaryArrays, index: number): void {
  let slot = hashOf(text, starts[index]!, starts[index + 1]!) & (slots.length - 1);
  while (slots[slot] !== index + 1) slot = (slot + 1) & (slots.length - 1);
  slots[slot] = 0;
}

const scratch = Buffer.allocUnsafeSlow(4096);

/** Reads a node's terms: the first `ownCount` of its own arrays, and then those of the `later` dictionary. */
export class Dictionary {
  readonly text: Buffer;
  readonly starts: Uint32Array;
  readonly size: number;
  readonly #slots: Uint32Array;

  constructor(
    { text, starts, slots }: DictionaryArrays,
    readonly later?: Dictionary,
    readonly ownCount = starts.length - 1,
  ) {
    this.text = Buffer.from(text.buffer, text.byteOffset, text.byteLength);
    this.starts = starts;
    this.size = ownCount + (later?.size ?? 0);
    this.#slots = slots;
  }

  keyAt(index: number): string {
    if (index >= this.ownCount) return this.later!.keyAt(index - this.ownCount);
    return this.text.toString(undefined, this.starts[index], this.starts[index + 1]);
  }

  firstByteAt(index: number): number {
    return index < this.ownCount ? this.text[this.starts[index]!]! : this.later!.firstByteAt(index - this.ownCount);
  }

  /** -1 if it is not there. */
  indexOf(key: string): number {
    const bytes = 3 * key.length <= scratch.length ? scratch : Buffer.allocUnsafe(Buffer.byteLength(key));
    return this.indexOfBytes(bytes, 0, bytes.write(key));
  }

  indexOfBytes(bytes: Uint8Array, start: number, end: number, hash = hashOf(bytes, start, end)): number {
    const { text, starts, ownCount } = this;
    const slots = this.#slots;
    const mask = slots.length - 1;
    for (let slot = hash & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const index = slots[slot]! - 1;
      if (index >= ownCount) continue;
      const shift = starts[index]! - start;
      if (starts[index + 1]! - shift !== end) continue;
      let at = end - 1;
      while (at >= start && bytes[at] === text[at + shift]) at--;
      if (at < start) return index;
    }
    return this.#after(this.later?.indexOfBytes(bytes, start, end, hash));
  }

  /** Likewise, for a key of which only the hash is at hand. */
  findIndex(hash: number, isWanted: (key: Uint8Array) => boolean): number {
    const slots = this.#slots;
    for (let slot = hash & (slots.length - 1); slots[slot] !== 0; slot = (slot + 1) & (slots.length - 1)) {
      const index = slots[slot]! - 1;
      if (index < this.ownCount && isWanted(this.text.subarray(this.starts[index], this.starts[index + 1])))
        return index;
    }
    return this.#after(this.later?.findIndex(hash, isWanted));
  }

  #after(laterIndex = -1): number {
    return laterIndex < 0 ? -1 : this.ownCount + laterIndex;
  }
}

/** The partition's terms, with its layer's, and then those that a load has staged. */
export const dictionaryWith = ({ dictionary, layer }: Partition, staged?: Dictionary): Dictionary =>
  new Dictionary(dictionary, layer ? new Dictionary(layer.arrays.dictionary, staged, layer.termCount) : staged);

const dictionaries = new WeakMap<Partition, Dictionary>();

export function dictionaryOf(partition: Partition): Dictionary {
  if (!dictionaries.has(partition)) dictionaries.set(partition, dictionaryWith(partition));
  return dictionaries.get(partition)!;
}
