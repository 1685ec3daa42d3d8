import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as turn } from 'node:timers/promises';
import { runInNewContext } from 'node:vm';
import { Status, type CallContext } from 'farlane/rpc';
import fc from 'fast-check';
import { FrameReader } from '#src/rpc/wire/frame-reader.js';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import { echoCall, HELLO_BYTES, RawPeer, rawServer, replyTo, type Frame } from './raw-peer.js';
import { callCountOf, detach, dial, echoBack, failureOf, HELLO, pair, serve } from './rig.js';

const BIG = pattern(200 * KiB, 1);
/** More than the kernel's buffers take. */
const HUGE_BYTES = 24 * MiB;

const bigReplyTo = (call: Frame, bytes = BIG) => replyTo(call, Buffer.concat([HELLO_BYTES, bytes]), [5, bytes.length]);

/** Sends the first half of a reply, waits until it has landed, and returns the rest. */
async function answerHalf(peer: RawPeer, into: Buffer, hasSettled = () => false): Promise<Buffer> {
  const reply = bigReplyTo(await peer.next());
  peer.socket.write(reply.subarray(0, BIG.length / 2));
  await waitUntil(
    'the attachment begins to land',
    () => hasSettled() || into.subarray(0, 64).equals(BIG.subarray(0, 64)),
  );
  return reply.subarray(BIG.length / 2);
}

test('attachments of any size come back, and no later receive overwrites one', async (t) => {
  const kept: Buffer[] = [];
  const { echo } = await pair(t, (request, context) => (kept.push(context.attachment), echoBack(request, context)));
  const sizes = [0, 1, 4096, 4097, 65_500, 65_536, MiB + 1, 3, 6 * MiB, 100];
  const sent = [...sizes, ...sizes].map(pattern);
  const into = (index: number) =>
    index < sizes.length ? undefined : new Uint8Array(sent[index]!.length + 8).subarray(3);
  const replies = await Promise.all(sent.map((attachment, index) => echo(HELLO, { attachment, into: into(index) })));
  for (const [index, bytes] of sent.entries()) {
    assertBytes(kept[index]!, bytes);
    assertBytes(replies[index]!.attachment, bytes);
  }
});

test('attachments that are kept stay whole and transferable while the memory of the others is reused', async (t) => {
  const hadGc = runInNewContext('typeof gc') as string;
  const kept: [attachment: Buffer, sent: Buffer][] = [];
  const noise = pattern(2 * MiB, 2);
  const sentBy = (index: number) => noise.subarray(index, index + MiB);
  const { echo } = await pair(t, (request, context) => {
    const index = Number(request.message);
    if (index % 10 === 0) kept.push([context.attachment, sentBy(index)]);
    return echoBack(request, context);
  });
  for (let index = 0; index < 50; index++) {
    const { attachment } = await echo({ message: `${index}` }, { attachment: sentBy(index) });
    if (index % 10 === 5) kept.push([attachment, sentBy(index)]);
  }
  for (const [attachment, sent] of kept) {
    assertBytes(attachment, sent);
    detach(attachment);
    assert.equal(attachment.length, 0);
  }
  assert.equal(runInNewContext('typeof gc'), hadGc);
});

test('`into` takes the attachment and nothing more, or the call fails and leaves it alone', async (t) => {
  const { echo } = await pair(t);
  for (const attachment of [BIG.subarray(0, 10), BIG]) {
    const memory = Buffer.alloc(attachment.length + 2);
    const error = await failureOf(echo(HELLO, { attachment, into: memory.subarray(3) }));
    assert.deepEqual([error.code, error.mayHaveRun, memory.some(Boolean)], ['OUT_OF_RANGE', true, false]);
    const reply = await echo(HELLO, { attachment: { view: () => attachment }, into: memory.subarray(1) });
    assertBytes(memory, Buffer.concat([Buffer.of(0), attachment, Buffer.of(0)]));
    assert.ok(reply.attachment.buffer === memory.buffer && reply.attachment.length === attachment.length);
  }
});

