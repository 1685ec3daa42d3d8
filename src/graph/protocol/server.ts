import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import {
  AllowedHosts,
  closeWithin,
  Closing,
  errnoName,
  FarlaneError,
  formatAddress,
  invalid,
  listenOn,
  listOf,
  messageOf,
  OptionNames,
  parseAddress,
  printable,
  PROMETHEUS_CONTENT_TYPE,
  reachableAddress,
  socketOptions,
  wholeNumber,
  WorkSet,
  type WaitOptions,
} from '../../core/index.js';
import { formatsFor } from '../formats/index.js';
import type { Graph } from '../graph.js';
import { whileHolding } from '../results.js';
import { chooseFormat, JSON_TYPE, prefersPage, sendDocument, sendPieces, sendResult, type Document } from './answer.js';
import { describeService } from './description.js';
import { EndpointMetrics } from './metrics.js';
import { pageFor, writePreview } from './page.js';
import { isAccident, Refusal, refuse, statusOf } from './refusal.js';
import { readOperation, type Operation } from './request.js';

const PATH = '/sparql';
const PATHS = [PATH, '/', '/health', '/metrics'];
const MAX_CONNECTIONS = 1024;
const DEFAULT_MAX_QUERIES = 64;
const ALL_FORMATS = [...formatsFor.select, ...formatsFor.graph];
const HTTP_LIMITS = {
  maxHeaderSize: 64 * 1024,
  headersTimeout: 10_000,
  requestTimeout: 60_000,
  connectionsCheckingInterval: 5_000,
};

export interface SparqlServerOptions {
  /** `host:port`, or `:port` for all interfaces. By default a free port on loopback. */
  listen?: string;
  /** Queries that run or are being sent at once. One more gets 503. By default 64. */
  maxQueries?: number;
  /** Web pages of these origins may read answers, and with `*` all may. By default none. */
  allowOrigins?: readonly string[];
  /** Host names to answer to besides loopback's. Beyond loopback all names are answered, unless some are given. */
  allowHosts?: readonly string[];
  /** Gets each accidental error, whose client is told only that the server failed. By default the first is a warning. */
  onError?: (error: unknown) => void;
}

export interface SparqlServer extends AsyncDisposable {
  readonly address: string;
  readonly url: string;
  /** The text of `/metrics`. */
  metrics(): Promise<string>;
  /** Lets answers finish until the deadline, then cuts them off. The graph stays open. */
  close(options?: WaitOptions): Promise<void>;
}

type Queryable = Pick<Graph, 'query'> & Partial<Pick<Graph, 'explain' | 'stats' | 'unionDefaultGraph'>>;

const optionNames = OptionNames.of<SparqlServerOptions>()([
  'listen',
  'maxQueries',
  'allowOrigins',
  'allowHosts',
  'onError',
]);

export function readOrigin(value: unknown): string {
  if (value === '*') return value;
  const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  if (url && url.href === `${url.origin}/`) return url.origin;
  throw invalid('an allowed origin', `'*', or one such as 'https://example.org'`, value);
}

function warnOnce(): (error: unknown) => void {
  let hasWarned = false;
  return (error) => {
    if (hasWarned) return;
    hasWarned = true;
    process.emitWarning(`Farlane: the SPARQL endpoint failed to answer: ${printable(messageOf(error))}`, {
      code: 'FARLANE_HANDLER_FAILED',
      detail: 'This is said once. Give the server `onError` to see every failure.',
    });
  };
}

class SparqlEndpoint {
  readonly server: Server;
  /** The base of relative IRIs in queries. */
  url = '';
  /** Gives the reason to refuse a `Host` header. It is set as soon as the server listens. */
  checkHost!: (header: string | undefined) => string | undefined;
  readonly #closing = new Closing();
  readonly #metrics = new EndpointMetrics();
  readonly #answering = new WorkSet<ServerResponse>();
  /** By connection, since an answer that is queued behind another is not told when the client goes. */
  readonly #departures = new WeakMap<Socket, AbortSignal>();

