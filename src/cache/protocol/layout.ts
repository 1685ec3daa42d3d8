import { finishAll, protocolError } from '../../core/index.js';
import { limits, MAX_PACKET_NUMBERS } from '../limits.js';
import { Numbers } from './numbers.js';

const SHIFTED = -1;

const malformed = (): Error => protocolError('a malformed value of the cache');

/**
 * Where values lie in one or more memories, with no object for each piece. A value is its size, the number of its
 * pieces, and for each piece the number of a memory, an offset and a length. Requests and replies carry just that.
 */
export class Layout {
  /** Of each value, in `numbers`. */
  readonly starts: number[];

  constructor(
    public numbers: Float64Array,
    count = 0,
  ) {
    this.starts = new Array<number>(count);
  }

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

  /**
   * Appends those values, with other numbers for their memories. One whose pieces are those of the one before, all moved
   * by the same distance, as pages are, has `SHIFTED` for its count and then only that distance.
   */
  copyTo(to: Numbers, indexes: readonly number[], numberOf: (memory: number) => number): void {
    const { numbers } = this;
    let memory = -1;
    let newNumber = 0;
    let before: number | undefined;
    for (const index of indexes) {
      const distance = before === undefined ? undefined : this.#distanceBetween(before, index);
      before = index;
      if (distance !== undefined) {
        to.addTriple(this.sizeOf(index), SHIFTED, distance);
        continue;
      }
      to.addPair(this.sizeOf(index), this.pieceCountOf(index));
      for (let piece = this.firstPieceOf(index), end = this.endOf(index); piece < end; piece += 3) {
        if (numbers[piece] !== memory) newNumber = numberOf((memory = numbers[piece]!));
        to.addTriple(newNumber, numbers[piece + 1]!, numbers[piece + 2]!);
      }
    }
  }

  /** Checks a peer's value that begins at `at`, and gives its end. One without pieces has only a size. */
  accept(index: number, at: number, memoryCount: number, hasPieces: boolean): number {
    const { numbers } = this;
    this.starts[index] = at;
    const size = numbers[at]!;
    const end = at + 2 + 3 * (numbers[at + 1]! | 0);
    let isSound = size >>> 0 === size && size <= limits.valueBytes && end >= at + 2 && end <= numbers.length;
    let total = 0;
    for (let piece = at + 2; isSound && piece < end; piece += 3) {
      const memory = numbers[piece]!;
      const length = numbers[piece + 2]!;
      isSound = memory >>> 0 === memory && memory < memoryCount && length >>> 0 === length && length > 0;
      total += length;
    }
    if (!isSound || total !== (hasPieces ? size : 0)) throw malformed();
    return end;
  }

  #distanceBetween(first: number, second: number): number | undefined {
    const { numbers } = this;
    if (this.pieceCountOf(first) < 2 || this.pieceCountOf(first) !== this.pieceCountOf(second)) return undefined;
    let from = this.firstPieceOf(first);
    let to = this.firstPieceOf(second);
    const distance = numbers[to + 1]! - numbers[from + 1]!;
    for (const end = this.endOf(second); to < end; from += 3, to += 3) {
      const isAlike = numbers[to] === numbers[from] && numbers[to + 2] === numbers[from + 2];
      if (!isAlike || numbers[to + 1]! - numbers[from + 1]! !== distance) return undefined;
    }
    return distance;
  }
}

/** Takes the values that a peer's `copyTo` has written, from `at` on. The layout lies in `room`. */
export function acceptCopied(
  copied: Float64Array,
  at: number,
  count: number,
  memoryCount: number,
  room: Numbers,
): Layout {
  const layout = new Layout(room.items, count);
  for (let index = 0; index < count; index++) {
    const start = room.length;
    const before = copied[at + 1] === SHIFTED ? layout.starts[index - 1] : undefined;
    const length = before === undefined ? 2 + 3 * copied[at + 1]! : start - before;
    const isCutShort = at + (before === undefined ? length : 3) > copied.length;
    if (!Number.isInteger(length) || length < 2 || isCutShort || start + length > MAX_PACKET_NUMBERS) throw malformed();
    const items = (layout.numbers = room.reserve(length));
    if (before === undefined) {
      for (let number = 0; number < length; number++) items[start + number] = copied[at++]!;
    } else {
      items.copyWithin(start, before, start);
      for (let offset = start + 3; offset < start + length; offset += 3) items[offset]! += copied[at + 2]!;
      at += 3;
    }
    room.length += length;
    if (layout.accept(index, start, memoryCount, true) !== room.length) throw malformed();
  }
  return layout;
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

/** Has `read` carry out each list that `rangesOf` gave, all at once, and then frees the lists. */
export async function readEach(
  lists: Map<number, Numbers>,
  read: (memory: number, ranges: Float64Array) => Promise<void>,
): Promise<void> {
  const reads: Promise<void>[] = [];
  lists.forEach((list, memory) => reads.push(read(memory, list.all)));
  await (reads.length === 1 ? reads[0] : finishAll(reads));
  lists.forEach((list) => list[Symbol.dispose]());
}
