import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { FarlaneError, Graph, serveSparql } from 'farlane/graph';
import { SparqlEndpointFetcher } from 'fetch-sparql-endpoint';
import { ROOM_HINT } from '#src/core/index.js';
import { waitUntil } from '../../support/waiting.js';
import { quadsOf, startCluster } from '../cluster/rig.js';
import { FORM_TYPE, startEndpoint, TURTLE_TYPE, UNCHANGED, UPDATE_TYPE } from './endpoint-rig.js';

const insert = (value: string) => `INSERT DATA { <urn:s> <urn:p> ${JSON.stringify(value)} }`;
const formOf = (fields: Record<string, string>) => new URLSearchParams(fields).toString();
const COPY = 'INSERT { GRAPH <urn:h> { ?s ?p ?o } } WHERE';

/** Every way to write. */
const WRITES = [
  ['POST', '/sparql', UPDATE_TYPE, 'CLEAR ALL'],
  ['POST', '/sparql', FORM_TYPE, 'update=CLEAR+ALL'],
  ['POST', '/sparql?update=CLEAR+ALL', FORM_TYPE, ''],
  ['PUT', '/store?default', TURTLE_TYPE, ''],
  ['POST', '/store?default', { 'content-type': 'text/plain' }, '<urn:s> <urn:p> "c" .'],
  ['POST', '/store', TURTLE_TYPE, '<urn:s> <urn:p> "c" .'],
  ['PUT', '/store/direct', TURTLE_TYPE, '<urn:s> <urn:p> "c" .'],
  ['DELETE', '/store?graph=urn:g', {}, undefined],
] as const;

test('an update comes as a form or as the body, and gives its counts to a client that asks', async (context) => {
  const { server, send, contents } = await startEndpoint(context);
  const awkward = 'c "+&%\\ \n é😀';
  await new SparqlEndpointFetcher().fetchUpdate(server.url, insert(awkward));
  const plain = await send('POST', '/sparql', FORM_TYPE, formOf({ update: insert(`${awkward}2`) }));
  assert.deepEqual([plain.status, plain.body], [204, '']);
  const text = `DELETE DATA { <urn:s> <urn:p> "a" }; INSERT DATA { <urn:s> <urn:p> <relative>, "d" }`;
  const counted = await send('POST', '/sparql', { ...UPDATE_TYPE, accept: 'application/json' }, text);
  assert.deepEqual([counted.status, JSON.parse(counted.body)], [200, { addedCount: 2, deletedCount: 1 }]);
  assert.equal((await send('POST', '/sparql', UPDATE_TYPE, '')).status, 204);
  assert.deepEqual(await contents(), ['b in urn:g', awkward, `${awkward}2`, 'd', `http://${server.address}/relative`]);
});

test('using-graph-uri and using-named-graph-uri give the dataset of WHERE', async (context) => {
  const { send, contents } = await startEndpoint(context);
  await send('POST', '/sparql?using-named-graph-uri=urn:other', UPDATE_TYPE, `${COPY} { GRAPH ?g { ?s ?p ?o } }`);
  assert.deepEqual(await contents(), UNCHANGED);
  await send('POST', '/sparql', FORM_TYPE, formOf({ update: `${COPY} { ?s ?p ?o }`, 'using-graph-uri': 'urn:g' }));
  assert.deepEqual(await contents(), [...UNCHANGED, 'b in urn:h']);
});

test('an update may be larger than a query, within its own limit', async (context) => {
  const { send, graph } = await startEndpoint(context);
  assert.equal((await send('POST', '/sparql', UPDATE_TYPE, insert('x'.repeat(2 ** 21)))).status, 204);
  const tooLarge = await send('POST', '/sparql', { ...UPDATE_TYPE, 'content-length': 2 ** 24 + 1 });
  assert.deepEqual([tooLarge.status, graph.stats().quadCount], [413, 3]);
});

test('a bad update gets 400 and its reason, and changes nothing', async (context) => {
  const { send, contents } = await startEndpoint(context);
  for (const [reason, method, path, headers, body] of [
    [/SYNTAX_ERROR/, 'POST', '/sparql', UPDATE_TYPE, 'CLEAR ALL; INSERT {'],
    [/urn:absent/, 'POST', '/sparql', UPDATE_TYPE, 'CLEAR ALL; LOAD <urn:absent>'],
    [/query/, 'POST', '/sparql', UPDATE_TYPE, 'ASK {}'],
    [/update/, 'POST', '/sparql', FORM_TYPE, 'query=CLEAR+ALL'],
    [/with POST/, 'GET', '/sparql?update=CLEAR+ALL', {}, undefined],
    [/one update.*not 2/, 'POST', '/sparql', FORM_TYPE, 'update=CLEAR+ALL&update=CLEAR+ALL'],
    [/"query"/, 'POST', '/sparql', FORM_TYPE, 'update=CLEAR+ALL&query=ASK{}'],
    [/"default-graph-uri"/, 'POST', '/sparql?default-graph-uri=urn:g', UPDATE_TYPE, 'DELETE WHERE { ?s ?p ?o }'],
    [
      /WITH/,
      'POST',
      '/sparql?using-graph-uri=urn:g',
      UPDATE_TYPE,
      'WITH <urn:g> DELETE { ?s ?p ?o } WHERE { ?s ?p ?o }',
    ],
  ] as const) {
    const answer = await send(method, path, headers, body);
    assert.match(answer.body, reason);
    assert.equal(answer.status, 400, answer.body);
  }
  assert.deepEqual(await contents(), UNCHANGED);
});

