// Protocol version 2, written from docs/wire-format.md. It shares no code with the engine, so a change there shows.
import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { connect, type Socket } from 'node:net';
import { waitUntil } from '../../../support/waiting.js';

export const MAGIC = Buffer.from('FARLANE\n');
export const Kind = { handshake: 1, acknowledge: 2, request: 3, reply: 4, notification: 5, credit: 6 } as const;

export function frameHead(kind: number, bodyBytes: number): Buffer {
  const head = Buffer.alloc(5, kind);
  head.writeUInt32LE(bodyBytes);
  return head;
}

export const frame = (kind: number, body: Buffer): Buffer => Buffer.concat([frameHead(kind, body.length), body]);
export const jsonFrame = (kind: number, value: unknown): Buffer => frame(kind, Buffer.from(JSON.stringify(value)));
export const count = (value: number | bigint): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);

export type Ranges = readonly (readonly (number | bigint)[])[];

export function dataRequest(kind: string, exposureId: number, ranges: Ranges, rangeCount = ranges.length): Buffer {
  const parts = [Buffer.from(kind), count(rangeCount).subarray(0, 4), count(exposureId), ...ranges.flat().map(count)];
  return Buffer.concat(parts, Math.ceil((16 + 16 * ranges.length) / 64) * 64);
}

export const dataReply = (status: string): Buffer => Buffer.concat([Buffer.from(status)], 64);

export const sign = (key: Buffer | string, label: string, facts: unknown[]): Buffer =>
  createHmac('sha256', key)
    .update(JSON.stringify([label, ...facts]))
    .digest();

/** The fields of any handshake step that tests look at. */
export interface Step {
  versions: number[];
  version: number;
  nonce: string;
  engineId: string;
  sessionId?: string;
  knowsSession: boolean;
  proof?: string;
  purpose?: string;
  refusal?: { code: string; message: string };
}

export class HungUp extends Error {}

/** A socket that is read on demand. */
export class Wire {
  /** The body of each frame that has been read. */
  readonly transcript: string[] = [];
  #chunks: Buffer[] = [];
  #unreadBytes = 0;
  #wake = () => {};
  #sentMagic = false;
  #sawMagic = false;

  constructor(readonly socket: Socket) {
    socket.setNoDelay();
    // A reset is one of the ways in which a connection is lost.
    socket.on('error', () => {});
    socket.on('close', () => this.#wake());
    socket.on('data', (chunk: Buffer) => {
      this.#chunks.push(chunk);
      this.#unreadBytes += chunk.length;
      this.#wake();
    });
  }

  static dial(address: string): Wire {
    const [host, port] = address.split(':');
    assert.equal(host, '127.0.0.1');
    return new Wire(connect(Number(port), host));
  }

  get unreadBytes(): number {
    return this.#unreadBytes;
  }

  /** Resolves once the kernel has the bytes, or the connection is lost. */
  write(...parts: Buffer[]): Promise<void> {
    return new Promise((resolve) => this.socket.write(Buffer.concat(parts), () => resolve()));
  }

  sendStep(step: unknown): Promise<void> {
    const opening = this.#sentMagic ? [] : [MAGIC];
    this.#sentMagic = true;
    return this.write(...opening, jsonFrame(Kind.handshake, step));
  }

  async take(byteLength: number): Promise<Buffer> {
    while (this.#unreadBytes < byteLength) {
      if (this.socket.closed) throw new HungUp('the engine closed the connection');
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    const all = this.#chunks.length === 1 ? this.#chunks[0]! : Buffer.concat(this.#chunks);
    this.#chunks = [all.subarray(byteLength)];
    this.#unreadBytes -= byteLength;
    return all.subarray(0, byteLength);
  }

  async takeFrame(): Promise<{ kind: number; body: Buffer }> {
    if (!this.#sawMagic) assert.deepEqual(await this.take(MAGIC.length), MAGIC);
    this.#sawMagic = true;
    const head = await this.take(5);
    return { kind: head[4]!, body: await this.take(head.readUInt32LE()) };
  }

  /** Passes over acknowledgements, whose timing varies. */
  async takeJson<Value>(expectedKind: number): Promise<Value> {
    const { kind, body } = await this.takeFrame();
    if (kind === Kind.acknowledge) return this.takeJson(expectedKind);
    assert.equal(kind, expectedKind);
    this.transcript.push(body.toString());
    return JSON.parse(body.toString()) as Value;
  }

  takeStep(): Promise<Step> {
    return this.takeJson(Kind.handshake);
  }

  lost(what = 'this peer'): Promise<void> {
    this.socket.resume();
    return waitUntil(`the engine closes the connection of ${what}`, () => this.socket.closed);
  }

  close(): void {
    this.socket.destroy();
  }
}
