import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Client, Server } from 'farlane/rpc';
import { EchoService, echoServices } from '#src/cli/rpc/echo-server.js';
import { Deadline } from '#src/core/deadline.js';
import { take } from '#src/core/socket.js';
import { Credits } from '#src/rpc/rdma/credits.js';
import { answer, Declined, offer, type Wire } from '#src/rpc/rdma/handshake.js';
import { decodeHello, encodeHello, type Hello } from '#src/rpc/rdma/hello.js';
import { mayHaveRdma } from '#src/rdma/library.js';
import { withCode } from '../../support/errors.js';
import { linesOf, messagesOf } from './captures.js';

const helloOf = (host: number, queuePairNumber: number): Hello => {
  const gidHex = `00000000000000000000ffffc000020${host}`;
  return { blockBytes: 8160, sendDepth: 128, receiveDepth: 128, lid: 0, gidHex, queuePairNumber };
};
const REFUSAL = Buffer.from(`52444d410028${'00'.repeat(34)}`, 'hex');
const [YES, NO] = [Buffer.of(0, 0, 0, 1), Buffer.alloc(4)];
const cannot = () => Promise.reject(new Error('no queue pair'));

/** Gives a side what its peer sent, in two parts, and then the end of the stream. */
async function play<Result>(input: Buffer, cut: number, side: (wire: Wire) => Promise<Result>) {
  const [stream, written] = [new PassThrough(), new Array<Buffer>()];
  const deadline = new Deadline('the handshake');
  const read = (byteLength: number) => take(stream as unknown as Socket, byteLength, deadline);
  const outcome = side({ read, write: (bytes) => written.push(bytes) }).catch((error: Error) => error);
  stream.write(input.subarray(0, cut));
  await nextTurn();
  stream.end(input.subarray(cut));
  return { outcome: await outcome, written, rest: stream.read() as Buffer | null };
}

async function atEveryCut<Result>(parts: Buffer[], side: (wire: Wire) => Promise<Result>) {
  const input = Buffer.concat(parts);
  const whole = await play(input, 0, side);
  for (let cut = 1; cut <= input.length; cut++) assert.deepEqual(await play(input, cut, side), whole, `cut at ${cut}`);
  return whole;
}

test("each side's bytes are brpc's, however the other's are split", async () => {
  const [first, second, ack] = messagesOf('hello') as [Buffer, Buffer, Buffer];
  const [client, server] = [helloOf(2, 0x14), helloOf(1, 0x14)];
  const offered = await atEveryCut([second], (wire) =>
    offer(wire, client, (theirs) => Promise.resolve(assert.deepEqual(theirs, server))),
  );
  assert.deepEqual(offered, { outcome: undefined, written: [first, ack], rest: null });
  const answered = await atEveryCut([first, ack], (wire) =>
    answer(wire, (theirs) => (assert.deepEqual(theirs, client), Promise.resolve(server))),
  );
  assert.deepEqual(answered, { outcome: undefined, written: [second], rest: null });
});

test('a client that cannot connect says no, and its first frame is left for TCP', async () => {
  const [first, second, ack, call] = messagesOf('fallback-client') as [Buffer, Buffer, Buffer, Buffer];
  const offered = await atEveryCut([second], (wire) => offer(wire, helloOf(2, 0x35), cannot));
  assert.deepEqual(offered, { outcome: new Error('no queue pair'), written: [first, ack], rest: null });
  const answered = await atEveryCut([first, ack, call], (wire) =>
    answer(wire, () => Promise.resolve(helloOf(1, 0x32))),
  );
  assert.deepEqual(answered, { outcome: 'the client could not use the RDMA path', written: [second], rest: call });
});

test("our refusal is all zeros, and the junk in brpc's is ignored", async () => {
  const [first, refusal, ack, call] = messagesOf('fallback-server') as [Buffer, Buffer, Buffer, Buffer];
  const { outcome, written } = await atEveryCut([refusal], (wire) => offer(wire, helloOf(2, 0x67), cannot));
  assert.ok(outcome instanceof Declined);
  assert.deepEqual(written, [first, ack]);
  const answered = await atEveryCut([first, ack, call], (wire) => answer(wire, cannot));
  assert.deepEqual(answered, { outcome: 'no queue pair', written: [REFUSAL], rest: call });
  assert.equal(encodeHello(3).toString('hex'), `52444d330000001c08001000180020002a10${'00'.repeat(16)}3000`);
});

test('a server that closes at the hello has declined', async () => {
  const { outcome, written } = await play(Buffer.alloc(0), 0, (wire) => offer(wire, helloOf(2, 0x32), cannot));
  assert.ok(outcome instanceof Declined);
  assert.deepEqual(written, messagesOf('hello-to-tcp-server').slice(0, 1));
});

test('a hello of version 3 is answered in kind, and the surplus of a longer version 2 is skipped', async () => {
  const fields = (host: number) => `08e03f10800118800120002a10${helloOf(host, 0).gidHex}3014`;
  const withEce = Buffer.from(`52444d3300000027${fields(2)}3a06080110021803`, 'hex');
  const longer = Buffer.concat([encodeHello(2, helloOf(2, 0x14)), Buffer.alloc(9, 0xff)]);
  longer.writeUInt16BE(longer.length, 4);
  const cases = [
    [withEce, Buffer.from(`52444d330000001f${fields(1)}`, 'hex')],
    [longer, messagesOf('hello')[1]!],
  ] as const;
  for (const [hello, expected] of cases) {
    const answered = await atEveryCut([hello, YES], (wire) =>
      answer(wire, (theirs) => (assert.deepEqual(theirs, helloOf(2, 0x14)), Promise.resolve(helloOf(1, 0x14)))),
    );
    assert.deepEqual(answered, { outcome: undefined, written: [expected], rest: null });
  }
});