test("a client's LOAD reaches no file and no address", async (context) => {
  const { send, contents } = await startEndpoint(context);
  const folder = mkdtempSync(join(tmpdir(), 'farlane-'));
  context.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'private.nt'), '<urn:s> <urn:p> "private" .\n');
  let connectionCount = 0;
  const other = createServer((_, response) => response.end()).on('connection', () => connectionCount++);
  await once(other.listen(0, '127.0.0.1'), 'listening');
  context.after(() => other.close());
  const address = `http://127.0.0.1:${(other.address() as AddressInfo).port}/data.nt`;
  for (const iri of [pathToFileURL(join(folder, 'private.nt')).href, address]) {
    const refused = await send('POST', '/sparql?allowLoad=true', UPDATE_TYPE, `LOAD <${iri}>`);
    assert.match(`${refused.status} ${refused.body}`, /^400 .*LOAD/);
    await send('POST', '/sparql', UPDATE_TYPE, `LOAD SILENT <${iri}>`);
    const linked = await send(
      'POST',
      '/store?default',
      { 'content-type': 'application/ld+json' },
      `{"@context":"${iri}"}`,
    );
    assert.equal(linked.status, 400);
  }
  assert.deepEqual([await contents(), connectionCount], [UNCHANGED, 0]);
});

test('by default nothing can be written', async (context) => {
  const { send, contents } = await startEndpoint(context, { allowUpdates: undefined });
  for (const [method, path, headers, body] of WRITES) {
    const answer = await send(method, path, headers, body);
    assert.match(answer.body, /takes no updates.*--allow-updates/);
    assert.equal(answer.status, path.startsWith('/store') ? 405 : 400);
  }
  assert.deepEqual(await contents(), UNCHANGED);
  assert.doesNotMatch((await send('GET', '/sparql')).body, /SPARQL11Update/);
});

test('with a token, each write needs it as Bearer or Basic, and reading does not', async (context) => {
  const { send, contents } = await startEndpoint(context, { token: 'to:ken' });
  const basic = (pair: string) => `Basic ${Buffer.from(pair).toString('base64')}`;
  for (const authorization of [
    '',
    'Bearer',
    'Bearer to:ke',
    'Bearer to:ken2',
    'to:ken',
    basic('user:wrong'),
    basic('to:ken'),
  ]) {
    for (const [method, path, headers, body] of WRITES) {
      const answer = await send(method, path, { ...headers, authorization }, body);
      assert.equal(answer.status, 401, `${method} ${path} ${authorization}`);
      assert.match(
        answer.headers['www-authenticate']!,
        authorization.startsWith('Bearer') ? /^Bearer/ : /^Basic.*Bearer/,
      );
    }
  }
  assert.equal((await send('POST', '/sparql', FORM_TYPE, 'query=ASK{}')).status, 200);
  assert.equal((await send('GET', '/store?default')).status, 200);
  await send('POST', '/sparql', { ...UPDATE_TYPE, authorization: 'bearer to:ken' }, insert('c'));
  await send('POST', '/sparql', { ...UPDATE_TYPE, authorization: basic('anyone:to:ken') }, insert('d'));
  assert.deepEqual(await contents(), [...UNCHANGED, 'c', 'd']);
});

test('it does not start if other hosts could write with no token', async () => {
  await using graph = await Graph.open({ threads: 0 });
  for (const [options, message] of [
    [{ listen: ':0' }, /no token/],
    [{ listen: '0.0.0.0:0' }, /no token/],
    [{ allowHosts: ['proxy.example'] }, /as proxy.example with no token/],
    [{ token: '' }, /token must be/],
    [{ token: 'two words' }, /^(?!.*two words).*token must be/],
    [{ token: 'token', allowUpdates: false }, /needs allowUpdates/],
  ] as const)
    await assert.rejects(serveSparql(graph, { allowUpdates: true, ...options }), { code: 'INVALID_ARGUMENT', message });
});

