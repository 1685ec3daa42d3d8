import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as turn, setTimeout as sleep } from 'node:timers/promises';
import { deflateSync, gzipSync } from 'node:zlib';
import { compressSync } from 'snappy';
import { Status, type Stream } from 'farlane/rpc';
import { deferred } from '#src/core/async.js';
import { rpcLimits } from '#src/rpc/limits.js';
import { Notice, OwnField } from '#src/rpc/wire/meta.js';
import { KiB, MiB } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import { echoCall, frame, header, HELLO_BYTES, proto, RawPeer, rawServer, replyTo, type Frame } from './raw-peer.js';
import { callCountOf, dial, echoBack, failureOf, hang, HELLO, lowerLimits, pair, runningAt, serve } from './rig.js';

const maxFrameBytes = 64 * KiB;
const overLimit = proto([1, 'x'.repeat(maxFrameBytes)]);
const bombs = { snappy: compressSync(overLimit), gzip: gzipSync(overLimit), zlib: deflateSync(overLimit) };

const faults: Record<string, () => Buffer> = {
  'bad magic': () => Buffer.from('JUNK'),
  'a meta larger than its frame': () => header('PRPC', 4, 5),
  'a size of 4 GiB': () => header('STRM', 2 ** 32 - 1, 2 ** 32 - 1),
  'a meta that is not protobuf': () => frame(Buffer.of(0x0a, 0x7f)),
  "a stream's meta that is not protobuf": () => frame(Buffer.of(0xff), undefined, 'STRM'),
};

for (const [name, make] of Object.entries(faults)) {
  test(`${name} ends that connection of a server, and no other`, async (t) => {
    const { server, echo } = await pair(t, echoBack, { maxFrameBytes });
    const peer = await RawPeer.connect(t, server.address);
    await Promise.all([echo(HELLO), peer.ask(echoCall(1))]);
    peer.socket.write(make());
    await peer.closed();
    assert.deepEqual([peer.frames, server.stats().connections.length, callCountOf(server)], [[], 1, 2]);
    await echo(HELLO);
  });

  test(`${name} ends a client's connection, and the next call makes another`, async (t) => {
    const answer = (call: Frame) => (server.peers.length > 1 ? replyTo(call) : make());
    const server = await rawServer(t, (call, { socket }): unknown => socket.write(answer(call)));
    const { echo } = await dial(t, server.address, { maxFrameBytes });
    const error = await failureOf(echo(HELLO));
    assert.deepEqual([error.code, error.mayHaveRun], ['PROTOCOL_ERROR', true]);
    await server.peers[0]!.closed();
    await echo(HELLO);
  });
}

test('a frame that is over the limit, or inflates past it, fails alone at either end', async (t) => {
  const payloads = [overLimit, ...Object.values(bombs)];
  const sizesOf = (compression: number) =>
    new RegExp(`has ${compression === 3 ? 'over 65536' : 65540} bytes.* is 65536`);
  const peer = await RawPeer.connect(t, (await serve(t, echoBack, { maxFrameBytes })).address);
  const server = await rawServer(t);
  const [{ echo }, answerer] = [await dial(t, server.address, { maxFrameBytes }), await server.peer()];
  for (const [compression, payload] of payloads.entries()) {
    const refusal = await peer.ask(echoCall(1, payload, [3, compression]));
    assert.equal(refusal.status, Status.badRequest);
    assert.match(String(refusal.bytes), sizesOf(compression));
    const failure = failureOf(echo(HELLO));
    answerer.socket.write(replyTo(await answerer.next(), payload, [3, compression]));
    assert.equal((await failure).code, 'LIMIT_EXCEEDED');
    assert.match((await failure).message, sizesOf(compression));
  }
  assert.deepEqual([(await peer.ask(echoCall(2))).status, server.peers.length], [0, 1]);
});

