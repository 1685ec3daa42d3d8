import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Agent, request, type IncomingMessage, type RequestOptions } from 'node:http';
import { request as requestOverTls } from 'node:https';
import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { test, type TestContext } from 'node:test';
import { gzipSync } from 'node:zlib';
import { Int64ValueSchema } from '@bufbuild/protobuf/wkt';
import { Client, implement, RpcError, Server, type CallContext, type Handlers, type ServerOptions } from 'farlane/rpc';
import { EchoService } from '#src/cli/rpc/echo-server.js';
import { deferred } from '#src/core/async.js';
import { httpLimits } from '#src/rpc/limits.js';
import { readJson } from '#src/rpc/wire/json.js';
import { testCertificate } from '../../support/metadata-servers.js';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';

const ECHO = '/EchoService/Echo';
const HI = '{"message":"hi"}';
const callOf = (body: string) => `POST ${ECHO} HTTP/1.1\r\nContent-Length: ${body.length}\r\n\r\n${body}`;

type Echo = Handlers<typeof EchoService>['echo'];

function serve(options: Partial<ServerOptions> = {}, echo: Echo = ({ message }) => ({ message })) {
  return Server.start({ services: [implement(EchoService, { echo })], rdma: 'off', ...options });
}

async function ask(
  server: Server,
  path: string,
  body?: string | Buffer,
  options: RequestOptions & { ca?: string } = {},
) {
  const [send, scheme] = options.ca ? [requestOverTls, 'https'] : [request, 'http'];
  const method = body === undefined ? 'GET' : 'POST';
  const sent = send(`${scheme}://${server.address}`, { path, method, agent: false, ...options }).end(body);
  const [response] = (await once(sent, 'response')) as [IncomingMessage];
  const bytes = await buffer(response);
  return { status: response.statusCode, headers: response.headers, bytes, text: bytes.toString() };
}

/** A client that says exactly what it is told to. */
function rawClient(context: TestContext, server: Server, text: string) {
  const socket = connect(Number(server.address.split(':')[1]), '127.0.0.1').on('error', () => {});
  const client = { socket, heard: '', closed: new Promise((resolve) => socket.on('close', resolve)) };
  socket.on('data', (chunk) => (client.heard += chunk.toString())).write(text);
  context.after(() => socket.destroy());
  return client;
}

function shorten(context: TestContext, limits: Partial<typeof httpLimits>) {
  const before = { ...httpLimits };
  Object.assign(httpLimits, limits);
  context.after(() => Object.assign(httpLimits, before));
}

test('a method is called with JSON or protobuf, by its full or its short name', async () => {
  await using server = await serve();
  for (const path of [ECHO, '/example.EchoService/Echo', `${ECHO}/?a=b`]) {
    const { status, headers, text } = await ask(server, path, '{"message":"hi","unknown":1}');
    assert.deepEqual([status, headers['content-type'], text], [200, 'application/json', HI]);
  }
  const encoded = Buffer.from('0a026869', 'hex');
  for (const type of ['application/proto', 'application/x-protobuf']) {
    const { headers, bytes } = await ask(server, ECHO, encoded, { headers: { 'content-type': type } });
    assert.deepEqual([headers['content-type'], bytes], [type, encoded]);
  }
});

test('JSON is read in the charset and encoding that its headers name, and is never guessed at', async () => {
  await using server = await serve();
  const [text, expected] = ['{\r\n"message": "é"\r\n}\r\n', '{"message":"é"}'];
  const post = (body: Buffer, charset: string) =>
    ask(server, ECHO, body, { headers: { 'content-type': `application/json; charset=${charset}` } });
  const wide = () => Buffer.from(`\ufeff${text}`, 'utf16le');
  assert.equal((await ask(server, ECHO, `\ufeff${text}`)).text, expected);
  assert.equal((await post(wide(), 'UTF-16')).text, expected);
  assert.equal((await post(wide().swap16(), '"utf-16"')).text, expected);
  assert.equal((await post(Buffer.from('{"message":"\x80"}', 'latin1'), 'windows-1252')).text, '{"message":"€"}');
  assert.match((await post(wide(), 'klingon')).text, /the charset "klingon" is not known/);
  assert.match((await post(wide().subarray(0, -1), 'utf-16')).text, /E1003/);
  assert.match((await ask(server, ECHO, wide())).text, /E1003/);
  assert.equal((await ask(server, ECHO, gzipSync(text), { headers: { 'content-encoding': 'gzip' } })).text, expected);
  assert.match((await ask(server, ECHO, Buffer.from(text, 'latin1'))).text, /E1003.*EchoRequest.message.*UTF-?8/);
});

