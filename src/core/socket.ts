import { once } from 'node:events';
import { connect, type Server, type Socket } from 'node:net';
import type { Address } from './address.js';
import type { Deadline } from './deadline.js';
import { FarlaneError, ignore, messageOf } from './errors.js';
import { socketOptions } from './listener.js';
import { errnoName, systemError } from './system-error.js';

const hintsByErrno: Record<string, string> = {
  ECONNREFUSED: "Check that the peer runs. An engine listens on loopback unless it is given `listen: ':PORT'`.",
  ENOTFOUND: 'Check the spelling of the host name.',
};

export function socketError(error: Error): FarlaneError {
  const errno = errnoName(error) ?? '';
  if (errno === 'EMFILE' || errno === 'ENFILE') return systemError('cannot open a socket', error);
  // A host with several addresses fails with one error for each, and no message.
  const message = error instanceof AggregateError ? error.errors.map(messageOf).join(', ') : error.message;
  return new FarlaneError('PEER_UNREACHABLE', message, { cause: error, hint: hintsByErrno[errno] });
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
