import { finishAll, Semaphore, type Deadline } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { BATCH_BYTES } from '../limits.js';
import type { Layout } from '../manifest/layout.js';
import { grantOf, type Span } from './grants.js';

const SLOT_COUNT = 24;
/** V8 counts all of a slot, touched or not, and collects its whole heap for every 64 MiB. Slow links need many. */
const SMALL_SLOT_BYTES = 2 ** 20;

/** Where a shard's bytes are, or will be, in memory. */
export interface Place extends Span {
  readonly shard: number;
}

/** A batch of shards in memory, until it is disposed of. */
export interface Window extends Disposable {
  readonly places: readonly Place[];
}

/** Where a peer reads a shard: at an offset in the grant that has this token. */
export interface GrantedPlace {
  shard: number;
  token: string;
  offset: number;
}

/** A batch of shards that a peer can read, until it is disposed of. */
export interface Lease extends Disposable {
  readonly places: readonly GrantedPlace[];
  /** Why other shards could not be read. */
  readonly failures: ReadonlyMap<number, unknown>;
}

/** The bounded memory that shards pass through. A slot is allocated, and granted, when that is first needed. */
export class Slots {
  readonly #engine: Engine;
  readonly #turns = new Semaphore(SLOT_COUNT);
  readonly #all: Region[] = [];
  /** The last one freed is the likeliest to be in the cache. */
  readonly #free: Region[] = [];
  readonly #tokens = new Map<Region, string>();

  constructor(engine: Engine) {
    this.#engine = engine;
  }

  /** The shards must fit into one batch. */
  async window(layout: Layout, shards: readonly number[], deadline: Deadline): Promise<Window & { region: Region }> {
    await this.#turns.acquire(deadline);
    const byteLength = layout.bytesOf(shards) <= SMALL_SLOT_BYTES ? SMALL_SLOT_BYTES : BATCH_BYTES;
    const index = this.#free.findLastIndex((slot) => slot.byteLength >= byteLength);
    const region = index < 0 ? await this.#allocate(byteLength) : this.#free.splice(index, 1)[0]!;
    let end = 0;
    const places = shards.map((shard) => {
      const length = layout.lengthOf(shard);
      return { shard, region, offset: (end += length) - length, length };
    });
    const free = (): void => {
      this.#free.push(region);
      this.#turns.release();
    };
    return { region, places, [Symbol.dispose]: free };
  }

  /** Has `load` fill a slot for a peer, which can read that slot from then on. `load` returns why some shards failed. */
  async lease(
    layout: Layout,
    shards: readonly number[],
    load: (places: readonly Place[]) => Promise<Map<number, unknown>>,
    deadline: Deadline,
  ): Promise<Lease> {
    const window = await this.window(layout, shards, deadline);
    try {
      const { region } = window;
      const token = this.#tokens.get(region) ?? (await grantOf({ region, offset: 0, length: region.byteLength })).token;
      this.#tokens.set(region, token);
      const failures = await load(window.places);
      const loaded = window.places.filter(({ shard }) => !failures.has(shard));
      return { ...window, places: loaded.map(({ shard, offset }) => ({ shard, token, offset })), failures };
    } catch (error) {
      window[Symbol.dispose]();
      throw error;
    }
  }

  async close(): Promise<void> {
    await finishAll(this.#all.splice(0).map((region) => region.close({ timeoutMs: 0 })));
  }

  async #allocate(byteLength: number): Promise<Region> {
    try {
      const region = await this.#engine.allocate(byteLength);
      this.#all.push(region);
      return region;
    } catch (error) {
      this.#turns.release();
      throw error;
    }
  }
}
