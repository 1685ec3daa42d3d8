import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { Outbox, type FrameBatch } from '#src/rpc/connection/outbox.js';
import { decodeMeta, decodeStreamMeta } from '#src/rpc/wire/decode-meta.js';
import { encodeRoute, writeHead, writeStreamHead } from '#src/rpc/wire/encode-meta.js';
import { FrameReader } from '#src/rpc/wire/frame-reader.js';
import { Meta } from '#src/rpc/wire/meta.js';
import { settings } from '../../support/properties.js';
import { assertBytes, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { frame, proto } from '../raw-peer.js';

const int64 = fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n);
const text = fc.string({ unit: 'grapheme' });
const maybe = <Value>(values: fc.Arbitrary<Value>) => fc.option(values, { nil: undefined });
const calls = fc.record({
  id: int64,
  service: text,
  method: text,
  timeoutMs: fc.nat(),
  logId: maybe(int64),
  requestId: maybe(text),
  compression: fc.nat(3),
  attachmentBytes: fc.nat(2 ** 30),
  streamIds: fc.array(int64, { maxLength: 3 }),
  field: maybe(fc.tuple(fc.oneof(text, fc.constant('__proto__')), text)),
});

function drain(outbox: Outbox): Buffer {
  const bytes = Buffer.alloc(outbox.unsentBytes);
  outbox.moveInto(bytes);
  return bytes;
}

test("a call's meta is written as a library writes it, and read back whatever unknown fields follow", () => {
  const property = fc.property(calls, int64, text, ({ id, streamIds, field, ...plain }, number, words) => {
    const meta = Object.assign(new Meta(), plain, {
      isCall: true,
      idLow: Number(BigInt.asIntN(32, id)),
      idHigh: Number(id >> 32n),
      fields: field && Object.fromEntries([field]),
      streams: streamIds.length > 0 ? { ids: streamIds, needsFeedback: true, isWritable: false } : undefined,
    });
    const extraIds = streamIds.slice(1).map((extra): [number, bigint] => [4, extra]);
    const expected = proto(
      [
        1,
        proto(
          [1, meta.service],
          [2, meta.method],
          [3, meta.logId],
          [7, meta.requestId],
          [8, meta.timeoutMs || undefined],
        ),
      ],
      [3, meta.compression || undefined],
      [4, id],
      [5, meta.attachmentBytes || undefined],
      [8, meta.streams && proto([1, streamIds[0]], [2, 1], [3, 0], ...extraIds)],
      [9, field && proto([1, field[0]], [2, field[1]])],
    );
    const outbox = new Outbox();
    outbox.begin(0);
    writeHead(outbox, meta, encodeRoute(meta.service, meta.method), 0);
    assert.deepEqual(drain(outbox).subarray(12), expected);
    const longer = Buffer.concat([expected, proto([6, words], [99, number], [70_000, words])]);
    assert.deepEqual({ ...decodeMeta(longer, 0, longer.length) }, { ...meta, decodedBytes: longer.length });
  });
  fc.assert(property, settings);
});

test("a stream's feedback is written as a library writes it, and read back", () => {
  const property = fc.property(int64, int64, fc.maxSafeNat(), (streamId, sourceId, consumedBytes) => {
    const meta = { streamId, sourceId, type: 4, continues: false, consumedBytes };
    const expected = proto([1, streamId], [2, sourceId], [3, 4], [5, proto([1, consumedBytes])]);
    const outbox = new Outbox();
    outbox.begin(0);
    writeStreamHead(outbox, meta, 0);
    assert.deepEqual(drain(outbox), frame(expected, undefined, 'STRM'));
    assert.deepEqual(decodeStreamMeta(expected, 0, expected.length), meta);
  });
  fc.assert(property, settings);
});

test('any bytes are a meta or a protocol error, whatever lies after them', () => {
  const bytesLikeTags = fc.array(fc.oneof(fc.nat(255), fc.nat(12), fc.constantFrom(10, 18, 32, 42, 66, 74, 98)));
  const property = fc.property(bytesLikeTags, fc.constantFrom(decodeMeta, decodeStreamMeta), (bytes, decode) => {
    const [one, other] = [0, 1].map((filler) => {
      try {
        return decode(Buffer.concat([Buffer.from(bytes), Buffer.alloc(20, filler)]), 0, bytes.length);
      } catch (error) {
        return withCode('PROTOCOL_ERROR')(error);
      }
    });
    assert.deepEqual(one, other);
  });
  fc.assert(property, { ...settings, numRuns: 2000 });
});

