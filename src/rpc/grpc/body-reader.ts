import type { Readable } from 'node:stream';
import { Condition, Queue } from '../../core/index.js';
import { NO_BYTES } from '../options.js';

/** The body is read this far ahead of what is asked for. Then flow control holds the client back. */
const AHEAD_BYTES = 64 * 1024;
/** So many chunks are joined, or a body in tiny ones would cost an object for each byte. */
const JOINED_COUNT = 1024;

/**
 * Hands out a request's body in pieces of known length. Connect's own reader of envelopes takes a body that stops just
 * after a message's prefix for a complete one, and its time grows with the square of a message's chunks.
 */
export class BodyReader {
  readonly #body: Readable;
  readonly #chunks = new Queue<Buffer>();
  /** The chunks that came after those, while a long piece is awaited. */
  #latest: Buffer[] = [];
  readonly #change = new Condition();
  /** How much of the first chunk has been taken. */
  #offset = 0;
  #byteLength = 0;
  #wantedBytes = 0;
  #hasEnded = false;
  #failure: Error | undefined;

  constructor(body: Readable) {
    this.#body = body;
    body.on('data', (chunk: Buffer) => this.#add(chunk));
    body.on('end', () => {
      this.#hasEnded = true;
      this.#change.announce();
    });
  }

  /** Resolves with fewer bytes only at the end of the body. */
  async take(byteLength: number): Promise<Buffer> {
    while (this.#byteLength < byteLength && !this.#hasEnded && !this.#failure) {
      this.#wantedBytes = byteLength;
      this.#body.resume();
      await this.#change.next();
    }
    if (this.#failure) throw this.#failure;
    this.#wantedBytes = 0;
    for (const chunk of this.#latest) this.#chunks.push(chunk);
    this.#latest.length = 0;
    return this.#cut(Math.min(byteLength, this.#byteLength));
  }

  /** The rest is read and dropped, so that a client that is still sending gets to see the answer. */
  drop(failure: Error): void {
    this.#failure ??= failure;
    this.#latest = [];
    while (this.#chunks.shift());
    this.#body.resume();
    this.#change.announce();
  }

  get isConsumed(): boolean {
    return this.#hasEnded && this.#byteLength === 0;
  }

  #add(chunk: Buffer): void {
    if (this.#failure) return;
    if (this.#latest.push(chunk) === JOINED_COUNT) this.#chunks.push(Buffer.concat(this.#latest.splice(0)));
    this.#byteLength += chunk.length;
    if (this.#byteLength >= this.#wantedBytes + AHEAD_BYTES) this.#body.pause();
    if (this.#byteLength >= this.#wantedBytes) this.#change.announce();
  }

  #cut(byteLength: number): Buffer {
    if (byteLength === 0) return NO_BYTES;
    this.#byteLength -= byteLength;
    const parts: Buffer[] = [];
    for (let leftBytes = byteLength; leftBytes > 0;) {
      const chunk = this.#chunks.peek()!;
      const part = chunk.subarray(this.#offset, this.#offset + leftBytes);
      parts.push(part);
      leftBytes -= part.length;
      this.#offset += part.length;
      if (this.#offset < chunk.length) break;
      this.#chunks.shift();
      this.#offset = 0;
    }
    return parts.length === 1 ? parts[0]! : Buffer.concat(parts, byteLength);
  }
}
