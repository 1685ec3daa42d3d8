import { once } from 'node:events';
import { existsSync, lstatSync, rmSync } from 'node:fs';
import { chmod } from 'node:fs/promises';
import { connect, type Server } from 'node:net';
import { dirname } from 'node:path';
import { FarlaneError, ignore, printable } from './errors.js';
import { errnoName, systemError } from './system-error.js';

/** Of `sockaddr_un`. Node cuts a longer path short without a word. */
export const MAX_SOCKET_PATH_BYTES = 107;

export interface SocketFileOptions {
  /** The file's permissions. Without it they follow the umask. */
  mode?: number;
  /** What to do about a live server on that path. */
  hintIfInUse: string;
}

const refusal = (path: string, why: string): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', `cannot listen on ${printable(path)}: ${why}`);

/** Removes a socket that nothing listens on, as a killed process leaves behind. It throws for anything else. */
async function removeAbandoned(path: string, hintIfInUse: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw refusal(path, 'a file that is no socket is there');
  const socket = connect(path);
  const errno = await once(socket, 'connect').then(ignore, (error: unknown) => errnoName(error));
  socket.destroy();
  if (errno !== 'ECONNREFUSED' && errno !== 'ENOENT') {
    const who = errno === 'EACCES' ? 'another user has a socket at' : 'another process listens on';
    throw new FarlaneError('ADDRESS_IN_USE', `${who} ${printable(path)}`, { hint: hintIfInUse });
  }
  // A server that started at the same time may have put its own socket there meanwhile.
  const now = lstatSync(path, { throwIfNoEntry: false });
  if (now?.ino === found.ino && now.ctimeMs === found.ctimeMs) rmSync(path, { force: true });
}

/** Makes the server listen on a Unix socket. Node removes the file when the server closes. */
export async function listenOnPath(server: Server, path: string, options: SocketFileOptions): Promise<void> {
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES) {
    throw refusal(path, `a socket's path has at most ${MAX_SOCKET_PATH_BYTES} bytes`);
  }
  // Node reports this as a lack of permission.
  if (!existsSync(dirname(path))) throw refusal(path, `there is no folder ${printable(dirname(path))}`);
  try {
    for (let triesLeft = 2; !server.listening; triesLeft--) {
      await once(server.listen({ path, backlog: 4096 }), 'listening').catch((error: unknown) => {
        if (errnoName(error) !== 'EADDRINUSE' || triesLeft === 0) throw error;
        return removeAbandoned(path, options.hintIfInUse);
      });
    }
    server.on('error', ignore);
    if (options.mode !== undefined) await chmod(path, options.mode);
  } catch (error) {
    server.close();
    const context = `cannot listen on ${printable(path)}`;
    if (errnoName(error) !== 'EACCES' && errnoName(error) !== 'EPERM') throw systemError(context, error);
    throw new FarlaneError('ACCESS_DENIED', `${context}: this user may not make or replace a file there`, {
      cause: error,
    });
  }
}
