import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RpcError, Status, type CallContext, type ClientInterceptor, type ServerInterceptor } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { MiB } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { waitUntil } from '../support/waiting.js';
import { echoCall, frame, HELLO_BYTES, proto, RawPeer, rawServer, replyTo } from './raw-peer.js';
import { callCountOf, dial, echoBack, failureOf, hang, HELLO, pair, runningAt, serve } from './rig.js';

test('many calls share a connection, and each gets its own reply in whatever order', async (t) => {
  const waiting: (() => void)[] = [];
  const { echo, server } = await pair(t, async (request) => {
    await new Promise<void>((resolve) => waiting.push(resolve) === 500 && waiting.reverse().forEach((go) => go()));
    return { message: request.message };
  });
  const texts = Array.from({ length: 500 }, (_, index) => `call ${index}`);
  const replies = await Promise.all(texts.map((message) => echo({ message })));
  assert.deepEqual(
    replies.map(({ message }) => message.message),
    texts,
  );
  assert.deepEqual([server.stats().connections.length, callCountOf(server)], [1, 500]);
});

test('user fields go both ways, and labels reach the handler', async (t) => {
  let seen!: CallContext;
  const { echo, server } = await pair(t, (request, context) => echoBack(request, (seen = context)));
  const fields = Object.fromEntries([
    ['__proto__', 'kept'],
    ['', ''],
    ['ключ', '\ufeff值\0'],
  ]);
  const labels = { requestId: 'r', logId: -1n, trace: { traceId: 2n ** 62n, spanId: 2n, parentSpanId: 0n } };
  const reply = await echo(HELLO, { fields, ...labels });
  assert.deepEqual([reply.fields, reply.server, reply.transport], [fields, server.address, 'tcp']);
  assert.deepEqual({ requestId: seen.requestId, logId: seen.logId, trace: seen.trace }, labels);
  const error = await failureOf(echo(HELLO, { fields: { big: 'x'.repeat(MiB) }, attachment: Buffer.alloc(MiB) }));
  assert.deepEqual([error.code, error.mayHaveRun], ['LIMIT_EXCEEDED', false]);
  assert.deepEqual((await echo(HELLO)).fields, {});
});

test("a handler's status reaches the caller, who is told that it ran, also if it looks like a refusal", async (t) => {
  const { echo, client } = await pair(t, ({ message }) => {
    throw new RpcError(Number(message), 'no\x1b[2J');
  });
  for (const status of [Status.notAuthenticated, 7, -5, Status.noMethod, Status.overLimit, Status.stopping]) {
    const error = await failureOf(echo({ message: String(status) }));
    assert.deepEqual([error.status, error.mayHaveRun, client.servers()[0]!.state], [status, true, 'up']);
    assert.ok(error.message.includes('no\\u001b[2J'), error.message);
  }
});

test('whatever else a handler throws is status 2001, and goes to onError', async (t) => {
  const thrown: unknown[] = [new Error('broken'), 'text', undefined, null, Object.create(null), Symbol('odd')];
  const reported: unknown[] = [];
  const { echo } = await pair(t, ({ message }) => Promise.reject(thrown[Number(message)]), {
    onError: (error) => reported.push(error),
  });
  for (const index of thrown.keys()) {
    assert.equal((await failureOf(echo({ message: String(index) }))).status, Status.internal);
  }
  assert.deepEqual(reported, thrown);
});

test("the refusal of a handler's own call is not passed on as the server's", async (t) => {
  const inner = await pair(t, undefined, { services: [] });
  const { echo } = await pair(t, async () => (await inner.echo(HELLO)).message, { onError: () => {} });
  const error = await failureOf(echo(HELLO));
  assert.deepEqual([error.status, error.mayHaveRun], [Status.internal, true]);
});

for (const compression of ['gzip', 'zlib', 'snappy'] as const) {
  test(`${compression} carries empty and long messages both ways`, async (t) => {
    const { echo } = await pair(t, (request, context) => {
      context.reply.compression = compression;
      return echoBack(request, context);
    });
    for (const message of ['', 'long '.repeat(50_000)]) {
      const reply = await echo({ message }, { compression, checksum: true, attachment: Buffer.from('raw') });
      assert.ok(reply.message.message === message && String(reply.attachment) === 'raw');
    }
  });
}

test('a deadline is passed on through a server that calls another', async (t) => {
  const inner = await pair(t, (_, { timeoutMs }) => ({ message: String(timeoutMs) }));
  const { echo } = await pair(
    t,
    async (_, { timeoutMs, signal }) => (await inner.echo(HELLO, { timeoutMs, signal })).message,
  );
  const leftMs = Number((await echo(HELLO, { timeoutMs: 600_000 })).message.message);
  assert.ok(leftMs > 500_000 && leftMs <= 600_000, `${leftMs} ms were left`);
  assert.equal((await inner.echo(HELLO, { timeoutMs: Infinity })).message.message, 'undefined');
});

