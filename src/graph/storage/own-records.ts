import { indexOf } from '../model/ids.js';
import { WordList } from './arrays.js';
import { Edit, markOf } from './layer.js';
import { ENTRY_WORDS, type Layer, type LayerArrays, type Partition, type Side } from './partition.js';
import { Patcher } from './patching.js';
import type { Records } from './records.js';

/** A longer record has an array to itself, which goes when a newer version takes its place. */
const SMALL_RECORD_WORDS = 512;
/** What the cache of small records may hold besides one version of each. */
const SPARE_WORDS = 2 ** 20;

const NO_RECORD = 1;
const NO_MARKS = new Int32Array(0);

/** The records of one side that this thread has patched. The latest edit that one has in it tells its version. */
class PatchedRecords {
  /** By edit: 0 if unknown, `NO_RECORD`, or where it begins in `small`. */
  readonly places: Uint32Array;
  small = PatchedRecords.#emptyList();
  /** By the vertex's index. */
  readonly large = new Map<number, { latest: number; record: Uint32Array }>();

  constructor({ edits }: LayerArrays) {
    this.places = new Uint32Array(Math.ceil(edits.length / Edit.words));
  }

  static #emptyList(): WordList {
    return new WordList('the changed edges', new Uint32Array(NO_RECORD + 1));
  }

  /** Queries that are reading the old list keep it. */
  forgetSmall(): void {
    this.places.fill(0);
    this.small = PatchedRecords.#emptyList();
  }
}

const caches = [new WeakMap<LayerArrays, PatchedRecords>(), new WeakMap<LayerArrays, PatchedRecords>()] as const;

interface Meter {
  spend(work: number): void;
}

class OwnRecords implements Records {
  words: Uint32Array;
  readonly #starts: Uint32Array;
  readonly #flat: Uint32Array;
  readonly #nodeCount: number;
  readonly #side: Side;
  readonly #layer: Layer | undefined;
  readonly #marks: Int32Array;
  readonly #wanted: number;
  readonly #meter: Meter | undefined;
  #patcher: Patcher | undefined;
  #cache: PatchedRecords | undefined;

  constructor({ sides, nodeCount, layer }: Partition, side: Side, predicate: number, meter: Meter | undefined) {
    this.#starts = sides[side].starts;
    this.words = this.#flat = sides[side].records;
    this.#nodeCount = nodeCount;
    this.#side = side;
    this.#layer = layer;
    this.#marks = layer?.arrays.marks[side] ?? NO_MARKS;
    this.#wanted = !layer ? 0 : predicate > 0 ? markOf(predicate) : -1;
    this.#meter = meter;
  }

  startOf(vertex: number): number {
    const index = this.#nodeCount === 1 ? vertex - 2 : indexOf(vertex, this.#nodeCount);
    if (index < 0) return -1;
    if (this.#wanted === 0) return this.#flatStartOf(index);
    if (index < this.#marks.length && (this.#marks[index]! & this.#wanted) !== 0) return this.#patchedStartOf(index);
    if (this.words !== this.#flat) this.words = this.#flat;
    return this.#flatStartOf(index);
  }

  #flatStartOf(index: number): number {
    const starts = this.#starts;
    return index + 1 < starts.length && starts[index] !== starts[index + 1] ? starts[index]! : -1;
  }

  #patchedStartOf(index: number): number {
    const layer = this.#layer!;
    const patcher = (this.#patcher ??= new Patcher(layer, this.#side));
    const cache = (this.#cache ??= cacheOf(layer.arrays, this.#side));
    const latest = patcher.latestOf(index);
    const place = cache.places[latest]!;
    this.words = cache.small.words;
    if (place !== 0) return place === NO_RECORD ? -1 : place;
    const known = cache.large.get(index);
    if (known?.latest === latest) this.words = known.record;
    else if (latest === 0) this.words = this.#flat;
    else return this.#patch(index, latest, patcher, cache);
    return latest === 0 ? this.#flatStartOf(index) : 0;
  }

  /** It goes on from the newest version that it has. */
  #patch(index: number, latest: number, patcher: Patcher, cache: PatchedRecords): number {
    if (cache.small.length > this.#flat.length + 8 * this.#layer!.editCount + SPARE_WORDS) cache.forgetSmall();
    const { places, small, large } = cache;
    const known = large.get(index);
    let [since, editCount] = [latest, 0];
    for (; since !== 0 && places[since] === 0 && since !== known?.latest; editCount++) since = patcher.before(since);
    let [old, record] = [this.#flat, this.#flatStartOf(index)];
    if (since === known?.latest) [old, record] = [known.record, 0];
    else if (since !== 0) [old, record] = [small.words, places[since] === NO_RECORD ? -1 : places[since]!];
    const oldWords = record < 0 ? 0 : old[record + ENTRY_WORDS * old[record]!]!;
    const isSmall = oldWords + editCount <= SMALL_RECORD_WORDS;
    const output = isSmall
      ? small
      : new WordList('the edges of one vertex', undefined, 1 + oldWords + (1 + ENTRY_WORDS) * editCount);
    const start = output.length;
    patcher.patch(old, record, since, latest, output);
    this.words = output.words;
    const isEmpty = output.length === start;
    if (isEmpty || isSmall) places[latest] = isEmpty ? NO_RECORD : start;
    else large.set(index, { latest, record: output.words });
    // Only now, so that a query that this sends to a worker finds the record here the next time.
    this.#meter?.spend(8 * editCount + (oldWords >> 4));
    return isEmpty ? -1 : start;
  }
}

function cacheOf(arrays: LayerArrays, side: Side): PatchedRecords {
  if (!caches[side].has(arrays)) caches[side].set(arrays, new PatchedRecords(arrays));
  return caches[side].get(arrays)!;
}

/** With the layer's edits. Where `predicate` is an id, a record's other entries may lack them. */
export const recordsOf = (partition: Partition, side: Side, predicate: number, meter?: Meter): Records =>
  new OwnRecords(partition, side, predicate, meter);
