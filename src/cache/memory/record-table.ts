const CHUNK_BITS = 12;
const CHUNK_MASK = (1 << CHUNK_BITS) - 1;

/**
 * Records of a fixed size, by number. They lie outside the JavaScript heap, in chunks that never move, so neither the
 * collector nor growth costs time for each of them. Record 0 is never handed out, and stands for none.
 */
export class RecordTable {
  /** One more than the highest number that has been handed out. */
  end = 1;
  count = 0;
  readonly #wordCount: number;
  readonly #words: Int32Array[] = [];
  readonly #doubles: Float64Array[] = [];
  /** Free records are linked through their first word. */
  #firstFree = 0;

  /** A record with doubles has an even number of words. */
  constructor(wordCount: number) {
    this.#wordCount = wordCount;
    this.#addChunk();
  }

  get bytesInUse(): number {
    return 4 * this.#wordCount * this.count;
  }

  /** For a loop over the words of one record, which begin at `startOf(id)`. */
  chunkOf(id: number): Int32Array {
    return this.#words[id >>> CHUNK_BITS]!;
  }

  startOf(id: number): number {
    return (id & CHUNK_MASK) * this.#wordCount;
  }

  get(id: number, word: number): number {
    return this.#words[id >>> CHUNK_BITS]![(id & CHUNK_MASK) * this.#wordCount + word]!;
  }

  set(id: number, word: number, value: number): void {
    this.#words[id >>> CHUNK_BITS]![(id & CHUNK_MASK) * this.#wordCount + word] = value;
  }

  /** It takes that word, which is even, and the next. */
  getDouble(id: number, word: number): number {
    return this.#doubles[id >>> CHUNK_BITS]![((id & CHUNK_MASK) * this.#wordCount + word) >>> 1]!;
  }

  setDouble(id: number, word: number, value: number): void {
    this.#doubles[id >>> CHUNK_BITS]![((id & CHUNK_MASK) * this.#wordCount + word) >>> 1] = value;
  }

  /** A record that is used again still has its old words. */
  add(): number {
    this.count++;
    const id = this.#firstFree;
    if (id !== 0) {
      this.#firstFree = this.get(id, 0);
      return id;
    }
    if ((this.end & CHUNK_MASK) === 0) this.#addChunk();
    return this.end++;
  }

  delete(id: number): void {
    this.count--;
    this.set(id, 0, this.#firstFree);
    this.#firstFree = id;
  }

  #addChunk(): void {
    const words = new Int32Array(this.#wordCount << CHUNK_BITS);
    this.#words.push(words);
    this.#doubles.push(new Float64Array(words.buffer));
  }
}
