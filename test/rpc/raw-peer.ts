// A peer that speaks baidu_std by hand, with a library's protobuf, so that it shares no code with what it tests.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import type { TestContext } from 'node:test';
import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { waitUntil } from '../support/waiting.js';

type Value = number | bigint | string | Uint8Array | undefined;

const EMPTY = Buffer.alloc(0);

/** Field numbers and values, in order. */
export function proto(...fields: [number, Value][]): Buffer {
  const writer = new BinaryWriter();
  for (const [field, value] of fields) {
    if (typeof value === 'number' || typeof value === 'bigint') writer.tag(field, WireType.Varint).int64(value);
    else if (value !== undefined) writer.tag(field, WireType.LengthDelimited).bytes(Buffer.from(value));
  }
  return Buffer.from(writer.finish());
}

/** The last value of each field. */
export function fieldsOf(bytes: bigint | Buffer | undefined): Record<number, bigint | Buffer | undefined> {
  const fields: Record<number, bigint | Buffer> = {};
  for (const reader = new BinaryReader((bytes as Buffer | undefined) ?? EMPTY); reader.pos < reader.len;) {
    const [field, type] = reader.tag();
    fields[field] = type === WireType.Varint ? BigInt(reader.int64()) : Buffer.from(reader.bytes());
  }
  return fields;
}

export function header(magic: string, bodyBytes: number, metaBytes: number): Buffer {
  const bytes = Buffer.alloc(12, magic);
  bytes.writeUInt32BE(bodyBytes, 4);
  bytes.writeUInt32BE(metaBytes, 8);
  return bytes;
}

export function frame(meta: Buffer, payload: Uint8Array = EMPTY, magic = 'PRPC'): Buffer {
  return Buffer.concat([header(magic, meta.length + payload.length, meta.length), meta, payload]);
}

export const HELLO_BYTES = proto([1, 'hello world']);

export function echoCall(id: number | bigint, payload: Uint8Array = HELLO_BYTES, ...more: [number, Value][]): Buffer {
  return frame(proto([1, proto([1, 'example.EchoService'], [2, 'Echo'])], [4, id], ...more), payload);
}

export function replyTo(call: Frame, payload: Uint8Array = HELLO_BYTES, ...more: [number, Value][]): Buffer {
  return frame(proto([2, EMPTY], [4, call.meta[4]], ...more), payload);
}

export const refusalOf = (call: Frame, status: number) => frame(proto([2, proto([1, status])], [4, call.meta[4]]));

export function parseFrame(bytes: Buffer) {
  const metaEnd = 12 + bytes.readUInt32BE(8);
  const [magic, meta] = [bytes.toString('latin1', 0, 4), fieldsOf(bytes.subarray(12, metaEnd))];
  const status = magic === 'PRPC' ? Number(fieldsOf(meta[2])[1] ?? 0) : 0;
  return { bytes, magic, meta, status, payload: bytes.subarray(metaEnd) };
}

export type Frame = ReturnType<typeof parseFrame>;

export class RawPeer {
  readonly frames: Frame[] = [];
  onFrame = (frame: Frame): unknown => this.frames.push(frame);

  constructor(readonly socket: Socket) {
    let pending: Buffer = EMPTY;
    socket.setNoDelay().on('error', () => {});
    socket.on('data', (chunk: Buffer) => {
      pending = Buffer.concat([pending, chunk]);
      for (let end; pending.length >= 12 && pending.length >= (end = 12 + pending.readUInt32BE(4));) {
        const bytes = pending.subarray(0, end);
        pending = pending.subarray(end);
        this.onFrame(parseFrame(bytes));
      }
    });
  }

  static async connect(t: TestContext, address: string): Promise<RawPeer> {
    const socket = connect(Number(address.split(':')[1]), '127.0.0.1');
    t.after(() => socket.destroy());
    await once(socket, 'connect');
    return new RawPeer(socket);
  }

  async next(): Promise<Frame> {
    await waitUntil('a frame arrives', () => this.frames.length > 0);
    return this.frames.shift()!;
  }

  ask(bytes: Buffer): Promise<Frame> {
    this.socket.write(bytes);
    return this.next();
  }

  /** In two writes, with a turn of the event loop for the first to be read. */
  async writeSplit(bytes: Buffer, at: number): Promise<void> {
    this.socket.write(bytes.subarray(0, at));
    await new Promise((resolve) => setImmediate(() => setImmediate(resolve)));
    this.socket.write(bytes.subarray(at));
  }

  closed(): Promise<void> {
    return waitUntil('the connection is closed', () => this.socket.destroyed);
  }
}

/** Without `onFrame`, each connection's frames wait for its `next`. */
export async function rawServer(t: TestContext, onFrame?: (frame: Frame, peer: RawPeer) => unknown) {
  const peers: RawPeer[] = [];
  const listener = createServer((socket) => {
    const peer = new RawPeer(socket);
    if (onFrame) peer.onFrame = (frame) => onFrame(frame, peer);
    peers.push(peer);
  }).listen(0, '127.0.0.1');
  t.after(() => {
    listener.close();
    for (const { socket } of peers) socket.destroy();
  });
  await once(listener, 'listening');
  const peer = async (index = 0) => {
    await waitUntil('a client connects', () => peers.length > index);
    return peers[index]!;
  };
  return { address: `127.0.0.1:${(listener.address() as AddressInfo).port}`, peers, peer };
}
