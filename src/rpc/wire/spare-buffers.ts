import { scavenger } from './scavenger.js';

/** Smaller ones cost the collector little. */
const LEAST_BYTES = 64 * 1024;
const KEPT_BYTES = 64 * 2 ** 20;
const KEPT_MS = 1000;

/**
 * Memory for large attachments that handlers have given back. New memory costs page faults and a full collection every
 * few dozen megabytes, which together take longer than receiving into it.
 */
class SpareBuffers {
  /** The last one in is the likeliest to be in the cache. */
  #spares: ArrayBuffer[] = [];
  #spareBytes = 0;
  #timer: NodeJS.Timeout | undefined;
  readonly #lent = new WeakSet<ArrayBufferLike>();

  take(byteLength: number): Buffer {
    if (byteLength < LEAST_BYTES) return scavenger.allocate(byteLength);
    const index = this.#spares.findLastIndex(
      (spare) => spare.byteLength >= byteLength && spare.byteLength <= 2 * byteLength,
    );
    if (index < 0) scavenger.noteAllocation(byteLength);
    const memory = index < 0 ? Buffer.allocUnsafeSlow(byteLength).buffer : this.#spares.splice(index, 1)[0]!;
    if (index >= 0) this.#spareBytes -= memory.byteLength;
    this.#lent.add(memory);
    return Buffer.from(memory, 0, byteLength);
  }

  /** It is detached, so a view that somebody has kept becomes empty and never shows another call's bytes. */
  giveBack(attachment: Buffer): void {
    if (attachment.length < LEAST_BYTES) return;
    const { buffer } = attachment;
    const { byteLength } = buffer;
    if (!this.#lent.delete(buffer) || byteLength === 0 || this.#spareBytes + byteLength > KEPT_BYTES) return;
    this.#spares.push(structuredClone(buffer as ArrayBuffer, { transfer: [buffer as ArrayBuffer] }));
    this.#spareBytes += byteLength;
    (this.#timer ??= setTimeout(() => ([this.#spares, this.#spareBytes] = [[], 0]), KEPT_MS).unref()).refresh();
  }
}

export const spareBuffers = new SpareBuffers();
