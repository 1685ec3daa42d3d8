import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import type { EngineOptions } from 'farlane';
import { GpuMemory } from '../transfer/faults/card/gpu.js';
import { assertBytes, KiB, MiB, pattern } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../support/simulation.js';
import { numbered, regionWith, startCluster, startEngine, waitForHolders, withResults } from './set-up.js';

const pageSize = 4 * KiB;

describe('values in device memory', needsSimulation, () => {
  const fabric = installFabric();

  for (const holder of ['another engine', 'its own engine']) {
    test(`are put and got as pages and as ranges, with ${holder} as the holder`, async (context) => {
      const open = await startCluster(context);
      const lender = await open({ lendBytes: 4 * MiB });
      const { engine, cache } = holder === 'its own engine' ? lender : await open();
      await waitForHolders(cache, 1);
      await using gpu = await GpuMemory.allocate(16 * pageSize);
      const region = await gpu.register(engine);
      const bytes = pattern(4 * pageSize, 1);
      gpu.bytes.set(bytes);
      const keys = numbered(2);
      const offsets = [0, 2 * pageSize];
      assert.deepEqual(await cache.putPages(keys, region, { pageSize, pages: [0, 1], offsets }), [true, true]);
      const hits = await cache.getPages([...keys, 'absent'], region, { pageSize, pages: [4, 5, 8], offsets });
      assert.deepEqual(hits, [true, true, false]);
      assertBytes(gpu.bytes.subarray(4 * pageSize, 8 * pageSize), bytes);
      assert.deepEqual(await cache.putRanges(['odd'], region, { ranges: [0, 3, 50] }), [true]);
      await cache.getRanges(['odd'], region, { ranges: [0, 12 * pageSize + 1, 50] });
      assertBytes(gpu.bytes.subarray(12 * pageSize + 1, 12 * pageSize + 51), bytes.subarray(3, 53));
      assertNoMisuse(fabric);

      const foreign = await gpu.register(await startEngine(context));
      await assert.rejects(cache.putPages(['x'], foreign, { pageSize, pages: [0] }), withCode('INVALID_ARGUMENT'));
      await region.close();
      await assert.rejects(cache.getPages(['x'], region, { pageSize, pages: [0] }), withCode('CLOSED'));
    });
  }

  const beyondRdma: Record<string, EngineOptions> = {
    'has no RDMA': { transports: ['shm', 'tcp'] },
    'is on another rail': { devices: ['sim3'] },
  };
  for (const [title, options] of Object.entries(beyondRdma)) {
    test(`fail alone where their holder ${title}, and the holder stays in use`, async (context) => {
      const open = await startCluster(context);
      await open({ lendBytes: 4 * MiB }, options);
      const { engine, cache } = await open({}, { devices: ['sim0'] });
      await waitForHolders(cache, 1);
      await using gpu = await GpuMemory.allocate(pageSize);
      const locals = [await gpu.register(engine), await regionWith(engine, pattern(pageSize, 2))];
      const ranges = [0, 0, 100, 1, 0, 100, 0, 100, 100, 1, 100, 100];
      await assert.rejects(
        cache.putRanges(['a', 'b', 'c', 'd'], locals, { ranges }),
        withResults([undefined, true, undefined, true], { 0: 'UNSUPPORTED', 2: 'UNSUPPORTED' }),
      );
      await assert.rejects(
        cache.getRanges(['b', 'd', 'a', 'c'], locals, { ranges }),
        withResults([undefined, 100, undefined, undefined], { 0: 'UNSUPPORTED' }),
      );
      assert.deepEqual(
        (await cache.stats()).holders.map(({ state, keys }) => [state, keys]),
        [['serving', 2]],
      );
      assertBytes(gpu.bytes, Buffer.alloc(pageSize));
    });
  }

  test('are shared out between a holder that RDMA reaches and one that it does not', async (context) => {
    const open = await startCluster(context);
    await open({ lendBytes: 4 * MiB });
    await open({ lendBytes: 4 * MiB }, { transports: ['tcp'] });
    const { engine, cache } = await open();
    await waitForHolders(cache, 2);
    await using gpu = await GpuMemory.allocate(64 * pageSize);
    const keys = numbered(64);
    const pages = keys.map((_, page) => page);
    await cache.putPages(keys, await regionWith(engine, pattern(64 * pageSize, 3)), { pageSize, pages });
    const error: unknown = await cache
      .getPages(keys, await gpu.register(engine), { pageSize, pages })
      .catch((each: unknown) => each);
    const pageOf = (bytes: Buffer, page: number): Buffer => bytes.subarray(page * pageSize, (page + 1) * pageSize);
    const landed = pages.map((page) => pageOf(gpu.bytes, page).equals(pageOf(pattern(64 * pageSize, 3), page)));
    const refused = pages.filter((page) => !landed[page]).map((page) => [page, 'UNSUPPORTED'] as const);
    withResults(
      landed.map((hasLanded) => hasLanded || undefined),
      Object.fromEntries(refused),
    )(error);
    assert.ok(refused.length > 0 && refused.length < 64);
  });
});
