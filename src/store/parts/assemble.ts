// Makes the manifest of a version from those of its parts.
import { FarlaneError, quote } from '../../core/index.js';
import { regionWith } from '../copies/buffers.js';
import { MemoryCopy } from '../copies/memory-copy.js';
import { checkPaths } from '../copies/originals.js';
import type { Engine } from '../../transfer/index.js';
import { record } from '../manifest/digests.js';
import { Layout } from '../manifest/layout.js';
import { Manifest, RECORD_BYTES } from '../manifest/manifest.js';
import { framingOf, planFiles, type LooseTensor } from '../tensors/files.js';
import { WholeIndex, type PartManifest, type PartTensor } from './part-manifest.js';

const refusal = (message: string, hint?: string): FarlaneError =>
  new FarlaneError('INVALID_ARGUMENT', message, { hint });

const overlap = (what: string, one: number, other: number): FarlaneError =>
  refusal(`parts ${one} and ${other} overlap: both have ${what}`, 'What all ranks have, only one of them publishes.');

const typeOf = ({ dtype, shape, partIndex }: PartTensor): string =>
  `${dtype} of shape [${shape.join(', ')}] in part ${partIndex}`;

/** The tensor that these make. They must cover it exactly once. */
export function joinSlices(copies: readonly PartTensor[]): LooseTensor {
  const first = copies[0]!;
  const { name, dtype, shape, byteLength } = first;
  const unlike = copies.find((copy) => copy.dtype !== dtype || copy.shape.join() !== shape.join());
  if (unlike) throw refusal(`the tensor ${quote(name)} is ${typeOf(first)}, and ${typeOf(unlike)}`);
  // A rank may be left with nothing of a small tensor.
  const filled = copies.filter(({ slice }) => byteLength > 0 && (!slice || slice.start < slice.end));
  if (byteLength === 0 || (filled.length === 1 && !filled[0]!.slice)) return { name, dtype, shape, byteLength };
  const dim = (filled[0] ?? first).slice?.dim;
  const across = filled.slice(1).find(({ slice }) => dim === undefined || slice?.dim !== dim);
  if (across) throw overlap(`the tensor ${quote(name)}, or some of it`, filled[0]!.partIndex, across.partIndex);
  const ordered = filled.sort((one, other) => one.slice!.start - other.slice!.start);
  const describe = (start: number, end: number): string =>
    `indexes ${start} to ${end} of dimension ${dim} of the tensor ${quote(name)}`;
  for (let index = 0; index <= ordered.length; index++) {
    const [before, next] = [ordered[index - 1], ordered[index]];
    const [end, start] = [before?.slice!.end ?? 0, next?.slice!.start ?? shape[dim!]!];
    if (start > end) throw refusal(`there is a gap: no part has ${describe(end, start)}`);
    if (start < end)
      throw overlap(describe(start, Math.min(end, next!.slice!.end)), before!.partIndex, next!.partIndex);
  }
  const bounds = ordered.slice(1).map(({ slice }) => slice!.start);
  return { name, dtype, shape, byteLength, ...(bounds.length > 0 && { split: [dim!, ...bounds] }) };
}

function joinLayouts(parts: readonly PartManifest[]): { layout: Layout; plannedCount: number } {
  const { shardBytes } = parts[0]!.layout;
  const owners = new Map<string, number>();
  const copies = new Map<string, PartTensor[]>();
  for (const { head, layout, files, tensors } of parts) {
    if (layout.shardBytes !== shardBytes)
      throw refusal(`shardBytes is ${shardBytes} in part 0, and ${layout.shardBytes} in part ${head.index}`);
    for (const { path } of files) {
      if (owners.has(path)) throw overlap(`the file ${quote(path)}`, owners.get(path)!, head.index);
      owners.set(path, head.index);
    }
    for (const tensor of tensors) {
      if (!copies.has(tensor.name)) copies.set(tensor.name, []);
      copies.get(tensor.name)!.push(tensor);
    }
  }
  const planned = planFiles([...copies.values()].map(joinSlices));
  const files = [...parts.flatMap((part) => part.files), ...planned];
  const folders = [...new Set(parts.flatMap(({ layout }) => layout.folders))];
  checkPaths(files, folders);
  return { layout: new Layout(files, folders, shardBytes), plannedCount: planned.length };
}

async function hashFraming(engine: Engine, whole: WholeIndex, plannedCount: number, records: Buffer): Promise<void> {
  const { layout } = whole;
  const firstPlanned = layout.files.length - plannedCount;
  const { parts, allocated } = await regionWith(engine, framingOf(layout.files.slice(firstPlanned)));
  const copy = new MemoryCopy(layout, { files: new Map(parts.map((part, index) => [firstPlanned + index, part])) });
  const places = whole.framingShards.map((shard) => copy.rangeOf(shard));
  await record(places, records).finally(() => allocated?.close());
}

/** The parts come in order. The same ones always give the same version. */
export async function assemble(
  engine: Engine,
  parts: readonly PartManifest[],
): Promise<{ manifest: Manifest; plannedCount: number }> {
  const { layout, plannedCount } = joinLayouts(parts);
  const whole = new WholeIndex(layout, plannedCount);
  const records = Buffer.alloc(layout.shardCount * RECORD_BYTES);
  for (const part of parts) {
    part.shardsIn(whole).forEach((shard, own) => {
      part.records.copy(records, shard * RECORD_BYTES, own * RECORD_BYTES, (own + 1) * RECORD_BYTES);
    });
  }
  await hashFraming(engine, whole, plannedCount, records);
  const { name, step } = parts[0]!.head;
  const publishedAtMs = Math.max(...parts.map(({ head }) => head.publishedAtMs));
  return { manifest: Manifest.create({ name, step, publishedAtMs }, layout, records), plannedCount };
}
