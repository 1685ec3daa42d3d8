// The replies that a client has not read take bounded memory, over HTTP and on typed streams, and all arrive once it reads.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { constants, type ClientHttp2Stream, type IncomingHttpHeaders } from 'node:http2';
import { test, type TestContext } from 'node:test';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { status as Code } from '@grpc/grpc-js';
import type { Server, ServerOptions } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { rpcLimits } from '#src/rpc/limits.js';
import { assertBytes, KiB, MiB } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { begin, call, envelope, open } from '../grpc/raw-http2.js';
import { collect, dialNotes, runningCountOf, serveNotes } from '../grpc/rig.js';
import { proto } from '../raw-peer.js';
import { lowerLimits } from '../rig.js';

const CALL_COUNT = 24;
const REPLY_BYTES = 200 * KiB;
// Small limits keep the tests quick.
Object.assign(rpcLimits, { unsentReplyBytes: MiB / 2, spillPastBytes: MiB, spilledReplyBytes: 5 * MiB });
/** The pieces that streams read back from the file come on top. */
const MOST_BYTES = rpcLimits.spillPastBytes + 2.25 * MiB;

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc') as () => void;

const dataOf = (count: number) => Buffer.alloc(REPLY_BYTES, `${count},`);
const messageOf = (count: number) => proto([2, dataOf(count)]);
const bodyOf = async (stream: ClientHttp2Stream) => Buffer.concat(await stream.toArray());

async function bytesAt(server: Server): Promise<{ unsent: number; spilled: number }> {
  const metrics = await server.metrics();
  const sumOf = (name: string) =>
    [...metrics.matchAll(new RegExp(`_${name}_bytes\\{.*\\} (.*)`, 'g'))].reduce((sum, [, n]) => sum + Number(n), 0);
  return { unsent: sumOf('unsent'), spilled: sumOf('spilled') };
}

const allGivenBack = (server: Server) =>
  waitUntil('no reply is held', async () => Object.values(await bytesAt(server)).every((bytes) => bytes === 0));

/** Its handlers all reply at once, when `release` finds them running. A stream has three replies. */
async function serveSurprise(t: TestContext, options: Partial<ServerOptions> = {}) {
  const gate = deferred();
  const made: WeakRef<object>[] = [];
  const replyTo = (count: number) => {
    const data = dataOf(count);
    made.push(new WeakRef(data));
    return { data };
  };
  const handlers = {
    one: ({ count }: { count: number }) => gate.promise.then(() => replyTo(count)),
    async *spread({ count }: { count: number }) {
      await gate.promise;
      for (const step of [0, 100, 200]) yield replyTo(count + step);
    },
  };
  const server = await serveNotes(t, handlers, options);
  const release = async (replyCount = CALL_COUNT) => {
    await waitUntil('all run', () => runningCountOf(server) === CALL_COUNT);
    gate.resolve();
    await waitUntil('all have replied', () => made.length >= replyCount);
  };
  const assertBounded = async () => {
    const { unsent, spilled } = await bytesAt(server);
    assert.ok(unsent <= MOST_BYTES && spilled > 0, `${unsent} bytes are in memory, and ${spilled} in a file`);
    await waitUntil('nothing keeps what the handlers made', () => {
      collectGarbage();
      return made.every((reply) => !reply.deref());
    });
  };
  return { server, release, assertBounded };
}

const counts = Array.from({ length: CALL_COUNT }, (_, index) => index + 1);
const connectUnary = { 'content-type': 'application/proto', 'connect-protocol-version': '1' };

for (const [name, method, headers, wrap] of [
  ['gRPC', 'One', {}, envelope],
  ['gRPC', 'Spread', {}, envelope],
  ['gRPC-Web', 'One', { 'content-type': 'application/grpc-web' }, envelope],
  ['gRPC-Web', 'Spread', { 'content-type': 'application/grpc-web' }, envelope],
  ['Connect', 'One', connectUnary, (message: Buffer) => message],
  ['Connect', 'Spread', { 'content-type': 'application/connect+proto' }, envelope],
  ['plain HTTP', 'One', { 'content-type': 'application/proto' }, (message: Buffer) => message],
] as const) {
  // The protocols with envelopes end alike.
  for (const ending of name === 'gRPC' || name === 'plain HTTP' ? ['reads', 'cancels', 'dies'] : ['reads']) {
    test(`over ${name}, the unread replies of ${method} are bounded, and given back once the client ${ending}`, async (t) => {
      const { server, release, assertBounded } = await serveSurprise(t);
      const session = open(t, server.address);
      const streams = counts.map((count) => begin(session, method, headers).end(wrap(proto([3, count]))));
      await release();
      await assertBounded();
      if (ending === 'dies') session.destroy();
      if (ending === 'cancels') for (const stream of streams) stream.close(constants.NGHTTP2_CANCEL);
      for (const count of ending === 'reads' ? counts.toReversed() : []) {
        const steps = method === 'One' ? [0] : [0, 100, 200];
        const expected = Buffer.concat(steps.map((step) => wrap(messageOf(count + step))));
        const body = await bodyOf(streams[count - 1]!);
        assertBytes(body.subarray(0, expected.length), expected);
        assert.match(body.toString('latin1', expected.length), /^$|^.{5}(grpc-status: 0\r\n|\{\})$/s);
      }
      await allGivenBack(server);
      await waitUntil('all have ended', () => runningCountOf(server) === 0);
    });
  }
}

