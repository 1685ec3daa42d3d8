import { WordList } from './arrays.js';
import { Edit, vertexWord } from './layer.js';
import { ENTRY_WORDS, type Layer, type Side } from './partition.js';
import { entriesEnd, lowerBound } from './records.js';

/** Writes records with a layer's edits in them. */
export class Patcher {
  readonly #edits: Uint32Array;
  readonly #latest: Uint32Array;
  readonly #editCount: number;
  readonly #earlierWord: number;
  readonly #neighbourWord: number;
  readonly #entries = new WordList('the edges of one vertex');

  constructor({ arrays, editCount }: Layer, side: Side) {
    this.#edits = arrays.edits;
    this.#latest = arrays.latest[side];
    this.#editCount = editCount;
    this.#earlierWord = Edit.earlier + side;
    this.#neighbourWord = Edit.object - vertexWord(side);
  }

  /** The number of the vertex's latest edit that the snapshot counts, or 0. */
  latestOf(index: number): number {
    let edit = this.#latest[index] ?? 0;
    // Of an edit that the writer has made since, only an atomic load shows that it is whole.
    if (edit > this.#editCount) edit = Atomics.load(this.#latest, index);
    while (edit > this.#editCount) edit = this.before(edit);
    return edit;
  }

  before(edit: number): number {
    return this.#edits[edit * Edit.words + this.#earlierWord]!;
  }

  /**
   * Appends the old record, or none for -1, with the edits that follow `since` up to `latest`. Nothing is appended if no edge
   * is left.
   */
  patch(old: Uint32Array, record: number, since: number, latest: number, output: WordList): void {
    const edits = this.#edits;
    const neighbourWord = this.#neighbourWord;
    const places: number[] = [];
    for (let edit = latest; edit !== since; edit = this.before(edit)) places.push(edit * Edit.words);
    if (places.length > 1) {
      places.sort(
        (one, other) =>
          edits[one + Edit.predicate]! - edits[other + Edit.predicate]! ||
          edits[one + Edit.graph]! - edits[other + Edit.graph]! ||
          edits[one + neighbourWord]! - edits[other + neighbourWord]!,
      );
    }
    const oldEnd = record < 0 ? 0 : entriesEnd(old, record);
    const oldWords = record < 0 ? 0 : old[oldEnd - 1]!;
    output.reserve(1 + oldWords + (1 + ENTRY_WORDS) * places.length);
    const { words, length: start } = output;
    const entries = this.#entries;
    entries.length = 0;
    // The lists are written where they would lie if the number of entries stayed the same.
    const listsStart = start + (record < 0 ? 1 : oldEnd - record);
    let end = listsStart;
    const copy = (from: number, to: number): void => {
      if (to - from > 32) words.set(old.subarray(from, to), end);
      else for (let at = from; at < to; at++) words[end + at - from] = old[at]!;
      end += to - from;
    };
    for (let entry = record + 1, list = oldEnd, next = 0; entry < oldEnd || next < places.length;) {
      const place = places[next] ?? -1;
      const isOld =
        entry < oldEnd &&
        (place < 0 ||
          (old[entry]! - edits[place + Edit.predicate]! || old[entry + 1]! - edits[place + Edit.graph]!) <= 0);
      const predicate = isOld ? old[entry]! : edits[place + Edit.predicate]!;
      const graph = isOld ? old[entry + 1]! : edits[place + Edit.graph]!;
      const listEnd = isOld ? record + old[entry + 2]! : list;
      if (isOld) entry += ENTRY_WORDS;
      const listStart = end;
      for (; next < places.length; next++) {
        const at = places[next]!;
        if (edits[at + Edit.predicate] !== predicate || edits[at + Edit.graph] !== graph) break;
        const neighbour = edits[at + neighbourWord]!;
        const upTo = lowerBound(old, list, listEnd, neighbour + 1);
        copy(list, upTo);
        list = upTo;
        // Each edit of a quad undoes the one before, so their order does not matter.
        if (end > listStart && words[end - 1] === neighbour) end--;
        else words[end++] = neighbour;
      }
      copy(list, listEnd);
      list = listEnd;
      if (end === listStart) continue;
      entries.push(predicate);
      entries.push(graph);
      entries.push(end - listsStart);
    }
    if (entries.length === 0) return;
    const headerWords = 1 + entries.length;
    if (start + headerWords !== listsStart) words.copyWithin(start + headerWords, listsStart, end);
    words[start] = entries.length / ENTRY_WORDS;
    for (let at = 0; at < entries.length; at++)
      words[start + 1 + at] = entries.words[at]! + (at % ENTRY_WORDS === 2 ? headerWords : 0);
    output.length += headerWords + end - listsStart;
  }
}
