// Makes shards readable for a peer: in place where they have a grant, and otherwise in a slot.
import { FarlaneError, ignore, type Deadline } from '../../core/index.js';
import { scan } from '../copies/scan.js';
import type { Lease, Place, Slots } from '../copies/slots.js';
import { copyRanges, type RegionRange } from '../copies/strided.js';
import { rangeIn } from '../manifest/boxes.js';
import { keepGood, recordsOf } from '../manifest/digests.js';
import type { Layout } from '../manifest/layout.js';
import { RECORD_BYTES } from '../manifest/manifest.js';
import type { Holding } from './holding.js';

/** A thin slice takes little room in a slot, but all of each shard that it cuts is read and checked. */
const MAX_CHECKED_BYTES = 64 * 2 ** 20;

export interface Pools {
  serving: Slots;
  /** For shards that are read to be cut. Were it the same, leases that wait for a second slot could hold all. */
  cutting: Slots;
}

export interface ShardLease extends Lease {
  /** Those that we have cut for the reader, by shard. */
  readonly records: ReadonlyMap<number, Buffer>;
}

export const CHANGED = new FarlaneError('FILE_CHANGED', 'a shard has failed our own check');

/**
 * No manifest has the digest of a slice, so the reader takes our word for it. Each shard is checked after its slice has
 * been copied out, so that memory which changes meanwhile is noticed.
 */
async function cut(
  holding: Holding,
  wanted: Layout,
  targets: readonly Place[],
  slots: Slots,
  deadline: Deadline,
): Promise<{ failures: Map<number, unknown>; records: Map<number, Buffer> }> {
  const { copy, layout } = holding;
  const [failures, records] = [new Map<number, unknown>(), new Map<number, Buffer>()];
  const byShard = new Map(targets.map((place) => [place.shard, place]));
  await scan(copy, [...byShard.keys()], { layout, slots, deadline }, async (places, unread) => {
    for (const [shard, failure] of unread) failures.set(shard, failure);
    const pairs = places.map(({ shard, region, offset }): [Place, RegionRange] => [
      byShard.get(shard)!,
      { region, ...rangeIn(layout.boxOf(shard), offset, wanted.boxOf(shard)) },
    ]);
    try {
      await copyRanges(pairs, 'pack');
      const [good, made] = await Promise.all([keepGood(holding, places), recordsOf(pairs.map(([target]) => target))]);
      const sound = new Set(good);
      places.forEach((place, index) => {
        if (sound.has(place)) records.set(place.shard, made.subarray(index * RECORD_BYTES, (index + 1) * RECORD_BYTES));
        else failures.set(place.shard, CHANGED);
      });
    } catch (error) {
      for (const { shard } of places) failures.set(shard, error);
    }
  });
  return { failures, records };
}

/** It leases some of the shards, or all, as the reader's layout has them. `wait` bounds the wait for a slot. */
export async function leaseShards(
  holding: Holding,
  wanted: Layout,
  shards: readonly number[],
  pools: Pools,
  { wait, life }: { wait: Deadline; life: Deadline },
): Promise<ShardLease> {
  const { copy, layout } = holding;
  const needsCut = (shard: number): boolean => wanted.lengthOf(shard) < layout.lengthOf(shard);
  const granted = copy.grantedAmong?.(shards.filter((shard) => !needsCut(shard))) ?? [];
  let records = new Map<number, Buffer>();
  if (granted.length === shards.length)
    return { places: granted, failures: new Map(), records, [Symbol.dispose]: ignore };
  const inPlace = new Set(granted.map(({ shard }) => shard));
  const rest = wanted.firstBatch(shards.filter((shard) => !inPlace.has(shard)));
  const load = async (places: readonly Place[]): Promise<Map<number, unknown>> => {
    const unread = await copy.load(places.filter(({ shard }) => !needsCut(shard)));
    const cuts = await cut(
      holding,
      wanted,
      places.filter(({ shard }) => needsCut(shard)),
      pools.cutting,
      life,
    );
    records = cuts.records;
    return new Map([...unread, ...cuts.failures]);
  };
  const staged = await pools.serving.lease(wanted, layout.firstBatch(rest, MAX_CHECKED_BYTES), load, wait);
  return { ...staged, places: [...granted, ...staged.places], records };
}
