import { setImmediate } from 'node:timers/promises';
import { FarlaneError, quote, type Deadline } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { shapeOfSlice } from '../manifest/boxes.js';
import type { Layout } from '../manifest/layout.js';
import type { FileEntry } from '../manifest/shards.js';
import type { PublishSettings } from '../options.js';
import { joinSlices } from '../parts/assemble.js';
import { LOOSE_PATH } from '../parts/part-manifest.js';
import type { GivenContents, GivenTensor } from '../tensors/arguments.js';
import { bytesOfPart, describeContents } from '../tensors/contents.js';
import { framingOf, planFiles } from '../tensors/files.js';
import type { Part } from '../types.js';
import { arrange, locate, regionWith, type Arrangement } from './buffers.js';
import { MemoryCopy, type Contents, type TensorPart } from './memory-copy.js';
import { checkPaths, layOut, type Original } from './originals.js';

const COPIED_PER_TURN_BYTES = 8 * 2 ** 20;

/** Bytes that lie in no region are copied into one. */
async function bringIntoRegions(
  engine: Engine,
  items: readonly (readonly [name: string, bytes: Region | Uint8Array])[],
  deadline: Deadline,
): Promise<Arrangement> {
  const located = items.map(([name, item]) => locate(engine, name, item));
  const sizes = items.map(([, { byteLength }]) => ({ byteLength }));
  const { parts, allocated } = await arrange(engine, sizes, located);
  try {
    let turnBytes = 0;
    for (const [index, [name, item]] of items.entries()) {
      const { region, offset, byteLength } = parts[index]!;
      for (let done = 0; !located[index] && done < byteLength; done += COPIED_PER_TURN_BYTES) {
        if (turnBytes >= COPIED_PER_TURN_BYTES) turnBytes = await deadline.race(setImmediate(0));
        if (item.byteLength !== byteLength)
          throw new FarlaneError('INVALID_ARGUMENT', `${quote(name)} has been detached`);
        const chunk = (item as Uint8Array).subarray(done, done + COPIED_PER_TURN_BYTES);
        region.view(offset + done, chunk.length).set(chunk);
        turnBytes += chunk.length;
      }
    }
  } catch (error) {
    await allocated?.close();
    throw error;
  }
  return { parts, allocated };
}

/** A part has no header for its tensors. It lists each as if its slice were all of it, which gives the same shards. */
function looseFileOf(tensors: readonly GivenTensor[]): FileEntry {
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape, slice, data: { byteLength } }) => {
    return { name, dtype, shape: shapeOfSlice(shape, slice), offset: (end += byteLength) - byteLength, byteLength };
  });
  return { path: LOOSE_PATH, byteLength: end, isExecutable: false, tensors: entries };
}

interface Memory {
  buffers: ReadonlyMap<string, Part>;
  tensors: ReadonlyMap<string, TensorPart>;
  allocated: Region | undefined;
}

/** `framing` is that of the layout's last files, whose tensors are ours by their names. */
function contentsOf(
  layout: Layout,
  { buffers, tensors }: Memory,
  framing: readonly Part[],
  firstLoose: number,
): Contents {
  const files = new Map<number, Part>();
  layout.files.forEach(({ path }, file) => {
    const part = file < firstLoose ? buffers.get(path) : framing[file - firstLoose];
    if (part) files.set(file, part);
  });
  const own = new Map<number, TensorPart>();
  layout.tensors.forEach(({ name, file }, tensor) => {
    if (file >= firstLoose && tensors.has(name)) own.set(tensor, tensors.get(name)!);
  });
  return { files, tensors: own };
}

/** Makes the headers and the index of the layout's last files, and gives a copy that has them too. */
async function copyWithFraming(
  engine: Engine,
  layout: Layout,
  plannedCount: number,
  memory: Memory,
  owned?: Region,
): Promise<MemoryCopy> {
  const firstLoose = layout.files.length - plannedCount;
  const { parts, allocated } = await regionWith(engine, framingOf(layout.files.slice(firstLoose)));
  const contents = contentsOf(layout, memory, parts, firstLoose);
  return new MemoryCopy(layout, { ...contents, allocated: [memory.allocated, allocated], owned: [owned, allocated] });
}

export async function openMemory(
  engine: Engine,
  { buffers, tensors }: GivenContents,
  settings: PublishSettings,
  deadline: Deadline,
): Promise<Original> {
  const isPart = settings.part !== undefined;
  const files = [...buffers].map(([path, { byteLength }]): FileEntry => ({ path, byteLength, isExecutable: false }));
  const planned = isPart ? [] : planFiles(tensors.map((tensor) => joinSlices([{ ...tensor, partIndex: 0 }])));
  checkPaths([...files, ...planned], []);
  const items = [...buffers, ...tensors.map(({ name, data }) => [name, data] as const)];
  const { parts, allocated } = await bringIntoRegions(engine, items, deadline);
  try {
    await describeContents(files, (file) => bytesOfPart(parts[file]!), isPart, deadline);
    const memory: Memory = {
      buffers: new Map(files.map(({ path }, file) => [path, parts[file]!])),
      tensors: new Map(tensors.map(({ name, slice }, index) => [name, { part: parts[files.length + index]!, slice }])),
      allocated,
    };
    const copyFor: Original['copyFor'] = (layout, plannedCount) =>
      copyWithFraming(engine, layout, plannedCount, memory);
    if (!isPart) {
      const layout = layOut([...files, ...planned], [], settings);
      return { layout, copy: await copyWithFraming(engine, layout, planned.length, memory, allocated), copyFor };
    }
    const layout = layOut([...files, looseFileOf(tensors)], [], settings);
    const unsliced = new Map([...memory.tensors].map(([name, { part }]) => [name, { part }]));
    const contents = contentsOf(layout, { ...memory, tensors: unsliced }, [], files.length);
    return { layout, copy: new MemoryCopy(layout, { ...contents, owned: [allocated] }), copyFor };
  } catch (error) {
    await allocated?.close();
    throw error;
  }
}
