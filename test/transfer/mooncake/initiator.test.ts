import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine, type RemoteRegion } from 'farlane';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { Inbox } from '../../support/inbox.js';
import { waitUntil } from '../../support/waiting.js';
import { StandIn } from './stand-in.js';
import { callFrame, parse, portOf, talk } from './wire.js';

const options = { mooncake: true, transports: ['tcp'] } as const;
const HIGH = 0xffff_8000_0000_0001n;

async function readAll(remote: RemoteRegion): Promise<Buffer> {
  const bytes = Buffer.alloc(remote.byteLength);
  await remote.read(bytes);
  return bytes;
}

for (const tcpVersion of [2, undefined]) {
  test(`pages are pipelined on kept connections, at addresses above 2^53, with version ${tcpVersion}`, async () => {
    using target = await StandIn.start([HIGH, Buffer.alloc(8 * MiB)]);
    target.tcpVersion = tcpVersion;
    await using engine = await Engine.start(options);
    const remote = await (await engine.connect(target.address)).region('0');
    const [source, sink] = [await engine.allocate(4 * MiB), await engine.allocate(4 * MiB)];
    source.view().set(pattern(4 * MiB, 1));
    const localPages = Array.from({ length: 4096 }, (_, page) => page);
    const pages = { pageSize: KiB, localPages, remotePages: localPages.map((page) => 8191 - 2 * page) };
    await remote.writePages(source, pages);
    assertBytes(target.buffers[0]!.bytes.subarray(KiB, 2 * KiB), source.view(4 * MiB - KiB));
    await remote.readPages(sink, pages);
    assertBytes(sink.view(), source.view());
    await remote.write(pattern(8 * MiB, 2));
    assertBytes(await readAll(remote), pattern(8 * MiB, 2));
    assert.deepEqual([target.dataConnections, target.mostPipelined > 10], [2, true]);
    assert.equal(
      target.opcodes.some((opcode) => opcode >= 0x80),
      tcpVersion === 2,
    );
  });

  test(`a buffer that is registered again is followed, with version ${tcpVersion}`, async () => {
    const [kept, old, fresh] = [pattern(64, 1), Buffer.alloc(64), Buffer.alloc(64)];
    using target = await StandIn.start([0x1000n, old], [0x2000n, kept]);
    target.tcpVersion = tcpVersion;
    await using engine = await Engine.start(options);
    const peer = await engine.connect(target.address);
    const [first, second] = await peer.regions();
    const pinned = await peer.region('0', { follow: false });
    target.buffers.shift();
    const write = first!.write(pattern(64, 2));
    const callsBefore = target.calls.length;
    await waitUntil('it has seen the buffer missing', () => target.calls.length > callsBefore + 1);
    target.buffers.push({ address: 0x9000n, bytes: fresh });
    await write;
    assert.deepEqual([fresh, old, await readAll(second!)], [pattern(64, 2), Buffer.alloc(64), kept]);
    await assert.rejects(readAll(pinned), withCode('REGION_GONE'));
    assertBytes(await readAll(await peer.region('0x9000')), fresh);
  });
}

for (const keepsDataPort of [true, false]) {
  test(`a write that a restart cuts short lands whole in the new process (same data port: ${keepsDataPort})`, async () => {
    using target = await StandIn.start([0x1000n, Buffer.alloc(8 * MiB)]);
    await using engine = await Engine.start(options);
    const peer = await engine.connect(target.address);
    const remote = await peer.region('0');
    const source = await engine.allocate(8 * MiB);
    source.view().set(pattern(8 * MiB, 3));
    target.onRequest = () => {
      if (target.opcodes.length !== 10) return;
      target.stop();
      target.buffers[0]!.bytes = Buffer.alloc(8 * MiB);
      if (!keepsDataPort) target.dataPort = 0;
      setTimeout(() => void target.listen(), keepsDataPort ? 300 : 0);
    };
    await remote.write(source, { notify: 'done' });
    assertBytes(target.buffers[0]!.bytes, source.view());
    assert.equal(target.calls.filter((call) => call.includes('done')).length, 1);
    assert.equal(await engine.connect(target.address), peer);
  });
}