test('a call that brpc may hang up on goes once, on a connection of its own', async (t) => {
  const server = await rawServer(t);
  const [{ safeEcho }, first] = [await dial(t, server.address), await server.peer()];
  const [neighbour, failure] = [safeEcho(HELLO), failureOf(safeEcho(HELLO, { attachment: Buffer.alloc(64 * MiB) }))];
  const { socket } = await server.peer(1);
  await waitUntil('it has begun', () => socket.bytesRead > 0);
  socket.resetAndDestroy();
  assert.match((await failure).message, /too large: it has 67108877 bytes.* is 67108864/);
  first.socket.write(replyTo(await first.next()));
  await neighbour;
  assert.equal(server.peers.length, 2);
});

test('calls past the queue of a connection are refused, so its end is still seen', async (t) => {
  lowerLimits(t, { callsPerConnection: 64, waitingCallsPerConnection: 256 });
  const server = await serve(t, hang);
  const peer = await RawPeer.connect(t, server.address);
  peer.socket.write(repeated(echoCall(1), rpcLimits.callsPerConnection + rpcLimits.waitingCallsPerConnection + 1));
  assert.equal((await peer.next()).status, Status.overLimit);
  peer.socket.destroy();
  await waitUntil('all have ended', () => server.stats().connections.length + runningAt(server) === 0);
});

test("brpc's streams are read past the limit while a read waits, and their end is seen when they are not", async (t) => {
  lowerLimits(t, { unreadStreamBytes: 4 * MiB });
  let accepted: Stream[] = [];
  const server = await serve(t, (_, context) => ((accepted = context.acceptStreams()), HELLO));
  const peer = await RawPeer.connect(t, server.address);
  await peer.ask(echoCall(1, undefined, [8, proto([1, 7], [4, 8])]));
  const dataFor = (id: number) => frame(proto([1, id], [3, 3]), Buffer.alloc(MiB), 'STRM');
  for (let count = 0; count < 10; count++) peer.socket.write(dataFor(1));
  for (const id of [2, 1, 1]) peer.socket.write(dataFor(id));
  assert.equal((await accepted[1]!.read({ timeoutMs: 20_000 }))!.length, MiB);
  peer.socket.destroy();
  await waitUntil('the end is seen', () => server.stats().connections.length === 0);
});

test('a request that is sound as a frame but cannot be read fails alone', async (t) => {
  const peer = await RawPeer.connect(t, (await serve(t)).address);
  const metas: [number, number][] = [
    [5, 14],
    [5, -1],
    [3, 1],
    [3, 2],
    [3, 3],
    [3, 4],
    [3, -1],
    [11, 1],
  ];
  for (const meta of metas) {
    for (const payload of [HELLO_BYTES, Buffer.alloc(0)]) {
      assert.equal((await peer.ask(echoCall(1, payload, meta))).status, Status.badRequest, String(meta));
    }
  }
  assert.equal((await peer.ask(echoCall(1, HELLO_BYTES, [11, 9]))).status, 0);
});

/** Gives whatever is not held back the turns of the event loop to go on. */
async function settle(count: () => number): Promise<number> {
  for (let [last, calmTurns] = [count(), 0]; calmTurns < 50; last = count()) {
    await turn();
    calmTurns = count() === last ? calmTurns + 1 : 0;
  }
  return count();
}

const repeated = (bytes: Buffer, count: number) => Buffer.alloc(bytes.length * count, bytes);

test('a server stops reading from a client that does not read, and goes on when it does', async (t) => {
  const attachment = Buffer.alloc(MiB);
  const server = await serve(t, (_, { reply }) => ((reply.attachment = attachment), HELLO));
  const { socket } = await RawPeer.connect(t, server.address);
  socket
    .removeAllListeners('data')
    .pause()
    .write(repeated(echoCall(1), 100));
  await waitUntil('it is held back', () =>
    server.stats().connections.some(({ unsentBytes }) => unsentBytes > 15 * MiB),
  );
  assert.ok((await settle(() => callCountOf(server))) < 100);
  assert.ok(server.stats().connections[0]!.unsentBytes < rpcLimits.unsentReplyBytes + 2 * MiB);
  socket.resume();
  await waitUntil('all are served', () => callCountOf(server) === 100);
});

