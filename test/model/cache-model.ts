import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import { KiB, MiB, pattern } from '../support/bytes.js';
import { Random } from './random.js';

export const KEY_COUNT = 64;
/** The values of the first keys are all one page in each layer. The others have any size. */
export const PAGED = { keyCount: 24, pageSize: 2 * KiB, layerCount: 4 };
export const MAX_VALUE_BYTES = 96 * KiB;

const VALUES = pattern(2 * MiB + MAX_VALUE_BYTES, 16);

/** One key. The start of each removal begins a new generation of it, which has other bytes. */
export class ModelKey {
  #generation = 0;
  /** Those before it have been removed for good. */
  #oldestAllowed = 0;
  #storedGeneration: number | undefined;
  #openRemovalCount = 0;
  readonly #putGenerations = new Set<number>();
  readonly #openPuts = new Set<{ generation: number }>();

  constructor(
    readonly name: string,
    readonly isPaged: boolean,
  ) {}

  beginPut(): { value: Buffer; end: (isResolved: boolean) => void } {
    const put = { generation: this.#generation };
    const mayBeRemoved = this.#openRemovalCount > 0;
    this.#openPuts.add(put);
    this.#putGenerations.add(put.generation);
    return {
      value: this.#valueOf(put.generation),
      end: (isResolved) => {
        this.#openPuts.delete(put);
        if (isResolved && !mayBeRemoved && put.generation === this.#generation) this.#storedGeneration = put.generation;
      },
    };
  }

  /** A put that is under way may land after the removal. One that has settled, in whatever way, may not. */
  beginRemoval(): (isResolved: boolean) => void {
    const survivor = Math.min(++this.#generation, ...Array.from(this.#openPuts, ({ generation }) => generation));
    this.#openRemovalCount++;
    return (isResolved) => {
      this.#openRemovalCount--;
      if (isResolved) this.#oldestAllowed = Math.max(this.#oldestAllowed, survivor);
    };
  }

  /** Is called before a get or a lookup, and its result is asked afterwards. */
  observe(): Observation {
    const [oldest, stored] = [this.#oldestAllowed, this.#storedGeneration];
    return {
      wasStoredThroughout: () => stored === this.#generation,
      followsRemoval: oldest > 0,
      checkHit: (what, matches) => {
        for (let generation = this.#generation; generation >= 0; generation--) {
          if (!this.#putGenerations.has(generation) || !matches(this.#valueOf(generation))) continue;
          const ages = `generation ${generation}, though all before ${oldest} were removed`;
          return assert.ok(generation >= oldest, `a removed value came back: ${what} of ${this.name} is ${ages}`);
        }
        assert.fail(`${what} of ${this.name} is nothing that was put under it`);
      },
    };
  }

  #valueOf(generation: number): Buffer {
    const random = new Random(crc32(`${generation} ${this.name}`));
    const start = random.between(0, VALUES.length - MAX_VALUE_BYTES);
    if (this.isPaged) return VALUES.subarray(start, start + PAGED.pageSize * PAGED.layerCount);
    const size = random.chance(0.5) ? random.magnitude(MAX_VALUE_BYTES) - 1 : random.between(0, MAX_VALUE_BYTES);
    return VALUES.subarray(start, start + size);
  }
}

export interface Observation {
  /** A put of it had resolved before the call, and no removal has begun since. */
  wasStoredThroughout(): boolean;
  followsRemoval: boolean;
  checkHit(what: string, matches: (value: Buffer) => boolean): void;
}

export function modelKeys(prefix: string): ModelKey[] {
  return Array.from({ length: KEY_COUNT }, (_, index) => new ModelKey(`${prefix}/鍵${index}`, index < PAGED.keyCount));
}
