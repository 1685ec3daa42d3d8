import type { DictionaryArrays } from './partition.js';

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

const scratch = Buffer.allocUnsafeSlow(4096);

/** Reads a node's terms. The hash table's size is a power of two, it has a free slot, and it is probed linearly. */
export class Dictionary {
  readonly text: Buffer;
  readonly starts: Uint32Array;
  readonly #slots: Uint32Array;

  constructor({ text, starts, slots }: DictionaryArrays) {
    this.text = Buffer.from(text.buffer, text.byteOffset, text.byteLength);
    this.starts = starts;
    this.#slots = slots;
  }

  get size(): number {
    return this.starts.length - 1;
  }

  keyAt(index: number): string {
    return this.text.toString(undefined, this.starts[index], this.starts[index + 1]);
  }

  /** -1 if it is not there. */
  indexOf(key: string): number {
    const bytes = 3 * key.length <= scratch.length ? scratch : Buffer.allocUnsafe(Buffer.byteLength(key));
    return this.indexOfBytes(bytes, 0, bytes.write(key));
  }

  indexOfBytes(bytes: Uint8Array, start: number, end: number): number {
    const [text, starts, slots] = [this.text, this.starts, this.#slots];
    const mask = slots.length - 1;
    for (let slot = hashOf(bytes, start, end) & mask; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const index = slots[slot]! - 1;
      const shift = starts[index]! - start;
      if (starts[index + 1]! - shift !== end) continue;
      let at = end - 1;
      while (at >= start && bytes[at] === text[at + shift]) at--;
      if (at < start) return index;
    }
    return -1;
  }
}
