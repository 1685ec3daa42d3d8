import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { assertReaches } from '../../support/exchange.js';
import { Inbox } from '../../support/inbox.js';
import { waitUntil } from '../../support/waiting.js';
import {
  ACCEPTED,
  callFrame,
  dataPortOf,
  descriptorOf,
  header,
  Opcode,
  open,
  parse,
  portOf,
  readToEnd,
  REFUSED,
  talk,
} from './wire.js';

const options = { mooncake: true, transports: ['tcp'] } as const;
const writable = { name: 'cache', access: 'read-write' } as const;

test('only exposed regions are published, oldest first, and one that takes a name takes its place', async () => {
  await using engine = await Engine.start(options);
  const lengths = async () => (await descriptorOf(engine)).buffers.map(({ length }) => length);
  const hidden = await engine.allocate(1);
  const first = await engine.allocate(2, { name: 'first' });
  const second = await engine.register(new SharedArrayBuffer(3), { name: 'second' });
  assert.deepEqual([await lengths(), hidden.mooncakeAddress], [[2, 3], undefined]);
  const address = first.mooncakeAddress!;
  const successor = await engine.allocate(4);
  successor.view().write('next');
  await successor.expose({ name: 'first', replace: true });
  assert.deepEqual([await lengths(), successor.mooncakeAddress, first.mooncakeAddress], [[4, 3], address, undefined]);
  assert.equal(String(await talk(await dataPortOf(engine), header(Opcode.read1, address, 4))), 'next');
  await second.close();
  assert.deepEqual(await lengths(), [4]);
});

test('a request outside a region or against its access is refused, changes nothing, and is reported', async (context) => {
  const reasons: string[] = [];
  const listener = (message: unknown) => void reasons.push((message as { reason: string }).reason);
  subscribe('farlane:refuse', listener);
  context.after(() => unsubscribe('farlane:refuse', listener));
  await using engine = await Engine.start(options);
  const weights = await engine.allocate(64, { name: 'weights' });
  const closed = await engine.allocate(64, writable);
  const [address, closedAddress, port] = [weights.mooncakeAddress!, closed.mooncakeAddress!, await dataPortOf(engine)];
  await closed.close();
  const ones = Buffer.alloc(8, 1);
  const following = header(Opcode.read2, address, 8);
  for (const request of [
    header(Opcode.read2, address, 0),
    header(Opcode.read2, address - 1n, 2),
    header(Opcode.read2, address + 1n, 2n ** 64n - 1n),
    header(Opcode.read2, 2n ** 64n - 1n, 2),
    header(Opcode.read2, 0n, 1),
    header(Opcode.read2, closedAddress, 1),
    Buffer.concat([header(Opcode.write2, address, 8), ones]),
  ]) {
    assert.deepEqual(await talk(port, Buffer.concat([request, following])), REFUSED);
  }
  assert.equal((await talk(port, Buffer.concat([header(Opcode.write1, address, 8), ones, following]))).length, 0);
  assertBytes(weights.view(), Buffer.alloc(64));
  const told = `refused a write of 8 bytes at 0x${address.toString(16)}: the region is read-only`;
  await waitUntil('the refusal is reported', () => reasons.some((reason) => reason.startsWith(told)));
});

test('large and small requests of both framings are pipelined on one connection', async () => {
  await using engine = await Engine.start(options);
  const region = await engine.allocate(16 * MiB, writable);
  const [requests, replies]: [Buffer[], Buffer[]] = [[], []];
  let offset = 0;
  for (const [index, length] of [1, 5 * MiB, 4 * KiB, 3 * MiB + 1, ...Array<number>(2000).fill(100)].entries()) {
    const [bytes, address] = [pattern(length, index), region.mooncakeAddress! + BigInt(offset)];
    const [write, read] = index % 2 ? [Opcode.write2, Opcode.read2] : [Opcode.write1, Opcode.read1];
    requests.push(header(write, address, length), bytes, header(read, address, length));
    replies.push(...(index % 2 ? [ACCEPTED, ACCEPTED, bytes] : [bytes]));
    offset += length;
  }
  assertBytes(await talk(await dataPortOf(engine), Buffer.concat(requests)), Buffer.concat(replies));
  assert.equal(engine.stats().bytesServed, 2 * offset);
});

