import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import {
  closeWithin,
  Closing,
  errnoName,
  FarlaneError,
  formatAddress,
  invalid,
  listenOn,
  PROMETHEUS_CONTENT_TYPE,
  reachableAddress,
  socketOptions,
  WorkSet,
  type WaitOptions,
} from '../../core/index.js';
import { formatsFor } from '../formats/index.js';
import { whileHolding } from '../results.js';
import {
  chooseFormat,
  JSON_TYPE,
  prefersPage,
  sendChange,
  sendDocument,
  sendPieces,
  sendResult,
  type Document,
} from './answer.js';
import { describeService } from './description.js';
import { Exchange } from './exchange.js';
import { GraphStore, STORE_PATH, type ServedGraph } from './graph-store.js';
import { EndpointMetrics } from './metrics.js';
import { readServerSettings, type ServerSettings, type SparqlServerOptions } from './options.js';
import { pageFor, writePreview } from './page.js';
import { isAccident, Refusal, refuse, statusOf } from './refusal.js';
import { readOperation, type Operation } from './request.js';

const PATH = '/sparql';
const PATHS = [PATH, STORE_PATH, '/', '/health', '/metrics'];
const READ_METHODS = ['GET', 'HEAD', 'OPTIONS'];
const WRITE_METHODS = ['PUT', 'POST', 'DELETE'];
const MAX_CONNECTIONS = 1024;
const MAX_UPDATES = 256;
const MAX_UPLOADS = 64;
const HEALTH_LIMIT_MS = 2000;
const ALL_FORMATS = [...formatsFor.select, ...formatsFor.graph];
const READ_ONLY =
  'this endpoint answers queries, and takes no updates: it was started without allowUpdates or --allow-updates';
const HTTP_LIMITS = {
  maxHeaderSize: 64 * 1024,
  headersTimeout: 10_000,
  // Each exchange bounds the time of its own body.
  requestTimeout: 0,
  connectionsCheckingInterval: 5_000,
};

export interface SparqlServer extends AsyncDisposable {
  readonly address: string;
  readonly url: string;
  /** The text of `/metrics`. */
  metrics(): Promise<string>;
  /** Lets answers and changes finish until the deadline, then cuts them off. The graph stays open. */
  close(options?: WaitOptions): Promise<void>;
}

/** Requests of one kind that are being served. Each kind has its own limit, so that writers that wait keep no reader out. */
class Admitted extends WorkSet<Exchange> {
  constructor(
    readonly what: string,
    readonly limit: number,
  ) {
    super();
  }
}

const stopping = (): Refusal => new Refusal(503, 'the server is stopping', { connection: 'close' });

class SparqlEndpoint {
  readonly server: Server;
  /** The base of relative IRIs in queries and updates. */
  url = '';
  /** These two are set as soon as the server listens. */
  #checkHost!: (header: string | undefined) => string | undefined;
  #store!: GraphStore;
  readonly #closing = new Closing();
  readonly #metrics = new EndpointMetrics();
  readonly #queries: Admitted;
  readonly #updates = new Admitted('updates', MAX_UPDATES);
  readonly #uploads = new Admitted('uploads', MAX_UPLOADS);
  readonly #endings = new WeakMap<Socket, AbortController>();

  constructor(
    private readonly graph: ServedGraph,
    private readonly settings: ServerSettings,
  ) {
    this.#queries = new Admitted('queries', settings.maxQueries);
    const take = (request: IncomingMessage, response: ServerResponse): void => {
      const exchange = new Exchange(request, response, this.#endings.get(request.socket)!);
      this.#serve(exchange).catch((error: unknown) => this.#fail(exchange, error));
    };
    this.server = createServer({ ...socketOptions, ...HTTP_LIMITS }, take).on('checkContinue', take);
    this.server.maxConnections = MAX_CONNECTIONS;
    this.server.on('connection', (socket) => {
      const ending = new AbortController();
      this.#endings.set(socket, ending);
      socket.once('close', () => ending.abort(new FarlaneError('CLOSED', 'the client has gone')));
    });
  }

  /** Gives the address. */
  async listen(): Promise<string> {
    const { listen, hosts, maxUploadBytes } = this.settings;
    await listenOn(this.server, listen);
    const address = formatAddress(reachableAddress(this.server));
    this.url = `http://${address}${PATH}`;
    this.#checkHost = hosts.checkFor(this.server);
    this.#store = new GraphStore(this.graph, `http://${address}${STORE_PATH}`, this.#metrics, maxUploadBytes);
    return address;
  }

  #fail({ request, response }: Exchange, error: unknown): void {
    const isGone = request.socket.destroyed;
    const isBrokenRequest = isGone && errnoName(error) === 'ECONNRESET';
    if (isAccident(error) && !isBrokenRequest) queueMicrotask(() => this.settings.onError(error));
    if (!isGone) this.#metrics.countFailure(statusOf(error));
    refuse(response, error);
  }

