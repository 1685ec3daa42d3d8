// A holder fetches what is put, and can reach only regions. So other buffers are first copied into one.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isUint8Array } from 'node:util/types';
import { checkRange, ignore, type Deadline, type FarlaneError } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { Allocator } from '../memory/allocator.js';
import { checkAlive, type Values } from './values.js';

/** A batch ends once it has this much to copy, so that the next is copied while it travels. */
export const STAGED_BYTES_PER_BATCH = 2 * 2 ** 20;
const ARENA_BYTES = 32 * 2 ** 20;
/** New memory is slow to fill, so an arena that has become empty is kept for a while. */
const ARENA_LINGER_MS = 5000;

interface Arena {
  readonly region: Promise<Region>;
  readonly allocator: Allocator;
  lingerTimer?: NodeJS.Timeout;
}

/** How many bytes of a value lie outside regions. */
export function stagedBytesOf({ layout, locals }: Values, index: number): number {
  const { numbers } = layout;
  let total = 0;
  for (let piece = layout.firstPieceOf(index), end = layout.endOf(index); piece < end; piece += 3) {
    if (isUint8Array(locals[numbers[piece]!])) total += numbers[piece + 2]!;
  }
  return total;
}

/** It grows rather than waits, so that a holder that is stopped holds up no put that goes elsewhere. */
export class Staging {
  readonly #engine: Engine;
  readonly #arenas = new Set<Arena>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** Has those values lie wholly in regions while `work` runs. One whose buffer has gone meanwhile gets a failure. */
  async during(values: Values, indexes: number[], deadline: Deadline, work: () => Promise<void>): Promise<void> {
    const byteLength = values.hasBuffers
      ? indexes.reduce((total, index) => total + stagedBytesOf(values, index), 0)
      : 0;
    if (byteLength === 0) return work();
    const [arena, extent] = this.#take(byteLength);
    try {
      await this.#copy(values, indexes, await arena.region, arena.allocator.offsetOf(extent), byteLength, deadline);
      await work();
    } finally {
      arena.allocator.free(extent);
      this.#closeOnceIdle(arena);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.#arenas].map((arena) => this.#close(arena)));
  }

  #take(byteLength: number): [Arena, extent: number] {
    for (const arena of this.#arenas) {
      const extent = arena.allocator.allocate(byteLength);
      if (extent !== 0) return [arena, extent];
    }
    const allocator = new Allocator(0, Math.max(byteLength, ARENA_BYTES));
    const arena = { allocator, region: this.#engine.allocate(allocator.capacity) };
    this.#arenas.add(arena);
    arena.region.catch(() => this.#arenas.delete(arena));
    return [arena, allocator.allocate(byteLength)];
  }

  #closeOnceIdle(arena: Arena): void {
    const { allocator } = arena;
    const close = (): void => void (allocator.freeBytes === allocator.capacity && this.#close(arena));
    arena.lingerTimer = arena.lingerTimer?.refresh() ?? setTimeout(close, ARENA_LINGER_MS).unref();
  }

  #close(arena: Arena): Promise<void> {
    clearTimeout(arena.lingerTimer);
    this.#arenas.delete(arena);
    return arena.region.then((region) => region.close()).catch(ignore);
  }

  async #copy(
    values: Values,
    indexes: number[],
    region: Region,
    base: number,
    byteLength: number,
    deadline: Deadline,
  ): Promise<void> {
    const { layout, locals, failures } = values;
    const { numbers } = layout;
    const room = region.view(base, byteLength);
    const regionNumber = values.numberOf(region);
    let at = 0;
    for (const index of indexes) {
      for (let piece = layout.firstPieceOf(index), end = layout.endOf(index); piece < end; piece += 3) {
        const source = locals[numbers[piece]!];
        if (!isUint8Array(source)) continue;
        const [offset, length] = [numbers[piece + 1]!, numbers[piece + 2]!];
        for (let done = 0; done < length; done += STAGED_BYTES_PER_BATCH) {
          if (done > 0) await deadline.race(nextTurn());
          if (source.byteLength < offset + length) break;
          room.set(source.subarray(offset + done, offset + Math.min(length, done + STAGED_BYTES_PER_BATCH)), at + done);
        }
        try {
          checkAlive(this.#engine, source);
          checkRange('the buffer, which has shrunk', offset, length, source.byteLength);
        } catch (error) {
          failures.set(index, error as FarlaneError);
        }
        numbers[piece] = regionNumber;
        numbers[piece + 1] = base + at;
        at += length;
      }
    }
  }
}