test('a 64-bit integer that is written as a number stays exact', () => {
  const { value } = readJson(Int64ValueSchema, '-9007199254740993', {}) as unknown as { value: bigint };
  assert.equal(value, -9007199254740993n);
  const message = 'a \\" 9007199254740993';
  const echoed = readJson(EchoService.method.echo.input, JSON.stringify({ message }), {});
  assert.equal((echoed as unknown as { message: string }).message, message);
});

test("statuses become brpc's HTTP codes", async () => {
  await using server = await serve({}, ({ message }) => {
    throw new RpcError(Number(message), 'no');
  });
  const codes = {
    1: 403,
    22: 400,
    110: 504,
    1001: 404,
    1002: 404,
    1003: 400,
    1004: 401,
    1008: 504,
    2001: 500,
    2003: 503,
    2004: 503,
    7777: 500,
  };
  for (const [message, code] of Object.entries(codes)) {
    const { status, headers, text } = await ask(server, ECHO, JSON.stringify({ message }));
    assert.deepEqual([status, headers['x-bd-error-code'], text], [code, message, `[E${message}]no\n`]);
  }
});

test('a bad request is refused with its cause, and reaches no handler', async () => {
  await using server = await serve({ maxFrameBytes: 1024 });
  const large = JSON.stringify({ message: 'x'.repeat(2000) });
  const cases: [string, string | Buffer | undefined, Record<string, string>, number, RegExp][] = [
    [ECHO, '', {}, 400, /required field example.EchoRequest.message/],
    [ECHO, '{', {}, 400, /JSON/],
    [ECHO, undefined, {}, 405, /POST/],
    ['/status', '', {}, 405, /GET/],
    ['/EchoService/Nope', HI, {}, 404, /no method "Nope"/],
    ['/%1b%3cb%3e%/Echo', HI, {}, 404, /named "\\u001b<b>%"/],
    ['/', undefined, {}, 404, /\/health/],
    [ECHO, large, {}, 413, /has 2014 bytes.* is 1024/],
    [ECHO, large, { 'transfer-encoding': 'chunked' }, 413, /at least \d+ bytes.* is 1024/],
    [ECHO, gzipSync(large), { 'content-encoding': 'gzip' }, 413, /has 2014 bytes.* is 1024/],
    [ECHO, gzipSync(large), {}, 400, /JSON/],
    [ECHO, HI, { 'content-encoding': 'br' }, 415, /gzip/],
    [ECHO, HI, { origin: 'http://page.example', 'content-type': 'text/plain' }, 403, /web page/],
  ];
  for (const [path, body, headers, code, complaint] of cases) {
    const reply = await ask(server, path, body, { headers });
    assert.match(reply.text, complaint);
    assert.deepEqual(
      [reply.status, reply.headers['content-type'], reply.headers['x-content-type-options']],
      [code, 'text/plain; charset=utf-8', 'nosniff'],
    );
  }
  assert.equal(server.stats().methods[0]!.calls, 0);
});

test('a body is asked for only if it will be taken', async (context) => {
  await using server = await serve({ maxFrameBytes: 1024 });
  const head = (length: number) => `POST ${ECHO} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: ${length}\r\n\r\n`;
  const [refused, taken] = [rawClient(context, server, head(2000)), rawClient(context, server, head(HI.length))];
  await refused.closed;
  assert.match(refused.heard, /^HTTP\/1.1 413/);
  await waitUntil('the body is asked for', () => taken.heard.startsWith('HTTP/1.1 100'));
  taken.socket.write(HI);
  await waitUntil('the reply comes', () => taken.heard.endsWith(HI));
});

test('interceptors and handlers see the headers, and fields stay text in the reply', async () => {
  let seen!: CallContext;
  await using server = await serve(
    { interceptors: [(_, context, next) => ((seen = context), next({ message: 'changed' } as never))] },
    ({ message }, { reply }) => {
      reply.fields = { 'a b': 'x\r\nset-cookie: é' };
      reply.attachment = Buffer.alloc(5);
      return { message };
    },
  );
  const sent = { 'x-field-Tenant': '%C3%A9', 'x-request-id': 'r1', 'log-id': '9007199254740993', 'x-bd-trace-id': '7' };
  const { text, headers } = await ask(server, ECHO, HI, { headers: sent });
  assert.equal(text, '{"message":"changed"}');
  assert.deepEqual(
    [seen.transport, seen.fields, seen.requestId, seen.logId, seen.trace?.traceId],
    ['http', { Tenant: 'é' }, 'r1', 9007199254740993n, 7n],
  );
  assert.deepEqual(
    [headers['x-field-a%20b'], headers['set-cookie'], headers['x-omitted-attachment-bytes']],
    ['x%0D%0Aset-cookie%3A%20%C3%A9', undefined, '5'],
  );
  await seen.finished;
});

