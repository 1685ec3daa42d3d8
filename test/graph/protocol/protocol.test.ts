import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get as httpGet, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { after, test } from 'node:test';
import type * as RDF from '@rdfjs/types';
import { FarlaneError, Graph, serveSparql, type WaitOptions } from 'farlane/graph';
import { SparqlEndpointFetcher } from 'fetch-sparql-endpoint';
import { Parser } from 'n3';
import { DataFactory } from 'rdf-data-factory';
import { waitUntil } from '../../support/waiting.js';

const make = new DataFactory();
const AWKWARD = 'a "b", <c> & \\ \t\r\n é😀';
const [s, p, g] = [make.namedNode('x:s'), make.namedNode('x:p'), make.namedNode('x:g')];
const graph = await Graph.open({ threads: 0 });
await graph.load([make.quad(s, p, make.literal(AWKWARD, 'en')), make.quad(s, p, make.literal('named'), g)]);
const server = await serveSparql(graph);
after(() => server.close().then(() => graph.close()));

const SELECT = 'SELECT ?o { ?s ?p ?o }';
const get = (query: string, accept = '*/*', more = '', url = server.url) =>
  fetch(`${url}?query=${encodeURIComponent(query)}${more}`, { headers: { accept } });
const post = (type: string, body: string) =>
  fetch(server.url, { method: 'POST', headers: { 'content-type': type }, body });

test('a client library gets its text back by GET and both kinds of POST, as JSON, XML and Turtle', async () => {
  const asXml: typeof fetch = (url) => fetch(url, { headers: { accept: 'application/sparql-results+xml' } });
  for (const options of [{ method: 'GET' }, {}, { directPost: true }, { method: 'GET', fetch: asXml }] as const) {
    const client = new SparqlEndpointFetcher(options);
    const values = [];
    for await (const row of await client.fetchBindings(server.url, SELECT))
      values.push((row as unknown as { o: RDF.Term }).o.value);
    assert.deepEqual(values, [AWKWARD]);
    assert.equal(await client.fetchAsk(server.url, 'ASK { ?s ?p 1 }'), false);
  }
  const triples = await new SparqlEndpointFetcher().fetchTriples(server.url, 'DESCRIBE <x:s>');
  const quad = await new Promise<RDF.Quad>((resolve) => triples.once('data', resolve));
  assert.equal(quad.object.value, AWKWARD);
});

test('the format follows q values and wildcards, and the dataset its parameters', async () => {
  const body = async (accept: string, more = '') => (await get(SELECT, accept, more)).text();
  assert.equal(await body('*/*;q=0.1, text/csv'), `o\r\n"${AWKWARD.replaceAll('"', '""')}"\r\n`);
  assert.equal(await body('text/*, text/csv;q=0', '&default-graph-uri=x:g'), '?o\n"named"\n');
});

test('a bad request gets its status and a reason in plain text', async () => {
  const cases = [
    [400, /SYNTAX_ERROR/, get('SELECT {')],
    [400, /no updates/, post('application/sparql-update', 'CLEAR ALL')],
    [400, /UTF-8/, get(SELECT, '*/*', '&x=%ff')],
    [405, /PUT/, fetch(server.url, { method: 'PUT' })],
    [406, /Accept/, get('ASK {}', 'text/csv')],
    [406, /U\+0008/, get('SELECT ("\\b" AS ?x) {}', 'application/xml')],
    [413, /limit/, post('application/sparql-query', ' '.repeat(2 ** 20 + 1))],
    [415, /Content-Type/, post('text/plain', SELECT)],
  ] as const;
  for (const [status, reason, pending] of cases) {
    const response = await pending;
    assert.match(await response.text(), reason);
    assert.equal(response.status, status);
    assert.equal(response.headers.get('access-control-allow-origin'), null);
  }
});

test('an answer that fails midway does not look whole', async () => {
  const query = `SELECT ?x { VALUES ?x { "${'a'.repeat(70_000)}" "\\b" } } ORDER BY DESC(?x)`;
  const headers = { 'content-type': 'application/sparql-query', accept: 'application/xml' };
  await assert.rejects(
    fetch(server.url, { method: 'POST', headers, body: query }).then(({ body }) => text(body!)),
    /terminated|fetch failed/,
  );
});

test('a query past the limit gets 503, and one whose client leaves is aborted', async () => {
  let seen: AbortSignal | undefined;
  const query: Graph['query'] = (_, options) =>
    new Promise((_, reject) => (seen = options!.signal!).addEventListener('abort', () => reject(new Error('aborted'))));
  await using busy = await serveSparql({ query }, { maxQueries: 1 });
  const leaving = new AbortController();
  const first = assert.rejects(fetch(`${busy.url}?query=ASK{}`, { signal: leaving.signal }), { name: 'AbortError' });
  await waitUntil('the query runs', () => seen !== undefined);
  assert.equal((await get(SELECT, '*/*', '', busy.url)).status, 503);
  leaving.abort();
  await first;
  await waitUntil('it is aborted', () => seen!.aborted);
});

