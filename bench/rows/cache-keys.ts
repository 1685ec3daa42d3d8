import assert from 'node:assert/strict';
import type { Region } from 'farlane';
import { Random } from '../../test/model/random.js';
import { CacheRig } from '../cache/cache-rig.js';
import { BATCH_KEYS, KEY_LENGTH, makeKeys } from '../cache/keys.js';
import type { Pause } from '../cache/pause-watch.js';
import { Report } from '../report.js';
import type { Row } from '../row.js';
import { FLAT } from './flat-pages.js';

const KEY_COUNTS = [100_000, 1_000_000] as const;
const VALUE_BYTES = 128;
const BATCHES_A_SAMPLE = 500;
const PAGES = { pageSize: VALUE_BYTES, pages: Array.from({ length: BATCH_KEYS }, (_, index) => index) };

/** A holder that has room for just so many keys. Each value holds its own key. */
class FullCache {
  /** The text of the keys of `fill`. As strings, they would keep the client's collector busy. */
  readonly #texts: Buffer;
  readonly #random = new Random(1);
  #batchCount = 0;

  constructor(
    readonly rig: CacheRig,
    private readonly local: Region,
    readonly keyCount: number,
  ) {
    this.#texts = Buffer.alloc(keyCount * KEY_LENGTH);
  }

  /** Goes on until it has about that many keys, and gives how many. */
  async fill(keyCount = this.keyCount): Promise<number> {
    while (this.#storedCount + BATCH_KEYS <= keyCount) {
      const keys = makeKeys(this.#batchCount);
      this.#texts.write(keys.join(''), this.#storedCount * KEY_LENGTH, 'latin1');
      await this.put(keys);
    }
    return this.#storedCount;
  }

  /** This and the next two give the milliseconds of their call. */
  async put(keys = makeKeys(this.#batchCount)): Promise<number> {
    this.#batchCount++;
    this.local.view().write(valuesOf(keys), 'latin1');
    const [areNew, usedMs] = await timed(() => this.rig.cache.putPages(keys, this.local, PAGES));
    assert.ok(!areNew.includes(false));
    return usedMs;
  }

  async get(): Promise<number> {
    const keys = this.#pickKeys();
    const [, usedMs] = await timed(() => this.rig.cache.getPages(keys, this.local, PAGES));
    assert.equal(this.local.view().toString('latin1'), valuesOf(keys));
    return usedMs;
  }

  async lookup(): Promise<number> {
    const keys = this.#pickKeys();
    const [length, usedMs] = await timed(() => this.rig.cache.prefixLength(keys));
    assert.equal(length, BATCH_KEYS);
    return usedMs;
  }

  get #storedCount(): number {
    return this.#batchCount * BATCH_KEYS;
  }

  #pickKeys(): string[] {
    const indexes = this.#random.distinct(BATCH_KEYS, this.#storedCount);
    return indexes.map((index) => this.#texts.toString('latin1', index * KEY_LENGTH, (index + 1) * KEY_LENGTH));
  }
}

const valuesOf = (keys: string[]): string => keys.map((key) => key.padEnd(VALUE_BYTES)).join('');

async function timed<Result>(call: () => Promise<Result>): Promise<[Result, number]> {
  const startedAtMs = performance.now();
  return [await call(), performance.now() - startedAtMs];
}

async function compare(report: Report, caches: FullCache[], operation: 'get' | 'lookup' | 'put'): Promise<void> {
  // Puts evict the keys that the others read, so each operation has rounds of its own.
  const rounds = new Report(report.settings);
  const method = `${BATCH_KEYS} ${operation === 'put' ? 'new keys, which evict,' : 'random keys'} a call, over tcp`;
  const [few, many] = caches.map((cache) => {
    const series = report.series({ label: `${operation}, ${cache.keyCount} keys`, unit: 'ns a key', method });
    rounds.everyRound(async () => {
      let usedMs = 0;
      for (let batch = 0; batch < BATCHES_A_SAMPLE; batch++) usedMs += await cache[operation]();
      series.samples.push((usedMs * 1e6) / BATCHES_A_SAMPLE / BATCH_KEYS);
    });
    return series;
  });
  await rounds.warmUp();
  few!.samples.length = many!.samples.length = 0;
  await rounds.runRounds();
  report.ratio(many!, few!, FLAT);
}

async function run(report: Report): Promise<void> {
  await using smallRig = await CacheRig.start('tcp', [KEY_COUNTS[0] * VALUE_BYTES]);
  await using largeRig = await CacheRig.start('tcp', [KEY_COUNTS[1] * VALUE_BYTES]);
  const [small, large] = (await Promise.all(
    [smallRig, largeRig].map(
      async (rig, index) => new FullCache(rig, await rig.engine.allocate(BATCH_KEYS * VALUE_BYTES), KEY_COUNTS[index]!),
    ),
  )) as [FullCache, FullCache];
  const holder = largeRig.firstHolder;
  const pauses: Pause[] = [];
  const notePause = async (phase: string): Promise<void> => {
    const pause = await holder.takeLongestPause();
    pauses.push(pause);
    const label = `longest pause, ${phase}`;
    const method = 'of the larger holder';
    report.series({ label, unit: 'ms', method }).samples.push(pause.wallMs);
    report.series({ label: `${label}, in CPU time`, unit: 'ms', method }).samples.push(pause.cpuMs);
  };
  await using idleRig = await CacheRig.start('tcp', [VALUE_BYTES]);

  await small.fill();
  const countBefore = await large.fill(small.keyCount);
  const bytesBefore = await holder.privateBytes();
  await Promise.all([holder.takeLongestPause(), idleRig.firstHolder.takeLongestPause()]);
  const addedCount = (await large.fill()) - countBefore;
  await notePause('growth');
  const bytesPerKey = ((await holder.privateBytes()) - bytesBefore) / addedCount - KEY_LENGTH;

  for (const operation of ['lookup', 'get', 'put'] as const) {
    await compare(report, [small, large], operation);
    await notePause(operation);
  }
  assert.equal(await largeRig.cache.clear(), large.keyCount);
  await large.put();
  await notePause('clear');

  const longest = (clock: keyof Pause): number => Math.max(...pauses.map((pause) => pause[clock]));
  const idle = await idleRig.firstHolder.takeLongestPause();
  report.judge("the holder's longest pause", longest('wallMs'), 'ms', { atMost: 10 });
  report.judge('that of an idle holder meanwhile', idle.wallMs, 'ms');
  report.judge("the holder's longest pause in its thread's CPU time", longest('cpuMs'), 'ms');
  report.judge('that of the idle holder', idle.cpuMs, 'ms');
  report.judge('resident for each further key, besides its text and value', bytesPerKey, 'B', { atMost: 150 });
  report.note('a pause includes waiting for a core, and its CPU time does not');
}

export const cacheKeys: Row = { name: 'cache-keys', title: 'the cache, from 100,000 to 1,000,000 keys', run };
