import type { Socket } from 'node:net';
import { isSafeNumber, parse } from 'lossless-json';
import { FarlaneError, MAGIC, protocolError, take, type Deadline } from '../../core/index.js';

const LENGTH_BYTES = 8;
const LENGTH_HINT = 'Set MC_HANDSHAKE_MAX_LENGTH to the same, higher value on both sides.';

export const CallType = { connection: 0, metadata: 1, notify: 2, probe: 3 } as const;

/** A request on Mooncake's handshake port, or its reply. */
export interface CallFrame {
  type: number;
  body: unknown;
}

/** Addresses above 2^53 come as bigints. */
export function parseJson(json: string, what: string): unknown {
  const exactly = (digits: string): number | bigint =>
    /^\d{1,20}$/.test(digits) && !isSafeNumber(digits) ? BigInt(digits) : Number(digits);
  try {
    return /\d{16}/.test(json) ? parse(json, null, exactly) : JSON.parse(json);
  } catch {
    throw protocolError(`a ${what} that is not JSON`);
  }
}

export function encodeCall({ type, body }: CallFrame, maxBytes: number): Buffer {
  const payload = Buffer.from(`${String.fromCharCode(type)}${JSON.stringify(body)}\n`);
  if (payload.length > maxBytes) {
    const message = `a message to Mooncake takes at most ${maxBytes} bytes as JSON, and this one takes ${payload.length}`;
    throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: LENGTH_HINT });
  }
  const length = Buffer.alloc(LENGTH_BYTES);
  length.writeBigUInt64LE(BigInt(payload.length));
  return Buffer.concat([length, payload]);
}

/** Resolves with nothing, and leaves the bytes unread, if they begin Farlane's own protocol. */
export async function readCall(socket: Socket, maxBytes: number, deadline: Deadline): Promise<CallFrame | undefined> {
  const head = await take(socket, LENGTH_BYTES, deadline);
  if (head.equals(MAGIC)) {
    socket.unshift(head);
    return undefined;
  }
  const length = head.readBigUInt64LE();
  if (length === 0n || length >= 2n ** 32n) throw protocolError("bytes that are neither Farlane's nor Mooncake's");
  if (length > maxBytes) {
    const message = `the peer sent a message of ${length} bytes; the limit is ${maxBytes}`;
    throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: LENGTH_HINT });
  }
  const payload = await take(socket, Number(length), deadline);
  const type = payload[0]!;
  if (type > CallType.probe) throw protocolError('a message with no type, as only a Mooncake before 0.3.11 sends');
  return { type, body: parseJson(payload.toString('utf8', 1), 'message') };
}

/** One request and its reply, which use up the connection. Resolves with nothing if a plain Farlane engine answers. */
export async function exchange(
  socket: Socket,
  request: Buffer,
  maxBytes: number,
  deadline: Deadline,
): Promise<CallFrame | undefined> {
  try {
    socket.write(request);
    const reply = await readCall(socket, maxBytes, deadline);
    if (reply && reply.type !== request[LENGTH_BYTES]) throw protocolError('a reply of another type than the request');
    return reply;
  } finally {
    // Mooncake serves one connection at a time, and waits for us to close.
    socket.destroy();
  }
}
