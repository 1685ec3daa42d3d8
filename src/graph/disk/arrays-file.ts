// A flat partition in a file: its arrays as they lie in memory, and then their description in JSON.
import { statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { FarlaneError, finishAll, ignore, quote, ROOM_HINT, type Deadline } from '../../core/index.js';
import type { Adjacency, Partition } from '../storage/partition.js';
import { encodeStatistics, sumStatistics } from '../storage/statistics-encoding.js';
import { checksumOf, damaged, DiskFile, slicesOf } from './disk-file.js';

/** A sync of the log may have to wait for all that is unsynced on its disk, so that is kept small. */
const UNSYNCED_BYTES = 32 * 2 ** 20;

/** What tells this file from every other, and from itself with damage. */
export interface ArraysSeal {
  readonly byteLength: number;
  readonly descriptionBytes: number;
  /** Of the description, which has those of the arrays. */
  readonly checksum: number;
}

interface Description extends Pick<Partition, 'node' | 'nodeCount' | 'loadCount' | 'generation' | 'typeId'> {
  arrays: [name: string, byteLength: number, checksum: number][];
}

function namedArrays({ dictionary, meanings, sides, graphIndex, statistics }: Partition): [string, ArrayBufferView][] {
  const groups = { terms: dictionary, meanings, out: sides[0], in: sides[1], graphIndex };
  const named = Object.entries(groups).flatMap(([group, arrays]) =>
    Object.entries(arrays).map(([name, array]): [string, ArrayBufferView] => [
      `${group}.${name}`,
      array as ArrayBufferView,
    ]),
  );
  return [...named, ['statistics', encodeStatistics(statistics)]];
}

function partitionOf(
  { node, nodeCount, loadCount, generation, typeId }: Description,
  buffers: Map<string, SharedArrayBuffer>,
): Partition {
  const bytes = (name: string): Uint8Array => new Uint8Array(buffers.get(name)!);
  const words = (name: string): Uint32Array => new Uint32Array(buffers.get(name)!);
  const doubles = (name: string): Float64Array => new Float64Array(buffers.get(name)!);
  const side = (name: string): Adjacency => ({
    starts: words(`${name}.starts`),
    records: words(`${name}.records`),
    predicates: words(`${name}.predicates`),
    vertexStarts: words(`${name}.vertexStarts`),
    vertices: words(`${name}.vertices`),
  });
  return {
    node,
    nodeCount,
    loadCount,
    generation,
    typeId,
    statistics: sumStatistics([doubles('statistics')]),
    dictionary: { text: bytes('terms.text'), starts: words('terms.starts'), slots: words('terms.slots') },
    meanings: { kinds: bytes('meanings.kinds'), numbers: doubles('meanings.numbers') },
    sides: [side('out'), side('in')],
    graphIndex: {
      graphs: words('graphIndex.graphs'),
      quadCounts: words('graphIndex.quadCounts'),
      subjectStarts: words('graphIndex.subjectStarts'),
      subjects: words('graphIndex.subjects'),
    },
  };
}

/** A write that is bound to fail would first take the room that the log needs. */
async function checkRoom(path: string, neededBytes: number): Promise<void> {
  const disk = await statfs(dirname(path)).catch(ignore);
  // Some file systems tell no size.
  if (!disk?.blocks || disk.bfree * disk.bsize >= neededBytes) return;
  const message = `cannot write ${quote(path)}: the disk is full, with ${disk.bfree * disk.bsize} bytes free of the ${neededBytes} that it needs`;
  throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: ROOM_HINT });
}

export async function writeArraysFile(path: string, flat: Partition, deadline: Deadline): Promise<ArraysSeal> {
  const { node, nodeCount, loadCount, generation, typeId } = flat;
  const description: Description = { node, nodeCount, loadCount, generation, typeId, arrays: [] };
  const arrays = namedArrays(flat);
  await checkRoom(
    path,
    arrays.reduce((total, [, { byteLength }]) => total + byteLength, 0),
  );
  const file = await DiskFile.create(path);
  try {
    let [position, syncedBytes] = [0, 0];
    for (const [name, array] of arrays) {
      let checksum = 0;
      for (const slice of slicesOf(array)) {
        deadline.throwIfExpired();
        checksum = checksumOf(slice, checksum);
        await file.write(slice, position);
        position += slice.length;
        if (position - syncedBytes < UNSYNCED_BYTES) continue;
        await file.sync();
        syncedBytes = position;
      }
      description.arrays.push([name, array.byteLength, checksum]);
    }
    const text = Buffer.from(JSON.stringify(description));
    await file.write(text, position);
    await file.sync();
    return { byteLength: position + text.length, descriptionBytes: text.length, checksum: checksumOf(text) };
  } finally {
    await file.close();
  }
}

async function readDescription(file: DiskFile, seal: ArraysSeal): Promise<Description> {
  const size = await file.size();
  if (size !== seal.byteLength) {
    throw damaged(file.path, `has ${size} bytes, and ${seal.byteLength} were written: it is damaged, or another file`);
  }
  const text = Buffer.alloc(seal.descriptionBytes);
  await file.read(text, size - text.length);
  if (checksumOf(text) === seal.checksum) return JSON.parse(text.toString()) as Description;
  throw damaged(file.path, 'is damaged, or another file: its description fails its checksum');
}

export async function readArraysFile(path: string, seal: ArraysSeal, deadline: Deadline): Promise<Partition> {
  const file = await DiskFile.open(path, 'r');
  try {
    const description = await readDescription(file, seal);
    let end = 0;
    // Most of the time goes to touching new pages, which Node's threads do side by side.
    const reads = description.arrays.map(async ([name, byteLength, expected]) => {
      const buffer = new SharedArrayBuffer(byteLength);
      let [position, checksum] = [end, 0];
      end += byteLength;
      for (const slice of slicesOf({ buffer, byteOffset: 0, byteLength })) {
        await file.read(slice, position, deadline);
        checksum = checksumOf(slice, checksum);
        position += slice.length;
      }
      if (checksum !== expected) throw damaged(path, `is damaged: its array ${name} fails its checksum`);
      return [name, buffer] as const;
    });
    return partitionOf(description, new Map(await finishAll(reads)));
  } finally {
    await file.close();
  }
}
