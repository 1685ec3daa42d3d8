// Mooncake's bytes, written apart from the source so that the two check each other.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import type { Engine } from 'farlane';

export const ACCEPTED = Buffer.from('000000005654434d', 'hex');
export const REFUSED = Buffer.from('010000005654434d', 'hex');
export const Opcode = { read1: 0x00, write1: 0x01, read2: 0x80, write2: 0x81 };

export const capture = (name: string): Buffer =>
  readFileSync(new URL(`../../../../test/fixtures/mooncake/${name}`, import.meta.url));

export function header(opcode: number, address: bigint, length: number | bigint): Buffer {
  const bytes = Buffer.alloc(24);
  bytes.writeBigUInt64LE(BigInt(length));
  bytes.writeBigUInt64LE(address, 8);
  bytes[16] = opcode;
  return bytes;
}

export function callFrame(type: number | undefined, json: string): Buffer {
  const payload = Buffer.concat([Buffer.from(type === undefined ? [] : [type]), Buffer.from(json)]);
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(payload.length));
  return Buffer.concat([length, payload]);
}

export const portOf = (engine: Engine): number => Number(engine.address.split(':').at(-1));

export async function open(port: number): Promise<Socket> {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true, allowHalfOpen: true });
  await once(socket, 'connect');
  return socket.on('error', () => {});
}

/** All that comes until the other side closes or resets. */
export function readToEnd(socket: Socket): Promise<Buffer> {
  const chunks: Buffer[] = [];
  socket.on('data', (chunk: Buffer) => chunks.push(chunk)).on('end', () => socket.destroy());
  return new Promise((resolve) => socket.on('close', () => resolve(Buffer.concat(chunks))).resume());
}

/** Sends the parts one after another, and closes its half. */
export async function talk(port: number, ...parts: Buffer[]): Promise<Buffer> {
  const socket = await open(port);
  const answer = readToEnd(socket);
  for (const part of parts) {
    socket.write(part);
    if (parts.length > 1) await new Promise((resolve) => setTimeout(resolve, 1));
  }
  socket.end();
  return answer;
}

/** The fields that tests look at, of any of Mooncake's JSON values. */
export interface Json {
  name: string;
  buffers: { length: number }[];
  tcp_data_port: number;
  timestamp: string;
  rpc_port: number;
  notify_msg: string;
  reply_msg: string;
}

export const parse = (text: Buffer | string) => JSON.parse(String(text)) as Json;

export async function descriptorOf(engine: Engine) {
  return parse((await talk(portOf(engine), callFrame(1, '{}'))).subarray(9));
}

export const dataPortOf = async (engine: Engine): Promise<number> => (await descriptorOf(engine)).tcp_data_port;