test('a timeout rejects with status 1008, and ends the handler', async (t) => {
  const { echo, server } = await pair(t, hang);
  const error = await failureOf(echo(HELLO, { timeoutMs: 20 }));
  assert.deepEqual([error.status, error.code, error.mayHaveRun], [Status.timedOut, 'TIMEOUT', true]);
  await waitUntil('the handler ends', () => callCountOf(server) === 1);
});

test("an abort reaches the handler's signal, also before the first reply of a connection", async (t) => {
  const { echo, server } = await pair(t, hang);
  for (const count of [1, 2]) {
    const [controller, reason] = [new AbortController(), new Error('enough')];
    const call = echo(HELLO, { signal: controller.signal, timeoutMs: Infinity });
    if (count > 1) await waitUntil('it runs', () => runningAt(server) === 1);
    controller.abort(reason);
    await assert.rejects(call, (error) => error === reason);
    await waitUntil('the handler ends', () => callCountOf(server) === count);
  }
  await assert.rejects(echo(HELLO, { signal: AbortSignal.abort('early') }), (error) => error === 'early');
});

test('a server that is not Farlane hears nothing of a cancel, and its late reply is dropped', async (t) => {
  const server = await rawServer(t);
  const [{ echo }, peer] = [await dial(t, server.address), await server.peer()];
  const controller = new AbortController();
  const givenUp = echo(HELLO, { signal: controller.signal });
  controller.abort();
  await assert.rejects(givenUp, { name: 'AbortError' });
  peer.socket.write(replyTo(await peer.next(), Buffer.from('junk')));
  const call = echo(HELLO);
  const next = await peer.next();
  assert.ok(next.meta[1], 'the next frame is a call');
  peer.socket.write(replyTo(next));
  assert.equal((await call).message.message, HELLO.message);
});

test("a lost connection aborts the handler's signal", async (t) => {
  const server = await serve(t, hang);
  const { socket } = await RawPeer.connect(t, server.address);
  socket.write(echoCall(1));
  await waitUntil('the handler runs', () => runningAt(server) === 1);
  socket.destroy();
  await waitUntil('the handler ends', () => runningAt(server) === 0);
});

test('interceptors nest in order, and can change a call or answer it', async (t) => {
  const onClient =
    (mark: string): ClientInterceptor =>
    (call, next) =>
      next({ ...call, options: { ...call.options, fields: { path: (call.options.fields?.path ?? '') + mark } } });
  const onServer =
    (mark: string): ServerInterceptor =>
    async (request, { fields }, next) => {
      if (fields.path!.startsWith('!')) throw new RpcError(Status.rejected, 'not you');
      return { message: `${((await next(request)) as typeof HELLO).message}${mark}` };
    };
  const interceptors = [onServer('1'), onServer('2')];
  const { echo } = await pair(t, echoBack, { interceptors }, { interceptors: [onClient('a'), onClient('b')] });
  const { message, fields } = await echo({ message: 'x' });
  assert.deepEqual([message.message, fields], ['x21', { path: 'ab' }]);
  assert.equal((await failureOf(echo(HELLO, { fields: { path: '!' } }))).status, Status.rejected);
});

test('past the concurrency limit a call is refused at once, and is not sent again', async (t) => {
  const gate = deferred<typeof HELLO>();
  const { echo, server } = await pair(t, () => gate.promise, { maxConcurrency: 2 });
  const admitted = [echo(HELLO), echo(HELLO)];
  const error = await failureOf(echo(HELLO));
  assert.deepEqual([error.status, error.mayHaveRun, server.stats().methods[0]!.errors], [Status.overLimit, false, 1]);
  withCode('LIMIT_EXCEEDED')(error);
  gate.resolve(HELLO);
  await Promise.all(admitted);
  await echo(HELLO);
});

test('timers and new connections are served while calls follow each other without a pause', async (t) => {
  const { echo, server } = await pair(t);
  let isDone = false;
  const newcomer = new Promise((resolve) => setTimeout(resolve, 5))
    .then(async () => (await dial(t, server.address)).echo(HELLO))
    .finally(() => (isDone = true));
  for (let count = 0; !isDone; count++) {
    assert.ok(count < 100_000, 'the newcomer starves');
    await echo(HELLO);
  }
  await newcomer;
});

test("a handler's signal aborts at the deadline of a caller that cannot cancel, which is no error of the handler", async (t) => {
  const reported: unknown[] = [];
  const peer = await RawPeer.connect(t, (await serve(t, hang, { onError: (error) => reported.push(error) })).address);
  const call = frame(proto([1, proto([1, 'EchoService'], [2, 'Echo'], [8, 5])], [4, 1]), HELLO_BYTES);
  assert.deepEqual([(await peer.ask(call)).status, reported], [Status.timedOut, []]);
});
