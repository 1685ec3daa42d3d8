import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import {
  dial,
  errnoName,
  FarlaneError,
  formatAddress,
  ignore,
  isLoopbackHost,
  messageOf,
  printable,
  remoteHostOf,
  socketError,
  take,
  type Deadline,
} from '../../core/index.js';
import { mayHaveRdma } from '../../rdma/index.js';
import { noRdmaOverUnix } from '../address.js';
import type { Pipe } from '../connection/pipe.js';
import { SocketPipe } from '../connection/socket-pipe.js';
import { RpcError, Status } from '../errors.js';
import type { ServerEntry } from './naming.js';
import type { ClientSettings } from './options.js';

function unixError(path: string, cause: Error): FarlaneError {
  switch (errnoName(cause)) {
    case 'ENOENT':
      return new FarlaneError('PEER_UNREACHABLE', `there is no socket at ${printable(path)}`, { cause });
    case 'ECONNREFUSED':
      return new FarlaneError('PEER_UNREACHABLE', `no server listens on the file ${printable(path)}`, { cause });
    case 'EACCES':
      return new FarlaneError('ACCESS_DENIED', `this user may not connect to ${printable(path)}`, {
        cause,
        hint: "That takes the right to write to the socket, which the server's `socketMode` gives, and to enter its folders.",
      });
    default:
      return socketError(cause);
  }
}

async function dialUnix(path: string, deadline: Deadline): Promise<Socket> {
  deadline.throwIfExpired();
  const socket = connect({ path }).on('error', ignore);
  try {
    await deadline.race(
      once(socket, 'connect').catch((error: unknown) => Promise.reject(unixError(path, error as Error))),
    );
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

const hostOf = ({ address, hostName }: ServerEntry): string =>
  hostName ?? (('host' in address && address.host) || 'localhost');

export async function openSocket(server: ServerEntry, { tls }: ClientSettings, deadline: Deadline): Promise<Socket> {
  const { address } = server;
  const plain = await ('path' in address ? dialUnix(address.path, deadline) : dial(address, deadline));
  if (!tls) return plain;
  const host = hostOf(server);
  try {
    const socket = connectTls({ host, servername: isIP(host) ? undefined : host, ...tls, socket: plain }).on(
      'error',
      ignore,
    );
    await deadline.race(once(socket, 'secureConnect'));
    return socket;
  } catch (error) {
    plain.destroy();
    deadline.throwIfExpired();
    throw new RpcError(Status.tlsFailed, `TLS failed: ${printable(messageOf(error).trim())}`, {
      cause: error,
      hint: "Check that the server uses TLS, and that `tls.ca` and the server's name match its certificate.",
    });
  }
}

export async function openPipe(server: ServerEntry, settings: ClientSettings, deadline: Deadline): Promise<Pipe> {
  const open = (): Promise<Socket> => openSocket(server, settings, deadline);
  if ('path' in server.address) {
    if (settings.rdma === 'required') throw noRdmaOverUnix();
    return new SocketPipe(await open(), settings.tls ? 'tls' : 'unix');
  }
  if (settings.rdma === 'off') return new SocketPipe(await open(), settings.tls ? 'tls' : 'tcp');
  if (settings.rdma === 'auto' && !mayHaveRdma())
    return new SocketPipe(await open(), 'tcp', 'this host has no RDMA device');
  const { dialRdma } = await import('../rdma/connecting.js');
  return dialRdma(formatAddress(server.address), open, settings, deadline);
}

/** A server on loopback answers only to loopback's names, whichever name led us there. */
export function hostHeaderOf(server: ServerEntry, socket: Socket): string {
  const name = isLoopbackHost(remoteHostOf(socket)) ? 'localhost' : hostOf(server);
  return isIP(name) === 6 ? `[${name}]` : encodeURI(name);
}

/** Rejects unless the server answers a GET with 200. */
export async function checkHealth(
  server: ServerEntry,
  path: string,
  settings: ClientSettings,
  deadline: Deadline,
): Promise<void> {
  const socket = await openSocket(server, settings, deadline);
  try {
    socket.write(`GET ${path} HTTP/1.0\r\nHost: ${hostHeaderOf(server, socket)}\r\n\r\n`);
    const line = (await take(socket, 'HTTP/1.1 200'.length, deadline)).toString('latin1');
    if (!line.endsWith(' 200'))
      throw new FarlaneError('PEER_UNREACHABLE', `it answers ${path} with ${printable(line)}`);
  } finally {
    socket.destroy();
  }
}
