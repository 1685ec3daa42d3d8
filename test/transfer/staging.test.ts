import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { Engine } from 'farlane';
import { chunksOf, triplesOf } from '#src/transfer/calls/staging.js';
import { assertBytes, pattern } from '../support/bytes.js';
import { settings } from '../support/properties.js';

/** The local and the remote offset of each byte. */
const movesOf = (localOffset: number, remoteOffset: number, length: number) =>
  Array.from({ length }, (_, at) => [localOffset + at, remoteOffset + at]);

test('chunks hold each byte once and in order, packed, and all but the last are full', () => {
  const offset = fc.oneof(fc.nat(100), fc.integer({ min: 2 ** 32, max: 2 ** 52 }));
  const ranges = fc.array(fc.tuple(offset, offset, fc.nat(40)));
  const property = fc.property(ranges, fc.integer({ min: 1, max: 64 }), (triples, maxBytes) => {
    const chunks = [...chunksOf(Float64Array.from(triples.flat()), maxBytes)];
    for (const chunk of chunks) {
      let packedBytes = 0;
      for (const { chunkOffset, length } of chunk.pieces) {
        assert.ok(length > 0 && chunkOffset === packedBytes);
        packedBytes += length;
      }
      assert.equal(chunk.bytes, packedBytes);
      assert.ok(chunk === chunks.at(-1) ? packedBytes > 0 && packedBytes <= maxBytes : packedBytes === maxBytes);
    }
    assert.deepEqual(
      chunks
        .flatMap(({ pieces }) => pieces)
        .flatMap((piece) => movesOf(piece.localOffset, piece.remoteOffset, piece.length)),
      triples.flatMap((triple) => movesOf(...triple)),
    );
  });
  fc.assert(property, settings);
});

test('page numbers of 32 bits give exact offsets', () => {
  const page = fc.integer({ min: 0, max: 2 ** 32 - 1 });
  const size = fc.nat(2 ** 20);
  const sizes = fc.record({
    pageSize: size,
    localOffset: size,
    localStride: size,
    remoteOffset: size,
    remoteStride: size,
  });
  const property = fc.property(sizes, fc.array(fc.tuple(page, page)), (layout, pairs) => {
    const localPages = Uint32Array.from(pairs, ([local]) => local);
    const remotePages = Uint32Array.from(pairs, ([, remote]) => remote);
    const bytes = pairs.length * layout.pageSize;
    assert.deepEqual(
      Array.from(triplesOf({ layout: { kind: 'pages', ...layout, localPages, remotePages }, bytes }), BigInt),
      pairs.flatMap(([local, remote]) => [
        BigInt(layout.localOffset) + BigInt(local) * BigInt(layout.localStride),
        BigInt(layout.remoteOffset) + BigInt(remote) * BigInt(layout.remoteStride),
        BigInt(layout.pageSize),
      ]),
    );
  });
  fc.assert(property, settings);
});

const PAGE_COUNT = 12;
const pageNumbers = Array.from({ length: PAGE_COUNT }, (_, page) => page);
// Pages in order are the ones that get merged.
const pageList = fc.oneof(fc.subarray(pageNumbers), fc.shuffledSubarray(pageNumbers));
const side = fc.record({ pages: pageList, offset: fc.nat(70), gap: fc.constantFrom(0, 0, 1, 64) });
const calls = fc.record({
  op: fc.constantFrom('read' as const, 'write' as const),
  asBatch: fc.boolean(),
  isCopied: fc.boolean(),
  pageSize: fc.oneof(fc.integer({ min: 1, max: 100 }), fc.integer({ min: 1, max: 60_000 })),
  near: side,
  far: side,
});

for (const transport of ['shm', 'tcp'] as const) {
  test(`pages and batches over ${transport} equal a plain copy`, async () => {
    const byteLength = PAGE_COUNT * 60_100;
    const [localBytes, remoteBytes] = [pattern(byteLength, 1), pattern(byteLength, 2)];
    await using owner = await Engine.start({ transports: [transport] });
    await using engine = await Engine.start({ transports: [transport] });
    const target = (await owner.allocate(byteLength, { name: 'target', access: 'read-write' })).view();
    const inPlace = (await engine.allocate(byteLength)).view();
    const remote = await (await engine.connect(owner.address)).region('target');

    const property = fc.asyncProperty(calls, async ({ op, asBatch, isCopied, pageSize, near, far }) => {
      const local = isCopied ? Buffer.alloc(byteLength) : inPlace;
      local.set(localBytes);
      target.set(remoteBytes);
      const [localPages, remotePages] = [near.pages.slice(0, far.pages.length), far.pages.slice(0, near.pages.length)];
      const [localStride, remoteStride] = [pageSize + near.gap, pageSize + far.gap];
      const ranges = localPages.map((page, index) => ({
        localOffset: near.offset + page * localStride,
        remoteOffset: far.offset + remotePages[index]! * remoteStride,
        length: pageSize,
      }));
      const [expectedLocal, expectedRemote] = [Buffer.from(localBytes), Buffer.from(remoteBytes)];
      for (const { localOffset, remoteOffset } of ranges) {
        if (op === 'write') localBytes.copy(expectedRemote, remoteOffset, localOffset, localOffset + pageSize);
        else remoteBytes.copy(expectedLocal, localOffset, remoteOffset, remoteOffset + pageSize);
      }

      const layout = { pageSize, localPages, remotePages, localStride, remoteStride };
      if (asBatch) await engine.transfer(ranges.map((range) => ({ op, local, remote, ...range })));
      else await remote[`${op}Pages`](local, { ...layout, localOffset: near.offset, remoteOffset: far.offset });
      assertBytes(local, expectedLocal, 'the local memory');
      assertBytes(target, expectedRemote, 'the region');
    });
    await fc.assert(property, settings);
  });
}
