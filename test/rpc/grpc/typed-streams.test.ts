// What streaming methods do between two Farlane ends, beyond what every protocol does.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { implement, loadProto, Status, type ClientInterceptor, type RpcError } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { Notes } from '../../fixtures/rpc/notes_pb.js';
import { KiB } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { projectRoot } from '../../support/requirements.js';
import { waitUntil } from '../../support/waiting.js';
import { frame, proto, RawPeer, rawServer, replyTo } from '../raw-peer.js';
import { failureOf } from '../rig.js';
import { aborted, collect, dialNotes, everyMethod, quietSources, runningCountOf, serveNotes } from './rig.js';

test('streams take their types from the descriptor, and what does not compile fails when it runs too', async (t) => {
  const errors: unknown[] = [];
  // @ts-expect-error A stream of replies is no message.
  const server = await serveNotes(t, { spread: () => ({ count: 1 }) }, { onError: (error) => errors.push(error) });
  const { notes } = await dialNotes(t, server.address);
  const counts: number[] = (await collect(notes.chat([{ count: 1 }, { count: 2 }]))).map(({ count }) => count);
  assert.deepEqual(counts, [1, 2]);
  // @ts-expect-error A stream of requests is no message.
  await assert.rejects(notes.gather({ count: 1 }), withCode('INVALID_ARGUMENT'));
  // @ts-expect-error A field has its type.
  await assert.rejects(notes.gather([{ count: 'one' }]), {
    code: 'INVALID_ARGUMENT',
    message: /cannot encode a request/,
  });
  await assert.rejects(notes.gather([], { streams: 1 }), /takes no `streams`/);
  assert.equal((await failureOf(collect(notes.spread({})))).status, Status.internal);
  assert.match(String(errors), /must be an async iterable of replies/);
});

test('a service that was loaded at run time has streams too', async (t) => {
  const Loaded = (await loadProto(`${projectRoot}/test/fixtures/rpc/notes.proto`)).service('Notes');
  const service = implement(Loaded, {
    async *chat(notes: AsyncIterable<object>) {
      yield* notes;
    },
  });
  const { client } = await dialNotes(t, (await serveNotes(t, {}, { services: [service] })).address);
  const [reply] = await collect<unknown>(client.service(Loaded).chat!([{ count: 3 }]));
  assert.equal((reply as { count?: number }).count, 3);
});

test('leaving the loop cancels the call, and both ends let go of it', async (t) => {
  const ended = deferred();
  const server = await serveNotes(t, {
    async *chat(_, { signal }) {
      yield {};
      await aborted(signal).finally(ended.resolve);
    },
  });
  const { notes, client } = await dialNotes(t, server.address);
  const stopped = deferred();
  function* endless() {
    try {
      for (;;) yield { data: new Uint8Array(64 * KiB) };
    } finally {
      stopped.resolve();
    }
  }
  for await (const note of notes.chat(endless())) if (note) break;
  await Promise.all([ended.promise, stopped.promise]);
  await waitUntil('the stream is gone', () => server.stats().connections[0]!.streams === 0);
  await client.close({ timeoutMs: Infinity });
});

test('what the requests throw reaches the caller as it is, and the handler sees no end of them', async (t) => {
  const server = await serveNotes(t);
  const { notes } = await dialNotes(t, server.address);
  const failure = new Error('the disk is gone');
  function* requests() {
    yield {};
    throw failure;
  }
  await assert.rejects(notes.gather(requests()), (error) => error === failure);
  await waitUntil('the handler fails', () => server.stats().methods[2]!.errors === 1);
});

test('a handler may answer before it has read all the requests', async (t) => {
  const { notes } = await dialNotes(t, (await serveNotes(t, { gather: () => ({ count: 7 }) })).address);
  function* endless() {
    for (;;) yield { data: new Uint8Array(600 * KiB) };
  }
  for (let round = 0; round < 5; round++) assert.equal((await notes.gather(endless())).message.count, 7);
});