for (const ending of ['an abort', 'a timeout', 'a detach'] as const) {
  test(`after ${ending} halfway through a reply nothing more lands, and the connection goes on`, async (t) => {
    const server = await rawServer(t);
    const [{ echo }, peer] = [await dial(t, server.address), await server.peer()];
    const [into, controller] = [Buffer.alloc(BIG.length), new AbortController()];
    const timeoutMs = ending === 'a timeout' ? 100 : undefined;
    let hasSettled = false;
    const call = echo(HELLO, { into, timeoutMs, signal: controller.signal }).finally(() => (hasSettled = true));
    const rejection = assert.rejects(
      call,
      {
        'an abort': { name: 'AbortError' },
        'a timeout': { code: 'TIMEOUT' },
        'a detach': { code: 'OUT_OF_RANGE' },
      }[ending],
    );
    const rest = await answerHalf(peer, into, () => hasSettled);
    if (ending === 'an abort') controller.abort();
    if (ending === 'a detach') detach(into);
    else await rejection.then(() => into.fill(0));
    const next = echo(HELLO);
    peer.socket.write(Buffer.concat([rest, bigReplyTo(await peer.next())]));
    assertBytes((await next).attachment, BIG);
    await rejection;
    assert.ok(!into.length || !into.some(Boolean));
  });
}

test('a detached `into` does no harm when there is no attachment', async (t) => {
  const [{ echo }, into] = [await pair(t), Buffer.alloc(KiB)];
  const call = echo(HELLO, { into });
  detach(into);
  assert.equal((await call).attachment.length, 0);
});

test("the loser of a backup stops landing, and `into` holds the winner's bytes", async (t) => {
  const [slow, quick] = [await rawServer(t), await rawServer(t)];
  const { safeEcho } = await dial(t, [slow.address, quick.address]);
  const [slowPeer, quickPeer] = [await slow.peer(), await quick.peer()];
  const [into, winning] = [Buffer.alloc(BIG.length), pattern(BIG.length, 2)];
  const call = safeEcho(HELLO, { into, backupAfterMs: 0 });
  const rest = await answerHalf(slowPeer, into);
  quickPeer.socket.write(bigReplyTo(await quickPeer.next(), winning));
  assert.equal((await call).server, quick.address);
  slowPeer.socket.end(rest);
  await slowPeer.closed();
  assertBytes(into, winning);
});

test('a retry sends the same attachment, although a broken reply was to land on it', async (t) => {
  const seen: Buffer[] = [];
  const { address } = await rawServer(t, (call, { socket }) => {
    if (seen.push(call.payload.subarray(HELLO_BYTES.length)) > 1) socket.write(bigReplyTo(call));
    else socket.end(bigReplyTo(call).subarray(0, BIG.length / 2));
  });
  const memory = pattern(BIG.length, 3);
  await (await dial(t, address)).safeEcho(HELLO, { attachment: memory, into: memory });
  assertBytes(seen[1]!, pattern(BIG.length, 3));
  assertBytes(memory, BIG);
});

test('after an abort an attachment is not read: its frame goes as it was, or not at all', async (t) => {
  const seen: Buffer[] = [];
  const { echo } = await pair(t, (_, { attachment }) => (seen.push(attachment), HELLO));
  const [started, queued, controller] = [pattern(HUGE_BYTES, 4), pattern(MiB, 5), new AbortController()];
  const calls = [started, queued].map((attachment) => echo(HELLO, { attachment, signal: controller.signal }));
  controller.abort();
  await Promise.all(calls.map((call) => assert.rejects(call, { name: 'AbortError' })));
  started.fill(0);
  await echo(HELLO);
  assert.equal(seen.pop()!.length, 0);
  // If the frame took long to arrive, the server has seen its cancel in time.
  assert.ok(seen.length <= 1);
  for (const attachment of seen) assertBytes(attachment, pattern(HUGE_BYTES, 4));
});

test('an attachment that is detached before or while it is sent never reaches a handler', async (t) => {
  const { echo, safeEcho, server } = await pair(t, echoBack, {}, { lazy: true });
  for (const [send, size] of [
    [echo, KiB],
    [echo, HUGE_BYTES],
    [safeEcho, HUGE_BYTES],
  ] as const) {
    const attachment = Buffer.alloc(size);
    const call = send(HELLO, { attachment });
    detach(attachment);
    assert.match((await failureOf(call)).message, /detached/);
    await assert.rejects(send(HELLO, { attachment }), { code: 'INVALID_ARGUMENT', message: /detached/ });
    await echo(HELLO);
  }
  assert.equal(callCountOf(server), 3);
});

test("`finished` waits until the reply's attachment has been sent", async (t) => {
  const attachment = Buffer.alloc(HUGE_BYTES);
  let hasFinished = false;
  const server = await serve(t, (_, context) => {
    context.reply.attachment = attachment;
    void context.finished.then(() => (hasFinished = true));
    return HELLO;
  });
  const { socket } = await RawPeer.connect(t, server.address);
  socket.removeAllListeners('data').pause().write(echoCall(1));
  await waitUntil('the handler has run', () => callCountOf(server) === 1);
  assert.equal(hasFinished, false);
  socket.resume();
  await waitUntil('it has finished', () => hasFinished);
});

