import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { Cache, type BatchError } from 'farlane/cache';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { numbered, openAlone, regionWith, startCluster, startEngine, withResults } from './set-up.js';

async function openBesideHolder(context: TestContext, lendBytes = 4 * MiB) {
  const open = await startCluster(context, { transports: ['tcp'] });
  await open({ lendBytes });
  return open();
}

const itemsOf = (keys: string[], size = 8) => keys.map((key, index) => ({ key, value: pattern(size, index) }));

for (const [title, open] of [
  ['a cache with no metadata service', openAlone],
  ['a client of one holder', openBesideHolder],
] as const) {
  describe(title, () => {
    test('values come from and go to every kind of memory', async (context) => {
      const { engine, cache } = await open(context);
      const folder = mkdtempSync(join(tmpdir(), 'farlane-cache-'));
      context.after(() => rmSync(folder, { recursive: true }));
      const [path, size] = [join(folder, 'pages'), 10_001];
      writeFileSync(path, Buffer.alloc(size));
      const regions = [
        await engine.allocate(size),
        await engine.register(new SharedArrayBuffer(size)),
        await engine.register({ path }),
      ];
      const memories = [
        Buffer.alloc(size),
        new Uint8Array(size + 3).subarray(3),
        new Uint8Array(new SharedArrayBuffer(size)),
        (await engine.allocate(2 * size)).view(77, size),
        (await (await startEngine(context)).allocate(size)).view(),
        ...regions,
      ];
      const bytesOf = (memory: (typeof memories)[number]) => (memory instanceof Uint8Array ? memory : memory.view());
      for (const [index, value] of memories.entries()) {
        bytesOf(value).set(pattern(size, index));
        assert.equal(await cache.put(`${index}`, value), true);
        for (const memory of memories) bytesOf(memory).fill(0);
        const sizes = await cache.getMany(memories.map((into) => ({ key: `${index}`, into })));
        assert.deepEqual(
          sizes,
          memories.map(() => size),
        );
        for (const memory of memories) assertBytes(bytesOf(memory), pattern(size, index));
      }
      assertBytes(readFileSync(path), pattern(size, memories.length - 1));
    });

    test('an empty value is a hit, and empty batches do nothing', async (context) => {
      const { cache } = await open(context);
      assert.deepEqual([await cache.put('a', Buffer.alloc(0)), await cache.put('b', [])], [true, true]);
      assert.deepEqual(await cache.get('b'), Buffer.alloc(0));
      assert.equal(await cache.prefixLength(['a', 'b']), 2);
      const pages = [[], Buffer.alloc(1), { pageSize: 1, pages: [] }] as const;
      const batches = [
        cache.putMany([]),
        cache.getMany([]),
        cache.has([]),
        cache.remove([]),
        cache.putPages(...pages),
        cache.getPages(...pages),
      ];
      assert.deepEqual(await Promise.all(batches), [[], [], [], [], [], []]);
      assert.equal(await cache.prefixLength([]), 0);
    });

    test('keys of any script are distinct, up to 4096 bytes', async (context) => {
      const { cache } = await open(context);
      const keys = [
        'a',
        'A',
        'a\0',
        'a\0\0\0',
        ' a',
        '\u00e9',
        'e\u0301',
        'ключ',
        '鍵',
        'مفتاح',
        '🔑',
        '\ufffd',
        '\ufeffa',
        '__proto__',
        'a\n"',
      ];
      keys.push('x'.repeat(4096), `${'x'.repeat(4095)}y`, '🔑'.repeat(1024));
      assert.ok(!(await cache.putMany(itemsOf(keys))).includes(false));
      for (const [index, key] of keys.entries()) assertBytes((await cache.get(key))!, pattern(8, index));
      for (const [key, code] of [
        ['x'.repeat(4097), 'LIMIT_EXCEEDED'],
        ['鍵'.repeat(1366), 'LIMIT_EXCEEDED'],
        ['\ud800', 'INVALID_ARGUMENT'],
        ['a\udc00', 'INVALID_ARGUMENT'],
        ['', 'INVALID_ARGUMENT'],
      ] as const) {
        const calls = [
          cache.put(key, []),
          cache.get(key),
          cache.has([key]),
          cache.prefixLength([key]),
          cache.remove([key]),
        ];
        await Promise.all(calls.map((call) => assert.rejects(call, withCode(code))));
      }
    });

    test('each key of a batch fares alone', async (context) => {
      const { engine, cache } = await open(context, MiB);
      const closed = await engine.allocate(8);
      const closedView = closed.view();
      await closed.close();
      const detached = new Uint8Array(8);
      structuredClone(detached.buffer, { transfer: [detached.buffer] });
      const foreign = await (await startEngine(context)).allocate(8);
      const unusable = [closed, closedView, [Buffer.alloc(1), detached], foreign, 'text' as never];
      const codes = {
        1: 'CLOSED',
        2: 'CLOSED',
        3: 'INVALID_ARGUMENT',
        4: 'INVALID_ARGUMENT',
        5: 'INVALID_ARGUMENT',
      } as const;
      const none = unusable.map(() => undefined);
      await cache.put('old', pattern(8, 1));

      const items = [pattern(8, 2), ...unusable, Buffer.alloc(MiB + 1)].map((value, index) => ({
        key: `${index}`,
        value,
      }));
      await assert.rejects(
        cache.putMany([...items, { key: '', value: [] }, { key: 'old', value: [] }]),
        withResults([true, ...none, undefined, undefined, false], {
          ...codes,
          6: 'LIMIT_EXCEEDED',
          7: 'INVALID_ARGUMENT',
        }),
      );
      assert.deepEqual(await cache.sizes(items.map(({ key }) => key)), [8, ...none, undefined]);

      const room = Buffer.alloc(8);
      await assert.rejects(
        cache.getMany([room, ...unusable].map((into) => ({ key: 'old', into }))),
        withResults([8, ...none], codes),
      );
      assertBytes(room, pattern(8, 1));
      await assert.rejects(
        cache.putPages(['p', 'q', 'r'], room, { pageSize: 4, pages: [2, 1, -1] }),
        withResults([undefined, true, undefined], { 0: 'OUT_OF_RANGE', 2: 'INVALID_ARGUMENT' }),
      );
    });

    test('too small a room gives the size and stays as it is, and a larger one keeps its rest', async (context) => {
      const { cache } = await open(context);
      await cache.put('key', pattern(1234, 1));
      const [small, large] = [Buffer.alloc(1233), Buffer.alloc(1300, 7)];
      await assert.rejects(cache.getMany([small, large].map((into) => ({ key: 'key', into }))), (error) => {
        withResults([undefined, 1234], { 0: 'OUT_OF_RANGE' })(error);
        assert.match((error as BatchError).failures[0]!.error.message, /"key" has 1234 bytes/);
        return true;
      });
      assertBytes(small, Buffer.alloc(1233));
      assertBytes(large, Buffer.concat([pattern(1234, 1), Buffer.alloc(66, 7)]));
      for (const pageSize of [1233, 1235]) {
        await assert.rejects(
          cache.getPages(['key', 'absent'], Buffer.alloc(4 * KiB), { pageSize, pages: [0, 1] }),
          withResults([undefined, false], { 0: 'OUT_OF_RANGE' }),
        );
      }
    });

    test('of a key that is put twice in a batch, or in two calls at once, one value is stored', async (context) => {
      const { cache } = await open(context);
      assert.deepEqual(await cache.putMany(itemsOf(['a', 'b', 'a', 'a'])), [true, true, false, false]);
      assertBytes((await cache.get('a'))!, pattern(8, 0));
      const results = await Promise.all([0, 1, 2].map((seed) => cache.put('c', pattern(100 * KiB, seed))));
      assert.equal(results.filter(Boolean).length, 1);
      assertBytes((await cache.get('c'))!, pattern(100 * KiB, results.indexOf(true)));
      assert.deepEqual(await cache.has(['a', 'a']), [true, true]);
      assert.deepEqual(await cache.remove(['a', 'a']), [true, false]);
      assert.equal((await cache.stats()).holders[0]!.keys, 2);
    });

    test('batches of 20,000 keys keep their order', async (context) => {
      const { engine, cache } = await open(context);
      const keys = numbered(20_000);
      const [pageSize, pages] = [50, [...keys.keys()]];
      const bytes = pattern(keys.length * pageSize, 1);
      for (const local of [bytes, await regionWith(engine, bytes)]) {
        assert.ok(!(await cache.putPages(keys, local, { pageSize, pages })).includes(false));
        const landing = Buffer.alloc(bytes.length);
        assert.ok(!(await cache.getPages(keys, landing, { pageSize, pages })).includes(false));
        assertBytes(landing, bytes);
        assert.deepEqual(await cache.remove([keys[15_001]!]), [true]);
        assert.equal(await cache.prefixLength(keys), 15_001);
        assert.deepEqual(
          await cache.remove(keys),
          pages.map((index) => index !== 15_001),
        );
      }
    });

    test('the least recently used goes first, and of a prefix its tail', async (context) => {
      const size = 4 * KiB;
      const { cache } = await open(context, 6 * size);
      const prefix = ['a', 'b', 'c'];
      const uses: Record<string, () => Promise<unknown>> = {
        prefixLength: () => cache.prefixLength([...prefix, 'absent']),
        has: () => cache.has(prefix),
        getMany: () => cache.getMany(prefix.map((key) => ({ key, into: Buffer.alloc(size) }))),
        putMany: () => cache.putMany(itemsOf(prefix, size)),
      };
      const order = ['x', 'y', 'z', 'c', 'b', 'a'];
      for (const [name, use] of Object.entries(uses)) {
        // Looking is a use too, so each count of evictions has a run of its own.
        for (let evictedCount = 1; evictedCount < order.length; evictedCount++) {
          await cache.clear();
          await cache.putMany(itemsOf(prefix, size));
          for (const key of order.slice(0, 3)) await cache.put(key, Buffer.alloc(size));
          await use();
          await cache.putMany(itemsOf(numbered(evictedCount), size));
          assert.deepEqual(
            await cache.has(order),
            order.map((_, index) => index >= evictedCount),
            `${name}, ${evictedCount}`,
          );
        }
      }
    });

    test('a put makes its own room among mixed sizes, up to all that is lent', async (context) => {
      const { cache } = await open(context, MiB);
      for (let round = 0; round < 12; round++) {
        const items = numbered(40, `round ${round}`).map((key, index) => ({
          key,
          value: pattern(3 ** (index % 11) + round, index),
        }));
        assert.ok(!(await cache.putMany(items)).includes(false));
        await cache.has(items.filter((_, index) => index % 2).map(({ key }) => key));
        const large = pattern(round === 11 ? MiB : 500 * KiB + round, round);
        assert.equal(await cache.put(`large ${round}`, large), true);
        assertBytes((await cache.get(`large ${round}`))!, large);
      }
      await assert.rejects(cache.put('more', Buffer.alloc(MiB + 1)), {
        code: 'LIMIT_EXCEEDED',
        message: /1048577 bytes.*1048576/,
      });
      assert.deepEqual(await cache.has(['large 11']), [true]);
      assert.ok(
        !(await cache.putMany(itemsOf(numbered(30), 100 * KiB))).includes(false),
        'a batch larger than the pool',
      );
    });

    test('an abort or a timeout ends a call, which then leaves its memory alone', async (context) => {
      const { engine, cache } = await open(context, 64 * MiB);
      const reason = new Error('never mind');
      const signal = AbortSignal.abort(reason);
      await cache.put('there', pattern(8, 1));
      const calls = [cache.put('a', [], { signal }), cache.get('there', { signal }), cache.has(['there'], { signal })];
      const others = [
        cache.remove(['there'], { signal }),
        cache.clear({ signal }),
        cache.stats({ signal }),
        Cache.open(engine, { signal }),
      ];
      await Promise.all([...calls, ...others].map((call) => assert.rejects(call, (error) => error === reason)));
      assert.deepEqual(await cache.has(['a', 'there']), [false, true]);

      const keys = numbered(8192);
      const where = { pageSize: 4 * KiB, pages: [...keys.keys()] };
      const bytes = pattern(32 * MiB, 2);
      const region = await regionWith(engine, bytes);
      const controller = new AbortController();
      const put = cache.putPages(keys, region, { ...where, signal: controller.signal });
      setImmediate(() => controller.abort(reason));
      await assert.rejects(put, (error) => error === reason);
      // Whatever is stored from now on would be wrong.
      region.view().fill(0);
      await cache.putPages(keys, bytes, where);
      await assert.rejects(cache.getPages(keys, region, { ...where, timeoutMs: 1 }), withCode('TIMEOUT'));
      region.view().fill(0);
      const landing = Buffer.alloc(bytes.length);
      assert.ok(!(await cache.getPages(keys, landing, where)).includes(false));
      assertBytes(landing, bytes);
      assertBytes(region.view(), Buffer.alloc(bytes.length));
    });
  });
}

