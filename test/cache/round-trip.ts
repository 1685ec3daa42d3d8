// What must hold over every transport. The client's engine has the options `ours`, and the holders' `theirs`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { EngineOptions } from 'farlane';
import type { HandOverProgress } from 'farlane/cache';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { numbered, regionWith, startCluster, waitForHolders, withResults } from './set-up.js';

const SIZES = [0, 1, 63, 64, 65, 4095, 4096, 4097, 70_001, 300 * KiB + 1];

export function testRoundTrips(ours: EngineOptions, theirs: EngineOptions): void {
  const transport = ours.transports![0];

  test(`every call of a cache works over ${transport}`, async (context) => {
    const join = await startCluster(context, theirs);
    const holder = await join({ lendBytes: 4 * MiB });
    const { engine, cache } = await join({}, ours);
    const keys = numbered(SIZES.length);
    const values = SIZES.map((size, index) => pattern(size, index));
    const all = (value: boolean, count = keys.length): boolean[] => Array<boolean>(count).fill(value);

    assert.equal(await cache.get('one'), undefined);
    assert.deepEqual([await cache.put('one', pattern(999, 1)), await cache.put('one', pattern(5, 2))], [true, false]);
    assertBytes((await cache.get('one'))!, pattern(999, 1));

    // Each value lies partly in a region and partly outside, and is cut elsewhere on its way back.
    const region = await engine.allocate(SIZES.length * 256 * KiB);
    const piecesFor = (size: number, index: number, share: number): Buffer[] => {
      const cut = Math.floor(size * share);
      return [region.view(index * 256 * KiB + 3, cut), Buffer.alloc(0), Buffer.alloc(size - cut)];
    };
    const items = values.map((bytes, index) => {
      const value = piecesFor(bytes.length, index, 1 / 3);
      bytes.copy(value[2]!, 0, bytes.copy(value[0]!));
      return { key: keys[index]!, value };
    });
    assert.deepEqual(await cache.putMany(items), all(true));
    assert.deepEqual(await cache.putMany(items), all(false));
    region.view().fill(0);
    const rooms = SIZES.map((size, index) => ({ key: keys[index]!, into: piecesFor(size, index, 2 / 3) }));
    assert.deepEqual(await cache.getMany([...rooms, { key: 'absent', into: [] }]), [...SIZES, undefined]);
    rooms.forEach(({ key, into }, index) => assertBytes(Buffer.concat(into), values[index]!, key));
    await assert.rejects(
      cache.getMany([{ key: 'one', into: Buffer.alloc(998) }, rooms[2]!]),
      withResults([undefined, 63], { 0: 'OUT_OF_RANGE' }),
    );

    const pageSize = 1000;
    const layers = pattern(24 * pageSize, 20);
    const page = (index: number): Buffer => layers.subarray(index * pageSize, (index + 1) * pageSize);
    for (const local of [await regionWith(engine, layers), layers]) {
      const blocks = numbered(3, local === layers ? 'from a buffer' : 'from a region');
      const offsets = [16 * pageSize, 0, 8 * pageSize];
      assert.deepEqual(await cache.putPages(blocks, local, { pageSize, pages: [5, 0, 7], offsets }), all(true, 3));
      assertBytes((await cache.get(blocks[0]!))!, Buffer.concat([21, 5, 13].map(page)));
      const landing = local === layers ? Buffer.alloc(9 * pageSize) : region.view(0, 9 * pageSize).fill(0);
      const where = { pageSize, pages: Uint32Array.of(2, 1, 0), offsets: [0, 3 * pageSize, 6 * pageSize] };
      assert.deepEqual(await cache.getPages([blocks[1]!, 'absent', blocks[2]!], landing, where), [true, false, true]);
      const none = Buffer.alloc(pageSize);
      assertBytes(landing, Buffer.concat([page(23), none, page(16), page(7), none, page(0), page(15), none, page(8)]));
    }

    const memories = [await regionWith(engine, pattern(100, 21)), pattern(100, 22)];
    const from = { ranges: [0, 90, 10, 1, 5, 20, 1, 0, 1], counts: [2, 0, 1] };
    assert.deepEqual(await cache.putRanges(['a', 'b', 'c'], memories, from), all(true, 3));
    const landing = Buffer.alloc(40);
    const to = { ranges: Float64Array.of(0, 1, 39, 0, 0, 0, 0, 0, 1, 0, 0, 0) };
    assert.deepEqual(await cache.getRanges(['a', 'b', 'c', 'absent'], landing, to), [30, 0, 1, undefined]);
    const [near, far] = [pattern(100, 21), pattern(100, 22)];
    assertBytes(landing, Buffer.concat([far.subarray(0, 1), near.subarray(90), far.subarray(5, 25), Buffer.alloc(9)]));

    assert.deepEqual(await cache.sizes(keys), SIZES);
    assert.deepEqual(await cache.remove([keys[4]!, 'absent']), [true, false]);
    assert.deepEqual(await cache.has(keys.slice(3, 6)), [true, false, true]);
    assert.equal(await cache.prefixLength(keys), 4);
    assert.equal(await cache.clear(), 1 + (SIZES.length - 1) + 6 + 3);
    assert.deepEqual(await cache.has(keys), all(false));
    assert.equal((await engine.connect(holder.engine.address)).transport, transport);
  });

  test(`two holders evict, and one hands its values to the other, over ${transport}`, async (context) => {
    const join = await startCluster(context, theirs);
    const [leaver, heir] = [await join({ lendBytes: MiB / 2 }), await join({ lendBytes: MiB }, ours)];
    const { engine, cache } = await join({}, ours);
    await waitForHolders(cache, 2);
    const pageSize = 8 * KiB + 1;
    const keys = numbered(400);
    const source = await regionWith(engine, pattern(keys.length * pageSize, 1));
    const landing = await engine.allocate(source.byteLength);
    const put = async (start: number, end: number): Promise<void> => {
      const pages = Array.from({ length: end - start }, (_, index) => start + index);
      assert.ok(!(await cache.putPages(keys.slice(start, end), source, { pageSize, pages })).includes(false));
    };
    const checkedHits = async (): Promise<number[]> => {
      landing.view().fill(0);
      const hits = await cache.getPages(keys, landing, { pageSize, pages: [...keys.keys()] });
      const found = [...keys.keys()].filter((index) => hits[index]);
      for (const index of found)
        assertBytes(landing.view(index * pageSize, pageSize), source.view(index * pageSize, pageSize));
      return found;
    };

    for (let start = 0; start < keys.length; start += 40) await put(start, start + 40);
    const found = await checkedHits();
    assert.deepEqual(found.slice(-40), [...keys.keys()].slice(-40));
    const { holders } = await cache.stats();
    assert.ok(holders.every(({ evictions, usedBytes, lendBytes }) => evictions > 0 && usedBytes > 0.95 * lendBytes));
    assert.equal(found.length, keys.length - holders[0]!.evictions - holders[1]!.evictions);

    await cache.clear();
    await put(0, 60);
    const held = (await cache.stats()).holders.find(({ address }) => address === leaver.engine.address)!;
    let last: HandOverProgress | undefined;
    await leaver.cache.close({ timeoutMs: Infinity, onProgress: (progress) => (last = progress) });
    assert.ok(held.keys > 0);
    assert.deepEqual(last, {
      keys: held.keys,
      bytes: held.usedBytes,
      totalKeys: held.keys,
      totalBytes: held.usedBytes,
    });
    assert.equal((await checkedHits()).length, 60);
    assert.equal((await heir.engine.connect(leaver.engine.address)).transport, transport);
  });
}
