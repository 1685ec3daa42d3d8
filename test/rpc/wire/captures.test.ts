import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { gunzipSync, inflateSync } from 'node:zlib';
import { uncompressSync } from 'snappy';
import { implement, type CallOptions, type Compression } from 'farlane/rpc';
import { PerfTestService } from '../../fixtures/rpc/perf_pb.js';
import { projectRoot } from '../../support/requirements.js';
import { fieldsOf, frame, parseFrame, proto, RawPeer, rawServer, type Frame } from '../raw-peer.js';
import { dial, echoBack, failureOf, HELLO, serve, type EchoHandler } from '../rig.js';

function capture(name: string): Frame[] {
  const lines = readFileSync(join(projectRoot, `test/fixtures/brpc/${name}.hex`), 'utf8').split('\n');
  return lines.filter((line) => /^[<>]/.test(line)).map((line) => parseFrame(Buffer.from(line.slice(2), 'hex')));
}

const inflaters = [(bytes: Buffer) => bytes, uncompressSync, gunzipSync, inflateSync];

/** What a frame says, apart from its id, its checksum and which zeros it spells out. */
function meaningOf({ magic, meta, status, payload }: Frame) {
  const [messageEnd, compression] = [payload.length - Number(meta[5] ?? 0), Number(meta[3] ?? 0)];
  const [message, attachment] = [
    inflaters[compression]!(payload.subarray(0, messageEnd)),
    payload.subarray(messageEnd),
  ];
  const { 1: service, 2: method, 3: logId = 0n, 7: requestId } = fieldsOf(meta[1]);
  return { magic, service, method, logId, requestId, status, compression, fields: meta[9], message, attachment };
}

const withMeta = ({ meta, payload, magic }: Frame, changes: Frame['meta'], newPayload = payload) =>
  frame(
    proto(
      ...Object.entries({ ...meta, ...changes }).map(([field, value]): Parameters<typeof proto>[0] => [
        Number(field),
        value,
      ]),
    ),
    newPayload,
    magic,
  );

const [abcd, attached] = [Buffer.from('abcd'), Buffer.from('attached bytes')];
/** With the options that make our call say the same. */
const exchanges: Record<string, CallOptions & { isOnlyAnswered?: true }> = {
  echo: {},
  'echo-minimal': {},
  'echo-attachment': { attachment: attached },
  'echo-checksum': { attachment: attached, checksum: true },
  'compress-gzip-checksum': { attachment: abcd, compression: 'gzip', checksum: true },
  'compress-snappy': { attachment: abcd, compression: 'snappy' },
  'compress-zlib': { compression: 'zlib' },
  'meta-fields': { logId: 7n, requestId: 'req-1', fields: { k: 'v' } },
  'content-json': { isOnlyAnswered: true },
  'error-bad-request': { isOnlyAnswered: true },
  'error-handler': { isOnlyAnswered: true },
  'error-no-method': { isOnlyAnswered: true },
  'error-no-service': { isOnlyAnswered: true },
};

const likeBrpc =
  (compression: Compression | undefined): EchoHandler =>
  (request, context) => {
    if (request.message === 'fail') throw new Error('handler said no');
    context.reply.compression = compression;
    return echoBack(request, context);
  };

for (const [name, { isOnlyAnswered, ...options }] of Object.entries(exchanges)) {
  const [call, reply] = capture(name) as [Frame, Frame];

  test(`a server answers ${name} as brpc did, split at every byte`, async (t) => {
    const other = name === 'error-no-method' && { services: [implement(PerfTestService, {})] };
    const { address } = await serve(t, likeBrpc(options.compression), { onError: () => {}, ...other });
    const peer = await RawPeer.connect(t, address);
    for (let at = 0; at < call.bytes.length; at++) await peer.writeSplit(call.bytes, at);
    for (let at = 0; at < call.bytes.length; at++) {
      const answer = await peer.next();
      assert.deepEqual(meaningOf(answer), meaningOf(reply));
      assert.equal(answer.meta[4], call.meta[4]);
      if (name === 'echo-checksum') assert.deepEqual(answer.meta[12], call.meta[12]);
    }
  });

  test(`a client reads brpc's reply in ${name}, split at every byte`, async (t) => {
    const sent: Frame[] = [];
    const { address } = await rawServer(t, (asked, peer) =>
      peer.writeSplit(withMeta(reply, { 4: asked.meta[4] }), sent.push(asked) - 1),
    );
    const { echo } = await dial(t, address);
    while (sent.length < reply.bytes.length) {
      if (reply.status !== 0) {
        const { status, message } = await failureOf(echo(HELLO));
        assert.equal(status, reply.status);
        assert.ok(message.includes(String(fieldsOf(reply.meta[2])[2])), message);
        continue;
      }
      const { message, attachment, fields } = await echo(HELLO, options);
      const expected = [HELLO.message, options.attachment ?? Buffer.alloc(0), options.fields ?? {}];
      assert.deepEqual([message.message, attachment, fields], expected);
    }
    if (isOnlyAnswered) return;
    for (const asked of sent) assert.deepEqual(meaningOf(asked), meaningOf(call));
    if (name === 'echo-checksum') assert.deepEqual([sent[0]!.meta[11], sent[0]!.meta[12]], [1n, call.meta[12]]);
  });
}

