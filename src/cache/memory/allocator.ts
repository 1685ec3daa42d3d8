import { RecordTable } from './record-table.js';

/** A cache line. Each allocation begins on one, and takes whole ones. */
export const UNIT_BYTES = 64;
export const roundUp = (byteLength: number): number => Math.ceil(byteLength / UNIT_BYTES) * UNIT_BYTES;

// The words of an extent. BELOW and ABOVE are its neighbours in memory. PREVIOUS and NEXT link the free extents of one
// size class. In an extent that is in use, PREVIOUS is IN_USE, and NEXT is the next extent of its allocation.
const BELOW = 0;
const ABOVE = 1;
const PREVIOUS = 2;
const NEXT = 3;
const OFFSET = 4;
const LENGTH = 6;
const IN_USE = -1;

/** Four classes for each doubling. */
function classOf(length: number): number {
  const units = length / UNIT_BYTES;
  if (units < 4) return units | 0;
  if (units >= 2 ** 31) return 4 * 30;
  const exponent = 31 - Math.clz32(units);
  return 4 * (exponent - 1) + ((units >>> (exponent - 2)) & 3);
}

/**
 * Hands out parts of a stretch of memory. An allocation may be several extents, so that a large value can take the
 * places of small ones that were not neighbours, and nothing ever has to be moved.
 */
export class Allocator {
  readonly capacity: number;
  freeBytes: number;
  readonly #extents = new RecordTable(8);
  readonly #firstOfClass: Int32Array;
  readonly #bytesOfClass: Float64Array;

  constructor(offset: number, capacity: number) {
    this.capacity = this.freeBytes = roundUp(capacity);
    this.#firstOfClass = new Int32Array(classOf(this.capacity) + 1);
    this.#bytesOfClass = new Float64Array(this.#firstOfClass.length);
    this.#list(this.#create(offset, this.capacity, 0, 0));
  }

  get indexBytes(): number {
    return this.#extents.bytesInUse;
  }

  offsetOf(extent: number): number {
    return this.#extents.getDouble(extent, OFFSET);
  }

  lengthOf(extent: number): number {
    return this.#extents.getDouble(extent, LENGTH);
  }

  /** Of the same allocation, or 0. */
  nextOf(extent: number): number {
    return this.#extents.get(extent, NEXT);
  }

  /** Gives the first extent, or 0 if there is no room in extents of about `leastExtentBytes` or more. */
  allocate(byteLength: number, leastExtentBytes = byteLength): number {
    let left = roundUp(byteLength);
    if (left > this.freeBytes) return 0;
    const whole = this.#findOne(left);
    if (whole !== 0) return this.#take(whole, left);
    if (leastExtentBytes >= byteLength) return 0;

    let usableBytes = 0;
    let sizeClass = this.#firstOfClass.length - 1;
    for (let each = classOf(roundUp(leastExtentBytes)); each <= sizeClass; each++) {
      usableBytes += this.#bytesOfClass[each]!;
    }
    if (usableBytes < left) return 0;
    let first = 0;
    for (let last = 0; left > 0;) {
      while (this.#firstOfClass[sizeClass] === 0) sizeClass--;
      const largest = this.#firstOfClass[sizeClass]!;
      const found = this.lengthOf(largest) > left ? this.#findOne(left) || largest : largest;
      const extent = this.#take(found, Math.min(left, this.lengthOf(found)));
      left -= this.lengthOf(extent);
      if (last === 0) first = extent;
      else this.#extents.set(last, NEXT, extent);
      last = extent;
    }
    return first;
  }

  free(first: number): void {
    const extents = this.#extents;
    for (let next = first; next !== 0;) {
      let extent = next;
      next = this.nextOf(extent);
      this.freeBytes += this.lengthOf(extent);
      const below = extents.get(extent, BELOW);
      const above = extents.get(extent, ABOVE);
      if (this.#isFree(above)) {
        this.#unlist(above);
        this.#join(extent, above);
      }
      if (this.#isFree(below)) {
        this.#unlist(below);
        this.#join(below, extent);
        extent = below;
      }
      this.#list(extent);
    }
  }

  #isFree(extent: number): boolean {
    return extent !== 0 && this.#extents.get(extent, PREVIOUS) !== IN_USE;
  }

  #findOne(length: number): number {
    const firstOfClass = this.#firstOfClass;
    let sizeClass = classOf(length);
    const similar = firstOfClass[sizeClass]!;
    if (similar !== 0 && this.lengthOf(similar) >= length) return similar;
    while (++sizeClass < firstOfClass.length) if (firstOfClass[sizeClass] !== 0) return firstOfClass[sizeClass]!;
    return 0;
  }

  #take(extent: number, length: number): number {
    const extents = this.#extents;
    this.#unlist(extent);
    const restBytes = this.lengthOf(extent) - length;
    if (restBytes > 0) {
      const above = extents.get(extent, ABOVE);
      const rest = this.#create(this.offsetOf(extent) + length, restBytes, extent, above);
      if (above !== 0) extents.set(above, BELOW, rest);
      extents.set(extent, ABOVE, rest);
      extents.setDouble(extent, LENGTH, length);
      this.#list(rest);
    }
    extents.set(extent, PREVIOUS, IN_USE);
    extents.set(extent, NEXT, 0);
    this.freeBytes -= length;
    return extent;
  }

  #create(offset: number, length: number, below: number, above: number): number {
    const extents = this.#extents;
    const extent = extents.add();
    extents.set(extent, BELOW, below);
    extents.set(extent, ABOVE, above);
    extents.setDouble(extent, OFFSET, offset);
    extents.setDouble(extent, LENGTH, length);
    return extent;
  }

  #join(lower: number, upper: number): void {
    const extents = this.#extents;
    const above = extents.get(upper, ABOVE);
    extents.setDouble(lower, LENGTH, this.lengthOf(lower) + this.lengthOf(upper));
    extents.set(lower, ABOVE, above);
    if (above !== 0) extents.set(above, BELOW, lower);
    extents.delete(upper);
  }

  #list(extent: number): void {
    const length = this.lengthOf(extent);
    const sizeClass = classOf(length);
    const next = this.#firstOfClass[sizeClass]!;
    this.#extents.set(extent, PREVIOUS, 0);
    this.#extents.set(extent, NEXT, next);
    if (next !== 0) this.#extents.set(next, PREVIOUS, extent);
    this.#firstOfClass[sizeClass] = extent;
    this.#bytesOfClass[sizeClass]! += length;
  }

  #unlist(extent: number): void {
    const length = this.lengthOf(extent);
    const sizeClass = classOf(length);
    const previous = this.#extents.get(extent, PREVIOUS);
    const next = this.nextOf(extent);
    if (previous === 0) this.#firstOfClass[sizeClass] = next;
    else this.#extents.set(previous, NEXT, next);
    if (next !== 0) this.#extents.set(next, PREVIOUS, previous);
    this.#bytesOfClass[sizeClass]! -= length;
  }
}
