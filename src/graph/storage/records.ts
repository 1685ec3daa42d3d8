// How a record is read. `Adjacency` describes it.
import { ENTRY_WORDS } from './partition.js';

/** The records of one side, ours or copies of another node's. A copy may lack entries that no step wants. */
export interface Records {
  /** Where the record lies that `startOf` found last. What it has there never changes. */
  readonly words: Uint32Array;
  /** -1 if the vertex has none. */
  startOf(vertex: number): number;
}

/** The first place in the sorted range whose value is at least that. */
export function lowerBound(words: ArrayLike<number>, start: number, end: number, value: number): number {
  let [low, high] = [start, end];
  while (low < high) {
    const middle = low + ((high - low) >>> 1);
    if (words[middle]! < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function holds(words: ArrayLike<number>, start: number, end: number, value: number): boolean {
  const at = lowerBound(words, start, end, value);
  return at < end && words[at] === value;
}

/** Where the first entry lies that is not before that predicate and graph. */
export function findEntry(words: Uint32Array, record: number, predicate: number, graph: number): number {
  let low = 0;
  let high = words[record]!;
  while (low < high) {
    const middle = (low + high) >>> 1;
    const entry = record + 1 + middle * ENTRY_WORDS;
    if (words[entry]! < predicate || (words[entry] === predicate && words[entry + 1]! < graph)) low = middle + 1;
    else high = middle;
  }
  return record + 1 + low * ENTRY_WORDS;
}

export const entriesEnd = (words: Uint32Array, record: number): number => record + 1 + words[record]! * ENTRY_WORDS;

export const listStart = (words: Uint32Array, record: number, entry: number): number =>
  entry === record + 1 ? entriesEnd(words, record) : record + words[entry - 1]!;

/** Where a vertex's neighbours under one predicate and graph begin and end in the words. */
export function listOf(
  records: Records,
  vertex: number,
  predicate: number,
  graph: number,
): [start: number, end: number] {
  const record = records.startOf(vertex);
  if (record < 0) return [0, 0];
  const { words } = records;
  const entry = findEntry(words, record, predicate, graph);
  if (entry === entriesEnd(words, record) || words[entry] !== predicate || words[entry + 1] !== graph) return [0, 0];
  return [listStart(words, record, entry), record + words[entry + 2]!];
}
