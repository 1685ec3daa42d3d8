import { quote } from '../../core/index.js';
import { BATCH_BYTES, BATCH_FILES, BATCH_SHARDS, storeLimits } from '../limits.js';
import type { Slice } from '../types.js';
import { boxOf, bytesIn, overlapOf, rangeIn, type Box, type Range } from './boxes.js';
import { boxOfShard, ShardTable, type FileEntry, type Piece } from './shards.js';

export const totalOf = (items: readonly { byteLength: number }[]): number =>
  items.reduce((total, { byteLength }) => total + byteLength, 0);

/** At least 256 shards, so that a small change costs little and many peers can relay at once. */
export function defaultShardBytes(byteLength: number): number {
  let shardBytes = 4096;
  while (shardBytes < 2 ** 20 && shardBytes * 2 * 256 <= byteLength) shardBytes *= 2;
  while (shardBytes < storeLimits.maxShardBytes && byteLength / shardBytes > 2 ** 18) shardBytes *= 2;
  return shardBytes;
}

const numbersFrom = (first: number, count: number): number[] =>
  Array.from({ length: count }, (_, index) => first + index);

export const shardsOfPiece = ({ firstShard, shardCount }: Piece): number[] => numbersFrom(firstShard, shardCount);

/**
 * The shards of a version, as one node has or wants them. Of a tensor of which that node takes a slice, each shard keeps
 * its number and is cut down to what lies in the slice.
 */
export class Layout {
  readonly byteLength: number;
  /** With slices: one more than the length of each shard, once that has been worked out. */
  #lengths: Uint32Array | undefined;

  constructor(
    readonly files: readonly FileEntry[],
    /** Those that are empty; the others follow from the paths. */
    readonly folders: readonly string[],
    readonly shardBytes: number,
    /** By the number of their tensor. */
    readonly slices: ReadonlyMap<number, Slice> = new Map(),
    private readonly table = new ShardTable(files, shardBytes),
  ) {
    this.byteLength = totalOf(files);
  }

  get shardCount(): number {
    return this.table.count;
  }

  get tensors(): ShardTable['tensors'] {
    return this.table.tensors;
  }

  withSlices(slices: ReadonlyMap<number, Slice>): Layout {
    return new Layout(this.files, this.folders, this.shardBytes, slices, this.table);
  }

  fileOf(shard: number): number {
    return this.table.files[shard]!;
  }

  tensorOf(shard: number): number | undefined {
    return this.table.pieceOf(shard)?.tensor;
  }

  /** For a shard of a tensor. */
  boxOf(shard: number): Box {
    const piece = this.table.pieceOf(shard)!;
    const [box, slice] = [boxOfShard(piece, shard), this.slices.get(piece.tensor)];
    return slice ? overlapOf(box, boxOf(this.tensors[piece.tensor]!, slice)) : box;
  }

  /** Within its file. */
  rangeOf(shard: number): Range {
    const tensor = this.tensors[this.tensorOf(shard) ?? this.tensors.length];
    if (tensor && (tensor.split || this.#isSliced(shard)))
      return rangeIn(boxOf(tensor), tensor.offset, this.boxOf(shard));
    return { offset: this.table.offsets[shard]!, length: this.table.lengths[shard]! };
  }

  lengthOf(shard: number): number {
    if (this.slices.size === 0) return this.table.lengths[shard]!;
    const lengths = (this.#lengths ??= new Uint32Array(this.shardCount));
    lengths[shard] ||= 1 + (this.#isSliced(shard) ? bytesIn(this.boxOf(shard)) : this.table.lengths[shard]!);
    return lengths[shard] - 1;
  }

  /** Then the manifest has no digest of what is left of it. */
  isCut(shard: number): boolean {
    return this.lengthOf(shard) < this.table.lengths[shard]!;
  }

  /** Whether the shard has here all that it has in a layout of the same version with other slices. */
  covers(other: Layout, shard: number): boolean {
    return (
      !this.#isSliced(shard) || bytesIn(overlapOf(this.boxOf(shard), other.boxOf(shard))) === other.lengthOf(shard)
    );
  }

  bytesOf(shards: readonly number[]): number {
    return shards.reduce((total, shard) => total + this.lengthOf(shard), 0);
  }

  allShards(): number[] {
    return numbersFrom(0, this.shardCount);
  }

  shardsOf(file: number): number[] {
    const { firstShards } = this.table;
    return numbersFrom(firstShards[file]!, firstShards[file + 1]! - firstShards[file]!);
  }

  piecesOf(tensor: number): readonly Piece[] {
    return this.table.piecesByTensor[tensor]!;
  }

  /** Those that its slice touches. */
  shardsOfTensor(tensor: number): number[] {
    return this.piecesOf(tensor)
      .flatMap(shardsOfPiece)
      .filter((shard) => this.lengthOf(shard) > 0);
  }

  /** As many from the start as fit into one batch, and at least one. */
  firstBatch(shards: readonly number[], limitBytes = BATCH_BYTES, start = 0): number[] {
    let end = start;
    for (let bytes = 0, fileCount = 0; end < shards.length && end - start < BATCH_SHARDS; end++) {
      bytes += this.lengthOf(shards[end]!);
      if (end === start || this.fileOf(shards[end]!) !== this.fileOf(shards[end - 1]!)) fileCount++;
      if ((bytes > limitBytes || fileCount > BATCH_FILES) && end > start) break;
    }
    return shards.slice(start, end);
  }

  /** Its file, or its tensor. */
  nameOf(shard: number): string {
    const [path, tensor] = [quote(this.files[this.fileOf(shard)]!.path), this.tensorOf(shard)];
    return tensor === undefined ? path : `the tensor ${quote(this.tensors[tensor]!.name)} in ${path}`;
  }

  describe(shard: number): string {
    if (this.tensorOf(shard) !== undefined) return `a part of ${this.nameOf(shard)}`;
    const { offset, length } = this.rangeOf(shard);
    return `bytes ${offset} to ${offset + length} of ${this.nameOf(shard)}`;
  }

  #isSliced(shard: number): boolean {
    return this.slices.size > 0 && this.slices.has(this.tensorOf(shard)!);
  }
}