test('caches with different names share nothing, and those with one name share all', async (context) => {
  const open = await startCluster(context);
  for (const engine of [await startEngine(context), (await open()).engine]) {
    const caches: Cache[] = [];
    for (const name of ['kv', 'kv/2', 'модель "1"']) {
      const cache = await Cache.open(engine, { name, lendBytes: MiB });
      assert.equal(await cache.put('key', Buffer.from(name)), true);
      caches.push(cache);
    }
    assert.equal(await caches[1]!.clear(), 1);
    const values = await Promise.all([...caches, await Cache.open(engine)].map((cache) => cache.get('key')));
    assert.deepEqual(
      values.map((value) => value?.toString()),
      ['kv', undefined, 'модель "1"', 'kv'],
    );
    await assert.rejects(Cache.open(engine, { lendBytes: MiB }), { code: 'NAME_IN_USE', message: /"kv" already/ });
    assert.deepEqual(await caches[0]!.has(['key']), [true]);
  }
});

test('with no holder, gets miss and puts fail', async (context) => {
  await (await openAlone(context)).cache.put('key', []);
  const cache = await Cache.open(await startEngine(context));
  assert.equal(await cache.get('key'), undefined);
  await assert.rejects(cache.put('key', []), withCode('PEER_UNREACHABLE'));
  assert.deepEqual(await cache.stats(), { hits: 0, misses: 1, puts: 0, holders: [] });
});