test("attachments, fields and the client's interceptors go with a streaming call", async (t) => {
  const handlers = everyMethod(({ attachment, fields, reply }) => Object.assign(reply, { attachment, fields }));
  const tag: ClientInterceptor = (call, next) =>
    next({ ...call, options: { ...call.options, fields: { by: call.method.name } } });
  const { notes } = await dialNotes(t, (await serveNotes(t, handlers)).address, { interceptors: [tag] });
  const options = { attachment: Buffer.from('beside'), checksum: true, compression: 'snappy' } as const;
  const { attachment, fields } = await notes.gather([{}], options);
  assert.deepEqual([String(attachment), fields], ['beside', { by: 'Gather' }]);
  const replies = notes.spread({}, options);
  await replies.next();
  assert.deepEqual(replies.fields, { by: 'Spread' });
  await collect(replies);
  assert.equal(String(replies.attachment), 'beside');
});

test("the client's default time bounds only the opening of a stream", async (t) => {
  const server = await serveNotes(
    t,
    everyMethod(({ timeoutMs }) => sleep(1200).then(() => assert.equal(timeoutMs, undefined))),
  );
  const calls = { timeoutMs: 1000 };
  const silent = await dialNotes(t, (await rawServer(t, () => {})).address, { calls });
  const { notes } = await dialNotes(t, server.address, { calls });
  const [replies, error] = await Promise.all([collect(notes.spread({})), failureOf(collect(silent.notes.spread({})))]);
  assert.deepEqual([replies.length, error.status], [1, Status.timedOut]);
});

test("a reply over the client's limit fails the call with both sizes", async (t) => {
  const server = await serveNotes(t, { spread: () => [{ data: new Uint8Array(8 * KiB) }] }, { onError: () => {} });
  const { notes } = await dialNotes(t, server.address, { maxFrameBytes: 4 * KiB });
  await assert.rejects(collect(notes.spread({})), { code: 'LIMIT_EXCEEDED', message: /8\d{3} bytes.*4096/ });
});

test("a client's close lets a stream finish, and cuts one that does not", async (t) => {
  const gate = deferred();
  const server = await serveNotes(
    t,
    everyMethod(({ fields, signal }) => (fields.hang ? aborted(signal) : gate.promise)),
  );
  const [patient, hurried] = [await dialNotes(t, server.address), await dialNotes(t, server.address)];
  const finishing = collect(patient.notes.spread({}));
  const cut = failureOf(collect(hurried.notes.spread({}, { fields: { hang: '1' } })));
  await waitUntil('they run', () => runningCountOf(server) === 2);
  const closed = patient.client.close({ timeoutMs: 30_000 });
  await hurried.client.close({ timeoutMs: 20 });
  gate.resolve();
  assert.deepEqual([(await finishing).length, (await cut).code], [1, 'CLOSED']);
  await closed;
  await waitUntil('they end', () => runningCountOf(server) === 0);
});

test('a refused opening has not run, and goes to another server', async (t) => {
  const [lacking, able] = [await serveNotes(t, { spread: undefined }), await serveNotes(t)];
  const { notes } = await dialNotes(t, `list://${lacking.address},${able.address}`);
  for (let round = 0; round < 4; round++) assert.equal((await collect(notes.spread({ count: 2 }))).length, 2);
  const error: RpcError = await failureOf(collect((await dialNotes(t, lacking.address)).notes.spread({})));
  assert.deepEqual([error.status, error.mayHaveRun], [Status.noMethod, false]);
});

test('a peer that has no streaming methods is told so, in either direction', async (t) => {
  const peer = await RawPeer.connect(t, (await serveNotes(t)).address);
  const refusal = await peer.ask(frame(proto([1, proto([1, Notes.typeName], [2, 'Spread'])], [4, 1]), Buffer.alloc(0)));
  assert.equal(refusal.status, Status.noMethod);
  const { address } = await rawServer(t, (call, { socket }) => socket.write(replyTo(call, Buffer.alloc(0))));
  await assert.rejects(collect((await dialNotes(t, address)).notes.spread({})), /opened no stream/);
});

test('a call that ends closes a source of requests that is quiet', async (t) => {
  const { notes } = await dialNotes(t, (await serveNotes(t, { gather: () => ({ count: 7 }) })).address);
  for (const source of quietSources()) {
    assert.equal((await notes.gather(source.notes)).message.count, 7);
    await waitUntil('it is closed', source.isClosed);
  }
});
