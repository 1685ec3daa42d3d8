import { createHash, randomUUID } from 'node:crypto';
import type { Region } from '../../transfer/index.js';

/** A prime, so that bytes which land a whole number of pages or blocks away from their place do not match. */
const PERIOD_BYTES = 1_048_573;

type Memory = Pick<Region, 'view'>;

/** What memory should hold after a run. */
export interface Expectation {
  /** The offset of the first byte in the range that is not the expected one, if there is one. */
  firstDifference(memory: Memory, startOffset: number, lengthBytes: number): number | undefined;
}

/** Says which byte belongs at each offset. It repeats a random tile, so filling and comparing run at memory speed. */
export class Pattern implements Expectation {
  readonly #tile: Buffer;

  /** The same seed gives the same bytes in every process. */
  constructor(seed: string = randomUUID()) {
    this.#tile = createHash('shake128', { outputLength: PERIOD_BYTES }).update(seed).digest();
  }

  fill(memory: Memory, lengthBytes: number): void {
    for (const [offset, length] of pieces(0, lengthBytes)) this.#tile.copy(memory.view(offset, length));
  }

  firstDifference(memory: Memory, startOffset: number, lengthBytes: number): number | undefined {
    for (const [offset, length] of pieces(startOffset, lengthBytes)) {
      const actual = memory.view(offset, length);
      const phase = offset % PERIOD_BYTES;
      if (actual.compare(this.#tile, phase, phase + length) === 0) continue;
      return offset + actual.findIndex((byte, index) => byte !== this.#tile[phase + index]);
    }
    return undefined;
  }
}

/** For a source whose bytes are not ours to choose: a copy of it, taken before the run. */
export class Snapshot implements Expectation {
  constructor(private readonly copy: Memory) {}

  firstDifference(memory: Memory, startOffset: number, lengthBytes: number): number | undefined {
    for (const [offset, length] of pieces(startOffset, lengthBytes)) {
      const actual = memory.view(offset, length);
      const expected = this.copy.view(offset, length);
      if (!actual.equals(expected)) return offset + actual.findIndex((byte, index) => byte !== expected[index]);
    }
    return undefined;
  }
}

export function clear(memory: Memory, lengthBytes: number): void {
  for (const [offset, length] of pieces(0, lengthBytes)) memory.view(offset, length).fill(0);
}

/** Cuts a range where the tile repeats, which also keeps each view below Node's limit. */
function* pieces(startOffset: number, lengthBytes: number): Generator<[offset: number, length: number]> {
  const end = startOffset + lengthBytes;
  for (let offset = startOffset; offset < end;) {
    const length = Math.min(PERIOD_BYTES - (offset % PERIOD_BYTES), end - offset);
    yield [offset, length];
    offset += length;
  }
}
