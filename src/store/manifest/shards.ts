import { FarlaneError } from '../../core/index.js';
import { storeLimits } from '../limits.js';
import { boxOf, extentsOf, type Box, type Shaped } from './boxes.js';

export interface TensorEntry extends Shaped {
  readonly name: string;
  /** In its file. */
  readonly offset: number;
  /** For one that was published in slices: their dimension, and the indexes at which all but the first begin. */
  readonly split?: readonly number[];
}

export interface FileEntry {
  /** Relative, with `/` between its parts. */
  path: string;
  byteLength: number;
  isExecutable: boolean;
  /** For a safetensors file, in the order in which they lie. */
  tensors?: readonly TensorEntry[];
  /** For an index of tensors: the name of each one that it decides on, and the path of its file. */
  weightMap?: readonly (readonly [string, string])[];
  /** Why it is no safetensors file or index, though it has the name of one. */
  problem?: string;
}

/** A tensor, or one of the slices in which it was published. Its shards are boxes, and follow one another when packed. */
export interface Piece {
  readonly tensor: number;
  readonly box: Box;
  readonly firstShard: number;
  readonly shardCount: number;
  /** A shard has one index of each dimension before this, `rowCount` of this one, and all of those after it. */
  readonly dim: number;
  readonly rowCount: number;
  readonly rowBytes: number;
}

function boxesOf(tensor: TensorEntry): Box[] {
  if (tensor.byteLength === 0) return [];
  if (!tensor.split) return [boxOf(tensor)];
  const [dim, ...bounds] = tensor.split as [number, ...number[]];
  return [0, ...bounds].map((start, index) => boxOf(tensor, { dim, start, end: bounds[index] ?? tensor.shape[dim]! }));
}

function cutIntoShards(tensor: number, box: Box, firstShard: number, shardBytes: number): Piece {
  const extents = extentsOf(box);
  let [dim, rowBytes] = [extents.length - 1, 1];
  while (dim > 0 && rowBytes * extents[dim]! <= shardBytes) rowBytes *= extents[dim--]!;
  const rowCount = Math.floor(shardBytes / rowBytes);
  const outerCount = extents.slice(0, dim).reduce((total, extent) => total * extent, 1);
  const shardCount = outerCount * Math.ceil(extents[dim]! / rowCount);
  return { tensor, box, firstShard, shardCount, dim, rowCount, rowBytes };
}

export function boxOfShard({ box, firstShard, dim, rowCount }: Piece, shard: number): Box {
  const [starts, ends] = [[...box.starts], [...box.ends]];
  for (let level = dim, index = shard - firstShard; level >= 0; level--) {
    const step = level === dim ? rowCount : 1;
    const count = Math.ceil((box.ends[level]! - box.starts[level]!) / step);
    starts[level]! += (index % count) * step;
    ends[level] = Math.min(ends[level]!, starts[level]! + step);
    index = Math.floor(index / count);
  }
  return { starts, ends };
}

/**
 * How files are cut into shards, which are numbered through all files. No shard spans two files, and each tensor is cut
 * by itself, so its shards are the same wherever it lies.
 */
export class ShardTable {
  readonly count: number;
  /** Numbered through all files. */
  readonly tensors: (TensorEntry & { readonly file: number })[] = [];
  readonly piecesByTensor: Piece[][] = [];
  /** One more than there are files. */
  readonly firstShards: Uint32Array;
  readonly files: Uint32Array;
  /** Within their files. They do not hold for a tensor that is split. */
  readonly offsets: Float64Array;
  readonly lengths: Uint32Array;
  readonly #pieces: Piece[] = [];
  /** One more than the index of each shard's piece, and 0 for those outside tensors. */
  readonly #pieceNumbers: Uint32Array;

  constructor(files: readonly FileEntry[], shardBytes: number) {
    this.firstShards = new Uint32Array(files.length + 1);
    /** The first shard, the offset and the end of each stretch outside tensors. */
    const plain: [number, number, number][] = [];
    let count = 0;
    const addPlain = (offset: number, end: number): void => {
      if (end > offset) plain.push([count, offset, end]);
      count += Math.ceil((end - offset) / shardBytes);
    };
    files.forEach(({ byteLength, tensors = [] }, file) => {
      let end = 0;
      for (const tensor of tensors) {
        addPlain(end, tensor.offset);
        end = tensor.offset + tensor.byteLength;
        const pieces = boxesOf(tensor).map((box) => {
          const piece = cutIntoShards(this.tensors.length, box, count, shardBytes);
          count += piece.shardCount;
          this.#pieces.push(piece);
          return piece;
        });
        this.piecesByTensor.push(pieces);
        this.tensors.push({ ...tensor, file });
      }
      addPlain(end, byteLength);
      this.firstShards[file + 1] = count;
    });
    if (count > storeLimits.shards) {
      const message = `it makes ${count} shards of up to ${shardBytes} bytes; the limit is ${storeLimits.shards}`;
      throw new FarlaneError('LIMIT_EXCEEDED', message);
    }
    this.count = count;
    this.files = new Uint32Array(count);
    this.offsets = new Float64Array(count);
    this.lengths = new Uint32Array(count);
    this.#pieceNumbers = new Uint32Array(count);
    files.forEach((_, file) => this.files.fill(file, this.firstShards[file], this.firstShards[file + 1]));
    for (const [shard, offset, end] of plain) this.#fill(shard, offset, end, shardBytes);
    this.#pieces.forEach((piece, index) => this.#fillPiece(piece, index));
  }

  pieceOf(shard: number): Piece | undefined {
    const number = this.#pieceNumbers[shard]!;
    return number === 0 ? undefined : this.#pieces[number - 1];
  }

  #fillPiece({ tensor, box, firstShard, shardCount, dim, rowCount, rowBytes }: Piece, index: number): void {
    const stretchBytes = (box.ends[dim]! - box.starts[dim]!) * rowBytes;
    const end = firstShard + shardCount;
    this.#pieceNumbers.fill(index + 1, firstShard, end);
    for (let shard = firstShard, { offset } = this.tensors[tensor]!; shard < end; offset += stretchBytes)
      shard = this.#fill(shard, offset, offset + stretchBytes, rowCount * rowBytes);
  }

  /** Returns the next shard. */
  #fill(shard: number, offset: number, end: number, stepBytes: number): number {
    for (; offset < end; offset += stepBytes, shard++) {
      this.offsets[shard] = offset;
      this.lengths[shard] = Math.min(stepBytes, end - offset);
    }
    return shard;
  }
}
