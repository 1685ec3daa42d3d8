import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { FarlaneError, type Engine, type ErrorCode, type Region, type WaitOptions } from 'farlane';
import type { Cache } from 'farlane/cache';
import { assertBytes } from '../support/bytes.js';
import { MAX_VALUE_BYTES, PAGED, type ModelKey, type Observation } from './cache-model.js';
import { MAX_BATCH_KEYS, type CacheCallPlan } from './cache-plan.js';
import { isPlannedCancel, POISON_BYTE, waitOptionsOf } from './caller.js';

const POISON = Buffer.alloc(MAX_BATCH_KEYS * MAX_VALUE_BYTES, POISON_BYTE);
const LAYER_OFFSETS = Array.from({ length: PAGED.layerCount }, (_, layer) => layer * MAX_BATCH_KEYS * PAGED.pageSize);

export const noCacheCounts = () => ({
  puts: 0,
  hits: 0,
  misses: 0,
  /** Those for which a miss would have failed the run. */
  requiredHits: 0,
  hitsAfterRemoval: 0,
  removals: 0,
  cancelled: 0,
  excused: 0,
  bytes: 0,
});
export type CacheCounts = ReturnType<typeof noCacheCounts>;

export interface CacheUserSetup {
  engine: Engine;
  cache: Cache;
  keys: ModelKey[];
  counts: CacheCounts;
  /** Whether a key that was put, and not removed, may be missing. */
  mayMiss: boolean;
  /** The codes with which a removal may fail. Nothing excuses any other call. */
  removalExcuses: readonly ErrorCode[];
}

type Piece = [offset: number, length: number];

/** Where the value at that position of a batch lies. Its pieces are out of order. */
function piecesOf({ shape, cutBytes }: CacheCallPlan, position: number, size: number): Piece[] {
  if (shape === 'pages') return LAYER_OFFSETS.map((offset) => [offset + position * PAGED.pageSize, PAGED.pageSize]);
  const [start, headBytes] = [position * MAX_VALUE_BYTES, Math.min(cutBytes, size)];
  return [
    [start + size - headBytes, headBytes],
    [start, size - headBytes],
  ];
}

const viewsOf = (memory: Buffer, pieces: Piece[]): Buffer[] =>
  pieces.map(([offset, length]) => memory.subarray(offset, offset + length));

const pagesOf = (names: string[]) => ({
  pageSize: PAGED.pageSize,
  offsets: LAYER_OFFSETS,
  pages: names.map((_, position) => position),
});

const rangesOf = (layout: Piece[][]) => ({
  ranges: layout.flat().flatMap((piece) => [0, ...piece]),
  counts: layout.map((pieces) => pieces.length),
});

async function settling<Result>(call: Promise<Result>, ends: ((isResolved: boolean) => void)[]): Promise<Result> {
  const [{ status }] = await Promise.allSettled([call]);
  for (const end of ends) end(status === 'fulfilled');
  return call;
}

/**
 * Makes planned calls of a cache, one at a time, and checks each against the model. It fills its memory with poison as
 * soon as a call settles, so that a late read of it shows in a value, and a late write in the next call.
 */
export class CacheUser {
  readonly #setup: CacheUserSetup;
  readonly #region: Region;
  readonly #buffer = Buffer.from(POISON);

  private constructor(setup: CacheUserSetup, region: Region) {
    this.#setup = setup;
    this.#region = region;
    region.view().set(POISON);
  }

  static async create(setup: CacheUserSetup): Promise<CacheUser> {
    return new CacheUser(setup, await setup.engine.allocate(POISON.length));
  }

  async call(plan: CacheCallPlan): Promise<void> {
    const { keys: allKeys, counts, removalExcuses } = this.#setup;
    const memory = plan.memory === 'buffer' ? this.#buffer : this.#region.view();
    assertBytes(memory, POISON, 'local memory that no call was using');
    const keys = plan.op === 'clear' ? allKeys : plan.keys.map((index) => allKeys[index]!);
    const isRemoval = plan.op === 'remove' || plan.op === 'clear';
    try {
      if (isRemoval) await this.#remove(plan, keys);
      else if (plan.op === 'put') await this.#put(plan, keys, memory, waitOptionsOf(plan));
      else if (plan.op === 'get') await this.#get(plan, keys, memory, waitOptionsOf(plan));
      else await this.#lookUp(plan, keys, waitOptionsOf(plan));
    } catch (error) {
      if (isPlannedCancel(error, plan)) counts.cancelled++;
      else if (isRemoval && error instanceof FarlaneError && removalExcuses.includes(error.code)) counts.excused++;
      else if (error instanceof assert.AssertionError) throw error;
      else assert.fail(`a ${plan.op} (${plan.shape}) was rejected without cause: ${inspect(error)}`);
    } finally {
      memory.fill(POISON_BYTE, 0, plan.keys.length * MAX_VALUE_BYTES);
    }
  }

