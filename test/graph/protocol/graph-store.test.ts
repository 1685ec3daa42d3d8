import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readlinkSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { Graph, serveSparql } from 'farlane/graph';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';
import { quadsOf } from '../cluster/rig.js';
import { answerOf, startEndpoint, TURTLE_TYPE, UNCHANGED, UPDATE_TYPE } from './endpoint-rig.js';

const folder = (process.env.TMPDIR = mkdtempSync(join(tmpdir(), 'farlane-')));
after(() => rmSync(folder, { recursive: true }));

const triple = (value: string) => `<urn:s> <urn:p> ${JSON.stringify(value)} .\n`;
const typed = (type: string) => ({ 'content-type': type });
const N_TRIPLES = { accept: 'application/n-triples' };

function openUploadCount(): number {
  const isUpload = (name: string) => {
    try {
      return readlinkSync(`/proc/self/fd/${name}`).includes('farlane-upload');
    } catch {
      return false;
    }
  };
  return readdirSync('/proc/self/fd').filter(isUpload).length;
}

test('a named graph is made, replaced, added to, read and deleted, with the statuses of the protocol', async (context) => {
  const { send, contents } = await startEndpoint(context);
  const iri = 'http://example.org/a/../é?x=1&y=%20#z';
  const path = `/store?graph=${encodeURIComponent(iri)}`;
  const steps = [
    ['GET', undefined, 404, []],
    ['HEAD', undefined, 404, []],
    ['DELETE', undefined, 404, []],
    ['PUT', triple('c'), 201, ['c']],
    ['PUT', triple('d'), 204, ['d']],
    ['POST', triple('e'), 204, ['d', 'e']],
    ['POST', '', 204, ['d', 'e']],
    ['HEAD', undefined, 200, ['d', 'e']],
    ['GET', undefined, 200, ['d', 'e']],
    ['DELETE', undefined, 204, []],
    ['POST', triple('f'), 201, ['f']],
    ['PUT', '', 204, []],
    ['GET', undefined, 404, []],
  ] as const;
  for (const [method, body, status, values] of steps) {
    const answer = await send(method, path, { ...TURTLE_TYPE, ...N_TRIPLES }, body);
    assert.equal(answer.status, status, `${method} ${body}: ${answer.body}`);
    if (method === 'GET' && status === 200) assert.equal(answer.body, values.map(triple).join(''));
    assert.deepEqual(await contents(), [...UNCHANGED, ...values.map((value) => `${value} in ${iri}`)]);
  }
});

test('?default is the unnamed graph alone, also where queries see the union, and it is always there', async (context) => {
  const { send, contents } = await startEndpoint(context);
  assert.equal((await send('PUT', '/store?default', TURTLE_TYPE, triple('c'))).status, 204);
  assert.deepEqual(await contents(), ['b in urn:g', 'c']);
  assert.equal((await send('DELETE', '/store?default')).status, 204);
  const empty = await send('GET', '/store?default');
  assert.deepEqual([empty.status, empty.body, await contents()], [200, '', ['b in urn:g']]);
  await using union = await Graph.open({ threads: 0, unionDefaultGraph: true });
  await union.load(quadsOf(':s :p "a" . :g { :s :p "b" }'));
  await using server = await serveSparql(union);
  assert.equal(
    await (await fetch(`http://${server.address}/store?default`, { headers: N_TRIPLES })).text(),
    triple('a'),
  );
});

test('what GET gives in each format, PUT takes, also gzipped or with no type', async (context) => {
  const { send } = await startEndpoint(context);
  const source = '<urn:s> <http://example.org/p> "é😀 \\"<&\\n"@en .\n';
  await send('PUT', '/store?default', typed('application/trig; charset=UTF-8'), source);
  let count = 0;
  for (const type of [
    'text/turtle',
    'application/n-triples',
    'application/n-quads',
    'application/rdf+xml',
    'application/ld+json',
  ]) {
    const { body, headers } = await send('GET', '/store?default', { accept: type });
    for (const [head, bytes] of [
      [typed(headers['content-type']!), body],
      [{ ...typed(type), 'content-encoding': 'gzip' }, gzipSync(body)],
      [{}, body],
    ] as const) {
      const path = `/store?graph=urn:copy${count++}`;
      assert.equal((await send('PUT', path, head, bytes)).status, 201, type);
      assert.equal((await send('GET', path, N_TRIPLES)).body, source, type);
    }
  }
});

test('the store itself gives a dump, takes one, and makes a new graph of triples', async (context) => {
  const [one, other] = [await startEndpoint(context), await startEndpoint(context)];
  const made = await one.send('POST', '/store', TURTLE_TYPE, triple('c'));
  const location = made.headers.location!;
  assert.equal(made.status, 201);
  assert.equal(await (await fetch(location, { headers: N_TRIPLES })).text(), triple('c'));
  const dump = await one.send('GET', '/store');
  await other.graph.update('CLEAR ALL');
  assert.equal((await other.send('POST', '/store', typed(dump.headers['content-type']!), dump.body)).status, 204);
  assert.deepEqual(await other.contents(), [...UNCHANGED, `c in ${location}`]);
});

