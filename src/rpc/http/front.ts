import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Condition, FarlaneError, ignore, type Deadline } from '../../core/index.js';
import { BuiltIns } from '../grpc/built-ins.js';
import { GrpcExchange, type GrpcHost } from '../grpc/exchange.js';
import { formatOf } from '../grpc/protocols.js';
import { httpLimits } from '../limits.js';
import { peerAddressOf } from '../server/acceptor.js';
import { Http1Carrier, type ExchangeOwner, type Served } from './carrier.js';
import { Exchange } from './exchange.js';
import { Http2Connection } from './http2-connection.js';
import type { Figures } from './metrics.js';
import { Pages, type HttpHost } from './pages.js';
import { Room } from './room.js';

/**
 * Serves one request at a time, and the next only once the last reply has gone. So a client that sends ahead and never
 * reads makes us hold one reply. Node's own time limits work only for a server that listens, so this has its own.
 */
class Http1Connection implements ExchangeOwner {
  readonly peerAddress: string;
  readonly room = new Room();
  readonly streamCount = 0;
  readonly #socket: Socket;
  readonly #host: GrpcHost;
  readonly #pages: Pages;
  /** The first is being served. */
  readonly #exchanges: Served[] = [];
  readonly #change = new Condition();
  #timer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, host: GrpcHost, pages: Pages) {
    this.peerAddress = peerAddressOf(socket);
    this.#socket = socket;
    this.#host = host;
    this.#pages = pages;
    socket.on('close', () => this.#end('its connection has closed'));
    this.allow(httpLimits.headMs);
  }

  take(request: IncomingMessage, response: ServerResponse): void {
    request.on('error', ignore);
    if (this.#socket.destroyed) return;
    if (this.#exchanges.length > httpLimits.waitingRequests) return this.#end('it sent too many requests ahead');
    const format = formatOf(request.method!, request.url!, request.headers);
    this.#exchanges.push(
      format
        ? new GrpcExchange(this.#host, this, new Http1Carrier(request, response, this.#host.dispatcher), format)
        : new Exchange(this.#host, this, request, response),
    );
    response.on('finish', () => {
      this.#exchanges.shift();
      this.#serveNext();
    });
    if (this.#exchanges.length === 1) this.#serveNext();
  }

  /** Gives the client this long for its next step. With no time, the next step is ours. */
  allow(limitMs: number | undefined): void {
    clearTimeout(this.#timer);
    if (limitMs === undefined || this.#socket.destroyed) return;
    this.#timer = setTimeout(() => this.#end('it was too slow'), limitMs).unref();
  }

  /** Lets a reply that has begun go out, until the deadline. Resolves with an error if it did not. */
  async close(reason: FarlaneError, deadline: Deadline): Promise<FarlaneError | undefined> {
    this.#exchanges[0]?.stop?.(reason);
    // Node holds what is written until the next tick.
    await nextTurn();
    while (this.#exchanges[0]?.isReplying && (await deadline.allow(this.#change.next())));
    const isCut = this.#exchanges[0]?.isReplying;
    this.#end(reason.message);
    if (!isCut) return undefined;
    return new FarlaneError(
      'TIMEOUT',
      `${this.peerAddress} did not get all of its reply: the time for closing ran out`,
    );
  }

  #serveNext(): void {
    // After a reply that closes the connection, no other could be sent.
    const exchange = this.#socket.writable ? this.#exchanges[0] : undefined;
    this.allow(exchange ? undefined : httpLimits.headMs);
    this.#change.announce();
    void exchange?.serve(this.#pages);
  }

  #end(why: string): void {
    clearTimeout(this.#timer);
    this.#socket.destroy();
    this.#exchanges.splice(0)[0]?.abandon(new FarlaneError('CLOSED', `the caller is gone: ${why}`));
    this.#change.announce();
  }
}

/** HTTP/1 and HTTP/2 on a server's port. Node's server of HTTP/1 never listens: it only parses the sockets that it is handed. */
export class HttpFront {
  readonly #host: GrpcHost;
  readonly #pages: Pages;
  // brpc's health check, like ours, may come without a Host header.
  readonly #parser = createServer({ maxHeaderSize: httpLimits.headBytes, requireHostHeader: false });
  readonly #connections = new Map<Socket, Http1Connection>();
  readonly #sessions = new Set<Http2Connection>();

  constructor(host: HttpHost) {
    this.#host = { ...host, builtIns: new BuiltIns(host.settings, host.dispatcher) };
    this.#pages = new Pages(host, () => this.figures());
    const take = (request: IncomingMessage, response: ServerResponse): void =>
      this.#connections.get(request.socket)?.take(request, response);
    // With a listener for the second, a body that will be refused is never asked for.
    this.#parser.on('request', take).on('checkContinue', take).on('checkExpectation', take);
  }

  adopt(socket: Socket, isHttp2: boolean): void {
    if (socket.destroyed) return;
    if (isHttp2) {
      const session = new Http2Connection(socket, this.#host, this.#pages);
      this.#sessions.add(session);
      return void socket.on('close', () => this.#sessions.delete(session));
    }
    this.#connections.set(socket, new Http1Connection(socket, this.#host, this.#pages));
    socket.on('close', () => this.#connections.delete(socket));
    this.#parser.emit('connection', socket);
    socket.resume();
  }

  sayGoAway(): void {
    this.#host.builtIns.noteStop();
    for (const session of this.#sessions) session.sayGoAway();
  }

  close(reason: FarlaneError, deadline: Deadline, isInHurry: boolean): Promise<(FarlaneError | undefined)[]> {
    return Promise.all(this.#all().map((connection) => connection.close(reason, deadline, isInHurry)));
  }

  #all(): (Http1Connection | Http2Connection)[] {
    return [...this.#connections.values(), ...this.#sessions];
  }

  figures(): Figures {
    const { methods, connections } = this.#host.stats();
    const transport = this.#host.settings.tls ? 'https' : 'http';
    const own = this.#all().map(({ peerAddress, streamCount, room }) => ({
      peerAddress,
      transport,
      streams: streamCount,
      ...room.figures,
    }));
    return { methods, connections: [...connections, ...own] };
  }
}