  constructor(
    private readonly graph: Queryable,
    private readonly maxQueries: number,
    private readonly origins: readonly string[],
    private readonly onError: (error: unknown) => void,
  ) {
    this.server = createServer({ ...socketOptions, ...HTTP_LIMITS }, (request, response) => {
      this.#serve(request, response).catch((error: unknown) => this.#fail(request, response, error));
    });
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on('connection', (socket) => {
      const controller = new AbortController();
      this.#departures.set(socket, controller.signal);
      socket.once('close', () => controller.abort(new FarlaneError('CLOSED', 'the client has gone')));
    });
  }

  #fail({ socket }: IncomingMessage, response: ServerResponse, error: unknown): void {
    const isBrokenRequest = socket.destroyed && errnoName(error) === 'ECONNRESET';
    if (isAccident(error) && !isBrokenRequest) queueMicrotask(() => this.onError(error));
    if (!socket.destroyed) this.#metrics.countFailure(statusOf(error));
    refuse(response, error);
  }

  #setCommonHeaders({ headers: { origin }, method }: IncomingMessage, response: ServerResponse): void {
    response.setHeader('x-content-type-options', 'nosniff');
    // A browser that opens RDF/XML would run an element that the data puts in XHTML's namespace.
    response.setHeader('content-security-policy', "default-src 'none'; sandbox allow-downloads");
    response.setHeader('vary', this.origins.length > 0 ? 'Accept, Origin' : 'Accept');
    const allowed = this.origins.find((candidate) => candidate === '*' || candidate === origin);
    if (allowed === undefined) return;
    response.setHeader('access-control-allow-origin', allowed);
    if (method === 'OPTIONS') response.setHeader('access-control-allow-headers', 'Accept, Content-Type');
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    this.#setCommonHeaders(request, response);
    const wrongHost = this.checkHost(request.headers.host);
    if (wrongHost) throw new Refusal(403, wrongHost);
    const { method = '', url = '' } = request;
    // Through a proxy, the target may come with its scheme and host.
    const [, path, search = ''] = /^(?:https?:\/\/[^/?]*)?([^?]*)(?:\?(.*))?$/is.exec(url)!;
    if (!PATHS.includes(path!)) throw new Refusal(404, `this server has ${PATH}, /health and /metrics`);
    const methods = path === PATH ? ['GET', 'HEAD', 'POST', 'OPTIONS'] : ['GET', 'HEAD', 'OPTIONS'];
    const allow = methods.join(', ');
    if (method === 'OPTIONS') return void response.writeHead(204, { allow }).end();
    if (!methods.includes(method)) {
      const advice =
        path === PATH ? 'send a query with GET or POST' : `read ${path} with GET, or send queries to ${PATH}`;
      throw new Refusal(405, `${advice}, not ${method}`, { allow });
    }
    // It is relative, since a proxy may have put the server under a path.
    if (path === '/') return void response.writeHead(302, { location: `.${PATH}${search && `?${search}`}` }).end();
    if (path === '/health') return sendDocument(response, await this.#health());
    if (path === '/metrics')
      return sendDocument(response, { contentType: PROMETHEUS_CONTENT_TYPE, body: await this.metrics() });
    if (method !== 'POST' && search === '') return this.#introduce(request, response);
    await this.#answer(request, response, await readOperation(request, search));
  }

  #throwIfStopping(): void {
    if (this.#closing.hasBegun) throw new Refusal(503, 'the server is stopping', { connection: 'close' });
  }

  /** The empty query fails if the graph is closed, or if this node lacks loads that its cluster has. */
  async #health(): Promise<Document> {
    this.#throwIfStopping();
    await this.graph.query('ASK {}');
    return { contentType: 'text/plain; charset=utf-8', body: 'OK' };
  }

  metrics(): Promise<string> {
    return this.#metrics.text(this.graph.stats?.());
  }

  /** A browser gets the page, and a program the service description. */
  async #introduce(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const isUnion = this.graph.unionDefaultGraph === true;
    if (prefersPage(request)) return sendDocument(response, await pageFor(this.graph.stats?.(), isUnion));
    const named = `http://${request.headers.host}${PATH}`;
    const url = request.headers.host && URL.canParse(named) ? new URL(named).href : this.url;
    const quads = describeService(url, isUnion);
    await sendResult(response, { type: 'graph', quads }, this.#departures.get(request.socket)!);
  }

  async #answer(request: IncomingMessage, response: ServerResponse, operation: Operation): Promise<void> {
    const { graph } = this;
    const { text, view, ...dataset } = operation;
    if (view !== 'table' && view !== 'plan') chooseFormat(request, ALL_FORMATS);
    this.#throwIfStopping();
    if (this.#answering.size >= this.maxQueries) {
      throw new Refusal(503, `the server is at its limit of ${this.maxQueries} queries at once`, {
        'retry-after': '1',
      });
    }
    const signal = this.#departures.get(request.socket)!;
    const options = { ...dataset, baseIri: this.url, signal };
    this.#answering.add(response);
    try {
      if (view === 'plan') {
        if (!graph.explain) throw new Refusal(400, 'this endpoint shows no plans');
        const plan = await this.#metrics.measure(() => graph.explain!(text, options));
        return await sendPieces(response, JSON_TYPE, [JSON.stringify(plan)], signal);
      }
      const result = await this.#metrics.measure(() => graph.query(text, options));
      await whileHolding(result, () =>
        view === 'table'
          ? sendPieces(response, JSON_TYPE, writePreview(result), signal)
          : sendResult(response, result, signal, { defusesCsv: view === 'spreadsheet' }),
      );
    } catch (error) {
      this.#fail(request, response, error);
    } finally {
      this.#answering.delete(response);
    }
  }

  close(options: WaitOptions = {}): Promise<void> {
    return closeWithin(options, (own) =>
      this.#closing.run(own, async (deadline) => {
        const closed = new Promise((resolve) => this.server.close(resolve));
        await deadline.allow(this.#answering.emptied());
        for (const response of this.#answering) refuse(response, new Refusal(503, 'the server is stopping'));
        this.server.closeAllConnections();
        await Promise.all([closed, this.#answering.emptied()]);
      }),
    );
  }
}

/** Serves a graph's queries at `/sparql`, by the SPARQL 1.1 Protocol, with a page for browsers, `/health` and `/metrics`. */
export async function serveSparql(graph: Queryable, options: SparqlServerOptions = {}): Promise<SparqlServer> {
  if (typeof (graph as Partial<Queryable> | undefined)?.query !== 'function') throw invalid('graph', 'a Graph', graph);
  optionNames.check(options);
  const { listen = '127.0.0.1:0', maxQueries = DEFAULT_MAX_QUERIES, allowOrigins = [], onError = warnOnce() } = options;
  if (typeof onError !== 'function') throw invalid('onError', 'a function', onError);
  const isEmpty = Array.isArray(allowOrigins) && allowOrigins.length === 0;
  const origins = isEmpty ? [] : listOf('allowOrigins', allowOrigins, readOrigin);
  const endpoint = new SparqlEndpoint(graph, wholeNumber('maxQueries', maxQueries, 1), origins, onError);
  const listenAddress = parseAddress('listen', listen);
  const hosts = new AllowedHosts(options.allowHosts, listenAddress);
  await listenOn(endpoint.server, listenAddress);
  endpoint.checkHost = hosts.checkFor(endpoint.server);
  const address = formatAddress(reachableAddress(endpoint.server));
  endpoint.url = `http://${address}${PATH}`;
  return {
    address,
    url: endpoint.url,
    metrics: () => endpoint.metrics(),
    close: (waitOptions) => endpoint.close(waitOptions),
    [Symbol.asyncDispose]: () => endpoint.close(),
  };
}
