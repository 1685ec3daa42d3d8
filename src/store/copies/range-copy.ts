import type { Deadline } from '../../core/index.js';
import type { Layout } from '../manifest/layout.js';
import type { Sink } from './copy.js';
import type { Place, Slots, Window } from './slots.js';

export interface Range {
  file: number;
  offset: number;
  byteLength: number;
  /** `at` counts from the start of the range. */
  write(piece: Buffer, at: number): void;
}

/** Keeps only some ranges of files. Their shards begin whole, since only a whole one can be checked. */
export class RangeCopy implements Sink {
  readonly #layout: Layout;
  readonly #rangesByShard = new Map<number, Range[]>();

  constructor(layout: Layout, ranges: readonly Range[]) {
    this.#layout = layout;
    for (const range of ranges) {
      for (const shard of layout
        .shardsOf(range.file)
        .slice(
          Math.floor(range.offset / layout.shardBytes),
          range.byteLength && Math.ceil((range.offset + range.byteLength) / layout.shardBytes),
        )) {
        if (!this.#rangesByShard.has(shard)) this.#rangesByShard.set(shard, []);
        this.#rangesByShard.get(shard)!.push(range);
      }
    }
  }

  get shards(): number[] {
    return [...this.#rangesByShard.keys()].sort((one, other) => one - other);
  }

  window(shards: readonly number[], slots: Slots, deadline: Deadline): Promise<Window> {
    return slots.window(this.#layout, shards, deadline);
  }

  save(places: readonly Place[]): Promise<void> {
    for (const { shard, region, offset, length } of places) {
      const shardStart = this.#layout.rangeOf(shard).offset;
      for (const range of this.#rangesByShard.get(shard)!) {
        const start = Math.max(shardStart, range.offset);
        const end = Math.min(shardStart + length, range.offset + range.byteLength);
        range.write(region.view(offset + start - shardStart, end - start), start - range.offset);
      }
    }
    return Promise.resolve();
  }
}
