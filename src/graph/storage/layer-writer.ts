import type { Deadline } from '../../core/index.js';
import { indexOf, ownerOf } from '../model/ids.js';
import { pace } from '../pace.js';
import { grownLength, WordList } from './arrays.js';
import { QUAD_WORDS, type Change } from './change.js';
import { placeKey, removeLastKey, slotCountFor } from './dictionary.js';
import { Edit, EDIT_BYTES, flatOf, markOf, mergeBytesOf, MIN_MERGE_BYTES, vertexWord } from './layer.js';
import { LayerStatistics } from './layer-statistics.js';
import { readMeanings } from './meanings.js';
import { recordsOf } from './own-records.js';
import { emptyMeanings, sharedWords, Side, type Layer, type LayerArrays, type Partition } from './partition.js';
import { entriesEnd, findEntry, holds, listOf, lowerBound, type Records } from './records.js';

/** So many quads or terms are written between two looks at the clock. */
const STEP_ITEMS = 512;
/** Fewer terms are, if they are longer than this together. */
const STEP_TEXT_BYTES = 128 * 1024;
/** How many of a vertex's edits are searched for one with the same predicate. */
const SEARCHED_EDITS = 8;

/** A load takes about so much of a folder's log, even if it adds nothing. */
const LOAD_BYTES = 128;

const WHAT = 'the changes that are not merged yet';
const SIDES = [Side.out, Side.in] as const;

interface Amounts {
  edits: number;
  terms: number;
  textBytes: number;
}

/** The latest, by flat partition. */
const writers = new WeakMap<Partition, LayerWriter>();
let layerCount = 0;

/** Pages that are never written to take no memory, so there is room from the start for all that comes before a merge. */
function allocate(flat: Partition, wanted: Amounts, old: LayerArrays | undefined): LayerArrays {
  // RDMA pins every page of what other nodes read, so in a cluster the arrays start small, and double.
  const mergeBytes = flat.nodeCount > 1 ? MIN_MERGE_BYTES : mergeBytesOf(flat);
  const usualCount = Math.ceil(mergeBytes / EDIT_BYTES);
  const termCount = grownLength(WHAT, Math.max(wanted.terms, usualCount), 16);
  // Edits that were undone may name vertices whose terms are gone.
  const vertexCount = Math.max(flat.dictionary.starts.length + termCount, old?.latest[Side.out].length ?? 0);
  const marks = (): Int32Array => new Int32Array(new SharedArrayBuffer(4 * vertexCount));
  return {
    id: ++layerCount,
    edits: sharedWords(grownLength(WHAT, Edit.words * (1 + Math.max(wanted.edits, usualCount)), 4)),
    latest: [sharedWords(vertexCount), sharedWords(vertexCount)],
    marks: [marks(), marks()],
    dictionary: {
      text: new Uint8Array(new SharedArrayBuffer(grownLength(WHAT, Math.max(wanted.textBytes, mergeBytes), 1))),
      starts: sharedWords(termCount + 1),
      slots: sharedWords(slotCountFor(termCount)),
    },
    meanings: emptyMeanings(termCount),
  };
}

async function inSteps(
  count: number,
  deadline: Deadline | undefined,
  work: (start: number, end: number) => void,
): Promise<void> {
  for (let start = 0; start < count; start += STEP_ITEMS) {
    await pace();
    deadline?.throwIfExpired();
    work(start, Math.min(count, start + STEP_ITEMS));
  }
}

/** Appends to one layer's arrays, on the main thread. */
class LayerWriter {
  readonly #flat: Partition;
  readonly #arrays: LayerArrays;
  readonly #flatRecords: readonly Records[];
  /** A hash table of each quad's latest edit. */
  readonly #slots: Uint32Array;
  readonly #statistics: LayerStatistics;
  #editCount = 0;
  #termCount = 0;
  #weightBytes = 0;
  /** A layer that has the same quads as the first so many edits give. */
  #match: { layer: Layer | undefined; editCount: number } = { layer: undefined, editCount: 0 };

  constructor(flat: Partition, wanted: Amounts, old: LayerArrays | undefined) {
    this.#flat = flat;
    this.#arrays = allocate(flat, wanted, old);
    this.#flatRecords = SIDES.map((side) => recordsOf(flat, side, 0));
    this.#slots = new Uint32Array(slotCountFor(this.#arrays.edits.length / Edit.words));
    this.#statistics = new LayerStatistics(flat);
  }

  /** For a new writer: gives it the layer's terms and edits. */
  async copy(layer: Layer, deadline: Deadline | undefined): Promise<void> {
    const { dictionary, edits } = layer.arrays;
    await this.addTerms(dictionary, layer.termCount, deadline);
    await inSteps(layer.editCount, deadline, (start, end) => {
      for (let place = (start + 1) * Edit.words; place <= end * Edit.words; place += Edit.words)
        this.edit(edits, place, edits[place + Edit.isAdded] === 1);
    });
    this.#match = { layer, editCount: this.#editCount };
  }

