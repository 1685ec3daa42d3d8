import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { chmod, lstat, unlink } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { dirname } from 'node:path';
import { errnoName, FarlaneError, ignore, systemError } from '../core/index.js';

/** Of `sockaddr_un`. Node cuts a longer path short without a word. */
const MAX_PATH_BYTES = 107;

async function tryListening(server: Server, options: object): Promise<void> {
  await once(server.listen({ ...options, backlog: 4096 }), 'listening');
  server.on('error', ignore);
}

/** Whether it is a socket that nothing listens on, as a killed agent leaves behind. */
async function isAbandoned(path: string): Promise<boolean> {
  if (!(await lstat(path)).isSocket()) {
    throw new FarlaneError('INVALID_ARGUMENT', `cannot listen on ${path}: a file that is no socket is there`);
  }
  const socket = connect(path);
  const refusal = await once(socket, 'connect').then(ignore, (error: unknown) => errnoName(error));
  socket.destroy();
  return refusal === 'ECONNREFUSED';
}

/** On a path, or on a socket that the parent process has bound. */
export async function listenLocally(place: string | number, onConnection: (socket: Socket) => void): Promise<Server> {
  const server = createServer({ allowHalfOpen: true }, onConnection);
  try {
    if (typeof place === 'number') await tryListening(server, { fd: place });
    else await listenOnPath(server, place);
    return server;
  } catch (error) {
    server.close();
    if (error instanceof FarlaneError) throw error;
    throw systemError(`cannot listen on ${typeof place === 'number' ? `descriptor ${place}` : place}`, error);
  }
}

async function listenOnPath(server: Server, path: string): Promise<void> {
  if (Buffer.byteLength(path) > MAX_PATH_BYTES) {
    throw new FarlaneError(
      'INVALID_ARGUMENT',
      `cannot listen on ${path}: a socket's path has at most ${MAX_PATH_BYTES} bytes`,
    );
  }
  // Node reports this as a lack of permission.
  if (!existsSync(dirname(path))) {
    throw new FarlaneError('INVALID_ARGUMENT', `cannot listen on ${path}: there is no folder ${dirname(path)}`);
  }
  try {
    await tryListening(server, { path });
  } catch (error) {
    if (errnoName(error) !== 'EADDRINUSE') throw error;
    if (!(await isAbandoned(path))) {
      throw new FarlaneError('ADDRESS_IN_USE', `another process listens on ${path}`, {
        hint: 'Use that agent, or give another --socket.',
      });
    }
    await unlink(path);
    await tryListening(server, { path });
  }
  await chmod(path, 0o600);
}