test('a broken connection is replaced, and handles stay', async () => {
  using target = await StandIn.start([0x1000n, pattern(4 * MiB, 4)]);
  await using engine = await Engine.start(options);
  const remote = await (await engine.connect(target.address)).region('0', { follow: false });
  target.onRequest = (socket) => void (target.opcodes.length === 2 && socket.destroy());
  assertBytes(await readAll(remote), pattern(4 * MiB, 4));
  assert.ok(engine.stats().retries > 0);
});

test('errors name the cause', async () => {
  using target = await StandIn.start([0x1000n, Buffer.alloc(64)]);
  await using engine = await Engine.start(options);
  for (const [reply, code, message] of [
    ['null', 'UNSUPPORTED', /keeps its segment in a metadata service/],
    ['{"name":"n","protocol":"nvlink"}', 'UNSUPPORTED', /serves only nvlink/],
    ['{"name":"n","protocol":"rdma"}', 'UNSUPPORTED', /leaves rdma out/],
    ['{"name":"n","protocol":"tcp","buffers":[{"addr":0,"length":1}]}', 'PROTOCOL_ERROR', /buffers.0.addr/],
    ['{"name"', 'PROTOCOL_ERROR', /not JSON/],
  ] as const) {
    target.replies.set(1, callFrame(1, reply));
    await assert.rejects(engine.connect(target.address), { code, message });
  }
  target.replies.set(1, callFrame(1, target.descriptor()));
  const peer = await engine.connect(target.address);
  await assert.rejects(peer.region('cache'), { code: 'REGION_NOT_FOUND', hint: /by position/ });
  const remote = await peer.region('0');
  await assert.rejects(remote.read(Buffer.alloc(65)), withCode('OUT_OF_RANGE'));
  target.buffers = [];
  await assert.rejects(remote.read(Buffer.alloc(1), { timeoutMs: 1000 }), {
    code: 'TIMEOUT',
    message: /refused an address/,
  });
  target.stop();
  await assert.rejects(peer.probe(), { code: 'PEER_UNREACHABLE', message: /does not answer a probe/ });
  await assert.rejects(remote.read(Buffer.alloc(1), { timeoutMs: 1000 }), { code: 'TIMEOUT', message: /ECONNREFUSED/ });
  await peer.close();
  assert.equal(await peer.closed, undefined);
});

test('notifications go in order, as text, and one that cannot go stops its write too', async () => {
  using target = await StandIn.start([0x1000n, Buffer.alloc(4)]);
  await using engine = await Engine.start(options);
  const peer = await engine.connect(target.address);
  const remote = await peer.region('0');
  const messages = Array.from({ length: 50 }, (_, index) => `№ "${index}"\0`);
  await Promise.all(messages.map((message) => peer.notify(message)));
  const sent = target.calls.filter((call) => call[8] === 2).map((call) => parse(String(call.subarray(9))).notify_msg);
  assert.deepEqual(sent, messages);
  await assert.rejects(remote.write(Buffer.from('data'), { notify: Buffer.of(0xff) }), { message: /valid UTF-8/ });
  await assert.rejects(peer.notify('\0'.repeat(MiB / 2)), withCode('LIMIT_EXCEEDED'));
  assertBytes(target.buffers[0]!.bytes, Buffer.alloc(4));
  target.replies.set(2, callFrame(2, '{"name":"","notify_msg":""}'));
  await assert.rejects(peer.notify('x'), { message: /has refused the notification/ });
});

test('the sender of a notification can be read from, and is the peer that connect gives', async () => {
  using target = await StandIn.start([0x1000n, pattern(64, 5)]);
  await using engine = await Engine.start(options);
  await talk(portOf(engine), callFrame(2, JSON.stringify({ name: target.address, notify_msg: 'ready' })));
  const { from } = (await new Inbox(engine).take(1))[0]!;
  assert.equal(target.calls.length, 0);
  assertBytes(await readAll(await from.region('0')), pattern(64, 5));
  assert.equal(await engine.connect(target.address), from);
  assert.equal(await engine.connect(`localhost:${target.port}`), from);
});
