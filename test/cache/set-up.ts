import assert from 'node:assert/strict';
import type { TestContext } from 'node:test';
import { Engine, type EngineOptions, type Region } from 'farlane';
import { BatchError, Cache, type CacheOptions } from 'farlane/cache';
import { MiB } from '../support/bytes.js';
import { withFailures } from '../support/errors.js';
import { waitUntil } from '../support/waiting.js';

/** No test here is about expiry, so a busy machine must not bring one about. */
const LEASE_MS = 600_000;

export const numbered = (count: number, stem = 'key'): string[] =>
  Array.from({ length: count }, (_, index) => `${stem} ${index}`);

export async function startEngine(context: TestContext, options?: EngineOptions): Promise<Engine> {
  const engine = await Engine.start(options);
  context.after(() => engine.close({ timeoutMs: 0 }));
  return engine;
}

/** A cache of one engine, which has no metadata service. */
export async function openAlone(context: TestContext, lendBytes = 4 * MiB) {
  const engine = await startEngine(context);
  return { engine, cache: await Cache.open(engine, { lendBytes }) };
}

/** Starts a metadata service, and gives what opens a cache there on an engine of its own. */
export async function startCluster(context: TestContext, common: EngineOptions = {}) {
  const head = await startEngine(context, { ...common, metadata: { url: 'embedded', leaseMs: LEASE_MS } });
  const metadata = { url: `farlane://${head.address}`, leaseMs: LEASE_MS };
  return async (options?: CacheOptions, engineOptions = common) => {
    const engine = await startEngine(context, { ...engineOptions, metadata });
    return { engine, cache: await Cache.open(engine, options) };
  };
}

export function waitForHolders(cache: Cache, count: number): Promise<void> {
  return waitUntil(`${count} holders serve`, async () => {
    const { holders } = await cache.stats();
    return holders.length === count && holders.every(({ state }) => state === 'serving');
  });
}

export async function regionWith(engine: Engine, bytes: Uint8Array): Promise<Region> {
  const region = await engine.allocate(bytes.length);
  region.view().set(bytes);
  return region;
}

/** A validator for a batch in which exactly those keys fail, and the others have those results. */
export function withResults(results: unknown[], codesByIndex: Parameters<typeof withFailures>[0]) {
  return (error: unknown): true => {
    withFailures(codesByIndex)(error);
    assert.ok(error instanceof BatchError);
    assert.equal(error.name, 'BatchError');
    assert.deepEqual(error.results, results);
    return true;
  };
}