  checkMemory(): void {
    for (const memory of [this.#buffer, this.#region.view()]) {
      assertBytes(memory, POISON, 'local memory that no call was using');
    }
  }

  async #put(plan: CacheCallPlan, keys: ModelKey[], memory: Buffer, wait: WaitOptions): Promise<void> {
    const { cache, counts, mayMiss } = this.#setup;
    const names = keys.map(({ name }) => name);
    const observations = keys.map((key) => key.observe());
    const puts = keys.map((key) => key.beginPut());
    const layout = puts.map(({ value }, position) => piecesOf(plan, position, value.length));
    const items = layout.map((pieces, position) => ({ key: names[position]!, value: viewsOf(memory, pieces) }));
    items.forEach(({ value }, position) => value.reduce((at, view) => at + puts[position]!.value.copy(view, 0, at), 0));
    const start: () => Promise<boolean[]> = {
      single: async () => [await cache.put(items[0]!.key, items[0]!.value, wait)],
      many: () => cache.putMany(items, wait),
      pages: () => cache.putPages(names, memory, { ...pagesOf(names), ...wait }),
      ranges: () => cache.putRanges(names, memory, { ...rangesOf(layout), ...wait }),
    }[plan.shape];
    const results = await settling(
      start(),
      puts.map(({ end }) => end),
    );
    counts.puts += results.length;
    results.forEach((isNew, position) => {
      const wasThere = !mayMiss && observations[position]!.wasStoredThroughout();
      assert.ok(!(isNew && wasThere), `a put took ${names[position]} for new, though it was there`);
    });
  }

  async #get(plan: CacheCallPlan, keys: ModelKey[], memory: Buffer, wait: WaitOptions): Promise<void> {
    const { cache, counts } = this.#setup;
    const names = keys.map(({ name }) => name);
    const observations = keys.map((key) => key.observe());
    const layout = keys.map((_, position) => piecesOf(plan, position, MAX_VALUE_BYTES));
    const items = layout.map((pieces, position) => ({ key: names[position]!, into: viewsOf(memory, pieces) }));
    const joined = (size: number | undefined, position: number) =>
      size === undefined ? undefined : Buffer.concat(items[position]!.into, size);
    const values = await {
      single: async () => [await cache.get(names[0]!, wait)],
      many: async () => (await cache.getMany(items, wait)).map(joined),
      pages: async () =>
        (await cache.getPages(names, memory, { ...pagesOf(names), ...wait })).map((isHit, position) =>
          isHit ? Buffer.concat(items[position]!.into) : undefined,
        ),
      ranges: async () => (await cache.getRanges(names, memory, { ...rangesOf(layout), ...wait })).map(joined),
    }[plan.shape]();
    observations.forEach((observation, position) => {
      const value = values[position];
      if (!value) return this.#checkMiss(observation, `a get of ${names[position]}`);
      const what = `the hit (${value.length} bytes, ${value.toString('hex', 0, 8)}…)`;
      this.#checkHit(observation, what, (expected) => expected.equals(value));
      counts.bytes += value.length;
    });
  }

  async #lookUp(plan: CacheCallPlan, keys: ModelKey[], wait: WaitOptions): Promise<void> {
    const { cache } = this.#setup;
    const names = keys.map(({ name }) => name);
    const observations = keys.map((key) => key.observe());
    if (plan.op === 'prefixLength') {
      const length = await cache.prefixLength(names, wait);
      for (const observation of observations.slice(0, length)) this.#checkHit(observation, 'the entry', () => true);
      if (length < keys.length) this.#checkMiss(observations[length]!, `a prefix, at ${names[length]},`);
      return;
    }
    const sizes = await cache.sizes(names, wait);
    observations.forEach((observation, position) => {
      const size = sizes[position];
      if (size === undefined) this.#checkMiss(observation, `a lookup of ${names[position]}`);
      else this.#checkHit(observation, `the size ${size}`, ({ length }) => length === size);
    });
  }

  async #remove({ op }: CacheCallPlan, keys: ModelKey[]): Promise<void> {
    const { cache, counts } = this.#setup;
    const ends = keys.map((key) => key.beginRemoval());
    await settling<unknown>(op === 'clear' ? cache.clear() : cache.remove(keys.map(({ name }) => name)), ends);
    counts.removals++;
  }

  #checkHit(observation: Observation, what: string, matches: (value: Buffer) => boolean): void {
    const { counts, mayMiss } = this.#setup;
    observation.checkHit(what, matches);
    counts.hits++;
    counts.hitsAfterRemoval += Number(observation.followsRemoval);
    counts.requiredHits += Number(!mayMiss && observation.wasStoredThroughout());
  }

  #checkMiss(observation: Observation, what: string): void {
    const { counts, mayMiss } = this.#setup;
    assert.ok(mayMiss || !observation.wasStoredThroughout(), `${what} missed, though it was put and there is room`);
    counts.misses++;
  }
}
