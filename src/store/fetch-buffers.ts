import { closeWithin, type Deadline, type WaitOptions } from '../core/index.js';
import type { Engine } from '../transfer/index.js';
import { MemoryCopy } from './copies/memory-copy.js';
import { arrange, fitInto } from './copies/parts.js';
import { scan } from './copies/scan.js';
import { keepGood, keepLikely } from './manifest/digests.js';
import { selectFiles } from './manifest/select.js';
import type { Meter } from './meter.js';
import type { Retrieval } from './retrieval.js';
import type { Inventory } from './swarm/inventory.js';
import type { Fetched, Part, Receipt } from './types.js';

export interface BufferRequest {
  only: readonly string[] | undefined;
  into: ReadonlyMap<string, Part>;
  isShared: boolean;
}

export function fetched<Item extends Part>(
  receipt: Receipt,
  buffers: ReadonlyMap<string, Item>,
  release: (deadline: Deadline) => Promise<void>,
): Fetched<Item> {
  const close = (options: WaitOptions = {}): Promise<void> => closeWithin(options, release);
  return { ...receipt, buffers, close, [Symbol.asyncDispose]: () => close() };
}

async function findGood(retrieval: Retrieval, copy: MemoryCopy, shards: number[], meter: Meter): Promise<number[]> {
  const { manifest } = retrieval;
  if (shards.length === 0) return [];
  const places = await keepLikely(
    manifest,
    shards.map((shard) => copy.placeOf(shard)),
  );
  const likely = places.map(({ shard }) => shard);
  const good: number[] = [];
  meter.begin('checking', manifest.layout.bytesOf(likely));
  await scan(copy, likely, retrieval.scan, async (batch) => {
    for (const { shard } of await keepGood(manifest, batch)) good.push(shard);
    meter.advance(manifest.layout.bytesOf(batch.map(({ shard }) => shard)));
  });
  return good;
}

/** Memory that was given is checked first, so only the shards that differ are moved. */
export async function fetchBuffers(
  engine: Engine,
  inventory: Inventory,
  retrieval: Retrieval,
  request: BufferRequest,
): Promise<Fetched> {
  const { layout, checkpoint } = retrieval.manifest;
  const files = selectFiles(layout, request.only, checkpoint.name);
  const entries = files.map((file) => layout.files[file]!);
  const given = fitInto(entries, request.into);
  const { parts, allocated } = await arrange(engine, entries, given);
  try {
    const copy = new MemoryCopy(layout, files, { parts, allocated });
    const inGiven = files.flatMap((file, index) => (given[index] ? layout.shardsOf(file) : []));
    const reuse = (meter: Meter): Promise<number[]> => findGood(retrieval, copy, inGiven, meter);
    const holding = await retrieval.fill({ copy, reuse }, files, request.isShared);
    const buffers = new Map(entries.map(({ path }, index) => [path, parts[index]!]));
    return fetched(retrieval.receipt(), buffers, async (deadline) => {
      if (holding) await inventory.drop([holding], deadline);
      await allocated?.close();
    });
  } catch (error) {
    await allocated?.close();
    throw error;
  }
}
