import assert from 'node:assert/strict';
import { test, type TestContext } from 'node:test';
import { RpcError, Status, type ClientOptions, type ServerOptions, type Stream } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { waitUntil } from '../../support/waiting.js';
import { echoCall, fieldsOf, frame, proto, RawPeer, rawServer, replyTo } from '../raw-peer.js';
import { callCountOf, dial, failureOf, HELLO, pair, runningAt, serve } from '../rig.js';

async function open(t: TestContext, count = 1, options: Partial<ServerOptions> & ClientOptions = {}) {
  let far: Stream[] = [];
  const rig = await pair(t, (_, context) => ((far = context.acceptStreams()), HELLO), options, options);
  const { streams: near } = await rig.echo(HELLO, { streams: count });
  return { ...rig, near, far, ours: near[0]!, theirs: far[0]! };
}

async function textsOf(stream: Stream): Promise<string[]> {
  const texts = [];
  for await (const message of stream) texts.push(String(message));
  return texts;
}

test('messages of any size arrive whole and in order, and the bytes are free once a write resolves', async (t) => {
  const { ours, theirs } = await open(t);
  const messages = [0, 1, 256 * KiB, 256 * KiB + 1, 5 * MiB, 0, 7].map(pattern);
  const writes = messages
    .map((message) => Buffer.from(message))
    .map((copy) => theirs.write(copy).then(() => copy.fill(0)));
  for (const message of messages) assertBytes((await ours.read())!, message);
  await Promise.all(writes);
});

test('a writer waits while its reader is a window behind, and calls go on', async (t) => {
  const { ours, theirs, echo } = await open(t, 1, { streamWindowBytes: 4 * KiB });
  for (let count = 0; count < 4; count++) await ours.write(Buffer.alloc(KiB));
  const detached = new Uint8Array(8);
  structuredClone(detached.buffer, { transfer: [detached.buffer] });
  await assert.rejects(ours.write(detached), { code: 'INVALID_ARGUMENT', message: /detached/ });
  await assert.rejects(ours.write('given up', { timeoutMs: 5 }), withCode('TIMEOUT'));
  let isWritten = false;
  const write = ours.write('last').then(() => (isWritten = true));
  await echo(HELLO);
  assert.equal(isWritten, false);
  await theirs.read();
  await write;
  await ours.close();
  assert.deepEqual((await textsOf(theirs)).slice(3), ['last']);
});

test('several streams pair up by position, and close one by one', async (t) => {
  const { near, far, server } = await open(t, 3);
  for (const [index, stream] of near.entries()) {
    void stream.write(`to ${index}`);
    await stream.close();
    assert.deepEqual(await textsOf(far[index]!), [`to ${index}`]);
    assert.equal(server.stats().connections[0]!.streams, 2 - index);
    for (const end of [stream, far[index]!]) await assert.rejects(end.write('late'), withCode('CLOSED'));
  }
});

test('what a handler writes before it returns comes after the reply, even a close', async (t) => {
  const attachment = pattern(MiB, 1);
  const { echo } = await pair(t, async (_, context) => {
    for (const stream of context.acceptStreams())
      await Promise.all([stream.write('a'), stream.write('b'), stream.close()]);
    context.reply.attachment = attachment;
    return HELLO;
  });
  const [reply, into] = [await echo(HELLO, { streams: 2, checksum: true }), Buffer.alloc(MiB)];
  for (const stream of reply.streams) assert.deepEqual(await textsOf(stream), ['a', 'b']);
  await echo(HELLO, { streams: 1, into });
  assert.equal(reply.streams.length, 2);
  assertBytes(into, attachment);
});

test('streams that are declined, or whose call fails, leave nothing open', async (t) => {
  let accepted: Stream[] = [];
  const { echo, server } = await pair(t, ({ message }, context) => {
    if (message === 'decline') return HELLO;
    accepted = context.acceptStreams();
    throw new RpcError(Status.rejected, 'no');
  });
  assert.deepEqual((await echo({ message: 'decline' }, { streams: 2 })).streams, []);
  assert.equal((await failureOf(echo(HELLO, { streams: 2 }))).status, Status.rejected);
  await assert.rejects(accepted[1]!.read(), /its call failed/);
  assert.equal(server.stats().connections[0]!.streams, 0);
});

test('a cancel wakes a handler that waits on a stream which has not opened', async (t) => {
  const { echo, server } = await pair(t, async (_, context) => (await context.acceptStreams()[0]!.read(), HELLO));
  const controller = new AbortController();
  const call = echo(HELLO, { streams: 1, signal: controller.signal });
  await waitUntil('the handler runs', () => runningAt(server) === 1);
  controller.abort();
  await assert.rejects(call, { name: 'AbortError' });
  await waitUntil('the handler ends', () => runningAt(server) === 0);
});

test('a reply that crosses a cancel has all its streams reset', async (t) => {
  const controller = new AbortController();
  let accepted: Stream[] = [];
  const { echo } = await pair(t, (_, context) => ((accepted = context.acceptStreams()), controller.abort(), HELLO));
  await assert.rejects(echo(HELLO, { streams: 3, signal: controller.signal }), { name: 'AbortError' });
  assert.equal(accepted.length, 3);
  for (const stream of accepted) await assert.rejects(stream.read({ timeoutMs: 20_000 }), /reset by its other end/);
});

