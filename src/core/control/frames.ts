import { FarlaneError } from '../errors.js';

/** Each side of every connection begins with this. */
export const MAGIC = Buffer.from('FARLANE\n');
const HEAD_BYTES = 5;

export const FrameKind = {
  handshake: 1,
  acknowledge: 2,
  request: 3,
  reply: 4,
  notification: 5,
  credit: 6,
  programRequest: 7,
  programReply: 8,
  programCancel: 9,
} as const;

export interface Frame {
  kind: number;
  body: Buffer;
}

export const protocolError = (what: string, cause?: unknown): FarlaneError =>
  new FarlaneError('PROTOCOL_ERROR', `the peer sent ${what}`, { cause });

/** A frame whose last `bodyBytes` the caller fills. */
export function frameWithRoom(kind: number, bodyBytes: number): Buffer {
  const frame = Buffer.allocUnsafe(HEAD_BYTES + bodyBytes);
  frame.writeUInt32LE(bodyBytes);
  frame[4] = kind;
  return frame;
}

export function encodeFrame(kind: number, body: Uint8Array): Buffer {
  const frame = frameWithRoom(kind, body.byteLength);
  frame.set(body, HEAD_BYTES);
  return frame;
}

export const encodeJson = (value: unknown): Buffer => Buffer.from(JSON.stringify(value));

export function encodeCount(count: number): Buffer {
  const body = Buffer.alloc(8);
  body.writeBigUInt64LE(BigInt(count));
  return body;
}

export function decodeCount(body: Buffer): number {
  if (body.length !== 8) throw protocolError(`a count of ${body.length} bytes`);
  return Number(body.readBigUInt64LE());
}

/** Cuts a stream into frames, however it arrives. Keeping a body keeps nothing else. */
export class FrameDecoder {
  maxBodyBytes: number;
  #input: Buffer = Buffer.alloc(0);
  /** Where the unread part of the input begins. */
  #start = 0;
  #part: 'magic' | 'head' | 'body' = 'magic';
  readonly #head = Buffer.alloc(HEAD_BYTES);
  #filling = Buffer.alloc(MAGIC.length);
  #filled = 0;

  constructor(maxBodyBytes: number) {
    this.maxBodyBytes = maxBodyBytes;
  }

  get unreadBytes(): number {
    return this.#input.length - this.#start;
  }

  push(chunk: Buffer): void {
    this.#input = this.unreadBytes === 0 ? chunk : Buffer.concat([this.#input.subarray(this.#start), chunk]);
    this.#start = 0;
  }

  next(): Frame | undefined {
    const whole = this.#part === 'head' && this.#filled === 0 ? this.#takeWhole() : undefined;
    if (whole) return whole;
    while (this.#fill()) {
      const filled = this.#filling;
      this.#filled = 0;
      if (this.#part === 'head') {
        const length = filled.readUInt32LE();
        if (length > this.maxBodyBytes)
          throw protocolError(`a frame of ${length} bytes; the limit is ${this.maxBodyBytes}`);
        this.#part = 'body';
        this.#filling = Buffer.allocUnsafe(length);
        continue;
      }
      const wasBody = this.#part === 'body';
      this.#part = 'head';
      this.#filling = this.#head;
      if (wasBody) return { kind: this.#head[4]!, body: filled };
    }
    return undefined;
  }

  /** The quick way, for a frame that lies whole in the input. */
  #takeWhole(): Frame | undefined {
    const bodyStart = this.#start + HEAD_BYTES;
    if (bodyStart > this.#input.length) return undefined;
    const length = this.#input.readUInt32LE(this.#start);
    if (length > this.maxBodyBytes || bodyStart + length > this.#input.length) return undefined;
    const input = this.#input;
    const body = input.subarray(bodyStart, (this.#start = bodyStart + length));
    // Each large buffer brings the next full collection nearer, and a lone frame has nothing else to keep.
    const isAlone = input.buffer.byteLength === HEAD_BYTES + length;
    return { kind: input[bodyStart - 1]!, body: isAlone ? body : Buffer.from(body) };
  }

  #fill(): boolean {
    const copied = this.unreadBytes > 0 ? this.#input.copy(this.#filling, this.#filled, this.#start) : 0;
    this.#start += copied;
    this.#filled += copied;
    if (this.#part === 'magic' && MAGIC.compare(this.#filling, 0, this.#filled, 0, this.#filled) !== 0) {
      throw protocolError("bytes that are not Farlane's protocol");
    }
    return this.#filled === this.#filling.length;
  }
}
