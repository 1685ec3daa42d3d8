import { finishAll, type Deadline } from '../../core/index.js';
import { BATCH_BYTES } from '../limits.js';
import type { Layout } from '../manifest/layout.js';
import type { Copy } from './copy.js';
import type { Place, Slots } from './slots.js';

/** As many as libuv's pool has threads, by default. */
const AT_ONCE = 4;

/** Works on a few items at a time. After a failure no more are begun, and it rejects once the others are done. */
export async function forEach<Item>(
  items: Iterable<Item>,
  deadline: Deadline,
  work: (item: Item) => Promise<unknown>,
): Promise<void> {
  const iterator = items[Symbol.iterator]();
  let hasFailed = false;
  const drain = async (): Promise<void> => {
    try {
      for (let next = iterator.next(); !next.done && !hasFailed; next = iterator.next()) {
        deadline.throwIfExpired();
        await work(next.value);
      }
    } catch (error) {
      hasFailed = true;
      throw error;
    }
  };
  await finishAll(Array.from({ length: AT_ONCE }, drain));
}

export function* batchesOf(layout: Layout, shards: readonly number[], limitBytes = BATCH_BYTES): Generator<number[]> {
  for (let start = 0; start < shards.length;) {
    const batch = layout.firstBatch(shards, limitBytes, start);
    start += batch.length;
    yield batch;
  }
}

export interface Scan {
  layout: Layout;
  slots: Slots;
  deadline: Deadline;
}

/** Brings the shards into memory, batch by batch. `onBatch` gets those that could be read, and why the others could not. */
export function scan(
  copy: Copy,
  shards: readonly number[],
  { layout, slots, deadline }: Scan,
  onBatch: (places: Place[], failures: Map<number, unknown>) => Promise<void>,
): Promise<void> {
  return forEach(batchesOf(layout, shards, copy.windowBytes), deadline, async (batch) => {
    using window = await copy.window(batch, slots, deadline);
    const failures = await copy.load(window.places);
    const loaded = window.places.filter(({ shard }) => !failures.has(shard));
    await onBatch(loaded, failures);
  });
}