for (const transport of ['shm', 'tcp'] as const) {
  test(`an engine that cannot reach its advertised address uses its own holder, over ${transport}`, async (context) => {
    const engine = await startEngine(context, { advertise: '127.0.0.1:1', transports: [transport] });
    const cache = await Cache.open(engine, { lendBytes: 4 * KiB });
    assert.equal(await cache.put('key', Buffer.from('value')), true);
    assert.equal(String(await cache.get('key')), 'value');
  });
}

test('two objects of one cache count its holders once', async (context) => {
  const { engine, cache } = await openAlone(context);
  await Cache.open(engine, { name: cache.name });
  assert.match(await engine.metrics(), /^farlane_cache_holders\{cache="kv"\} 1$/m);
});

test('stats and metrics count keys, for each cache', async (context) => {
  const { engine, cache } = await openAlone(context, 4 * KiB);
  await (await Cache.open(engine, { name: 'other' })).get('a');
  for (const item of itemsOf(['a', 'b', 'c', 'd', 'e', 'e'], 1000)) await cache.putMany([item]);
  await cache.has(['a', 'b', 'c']);
  await cache.get('d');
  const { holders, ...own } = await cache.stats();
  assert.deepEqual(own, { hits: 3, misses: 1, puts: 5 });
  const { id, indexBytes } = holders[0]!;
  const figures = { keys: 4, usedBytes: 4000, indexBytes, hits: 3, misses: 1, puts: 5, evictions: 1 };
  assert.deepEqual(holders, [
    { id, name: undefined, address: engine.address, lendBytes: 4 * KiB, state: 'serving', ...figures },
  ]);
  const lines = (await engine.metrics()).split('\n');
  for (const line of [
    'hits_total{cache="kv",op="get"} 1',
    'hits_total{cache="kv",op="lookup"} 2',
    'misses_total{cache="kv",op="lookup"} 1',
    'misses_total{cache="other",op="get"} 1',
    'puts_total{cache="kv"} 5',
    'holders{cache="kv"} 1',
    'holder_used_bytes{cache="kv"} 4000',
    'holder_evictions_total{cache="kv"} 1',
    'call_duration_seconds_count{cache="kv",op="put"} 6',
    'call_duration_seconds_count{cache="other",op="get"} 1',
  ]) {
    assert.ok(lines.includes(`farlane_cache_${line}`), line);
  }
  await cache.close();
  assert.doesNotMatch(await engine.metrics(), /cache="kv"/);
});