test('a reply that lacks a required field is an error of the server', async () => {
  const errors: unknown[] = [];
  await using server = await serve({ onError: (error) => errors.push(error) }, () => ({}));
  const { status, text } = await ask(server, ECHO, HI);
  assert.equal(status, 500);
  assert.doesNotMatch(text, /required/);
  assert.match(String(errors), /required/);
});

test('a server on loopback answers only to the names of loopback, and to those that it is given', async () => {
  await using server = await serve({ allowHosts: ['rpc.example'] });
  const statusFor = async (host: string, path: string, body?: string) =>
    (await ask(server, path, body, { headers: { host } })).status;
  for (const host of ['localhost:80', '[::1]', 'RPC.example:8000']) assert.equal(await statusFor(host, ECHO, HI), 200);
  await using plain = await serve();
  assert.match((await ask(plain, '/status', undefined, { headers: { host: 'rpc.example' } })).text, /allowHosts/);
  for (const host of ['page.example', '127.0.0.1.page.example']) {
    assert.deepEqual([await statusFor(host, ECHO, HI), await statusFor(host, '/health')], [403, 403]);
  }
  assert.equal(server.stats().methods[0]!.calls, 3);
});

test('a close that cuts a reply short says so', async (t) => {
  const server = await serve({}, () => ({ message: 'x'.repeat(30 * 2 ** 20) }));
  const socket = connect(Number(server.address.split(':')[1]), '127.0.0.1').on('error', () => {});
  t.after(() => socket.destroy());
  socket.write(callOf(HI));
  await waitUntil('it is answered', () => server.stats().methods[0]!.calls === 1);
  await assert.rejects(server.close({ timeoutMs: 20 }), { code: 'TIMEOUT', message: /did not get all of its reply/ });
});

test('all but /health needs the credentials', async () => {
  const authenticate = (credentials: Buffer) => credentials.toString() === 'Bearer right' && 'ann';
  await using server = await serve({ authenticate }, (_, { principal }) => ({ message: principal as string }));
  const as = (authorization: string) => ({ headers: { authorization } });
  assert.equal((await ask(server, '/health')).text, 'OK');
  for (const [path, body] of [[ECHO, HI], ['/Nope/Nope', HI], ['/status'], ['/metrics'], ['/brpc_metrics']]) {
    for (const options of [{}, as('Bearer wrong')]) assert.equal((await ask(server, path!, body, options)).status, 401);
  }
  assert.equal((await ask(server, ECHO, HI, as('Bearer right'))).text, '{"message":"ann"}');
  assert.equal((await ask(server, '/status', undefined, as('Bearer right'))).status, 200);
});

test('a call counts against the concurrency limit, and aborts when its client goes', async (context) => {
  const started = deferred<CallContext>();
  await using server = await serve({ maxConcurrency: 1 }, async (_, call) => {
    started.resolve(call);
    await once(call.signal, 'abort');
    return { message: '' };
  });
  const first = rawClient(context, server, callOf(HI));
  const call = await started.promise;
  assert.match((await ask(server, ECHO, HI)).text, /E2004/);
  first.socket.destroy();
  await call.finished;
  assert.match(String(call.signal.reason), /the caller is gone/);
});

test('a server that stops says so, and sends the whole reply of a running call', async (context) => {
  const [started, release] = [deferred(), deferred()];
  const message = 'x'.repeat(8 * 2 ** 20);
  await using server = await serve({}, async () => (started.resolve(), await release.promise, { message }));
  const agents = [new Agent({ keepAlive: true }), new Agent({ keepAlive: true })];
  context.after(() => agents.forEach((agent) => agent.destroy()));
  for (const agent of agents) assert.equal((await ask(server, '/health', undefined, { agent })).status, 200);
  const running = ask(server, ECHO, HI);
  await started.promise;
  const closed = server.close({ timeoutMs: 20_000 });
  assert.equal((await ask(server, '/health', undefined, { agent: agents[0] })).status, 503);
  assert.match((await ask(server, ECHO, HI, { agent: agents[1] })).text, /E2003/);
  release.resolve();
  assert.ok((await running).text === JSON.stringify({ message }));
  await closed;
});

