import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { Graph, serveSparql, type SparqlServer } from 'farlane/graph';
import { DataFactory } from 'rdf-data-factory';
import { openBrowser } from '../../support/browser.js';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';
import { startEndpoint, UNCHANGED } from './endpoint-rig.js';

const make = new DataFactory();
const MARKUP = '<img src="/image" onerror="document.title = 1"></td><b>é😀</b>';
const SCRIPT_IRI = 'javascript:void(document.title=1)';
const [s, p] = [make.namedNode('x:s'), make.namedNode('x:p')];
const QUADS = [
  make.quad(s, p, make.literal(MARKUP, 'en')),
  make.quad(s, p, make.namedNode(SCRIPT_IRI)),
  make.quad(s, p, make.literal('=1+1')),
  ...Array.from({ length: 40 }, (_, at) => make.quad(s, p, make.literal(`v${at}`), make.namedNode('x:g'))),
];
const OBJECTS = 'SELECT ?o { ?s ?p ?o } ORDER BY STR(?o)';

describe('the page, in a browser', needs('chromium'), () => {
  let browser: Awaited<ReturnType<typeof openBrowser>>;
  let graph: Graph;
  let server: SparqlServer;
  let stalled: AbortSignal | undefined;
  const [requested, complaints]: [string[], string[]] = [[], []];

  before(async () => {
    [browser, graph] = await Promise.all([openBrowser(), Graph.open({ threads: 0 })]);
    await graph.load(QUADS);
    const query: Graph['query'] = (text, options) =>
      text === 'stall'
        ? new Promise((_, reject) => ((stalled = options!.signal!).onabort = () => reject(stalled!.reason)))
        : graph.query(text, options);
    server = await serveSparql({ query, explain: graph.explain.bind(graph), stats: () => graph.stats() });
    browser.events
      .on('Network.requestWillBeSent', ({ request }: { request: { url: string } }) => requested.push(request.url))
      .on('Runtime.exceptionThrown', (details) => complaints.push(JSON.stringify(details)))
      .on('Log.entryAdded', ({ entry }: { entry: { source: string; text: string } }) => {
        if (entry.source !== 'network') complaints.push(entry.text);
      });
    await browser.go(`http://${server.address}/`);
  });
  after(() => Promise.all([browser.close(), server.close().then(() => graph.close())]));

  const textsOf = (selector: string) =>
    browser.evaluate<string[]>(`Array.from(document.querySelectorAll('${selector}'), (each) => each.textContent)`);
  const press = (label: string) =>
    browser.evaluate(
      `[...document.querySelectorAll('button')].find((each) => each.textContent === '${label}').click()`,
    );
  const type = (text: string, isUnion = false) =>
    browser.evaluate(`document.querySelector('#query').value = ${JSON.stringify(text)};
      document.querySelector('#union').checked = ${isUnion}`);
  const settled = () =>
    waitUntil('the page has its answer', () => browser.evaluate<boolean>(`document.querySelector('#stop').hidden`));
  async function run(text: string, { button = 'Run', isUnion = false } = {}) {
    await type(text, isUnion);
    await press(button);
    await settled();
  }
  async function download(label: string, name: string) {
    const progress = on(browser.events, 'Browser.downloadProgress') as AsyncIterable<[{ state: string }]>;
    await press(label);
    for await (const [{ state }] of progress) if (state !== 'inProgress') break;
    return readFileSync(join(browser.downloadPath, name), 'utf8');
  }

  test('runs its first query on Ctrl+Enter', async () => {
    assert.deepEqual(await textsOf('#facts'), ['43 quads']);
    assert.equal((await textsOf('#update[hidden], #token[hidden]')).length, 2);
    await browser.send('Input.dispatchKeyEvent', { type: 'keyDown', key: 'Enter', modifiers: 2 });
    await waitUntil('there is a table', async () => (await textsOf('th')).length > 0);
    assert.deepEqual(await textsOf('th'), ['?subject', '?predicate', '?object']);
    assert.match((await textsOf('#status'))[0]!, /^3 rows/);
  });

  test('data stays text, in the table and in its CSV', async () => {
    await run(OBJECTS);
    assert.deepEqual(await textsOf('td'), [`${MARKUP} @en`, '=1+1', `<${SCRIPT_IRI}>`]);
    assert.deepEqual(await textsOf('a, img, td b'), []);
    assert.equal((await download('CSV', 'result.csv')).split('\r\n')[2], "'=1+1");
  });

  test('a huge result is shown in part, and downloaded whole', async () => {
    await run('SELECT ?a ?b { ?s ?p ?a, ?b }', { isUnion: true });
    assert.equal((await textsOf('tbody tr')).length, 1000);
    assert.match((await textsOf('#status'))[0]!, /^Only the first 1,000 rows/);
    await type('not the query that was run');
    const { results } = JSON.parse(await download('JSON', 'result.json')) as { results: { bindings: unknown[] } };
    assert.equal(results.bindings.length, 43 * 43);
    await run(`SELECT ("${'a'.repeat(5000)}" AS ?long) ?unbound {}`);
    assert.deepEqual(await textsOf('td'), [`${'a'.repeat(1000)} … and 4,000 characters more`, '']);
  });

  test('shows an answer, triples and a plan', async () => {
    await run('ASK { ?s ?p 1 }');
    assert.deepEqual(await textsOf('td'), ['false xsd:boolean']);
    await run('PREFIX ex: <x:> CONSTRUCT { ex:s ex:p "" } {}');
    assert.deepEqual(await textsOf('td'), ['ex:s', 'ex:p', '']);
    assert.equal(await download('N-Triples', 'result.nt'), '<x:s> <x:p> "" .\n');
    await run('SELECT * { ?s <x:p> ?o }', { button: 'Plan' });
    assert.deepEqual(await textsOf('th'), ['estimated', 'rows', 'plan']);
    assert.match((await textsOf('td')).join('|'), /\|3\|[^|]*x:p/);
  });

  test('an error takes the place of the result, and Stop ends a query', async () => {
    await run('SELECT * {\n<b>x</b> }');
    assert.match((await textsOf('#error'))[0]!, /^SYNTAX_ERROR: .*line 2/);
    assert.deepEqual(await textsOf('table, #downloads button, #error *'), []);
    await type('stall');
    await press('Run');
    await waitUntil('the query runs', () => stalled !== undefined);
    await press('Stop');
    await waitUntil('the query is aborted', () => stalled!.aborted);
    await settled();
    assert.deepEqual(await textsOf('#status, #error'), ['Stopped.', '']);
  });

  test('it has asked for nothing but the endpoint, and its policy lets in no other script', async () => {
    const others = requested.filter((url) => url !== server.url && !url.startsWith('data:'));
    assert.deepEqual([others, complaints], [[`http://${server.address}/`], []]);
    await assert.rejects(browser.evaluate(`document.body.innerHTML = '<b>'`), /TrustedHTML/);
  });

  test('a link fills in the editor, and does not run', async () => {
    await browser.go('about:blank');
    await browser.go(`${server.url}#${new URLSearchParams({ query: OBJECTS }).toString()}`);
    assert.equal(await browser.evaluate(`document.querySelector('#query').value`), OBJECTS);
    assert.deepEqual(await textsOf('#status'), ['']);
  });

  test('only its Update button changes the graph, and only with the token', async (context) => {
    const { server: own, contents } = await startEndpoint(context, { token: 'token' });
    const change = 'DROP GRAPH <urn:g>; INSERT DATA { <urn:s> <urn:p> "c", "d" }';
    await browser.go(own.url);
    await run(change, { button: 'Update' });
    assert.match((await textsOf('#error'))[0]!, /needs the token/);
    await browser.evaluate(`document.querySelector('#token').value = 'token'`);
    await run(change);
    assert.deepEqual(await contents(), UNCHANGED);
    await run(change, { button: 'Update' });
    assert.deepEqual(await textsOf('#facts, #status'), ['3 quads', 'Added 2 quads, and deleted 1.']);
    assert.deepEqual(await contents(), ['a', 'c', 'd']);
  });

  test('a page of another origin may read, and cannot write by fetch, beacon or form', async (context) => {
    const { server: own, contents } = await startEndpoint(context, { allowOrigins: ['*'] });
    const other = createServer((_, response) =>
      response.setHeader('content-type', 'text/html').end('<form method="post"></form>'),
    );
    await once(other.listen(0, '127.0.0.1'), 'listening');
    context.after(() => other.close().closeAllConnections());
    await browser.go(`http://127.0.0.1:${(other.address() as AddressInfo).port}/`);
    const statuses = await browser.evaluate(`(async () => {
      const [sparql, store] = ['${own.url}', 'http://${own.address}/store?default'];
      const [update, triple] = [new URLSearchParams({ update: 'CLEAR ALL' }), '<urn:s> <urn:p> "c" .'];
      const post = (url, body, more) => fetch(url, { method: 'POST', body, ...more }).then(({ status }) => status, () => 'blocked');
      const statuses = await Promise.all([
        post(sparql, new URLSearchParams({ query: 'ASK {}' })),
        post(sparql, update),
        post(sparql, 'CLEAR ALL', { headers: { 'content-type': 'application/sparql-update' } }),
        post(store, new Blob([triple]), { mode: 'no-cors', referrerPolicy: 'no-referrer' }),
        post(store, triple, { method: 'PUT' }),
        post(store, undefined, { method: 'DELETE' }),
      ]);
      navigator.sendBeacon(store, triple);
      const field = Object.assign(document.createElement('input'), { name: 'update', value: 'CLEAR ALL' });
      Object.assign(document.forms[0], { action: sparql }).append(field);
      setTimeout(() => document.forms[0].submit());
      return statuses;
    })()`);
    assert.deepEqual(statuses, [200, 403, 403, 0, 'blocked', 'blocked']);
    await waitUntil('all five are refused', async () => (await own.metrics()).includes('{status="403"} 5'));
    assert.deepEqual(await contents(), UNCHANGED);
  });
});
