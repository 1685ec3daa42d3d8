// Reads the query operation of the SPARQL 1.1 Protocol from a request.
import { charsetOf, readHttpBody } from '../../core/index.js';
import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { QueryOptions } from '../types.js';
import { Refusal } from './refusal.js';

const MAX_BODY_BYTES = 2 ** 20;
const MAX_PARAMETERS = 32_768;
const FORM_TYPE = 'application/x-www-form-urlencoded';
const QUERY_TYPE = 'application/sparql-query';

/** What the page asks for: the start of the result, the plan, or CSV in which no formula runs. */
const VIEWS = ['table', 'plan', 'spreadsheet'] as const;

export interface Operation extends Pick<QueryOptions, 'defaultGraphs' | 'namedGraphs' | 'unionDefaultGraph'> {
  readonly text: string;
  readonly view: (typeof VIEWS)[number] | undefined;
}

type Parameter = [name: string, value: string];

const sizeRefusal = (): Refusal => new Refusal(413, `the body is over the limit of ${MAX_BODY_BYTES} bytes`);
const updateRefusal = (): Refusal => new Refusal(400, 'this endpoint answers queries, and takes no updates');

/** `URLSearchParams` would put U+FFFD for what it cannot decode, and so run another query than was sent. */
function parseForm(text: string): Parameter[] {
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

async function bodyParameters(request: IncomingMessage): Promise<Parameter[]> {
  const { 'content-type': header = '', 'content-encoding': encoding = 'identity' } = request.headers;
  const type = header.split(';')[0]!.trim().toLowerCase();
  const charset = charsetOf(request);
  if (type === 'application/sparql-update') throw updateRefusal();
  if (type !== FORM_TYPE && type !== QUERY_TYPE) {
    throw new Refusal(415, `the Content-Type must be ${QUERY_TYPE} or ${FORM_TYPE}, not "${type}"`);
  }
  if (!/^(utf-?8|us-ascii)$/.test(charset)) throw new Refusal(415, `the charset must be UTF-8, not "${charset}"`);
  if (encoding !== 'identity') throw new Refusal(415, `the body cannot have the Content-Encoding "${encoding}"`);
  const bytes = await readHttpBody(request, MAX_BODY_BYTES, sizeRefusal);
  if (!isUtf8(bytes)) throw new Refusal(400, 'the body is not UTF-8');
  return type === FORM_TYPE ? parseForm(bytes.toString()) : [['query', bytes.toString()]];
}

export async function readOperation(request: IncomingMessage, search: string): Promise<Operation> {
  const parameters = parseForm(search).concat(request.method === 'POST' ? await bodyParameters(request) : []);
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
  if (all('update')) throw updateRefusal();
  const queries = all('query') ?? [];
  if (queries.length !== 1) {
    throw new Refusal(400, `a request needs one query, in the parameter "query" or as its body, not ${queries.length}`);
  }
  const text = queries[0]!.replace(/^\ufeff/, '');
  const union = choiceOf('union-default-graph', ['true', 'false']);
  return {
    text,
    view: choiceOf('farlane-view', VIEWS),
    defaultGraphs: all('default-graph-uri'),
    namedGraphs: all('named-graph-uri'),
    unionDefaultGraph: union && union === 'true',
  };
}