const timedCall = (id: number, timeoutMs: number) =>
  frame(proto([1, proto([1, 'example.EchoService'], [2, 'Echo'], [8, timeoutMs])], [4, id]), HELLO_BYTES);

test("the time of brpc's calls counts while they lie in the socket of a busy server, and not before", async (t) => {
  const server = await serve(t, (_, { timeoutMs }) => ({ message: String(timeoutMs! < 59_800) }));
  const peer = await RawPeer.connect(t, server.address);
  await peer.ask(echoCall(1));
  peer.socket.write(Buffer.concat([timedCall(2, 100), timedCall(3, 60_000)]));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
  assert.equal((await peer.next()).status, Status.timedOut);
  assert.deepEqual((await peer.next()).payload, proto([1, 'true']));
  assert.equal((await peer.ask(timedCall(4, 1400))).status, 0);
  assert.equal(callCountOf(server), 3);
});

test("the time of brpc's calls counts while their client is behind with its replies", async (t) => {
  const attachment = Buffer.alloc(40 * MiB);
  const server = await serve(t, (_, { reply }) => ((reply.attachment = attachment), HELLO));
  const { socket } = await RawPeer.connect(t, server.address);
  socket.removeAllListeners('data').pause().write(echoCall(1));
  await waitUntil('it is behind', () => callCountOf(server) === 1);
  socket.write(timedCall(2, 100));
  await sleep(100).then(() => sleep(200));
  socket.resume().write(echoCall(3));
  await waitUntil('both have had their turn', () => callCountOf(server) + server.stats().methods[0]!.errors >= 3);
  assert.equal(callCountOf(server), 2);
});

test('a first burst of slow calls starts whole, with no timer', async (t) => {
  const server = await serve(t, hang);
  const { socket } = await RawPeer.connect(t, server.address);
  socket.write(repeated(echoCall(1), 500));
  await waitUntil('one runs', () => runningAt(server) > 0);
  assert.equal(await settle(() => runningAt(server)), 500);
});

test("a connection's running calls are bounded by count, and by their size once inflated", async (t) => {
  lowerLimits(t, { callsPerConnection: 100, requestBytesPerConnection: 8 * MiB });
  const swollen = gzipSync(proto([1, ''], [2, Buffer.alloc(MiB)]));
  const loads = [
    { call: echoCall(1), count: 130, most: rpcLimits.callsPerConnection },
    { call: echoCall(1, swollen, [3, 2]), count: 9, most: rpcLimits.requestBytesPerConnection / MiB },
  ];
  for (const { call, count, most } of loads) {
    const gate = deferred<typeof HELLO>();
    const server = await serve(t, () => gate.promise);
    (await RawPeer.connect(t, server.address)).socket.removeAllListeners('data').write(repeated(call, count));
    await waitUntil('the limit is reached', () => runningAt(server) >= most);
    assert.equal(await settle(() => runningAt(server)), most);
    gate.resolve(HELLO);
    await waitUntil('all are served', () => callCountOf(server) === count);
  }
});

test('a client refuses calls once it holds 64 MiB for a server that does not read', async (t) => {
  const server = await rawServer(t);
  const { echo, client } = await dial(t, server.address);
  (await server.peer()).socket.pause();
  const request = { message: 'x'.repeat(MiB) };
  const failures = Array.from({ length: 100 }, () => failureOf(echo(request)));
  const last = await failures.at(-1)!;
  assert.deepEqual([last.status, last.mayHaveRun], [Status.overcrowded, false]);
  assert.ok(client.servers()[0]!.inFlight >= 64 && client.servers()[0]!.inFlight < 100);
  await client.close({ timeoutMs: 0 });
  const waiting = (await Promise.all(failures)).filter(({ code }) => code === 'CLOSED');
  assert.deepEqual([waiting[0]!.mayHaveRun, waiting.at(-1)!.mayHaveRun], [true, false]);
});

