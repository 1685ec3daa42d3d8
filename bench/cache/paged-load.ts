// The load of the cache's rows on speed, which the cache and the bare engine carry in the same way.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import type { Region, RemoteRegion } from 'farlane';
import type { Cache, PagesOptions } from 'farlane/cache';
import { clear, Pattern } from '#src/cli/load/pattern.js';
import { BlockOrder, expectPattern } from '#src/cli/load/workload.js';
import { MIB } from '#src/cli/units.js';
import { BATCH_KEYS, makeKeys } from './keys.js';

const LEAST_BYTES = 512 * MIB;

/** Values of one page in each layer. The pages of a batch are scattered. */
export class PagedValues {
  readonly valueBytes: number;
  readonly valueCount: number;
  readonly totalBytes: number;
  readonly offsets: number[];
  readonly pagesByBatch: Uint32Array[];

  constructor(
    readonly pageSize: number,
    readonly layerCount: number,
  ) {
    this.valueBytes = pageSize * layerCount;
    const batchCount = Math.ceil(LEAST_BYTES / this.valueBytes / BATCH_KEYS);
    this.valueCount = batchCount * BATCH_KEYS;
    this.totalBytes = this.valueCount * this.valueBytes;
    this.offsets = Array.from({ length: layerCount }, (_, layer) => layer * this.valueCount * pageSize);
    const order = new BlockOrder(this.valueCount, true);
    this.pagesByBatch = Array.from({ length: batchCount }, () => order.take(new Uint32Array(BATCH_KEYS)));
  }
}

/** Moves one batch, by its number, and throws unless all of it has moved. */
export interface Mover {
  /** Comes before each pass of puts, outside its time. */
  renew?(): void;
  put(batch: number): Promise<void>;
  get(batch: number): Promise<void>;
}

export class CacheMover implements Mover {
  #keys: string[][] = [];

  constructor(
    private readonly cache: Cache,
    private readonly local: Region,
    private readonly values: PagedValues,
  ) {}

  renew(): void {
    this.#keys = this.values.pagesByBatch.map(() => makeKeys(randomUUID()));
  }

  async put(batch: number): Promise<void> {
    const areNew = await this.cache.putPages(this.#keys[batch]!, this.local, this.#pages(batch));
    assert.ok(!areNew.includes(false), 'a new key was there');
  }

  async get(batch: number): Promise<void> {
    const areHits = await this.cache.getPages(this.#keys[batch]!, this.local, this.#pages(batch));
    assert.ok(!areHits.includes(false), 'a get has missed');
  }

  async lookUp(batch: number): Promise<void> {
    assert.equal(await this.cache.prefixLength(this.#keys[batch]!), BATCH_KEYS);
  }

  #pages(batch: number): PagesOptions {
    const { pageSize, pagesByBatch, offsets } = this.values;
    return { pageSize, pages: pagesByBatch[batch]!, offsets };
  }
}

/** The same local pages in one call. At the other end they lie side by side, which is the engine's best case. */
export function engineMover(remote: RemoteRegion, local: Region, values: PagedValues): Mover {
  const { pageSize, layerCount, valueCount } = values;
  const length = BATCH_KEYS * layerCount;
  const calls = values.pagesByBatch.map((pages, batch) => ({
    pageSize,
    localPages: Uint32Array.from({ length }, (_, at) => (at % layerCount) * valueCount + pages[(at / layerCount) | 0]!),
    remotePages: Uint32Array.from({ length }, (_, at) => batch * length + at),
  }));
  return {
    put: (batch) => remote.writePages(local, calls[batch]!),
    get: (batch) => remote.readPages(local, calls[batch]!),
  };
}

export interface Pace {
  readonly seconds: number;
  /** Calls in flight. */
  readonly concurrency: number;
}

/** Goes through all batches, and again until the seconds are used. Gives keys a second. */
export async function timePasses(
  values: PagedValues,
  { seconds, concurrency }: Pace,
  call: (batch: number) => Promise<void>,
  prepare?: () => void,
): Promise<number> {
  let [keyCount, usedMs] = [0, 0];
  do {
    prepare?.();
    const batches = values.pagesByBatch.keys();
    const callInTurn = async (): Promise<void> => {
      for (const batch of batches) await call(batch);
    };
    const startedAtMs = performance.now();
    await Promise.all(Array.from({ length: concurrency }, callInTurn));
    usedMs += performance.now() - startedAtMs;
    keyCount += values.valueCount;
  } while (usedMs < seconds * 1000);
  return (keyCount / usedMs) * 1000;
}

/** Puts new bytes, wipes them here, gets them back and compares them all. */
export async function putAndGet(
  mover: Mover,
  local: Region,
  values: PagedValues,
  pace: Pace,
): Promise<{ put: number; get: number }> {
  const pattern = new Pattern();
  pattern.fill(local, values.totalBytes);
  const put = await timePasses(
    values,
    pace,
    (batch) => mover.put(batch),
    () => mover.renew?.(),
  );
  clear(local, values.totalBytes);
  const get = await timePasses(values, pace, (batch) => mover.get(batch));
  expectPattern(pattern, local, 0, values.totalBytes);
  return { put, get };
}