test('a close lets calls finish and refuses new ones, and so does that of the engine', async (context) => {
  for (const closer of ['cache', 'engine'] as const) {
    const node = await openBesideHolder(context);
    const put = node.cache.put('key', pattern(MiB, 1));
    await node[closer].close();
    assert.equal(await put, true);
    await assert.rejects(node.cache.get('key'), withCode('CLOSED'));
    await node.cache.close();
    if (closer === 'engine') await assert.rejects(Cache.open(node.engine), withCode('CLOSED'));
  }
});

test('wrong arguments are rejected by name', async (context) => {
  const { engine, cache } = await openAlone(context);
  const bytes = Buffer.alloc(64);
  const wrong = (value: unknown) => value as never;
  const where = { pageSize: 8, pages: [0] };
  const calls: [() => Promise<unknown>, RegExp][] = [
    [() => Cache.open(wrong({})), /engine/],
    [() => Cache.open(engine, wrong({ lend: 1 })), /lend/],
    [() => Cache.open(engine, wrong(null)), /options/],
    [() => Cache.open(engine, { name: '' }), /name/],
    [() => Cache.open(engine, { lendBytes: -1 }), /lendBytes/],
    [() => Cache.open(engine, { lendBytes: wrong('1GiB') }), /lendBytes/],
    [() => Cache.open(engine, { replicas: 0 }), /replicas/],
    [() => Cache.open(engine, { replicas: 9 }), /replicas/],
    [() => cache.put(wrong(1), bytes), /key/],
    [() => cache.put('a', wrong('text')), /value/],
    [() => cache.put('a', wrong(new Float32Array(1))), /value/],
    [() => cache.put('a', bytes, wrong({ timeout: 1 })), /timeout/],
    [() => cache.get(wrong(bytes)), /key/],
    [() => cache.get('a', { timeoutMs: -1 }), /timeoutMs/],
    [() => cache.putMany(wrong({ key: 'a' })), /items/],
    [() => cache.getMany(wrong(undefined)), /items/],
    [() => cache.has(wrong('a')), /keys/],
    [() => cache.remove(wrong('a')), /keys/],
    [() => cache.clear(wrong(['a'])), /options/],
    [() => cache.putPages(wrong(undefined), bytes, where), /keys/],
    [() => cache.getRanges(wrong(undefined), bytes, { ranges: [] }), /keys/],
    [() => cache.putPages(['a'], bytes, wrong(undefined)), /options/],
    [() => cache.putPages(['a'], wrong([bytes]), where), /local/],
    [() => cache.putPages(['a', 'b'], bytes, where), /2 keys and 1 pages/],
    [() => cache.getPages(['a'], bytes, { ...where, pageSize: 0 }), /pageSize/],
    [() => cache.getPages(['a'], bytes, { ...where, offsets: [] }), /offsets/],
    [() => cache.getPages(['a'], bytes, { ...where, offsets: [0, 0.5] }), /offsets\[1\]/],
    [() => cache.putRanges(['a'], bytes, { ranges: [0, 1] }), /ranges/],
    [() => cache.putRanges(['a'], bytes, { ranges: [], counts: [] }), /1 keys and 0 counts/],
    [() => cache.close({ handOver: wrong('no') }), /handOver/],
    [() => cache.close({ onProgress: wrong(true) }), /onProgress/],
  ];
  for (const [call, message] of calls) {
    await context.test(String(call), () => assert.rejects(call, { code: 'INVALID_ARGUMENT', message }));
  }
  assert.deepEqual(await cache.has(['a']), [false]);
});