test('a call that outlasts the stop is aborted', async (context) => {
  const started = deferred<AbortSignal>();
  const server = await serve({}, (_, { signal }) => (started.resolve(signal), new Promise(() => {})));
  const client = rawClient(context, server, callOf(HI));
  const signal = await started.promise;
  await server.close({ timeoutMs: 0 });
  assert.ok(signal.aborted);
  await client.closed;
});

test('a client that is slow with its head or its body is cut off, and a slow handler is not', async (context) => {
  shorten(context, { headMs: 200, bodyMs: 200 });
  const release = deferred();
  await using server = await serve({}, async ({ message }) => (await release.promise, { message }));
  const patient = ask(server, ECHO, HI);
  await waitUntil('the handler runs', () => server.stats().methods[0]!.running === 1);
  for (const text of ['GET /health HTTP/1.1\r\nA: ', `POST ${ECHO} HTTP/1.1\r\nContent-Length: 99999\r\n\r\n`]) {
    const client = rawClient(context, server, text);
    const trickle = setInterval(() => client.socket.write('a'), 20);
    await client.closed.finally(() => clearInterval(trickle));
  }
  release.resolve();
  assert.equal((await patient).text, HI);
});

test('a client that sends ahead and never reads is owed one reply, and is cut off', async (context) => {
  shorten(context, { bodyMs: 300 });
  await using server = await serve({}, () => ({ message: 'x'.repeat(16 * 2 ** 20) }));
  rawClient(context, server, callOf(HI).repeat(20)).socket.pause();
  await waitUntil('a call has run', () => server.stats().methods[0]!.calls > 0);
  await waitUntil('it is cut off', async () => /^connection_count: 1$/m.test((await ask(server, '/status')).text));
  assert.equal(server.stats().methods[0]!.calls, 1);
});

test('requests that are sent ahead are answered in order, up to a limit', async (context) => {
  await using server = await serve();
  const bodies = Array.from({ length: 40 }, (_, index) => JSON.stringify({ message: `${index}`.repeat(4000) }));
  const client = rawClient(context, server, bodies.map(callOf).join(''));
  await waitUntil('all are answered', () => client.heard.endsWith(bodies.at(-1)!));
  assert.deepEqual(client.heard.match(/\{.*?\}/g), bodies);
  await rawClient(context, server, callOf(HI).repeat(200)).closed;
  assert.equal(server.stats().methods[0]!.calls, bodies.length);
});

test('/status and the metrics count calls and connections of every kind', async () => {
  await using server = await serve();
  await using client = await Client.connect(server.address, { rdma: 'off' });
  assert.doesNotMatch((await ask(server, '/metrics')).text, /^farlane_rpc_latency/m);
  await client.service(EchoService).echo({ message: '' });
  await ask(server, ECHO, HI);
  await ask(server, ECHO, '{');
  const { text } = await ask(server, '/status');
  assert.match(text, /\[example.EchoService\/Echo\]\ncount: 2\nqps: [\d.]+\nerror: 1\n[^]*latency_99: [1-9]/);
  assert.match(text, /\[connections\]\n127.0.0.1:\d+ tcp .*\n127.0.0.1:\d+ http /);
  const json = await ask(server, '/status', undefined, { headers: { accept: 'application/json' } });
  const report = JSON.parse(json.text) as { rateSeconds: number; methods: { callsPerSecond: number }[] };
  assert.equal(Math.round(report.methods[0]!.callsPerSecond * report.rateSeconds), 2);
  for (const path of ['/metrics', '/brpc_metrics']) {
    const lines = (await ask(server, path)).text.split('\n');
    const method = '{method="example.EchoService/Echo"}';
    for (const line of [`calls_total${method} 2`, `errors_total${method} 1`, 'connections{transport="tcp"} 1']) {
      assert.ok(lines.includes(`farlane_rpc_${line}`), line);
    }
  }
});

test('under TLS it is HTTPS, and only that', needs('openssl'), async () => {
  const { cert, key } = testCertificate();
  await using server = await serve({ tls: { cert, key } });
  const large = JSON.stringify({ message: 'x'.repeat(2 ** 20) });
  for (const body of [HI, large]) assert.ok((await ask(server, ECHO, body, { ca: cert })).text === body);
  assert.match((await ask(server, '/status', undefined, { ca: cert })).text, / https /);
  await assert.rejects(ask(server, '/health'), { code: 'ECONNRESET' });
});