test('a close that cannot wait for a write is a reset, never a clean end', async (t) => {
  const { ours, theirs } = await open(t, 1, { streamWindowBytes: 1 });
  await ours.write('sent');
  const stuck = assert.rejects(ours.write('stuck'), withCode('CLOSED'));
  await ours.close({ timeoutMs: 0 });
  await stuck;
  await waitUntil('the reset arrives', () =>
    theirs.write('').then(
      () => false,
      () => true,
    ),
  );
  assert.equal(String(await theirs.read()), 'sent');
  await assert.rejects(theirs.read(), /reset by its other end/);
});

test('when the connection ends, what has arrived is read and then the stream throws', async (t) => {
  const { ours, theirs, client } = await open(t);
  await ours.write('last');
  await client.close();
  await assert.rejects(ours.read(), { code: 'CLOSED', message: /the client is closed/ });
  assert.equal(String(await theirs.read()), 'last');
  await assert.rejects(textsOf(theirs), withCode('PEER_UNREACHABLE'));
});

test('leaving the loop closes the stream, and a read can time out without losing a message', async (t) => {
  const { ours, theirs } = await open(t);
  await assert.rejects(ours.read({ timeoutMs: 1 }), withCode('TIMEOUT'));
  await theirs.write('one');
  for await (const message of ours) if (String(message) === 'one') break;
  assert.equal(await theirs.read(), undefined);
});

test('a message over maxFrameBytes from a peer that does not know it breaks only its stream', async (t) => {
  let accepted: Stream[] = [];
  const server = await serve(t, (_, context) => ((accepted = context.acceptStreams()), HELLO), { maxFrameBytes: KiB });
  const peer = await RawPeer.connect(t, server.address);
  await peer.ask(echoCall(1, undefined, [8, proto([1, 7], [4, 8], [4, 9])]));
  const send = (id: number, size: number, continues = 0) =>
    peer.socket.write(frame(proto([1, id], [3, 3], [4, continues]), Buffer.alloc(size), 'STRM'));
  send(1, 2000);
  send(2, 1000, 1);
  send(2, 500);
  send(3, KiB);
  await assert.rejects(accepted[0]!.read(), { code: 'LIMIT_EXCEEDED', message: /2000 bytes.* is 1024/ });
  await assert.rejects(accepted[1]!.read(), { code: 'LIMIT_EXCEEDED', message: /1500 bytes.* is 1024/ });
  assert.equal((await accepted[2]!.read())!.length, KiB);
});

test('a peer gets no feedback and no data that it did not ask for', async (t) => {
  const accepted = deferred<Stream>();
  const server = await serve(t, (_, context) => (context.acceptStreams().forEach(accepted.resolve), HELLO));
  const peer = await RawPeer.connect(t, server.address);
  const { meta } = await peer.ask(echoCall(1, undefined, [8, proto([1, 9], [2, 0], [3, 0])]));
  peer.socket.write(frame(proto([1, meta[2]], [3, 3]), Buffer.from('in'), 'STRM'));
  const stream = await accepted.promise;
  assert.equal(String(await stream.read()), 'in');
  await assert.rejects(stream.write('out'), withCode('UNSUPPORTED'));
  assert.equal((await peer.ask(echoCall(2))).magic, 'PRPC');
  assert.equal(callCountOf(server), 2);
});

test('a server may accept fewer streams than were offered, in a reply that is not nested', async (t) => {
  const server = await rawServer(t);
  const call = (await dial(t, server.address)).echo(HELLO, { streams: 2 });
  const peer = await server.peer();
  const asked = await peer.next();
  const data = frame(proto([1, fieldsOf(asked.meta[8])[1]], [3, 3]), Buffer.from('first'), 'STRM');
  peer.socket.write(Buffer.concat([replyTo(asked, undefined, [8, proto([1, 5], [3, 1])]), data]));
  const { streams } = await call;
  assert.deepEqual([streams.length, String(await streams[0]!.read())], [1, 'first']);
  await streams[0]!.write('back');
  assert.equal((await peer.next()).meta[1], 5n);
});

test('many streams can each write a message of the largest size at once', async (t) => {
  const { near, far } = await open(t, 6, { maxFrameBytes: 2 * MiB });
  const messages = near.map((_, index) => pattern(2 * MiB, index));
  await Promise.all(near.map((stream, index) => stream.write(messages[index]!)));
  for (const [index, stream] of far.entries()) assertBytes((await stream.read())!, messages[index]!);
});

test('one message goes past the window when brpc has not reported the first, and only one', async (t) => {
  const server = await rawServer(t, (call, { socket }) => {
    if (call.magic === 'PRPC') socket.write(replyTo(call, undefined, [8, proto([1, 5], [3, 1])]));
  });
  const { echo } = await dial(t, server.address, { streamWindowBytes: 1 });
  const stream = (await echo(HELLO, { streams: 1 })).streams[0]!;
  for (const text of ['first', 'second']) await stream.write(text, { timeoutMs: 20_000 });
  await assert.rejects(stream.write('third', { timeoutMs: 300 }), withCode('TIMEOUT'));
});
