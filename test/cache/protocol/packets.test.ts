import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { KeyList } from '#src/cache/keys.js';
import { acceptCopied, Layout, rangesOf } from '#src/cache/protocol/layout.js';
import { Numbers } from '#src/cache/protocol/numbers.js';
import { Found, Listing, pack, readFreedMark, unpack, writeFreedMark } from '#src/cache/protocol/packets.js';
import { withCode } from '../../support/errors.js';

const runs = { seed: 16, numRuns: 300 };
const textsOf = (keys: KeyList): string[] => Array.from({ length: keys.count }, (_, index) => keys.text(index));
const numbers = fc.array(fc.double());
const keys = fc.array(fc.string({ unit: 'binary', minLength: 1 }));
const texts = fc.array(fc.string({ unit: 'binary' }), { maxLength: 3 });

test('a packet comes back as it was packed, wherever it lies in a buffer', () => {
  fc.assert(
    fc.property(numbers, keys, texts, fc.nat(8), (someNumbers, someKeys, someTexts, shift) => {
      const bytes = Buffer.concat([Buffer.alloc(shift), pack(someNumbers, KeyList.of(someKeys), someTexts)]);
      const packet = unpack(bytes.subarray(shift));
      assert.deepEqual(
        [[...packet.numbers], textsOf(packet.keys), packet.texts],
        [[...someNumbers], [...someKeys], [...someTexts]],
      );
    }),
    runs,
  );
});

test('a packet that is cut short is refused', () => {
  fc.assert(
    fc.property(numbers, keys, fc.nat(), (someNumbers, someKeys, cut) => {
      const bytes = pack(someNumbers, KeyList.of(someKeys));
      assert.throws(() => unpack(bytes.subarray(0, cut % bytes.length)), withCode('PROTOCOL_ERROR'));
    }),
    runs,
  );
});

test('a changed packet is refused, or has keys that lie within it', () => {
  let refusedCount = 0;
  fc.assert(
    fc.property(numbers, keys, texts, fc.nat(), fc.nat(255), (someNumbers, someKeys, someTexts, at, byte) => {
      const bytes = pack(someNumbers, KeyList.of(someKeys), someTexts);
      bytes[at % bytes.length] = byte;
      let packet;
      try {
        packet = unpack(bytes);
      } catch (error) {
        refusedCount++;
        return withCode('PROTOCOL_ERROR')(error);
      }
      const keyBytes = Array.from(packet.keys.byteLengths).reduce((total, length) => total + length, 0);
      return keyBytes <= packet.keys.words.byteLength && packet.numbers.byteLength + keyBytes < bytes.length;
    }),
    runs,
  );
  assert.ok(refusedCount > 30);
});

test('a listing whose pieces do not add up is refused', () => {
  const listingOf = (value: number[]): Listing =>
    new Listing(Float64Array.of(0, 1, 2, Found.value, 7, ...value), 1, true);
  const sound = listingOf([30, 2, 0, 64, 10, 0, 640, 20]);
  assert.deepEqual([sound.foundOf(0), sound.versionOf(0), sound.layout.sizeOf(0), sound.end], [Found.value, 7, 30, 13]);
  for (const value of [
    [],
    [30],
    [30, 0],
    [30, 1, 0, 64],
    [30, 1, 0, 64, 29],
    [30, 1, 1, 64, 30],
    [0, -1],
    [0.5, 1, 0, 0, 0.5],
    [0, 1, 0, 0, 0],
    [1, 2, 0, 0, 2, 0, 0, -1],
    [2 ** 31 + 1, 1, 0, 0, 2 ** 31 + 1],
  ]) {
    assert.throws(() => listingOf(value), withCode('PROTOCOL_ERROR'), `[${value.join()}]`);
  }
});

test('the ranges of a read pair each byte of a value with its place in the room', () => {
  const pieces = fc.array(fc.tuple(fc.nat(1000), fc.integer({ min: 1, max: 20 })));
  const placesOf = (some: number[][]): number[] =>
    some.flatMap(([offset, length]) => Array.from({ length: length! }, (_, index) => offset! + index));
  const layoutOf = (some: number[][]): Layout => {
    const layout = new Layout(
      Float64Array.of(placesOf(some).length, some.length, ...some.flatMap((piece) => [0, ...piece])),
    );
    layout.accept(0, 0, 1, true);
    return layout;
  };
  fc.assert(
    fc.property(pieces, pieces, (one, other) => {
      const [value, room] = [one, other].sort((left, right) => placesOf(left).length - placesOf(right).length);
      const flat = [...(rangesOf(layoutOf(room!), [0], layoutOf(value!), [0]).get(0)?.all ?? [])];
      const side = (column: number): number[] =>
        placesOf(flat.flatMap((_, at) => (at % 3 ? [] : [[flat[at + column]!, flat[at + 2]!]])));
      assert.deepEqual([side(0), side(1)], [placesOf(room!).slice(0, placesOf(value!).length), placesOf(value!)]);
    }),
    runs,
  );
});

test('a torn mark counts as if everything had been freed', () => {
  const words = new BigInt64Array(2);
  writeFreedMark(words, 2 ** 40 + 1);
  assert.equal(readFreedMark(Buffer.from(words.buffer)), 2 ** 40 + 1);
  words[0] = 2n ** 40n;
  assert.equal(readFreedMark(Buffer.from(words.buffer)), Infinity);
});

test('the values of a put arrive as they were, and pages take three numbers each', () => {
  const pieces = fc.array(fc.tuple(fc.nat(1), fc.nat(1000), fc.integer({ min: 1, max: 3 })), { maxLength: 4 });
  const pages = fc.tuple(pieces, fc.array(fc.integer({ min: 0, max: 2 ** 40 }), { minLength: 1, maxLength: 4 }));
  fc.assert(
    fc.property(fc.array(pages), (groups) => {
      const values = groups.flatMap(([shape, shifts]) =>
        shifts.map((shift) => [
          shape.reduce((size, piece) => size + piece[2], 0),
          shape.length,
          ...shape.flatMap(([memory, offset, length]) => [memory, offset + shift, length]),
        ]),
      );
      const layout = new Layout(Float64Array.from(values.flat()));
      values.reduce((at, _, index) => layout.accept(index, at, 2, true), 0);
      const copied = new Numbers();
      layout.copyTo(copied, [...values.keys()], (memory) => memory);
      const room = new Numbers();
      assert.deepEqual(acceptCopied(copied.all, 0, values.length, 2, room).starts, layout.starts);
      assert.deepEqual([...room.all], values.flat());
      const mostOf = ([shape, shifts]: (typeof groups)[number]) => 2 + 3 * shape.length + 5 * (shifts.length - 1);
      assert.ok(copied.length <= groups.reduce((total, group) => total + mostOf(group), 0));
    }),
    runs,
  );
});

test('a put whose values are cut short, or repeat without end, is refused', () => {
  const large = [60_000, 60_000, ...Array.from({ length: 60_000 }, () => [0, 0, 1]).flat()];
  for (const [count, numbers] of [
    [1, [8, -1, 0]],
    [1, [8, 1, 0, 0]],
    [2, [8, 1, 0, 0, 8, 8, -1]],
    [2, [...large, 60_000, -1, 0]],
  ] as const) {
    assert.throws(
      () => acceptCopied(Float64Array.from(numbers), 0, count, 1, new Numbers()),
      withCode('PROTOCOL_ERROR'),
    );
  }
});
