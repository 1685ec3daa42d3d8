// What no well-behaved library sends, and what HTTP/2 serves beside gRPC.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { constants, type OutgoingHttpHeaders } from 'node:http2';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { gunzipSync, gzipSync, inflateSync } from 'node:zlib';
import { status as Code } from '@grpc/grpc-js';
import { RpcError, Status, type Compression } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { rpcLimits } from '#src/rpc/limits.js';
import { KiB, MiB } from '../../support/bytes.js';
import { testCertificate } from '../../support/metadata-servers.js';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';
import { begin, call, envelope, open } from './raw-http2.js';
import { aborted, everyMethod, runningCountOf, serveNotes } from './rig.js';

const TEA = Buffer.from('\n\x03tea');

test('a request that is cut short or malformed is refused by its cause, and never reaches the end of a stream', async (t) => {
  const session = open(t, (await serveNotes(t)).address);
  const cases: [body: Buffer, code: Code, text: RegExp, headers?: OutgoingHttpHeaders][] = [
    [envelope(TEA).subarray(0, 3), Code.INVALID_ARGUMENT, /within a message's prefix/],
    [envelope(TEA).subarray(0, 5), Code.INVALID_ARGUMENT, /after 0 of a message's 5 bytes/],
    [envelope(TEA).subarray(0, 7), Code.INVALID_ARGUMENT, /after 2 of a message's 5 bytes/],
    [envelope(TEA, 2), Code.INVALID_ARGUMENT, /unknown flags 2/],
    [envelope(TEA, 1), Code.INVALID_ARGUMENT, /no header says how/],
    [envelope(TEA, 1), Code.INVALID_ARGUMENT, /incorrect header/, { 'grpc-encoding': 'gzip' }],
    [envelope(TEA), Code.UNIMPLEMENTED, /"zstd" is none of identity,gzip,deflate/, { 'grpc-encoding': 'zstd' }],
    [envelope(TEA, 0, 2 ** 32 - 1), Code.RESOURCE_EXHAUSTED, /4294967295 bytes/],
    [envelope(Buffer.from([10, 1, 0xff])), Code.INVALID_ARGUMENT, /note_text.*not UTF-8/],
    [envelope(TEA), Code.INVALID_ARGUMENT, /invalid grpc timeout/, { 'grpc-timeout': 'soon' }],
    [envelope(TEA), Code.DEADLINE_EXCEEDED, /no time left/, { 'grpc-timeout': '0m' }],
    [envelope(TEA), Code.INVALID_ARGUMENT, /header x-field-a is not UTF-8/, { 'x-field-a': '%ff' }],
    [envelope(TEA), Code.UNIMPLEMENTED, /a call's path is/, { ':path': '/' }],
    [envelope(TEA), Code.UNIMPLEMENTED, /no service is named/, { ':path': '/Health/Check' }],
  ];
  for (const method of ['One', 'Gather']) {
    for (const [body, code, text, headers] of cases) {
      const outcome = await call(session, method, body, headers);
      assert.match(outcome.text, text);
      assert.equal(outcome.code, code, outcome.text);
    }
  }
  assert.match((await call(session, 'One', '')).text, /has no message/);
  assert.match((await call(session, 'One', Buffer.concat([envelope(TEA), envelope(TEA)]))).text, /several messages/);
  assert.deepEqual((await call(session, 'One', envelope(TEA), { 'grpc-timeout': '99999999H' })).reply, envelope(TEA));
});

test('a message may come a byte at a time', async (t) => {
  const stream = begin(open(t, (await serveNotes(t)).address), 'One');
  const body = envelope(Buffer.concat([Buffer.from([0x12, 0x80, 0x09]), Buffer.alloc(1152, 'farlane')]));
  for (const byte of body) await new Promise((resolve) => stream.write(Buffer.of(byte), resolve));
  assert.deepEqual(Buffer.concat(await stream.end().toArray()), body);
});

test("each of gRPC's codes has a status, and any other status keeps its number", async (t) => {
  const fail = everyMethod(({ fields }) => Promise.reject(new RpcError(Number(fields.status), 'no')));
  const session = open(t, (await serveNotes(t, fail)).address);
  const { cancelled, badRequest, timedOut, notFound, alreadyExists, permissionDenied, overLimit } = Status;
  const { failedPrecondition, outOfRange, noMethod, internal, stopping, dataLoss, notAuthenticated } = Status;
  const statuses = [cancelled, 7777, badRequest, timedOut, notFound, alreadyExists, permissionDenied, overLimit];
  statuses.push(
    failedPrecondition,
    Status.aborted,
    outOfRange,
    noMethod,
    internal,
    stopping,
    dataLoss,
    notAuthenticated,
  );
  for (const [index, status] of statuses.entries()) {
    const { code, headers } = await call(session, 'One', envelope(TEA), { status });
    assert.deepEqual([code, headers['x-bd-error-code']], [index + 1, String(status)]);
  }
});

test('the server ends a call at its deadline, whatever the handler and the client do', async (t) => {
  const gate = deferred();
  const session = open(
    t,
    (
      await serveNotes(
        t,
        everyMethod(() => gate.promise),
      )
    ).address,
  );
  for (const method of ['One', 'Spread']) {
    assert.equal(
      (await call(session, method, envelope(TEA), { 'grpc-timeout': '20000u' })).code,
      Code.DEADLINE_EXCEEDED,
    );
  }
  gate.resolve();
});

test('fields go as headers, later ones as trailers, and those that metadata cannot hold go escaped', async (t) => {
  const errors: unknown[] = [];
  const server = await serveNotes(
    t,
    {
      one(note, { fields, reply }) {
        Object.assign(reply, {
          fields: note.noteText ? fields : (JSON.parse(fields.give!) as object),
          attachment: TEA,
        });
        return note;
      },
      *spread(note, { reply }) {
        reply.fields = { Early: '1' };
        yield note;
        reply.fields = { ...reply.fields, late: '2', 'grpc-status-details-bin': 'CAU' };
        throw new RpcError(Status.notFound, 'gone');
      },
    },
    { onError: (error) => errors.push(error) },
  );
  const session = open(t, server.address);
  const odd = { 'x-field-city': 'K%C3%B6ln', 'x-field-grpc-status': '5', 'x-field-connection': '%20close' };
  const echoed = await call(session, 'One', envelope(TEA), { ...odd, authorization: 'secret' });
  assert.deepEqual(
    [echoed.code, echoed.headers.authorization, echoed.headers['x-omitted-attachment-bytes']],
    [0, undefined, '5'],
  );
  for (const [name, value] of Object.entries(odd)) assert.equal(echoed.headers[name], value);
  const { headers, trailers } = await call(session, 'Spread', envelope(TEA));
  assert.deepEqual(
    [headers.early, trailers.early, trailers.late, trailers['grpc-status-details-bin']],
    ['1', undefined, '2', 'CAU'],
  );
  for (const [fields, text] of [
    [{ 'a b': '' }, /the field "a b"/],
    [{ a: '', A: '' }, /differ only in case/],
    [{ a: ' '.repeat(6000) }, /the limit is 16384/],
  ] as const) {
    assert.match((await call(session, 'One', envelope(Buffer.alloc(0)), { give: JSON.stringify(fields) })).text, text);
    assert.equal(errors.splice(0).length, 1);
  }
});

test('replies are compressed as the handler says or as the request was, if the client can read that', async (t) => {
  const server = await serveNotes(t, {
    one: (note, { fields, reply }) => ((reply.compression = fields.wish as Compression), note),
  });
  const session = open(t, server.address);
  const readers = { gzip: gunzipSync, deflate: inflateSync };
  for (const [headers, expected] of [
    [{ 'grpc-accept-encoding': 'gzip' }, undefined],
    [{ 'grpc-encoding': 'gzip' }, 'gzip'],
    [{ 'grpc-encoding': 'gzip', wish: 'none' }, undefined],
    [{ wish: 'gzip' }, undefined],
    [{ wish: 'zlib', 'grpc-accept-encoding': 'gzip, deflate' }, 'deflate'],
    [{ wish: 'snappy', 'grpc-accept-encoding': 'gzip, deflate' }, 'gzip'],
  ] as const) {
    const outcome = await call(
      session,
      'One',
      'grpc-encoding' in headers ? envelope(gzipSync(TEA), 1) : envelope(TEA),
      headers,
    );
    assert.deepEqual([outcome.headers['grpc-encoding'], outcome.reply[0]], [expected, expected ? 1 : 0]);
    assert.deepEqual(expected ? readers[expected](outcome.reply.subarray(5)) : outcome.reply.subarray(5), TEA);
  }
});

test('pages, plain calls and both forms of Connect are served over HTTP/2', async (t) => {
  const session = open(t, (await serveNotes(t)).address);
  const get = (path: string) => call(session, '', '', { ':method': 'GET', ':path': path });
  const json = { 'content-type': 'application/json' };
  const outcomes = await Promise.all([
    get('/health'),
    call(session, 'One', '{"noteText":"a"}', json),
    call(session, 'One', '{"note_text":"a"}', { ...json, 'connect-protocol-version': '1' }),
    get(`/notes.v1.Notes/One?connect=v1&encoding=json&message=${encodeURIComponent('{"noteText":"é"}')}`),
    get(`/notes.v1.Notes/One?encoding=proto&base64=1&message=${TEA.toString('base64url')}`),
  ]);
  assert.deepEqual(
    outcomes.map(({ reply }) => String(reply)),
    ['OK', '{"note_text":"a"}', '{"noteText":"a"}', '{"noteText":"é"}', String(TEA)],
  );
  for (const [outcome, httpStatus, text] of [
    [await call(session, 'Spread', '{}', json), 404, /is a streaming method/],
    [
      await call(session, 'Spread', '{}', { ...json, 'connect-protocol-version': '1' }),
      501,
      /takes application\/connect/,
    ],
    [await call(session, 'One', 'AAAA', { 'content-type': 'application/grpc-web-text' }), 415, /not as base64/],
    [await get('/grpc.health.v1.Health/Check?encoding=json&message={}'), 501, /may have side effects/],
  ] as const) {
    assert.match(String(outcome.reply), text);
    assert.equal(outcome.httpStatus, httpStatus);
  }
});

test("a web page cannot reach a server on loopback under its own name, and a proxy's gRPC can", async (t) => {
  const session = open(t, (await serveNotes(t)).address);
  const other = { ':authority': 'notes.example' };
  assert.equal((await call(session, 'One', envelope(TEA), other)).code, Code.OK);
  assert.equal(
    (await call(session, 'One', envelope(TEA), { ...other, origin: 'http://notes.example' })).code,
    Code.PERMISSION_DENIED,
  );
  assert.match(
    String((await call(session, 'One', envelope(TEA), { ...other, 'content-type': 'application/grpc-web' })).reply),
    /grpc-status: 7/,
  );
  assert.equal((await call(session, '', '', { ...other, ':method': 'GET', ':path': '/status' })).httpStatus, 403);
});

test('TLS offers HTTP/2, and refuses no client for what else it offers', needs('openssl'), async (t) => {
  const { cert, key } = testCertificate();
  const { address } = await serveNotes(t, {}, { tls: { cert, key } });
  for (const ALPNProtocols of [['http/1.1', 'h2'], ['http/1.0', 'http/1.1'], ['baidu_std']]) {
    const socket = connectTls({ host: '127.0.0.1', port: Number(address.split(':')[1]), ca: cert, ALPNProtocols });
    await once(socket, 'secureConnect');
    assert.equal(socket.alpnProtocol, ALPNProtocols.at(-1));
    socket.destroy();
  }
  assert.equal(
    String((await call(open(t, address, cert), '', '', { ':method': 'GET', ':path': '/health' })).reply),
    'OK',
  );
});

test('no call starts while a client leaves its replies unread, and all are answered once it reads', async (t) => {
  const data = Buffer.alloc(MiB);
  const server = await serveNotes(t, { one: () => ({ data }) });
  const session = open(t, server.address);
  const streams = Array.from({ length: 24 }, () => begin(session, 'One').end(envelope(TEA)));
  const limit = rpcLimits.unsentReplyBytes / MiB;
  await waitUntil('the room is full', () => server.stats().methods[0]!.calls >= limit);
  await sleep(50);
  assert.equal(server.stats().methods[0]!.calls, limit);
  const replies = await Promise.all(streams.map(async (stream) => Buffer.concat(await stream.toArray()).length));
  assert.deepEqual(new Set(replies), new Set([MiB + 9]));
});

test('requests wait while those before them fill the room, which a cancel frees', async (t) => {
  const session = open(t, (await serveNotes(t)).address);
  const large = envelope(Buffer.concat([Buffer.from([0x12, 0x80, 0x80, 0x08]), Buffer.alloc(128 * KiB)]));
  const hoarders = Array.from({ length: 5 }, () => begin(session, 'One'));
  for (const stream of hoarders) stream.write(envelope(TEA, 0, 60 * MiB));
  assert.equal((await call(session, 'One', envelope(TEA))).code, Code.OK);
  const waiting = call(session, 'One', large);
  assert.equal(await Promise.race([waiting, sleep(100, 'it waits')]), 'it waits');
  hoarders[0]!.close(constants.NGHTTP2_CANCEL);
  assert.deepEqual((await waiting).reply, large);
});

test('a request of any kind may be reset while its credentials are checked', async (t) => {
  const gate = deferred<boolean>();
  const errors: unknown[] = [];
  let askedCount = 0;
  const authenticate = () => (askedCount++, gate.promise);
  const server = await serveNotes(t, {}, { authenticate, onError: (error) => errors.push(error) });
  const session = open(t, server.address);
  const kinds = [
    { ':method': 'HEAD', ':path': '/status' },
    { ':method': 'GET', ':path': '/status' },
    { 'content-type': 'application/json' },
    {},
  ];
  const codes = [constants.NGHTTP2_NO_ERROR, constants.NGHTTP2_CANCEL, constants.NGHTTP2_INTERNAL_ERROR];
  const streams = kinds.flatMap((kind) => codes.map((code) => [begin(session, 'One', kind), code] as const));
  for (const [stream] of streams) stream.write(TEA);
  await waitUntil('all are checked', () => askedCount === streams.length);
  for (const [stream, code] of streams) stream.close(code);
  await call(session, '', '', { ':method': 'GET', ':path': '/health' });
  await sleep(20);
  gate.resolve(true);
  assert.equal((await call(session, 'One', envelope(TEA))).code, Code.OK);
  assert.deepEqual(errors, []);
  await waitUntil('no stream is left', async () => (await server.metrics()).includes('streams{transport="http"} 0'));
});

test('a connection that breaks aborts its handlers', async (t) => {
  const server = await serveNotes(
    t,
    everyMethod(({ signal }) => aborted(signal)),
  );
  const session = open(t, server.address);
  for (const method of ['One', 'Spread', 'Gather', 'Chat']) begin(session, method).end(envelope(TEA));
  await waitUntil('they run', () => runningCountOf(server) === 4);
  assert.match(await server.metrics(), /farlane_rpc_streams\{transport="http"\} 4\n/);
  session.destroy();
  await waitUntil('they end', () => runningCountOf(server) === 0);
});

test('a close says go away, waits for a slow reader, and rejects if a finished reply was not taken', async (t) => {
  for (const ending of ['reads', 'stalls', 'dies'] as const) {
    const server = await serveNotes(t, { one: () => ({ data: Buffer.alloc(MiB) }) });
    const session = open(t, server.address);
    const stream = begin(session, 'One').end(envelope(TEA));
    await once(stream, 'response');
    const closed = server
      .close({ timeoutMs: ending === 'stalls' ? 20 : 30_000 })
      .catch((error: RpcError) => error.code);
    await once(session, 'goaway');
    await sleep(30);
    if (ending === 'reads') assert.equal(Buffer.concat(await stream.toArray()).length, MiB + 9);
    if (ending === 'dies') session.destroy();
    assert.equal(await closed, { reads: undefined, stalls: 'TIMEOUT', dies: 'PEER_UNREACHABLE' }[ending]);
  }
});

for (const ending of ['cancels', 'deadlines'] as const) {
  test(`a stream outlasts any number of ${ending} on its connection`, async (t) => {
    const server = await serveNotes(t, { one: (_, { signal }) => aborted(signal) });
    const session = open(t, server.address);
    const lasting = begin(session, 'Chat');
    const farewells: number[] = [];
    session.on('goaway', (code: number) => farewells.push(code));
    await once(session, 'remoteSettings');
    const headers = ending === 'deadlines' ? { 'grpc-timeout': '1m' } : {};
    for (let count = 0; count < 3000 && !session.closed; count += 300) {
      const streams = Array.from({ length: 300 }, () => begin(session, 'One', headers));
      for (const stream of streams) stream.write(envelope(TEA));
      if (ending === 'deadlines') await Promise.all(streams.map((stream) => once(stream, 'response')));
      else await new Promise((resolve) => session.ping(resolve));
      for (const stream of streams) stream.close(constants.NGHTTP2_CANCEL);
      if (!session.closed) await new Promise((resolve) => session.ping(resolve));
    }
    assert.deepEqual(Buffer.concat(await lasting.end(envelope(TEA)).toArray()), envelope(TEA));
    assert.deepEqual(new Set(farewells), new Set([constants.NGHTTP2_NO_ERROR]));
  });
}

test("a handler gets all the metadata that is not the protocols' own, however many names it has", async (t) => {
  const seen: unknown[] = [];
  const server = await serveNotes(
    t,
    everyMethod(({ fields }) => seen.push(fields)),
  );
  const names = ['accept-language', 'content-md5', 'trailers', ...Array.from({ length: 200 }, (_, at) => `n${at}`)];
  const fields = Object.fromEntries(names.map((name) => [name, 'v']));
  await call(open(t, server.address), 'One', envelope(TEA), { ...fields, accept: '*/*', 'accept-encoding': 'gzip' });
  assert.deepEqual(seen, [fields]);
});

test('a server that stops lets no client of HTTP/1 keep its connection', async (t) => {
  const gate = deferred<void>();
  const server = await serveNotes(
    t,
    everyMethod(() => gate.promise),
  );
  const headers = { 'content-type': 'application/grpc-web' };
  const url = `http://${server.address}/notes.v1.Notes/One`;
  const asked = once(request(url, { method: 'POST', headers }).end(envelope(TEA)), 'response');
  await waitUntil('it runs', () => runningCountOf(server) === 1);
  const closed = server.close();
  gate.resolve();
  const [response] = (await asked) as [IncomingMessage];
  assert.equal(response.resume().headers.connection, 'close');
  await closed;
});
