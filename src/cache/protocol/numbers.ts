// Large lists are used again, since each new one brings the next full collection nearer, and its pages are new too.
const LEAST_SPARE_COUNT = 512;
const MOST_SPARE_COUNT = 2 ** 21;
const sparesByLength = new Map<number, Float64Array[]>();
let spareCount = 0;
const NONE = new Float64Array();

/** A list of numbers that grows. An array would be converted, copied and collected for each of many thousand pieces. */
export class Numbers implements Disposable {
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
    keepAsSpare(this.items);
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

  /** Only once nothing reads its items any more. It may be left to the collector instead. */
  [Symbol.dispose](): void {
    keepAsSpare(this.items);
    this.items = NONE;
    this.length = 0;
  }
}

/** Small ones come from Node's pool, which hands out multiples of eight bytes. */
function unsetNumbers(count: number): Float64Array {
  if (count < LEAST_SPARE_COUNT) {
    const { buffer, byteOffset } = Buffer.allocUnsafe(8 * count);
    return new Float64Array(buffer, byteOffset, count);
  }
  const length = 2 ** Math.ceil(Math.log2(count));
  const spare = sparesByLength.get(length)?.pop();
  if (spare) spareCount -= length;
  return spare ?? new Float64Array(length);
}

function keepAsSpare(items: Float64Array): void {
  const { length } = items;
  if (length < LEAST_SPARE_COUNT || length > MOST_SPARE_COUNT) return;
  // Those of lengths that are no longer asked for would otherwise take all the room.
  if (spareCount + length > MOST_SPARE_COUNT) sparesByLength.clear();
  if (sparesByLength.size === 0) spareCount = 0;
  if (!sparesByLength.has(length)) sparesByLength.set(length, []);
  sparesByLength.get(length)!.push(items);
  spareCount += length;
}
