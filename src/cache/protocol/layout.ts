import { protocolError } from '../../core/index.js';
import { limits } from '../limits.js';
import { Numbers } from './numbers.js';

/**
 * Where values lie in one or more memories, with no object for each piece. A value is its size, the number of its
 * pieces, and for each piece the number of a memory, an offset and a length. Requests and replies carry just that.
 */
export class Layout {
  /** Of each value, in `numbers`. */
  readonly starts: number[] = [];

  constructor(public numbers: Float64Array) {}

  sizeOf(index: number): number {
    return this.numbers[this.starts[index]!]!;
  }

  pieceCountOf(index: number): number {
    return this.numbers[this.starts[index]! + 1]! | 0;
  }

  firstPieceOf(index: number): number {
    return this.starts[index]! + 2;
  }

  endOf(index: number): number {
    return this.firstPieceOf(index) + 3 * this.pieceCountOf(index);
  }

  /** Appends those values, with other numbers for their memories. */
  copyTo(to: Numbers, indexes: readonly number[], numberOf: (memory: number) => number): void {
    const { numbers } = this;
    let memory = -1;
    let newNumber = 0;
    for (const index of indexes) {
      to.addPair(this.sizeOf(index), this.pieceCountOf(index));
      for (let piece = this.firstPieceOf(index), end = this.endOf(index); piece < end; piece += 3) {
        if (numbers[piece] !== memory) newNumber = numberOf((memory = numbers[piece]!));
        to.addTriple(newNumber, numbers[piece + 1]!, numbers[piece + 2]!);
      }
    }
  }

  /** Takes a peer's value that begins at `at` as the next one, and gives its end. One without pieces has only a size. */
  accept(at: number, memoryCount: number, hasPieces: boolean): number {
    const { numbers } = this;
    const index = this.starts.push(at) - 1;
    const size = this.sizeOf(index);
    const end = this.endOf(index);
    let isSound = size >>> 0 === size && size <= limits.valueBytes && end >= at + 2 && end <= numbers.length;
    let total = 0;
    for (let piece = at + 2; isSound && piece < end; piece += 3) {
      const memory = numbers[piece]!;
      const length = numbers[piece + 2]!;
      isSound = memory >>> 0 === memory && memory < memoryCount && length >>> 0 === length && length > 0;
      total += length;
    }
    if (!isSound || total !== (hasPieces ? size : 0)) throw protocolError('a malformed value of the cache');
    return end;
  }
}

/**
 * What `readRanges` takes to read values of `remote` into those of `local`, which are at least as large. One of the two
 * has a single memory, and there is a list for each memory of the other.
 */
export function rangesOf(
  local: Layout,
  localIndexes: readonly number[],
  remote: Layout,
  remoteIndexes: readonly number[],
): Map<number, Numbers> {
  const lists = new Map<number, Numbers>();
  const near = local.numbers;
  const far = remote.numbers;
  let mostNumbers = 0;
  for (let at = 0; at < localIndexes.length; at++) {
    mostNumbers += 3 * Math.max(0, local.pieceCountOf(localIndexes[at]!) + remote.pieceCountOf(remoteIndexes[at]!) - 1);
  }
  let listed = -1;
  let list: Numbers | undefined;
  for (let at = 0; at < localIndexes.length; at++) {
    let nearPiece = local.firstPieceOf(localIndexes[at]!);
    let farPiece = remote.firstPieceOf(remoteIndexes[at]!);
    let nearDone = 0;
    let farDone = 0;
    for (const end = remote.endOf(remoteIndexes[at]!); farPiece < end;) {
      const memory = near[nearPiece]! + far[farPiece]!;
      if (memory !== listed) {
        list = lists.get((listed = memory));
        // Most batches lie in one memory, which then gets all ranges.
        if (!list) lists.set(memory, (list = new Numbers(lists.size === 0 ? mostNumbers : 3)));
      }
      const length = Math.min(near[nearPiece + 2]! - nearDone, far[farPiece + 2]! - farDone);
      list!.addTriple(near[nearPiece + 1]! + nearDone, far[farPiece + 1]! + farDone, length);
      if ((nearDone += length) === near[nearPiece + 2]) {
        nearPiece += 3;
        nearDone = 0;
      }
      if ((farDone += length) === far[farPiece + 2]) {
        farPiece += 3;
        farDone = 0;
      }
    }
  }
  return lists;
}
