import { randomFillSync } from 'node:crypto';
import type { Cache } from '../../cache/index.js';
import { randomId } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { CommandError } from '../failure.js';
import { runCalls, warmUpSecondsFor, type RunResult } from '../load/run-calls.js';
import { MIB } from '../units.js';

/** Each value is a window on the same noise. A prime number of them, so that no batch repeats another. */
const WINDOW_COUNT = 16_381;
const WINDOW_STEP_BYTES = 64;
const MAX_READ_SET_BYTES = 512 * MIB;
/** What a value takes of a holder's memory, at most, beyond its size. */
const PADDING_BYTES = 64;
const KEYS_PER_REMOVAL = 2 ** 16;

export interface Load {
  readonly sizesBytes: readonly number[];
  readonly batch: number;
  readonly concurrency: number;
  readonly seconds: number;
  /** What the cache holds, with each value counted once. */
  readonly capacityBytes: number;
  readonly signal: AbortSignal;
  readonly onProgress?: (phase: 'put' | 'get', bytesPerSecond: number, fractionDone: number) => void;
}

export interface PhaseResult extends RunResult {
  readonly keys: number;
  readonly bytes: number;
  readonly keysPerSecond: number;
  readonly bytesPerSecond: number;
}

export interface LoadResult {
  readonly put: PhaseResult;
  readonly get: PhaseResult;
  readonly misses: number;
  readonly checkedBytes: number;
}

/** The memory that the gets of one call land in. */
export function roomPerCall({ sizesBytes, batch }: Pick<Load, 'sizesBytes' | 'batch'>): number {
  return batch * Math.max(...sizesBytes);
}

/** Puts values under numbered keys of its own, and gets them back. */
export class CacheLoad {
  readonly #prefix = `farlane-bench/${randomId().slice(0, 12)}/`;
  #putCount = 0;
  #getCount = 0;
  #done = { keys: 0, bytes: 0, misses: 0 };

  private constructor(
    private readonly cache: Pick<Cache, 'putRanges' | 'getRanges' | 'remove'>,
    private readonly load: Load,
    private readonly noise: Region,
    private readonly landings: readonly Region[],
  ) {}

  /** Its memory lasts as long as the engine. */
  static async prepare(engine: Engine, cache: CacheLoad['cache'], load: Load): Promise<CacheLoad> {
    const noise = await engine.allocate(Math.max(...load.sizesBytes) + WINDOW_COUNT * WINDOW_STEP_BYTES);
    for (let at = 0; at < noise.byteLength; at += MIB)
      randomFillSync(noise.view(at, Math.min(MIB, noise.byteLength - at)));
    const landings = Array.from({ length: load.concurrency }, () => engine.allocate(roomPerCall(load) || 1));
    return new CacheLoad(cache, load, noise, await Promise.all(landings));
  }

  async run(): Promise<LoadResult> {
    const put = await this.#measure('put', () => this.#put());
    const { sizesBytes, capacityBytes } = this.load;
    const meanBytes = sizesBytes.reduce((total, size) => total + size) / sizesBytes.length + PADDING_BYTES;
    const fitCount = Math.ceil(Math.min(MAX_READ_SET_BYTES, capacityBytes / 2) / meanBytes);
    const get = await this.#measure('get', (lane) =>
      this.#get(this.landings[lane]!, Math.min(fitCount, this.#putCount)),
    );
    if (get.keys === 0) {
      const hint = 'Other writers may have evicted them, or a holder has gone. See "farlane cache stats".';
      throw new CommandError({ message: 'the check failed: none of the values that were put was found', hint });
    }
    return { put, get, misses: this.#done.misses, checkedBytes: get.bytes };
  }

  async removeKeys(): Promise<void> {
    for (let first = 0; first < this.#putCount; first += KEYS_PER_REMOVAL) {
      const length = Math.min(KEYS_PER_REMOVAL, this.#putCount - first);
      await this.cache.remove(Array.from({ length }, (_, index) => this.#keyOf(first + index)));
    }
  }

  #keyOf(id: number): string {
    return this.#prefix + id;
  }

  #windowOf(id: number): [offset: number, length: number] {
    const { sizesBytes } = this.load;
    return [(id % WINDOW_COUNT) * WINDOW_STEP_BYTES, sizesBytes[id % sizesBytes.length]!];
  }

  async #measure(phase: 'put' | 'get', call: (lane: number) => Promise<void>): Promise<PhaseResult> {
    const { seconds, concurrency, onProgress } = this.load;
    await runCalls(call, { seconds: warmUpSecondsFor(seconds), concurrency });
    const done = (this.#done = { keys: 0, bytes: 0, misses: 0 });
    const run = await runCalls(call, {
      seconds,
      concurrency,
      onProgress: (soFar) => onProgress?.(phase, done.bytes / soFar.seconds, soFar.seconds / seconds),
    });
    const { keys, bytes } = done;
    return { ...run, keys, bytes, keysPerSecond: keys / run.seconds, bytesPerSecond: bytes / run.seconds };
  }

  async #put(): Promise<void> {
    const { batch, signal } = this.load;
    const keys: string[] = [];
    const ranges: number[] = [];
    let bytes = 0;
    while (keys.length < batch) {
      const [offset, length] = this.#windowOf(this.#putCount);
      keys.push(this.#keyOf(this.#putCount++));
      ranges.push(0, offset, length);
      bytes += length;
    }
    await this.cache.putRanges(keys, this.noise, { ranges, signal });
    this.#done.keys += batch;
    this.#done.bytes += bytes;
  }

  async #get(landing: Region, latestCount: number): Promise<void> {
    const { batch, signal, sizesBytes } = this.load;
    const slotBytes = Math.max(...sizesBytes);
    const ids = Array.from({ length: batch }, () => this.#putCount - 1 - (this.#getCount++ % latestCount));
    const keys = ids.map((id) => this.#keyOf(id));
    const ranges: number[] = [];
    for (let slot = 0; slot < batch; slot++) ranges.push(0, slot * slotBytes, slotBytes);
    const sizes = await this.cache.getRanges(keys, landing, { ranges, signal });
    const [landed, noise] = [landing.view(), this.noise.view()];
    sizes.forEach((size, slot) => {
      if (size === undefined) return void this.#done.misses++;
      const [offset, length] = this.#windowOf(ids[slot]!);
      const start = slot * slotBytes;
      if (landed.compare(noise, offset, offset + length, start, start + size) !== 0) {
        throw mismatch(keys[slot]!, landed.subarray(start, start + size), noise.subarray(offset, offset + length));
      }
      // The same key may come to this slot next time, and must not pass on the bytes that are still here.
      if (size > 0) landed[start] = ~landed[start]!;
      this.#done.keys++;
      this.#done.bytes += size;
    });
  }
}

function mismatch(key: string, got: Buffer, put: Buffer): CommandError {
  const what =
    got.length === put.length
      ? `byte ${got.findIndex((byte, index) => byte !== put[index])} of ${key} came back changed`
      : `${key} was put with ${put.length} bytes, and came back with ${got.length}`;
  return new CommandError({ message: `the check failed: ${what}` });
}