  /**
   * Undoes what was given up since that layer, in time that is in proportion to it. Readers may be passing over its edits, so
   * those stay, and each gets its opposite. False if the arrays are others, or lack the room for that and for what is wanted.
   */
  async goOnFrom(layer: Layer | undefined, wanted: Amounts): Promise<boolean> {
    const { edits, dictionary } = this.#arrays;
    const isMatched = layer === this.#match.layer;
    if (!isMatched && layer?.arrays !== this.#arrays) return false;
    const [keptEdits, keptTerms] = [isMatched ? this.#match.editCount : layer!.editCount, layer?.termCount ?? 0];
    const lastEdit = this.#editCount;
    const editCount = 2 * lastEdit - keptEdits + wanted.edits - (layer?.editCount ?? 0);
    if ((editCount + 1) * Edit.words > edits.length) return false;
    if (wanted.terms >= dictionary.starts.length || wanted.textBytes > dictionary.text.length) return false;
    if (lastEdit > keptEdits || this.#termCount > keptTerms) {
      // Other nodes read these arrays, and keep what they have read.
      if (this.#flat.nodeCount > 1) return false;
      await inSteps(lastEdit - keptEdits, undefined, (start, end) => {
        for (let place = (lastEdit - start) * Edit.words; place > (lastEdit - end) * Edit.words; place -= Edit.words)
          this.edit(edits, place, edits[place + Edit.isAdded] === 0);
      });
      await inSteps(this.#termCount - keptTerms, undefined, (start, end) => {
        for (let at = start; at < end; at++) removeLastKey(dictionary, --this.#termCount);
      });
    }
    this.#match = { layer, editCount: this.#editCount };
    return true;
  }

  async addTerms(terms: Change['terms'], count: number, deadline: Deadline | undefined): Promise<void> {
    const { starts } = terms;
    for (let start = 0, end; start < count; start = end) {
      await pace();
      deadline?.throwIfExpired();
      end = lowerBound(starts, start + 1, Math.min(count, start + STEP_ITEMS), starts[start]! + STEP_TEXT_BYTES);
      this.#addTermsAtOnce(terms, start, end);
    }
  }

  #addTermsAtOnce({ text, starts }: Change['terms'], start: number, end: number): void {
    const { dictionary, meanings } = this.#arrays;
    const first = this.#termCount;
    const shift = dictionary.starts[first]! - starts[start]!;
    dictionary.text.set(text.subarray(starts[start], starts[end]), dictionary.starts[first]);
    for (let at = start; at < end; at++) {
      dictionary.starts[this.#termCount + 1] = starts[at + 1]! + shift;
      placeKey(dictionary, this.#termCount++);
    }
    readMeanings(dictionary, first, this.#termCount, meanings);
    this.#weightBytes += starts[end]! - starts[start]!;
  }

  /** For the quad at that place. Returns whether it made a difference. */
  edit(quads: Uint32Array, at: number, isAdded: boolean): boolean {
    const { edits } = this.#arrays;
    const slot = this.#slotOf(quads, at);
    const earlier = this.#slots[slot]!;
    const isThere = earlier === 0 ? this.#isInFlat(quads, at) : edits[earlier * Edit.words + Edit.isAdded] === 1;
    if (isThere === isAdded) return false;
    const place = (this.#slots[slot] = ++this.#editCount) * Edit.words;
    for (let word = 0; word < QUAD_WORDS; word++) edits[place + word] = quads[at + word]!;
    edits[place + Edit.isAdded] = Number(isAdded);
    this.#weightBytes += EDIT_BYTES;
    for (const side of SIDES) if (this.#owns(edits[place + vertexWord(side)]!)) this.#link(side, place, isAdded);
    return true;
  }

  take({ loadCount, generation }: Change): Partition {
    const layer = {
      flat: this.#flat,
      arrays: this.#arrays,
      editCount: this.#editCount,
      termCount: this.#termCount,
      weightBytes: this.#weightBytes + LOAD_BYTES * (loadCount - this.#flat.loadCount),
    };
    return { ...this.#flat, loadCount, generation, statistics: this.#statistics.take(), layer };
  }

  #owns(vertex: number): boolean {
    return ownerOf(vertex, this.#flat.nodeCount) === this.#flat.node;
  }

  #link(side: Side, place: number, isAdded: boolean): void {
    const { edits, latest, marks } = this.#arrays;
    const [vertex, predicate] = [edits[place + vertexWord(side)]!, edits[place + Edit.predicate]!];
    const index = indexOf(vertex, this.#flat.nodeCount);
    const { starts } = this.#flat.dictionary;
    if (side === Side.out) this.#statistics.countQuad(predicate, edits[place + Edit.graph]!, isAdded ? 1 : -1);
    if (isAdded) this.#countEnd(side, vertex, predicate, latest[side][index]!);
    else if (side === Side.in && index + 1 < starts.length) this.#weightBytes += starts[index + 1]! - starts[index]!;
    edits[place + Edit.earlier + side] = latest[side][index]!;
    marks[side][index]! |= markOf(predicate);
    Atomics.store(latest[side], index, this.#editCount);
  }

  #countEnd(side: Side, vertex: number, predicate: number, latest: number): void {
    const { edits } = this.#arrays;
    for (let edit = latest, left = SEARCHED_EDITS; edit !== 0 && left > 0; left--) {
      if (edits[edit * Edit.words + Edit.predicate] === predicate) return;
      edit = edits[edit * Edit.words + Edit.earlier + side]!;
    }
    const records = this.#flatRecords[side]!;
    const record = records.startOf(vertex);
    const entry = record < 0 ? 0 : findEntry(records.words, record, predicate, 0);
    if (record >= 0 && entry < entriesEnd(records.words, record) && records.words[entry] === predicate) return;
    this.#statistics.countEnd(side, predicate, record < 0 && latest === 0);
  }

  #isInFlat(quads: Uint32Array, at: number): boolean {
    const side = this.#owns(quads[at]!) ? Side.out : Side.in;
    const records = this.#flatRecords[side]!;
    const vertex = quads[at + vertexWord(side)]!;
    const [start, end] = listOf(records, vertex, quads[at + Edit.predicate]!, quads[at + Edit.graph]!);
    return holds(records.words, start, end, quads[at + Edit.object - vertexWord(side)]!);
  }

  #slotOf(quads: Uint32Array, at: number): number {
    const [slots, { edits }] = [this.#slots, this.#arrays];
    let hash = 0;
    for (let word = 0; word < QUAD_WORDS; word++) {
      hash = Math.imul(hash ^ quads[at + word]!, 0x9e3779b1);
      hash ^= hash >>> 15;
    }
    for (let slot = hash & (slots.length - 1); ; slot = (slot + 1) & (slots.length - 1)) {
      const place = slots[slot]! * Edit.words;
      let word = 0;
      while (word < QUAD_WORDS && edits[place + word] === quads[at + word]) word++;
      if (place === 0 || word === QUAD_WORDS) return slot;
    }
  }
}

/** The partition's own, or a new one that has been given the same edits. */
async function writerFor(partition: Partition, change: Change, deadline: Deadline | undefined): Promise<LayerWriter> {
  const { arrays, editCount = 0, termCount = 0 } = partition.layer ?? {};
  const wanted = {
    edits: editCount + (change.deleted.length + change.added.length) / QUAD_WORDS,
    terms: termCount + change.terms.starts.length - 1,
    textBytes: (arrays?.dictionary.starts[termCount] ?? 0) + change.terms.starts.at(-1)!,
  };
  const [{ layer }, flat] = [partition, flatOf(partition)];
  const own = writers.get(flat);
  if (await own?.goOnFrom(layer, wanted)) return own!;
  const writer = new LayerWriter(flat, wanted, arrays);
  if (layer) await writer.copy(layer, deadline);
  writers.set(flat, writer);
  return writer;
}

/**
 * Gives the partition after the change, and the part of the change that made a difference. The old partition stays as
 * it is. To roll the change back, apply the next one to the old partition, and read the new one no more. Only one
 * change at a time may be applied to a layer.
 */
export async function applyChange(
  partition: Partition,
  change: Change,
  deadline?: Deadline,
): Promise<{ partition: Partition; change: Change }> {
  const writer = await writerFor(partition, change, deadline);
  const { terms } = change;
  await writer.addTerms(terms, terms.starts.length - 1, deadline);
  const editAll = async (quads: Uint32Array, isAdded: boolean): Promise<Uint32Array> => {
    const kept = new WordList('the quads of one change', undefined, quads.length);
    await inSteps(quads.length / QUAD_WORDS, deadline, (start, end) => {
      for (let at = start * QUAD_WORDS; at < end * QUAD_WORDS; at += QUAD_WORDS) {
        if (writer.edit(quads, at, isAdded)) for (let word = 0; word < QUAD_WORDS; word++) kept.push(quads[at + word]!);
      }
    });
    return kept.length === quads.length ? kept.words : kept.used.slice();
  };
  const [deleted, added] = [await editAll(change.deleted, false), await editAll(change.added, true)];
  const isIdle = deleted.length + added.length + terms.starts.length === 1 && change.loadCount === partition.loadCount;
  return { partition: isIdle ? partition : writer.take(change), change: { ...change, deleted, added } };
}