test('another origin cannot write, even if it may read and has the token', async (context) => {
  const { server, send, contents } = await startEndpoint(context, { allowOrigins: ['*'], token: 'token' });
  const authorization = 'Bearer token';
  for (const foreign of [
    { origin: 'https://other.example' },
    { origin: 'null' },
    { origin: 'http://127.0.0.1:1' },
    { 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site', origin: `http://${server.address}` },
    // A page that has pointed its own name at loopback.
    { 'sec-fetch-site': 'same-origin', origin: 'http://rebound.example', host: 'rebound.example' },
  ]) {
    for (const [method, path, headers, body] of WRITES) {
      const { status } = await send(method, path, { ...headers, ...foreign, authorization }, body);
      assert.equal(status, 403, `${method} ${path} ${JSON.stringify(foreign)}`);
    }
  }
  await send('POST', '/sparql', { ...UPDATE_TYPE, authorization, origin: `http://${server.address}` }, insert('c'));
  assert.deepEqual(await contents(), [...UNCHANGED, 'c']);
});

test('the description and the metrics know of changes', async (context) => {
  const { server, send } = await startEndpoint(context);
  assert.match((await send('GET', '/sparql')).body, /#SPARQL11Update>.*#inputFormat>/s);
  await send('POST', '/sparql', UPDATE_TYPE, insert('c'));
  await send('POST', '/sparql', UPDATE_TYPE, 'INSERT');
  await send('PUT', '/store?default', TURTLE_TYPE, '<urn:s> <urn:p> 1, 2, 3 .');
  const lines = (await server.metrics()).split('\n');
  for (const line of [
    'updates_total 3',
    'update_errors_total 1',
    'update_duration_seconds_count 3',
    'running_updates 0',
    'added_quads_total 4',
    'deleted_quads_total 2',
    'queries_total 0',
  ])
    assert.ok(lines.includes(`farlane_sparql_${line}`), line);
});

/** A graph whose updates end as the test says. */
function scripted(graph: Graph, update: Graph['update']) {
  return { query: graph.query.bind(graph), load: graph.load.bind(graph), update };
}

test("a failure of the server's disk is no mistake of the client, and names no path", async () => {
  await using graph = await Graph.open({ threads: 0 });
  const update: Graph['update'] = (code) => {
    if (code === 'foreseen') return Promise.reject(new FarlaneError('LIMIT_EXCEEDED', '/private', { hint: ROOM_HINT }));
    const cause = Object.assign(new Error(code), { code, syscall: 'write' });
    return Promise.reject(new FarlaneError('LIMIT_EXCEEDED', 'cannot write /private/log', { cause }));
  };
  const seen: unknown[] = [];
  await using server = await serveSparql(scripted(graph, update), {
    allowUpdates: true,
    onError: (error) => seen.push(error),
  });
  for (const [body, status] of [
    ['ENOSPC', 507],
    ['foreseen', 507],
    ['EMFILE', 500],
  ] as const) {
    const response = await fetch(server.url, { method: 'POST', headers: UPDATE_TYPE, body });
    assert.doesNotMatch(await response.text(), /private/);
    assert.equal(response.status, status);
  }
  assert.equal(seen.length, 3);
});

test('waiting updates keep no query out, and at the close each is told how it really ended', async () => {
  await using graph = await Graph.open({ threads: 0 });
  let waitingCount = 0;
  const update: Graph['update'] = async (text, options) => {
    waitingCount++;
    await once(options!.signal!, 'abort');
    if (text === 'being synced') return { addedCount: 1, deletedCount: 0 };
    throw options!.signal!.reason;
  };
  const server = await serveSparql(scripted(graph, update), { allowUpdates: true, maxQueries: 1 });
  const answers = ['being synced', 'waiting'].map((body) =>
    fetch(server.url, { method: 'POST', headers: UPDATE_TYPE, body }),
  );
  await waitUntil('both wait', () => waitingCount === 2);
  assert.equal((await fetch(`${server.url}?query=ASK{}`)).status, 200);
  await server.close({ timeoutMs: 0 });
  assert.deepEqual(
    (await Promise.all(answers)).map(({ status }) => status),
    [204, 503],
  );
});

test("a cluster's endpoint takes no updates, and its /health follows every node", async (context) => {
  const { engines, graphs, load } = await startCluster(context);
  await load(quadsOf(':s :p :o .'));
  await assert.rejects(serveSparql(graphs[0]!, { allowUpdates: true }), { code: 'UNSUPPORTED' });
  await using server = await serveSparql(graphs[0]!);
  const health = async () => {
    const response = await fetch(`http://${server.address}/health`);
    return `${response.status} ${await response.text()}`;
  };
  assert.equal(await health(), '200 OK');
  await engines[2]!.close();
  assert.match(await health(), /^503 PEER_UNREACHABLE: node 2 \(c\)/);
  await waitUntil('the hint says what to do', async () => /\nhint: .*start it again/.test(await health()));
  assert.doesNotMatch(await health(), /listen/);
});
