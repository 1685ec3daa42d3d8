/** Shorter lists are quicker to merge again than to remember. */
const MIN_KEPT_WORDS = 64;
const MAX_KEPT_WORDS = 2 ** 20;

/** A vertex's neighbours in several graphs as one list. Long ones are kept, since many rows come to a popular vertex. */
export class MergedLists {
  static readonly #latest = new WeakMap<Uint32Array, MergedLists>();
  readonly #kept = new Map<number, Uint32Array>();
  #keptWords = 0;

  private constructor(
    private readonly words: Uint32Array,
    private readonly graphs: readonly number[] | undefined,
  ) {}

  /** For those records, which never change, and that choice of graphs. */
  static of(words: Uint32Array, graphs: readonly number[] | undefined): MergedLists {
    let lists = this.#latest.get(words);
    if (!lists || lists.graphs !== graphs) this.#latest.set(words, (lists = new MergedLists(words, graphs)));
    return lists;
  }

  /** `entry` is the place of the first entry of the vertex and the predicate. */
  get(entry: number): Uint32Array | undefined {
    return this.#kept.get(entry);
  }

  /** Sorted, and without repeats. `ranges` has where each list begins and ends in the words. */
  merge(entry: number, ranges: readonly number[]): Uint32Array {
    let wordCount = 0;
    for (let at = 0; at < ranges.length; at += 2) wordCount += ranges[at + 1]! - ranges[at]!;
    const all = new Uint32Array(wordCount);
    for (let at = 0, filled = 0; at < ranges.length; at += 2)
      for (let item = ranges[at]!; item < ranges[at + 1]!; item++) all[filled++] = this.words[item]!;
    all.sort();
    let length = 0;
    for (const id of all) if (length === 0 || id !== all[length - 1]) all[length++] = id;
    const merged = length === wordCount ? all : all.slice(0, length);
    if (wordCount < MIN_KEPT_WORDS) return merged;
    if (this.#keptWords > MAX_KEPT_WORDS) {
      this.#kept.clear();
      this.#keptWords = 0;
    }
    this.#keptWords += Math.max(length, MIN_KEPT_WORDS);
    this.#kept.set(entry, merged);
    return merged;
  }
}
