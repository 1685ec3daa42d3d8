import * as v from 'valibot';
import { decodeJson, listUpTo, protocolError, whole } from '../../core/index.js';
import { storeLimits } from '../limits.js';
import { boxOf, bytesOfShape, problemWithSlice, shapeOfSlice } from '../manifest/boxes.js';
import { encodeFiles, filesSchema, shapeSchema } from '../manifest/entries.js';
import { Layout, shardsOfPiece } from '../manifest/layout.js';
import { checkpointName, RECORD_BYTES, timeMs, versionOf } from '../manifest/manifest.js';
import type { FileEntry } from '../manifest/shards.js';
import type { LooseTensor } from '../tensors/files.js';
import type { Checkpoint, Slice } from '../types.js';

/** The file in which a part lists the tensors that are in no file yet. No real one has this path. */
export const LOOSE_PATH = '';

const headSchema = v.object({
  name: checkpointName,
  step: whole(),
  index: whole(),
  count: whole(storeLimits.parts),
  publishedAtMs: timeMs,
  /** For each loose tensor, the shape of the whole and the slice that the part has. */
  wholes: listUpTo(
    storeLimits.tensors,
    v.object({ shape: shapeSchema, slice: v.optional(v.object({ dim: whole(), start: whole(), end: whole() })) }),
  ),
});
const indexSchema = v.object({
  ...headSchema.entries,
  shardBytes: v.pipe(whole(storeLimits.maxShardBytes), v.minValue(storeLimits.minShardBytes)),
  files: filesSchema,
  folders: listUpTo(storeLimits.entries, v.string()),
});

export type PartHead = v.InferOutput<typeof headSchema>;

/** What one part has of a tensor. Its shape and its length are those of the whole. */
export interface PartTensor extends LooseTensor {
  slice?: Slice | undefined;
  partIndex: number;
}

/** What one part of a version holds, with its hashes. It is never stored: the version's manifest is made from all parts. */
export class PartManifest {
  readonly id: string;
  readonly files: FileEntry[];
  readonly tensors: PartTensor[];
  readonly records: Buffer;

  private constructor(
    readonly bytes: Buffer,
    readonly head: PartHead,
    readonly layout: Layout,
  ) {
    this.id = versionOf(bytes);
    this.files = layout.files.filter(({ path }) => path !== LOOSE_PATH);
    this.records = bytes.subarray(bytes.indexOf('\n') + 1);
    const loose = layout.files[this.files.length]?.tensors ?? [];
    this.tensors = loose.map(({ name, dtype, shape: ownShape }, index) => {
      const { shape, slice } = head.wholes[index] ?? { shape: [NaN] };
      const tensor = { name, dtype, shape, byteLength: bytesOfShape(dtype, shape)!, slice, partIndex: head.index };
      const isSound = Number.isSafeInteger(tensor.byteLength) && !(slice && problemWithSlice(tensor, slice));
      if (isSound && shapeOfSlice(shape, slice).join() === ownShape.join()) return tensor;
      throw protocolError('a part whose slices do not fit their tensors');
    });
    if (this.records.length !== layout.shardCount * RECORD_BYTES) throw protocolError('a part with too few hashes');
  }

  static create(head: PartHead, layout: Layout, records: Buffer): PartManifest {
    const { shardBytes, folders } = layout;
    const index = JSON.stringify({ ...head, shardBytes, files: encodeFiles(layout.files), folders });
    return new PartManifest(Buffer.concat([Buffer.from(`${index}\n`), records]), head, layout);
  }

  static decode(bytes: Buffer): PartManifest {
    const { files, folders, shardBytes, ...head } = decodeJson(
      indexSchema,
      bytes.subarray(0, bytes.indexOf('\n')),
      'part',
    );
    return new PartManifest(bytes, head, new Layout(files, folders, shardBytes));
  }

  /** It describes the part alone. */
  get checkpoint(): Checkpoint {
    const { name, step, publishedAtMs } = this.head;
    return {
      name,
      version: this.id,
      step,
      publishedAtMs,
      byteLength: this.layout.byteLength,
      fileCount: this.files.length,
    };
  }

  /** The number that each of its shards has in the whole. */
  shardsIn(whole: WholeIndex): number[] {
    const { layout } = whole;
    const ofFiles = this.files.flatMap(({ path }) => layout.shardsOf(whole.files.get(path)!));
    const ofTensors = this.tensors.flatMap((tensor) => {
      const { starts, ends } = boxOf(tensor, tensor.slice);
      const isOurs = (bound: number, dim: number, own: readonly number[]): boolean => bound === own[dim];
      const piece = layout
        .piecesOf(whole.tensors.get(tensor.name)!)
        ?.find(({ box }) =>
          box.starts.every((at, dim) => isOurs(at, dim, starts) && isOurs(box.ends[dim]!, dim, ends)),
        );
      return piece ? shardsOfPiece(piece) : [];
    });
    if (ofFiles.length + ofTensors.length !== this.layout.shardCount) throw protocolError('a version without our part');
    return [...ofFiles, ...ofTensors];
  }
}

/** Finds the files and the loose tensors of parts in their whole. */
export class WholeIndex {
  readonly files: ReadonlyMap<string, number>;
  readonly tensors = new Map<string, number>();
  /** The headers and the index of the files that hold the loose tensors, which every part can make. */
  readonly framingShards: number[];

  /** Its last `plannedCount` files hold the loose tensors. */
  constructor(
    readonly layout: Layout,
    plannedCount: number,
  ) {
    const firstPlanned = layout.files.length - plannedCount;
    this.files = new Map(layout.files.map(({ path }, file) => [path, file]));
    layout.tensors.forEach(({ name, file }, tensor) => file >= firstPlanned && this.tensors.set(name, tensor));
    this.framingShards = [...layout.files.keys()]
      .slice(firstPlanned)
      .flatMap((file) => layout.shardsOf(file))
      .filter((shard) => layout.tensorOf(shard) === undefined);
  }
}