test('relative IRIs are relative to the graph, and each upload has its own blank nodes', async (context) => {
  const { send, contents, graph } = await startEndpoint(context);
  await send('PUT', '/store?graph=http://example.org/g', TURTLE_TYPE, '<urn:s> <urn:p> <#me> .');
  assert.deepEqual(await contents(), [...UNCHANGED, 'http://example.org/g#me in http://example.org/g']);
  for (let round = 0; round < 2; round++) await send('POST', '/store?default', TURTLE_TYPE, '_:a <urn:p> 1 .');
  assert.equal(graph.stats().quadCount, 5);
});

test('a bad request changes nothing, and its reason names no file of the server', async (context) => {
  const { send, contents } = await startEndpoint(context, { maxUploadBytes: 10_000 });
  const [good, large] = [triple('c'), triple('c').repeat(1000)];
  const G = '/store?graph=urn:g';
  const otherGraph = '{"@id":"urn:h","@graph":{"@id":"urn:s","urn:p":1}}';
  for (const [status, reason, method, path, headers, body] of [
    [400, /^SYNTAX_ERROR: the body, line 2/, 'PUT', G, TURTLE_TYPE, `${good}oops`],
    [400, /the body, line 1.*UTF-8/, 'PUT', G, TURTLE_TYPE, Buffer.from(triple('é'), 'latin1')],
    [400, /the body is XML.*\nhint: .*Content-Type/, 'PUT', G, TURTLE_TYPE, '<?xml version="1.0"?>'],
    [400, /is empty/, 'PUT', G, {}, ''],
    [400, /cut short/, 'PUT', G, TURTLE_TYPE, gzipSync(good).subarray(0, -6)],
    [400, /urn:h/, 'PUT', G, typed('application/n-quads'), '<urn:s> <urn:p> "c" <urn:h> .'],
    [400, /urn:g/, 'POST', '/store?default', typed('application/trig'), `<urn:g> { ${good} }`],
    [400, /urn:h/, 'PUT', G, typed('application/ld+json'), otherGraph],
    [400, /absolute IRI/, 'PUT', '/store?graph=relative', TURTLE_TYPE, good],
    [400, /absolute IRI/, 'DELETE', `/store?graph=${encodeURIComponent('urn:x>; CLEAR ALL #')}`, {}, undefined],
    [400, /absolute IRI/, 'DELETE', '/store?graph=', {}, undefined],
    [400, /no other parameter/, 'POST', '/store?grahp=urn:g', TURTLE_TYPE, good],
    [400, /no other parameter/, 'DELETE', `${G}&default`, {}, undefined],
    [400, /needs \?graph/, 'DELETE', '/store', {}, undefined],
    [400, /needs \?graph/, 'PUT', '/store', TURTLE_TYPE, good],
    [400, /If-None-Match/, 'PUT', G, { ...TURTLE_TYPE, 'if-none-match': '*' }, good],
    [400, /multipart/, 'POST', G, typed('multipart/form-data; boundary=x'), good],
    [405, /PATCH/, 'PATCH', G, UPDATE_TYPE, 'CLEAR ALL'],
    [406, /Accept/, 'GET', G, { accept: 'text/csv' }, undefined],
    [413, /10000 bytes/, 'PUT', G, TURTLE_TYPE, large],
    [413, /10000 bytes/, 'PUT', G, { ...TURTLE_TYPE, 'transfer-encoding': 'chunked' }, large],
    [413, /10000 bytes/, 'PUT', G, TURTLE_TYPE, gzipSync(large)],
    [415, /twice/, 'PUT', G, TURTLE_TYPE, gzipSync(gzipSync(large))],
    [415, /text\/turtle/, 'PUT', G, typed('text/csv'), good],
    [415, /charset/, 'PUT', G, typed('text/turtle; charset=latin1'), good],
    [415, /Content-Encoding/, 'PUT', G, { ...TURTLE_TYPE, 'content-encoding': 'br' }, good],
  ] as const) {
    const answer = await send(method, path, headers, body);
    assert.match(answer.body, reason);
    assert.equal(answer.status, status, answer.body);
    assert.doesNotMatch(answer.body, /\/dev\/|farlane-|--[a-z]/);
  }
  assert.deepEqual(await contents(), UNCHANGED);
  await waitUntil('the files are closed', () => openUploadCount() === 0);
});

