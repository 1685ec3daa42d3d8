// Fetches of buffers and of tensors into memory.
import { createHash } from 'node:crypto';
import { closeWithin, type Deadline, type WaitOptions } from '../core/index.js';
import { arrange, fitInto } from './copies/buffers.js';
import { MemoryCopy } from './copies/memory-copy.js';
import { MemoryTarget } from './copies/memory-target.js';
import type { HoldsLog } from './holds.js';
import { boxOf, bytesIn, shapeOfSlice } from './manifest/boxes.js';
import type { Layout } from './manifest/layout.js';
import { selectFiles } from './manifest/select.js';
import type { Retrieval, Wanted } from './retrieval.js';
import { SELECTION_DIGITS } from './swarm/messages.js';
import { checkSlice } from './tensors/arguments.js';
import { TensorLookup } from './tensors/lookup.js';
import type { Region } from '../transfer/index.js';
import type { Fetched, Part, Receipt, Slice, Tensor } from './types.js';

export interface MemoryRequest {
  only: readonly string[] | undefined;
  into: ReadonlyMap<string, Part>;
  isShared: boolean;
}

export type WantedSlices = ReadonlyMap<string, Slice | undefined>;

/** Ranks that want the same tensors find one another by this. */
export function selectionOf(wanted: WantedSlices, only: MemoryRequest['only']): string {
  const ordered = [...wanted].sort(([one], [other]) => (one < other ? -1 : 1));
  return createHash('sha256')
    .update(JSON.stringify([ordered, only]))
    .digest('hex')
    .slice(0, SELECTION_DIGITS);
}

export function fetched<Item extends Part>(
  receipt: Receipt,
  buffers: ReadonlyMap<string, Item>,
  release: (deadline: Deadline) => Promise<void>,
): Fetched<Item> {
  const close = (options: WaitOptions = {}): Promise<void> => closeWithin(options, release);
  return { ...receipt, buffers, close, [Symbol.asyncDispose]: () => close() };
}

async function fill<Item extends Part>(
  retrieval: Retrieval,
  log: HoldsLog,
  target: MemoryTarget,
  wanted: Wanted,
  buffers: ReadonlyMap<string, Item>,
  allocated: Region | undefined,
): Promise<Fetched<Item>> {
  try {
    const holding = await retrieval.fill(target, wanted).finally(() => log.note(target.holds()));
    return fetched(retrieval.receipt(), buffers, async (deadline) => {
      if (holding) await retrieval.context.inventory.drop([holding], deadline);
      await allocated?.close();
    });
  } catch (error) {
    await allocated?.close();
    throw error;
  }
}

export async function fetchBuffers(retrieval: Retrieval, log: HoldsLog, request: MemoryRequest): Promise<Fetched> {
  const { manifest, context } = retrieval;
  const { layout, checkpoint } = manifest;
  const files = selectFiles(layout, request.only, checkpoint.name);
  const entries = files.map((file) => layout.files[file]!);
  const given = fitInto(entries, request.into);
  const { parts, allocated } = await arrange(context.engine, entries, given);
  const copy = new MemoryCopy(layout, {
    files: new Map(files.map((file, index) => [file, parts[index]!])),
    allocated: [allocated],
  });
  const wanted = retrieval.wantedOf(files, request.isShared);
  const target = new MemoryTarget(context, manifest, copy, wanted, { allocated, oldFiles: request.into });
  const buffers = new Map(entries.map(({ path }, index) => [path, parts[index]!]));
  return fill(retrieval, log, target, wanted, buffers, allocated);
}

const lookups = new WeakMap<Layout, TensorLookup>();

/** A stream of tensors makes many calls for one version. */
export function lookupIn(layout: Layout, only: MemoryRequest['only'], name: string): TensorLookup {
  const lookup = (only ? undefined : lookups.get(layout)) ?? new TensorLookup(layout, only, name);
  if (!only) lookups.set(layout, lookup);
  return lookup;
}

export async function fetchTensors(
  retrieval: Retrieval,
  log: HoldsLog,
  slices: WantedSlices,
  { only, into, isShared }: MemoryRequest,
): Promise<Fetched<Tensor>> {
  const { manifest, context } = retrieval;
  const lookup = lookupIn(manifest.layout, only, manifest.checkpoint.name);
  const entries = [...slices].map(([path, slice]) => {
    const number = lookup.find(path);
    const tensor = manifest.layout.tensors[number]!;
    checkSlice(path, tensor, slice);
    const shape = shapeOfSlice(tensor.shape, slice);
    return { path, number, slice, dtype: tensor.dtype, shape, byteLength: bytesIn(boxOf(tensor, slice)) };
  });
  const layout = manifest.layout.withSlices(
    new Map(entries.flatMap(({ number, slice }) => (slice ? [[number, slice]] : []))),
  );
  const { parts, allocated } = await arrange(context.engine, entries, fitInto(entries, into));
  const tensors = new Map(entries.map(({ number, slice }, index) => [number, { part: parts[index]!, slice }]));
  const copy = new MemoryCopy(layout, { tensors, allocated: [allocated] });
  const shards = [...tensors.keys()]
    .sort((one, other) => one - other)
    .flatMap((tensor) => layout.shardsOfTensor(tensor));
  const wanted: Wanted = { layout, shards, isShared: isShared && shards.length > 0, isExcerpt: true };
  const target = new MemoryTarget(context, manifest, copy, wanted, { allocated });
  const buffers = new Map(entries.map(({ path, dtype, shape }, index) => [path, { ...parts[index]!, dtype, shape }]));
  return fill(retrieval, log, target, wanted, buffers, allocated);
}
