import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import Negotiator from 'negotiator';
import { Deadline, hasCode } from '../../core/index.js';
import { formatsFor, inChunks, writeResult, type ResultFormat } from '../formats/index.js';
import type { QueryResult, UpdateResult } from '../types.js';
import { Refusal } from './refusal.js';

const UNREAD_LIMIT_MS = 60_000;

/** The registered type comes first. The others are what clients also ask for. */
export const MEDIA_TYPES: Record<ResultFormat, readonly string[]> = {
  json: ['application/sparql-results+json', 'application/json'],
  xml: ['application/sparql-results+xml', 'application/xml'],
  csv: ['text/csv'],
  tsv: ['text/tab-separated-values'],
  turtle: ['text/turtle'],
  'n-triples': ['application/n-triples', 'text/plain'],
  'n-quads': ['application/n-quads'],
  'rdf-xml': ['application/rdf+xml'],
  'json-ld': ['application/ld+json'],
};

export const JSON_TYPE = 'application/json; charset=utf-8';

/** An answer that is small enough to be made at once. */
export interface Document {
  readonly contentType: string;
  readonly body: string;
  readonly headers?: OutgoingHttpHeaders;
}

export function sendDocument(response: ServerResponse, { contentType, body, headers }: Document): void {
  const own = { 'content-type': contentType, 'content-length': Buffer.byteLength(body), 'cache-control': 'no-cache' };
  response.writeHead(200, { ...headers, ...own }).end(body);
}

/** Each format has one form, so a parameter such as CSV's `header` or JSON-LD's `profile` must not rule it out. */
function negotiatorFor({ headers }: IncomingMessage): Negotiator {
  const accept = headers.accept?.replace(/;\s*(?!q=)[\w-]+=(?:"[^"]*"|[^;,]*)/gi, '') || '*/*';
  return new Negotiator({ headers: { accept } });
}

/** Clients of the protocols expect no body, so only one that names JSON gets the counts. */
export function sendChange(response: ServerResponse, counts: UpdateResult, { isCreated = false } = {}): void {
  const wantsCounts = negotiatorFor(response.req).mediaTypes().includes('application/json');
  response.statusCode = isCreated ? 201 : wantsCounts ? 200 : 204;
  if (wantsCounts) response.setHeader('content-type', JSON_TYPE).end(`${JSON.stringify(counts)}\n`);
  else response.end();
}

/** Whether it would rather have a page than RDF, as a browser would. */
export function prefersPage(request: IncomingMessage): boolean {
  const types = [...formatsFor.graph.map((format) => MEDIA_TYPES[format][0]!), 'text/html'];
  return negotiatorFor(request).mediaType(types) === 'text/html';
}

export function chooseFormat(
  request: IncomingMessage,
  formats: readonly ResultFormat[],
): { format: ResultFormat; contentType: string } {
  const negotiator = negotiatorFor(request);
  const named = negotiator.mediaTypes().map((type) => type.toLowerCase());
  const offers = formats.flatMap((format) =>
    MEDIA_TYPES[format]
      // A wildcard reaches only registered types, so that one refused with q=0 does not come back under another name.
      .filter((type, index) => index === 0 || named.includes(type))
      .map((type) => ({ format, contentType: `${type}; charset=utf-8` })),
  );
  const best = negotiator.mediaType(offers.map(({ contentType }) => contentType));
  const choice = offers.find(({ contentType }) => contentType === best);
  if (choice) return choice;
  const registered = formats.map((format) => MEDIA_TYPES[format][0]).join(', ');
  throw new Refusal(406, `the Accept header allows none of ${registered}`);
}

async function taken(signal: AbortSignal, send: (done: () => void) => void): Promise<void> {
  using deadline = new Deadline('sending an answer', { signal, timeoutMs: UNREAD_LIMIT_MS });
  await deadline.race(new Promise<void>(send));
}

/** Resolves once the kernel has all of it. Only one chunk is made ahead of the client. */
export async function sendPieces(
  response: ServerResponse,
  contentType: string,
  pieces: Iterable<string>,
  signal: AbortSignal,
): Promise<void> {
  response.setHeader('content-type', contentType);
  if (response.req.method === 'HEAD') return void response.end();
  try {
    for (const { text, isLast } of inChunks(pieces)) {
      await taken(signal, (done) => (isLast ? response.end(text, done) : response.write(text, done)));
      // A client that keeps up would otherwise never let the event loop turn.
      if (!isLast) await setImmediate();
    }
  } catch (error) {
    throw hasCode(error, 'UNSUPPORTED') ? new Refusal(406, `${error.message}. ${error.hint ?? ''}`.trim()) : error;
  }
}

/** The same, for text that comes in chunks already. */
export async function sendChunks(
  response: ServerResponse,
  contentType: string,
  chunks: AsyncIterable<string>,
  signal: AbortSignal,
): Promise<void> {
  response.setHeader('content-type', contentType);
  if (response.req.method === 'HEAD') return void response.end();
  for await (const text of chunks) {
    await taken(signal, (done) => response.write(text, done));
    await setImmediate();
  }
  await taken(signal, (done) => response.end(done));
}

/** In the format that the request accepts best. */
export function sendResult(
  response: ServerResponse,
  result: QueryResult,
  signal: AbortSignal,
  { defusesCsv = false } = {},
): Promise<void> {
  const { format, contentType } = chooseFormat(response.req, formatsFor[result.type]);
  return sendPieces(response, contentType, writeResult(result, format, { defusesCsv }), signal);
}