test('a writer that ignores its window is held back until the program reads', async (t) => {
  lowerLimits(t, { unreadStreamBytes: 4 * MiB });
  const accepted = deferred<Stream>();
  const server = await serve(t, (_, context) => (context.acceptStreams().forEach(accepted.resolve), HELLO));
  const peer = await RawPeer.connect(t, server.address);
  const { meta } = await peer.ask(echoCall(1, undefined, [8, proto([1, 9])]));
  const data = frame(proto([1, meta[2]], [3, 3]), Buffer.alloc(MiB), 'STRM');
  const count = rpcLimits.unreadStreamBytes / MiB + 1;
  for (let index = 0; index < count; index++) peer.socket.write(data);
  peer.socket.write(echoCall(2));
  await settle(() => peer.socket.writableLength);
  assert.equal(await settle(() => callCountOf(server)), 1);
  for (let index = 0; index < count; index++) await (await accepted.promise).read();
  assert.equal((await peer.next()).meta[4], 2n);
});

test('messages that are never finished end the connection, however many streams share them', async (t) => {
  let accepted: Stream[] = [];
  const server = await serve(t, (_, context) => ((accepted = context.acceptStreams()), HELLO), { maxFrameBytes });
  const peer = await RawPeer.connect(t, server.address);
  await peer.ask(echoCall(1, undefined, [8, proto([1, 7], [4, 8], [4, 9])]));
  for (const id of [1, 2, 3]) peer.socket.write(frame(proto([1, id], [3, 3], [4, 1]), Buffer.alloc(60 * KiB), 'STRM'));
  await assert.rejects(accepted[0]!.read({ timeoutMs: 20_000 }), /unfinished messages/);
});

test('feedback does not pile up for a server that writes to a stream and does not read', async (t) => {
  const server = await rawServer(t);
  const [{ echo }, peer] = [await dial(t, server.address), await server.peer()];
  const opening = echo(HELLO, { streams: 1 });
  peer.socket.write(replyTo(await peer.next(), undefined, [8, proto([1, 5], [2, 1])]));
  const stream = (await opening).streams[0]!;
  peer.socket.pause();
  const request = { message: 'x'.repeat(256 * KiB) };
  for (let count = 0; count < 128; count++) echo(request).catch(() => {});
  for (let count = 0; count < 50; count++) {
    peer.socket.write(frame(proto([1, 1], [3, 3]), Buffer.from('x'), 'STRM'));
    await stream.read();
  }
  peer.onFrame = (received) => received.magic === 'STRM' && peer.frames.push(received);
  peer.socket.resume();
  assert.deepEqual((await peer.next()).meta[5], proto([1, 50]));
});

for (const [kind, offsetMs] of [
  ['behind', -3_600_000],
  ['ahead', 3_600_000],
] as const) {
  test(`a client whose clock is ${kind}, and then jumps back, loses no call and no time`, async (t) => {
    const [NOTICE, STAMP] = [OwnField.notice, OwnField.stamp];
    const server = await serve(t, (_, { timeoutMs }) => ({ message: String(timeoutMs! > 30_000) }));
    const peer = await RawPeer.connect(t, server.address);
    const now = performance.now.bind(performance);
    let shiftMs: number = offsetMs;
    const stamp = (): [number, number] => [STAMP, (Date.now() + shiftMs) % 2 ** 32];
    peer.onFrame = (received) => {
      if (received.meta[NOTICE] === BigInt(Notice.ping))
        peer.socket.write(frame(proto([NOTICE, Notice.pong], stamp())));
      else if (received.meta[2]) peer.frames.push(received);
    };
    const request = proto([1, 'example.EchoService'], [2, 'Echo'], [8, 60_000]);
    for (const id of [1, 2]) {
      const reply = await peer.ask(frame(proto([1, request], [4, id], [NOTICE, Notice.offer], stamp()), HELLO_BYTES));
      assert.deepEqual([reply.status, reply.payload], [0, proto([1, 'true'])]);
      shiftMs -= 45_000;
      // The server trusts a comparison of the clocks for a second.
      if (id === 1) t.mock.method(performance, 'now', () => now() + 1100);
    }
  });
}