test('a reply holds no byte that was not written for it', async (t) => {
  const peer = await RawPeer.connect(t, (await serve(t)).address);
  // It leaves other bytes where the next reply is put together.
  await peer.ask(capture('echo-attachment')[0]!.bytes);
  const { bytes } = await peer.ask(capture('echo')[0]!.bytes);
  assert.equal(bytes.toString('hex'), '50525043000000170000000a120208002082808080100a0b68656c6c6f20776f726c64');
});

test("a server plays its part of brpc's stream", async (t) => {
  const { address } = await serve(t, (request, context) => {
    const [stream] = context.acceptStreams();
    void (async () => {
      for await (const message of stream!) await stream!.write(message);
    })();
    return HELLO;
  });
  const [open, opened, one, oneBack, oneRead, oneAck, second, secondBack, secondRead, , close, closed] =
    capture('stream');
  const peer = await RawPeer.connect(t, address);
  const outer = await peer.ask(open!.bytes);
  const inner = parseFrame(outer.payload);
  const ourId = fieldsOf(inner.meta[8])[1];
  assert.deepEqual(outer.meta, { ...opened!.meta, 2: ourId });
  assert.deepEqual(meaningOf(inner), meaningOf(parseFrame(opened!.payload)));
  const exchange = async (given: Frame, ...expected: Frame[]) => {
    await peer.writeSplit(withMeta(given, { 1: ourId }), 13);
    const got = [];
    while (got.length < expected.length) got.push((await peer.next()).bytes.toString('hex'));
    assert.deepEqual(got.sort(), expected.map((one) => withMeta(one, { 2: ourId }).toString('hex')).sort());
  };
  await exchange(one!, oneBack!, oneRead!);
  await exchange(oneAck!);
  await exchange(second!, secondBack!, secondRead!);
  await exchange(close!, closed!);
});

test("a client plays its part of brpc's stream, byte for byte", async (t) => {
  const frames = capture('stream');
  const server = await rawServer(t);
  const call = (await dial(t, server.address)).echo(HELLO, { streams: 1 });
  const peer = await server.peer();
  const { meta } = await peer.next();
  assert.deepEqual(meta[8], frames[0]!.meta[8]);
  const opened = withMeta(frames[1]!, {}, withMeta(parseFrame(frames[1]!.payload), { 4: meta[4] }));
  await peer.writeSplit(opened, 30);
  const stream = (await call).streams[0]!;
  for (const [text, at] of [
    ['one', 2],
    ['second', 6],
  ] as const) {
    await stream.write(text);
    assert.deepEqual((await peer.next()).bytes, frames[at]!.bytes);
    peer.socket.write(Buffer.concat([frames[at + 1]!.bytes, frames[at + 2]!.bytes]));
    assert.equal(String(await stream.read()), text);
    assert.deepEqual((await peer.next()).bytes, frames[at + 3]!.bytes);
  }
  await stream.close();
  assert.deepEqual((await peer.next()).bytes, frames[10]!.bytes);
  assert.deepEqual((await peer.ask(frames[11]!.bytes)).bytes, frames[12]!.bytes);
});

test('a declined stream looks as it does with brpc, in both roles', async (t) => {
  const [call, reply] = capture('stream-declined') as [Frame, Frame];
  const answer = await (await RawPeer.connect(t, (await serve(t)).address)).ask(call.bytes);
  assert.deepEqual(answer.meta, reply.meta);
  assert.deepEqual(meaningOf(parseFrame(answer.payload)), meaningOf(parseFrame(reply.payload)));

  const { address } = await rawServer(t, ({ meta }, { socket }) =>
    socket.write(withMeta(reply, {}, withMeta(parseFrame(reply.payload), { 4: meta[4] }))),
  );
  const { message, streams } = await (await dial(t, address)).echo(HELLO, { streams: 1 });
  assert.deepEqual([message.message, streams], [HELLO.message, []]);
});
