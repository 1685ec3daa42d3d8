// Reads the query or the update operation of the SPARQL 1.1 Protocol from a request.
import { charsetOf, readHttpBody } from '../../core/index.js';
import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { QueryOptions } from '../types.js';
import type { Exchange } from './exchange.js';
import { Refusal } from './refusal.js';

const MAX_BODY_BYTES = 2 ** 20;
/** For a client that may write. */
const MAX_UPDATE_BYTES = 2 ** 24;
const MAX_PARAMETERS = 32_768;
const FORM_TYPE = 'application/x-www-form-urlencoded';
const QUERY_TYPE = 'application/sparql-query';
const UPDATE_TYPE = 'application/sparql-update';

/** What the page asks for: the start of the result, the plan, or CSV in which no formula runs. */
const VIEWS = ['table', 'plan', 'spreadsheet'] as const;

/** The parameters for the default graphs and for the named graphs. */
const DATASET_NAMES = {
  query: ['default-graph-uri', 'named-graph-uri'],
  update: ['using-graph-uri', 'using-named-graph-uri'],
} as const;

export interface Operation {
  readonly kind: 'query' | 'update';
  readonly text: string;
  readonly view: (typeof VIEWS)[number] | undefined;
  readonly dataset: Pick<QueryOptions, 'defaultGraphs' | 'namedGraphs' | 'unionDefaultGraph'>;
}

type Parameter = [name: string, value: string];

/** Gives the reason why this request may not write, if there is one. */
type WriteCheck = () => Refusal | undefined;

export const sizeRefusal = (limitBytes: number): Refusal =>
  new Refusal(413, `the body is over the limit of ${limitBytes} bytes`);

export const mediaTypeOf = ({ headers }: IncomingMessage): string =>
  (headers['content-type'] ?? '').split(';')[0]!.trim().toLowerCase();

/** `URLSearchParams` would put U+FFFD for what it cannot decode, and so run another query than was sent. */
export function parseForm(text: string): Parameter[] {
  const decode = (part: string): string => decodeURIComponent(part.replaceAll('+', ' '));
  const pairs = text.split('&', MAX_PARAMETERS + 1);
  if (pairs.length > MAX_PARAMETERS) throw new Refusal(400, `a request may have ${MAX_PARAMETERS} parameters`);
  try {
    return pairs.map((pair) => {
      const end = pair.includes('=') ? pair.indexOf('=') : pair.length;
      return [decode(pair.slice(0, end)), decode(pair.slice(end + 1))];
    });
  } catch {
    throw new Refusal(400, 'the parameters are not percent-encoded UTF-8');
  }
}

async function bodyParameters(exchange: Exchange, writeRefusal: WriteCheck): Promise<Parameter[]> {
  const { request } = exchange;
  const { 'content-encoding': encoding = 'identity' } = request.headers;
  const [type, charset] = [mediaTypeOf(request), charsetOf(request)];
  const refusal = type === UPDATE_TYPE && writeRefusal();
  if (refusal) throw refusal;
  if (type !== FORM_TYPE && type !== QUERY_TYPE && type !== UPDATE_TYPE) {
    throw new Refusal(415, `the Content-Type must be ${QUERY_TYPE}, ${UPDATE_TYPE} or ${FORM_TYPE}, not "${type}"`);
  }
  if (!/^(utf-?8|us-ascii)$/.test(charset)) throw new Refusal(415, `the charset must be UTF-8, not "${charset}"`);
  if (encoding !== 'identity') throw new Refusal(415, `the body cannot have the Content-Encoding "${encoding}"`);
  const mayBeLarge = type !== QUERY_TYPE && !(Number(request.headers['content-length']) <= MAX_BODY_BYTES);
  const limitBytes = mayBeLarge && !writeRefusal() ? MAX_UPDATE_BYTES : MAX_BODY_BYTES;
  exchange.askForBody();
  const bytes = await readHttpBody(request, limitBytes, () => sizeRefusal(limitBytes));
  if (!isUtf8(bytes)) throw new Refusal(400, 'the body is not UTF-8');
  return type === FORM_TYPE
    ? parseForm(bytes.toString())
    : [[type === QUERY_TYPE ? 'query' : 'update', bytes.toString()]];
}

/** It gives an update only if the request may write. */
export async function readOperation(exchange: Exchange, writeRefusal: WriteCheck): Promise<Operation> {
  const isPost = exchange.request.method === 'POST';
  const parameters = parseForm(exchange.search).concat(isPost ? await bodyParameters(exchange, writeRefusal) : []);
  const all = (wanted: string): string[] | undefined => {
    const values = parameters.filter(([name]) => name === wanted).map(([, value]) => value);
    // Forms send their empty fields too.
    return values.some(Boolean) ? values.filter(Boolean) : undefined;
  };
  const choiceOf = <Choice extends string>(name: string, choices: readonly Choice[]): Choice | undefined => {
    const values = all(name) as Choice[] | undefined;
    if (!values || (values.length === 1 && choices.includes(values[0]!))) return values?.[0];
    throw new Refusal(400, `the parameter "${name}" takes one of ${choices.join(', ')}, once`);
  };
  const isUpdate = all('update') ?? (!all('query') && parameters.some(([name]) => name === 'update'));
  const kind = isUpdate ? 'update' : 'query';
  if (isUpdate) {
    const refusal = writeRefusal();
    if (refusal) throw refusal;
    if (!isPost) throw new Refusal(400, 'send an update with POST');
    // Passed over, a query's dataset would let an update change other triples than were meant.
    const stray = ['query', ...DATASET_NAMES.query].find(all);
    if (stray)
      throw new Refusal(400, `an update takes ${DATASET_NAMES.update.join(' and ')}, and no parameter "${stray}"`);
  }
  // An update may have no operations.
  const texts = all(kind) ?? (isUpdate ? [''] : []);
  if (texts.length !== 1) {
    throw new Refusal(
      400,
      `a request needs one ${kind}, in the parameter "${kind}" or as its body, not ${texts.length}`,
    );
  }
  const union = choiceOf('union-default-graph', ['true', 'false']);
  const [defaultGraphs, namedGraphs] = DATASET_NAMES[kind].map(all);
  return {
    kind,
    text: texts[0]!.replace(/^\ufeff/, ''),
    view: choiceOf('farlane-view', VIEWS),
    dataset: { defaultGraphs, namedGraphs, unionDefaultGraph: union && union === 'true' },
  };
}