test('a burst of connections, one for each request, is served', async () => {
  await using engine = await Engine.start(options);
  const region = await engine.allocate(MiB, writable);
  region.view().set(pattern(MiB, 1));
  const port = await dataPortOf(engine);
  const read = (_: unknown, index: number) =>
    talk(port, header(Opcode.read1, region.mooncakeAddress! + BigInt(index * 512), 512));
  assertBytes(Buffer.concat(await Promise.all(Array.from({ length: 2048 }, read))), region.view());
});

test('closing a region ends a write that is under way, and leaves other connections alone', async () => {
  await using engine = await Engine.start(options);
  const memory = Buffer.from(new SharedArrayBuffer(8));
  const region = await engine.register(memory, writable);
  const other = await engine.allocate(1, { name: 'other' });
  const port = await dataPortOf(engine);
  const [writer, bystander] = [await open(port), await open(port)];
  const ended = readToEnd(writer);
  writer.write(Buffer.concat([header(Opcode.write2, region.mooncakeAddress!, 8), Buffer.from('half')]));
  await waitUntil('half has landed', () => memory.includes('half'));
  await region.close();
  writer.write('late');
  assert.equal((await ended).length, 0);
  assert.equal(String(memory), 'half\0\0\0\0');
  assert.equal((await readToEnd(bystander.end(header(Opcode.read1, other.mooncakeAddress!, 1)))).length, 1);
});

test('both ports and the addresses stay the same across restarts', async () => {
  const run = async (more: object) => {
    await using engine = await Engine.start({ ...options, ...more });
    const region = await engine.allocate(64, writable);
    await talk(await dataPortOf(engine), header(Opcode.read1, 0n, 1));
    return { listen: engine.address, dataPort: await dataPortOf(engine), address: region.mooncakeAddress };
  };
  const named = { name: `worker-${process.pid}` };
  const first = await run(named);
  assert.deepEqual(await run(named), first);
  assert.deepEqual(await run({ listen: first.listen }), first);
  const dataPort = Number(first.listen.split(':')[1]);
  assert.equal((await run({ mooncake: { dataPort } })).dataPort, dataPort);
});

test('a secret is refused, with the reason', async () => {
  await assert.rejects(Engine.start({ mooncake: true, secret: 'hush' }), {
    code: 'INVALID_ARGUMENT',
    message: /no authentication/,
  });
  await assert.rejects(Engine.start({ mooncake: true, transports: ['shm'] }), withCode('UNSUPPORTED'));
});

test('Farlane engines speak their own protocol, whichever of them has the mode', async () => {
  for (const [ownerHasIt, dialerHasIt] of [
    [true, true],
    [true, false],
    [false, true],
  ]) {
    await using owner = await Engine.start({ mooncake: ownerHasIt, transports: ['shm', 'tcp'] });
    await using engine = await Engine.start({ mooncake: dialerHasIt, transports: ['shm', 'tcp'] });
    const peer = await engine.connect(owner.address);
    assert.deepEqual([peer.id, peer.transport], [owner.id, 'shm']);
    assert.equal(await engine.connect(owner.address), peer);
    await peer.probe();
    await assertReaches(peer, owner);
  }
});

test('bad calls cost only their connection, and an idle caller holds nobody up', async () => {
  await using engine = await Engine.start(options);
  const idle = await open(portOf(engine));
  const tooLong = callFrame(3, '{}');
  tooLong.writeBigUInt64LE(BigInt(MiB + 1));
  for (const bytes of [
    Buffer.alloc(8),
    tooLong,
    Buffer.from('GET / HTTP/1.1\r\n\r\n'),
    callFrame(1, '{"name":'),
    callFrame(2, '{"name":{},"notify_msg":"x"}'),
    callFrame(3, '{}').subarray(0, 9),
    callFrame(undefined, '{}'),
  ]) {
    assert.equal((await talk(portOf(engine), bytes)).length, 0);
  }
  const refusal = parse((await talk(portOf(engine), callFrame(0, '{}'))).subarray(9).toString());
  assert.match(refusal.reply_msg, /leaves rdma out/);
  await engine.close();
  await once(idle.resume(), 'end');
  idle.destroy();
});

test('notifications wait for a listener, and their sender is one peer', async () => {
  await using engine = await Engine.start(options);
  for (const message of ['one', 'två']) {
    await talk(portOf(engine), callFrame(2, JSON.stringify({ name: 'node\x1b[2J', notify_msg: message })));
  }
  const [first, second] = await new Inbox(engine).take(2);
  assert.deepEqual([String(first!.message), String(second!.message)], ['one', 'två']);
  assert.equal(first!.from, second!.from);
  assert.equal(first!.from.name, 'node\\u001b[2J');
});
