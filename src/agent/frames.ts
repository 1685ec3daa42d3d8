// The frames between the agent and its clients. docs/agent.md describes them.
import { FarlaneError, messageOf, printable, protocolError } from '../core/index.js';

export const PROTOCOL_VERSION = 1;

/** The request's number, the length of its JSON and the length of its binary part. */
const HEAD_BYTES = 12;
export const MAX_FRAME_BYTES = 256 * 2 ** 20;

export interface Frame {
  /** A request with the number 0 gets no reply. */
  readonly id: number;
  readonly body: unknown;
  readonly binary: Buffer;
}

/** An error as a client gets it. */
export function describeError(error: unknown): { code: string; message: string; hint?: string } {
  if (error instanceof FarlaneError) return { code: error.code, message: error.message, hint: error.hint };
  return { code: 'SYSTEM_ERROR', message: printable(messageOf(error)) };
}

export function encodeFrame(id: number, body: object, binary?: Uint8Array): Buffer {
  const json = JSON.stringify(body);
  const jsonBytes = Buffer.byteLength(json);
  const frame = Buffer.allocUnsafe(HEAD_BYTES + jsonBytes + (binary?.length ?? 0));
  frame.writeUInt32LE(id, 0);
  frame.writeUInt32LE(jsonBytes, 4);
  frame.writeUInt32LE(binary?.length ?? 0, 8);
  frame.write(json, HEAD_BYTES);
  if (binary) frame.set(binary, HEAD_BYTES + jsonBytes);
  return frame;
}

/** Cuts a stream into frames, however it arrives. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #byteLength = 0;
  /** It takes at least this much before another frame is whole. */
  #neededBytes = HEAD_BYTES;

  read(chunk: Buffer): Frame[] {
    this.#chunks.push(chunk);
    if ((this.#byteLength += chunk.length) < this.#neededBytes) return [];
    let input = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks, this.#byteLength);
    const frames: Frame[] = [];
    for (this.#neededBytes = HEAD_BYTES; input.length >= HEAD_BYTES;) {
      const binaryAt = HEAD_BYTES + input.readUInt32LE(4);
      const end = binaryAt + input.readUInt32LE(8);
      if (end > MAX_FRAME_BYTES) throw protocolError(`a frame of ${end} bytes; the limit is ${MAX_FRAME_BYTES}`);
      if (end > input.length) {
        this.#neededBytes = end;
        break;
      }
      const body: unknown = JSON.parse(input.toString('utf8', HEAD_BYTES, binaryAt));
      frames.push({ id: input.readUInt32LE(0), body, binary: input.subarray(binaryAt, end) });
      input = input.subarray(end);
    }
    this.#chunks = input.length > 0 ? [input] : [];
    this.#byteLength = input.length;
    return frames;
  }
}