const sizes = fc.oneof(fc.nat(20), fc.integer({ min: 4090, max: 4100 }), fc.nat(20_000));

test('frames come out whole however they are cut, read in place or paused, and stay unchanged', () => {
  const steps = fc.array(fc.record({ size: sizes, isDirect: fc.boolean(), isPaused: fc.boolean() }), { minLength: 1 });
  const property = fc.property(fc.array(fc.tuple(sizes, sizes, fc.boolean())), steps, (shapes, plan) => {
    const expected = shapes.map(([one, other], index) => [pattern(one, index), pattern(other, index + 99)]);
    const frames = expected.map((parts, index) =>
      frame(proto([4, index], [5, parts[1]!.length]), Buffer.concat(parts)),
    );
    const got: Buffer[][] = [];
    const sink = {
      onFrame: (_: Meta, ...parts: Buffer[]) => void got.push(parts),
      onStreamFrame: () => assert.fail('there is none'),
      landingFor: ({ idLow, attachmentBytes }: Meta) => (shapes[idLow]![2] ? Buffer.alloc(attachmentBytes) : undefined),
    };
    const [reader, stream] = [new FrameReader(sink, MiB), Buffer.concat(frames)];
    for (let [at, turn] = [0, 0]; at < stream.length; turn++) {
      const { size, isDirect, isPaused } = plan[turn % plan.length]!;
      reader.setPaused(isPaused);
      const room = isDirect ? reader.room() : undefined;
      const chunk = stream.subarray(at, at + Math.min(size + 1 + turn, room?.length ?? Infinity));
      at += chunk.length;
      if (room) reader.advance(chunk.copy(room));
      else reader.push(Buffer.from(chunk));
    }
    reader.setPaused(false);
    assert.deepEqual(got, expected);
  });
  fc.assert(property, settings);
});

test('only what a pipe has taken leaves the outbox, and a recalled frame goes whole or not at all', () => {
  const step = fc.tuple(fc.constantFrom('add', 'add', 'send', 'copy', 'recall'), sizes);
  const property = fc.property(fc.array(step, { size: 'medium' }), (steps) => {
    const [outbox, wire] = [new Outbox(), [] as Buffer[]];
    const added: { batch: FrameBatch; lent: Buffer; bytes: Buffer }[] = [];
    for (const [index, [action, size]] of steps.entries()) {
      if (action === 'add') {
        const [head, lent, batch] = [pattern(9, index), pattern(size, index + 999), outbox.begin(size)];
        outbox.add(head, true);
        outbox.add(lent, false);
        added.push({ batch, lent, bytes: Buffer.concat([head, lent]) });
      } else if (action === 'send') {
        wire.push(Buffer.concat(outbox.gather(3)).subarray(0, size));
        outbox.consume(wire.at(-1)!.length);
      } else if (action === 'copy') {
        const target = Buffer.alloc(size);
        wire.push(target.subarray(0, outbox.moveInto(target)));
      } else if (added.length > 0) {
        const { batch, lent } = added[size % added.length]!;
        outbox.recall(batch);
        assert.ok(!batch.isHeld);
        lent.fill(0);
      }
    }
    const kept = added.filter(({ batch }) => !batch.wasDropped);
    assertBytes(Buffer.concat([...wire, drain(outbox)]), Buffer.concat(kept.map(({ bytes }) => bytes)));
    assert.deepEqual([outbox.unsentBytes, outbox.ownBytes, added.some(({ batch }) => batch.isHeld)], [0, 0, false]);
  });
  fc.assert(property, { ...settings, numRuns: 150 });
});

test('an outbox that is never sent keeps nothing of the frames that were recalled', () => {
  const [outbox, lent] = [new Outbox(), Buffer.alloc(MiB)];
  outbox.begin(1);
  outbox.add(Buffer.from('x'), true);
  for (let count = 0; count < 1000; count++) {
    const batch = outbox.begin(lent.length);
    outbox.add(lent, false);
    outbox.recall(batch);
  }
  assert.ok(outbox.batchCount <= 3, `it holds ${outbox.batchCount} batches`);
  assert.equal(String(drain(outbox)), 'x');
});