test('a checksum finds damage to a message or an attachment, in either direction', async (t) => {
  const upstream = await RawPeer.connect(t, (await serve(t)).address);
  let target: { direction: string; fromEnd: number } | undefined;
  const damage = ({ bytes, payload }: Frame, direction: string) => {
    if (target?.direction === direction && payload.length > 0) bytes[bytes.length - target.fromEnd]! ^= 1;
    return bytes;
  };
  const proxy = await rawServer(t, (call, { socket }) => {
    upstream.onFrame = (reply) => socket.write(damage(reply, 'down'));
    upstream.socket.write(damage(call, 'up'));
  });
  const { echo } = await dial(t, proxy.address, { calls: { checksum: true } });
  for (const [direction, status] of [
    ['up', Status.badRequest],
    ['down', Status.badReply],
  ] as const) {
    for (const [part, fromEnd] of [
      ['attachment', 1],
      ['message', BIG.length + 1],
    ] as const) {
      target = { direction, fromEnd };
      const error = await failureOf(echo(HELLO, { attachment: BIG }));
      assert.equal(error.status, status);
      assert.match(error.message, new RegExp(`its ${part} fails its checksum`));
    }
  }
  target = undefined;
  assertBytes((await echo(HELLO, { attachment: BIG })).attachment, BIG);
});

test('a released attachment lasts until its call has finished, and then is empty, never overwritten', async (t) => {
  const kept: { view: Buffer; finished: Promise<void> }[] = [];
  const { echo } = await pair(t, async (request, context) => {
    if (request.message === 'release') context.releaseAttachment();
    kept.push({ view: context.attachment.subarray(1), finished: context.finished });
    await turn();
    return echoBack(request, context);
  });
  const sent = Array.from({ length: 24 }, (_, index) => pattern([MiB, 700 * KiB, 100][index % 3]!, index));
  const isReleased = (index: number) => index % 4 !== 0;
  for (let first = 0; first < sent.length; first += 4) {
    const calls = sent.slice(first, first + 4).map(async (attachment, index) => {
      const reply = await echo({ message: isReleased(index) ? 'release' : 'keep' }, { attachment });
      assertBytes(reply.attachment, attachment);
    });
    await Promise.all(calls);
  }
  for (const [index, bytes] of sent.entries()) {
    await kept[index]!.finished;
    const isEmptied = isReleased(index) && bytes.length >= 64 * KiB;
    assertBytes(kept[index]!.view, isEmptied ? Buffer.alloc(0) : bytes.subarray(1));
  }
});

test('an attachment can be released after its call, and twice', async (t) => {
  const contexts: CallContext[] = [];
  const { echo } = await pair(t, (request, context) => (contexts.push(context), echoBack(request, context)));
  await echo(HELLO, { attachment: pattern(MiB, 1) });
  const first = contexts[0]!;
  await first.finished;
  first.releaseAttachment();
  await echo(HELLO, { attachment: pattern(MiB, 2) });
  first.releaseAttachment();
  await echo(HELLO, { attachment: pattern(MiB, 3) });
  assert.equal(first.attachment.length, 0);
  for (const seed of [2, 3]) assertBytes(contexts[seed - 1]!.attachment, pattern(MiB, seed));
});

test('a chunk that the reader says it has copied can be thrown away', () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1, maxLength: 20 });
  let spentCount = 0;
  const property = fc.property(sizes, sizes, (attachmentSizes, cuts) => {
    const sent = attachmentSizes.map(pattern);
    const stream = Buffer.concat(
      sent.map((bytes) => echoCall(1, Buffer.concat([HELLO_BYTES, bytes]), [5, bytes.length])),
    );
    const received: Buffer[][] = [];
    const reader = new FrameReader(
      { onFrame: (_, ...parts) => received.push(parts), onStreamFrame: () => assert.fail() },
      MiB,
    );
    for (let start = 0, index = 0; start < stream.length; index++) {
      const chunk = Buffer.from(stream.subarray(start, (start += cuts[index % cuts.length]!)));
      reader.setPaused(index % 5 === 3);
      if (!reader.push(chunk)) continue;
      chunk.fill(0);
      spentCount++;
    }
    reader.setPaused(false);
    assert.deepEqual(
      received,
      sent.map((bytes) => [HELLO_BYTES, bytes]),
    );
  });
  fc.assert(property, { seed: 1 });
  assert.ok(spentCount > 0);
});
