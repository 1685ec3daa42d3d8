// The SPARQL 1.1 Graph Store HTTP Protocol. Empty named graphs are not recorded, so a graph exists while it has a triple.
import { randomUUID } from 'node:crypto';
import { formatsFor } from '../formats/index.js';
import type { Graph } from '../graph.js';
import { isAbsoluteIri } from '../model/terms.js';
import { whileHolding } from '../results.js';
import type { QueryOptions, QueryResult } from '../types.js';
import { chooseFormat, sendChange, sendChunks, sendResult } from './answer.js';
import type { Exchange } from './exchange.js';
import type { EndpointMetrics } from './metrics.js';
import { Refusal } from './refusal.js';
import { mediaTypeOf, parseForm } from './request.js';
import { Upload } from './upload.js';

export const STORE_PATH = '/store';

/** An endpoint that takes no updates needs only `query`. */
export type ServedGraph = Pick<Graph, 'query'> &
  Partial<Pick<Graph, 'explain' | 'stats' | 'unionDefaultGraph' | 'ping' | 'dump' | 'update' | 'load'>>;

/** A named graph, the default graph, or with neither the whole store. */
interface Target {
  readonly iri?: string;
  readonly isDefault?: boolean;
}

const absence = (iri: string): Refusal => new Refusal(404, `there is no graph <${iri}>`);
const isTrue = (result: QueryResult): boolean => result.type === 'ask' && result.value;
const isWhole = ({ iri, isDefault }: Target): boolean => iri === undefined && !isDefault;

function checkedIri(iri: string): string {
  if (isAbsoluteIri(iri)) return iri;
  throw new Refusal(400, `a graph's name must be an absolute IRI, percent-encoded, not "${iri}"`);
}

export class GraphStore {
  /** `url` is the store's, for a client that names no host. */
  constructor(
    private readonly graph: ServedGraph,
    private readonly url: string,
    private readonly metrics: EndpointMetrics,
    private readonly maxUploadBytes: number,
  ) {}

  async read(exchange: Exchange): Promise<void> {
    const { request, response, signal } = exchange;
    const target = this.#targetOf(exchange);
    if (isWhole(target)) return this.#dump(exchange);
    const { contentType } = chooseFormat(request, formatsFor.graph);
    const text = request.method === 'HEAD' ? 'ASK { ?s ?p ?o }' : 'CONSTRUCT WHERE { ?s ?p ?o }';
    const result = await this.metrics.queries.measure(() => this.#query(text, target, signal));
    const isEmpty = result.type === 'graph' ? result.quads[Symbol.iterator]().next().done : !isTrue(result);
    if (isEmpty && target.iri) throw absence(target.iri);
    if (result.type === 'ask') response.writeHead(200, { 'content-type': contentType }).end();
    else await whileHolding(result, () => sendResult(response, result, signal));
  }

  async delete(exchange: Exchange): Promise<void> {
    const { iri } = this.#targetToChange(exchange);
    const text = iri ? `DROP SILENT GRAPH <${iri}>` : 'DROP DEFAULT';
    const counts = await this.metrics.measureChange(() => this.graph.update!(text, { signal: exchange.signal }));
    if (iri && counts.deletedCount === 0) throw absence(iri);
    sendChange(exchange.response, counts);
  }

  /** PUT and POST. */
  async write(exchange: Exchange): Promise<void> {
    const { request, response, signal } = exchange;
    const target = this.#targetToChange(exchange);
    const replace = request.method === 'PUT';
    await using upload = new Upload(this.maxUploadBytes);
    await upload.receive(exchange);
    if (!replace && upload.byteLength === 0) return sendChange(response, { addedCount: 0, deletedCount: 0 });
    // It is more likely what a failed export has left than a wish to empty the graph.
    if (upload.byteLength === 0 && !mediaTypeOf(request))
      throw new Refusal(400, 'the body is empty, and has no Content-Type: to empty the graph, use DELETE');
    const { format, paths } = upload;
    // Posted to the store itself, quads go to their own graphs, and triples to a new one.
    const isDataset = isWhole(target) && (format === 'n-quads' || format === 'trig');
    const location = isWhole(target) && !isDataset ? `${this.#urlOf(exchange)}/${randomUUID()}` : undefined;
    const iri = target.iri ?? location;
    const isNew = iri !== undefined && !isTrue(await this.#query('ASK { ?s ?p ?o }', { iri }, signal));
    const options = {
      format,
      graph: iri,
      replace,
      oneGraph: !isDataset,
      baseIri: iri ?? this.#urlOf(exchange),
      signal,
    };
    const counts = await this.metrics.measureChange(async () => {
      const { addedCount, deletedCount = 0 } = await this.graph.load!(paths, options).catch((error: unknown) => {
        throw upload.reword(error);
      });
      return { addedCount, deletedCount };
    });
    const isCreated = isNew && counts.addedCount > 0;
    if (isCreated && location) response.setHeader('location', location);
    sendChange(response, counts, { isCreated });
  }

  #urlOf(exchange: Exchange): string {
    return exchange.urlOf(STORE_PATH) ?? this.url;
  }

  /** Any other parameter is refused: with a misspelt one, a request would go to the whole store. */
  #targetOf(exchange: Exchange): Target {
    const parameters = parseForm(exchange.search).filter(([name, value]) => name || value);
    const rest = exchange.path.slice(STORE_PATH.length);
    if (rest.length > 1) {
      if (parameters.length > 0) throw new Refusal(400, 'a graph that its path names takes no parameters');
      return { iri: checkedIri(this.#urlOf(exchange) + rest) };
    }
    const [[name, value] = [], ...others] = parameters;
    if (name === undefined) return {};
    if (others.length === 0 && name === 'graph') return { iri: checkedIri(value!) };
    if (others.length === 0 && name === 'default' && /^(true)?$/.test(value!)) return { isDefault: true };
    throw new Refusal(400, `${STORE_PATH} takes ?graph=IRI or ?default, and no other parameter`);
  }

  #targetToChange(exchange: Exchange): Target {
    const { method, headers } = exchange.request;
    // To pass over a condition would overwrite what the client meant to keep.
    if (headers['if-match'] ?? headers['if-none-match']) {
      throw new Refusal(
        400,
        'a change cannot have If-Match or If-None-Match: use an update, with the condition as its WHERE',
      );
    }
    const target = this.#targetOf(exchange);
    if (isWhole(target) && method !== 'POST') throw new Refusal(400, `${method} needs ?graph=IRI or ?default`);
    return target;
  }

  #query(text: string, { iri }: Target, signal: AbortSignal): Promise<QueryResult> {
    const dataset: QueryOptions = iri ? { defaultGraphs: [iri] } : { unionDefaultGraph: false };
    return this.graph.query(text, { ...dataset, signal });
  }

  async #dump({ request, response, signal }: Exchange): Promise<void> {
    if (!this.graph.dump) throw new Refusal(400, `${request.method} needs ?graph=IRI or ?default`);
    const { contentType } = chooseFormat(request, ['n-quads']);
    await sendChunks(response, contentType, this.graph.dump({ signal }), signal);
  }
}