test('a slow upload holds up no writer, and an abandoned one leaves nothing', async (context) => {
  const { server, begin, send, contents } = await startEndpoint(context);
  const [slow, abandoned, cutOff] = ['slow', 'abandoned', 'cut off'].map((value) => {
    const upload = begin('PUT', '/store?graph=urn:g', TURTLE_TYPE);
    upload.write(triple(value));
    return upload;
  });
  await waitUntil(
    'all three are taken in, in files with no name',
    () => openUploadCount() === 3 && readdirSync(folder).length === 0,
  );
  assert.equal((await send('PUT', '/store?default', TURTLE_TYPE, triple('c'))).status, 204);
  abandoned!.destroy();
  await waitUntil('its file is closed', () => openUploadCount() === 2);
  assert.deepEqual(await contents(), ['b in urn:g', 'c']);
  assert.equal((await answerOf(slow!.end(triple('whole')))).status, 204);
  const [answer] = await Promise.all([answerOf(cutOff!), server.close({ timeoutMs: 0 })]);
  assert.deepEqual([answer.status, openUploadCount()], [503, 0]);
  assert.deepEqual(await contents(), ['c', 'slow in urn:g', 'whole in urn:g']);
});

test('an upload has time for as long as it keeps coming, and gets 408 when it stalls', async (context) => {
  const { begin, contents } = await startEndpoint(context);
  // The test runs the server's timers of a minute itself.
  const timers: { expire: () => void; refreshCount: number }[] = [];
  const { setTimeout: real } = globalThis;
  context.mock.method(globalThis, 'setTimeout', (expire: () => void, delayMs: number) => {
    if (delayMs !== 60_000) return real(expire, delayMs);
    const at = timers.push({ expire, refreshCount: 0 }) - 1;
    return Object.assign(real(expire, delayMs), { refresh: () => timers[at]!.refreshCount++ });
  });
  const upload = begin('PUT', '/store?graph=urn:g', TURTLE_TYPE);
  for (const count of [1, 2]) {
    upload.write(triple('c'));
    await waitUntil('its time begins again', () => timers[0]?.refreshCount === count);
  }
  timers[0]!.expire();
  assert.equal((await answerOf(upload)).status, 408);
  await waitUntil('its file is closed', () => openUploadCount() === 0);
  assert.deepEqual(await contents(), UNCHANGED);
});

test('a client that waits to be asked sends no body that would be refused', async (context) => {
  const { begin } = await startEndpoint(context, { token: 'token' });
  const headers = { ...TURTLE_TYPE, expect: '100-continue' };
  const refused = begin('PUT', '/store?default', headers).on('continue', () => assert.fail('it was asked'));
  assert.equal((await answerOf(refused)).status, 401);
  const asked = begin('PUT', '/store?default', { ...headers, authorization: 'Bearer token' });
  await once(asked, 'continue');
  assert.equal((await answerOf(asked.end(triple('c')))).status, 204);
});

test('a query sees a PUT whole or not at all', async (context) => {
  const { send, graph } = await startEndpoint(context);
  const version = (round: number) => Array.from({ length: 50 }, (_, at) => triple(`${round}-${at}`)).join('');
  await send('PUT', '/store?default', TURTLE_TYPE, version(0));
  let isWriting = true;
  const writes = Promise.all(
    [1, 2, 3, 4, 5, 6].map((round) => send('PUT', '/store?default', TURTLE_TYPE, version(round))),
  );
  void writes.finally(() => (isWriting = false));
  while (isWriting) {
    const rounds = (await send('GET', '/store?default', N_TRIPLES)).body.match(/"\d/g)!;
    assert.deepEqual([rounds.length, new Set(rounds).size], [50, 1]);
  }
  assert.deepEqual([(await writes).map(({ status }) => status), graph.stats().quadCount], [Array(6).fill(204), 51]);
});

test('curl puts a file, posts a form of files, and updates', needs('curl'), async (context) => {
  const { server, contents } = await startEndpoint(context, { token: 'token' });
  const files = mkdtempSync(join(folder, 'files-'));
  context.after(() => rmSync(files, { recursive: true }));
  for (const [name, content] of Object.entries({
    'c.ttl': triple('c'),
    'd.nt.gz': gzipSync(triple('d')),
    'e.ttl': triple('e'),
    'bad.ttl': 'oops',
  }))
    writeFileSync(join(files, name), content);
  const curl = async (path: string, ...words: string[]) => {
    const all = [
      '-qsS',
      '--noproxy',
      '*',
      '-w',
      '%{http_code}',
      '-u',
      ':token',
      ...words,
      `http://${server.address}${path}`,
    ];
    return (await promisify(execFile)('curl', all, { cwd: files })).stdout;
  };
  assert.equal(await curl('/store?graph=urn:h', '-T', 'c.ttl'), '201');
  assert.match(await curl('/store?default', '-F', 'a=@c.ttl', '-F', 'b=@bad.ttl'), /bad.ttl, line 1.*400$/s);
  assert.equal(await curl('/store?default', '-F', 'a=@d.nt.gz', '-F', 'b=@e.ttl'), '204');
  assert.equal(await curl('/sparql', '--data-urlencode', 'update=DROP GRAPH <urn:g>'), '204');
  assert.deepEqual(await contents(), ['a', 'c in urn:h', 'd', 'e']);
});
