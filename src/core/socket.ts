import { once } from 'node:events';
import { connect, type Server, type Socket } from 'node:net';
import type { Address } from './address.js';
import { Condition } from './async.js';
import type { Deadline } from './deadline.js';
import { FarlaneError, ignore, messageOf } from './errors.js';
import { socketOptions } from './listener.js';
import { errnoName, systemError } from './system-error.js';

const hintsByErrno: Record<string, string> = {
  ECONNREFUSED: "Check that the peer runs. Farlane listens on loopback unless it is given `listen: ':PORT'`.",
  ENOTFOUND: 'Check the spelling of the host name.',
};

export function socketError(error: Error): FarlaneError {
  const errno = errnoName(error) ?? '';
  if (errno === 'EMFILE' || errno === 'ENFILE') return systemError('cannot open a socket', error);
  // A host with several addresses fails with one error for each, and no message.
  const message = error instanceof AggregateError ? error.errors.map(messageOf).join(', ') : error.message;
  return new FarlaneError('PEER_UNREACHABLE', message, { cause: error, hint: hintsByErrno[errno] });
}

export function closedByPeer(): FarlaneError {
  return new FarlaneError('PEER_UNREACHABLE', 'the connection was closed by its other end');
}

/** Whether the host answered that nothing listens on the port. */
export const isRefusedDial = (error: unknown): boolean =>
  error instanceof FarlaneError && errnoName(error.cause ?? {}) === 'ECONNREFUSED';

export function beginDial({ host, port }: Address): Socket {
  return connect({ host: host || 'localhost', port, autoSelectFamily: true, ...socketOptions });
}

/** Resolves once the socket is connected. */
export async function dial(address: Address, deadline: Deadline): Promise<Socket> {
  deadline.throwIfExpired();
  const socket = beginDial(address).on('error', ignore);
  try {
    await deadline.race(once(socket, 'connect').catch((error: unknown) => Promise.reject(socketError(error as Error))));
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

export const remoteHostOf = (socket: Socket): string =>
  (socket.remoteAddress ?? 'unknown').replace(/^::ffff:(?=\d+\.)/, '');

/** For native code, which must copy it. Node has no public way to it. */
export const descriptorOf = (socket: Socket | Server): number =>
  (socket as unknown as { _handle: { fd: number } })._handle.fd;

/** Takes exactly that many bytes from a socket that nothing else reads, and leaves it paused. */
export async function take(socket: Socket, byteLength: number, deadline: Deadline): Promise<Buffer> {
  const change = new Condition();
  const announce = (): void => change.announce();
  socket.on('readable', announce).on('end', announce).on('close', announce);
  try {
    for (;;) {
      const bytes = socket.read(byteLength) as Buffer | null;
      if (bytes?.length === byteLength) return bytes;
      if (socket.errored) throw socketError(socket.errored);
      if (bytes || socket.destroyed || socket.readableEnded) throw closedByPeer();
      await deadline.race(change.next());
    }
  } finally {
    socket.off('readable', announce).off('end', announce).off('close', announce);
    // Node goes on treating it as read by `readable` until the next tick, and would ignore a `resume`.
    await new Promise((resolve) => process.nextTick(resolve));
    socket.pause();
  }
}

/** Like `take`, but the bytes stay for the next reader. */
export async function peek(socket: Socket, byteLength: number, deadline: Deadline): Promise<Buffer> {
  const bytes = await take(socket, byteLength, deadline);
  socket.unshift(bytes);
  return bytes;
}
