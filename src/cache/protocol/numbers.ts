/** A list of numbers that grows. An array would be converted, copied and collected for each of many thousand pieces. */
export class Numbers {
  length = 0;
  /** It is replaced when it grows, and what lies past `length` is unset. */
  items: Float64Array;

  constructor(expectedCount = 64) {
    this.items = unsetNumbers(expectedCount);
  }

  get all(): Float64Array {
    return this.items.subarray(0, this.length);
  }

  /** Gives the items, with room for that many more. */
  reserve(count: number): Float64Array {
    if (this.length + count <= this.items.length) return this.items;
    const larger = unsetNumbers(Math.max(this.length + count, 2 * this.items.length));
    larger.set(this.all);
    return (this.items = larger);
  }

  add(value: number): void {
    this.reserve(1)[this.length++] = value;
  }

  addPair(first: number, second: number): void {
    const items = this.reserve(2);
    items[this.length++] = first;
    items[this.length++] = second;
  }

  addTriple(first: number, second: number, third: number): void {
    const items = this.reserve(3);
    const at = this.length;
    items[at] = first;
    items[at + 1] = second;
    items[at + 2] = third;
    this.length = at + 3;
  }
}

/** Small ones come from Node's pool, which hands out multiples of eight bytes. */
function unsetNumbers(count: number): Float64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * count);
  return new Float64Array(buffer, byteOffset, count);
}