test('a handshake that is cut short anywhere, or has impossible values, never yields RDMA', async () => {
  const accept = (wire: Wire) => answer(wire, () => Promise.resolve(helloOf(1, 1)));
  const whole = Buffer.concat([encodeHello(2, helloOf(2, 1)), YES]);
  for (let length = 0; length < whole.length; length++) {
    withCode('PEER_UNREACHABLE')((await play(whole.subarray(0, length), 0, accept)).outcome);
  }
  const changes = [{ blockBytes: 1023 }, { sendDepth: 15 }, { receiveDepth: 15 }, { queuePairNumber: 2 ** 24 }];
  const version1 = Buffer.from(`52444d41002600010001${'11'.repeat(28)}`, 'hex');
  for (const hello of [version1, ...changes.map((change) => encodeHello(2, { ...helloOf(2, 1), ...change }))]) {
    const { outcome, written } = await play(Buffer.concat([hello, NO]), 0, accept);
    assert.deepEqual([typeof outcome, written], ['string', [REFUSAL]]);
    withCode('PROTOCOL_ERROR')((await play(Buffer.concat([hello, YES]), 0, accept)).outcome);
  }
  for (const prefix of ['52444d4100070002', '52444d41ffff0002', '52444d3300000000', '52444d3300002001']) {
    withCode('PROTOCOL_ERROR')((await play(Buffer.from(prefix, 'hex'), 0, accept)).outcome);
  }
  assert.equal(decodeHello(3, encodeHello(3)), undefined);
});

test('credits go back when and as brpc returns them', () => {
  const sides = { '>': new Credits(helloOf(1, 1), helloOf(2, 1)), '<': new Credits(helloOf(2, 1), helloOf(1, 1)) };
  const expected = { '>': [] as number[], '<': [] as number[] };
  const actual = { '>': [] as number[], '<': [] as number[] };
  for (const [direction, bytes, , immediate, times] of linesOf('credits.txt')) {
    const [from, to] = direction === '>' ? (['>', '<'] as const) : (['<', '>'] as const);
    for (let count = 0; count < Number(times); count++) {
      expected[from].push(bytes === '0' ? -Number(immediate) : Number(immediate));
      if (bytes === '0') continue;
      assert.ok(sides[from].canSend);
      actual[from].push(sides[from].noteSend(true));
      sides[to].noteReceive(true, actual[from].at(-1)!);
      if (!sides[to].areDue) continue;
      actual[to].push(-sides[to].noteSend(false));
      sides[from].noteReceive(false, -actual[to].at(-1)!);
    }
  }
  assert.deepEqual(actual, expected);
});

test('the window is the smaller queue less three, and a peer that miscounts is refused', () => {
  const credits = new Credits(helloOf(1, 1), { sendDepth: 16, receiveDepth: 20 });
  let sent = 0;
  for (; credits.canSend; sent++) credits.noteSend(true);
  assert.equal(sent, 17);
  credits.isWithholding = true;
  for (let count = 0; count < 16; count++) credits.noteReceive(true, 1);
  assert.deepEqual([credits.canSend, credits.areDue, credits.noteSend(true)], [true, false, 0]);
  assert.throws(() => credits.noteReceive(true, 0), /more RDMA messages than it had credits for/);
  assert.throws(() => credits.noteReceive(false, 3), /more than were used/);
});

const noDevice = mayHaveRdma() ? { skip: 'this host has an RDMA device' } : {};

test('without a device, `auto` says why it uses TCP and `required` fails at once', noDevice, async () => {
  await assert.rejects(Server.start({ services: echoServices, rdma: 'required' }), withCode('UNSUPPORTED'));
  await using server = await Server.start({ services: echoServices });
  await assert.rejects(Client.connect(server.address, { rdma: 'required' }), { message: /cannot use RDMA/ });
  await using client = await Client.connect(server.address);
  assert.equal((await client.service(EchoService).echo({ message: '' })).transport, 'tcp');
  assert.equal(client.servers()[0]!.reason, 'this host has no RDMA device');
});

test("a server refuses brpc's hello where RDMA is off, and serves the call that follows", async () => {
  await using server = await Server.start({ services: echoServices, rdma: 'off' });
  const [hello, , ack, call, reply] = messagesOf('fallback-server');
  const socket = connect(Number(server.address.split(':')[1]), '127.0.0.1');
  await once(socket, 'connect');
  using deadline = new Deadline('the test', { timeoutMs: 20_000 });
  socket.write(Buffer.concat([hello!, ack!, call!]));
  assert.deepEqual(await take(socket, REFUSAL.length, deadline), REFUSAL);
  const body = await take(socket, (await take(socket, 12, deadline)).readUInt32BE(4), deadline);
  assert.deepEqual(body.subarray(-13), reply!.subarray(-13));
  socket.destroy();
});