test('named-graph-uri chooses the named graphs, and N-Triples can be read back', async () => {
  const named = async (iri: string) =>
    (await get('SELECT ?o { GRAPH ?g { ?s ?p ?o } }', 'text/csv', `&named-graph-uri=${iri}`)).text();
  assert.deepEqual([await named('x:g'), await named('x:other')], ['o\r\nnamed\r\n', 'o\r\n']);
  const response = await get('CONSTRUCT { ?s ?p ?o, 1, [] } { ?s ?p ?o }', 'application/n-triples');
  const objects = new Parser({ format: 'N-Triples' }).parse(await response.text()).map(({ object }) => object);
  assert.deepEqual(
    objects.map(({ termType }) => termType),
    ['Literal', 'Literal', 'BlankNode'],
  );
  assert.ok(make.literal(AWKWARD, 'en').equals(objects[0]));
});

test('only an allowed origin may read answers and refusals', async () => {
  await using open = await serveSparql(graph, { allowOrigins: ['https://example.org/'] });
  for (const [method, search] of [
    ['OPTIONS', ''],
    ['GET', '?query=ASK{}'],
    ['GET', '?query=ASK'],
  ]) {
    for (const [origin, allowed] of [
      ['https://example.org', 'https://example.org'],
      ['https://example.org.test', null],
    ] as const) {
      const { headers } = await fetch(open.url + search, { method, headers: { origin } });
      assert.deepEqual([headers.get('access-control-allow-origin'), headers.get('vary')], [allowed, 'Accept, Origin']);
    }
  }
});

test('a reader that never reads holds up its own answer, and neither others nor close', async () => {
  let rowCount = 0;
  function* endless() {
    for (const o = make.literal('a'.repeat(100_000)); ; rowCount++) yield { o };
  }
  const query: Graph['query'] = (source) =>
    source === 'endless' ? Promise.resolve({ type: 'select', variables: ['o'], rows: endless() }) : graph.query(source);
  await using own = await serveSparql({ query });
  // On Node 24 the reset reaches the request too.
  const request = httpGet(`${own.url}?query=endless`).on('error', () => {});
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  for (let before = -1; before !== rowCount;) {
    before = rowCount;
    assert.equal((await get(SELECT, '*/*', '', own.url)).status, 200);
    assert.ok(rowCount < 1000, 'rows are made only as they are taken');
  }
  const cutOff = once(response, 'error');
  await own.close({ timeoutMs: 20 });
  response.resume();
  assert.match(String((await cutOff)[0]), /aborted/);
});

test('a full queue of heavy queries gives 503', async () => {
  await using full = await Graph.open({ threads: 1 });
  await using own = await serveSparql(full);
  const STALLING = `ASK { FILTER REGEX("${'a'.repeat(50)}!", "^(a+)+\\\\1$") }`;
  await assert.rejects(full.query(STALLING, { timeoutMs: 50 }), { code: 'TIMEOUT' });
  const controller = new AbortController();
  const waiting = Promise.allSettled(
    Array.from({ length: 1025 }, () => full.query(STALLING, { signal: controller.signal })),
  );
  const response = await get(STALLING, '*/*', '', own.url);
  controller.abort();
  await waiting;
  assert.match(await response.text(), /1024 heavy requests/);
  assert.deepEqual([response.status, response.headers.get('retry-after')], [503, '1']);
});

test('on loopback, only loopback names and given ones are answered', async () => {
  await using named = await serveSparql(graph, { allowHosts: ['Graph.example'] });
  const statusFor = async (url: string, host: string) => {
    const [response] = (await once(httpGet(`${url}?query=ASK{}`, { headers: { host } }), 'response')) as [
      IncomingMessage,
    ];
    return response.resume().statusCode;
  };
  for (const host of ['localhost:80', '[::1]', '127.0.0.1']) assert.equal(await statusFor(server.url, host), 200);
  for (const host of ['graph.example', '127.0.0.1.example']) assert.equal(await statusFor(server.url, host), 403);
  assert.deepEqual(
    [await statusFor(named.url, 'graph.example:8'), await statusFor(named.url, 'other.example')],
    [200, 403],
  );
  await assert.rejects(serveSparql(graph, { allowHosts: 'graph.example' as never }), { code: 'INVALID_ARGUMENT' });
});

test("an accidental error goes to onError and not to the client, and a client's own mistake the other way", async () => {
  const [accident, seen] = [new TypeError('the password is 1234'), [] as unknown[]];
  const query: Graph['query'] = (source) => (source === 'fail' ? Promise.reject(accident) : graph.query(source));
  await using own = await serveSparql({ query }, { onError: (error) => seen.push(error) });
  const response = await get('fail', '*/*', '', own.url);
  assert.deepEqual([response.status, await response.text()], [500, 'the server failed to answer\n']);
  assert.equal((await get('SELECT {', '*/*', '', own.url)).status, 400);
  assert.deepEqual(seen, [accident]);
});

