import { protocolError } from '../../core/index.js';
import { limits } from '../limits.js';

/**
 * Where values lie in one or more memories, with no object for each piece. A value is its size, the number of its
 * pieces, and for each piece the number of a memory, an offset and a length. Requests and replies carry just that.
 */
export class Layout<Numbers extends ArrayLike<number> = ArrayLike<number>> {
  constructor(
    readonly numbers: Numbers,
    /** Of each value, in `numbers`. */
    readonly starts: number[] = [],
  ) {}

  sizeOf(index: number): number {
    return this.numbers[this.starts[index]!]!;
  }

  firstPieceOf(index: number): number {
    return this.starts[index]! + 2;
  }

  endOf(index: number): number {
    return this.firstPieceOf(index) + 3 * this.numbers[this.starts[index]! + 1]!;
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
      const [memory, length] = [numbers[piece]!, numbers[piece + 2]!];
      isSound = memory >>> 0 === memory && memory < memoryCount && length >>> 0 === length && length > 0;
      total += length;
    }
    if (!isSound || total !== (hasPieces ? size : 0)) throw protocolError('a malformed value of the cache');
    return end;
  }
}

/**
 * Adds what `readRanges` takes to read a value of `remote` into one of `local`, which is at least as large. One of the
 * two has a single memory, so `ranges` has a list for each memory of the other.
 */
export function addRanges(
  ranges: Map<number, number[]>,
  local: Layout,
  localIndex: number,
  remote: Layout,
  remoteIndex: number,
): void {
  const [near, far] = [local.numbers, remote.numbers];
  let nearPiece = local.firstPieceOf(localIndex);
  let farPiece = remote.firstPieceOf(remoteIndex);
  let [nearDone, farDone, listed] = [0, 0, -1];
  let list: number[] | undefined;
  for (const end = remote.endOf(remoteIndex); farPiece < end;) {
    const memory = near[nearPiece]! + far[farPiece]!;
    if (memory !== listed) {
      list = ranges.get((listed = memory));
      if (!list) ranges.set(memory, (list = []));
    }
    const length = Math.min(near[nearPiece + 2]! - nearDone, far[farPiece + 2]! - farDone);
    list!.push(near[nearPiece + 1]! + nearDone, far[farPiece + 1]! + farDone, length);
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
