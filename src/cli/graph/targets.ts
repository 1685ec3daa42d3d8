// What `graph bench` sends its queries to.
import type { Graph } from '../../graph/index.js';
import { Endpoint } from './endpoint.js';

export interface Target extends AsyncDisposable {
  /** Reads the whole answer, and counts its rows or triples. An ASK has one row if it holds. */
  count(query: string, baseIri: string): Promise<number>;
  /** The values of `?instance`. */
  instances(query: string, baseIri: string): Promise<string[]>;
}

interface JsonResults {
  boolean?: boolean;
  results?: { bindings: Record<string, { value: string }>[] };
}

const HEADERS = {
  'content-type': 'application/sparql-query',
  accept: 'application/sparql-results+json, application/n-triples',
};

export function graphTarget(graph: Graph): Target {
  return {
    async count(query, baseIri) {
      const result = await graph.query(query, { baseIri });
      if (result.type === 'ask') return Number(result.value);
      const items = (result.type === 'select' ? result.rows : result.quads)[Symbol.iterator]();
      let count = 0;
      while (!items.next().done) count++;
      return count;
    },
    async instances(query, baseIri) {
      const result = await graph.query(query, { baseIri });
      return result.type === 'select' ? Array.from(result.rows, (row) => row.instance!.value) : [];
    },
    [Symbol.asyncDispose]: () => graph.close(),
  };
}

/** Parsed JSON, or else N-Triples. */
function readResults(body: string, type: string): JsonResults | string {
  if (type.startsWith('application/n-triples')) return body;
  const parsed = type.includes('json') ? (JSON.parse(body) as JsonResults | null) : undefined;
  if (typeof parsed?.boolean === 'boolean' || Array.isArray(parsed?.results?.bindings)) return parsed;
  throw new Error(`the answer, of the type "${type}", is no result of a query`);
}

export function endpointTarget(address: string, timeoutMs: number): Target {
  const endpoint = new Endpoint(address, timeoutMs);
  const post = (query: string): Promise<JsonResults | string> => endpoint.post(query, HEADERS, readResults);
  return {
    async count(query) {
      const answer = await post(query);
      if (typeof answer === 'string') return answer.match(/^[ \t]*[<_]/gm)?.length ?? 0;
      return answer.results?.bindings.length ?? Number(answer.boolean);
    },
    async instances(query) {
      const answer = await post(query);
      return typeof answer === 'string' ? [] : (answer.results?.bindings.map((row) => row.instance!.value) ?? []);
    },
    [Symbol.asyncDispose]: () => Promise.resolve(endpoint[Symbol.dispose]()),
  };
}
