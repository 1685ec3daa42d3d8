// What must hold for methods of every kind, whichever protocol calls them.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { create } from '@bufbuild/protobuf';
import { anyPack } from '@bufbuild/protobuf/wkt';
import { ConnectError } from '@connectrpc/connect';
import { status as Code } from '@grpc/grpc-js';
import { RpcError, Status, type FarlaneError, type ServerInterceptor } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { NoteSchema } from '../../fixtures/rpc/notes_pb.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { testCertificate } from '../../support/metadata-servers.js';
import { needs } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';
import { proto } from '../raw-peer.js';
import {
  aborted,
  collect,
  everyMethod,
  failureIn,
  METHOD_NAMES,
  peers,
  quietSources,
  runningCountOf,
  serveNotes,
} from './rig.js';
import type { Failure, Peer } from './rig.js';

const HELLO = [{ noteText: 'héllo', count: 1 }];

/** Resolves with the count once it has stopped growing. */
async function settled(count: () => number): Promise<number> {
  await waitUntil('it begins', () => count() > 0);
  for (let last = -1; last !== count(); await sleep(50)) last = count();
  return count();
}

function declare(peer: Peer): void {
  const methods = METHOD_NAMES.filter((method) => peer.isDuplex || method !== 'chat');
  const isNative = peer.name === 'Farlane';
  const expect = ({ status, grpcCode }: Failure, expected: number, code: Code) =>
    assert.deepEqual([status, grpcCode], [expected, isNative ? undefined : code]);

  for (const gzip of [false, true]) {
    test(`messages of every size arrive whole and in order${gzip ? ', compressed' : ''}`, async (t) => {
      const ask = await peer.dial(t, (await serveNotes(t)).address, { gzip });
      const notes = [0, 1, 16 * KiB, (gzip ? 20 : 300) * KiB, 3].map((size) => ({ data: pattern(size, size) }));
      for (const note of notes) assertBytes((await collect(ask('one', [note])))[0]!.data, note.data);
      const spread = await collect(ask('spread', [{ noteText: 'é', count: 50 }]));
      assert.deepEqual(
        spread.map(({ noteText, count }) => noteText + count),
        Array.from({ length: 50 }, (_, index) => `é${index}`),
      );
      assert.deepEqual(await collect(ask('spread', [{ count: 0 }])), []);
      const [gathered] = await collect(ask('gather', notes));
      assertBytes(gathered!.data, Buffer.concat(notes.map(({ data }) => data)));
      assert.deepEqual([gathered!.count, (await collect(ask('gather', [])))[0]!.count], [notes.length, 0]);
      if (!peer.isDuplex) return;
      const echoed = await collect(ask('chat', notes));
      notes.forEach(({ data }, index) => assertBytes(echoed[index]!.data, data));
    });
  }

  test('it works over TLS', needs('openssl'), async (t) => {
    const { cert, key } = testCertificate();
    const ask = await peer.dial(t, (await serveNotes(t, {}, { tls: { cert, key } })).address, { ca: cert });
    for (const method of methods) assert.equal((await collect(ask(method, HELLO)))[0]!.noteText, 'héllo');
  });

  test('fields, the time left and the caller reach the handler, and its fields come back', async (t) => {
    const seen: unknown[] = [];
    const handlers = everyMethod(({ fields, timeoutMs, transport, principal, peerAddress, reply }) => {
      seen.push([fields, timeoutMs! > 10_000 && timeoutMs! <= 60_000, transport, principal, peerAddress.split(':')[0]]);
      reply.fields = { region: 'north west' };
    });
    const server = await serveNotes(t, handlers, { authenticate: (token) => `${String(token)}!` });
    const ask = await peer.dial(t, server.address, { credentials: 'ali' });
    for (const method of methods) {
      const received: Record<string, string> = {};
      await collect(ask(method, HELLO, { fields: { tenant: 'a b' }, timeoutMs: 60_000, received }));
      assert.deepEqual(seen.pop(), [{ tenant: 'a b' }, true, peer.transport, 'ali!', '127.0.0.1']);
      assert.equal(received.region, 'north west');
    }
  });

  test("a handler's status reaches the caller after the replies before it, and another error gives away nothing", async (t) => {
    const errors: unknown[] = [];
    const fail = (text: string | undefined): never => {
      throw text === 'crash' ? new Error('swordfish') : new RpcError(Status.notFound, 'no thé: 100%\u{1f375}');
    };
    const handlers = {
      ...everyMethod(({ fields }) => fail(fields.how)),
      *spread(_: unknown, { fields }: { fields: Record<string, string> }) {
        yield* HELLO;
        fail(fields.how);
      },
    };
    const server = await serveNotes(t, handlers, { onError: (error) => errors.push(error) });
    const ask = await peer.dial(t, server.address);
    for (const method of methods) {
      const own = await failureIn(ask(method, HELLO));
      expect(own, Status.notFound, Code.NOT_FOUND);
      assert.match(own.text, /no thé: 100%\u{1f375}/u);
      const crash = await failureIn(ask(method, HELLO, { fields: { how: 'crash' } }));
      expect(crash, Status.internal, Code.INTERNAL);
      assert.doesNotMatch(crash.text, /swordfish/);
      assert.match(String(errors.splice(0)), /^Error: swordfish$/);
    }
    const replies = ask('spread', HELLO)[Symbol.asyncIterator]();
    assert.equal(((await replies.next()).value as { noteText: string }).noteText, 'héllo');
    await assert.rejects(replies.next(), /no thé/);
    assert.deepEqual(
      server
        .stats()
        .methods.slice(0, 2)
        .map(({ calls, errors }) => [calls, errors]),
      [
        [2, 2],
        [3, 3],
      ],
    );
  });

  if (peer.transport === 'connect' || peer.transport === 'grpc-web') {
    test("a status's details reach the caller's error", async (t) => {
      const { typeUrl, value } = anyPack(NoteSchema, create(NoteSchema, HELLO[0]));
      const status = proto([1, Code.NOT_FOUND], [2, 'gone'], [3, proto([1, typeUrl], [2, Buffer.from(value)])]);
      const handlers = everyMethod(({ fields, reply }) => {
        reply.fields = { 'grpc-status-details-bin': fields.details ?? status.toString('base64') };
        throw new RpcError(Status.notFound, 'gone');
      });
      const ask = await peer.dial(t, (await serveNotes(t, handlers)).address);
      for (const method of methods) {
        const error = ConnectError.from(await collect(ask(method, HELLO)).catch((reason: unknown) => reason));
        assert.deepEqual(error.findDetails(NoteSchema), [create(NoteSchema, HELLO[0])]);
      }
      if (peer.transport !== 'connect') return;
      expect(await failureIn(ask('one', HELLO, { fields: { details: 'no status' } })), Status.notFound, Code.NOT_FOUND);
    });
  }

  test('a cancel and a deadline abort the handler', async (t) => {
    const reasons: string[] = [];
    const handlers = everyMethod(({ signal }) =>
      aborted(signal).finally(() => reasons.push((signal.reason as FarlaneError).code)),
    );
    const server = await serveNotes(t, handlers, { onError: (error) => assert.fail(error as Error) });
    const ask = await peer.dial(t, server.address);
    for (const method of methods) {
      const controller = new AbortController();
      const call = assert.rejects(collect(ask(method, HELLO, { signal: controller.signal })), /cancel|abort/i);
      await waitUntil('it runs', () => runningCountOf(server) === 1);
      controller.abort();
      await call;
      await waitUntil('it ends', () => runningCountOf(server) === 0);
      assert.deepEqual(reasons.splice(0), ['CLOSED']);
    }
    for (const late of await Promise.all(methods.map((method) => failureIn(ask(method, HELLO, { timeoutMs: 100 }))))) {
      assert.equal(late.grpcCode ?? late.status, isNative ? Status.timedOut : Code.DEADLINE_EXCEEDED);
    }
    await waitUntil('they end', () => runningCountOf(server) === 0);
  });

  test('a cancel and a deadline close a source of replies that is quiet', async (t) => {
    for (const timeoutMs of [undefined, 100]) {
      for (const { notes, isClosed } of quietSources()) {
        const errors: unknown[] = [];
        let hasRun = false;
        const spread = () => ((hasRun = true), notes);
        const server = await serveNotes(t, { spread }, { onError: (error) => errors.push(error) });
        const ask = await peer.dial(t, server.address);
        const controller = new AbortController();
        const replies = collect(ask('spread', HELLO, { signal: controller.signal, timeoutMs }));
        const failed = assert.rejects(replies, /cancel|abort|deadline|time|\d ms/i);
        if (timeoutMs === undefined) await waitUntil('it runs', () => hasRun).then(() => controller.abort());
        await failed;
        await waitUntil('it ends', () => (isClosed() || !hasRun) && runningCountOf(server) === 0);
        assert.deepEqual(errors, []);
      }
    }
  });

  test('a stream of requests that is cancelled never passes for a complete one', async (t) => {
    const outcomes: string[] = [];
    let controller = new AbortController();
    const server = await serveNotes(t, {
      async gather(notes) {
        try {
          for await (const note of notes) controller.abort(note.noteText);
          outcomes.push('complete');
        } catch (error) {
          outcomes.push((error as FarlaneError).code);
        }
        return {};
      },
    });
    const ask = await peer.dial(t, server.address);
    for (let round = 0; round < 5; round++) {
      controller = new AbortController();
      async function* unfinished() {
        yield* HELLO;
        await deferred().promise;
      }
      await assert.rejects(collect(ask('gather', unfinished(), { signal: controller.signal })), /cancel|héllo/i);
      await waitUntil('it ends', () => outcomes.length > round);
    }
    assert.deepEqual(new Set(outcomes), new Set(['CLOSED']));
  });

  test('a reader that pauses holds the writer back, and one that cancels ends it', async (t) => {
    const data = pattern(64 * KiB, 1);
    let [repliedCount, askedCount] = [0, 0];
    const reading = deferred();
    const server = await serveNotes(t, {
      *spread() {
        for (; ; repliedCount++) yield { data };
      },
      gather: async (notes) => (await reading.promise, { count: (await collect(notes)).length }),
    });
    const ask = await peer.dial(t, server.address);
    const controller = new AbortController();
    const replies = ask('spread', HELLO, { signal: controller.signal })[Symbol.asyncIterator]();
    await replies.next();
    assert.ok((await settled(() => repliedCount)) * data.length < 32 * MiB, `${repliedCount} replies were taken`);
    controller.abort();
    await waitUntil('the handler ends', () => runningCountOf(server) === 0);
    // The kernel's buffers hold more than a test should send.
    if (!peer.isDuplex) return;
    function* many() {
      for (; askedCount < 128; askedCount++) yield { data };
    }
    const call = collect(ask('gather', many()));
    assert.ok((await settled(() => askedCount)) < 64, `${askedCount} requests were taken`);
    reading.resolve();
    assert.equal((await call)[0]!.count, 128);
  });

  if (peer.isDuplex) {
    test('requests and replies take turns', async (t) => {
      const ask = await peer.dial(t, (await serveNotes(t)).address);
      let answered = deferred<number>();
      async function* requests() {
        for (let count = 0; count < 20; answered = deferred()) {
          yield { count };
          count = (await answered.promise) + 1;
        }
      }
      const counts = [];
      for await (const { count } of ask('chat', requests())) answered.resolve(counts.push(count) - 1);
      assert.deepEqual(counts, [...Array(20).keys()]);
    });
  }

  test('authentication, interceptors and limits hold', async (t) => {
    const events: string[] = [];
    const gate = deferred();
    const interceptor: ServerInterceptor = async (request, { method, fields }, next) => {
      if (fields.role === 'guest') throw new RpcError(Status.permissionDenied, 'not for guests');
      events.push(`${method.localName} of ${request.$typeName}`);
      return await next(request).finally(() => events.push('after'));
    };
    const handlers = everyMethod(async ({ fields }) => events.push('handler') && fields.wait && (await gate.promise));
    const authenticate = (token: Buffer) => String(token) === 'sesame';
    const server = await serveNotes(t, handlers, { authenticate, interceptors: [interceptor], maxConcurrency: 1 });
    const ask = await peer.dial(t, server.address, { credentials: 'sesame' });
    for (const method of methods) {
      const stranger = await peer.dial(t, server.address, { credentials: 'wrong' });
      expect(await failureIn(stranger(method, HELLO)), Status.notAuthenticated, Code.UNAUTHENTICATED);
      expect(
        await failureIn(ask(method, HELLO, { fields: { role: 'guest' } })),
        Status.permissionDenied,
        Code.PERMISSION_DENIED,
      );
      await collect(ask(method, HELLO));
      assert.deepEqual(events.splice(0), [`${method} of notes.v1.Note`, 'handler', 'after']);
    }
    const waiting = collect(ask('spread', HELLO, { fields: { wait: '1' } }));
    await waitUntil('it runs', () => runningCountOf(server) === 1);
    for (const method of methods)
      expect(await failureIn(ask(method, HELLO)), Status.overLimit, Code.RESOURCE_EXHAUSTED);
    gate.resolve();
    await waiting;
    assert.match(await server.metrics(), /farlane_rpc_calls_total\{method="notes.v1.Notes\/Spread"\} 3\n/);
  });

  test('a message over the limit, a missing method and a reply that cannot be sent each fail alone', async (t) => {
    const errors: unknown[] = [];
    const handlers = { chat: undefined, spread: () => [{ noteText: '\ud800' }] };
    const server = await serveNotes(t, handlers, { maxFrameBytes: 4 * KiB, onError: (error) => errors.push(error) });
    for (const gzip of [false, true]) {
      const ask = await peer.dial(t, server.address, { gzip });
      for (const method of ['one', 'gather'] as const) {
        const failure = await failureIn(ask(method, [{ data: new Uint8Array(8 * KiB) }]));
        expect(failure, Status.badRequest, Code.RESOURCE_EXHAUSTED);
        assert.match(failure.text, /too large.*4096/);
      }
      if (peer.isDuplex) expect(await failureIn(ask('chat', HELLO)), Status.noMethod, Code.UNIMPLEMENTED);
      const unsent = await failureIn(ask('spread', HELLO));
      expect(unsent, Status.internal, Code.INTERNAL);
      assert.match(unsent.text + String(errors.splice(0)), /cannot send the reply.*note_text.*cannot send its reply/);
      assert.equal((await collect(ask('one', HELLO)))[0]!.noteText, 'héllo');
    }
  });

  test('a close lets calls and streams finish', async (t) => {
    const stopping = deferred();
    const data = pattern(100 * KiB, 7);
    const server = await serveNotes(t, {
      one: () => stopping.promise.then(() => ({ data })),
      async *spread() {
        await stopping.promise;
        yield* [{ data }, { data }, { data }];
      },
    });
    const ask = await peer.dial(t, server.address);
    const calls = Promise.all([collect(ask('one', HELLO)), collect(ask('spread', HELLO))]);
    await waitUntil('they run', () => runningCountOf(server) === 2);
    const closed = server.close({ timeoutMs: 30_000 });
    await sleep(20);
    stopping.resolve();
    const replies = (await calls).flat();
    assert.equal(replies.length, 4);
    for (const reply of replies) assertBytes(reply.data, data);
    await closed;
  });

  test('at the deadline of a close, a stream fails and its handler is aborted', async (t) => {
    const server = await serveNotes(
      t,
      everyMethod(({ signal }) => aborted(signal)),
    );
    const failure = failureIn((await peer.dial(t, server.address))('spread', HELLO));
    await waitUntil('it runs', () => runningCountOf(server) === 1);
    await server.close({ timeoutMs: 30 });
    const { grpcCode, status } = await failure;
    assert.equal(grpcCode ?? status, isNative ? Status.connectionFailed : Code.UNAVAILABLE);
    await waitUntil('it ends', () => runningCountOf(server) === 0);
  });
}

for (const peer of peers) describe(peer.name, () => declare(peer));
