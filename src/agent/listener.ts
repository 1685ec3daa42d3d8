import { once } from 'node:events';
import { createServer, type Server, type Socket } from 'node:net';
import { ignore, listenOnPath, systemError } from '../core/index.js';

/** On a path, or on a socket that the parent process has bound. */
export async function listenLocally(place: string | number, onConnection: (socket: Socket) => void): Promise<Server> {
  const server = createServer({ allowHalfOpen: true }, onConnection);
  if (typeof place === 'string') {
    await listenOnPath(server, place, { mode: 0o600, hintIfInUse: 'Use that agent, or give another --socket.' });
    return server;
  }
  try {
    await once(server.listen({ fd: place, backlog: 4096 }), 'listening');
    return server.on('error', ignore);
  } catch (error) {
    server.close();
    throw systemError(`cannot listen on descriptor ${place}`, error);
  }
}
