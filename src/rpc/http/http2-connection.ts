import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import {
  Http2ServerRequest,
  Http2ServerResponse,
  performServerHandshake,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { allowBriefly, Condition, Deadline, FarlaneError, ignore } from '../../core/index.js';
import { GrpcExchange, type GrpcHost } from '../grpc/exchange.js';
import { formatOf } from '../grpc/protocols.js';
import { httpLimits } from '../limits.js';
import { peerAddressOf } from '../server/acceptor.js';
import { Http2Carrier, type ExchangeOwner, type Served } from './carrier.js';
import { Exchange } from './exchange.js';
import type { Pages } from './pages.js';
import { Room } from './room.js';

/** It holds no memory, since the windows of the streams bound that. It only has to be too large to matter. */
const CONNECTION_WINDOW_BYTES = 2 ** 30;
/** A client gets this long to take the last statuses, and to close its side. Closing ours first could cost it a reply. */
const PARTING_MS = 500;
/**
 * Node's HTTP/2 lets a client reset 1,000 streams, and 33 more each second. Then it fails all the calls of the connection,
 * unless that has been told to go away. The margin is for resets that cross a reply, of which we hear nothing.
 */
const RESETS = { count: 400, perMs: 0.03 };

const sessionOptions = {
  settings: { maxConcurrentStreams: httpLimits.streams, initialWindowSize: httpLimits.streamWindowBytes },
  // In megabytes. Past Node's own limit it would refuse calls, where `Room` makes them wait.
  maxSessionMemory: 2 ** 20,
  // So many headers fill the 64 KiB that Node takes, since each counts for 32 bytes more than it has.
  maxHeaderListPairs: 2048,
};

/** HTTP/2 on a server's port: gRPC, and all that HTTP/1 serves. */
export class Http2Connection implements ExchangeOwner {
  readonly peerAddress: string;
  readonly room = new Room();
  readonly #socket: Socket;
  readonly #session: ServerHttp2Session;
  readonly #host: GrpcHost;
  readonly #pages: Pages;
  readonly #exchanges = new Map<ServerHttp2Stream, Served>();
  readonly #change = new Condition();
  #isCut = false;
  #recentResets = { count: 0, atMs: 0 };

  constructor(socket: Socket, host: GrpcHost, pages: Pages) {
    this.peerAddress = peerAddressOf(socket);
    this.#socket = socket;
    this.#host = host;
    this.#pages = pages;
    const session = (this.#session = performServerHandshake(socket, sessionOptions));
    const timer = setTimeout(() => session.destroy(), httpLimits.headMs).unref();
    session.on('error', ignore).once('remoteSettings', () => clearTimeout(timer));
    session.on('stream', (stream, headers, _, rawHeaders?: string[]) => this.#take(stream, headers, rawHeaders!));
    session.setLocalWindowSize(CONNECTION_WINDOW_BYTES);
    socket.prependListener('close', () => {
      clearTimeout(timer);
      this.#isCut ||= this.#isSending((exchange) => exchange.isReplying);
      this.#change.announce();
    });
  }

  get streamCount(): number {
    return this.#exchanges.size;
  }

  /** A slow stream holds up no other, so it has no time limit. */
  allow(): void {}

  /** The client takes its next calls elsewhere, and knows which of those on their way have not run. */
  sayGoAway(): void {
    this.#session.close();
  }

  /** A client that resets many streams moves to a new connection, while its running calls finish on this one. */
  noteReset(): void {
    const [earlier, atMs] = [this.#recentResets, performance.now()];
    const count = Math.max(0, earlier.count - (atMs - earlier.atMs) * RESETS.perMs) + 1;
    this.#recentResets = { count, atMs };
    if (count > RESETS.count) this.sayGoAway();
  }

  /** Lets finished replies go out, until the deadline. Resolves with an error if they did not. */
  async close(reason: FarlaneError, deadline: Deadline, isInHurry: boolean): Promise<FarlaneError | undefined> {
    const isReplying = (): boolean => !this.#socket.destroyed && this.#isSending((exchange) => exchange.isReplying);
    // A watch of the health sends its last status in the promise jobs that follow the stop.
    await nextTurn();
    for (const exchange of this.#exchanges.values()) exchange.stop?.(reason);
    this.#session.close();
    while (isReplying() && (await deadline.allow(this.#change.next())));
    const parting = deadline.expired && !isInHurry ? new Deadline('closing') : deadline;
    await allowBriefly(this.#closed(), PARTING_MS, parting);
    const isLate = isReplying();
    for (const exchange of this.#exchanges.values()) exchange.abandon(reason);
    this.#session.destroy();
    const loss = `${this.peerAddress} did not get all of its replies`;
    if (isLate) return new FarlaneError('TIMEOUT', `${loss}: the time for closing ran out`);
    return this.#isCut ? new FarlaneError('PEER_UNREACHABLE', `${loss}: its connection has closed`) : undefined;
  }

  async #closed(): Promise<void> {
    while (!this.#socket.destroyed) await this.#change.next();
  }

  /** A stream stays open after its response for as long as its client goes on sending. */
  #isSending(counts: (exchange: Served) => boolean): boolean {
    return [...this.#exchanges].some(
      ([stream, exchange]) => counts(exchange) && !stream.destroyed && !stream.state.localClose,
    );
  }

  #take(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, rawHeaders: string[]): void {
    const carrier = new Http2Carrier(stream, headers);
    const format = formatOf(String(headers[':method']), carrier.url, headers);
    const exchange = format
      ? new GrpcExchange(this.#host, this, carrier, format)
      : this.#plain(stream, headers, rawHeaders);
    this.#exchanges.set(stream, exchange);
    // Node emits it, before the end of the body, for any stream that closes while the response is unfinished.
    stream.on('aborted', () => {
      const why = this.#session.destroyed ? 'is gone: its connection has closed' : 'has cancelled';
      exchange.abandon(new FarlaneError('CLOSED', `the caller ${why}`));
      this.noteReset();
    });
    stream.on('error', ignore).on('close', () => {
      this.#exchanges.delete(stream);
      this.#change.announce();
    });
    void exchange.serve(this.#pages);
  }

  /** Node makes these two to stand in for those of HTTP/1. */
  #plain(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, rawHeaders: string[]): Served {
    const request = new Http2ServerRequest(stream, headers, {}, rawHeaders).on('error', ignore);
    const response = new Http2ServerResponse(stream);
    // A stream that is reset stays until its body has been read.
    stream.on('aborted', () => request.resume());
    return new Exchange(this.#host, this, request as unknown as IncomingMessage, response as unknown as ServerResponse);
  }
}
