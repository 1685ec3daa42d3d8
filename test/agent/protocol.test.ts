import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import fc from 'fast-check';
import { FrameReader } from '#src/agent/frames.js';
import { Agent } from '#src/agent/index.js';
import { Engine } from '#src/transfer/index.js';
import { Client, frame, socketFolder } from './client.js';

const place = await socketFolder();
const engine = await Engine.start();
const agent = await Agent.forHost(engine, place.path);
after(async () => {
  await agent.close();
  await engine.close();
  await place[Symbol.asyncDispose]();
});

const pieces = (...numbers: bigint[]): Buffer<ArrayBuffer> => Buffer.from(BigUint64Array.from(numbers).buffer);

test('frames are read the same however the stream is cut', () => {
  const frames = fc.array(fc.record({ id: fc.nat(), body: fc.string({ unit: 'grapheme' }), binary: fc.uint8Array() }));
  const property = fc.property(frames, fc.infiniteStream(fc.integer({ min: 1, max: 60 })), (given, sizes) => {
    const sent = given.map(({ id, body, binary }) => ({ id, body, binary: Buffer.from(binary) }));
    const stream = Buffer.concat(sent.map(({ id, body, binary }) => frame(id, JSON.stringify(body), binary)));
    const reader = new FrameReader();
    const read = [];
    for (let at = 0; at < stream.length;)
      read.push(...reader.read(stream.subarray(at, (at += sizes.next().value as number))));
    assert.deepEqual(read, sent);
  });
  fc.assert(property, { seed: Number(process.env.FARLANE_SEED ?? 1) });
});

test('the first request must be a hello of this version, for a session that there is', async () => {
  using client = new Client(place.path);
  assert.equal((await client.ask({ op: 'metrics' })).error?.code, 'PROTOCOL_ERROR');
  assert.equal((await client.ask(null)).error?.code, 'PROTOCOL_ERROR');
  const { error } = await client.ask({ op: 'hello', version: 2 });
  assert.equal(error?.code, 'UNSUPPORTED');
  assert.match(error.message, /version 1 .* the client 2/);
  assert.equal((await client.ask({ op: 'hello', version: 1, session: 'none' })).error?.code, 'CLOSED');
  assert.equal(((await client.begin()).engine as { id: string }).id, engine.id);
});

test("a session's connections share its caches, and end with its first", async () => {
  using first = new Client(place.path);
  using second = new Client(place.path);
  using stranger = new Client(place.path);
  await second.ask({ op: 'hello', version: 1, session: (await first.begin()).session });
  await stranger.begin();
  const { cache } = await first.ask({ op: 'cache.open', name: 'kv', lendBytes: 2 ** 24 });
  assert.deepEqual(await second.ask({ op: 'cache.put', cache, keys: ['empty'], counts: [0] }), { results: [true] });
  const get = { op: 'cache.get', cache, keys: ['empty', 'missing'], counts: [0, 0] };
  assert.deepEqual(await first.ask(get), { results: [0, null] });
  assert.equal((await stranger.ask(get)).error?.code, 'CLOSED');
  first.socket.end();
  await Promise.all([first.ended(), second.ended()]);
});

test('a wrong request gets an error, and its connection goes on', async () => {
  using client = new Client(place.path);
  await client.begin();
  const { cache } = await client.ask({ op: 'cache.open', name: 'kv' });
  const put = { op: 'cache.put', cache, keys: ['key'] };
  const move = { op: 'transfers.move', transfers: 0, peer: engine.address, isWrite: true, isSlot: false };
  const cases: [code: string, body: unknown, binary?: Buffer<ArrayBuffer>][] = [
    ['UNSUPPORTED', { op: 'constructor' }],
    ['UNSUPPORTED', []],
    ['INVALID_ARGUMENT', { op: 'members', timeoutMs: 'soon' }],
    ['INVALID_ARGUMENT', { op: 'cache.sizes', cache: 'kv', keys: [] }],
    ['INVALID_ARGUMENT', { op: 'cache.sizes', cache, keys: 'key' }],
    ['INVALID_ARGUMENT', { op: 'cache.sizes', cache, keys: ['key'], timeoutMs: -1 }],
    ['INVALID_ARGUMENT', { op: 'cache.open', name: 'kv', lendBytes: -1 }],
    ['INVALID_ARGUMENT', put],
    ['INVALID_ARGUMENT', { ...put, counts: [2] }],
    ['INVALID_ARGUMENT', { ...put, counts: 'one' }],
    ['INVALID_ARGUMENT', put, pieces(4096n)],
    ['OUT_OF_RANGE', put, pieces(4096n, 1n)],
    ['OUT_OF_RANGE', put, pieces(2n ** 64n - 1n, 2n ** 64n - 1n)],
    ['INVALID_ARGUMENT', move, pieces(4096n, 1n)],
    ['OUT_OF_RANGE', move, pieces(4096n, 1n, 4096n)],
    ['CLOSED', { ...move, transfers: cache }],
    // This client has dropped its descriptor socket.
    ['SYSTEM_ERROR', { op: 'memory.share', memory: 1, tag: 1, address: 4096, byteLength: 1 }],
  ];
  for (const [code, body, binary] of cases) {
    const reply = await client.ask(body, binary);
    assert.equal(reply.error?.code, code, JSON.stringify({ body, reply }));
  }
  assert.deepEqual(await client.ask({ op: 'cache.sizes', cache, keys: ['key'] }), { results: [null] });
});

test('a request with the number 0 gets no reply, and a closed session refuses requests', async () => {
  using client = new Client(place.path);
  await client.begin();
  client.socket.write(frame(0, '{"op":"close"}'));
  assert.equal((await client.ask({ op: 'metrics' })).error?.code, 'CLOSED');
  assert.deepEqual(await client.ask({ op: 'close' }), {});
  assert.equal(client.replies.has(0), false);
});

for (const [name, bytes] of Object.entries({
  'is not JSON': frame(1, '{]'),
  'is empty': frame(1, ''),
  'is too long': Buffer.from('GET / HTTP/1.1\r\n\r\n'),
})) {
  test(`a frame that ${name} ends its connection, and no other`, async () => {
    using other = new Client(place.path);
    using client = new Client(place.path);
    await other.begin();
    client.socket.write(bytes);
    await client.ended();
    assert.equal((await client.reply(0)).error?.code, 'PROTOCOL_ERROR');
    assert.match((await other.ask({ op: 'metrics' })).text as string, /farlane_/);
  });
}
