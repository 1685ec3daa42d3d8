import { createServer, type Server as Listener, type Socket } from 'node:net';
import {
  closeWithin,
  Closing,
  Deadline,
  FarlaneError,
  formatAddress,
  listen,
  listenOnPath,
  reachableAddress,
  report,
  type WaitOptions,
} from '../../core/index.js';
import { formatRpcAddress } from '../address.js';
import { isHurried, Losses } from '../connection/receipts.js';
import type { Pipe } from '../connection/pipe.js';
import type { HttpFront } from '../http/front.js';
import type { HttpHost } from '../http/pages.js';
import type { ServerStats } from '../types.js';
import { Dispatcher } from './dispatcher.js';
import { Acceptor } from './acceptor.js';
import { readServerSettings, type ServerOptions, type ServerSettings } from './options.js';
import { ServerConnection } from './server-connection.js';

/** A client whose end is seen this soon after a stop began is taken to have gone before it. */
const JUST_GONE_MS = 200;

/** Serves baidu_std over TCP, TLS and RDMA, and gRPC and HTTP, on one port. It keeps the process alive until it is closed. */
export class Server implements AsyncDisposable {
  readonly #settings: ServerSettings;
  readonly #dispatcher: Dispatcher;
  readonly #acceptor: Acceptor;
  readonly #connections = new Set<ServerConnection>();
  readonly #losses = new Losses();
  readonly #closing = new Closing();
  readonly #startedAtMs = performance.now();
  #http: HttpFront | undefined;
  #listener: Listener | undefined;
  #address = '';
  #checkHost!: HttpHost['checkHost'];
  #stopBeganAtMs = Infinity;

  private constructor(settings: ServerSettings) {
    this.#settings = settings;
    this.#dispatcher = new Dispatcher(settings);
    const addressNow = (): string => this.#address;
    this.#acceptor = new Acceptor(settings, {
      get address() {
        return addressNow();
      },
      adopt: (pipe, peerAddress) => this.#adopt(pipe, peerAddress),
      adoptHttp: (socket, isHttp2) => this.#adoptHttp(socket, isHttp2),
    });
  }

  static async start(options: ServerOptions): Promise<Server> {
    const settings = readServerSettings(options);
    const server = new Server(settings);
    using deadline = new Deadline('starting the server', options);
    try {
      await server.#acceptor.checkRdma();
      server.#listener = await server.#listen();
      server.#checkHost = settings.allowedHosts.checkFor(server.#listener);
      deadline.throwIfExpired();
      return server;
    } catch (error) {
      await server.close();
      throw error;
    }
  }

  /** What clients dial. */
  get address(): string {
    return this.#address;
  }

  stats(): ServerStats {
    return {
      methods: this.#dispatcher.routes.all.map((route) => {
        const { name, latencies, errorCount, runningCount } = route;
        const limiter = this.#settings.limiters?.get(route);
        return {
          name,
          calls: latencies.count,
          errors: errorCount,
          running: runningCount,
          ...(limiter && { maxConcurrency: limiter.maxConcurrency }),
          latencyMicroseconds: latencies.count > 0 ? latencies.summary() : undefined,
        };
      }),
      connections: [...this.#connections].map(({ peerAddress, transport, streams, outbox, streamReplies }) => ({
        peerAddress,
        transport,
        streams: streams.size,
        unsentBytes: outbox.bytesInMemory + streamReplies.bytesInMemory,
        spilledBytes: outbox.spillFile.byteLength + streamReplies.spillFile.byteLength,
      })),
    };
  }

  /** What `/metrics` answers, in Prometheus's text format. */
  async metrics(): Promise<string> {
    const { renderMetrics } = await import('../http/metrics.js');
    return await renderMetrics(this.#http?.figures() ?? this.stats());
  }

  /**
   * Refuses new calls with status 2003, and lets calls and streams finish until the deadline. Then their signals abort.
   * It rejects, once all is closed, if a client may lack a finished reply or write. With `timeoutMs: 0` it just drops those.
   */
  async close(options: WaitOptions = {}): Promise<void> {
    const isInHurry = isHurried(options);
    await closeWithin(options, (deadline) => this.#closing.run(deadline, () => this.#close(deadline, isInHurry)));
    this.#losses.report(isInHurry);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #listen(): Promise<Listener> {
    const { listen: address, socketMode: mode } = this.#settings;
    const accept = (socket: Socket): void => this.#acceptor.accept(socket);
    if (!('path' in address)) {
      const listener = await listen(address, accept);
      this.#address = formatAddress(reachableAddress(listener));
      return listener;
    }
    const listener = createServer(accept);
    this.#address = formatRpcAddress(address);
    await listenOnPath(listener, address.path, { mode, hintIfInUse: 'Stop that server, or choose another path.' });
    return listener;
  }

  #adopt(pipe: Pipe, peerAddress: string): void {
    const connection = new ServerConnection(pipe, peerAddress, this.#settings, this.#dispatcher);
    const about = { engineId: this.#address, peer: peerAddress, transport: pipe.transport };
    this.#connections.add(connection);
    report('connect', { ...about, reason: pipe.whyNotRdma ?? 'a client has connected' });
    void connection.closed.then(() => {
      this.#connections.delete(connection);
      this.#noteLoss(connection);
      report('disconnect', { ...about, reason: connection.failure!.message });
    });
    pipe.start(connection);
  }

  /** A client that went away before the stop wanted no more replies, so only the writes of its streams count. */
  #noteLoss({ loss, streams }: ServerConnection): void {
    if (!loss) return;
    const stoppingMs = performance.now() - this.#stopBeganAtMs;
    const isOfStop = stoppingMs > (loss.code === 'TIMEOUT' ? 0 : JUST_GONE_MS);
    this.#losses.add(loss, isOfStop ? undefined : streams.unreported);
  }

  async #adoptHttp(socket: Socket, isHttp2: boolean): Promise<void> {
    const { HttpFront } = await import('../http/front.js');
    this.#http ??= new HttpFront({
      settings: this.#settings,
      dispatcher: this.#dispatcher,
      startedAtMs: this.#startedAtMs,
      checkHost: this.#checkHost,
      stats: () => this.stats(),
    });
    this.#http.adopt(socket, isHttp2);
  }

  async #close(deadline: Deadline, isInHurry: boolean): Promise<void> {
    const reason = new FarlaneError('CLOSED', 'the server has stopped');
    this.#dispatcher.isStopping = true;
    this.#stopBeganAtMs = performance.now();
    this.#listener?.close();
    this.#http?.sayGoAway();
    await Promise.all([...this.#connections].map((connection) => connection.sayGoAway(deadline)));
    await Promise.all([...this.#connections].map((connection) => connection.finishWork(deadline)));
    await deadline.allow(this.#dispatcher.idle());
    const [httpLosses = []] = await Promise.all([
      this.#http?.close(reason, deadline, isInHurry),
      ...[...this.#connections].map((connection) => connection.close(reason, deadline, isInHurry)),
    ]);
    this.#acceptor.close();
    for (const loss of httpLosses) if (loss) this.#losses.add(loss);
  }
}