  /** A preflight is allowed no method and no header that a write needs. */
  #setCommonHeaders({ headers: { origin }, method }: IncomingMessage, response: ServerResponse): void {
    const { origins } = this.settings;
    response.setHeader('x-content-type-options', 'nosniff');
    // A browser that opens RDF/XML would run an element that the data puts in XHTML's namespace.
    response.setHeader('content-security-policy', "default-src 'none'; sandbox allow-downloads");
    response.setHeader('vary', origins.length > 0 ? 'Accept, Origin' : 'Accept');
    const allowed = origins.find((candidate) => candidate === '*' || candidate === origin);
    if (allowed === undefined) return;
    response.setHeader('access-control-allow-origin', allowed);
    if (method === 'OPTIONS') response.setHeader('access-control-allow-headers', 'Accept, Content-Type');
  }

  async #serve(exchange: Exchange): Promise<void> {
    const { request, response, search } = exchange;
    this.#setCommonHeaders(request, response);
    const wrongHost = this.#checkHost(request.headers.host);
    if (wrongHost) throw new Refusal(403, wrongHost);
    const { method = '' } = request;
    const path = exchange.path.startsWith(`${STORE_PATH}/`) ? STORE_PATH : exchange.path;
    if (!PATHS.includes(path)) throw new Refusal(404, `this server has ${PATH}, ${STORE_PATH}, /health and /metrics`);
    const methods = this.#methodsOf(path);
    const allow = methods.join(', ');
    if (method === 'OPTIONS') return void response.writeHead(204, { allow }).end();
    if (!methods.includes(method)) {
      const isWrite = path === STORE_PATH && WRITE_METHODS.includes(method);
      const advice =
        path === PATH ? `, and graphs are at ${STORE_PATH}` : path === STORE_PATH ? '' : `, and SPARQL goes to ${PATH}`;
      throw new Refusal(405, isWrite ? READ_ONLY : `${path} takes ${allow} but not ${method}${advice}`, { allow });
    }
    // It is relative, since a proxy may have put the server under a path.
    if (path === '/') return void response.writeHead(302, { location: `.${PATH}${search && `?${search}`}` }).end();
    if (path === '/health') return sendDocument(response, await this.#health());
    if (path === '/metrics')
      return sendDocument(response, { contentType: PROMETHEUS_CONTENT_TYPE, body: await this.metrics() });
    if (path === STORE_PATH) return this.#serveStore(exchange, method);
    if (method !== 'POST' && search === '') return this.#introduce(exchange);
    const operation = await readOperation(exchange, () => this.#writeRefusal(request));
    await (operation.kind === 'update'
      ? this.#admit(this.#updates, exchange, () => this.#update(exchange, operation))
      : this.#admit(this.#queries, exchange, () => this.#answer(exchange, operation)));
  }

  #methodsOf(path: string): string[] {
    if (path === PATH) return ['GET', 'HEAD', 'POST', 'OPTIONS'];
    return path === STORE_PATH && this.settings.guard ? [...READ_METHODS, ...WRITE_METHODS] : READ_METHODS;
  }

  #writeRefusal(request: IncomingMessage): Refusal | undefined {
    const { guard } = this.settings;
    return guard ? guard.refusalOf(request) : new Refusal(400, READ_ONLY);
  }

  #serveStore(exchange: Exchange, method: string): Promise<void> {
    if (READ_METHODS.includes(method)) return this.#admit(this.#queries, exchange, () => this.#store.read(exchange));
    const refusal = this.#writeRefusal(exchange.request);
    if (refusal) throw refusal;
    return method === 'DELETE'
      ? this.#admit(this.#updates, exchange, () => this.#store.delete(exchange))
      : this.#admit(this.#uploads, exchange, () => this.#store.write(exchange));
  }

  async #admit(admitted: Admitted, exchange: Exchange, serve: () => Promise<void>): Promise<void> {
    const { size, limit, what } = admitted;
    if (this.#closing.hasBegun) throw stopping();
    if (size >= limit)
      throw new Refusal(503, `the server is at its limit of ${limit} ${what} at once`, { 'retry-after': '1' });
    admitted.add(exchange);
    try {
      await serve();
    } catch (error) {
      this.#fail(exchange, error);
    } finally {
      admitted.delete(exchange);
    }
  }

  async #health(): Promise<Document> {
    if (this.#closing.hasBegun) throw stopping();
    await (this.graph.ping?.({ timeoutMs: HEALTH_LIMIT_MS }) ?? this.graph.query('ASK {}'));
    return { contentType: 'text/plain; charset=utf-8', body: 'OK' };
  }

  metrics(): Promise<string> {
    return this.#metrics.text(this.graph.stats?.());
  }

  /** A browser gets the page, and a program the service description. */
  async #introduce(exchange: Exchange): Promise<void> {
    const { request, response, signal } = exchange;
    const { guard } = this.settings;
    const traits = { isUnion: this.graph.unionDefaultGraph === true, takesUpdates: guard !== undefined };
    if (prefersPage(request))
      return sendDocument(
        response,
        await pageFor(this.graph.stats?.(), { ...traits, needsToken: guard?.needsToken === true }),
      );
    const quads = describeService(exchange.urlOf(PATH) ?? this.url, traits);
    await sendResult(response, { type: 'graph', quads }, signal);
  }

  async #answer({ request, response, signal }: Exchange, { text, view, dataset }: Operation): Promise<void> {
    const { graph } = this;
    if (view !== 'table' && view !== 'plan') chooseFormat(request, ALL_FORMATS);
    const options = { ...dataset, baseIri: this.url, signal };
    if (view === 'plan') {
      if (!graph.explain) throw new Refusal(400, 'this endpoint shows no plans');
      const plan = await this.#metrics.queries.measure(() => graph.explain!(text, options));
      return sendPieces(response, JSON_TYPE, [JSON.stringify(plan)], signal);
    }
    const result = await this.#metrics.queries.measure(() => graph.query(text, options));
    await whileHolding(result, () =>
      view === 'table'
        ? sendPieces(response, JSON_TYPE, writePreview(result), signal)
        : sendResult(response, result, signal, { defusesCsv: view === 'spreadsheet' }),
    );
  }

  async #update({ response, signal }: Exchange, { text, dataset }: Operation): Promise<void> {
    const options = { ...dataset, baseIri: this.url, allowLoad: false, signal };
    sendChange(response, await this.#metrics.measureChange(() => this.graph.update!(text, options)));
  }

  close(options: WaitOptions = {}): Promise<void> {
    const emptied = (...kinds: Admitted[]): Promise<unknown> => Promise.all(kinds.map((kind) => kind.emptied()));
    return closeWithin(options, (own) =>
      this.#closing.run(own, async (deadline) => {
        const closed = new Promise((resolve) => this.server.close(resolve));
        await deadline.allow(emptied(this.#queries, this.#updates, this.#uploads));
        for (const { response } of this.#queries) refuse(response, stopping());
        // A change may be past calling off, so each tells its client itself how it has ended.
        for (const { ending } of [...this.#updates, ...this.#uploads]) ending.abort(stopping());
        await emptied(this.#updates, this.#uploads);
        this.server.closeAllConnections();
        await Promise.all([closed, this.#queries.emptied()]);
      }),
    );
  }
}

function checkWritable(graph: ServedGraph): void {
  if (typeof graph.update !== 'function' || typeof graph.load !== 'function') throw invalid('graph', 'a Graph', graph);
  if ((graph.stats?.().nodeCount ?? 1) > 1) {
    throw new FarlaneError('UNSUPPORTED', 'a graph in a cluster takes no updates', { hint: 'Leave out allowUpdates.' });
  }
}

/**
 * Serves a graph by the SPARQL 1.1 Protocol at `/sparql` and the Graph Store Protocol at `/store`, with a page for browsers,
 * `/health` and `/metrics`. It is read-only without `allowUpdates`.
 */
export async function serveSparql(graph: ServedGraph, options: SparqlServerOptions = {}): Promise<SparqlServer> {
  if (typeof (graph as Partial<ServedGraph> | undefined)?.query !== 'function')
    throw invalid('graph', 'a Graph', graph);
  const settings = readServerSettings(options);
  if (settings.guard) checkWritable(graph);
  const endpoint = new SparqlEndpoint(graph, settings);
  const address = await endpoint.listen();
  return {
    address,
    url: endpoint.url,
    metrics: () => endpoint.metrics(),
    close: (waitOptions) => endpoint.close(waitOptions),
    [Symbol.asyncDispose]: () => endpoint.close(),
  };
}
