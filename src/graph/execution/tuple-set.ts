import type { MemoryCounter } from '../memory.js';
import type { Budget } from './budget.js';

/** Numbers the different values that some columns of rows have, from 0, in the order in which they come. */
export class TupleSet implements Disposable {
  size = 0;
  /** Tuple after tuple. */
  tuples = new Uint32Array(0);
  readonly #columns: readonly number[];
  readonly #budget: Budget;
  readonly #memory: MemoryCounter;
  /** A hash table. Each slot holds a tuple's number plus 1, or 0 if it is empty. */
  #slots = new Uint32Array(0);

  constructor(columns: readonly number[], budget: Budget, memory: MemoryCounter = budget) {
    this.#columns = columns;
    this.#budget = budget;
    this.#memory = memory;
    this.#grow();
  }

  /** -1 if it is not there. */
  find(ids: Uint32Array, offset: number): number {
    return this.#slots[this.#slotOf(ids, offset, this.#columns)]! - 1;
  }

  /** Returns its number, which is the last if it is new. */
  add(ids: Uint32Array, offset: number): number {
    const columns = this.#columns;
    const slot = this.#slotOf(ids, offset, columns);
    if (this.#slots[slot] !== 0) return this.#slots[slot]! - 1;
    for (let at = 0; at < columns.length; at++)
      this.tuples[this.size * columns.length + at] = ids[offset + columns[at]!]!;
    this.#slots[slot] = ++this.size;
    if (2 * this.size >= this.#slots.length) this.#grow();
    return this.size - 1;
  }

  /** Adds each row, and writes down its number. */
  addAll(ids: Uint32Array, width: number, rowCount: number, numbers: Uint32Array): void {
    for (let row = 0; row < rowCount; row++) numbers[row] = this.add(ids, row * width);
  }

  addIfNew(ids: Uint32Array, offset: number): boolean {
    const { size } = this;
    return this.add(ids, offset) === size;
  }

  [Symbol.dispose](): void {
    this.#memory.hold(-this.#slots.byteLength - this.tuples.byteLength);
  }

  #slotOf(ids: Uint32Array, offset: number, columns: readonly number[]): number {
    const slots = this.#slots;
    const { tuples } = this;
    const width = columns.length;
    if (width === 1) {
      const id = ids[offset + columns[0]!]!;
      const mixed = Math.imul(id, 0x9e3779b1);
      let slot = (mixed ^ (mixed >>> 15)) & (slots.length - 1);
      while (slots[slot] !== 0 && tuples[slots[slot]! - 1] !== id) slot = (slot + 1) & (slots.length - 1);
      return slot;
    }
    let hash = 0;
    for (let at = 0; at < width; at++) {
      hash = Math.imul(hash ^ ids[offset + columns[at]!]!, 0x9e3779b1);
      hash ^= hash >>> 15;
    }
    for (let slot = hash & (slots.length - 1); ; slot = (slot + 1) & (slots.length - 1)) {
      if (slots[slot] === 0) return slot;
      const start = (slots[slot]! - 1) * width;
      let at = 0;
      while (at < width && tuples[start + at] === ids[offset + columns[at]!]) at++;
      if (at === width) return slot;
    }
  }

  #grow(): void {
    const [width, slotCount, old] = [this.#columns.length, Math.max(16, 2 * this.#slots.length), this.tuples];
    this.#memory.hold(4 * slotCount + 2 * slotCount * width - this.#slots.byteLength - old.byteLength);
    this.#budget.spend(this.size);
    this.#slots = new Uint32Array(slotCount);
    this.tuples = new Uint32Array((slotCount / 2) * width);
    this.tuples.set(old);
    const inOrder = [...this.#columns.keys()];
    for (let tuple = 0; tuple < this.size; tuple++) this.#slots[this.#slotOf(old, tuple * width, inOrder)] = tuple + 1;
  }
}
