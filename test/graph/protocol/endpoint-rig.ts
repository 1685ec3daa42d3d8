import { once } from 'node:events';
import { request, type IncomingHttpHeaders, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';
import type { TestContext } from 'node:test';
import { Graph, serveSparql, type SparqlServerOptions } from 'farlane/graph';
import { quadsOf } from '../cluster/rig.js';

export const UPDATE_TYPE = { 'content-type': 'application/sparql-update' };
export const FORM_TYPE = { 'content-type': 'application/x-www-form-urlencoded' };
export const TURTLE_TYPE = { 'content-type': 'text/turtle' };

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  body: string;
}

export async function answerOf(pending: ReturnType<typeof request>): Promise<Answer> {
  const [response] = (await once(pending, 'response')) as [IncomingMessage];
  return { status: response.statusCode!, headers: response.headers, body: await text(response) };
}

/** An endpoint that takes updates. Its graph has `:s :p "a"`, and `:s :p "b"` in the graph `:g`. */
export async function startEndpoint(context: TestContext, options: SparqlServerOptions = {}) {
  const graph = await Graph.open({ threads: 0 });
  await graph.load(quadsOf(':s :p "a" . :g { :s :p "b" }'));
  const server = await serveSparql(graph, { allowUpdates: true, ...options });
  context.after(() => server.close({ timeoutMs: 0 }).then(() => graph.close()));
  /** Unlike `fetch`, it sends whatever headers it is given. */
  const begin = (method: string, path: string, headers: OutgoingHttpHeaders = {}) =>
    request(`http://${server.address}${path}`, { method, headers, agent: false }).on('error', () => {});
  const send = (method: string, path: string, headers?: OutgoingHttpHeaders, body?: string | Buffer) =>
    answerOf(begin(method, path, headers).end(body));
  /** Each quad's object, with its graph if that is a named one. */
  async function contents(): Promise<string[]> {
    const result = await graph.query('SELECT ?o ?g { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }');
    const rows = result.type === 'select' ? [...result.rows] : [];
    return rows.map(({ o, g }) => o!.value + (g ? ` in ${g.value}` : '')).sort();
  }
  return { graph, server, begin, send, contents };
}

export const UNCHANGED = ['a', 'b in urn:g'];