test("the protocol's CSV holds a formula as it is, and long text is escaped whole", async () => {
  assert.equal(await (await get('SELECT ("=1+1" AS ?x) {}', 'text/csv')).text(), 'x\r\n=1+1\r\n');
  const long = `a${'😀'.repeat(70_000)}<`;
  const headers = { 'content-type': 'application/sparql-query', accept: 'application/xml' };
  const response = await fetch(server.url, { method: 'POST', headers, body: `SELECT ("${long}" AS ?x) {}` });
  assert.ok((await response.text()).includes(`<literal>${long.replace('<', '&lt;')}</literal>`));
});

test('the format is the best that Accept allows', async () => {
  const cases: [accept: string, type: string][] = [
    ['', 'application/sparql-results+json'],
    ['text/html, image/gif, *; q=.2, */*; q=.2', 'application/sparql-results+json'],
    ['Application/JSON; charset=UTF-8', 'application/json'],
    ['text/csv; header=present', 'text/csv'],
    ['text/csv; profile="a,b;q=1"; q=0.1, application/json; version=2; q=0.5', 'application/json'],
    ['text/csv;q=0.5, application/xml;q=0.9', 'application/xml'],
    ['*/*, text/tab-separated-values', 'text/tab-separated-values'],
    ['application/sparql-results+json;q=0, */*', 'application/sparql-results+xml'],
  ];
  for (const [accept, type] of cases) {
    const response = await get(SELECT, accept);
    await response.text();
    assert.equal(response.headers.get('content-type'), `${type}; charset=utf-8`, accept);
  }
});

test('with no query it describes itself, and says whether its default graph is the union', async () => {
  await using union = await Graph.open({ threads: 0, unionDefaultGraph: true });
  await union.load(graph.match());
  await using own = await serveSparql(union);
  const factsAt = async (url: string, name: string) =>
    new Parser()
      .parse(await (await fetch(url)).text())
      .filter(({ predicate }) => predicate.value === `http://www.w3.org/ns/sparql-service-description#${name}`)
      .map(({ object }) => object.value.replace(/.*#/, ''));
  assert.deepEqual(await factsAt(own.url, 'endpoint'), [own.url]);
  assert.deepEqual(
    [await factsAt(own.url, 'feature'), await factsAt(server.url, 'feature')],
    [['UnionDefaultGraph'], []],
  );
  const count = async (url: string, more: string) =>
    (await (await get('SELECT (COUNT(*) AS ?n) { ?s ?p ?o }', 'text/csv', more, url)).text()).replace(
      /^n\s+|\s+$/g,
      '',
    );
  assert.equal(await count(own.url, ''), '2');
  assert.equal(await count(own.url, '&default-graph-uri=x:g'), '1');
  assert.equal(await count(own.url, '&union-default-graph=false'), '1');
  assert.equal(await count(server.url, '&union-default-graph=true'), '2');
  assert.match(await count(server.url, '&union-default-graph=yes'), /one of true, false/);
});

test('a graph comes in each format that is asked for, and a browser may run nothing of it', async () => {
  for (const [type, start] of [
    ['application/rdf+xml', /^<\?xml/],
    ['application/ld+json', /^[[{]/],
    ['application/n-quads', /^<x:s> <urn:p> /],
  ] as const) {
    const response = await get('CONSTRUCT { ?s <urn:p> ?o } { ?s ?p ?o }', `text/turtle;q=0.5, ${type}`);
    assert.match(await response.text(), start);
    assert.equal(response.headers.get('content-type'), `${type}; charset=utf-8`);
    assert.match(response.headers.get('content-security-policy')!, /^default-src 'none'; sandbox/);
  }
});

test('/health follows the graph, and /metrics counts queries and refusals', async () => {
  await using closing = await Graph.open({ threads: 0 });
  await using own = await serveSparql(closing);
  const read = async (path: string) => {
    const response = await fetch(`http://${own.address}${path}`);
    return `${response.status} ${await response.text()}`;
  };
  assert.equal(await read('/health'), '200 OK');
  for (const path of ['/sparql?query=ASK{}', '/sparql?query=ASK', '/other']) await read(path);
  const lines = (await read('/metrics')).split('\n');
  for (const line of [
    'queries_total 2',
    'errors_total 1',
    'quads 0',
    'query_duration_seconds_count 2',
    'failed_requests_total{status="400"} 1',
    'failed_requests_total{status="404"} 1',
  ])
    assert.ok(lines.includes(`farlane_sparql_${line}`), line);
  await closing.close();
  assert.match(await read('/health'), /^503 CLOSED/);
});

test('/health gives the nodes 2 s, and tells of one that is silent', async () => {
  const ping = ({ timeoutMs }: WaitOptions = {}) =>
    Promise.reject(new FarlaneError('TIMEOUT', `waiting for node 1 for ${timeoutMs} ms`));
  await using own = await serveSparql({ query: (text) => graph.query(text), ping });
  const response = await fetch(`http://${own.address}/health`);
  assert.equal(`${response.status} ${await response.text()}`, '503 TIMEOUT: waiting for node 1 for 2000 ms\n');
});
