import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { connect, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { waitUntil } from '../support/waiting.js';

export interface Reply {
  readonly [field: string]: unknown;
  readonly error?: { code: string; message: string; hint?: string };
}

export async function socketFolder(): Promise<AsyncDisposable & { folder: string; path: string }> {
  const folder = await mkdtemp(join(tmpdir(), 'farlane-'));
  return { folder, path: join(folder, 'agent.sock'), [Symbol.asyncDispose]: () => rm(folder, { recursive: true }) };
}

export function frame(id: number, json: string, binary = Buffer.alloc(0)): Buffer {
  const head = Uint32Array.of(id, Buffer.byteLength(json), binary.length);
  return Buffer.concat([Buffer.from(head.buffer), Buffer.from(json), binary]);
}

/** Written from docs/agent.md, with none of the agent's code. Node cannot pass descriptors, so it shares no memory. */
export class Client implements Disposable {
  readonly socket: Socket;
  readonly replies = new Map<number, Reply>();
  #input = Buffer.alloc(0);
  #lastId = 0;
  #skipsByte = false;

  constructor(path: string) {
    this.socket = connect({ path, allowHalfOpen: true }).on('data', (chunk: Buffer) => this.#receive(chunk));
  }

  /** For a hello that will be accepted. */
  async begin(engine: object = {}): Promise<Reply> {
    this.#skipsByte = true;
    return this.ask({ op: 'hello', version: 1, engine });
  }

  ask(body: unknown, binary?: Buffer<ArrayBuffer>): Promise<Reply> {
    this.socket.write(frame(++this.#lastId, JSON.stringify(body), binary));
    return this.reply(this.#lastId);
  }

  async reply(id: number): Promise<Reply> {
    await waitUntil(`the reply to request ${id} has come`, () => this.replies.has(id));
    return this.replies.get(id)!;
  }

  async ended(): Promise<void> {
    if (!this.socket.readableEnded) await once(this.socket, 'end');
  }

  [Symbol.dispose](): void {
    this.socket.destroy();
  }

  #receive(chunk: Buffer): void {
    this.#input = Buffer.concat([this.#input, chunk.subarray(Number(this.#skipsByte))]);
    this.#skipsByte = false;
    while (this.#input.length >= 12) {
      const jsonEnd = 12 + this.#input.readUInt32LE(4);
      const end = jsonEnd + this.#input.readUInt32LE(8);
      if (this.#input.length < end) return;
      this.replies.set(this.#input.readUInt32LE(0), JSON.parse(this.#input.toString('utf8', 12, jsonEnd)) as Reply);
      this.#input = this.#input.subarray(end);
    }
  }
}