for (const ending of ['reads', 'dies'] as const) {
  test(`the unread replies of typed streams are bounded, and given back once a Farlane client ${ending}`, async (t) => {
    const { server, release, assertBounded } = await serveSurprise(t, { streamWindowBytes: 64 * KiB });
    const { client, notes } = await dialNotes(t, server.address);
    const streams = counts.map((count) => notes.spread({ count })[Symbol.asyncIterator]());
    const firsts = Promise.all(streams.map((replies) => replies.next()));
    await release(3 * CALL_COUNT);
    await firsts;
    await assertBounded();
    if (ending === 'dies') await client.close({ timeoutMs: 0 });
    for (const count of ending === 'reads' ? counts.toReversed() : []) {
      const rest = await collect({ [Symbol.asyncIterator]: () => streams[count - 1]! });
      assertBytes(Buffer.concat(rest.map(({ data }) => data)), Buffer.concat([100, 200].map((n) => dataOf(count + n))));
    }
    await allGivenBack(server);
    await waitUntil('all have ended', () => runningCountOf(server) === 0);
  });
}

test('streams that are never read keep no call from starting, and do not use up the file', async (t) => {
  const { server, release } = await serveSurprise(t);
  const session = open(t, server.address);
  for (const count of counts) begin(session, 'Spread').end(envelope(proto([3, count])));
  await release();
  for (let sentBytes = 0; sentBytes < rpcLimits.spilledReplyBytes; sentBytes += REPLY_BYTES) {
    const { code, reply } = await call(session, 'One', envelope(proto([3, sentBytes + 1])));
    assert.equal(code, Code.OK);
    assertBytes(reply, envelope(messageOf(sentBytes + 1)));
  }
});

test('the status at a deadline follows the whole of a spilled reply', async (t) => {
  t.mock.timers.enable({ apis: ['setTimeout'] });
  const { server, release } = await serveSurprise(t);
  const session = open(t, server.address);
  await once(session, 'remoteSettings');
  const headers = { 'grpc-timeout': '1H' };
  const streams = counts.map((count) => begin(session, 'Spread', headers).end(envelope(proto([3, count]))));
  await release();
  t.mock.timers.tick(3_600_000);
  t.mock.timers.reset();
  const last = streams.at(-1)!;
  const ending = once(last, 'trailers') as Promise<[IncomingHttpHeaders]>;
  const [[trailers], body] = await Promise.all([ending, bodyOf(last)]);
  assertBytes(body, envelope(messageOf(CALL_COUNT)));
  assert.equal(Number(trailers['grpc-status']), Code.DEADLINE_EXCEEDED);
});

for (const method of ['One', 'Spread']) {
  test(`a reply of ${method} that has room neither in memory nor in a file fails alone, and says why`, async (t) => {
    const [{ env }, errors] = [process, [] as unknown[]];
    t.after(() => void (process.env = env));
    process.env = { ...env, TMPDIR: '/dev/null' };
    const { server, release } = await serveSurprise(t, { onError: (error) => errors.push(error) });
    const session = open(t, server.address);
    const calls = Promise.all(counts.map((count) => call(session, method, envelope(proto([3, count])))));
    await release();
    const refused = (await calls).filter(({ code }) => code !== 0);
    assert.ok(refused.length > 0 && refused.length < CALL_COUNT);
    assert.equal(errors.length, refused.length);
    for (const { code, text } of refused) {
      assert.equal(code, Code.RESOURCE_EXHAUSTED);
      assert.match(text, /has not read its earlier replies.*TMPDIR/);
    }
  });
}

test('reflection, which repeats each request in its reply, is held to the bounds on both', async (t) => {
  lowerLimits(t, { requestBytesPerConnection: 10 * REPLY_BYTES });
  const server = await serveNotes(t);
  const session = open(t, server.address);
  const host = 'h'.repeat(REPLY_BYTES);
  const headers = { ':path': '/grpc.reflection.v1.ServerReflection/ServerReflectionInfo' };
  let answeredCount = 0;
  const streams = counts.map(() =>
    begin(session, '', headers)
      .on('response', () => answeredCount++)
      .end(envelope(proto([1, host], [7, '']))),
  );
  await waitUntil('the room is full', () => answeredCount >= 10);
  assert.equal((await call(session, '', envelope(proto()), { ':path': '/grpc.health.v1.Health/Check' })).code, Code.OK);
  const { unsent, spilled } = await bytesAt(server);
  assert.ok(unsent <= MOST_BYTES && spilled > 0, `${unsent} bytes are in memory, and ${spilled} in a file`);
  assert.equal(answeredCount, 10);
  for (const body of await Promise.all(streams.map(bodyOf))) assert.ok(body.length > 2 * REPLY_BYTES);
  await allGivenBack(server);
});
