import { protocolError, type Deadline } from '../../core/index.js';
import { MERGED, type Step } from '../storage/explore.js';
import { lowerBound, type Records } from '../storage/records.js';
import { ENTRY_WORDS, type Side } from '../storage/partition.js';
import { sideArray } from './regions.js';
import type { RemoteEdges } from './remote-edges.js';
import type { Gathered } from './remote-part.js';

/** Of lists that one read fetches. */
export const PIECE_WORDS = 2 ** 16;
/** The first read takes this much of each record, which is all of most. With few vertices it takes more. */
export const HEAD_WORDS = 256;
const HEADS_WORDS = 2 ** 13;

/** An entry, with the place of its list in the owner's array. */
interface List {
  predicate: number;
  graph: number;
  start: number;
  end: number;
}

/** The records of some vertices, as far as some steps want them. */
export interface Copies extends Records {
  /** Those that were left out for their size, and must be gone through with `piecesOf`. */
  readonly large: readonly number[];
}

const headerWords = (entryCount: number): number => 1 + entryCount * ENTRY_WORDS;
const wordsOf = (lists: readonly List[]): number => lists.reduce((sum, { start, end }) => sum + end - start, 0);
export const copyWordsOf = (lists: readonly List[]): number => headerWords(lists.length) + wordsOf(lists);
const rangesOf = (lists: readonly List[]): number[] => lists.flatMap(({ start, end }) => [start, end]);

function checkEntries(words: Uint32Array, record: number, length: number): void {
  let end = headerWords(words[record]!);
  for (let at = record + ENTRY_WORDS, last = record + end; at < last && end <= length; at += ENTRY_WORDS)
    end = words[at]! >= end ? words[at]! : Infinity;
  if (end !== length) throw protocolError('a record whose lists do not fill it');
}

type Wanted = Pick<Step, 'predicate' | 'graph'>;

export function wantedLists(words: Uint32Array, record: number, place: number, steps: readonly Wanted[]): List[] {
  const lists: List[] = [];
  const header = headerWords(words[record]!);
  for (let at = record + 1, start = header; at < record + header; start = words[at + 2]!, at += ENTRY_WORDS) {
    const [predicate, graph] = [words[at]!, words[at + 1]!];
    const wants = (step: Wanted): boolean =>
      (step.predicate < 0 || step.predicate === predicate) && (step.graph <= MERGED || step.graph === graph);
    if (steps.some(wants)) lists.push({ predicate, graph, start: place + start, end: place + words[at + 2]! });
  }
  return lists;
}

/** Lays out a record at that place, from lists that lie in `items`, and returns where it ends. */
export function writeRecord(
  words: Uint32Array,
  record: number,
  lists: List[],
  items: Uint32Array,
  offsets: Uint32Array,
): number {
  let length = headerWords(lists.length);
  words[record] = lists.length;
  lists.forEach(({ predicate, graph, start, end }, at) => {
    words.set(items.subarray(offsets[at], offsets[at]! + end - start), record + length);
    words.set([predicate, graph, (length += end - start)], record + headerWords(at));
  });
  return record + length;
}

/**
 * `vertices` are sorted, and the steps are all of that side. It takes at most three reads: of the places, the heads and
 * the lists. Changed records that it has not kept take a request besides.
 */
export async function copyRecords(
  edges: RemoteEdges,
  side: Side,
  vertices: Uint32Array,
  steps: readonly Step[],
  deadline: Deadline,
): Promise<Copies> {
  const array = sideArray(side, 'records');
  const { places, changed } = await edges.locate(side, vertices, steps, deadline);
  const headWords = Math.max(HEAD_WORDS, Math.min(4 * HEAD_WORDS, Math.floor(HEADS_WORDS / vertices.length)));
  const ranges = places.map((place, at) => (at & 1 ? Math.min(place, places[at - 1]! + headWords) : place));
  const changedVertices = changed.map((at) => vertices[at]!);
  const [heads, patched] = await Promise.all([
    edges.arrays.readWords(array, ranges, deadline),
    changed.length > 0 ? edges.layer!.copy(side, changedVertices, steps, deadline) : [],
  ]);
  const starts = new Int32Array(vertices.length).fill(-1);
  const [large, partial]: [number[], { at: number; lists: List[] }[]] = [[], []];
  let extraWords = 0;
  for (let at = 0; at < vertices.length; at++) {
    const [record, length] = [heads.offsets[at]!, places[2 * at + 1]! - places[2 * at]!];
    if (length === 0) continue;
    if (length > headWords && headerWords(heads.items[record]!) > headWords) {
      large.push(vertices[at]!);
      continue;
    }
    checkEntries(heads.items, record, length);
    if (length <= headWords) {
      starts[at] = record;
      continue;
    }
    const lists = wantedLists(heads.items, record, places[2 * at]!, steps);
    const copyWords = copyWordsOf(lists);
    if (extraWords + copyWords > PIECE_WORDS) large.push(vertices[at]!);
    else if (lists.length > 0) {
      partial.push({ at, lists });
      extraWords += copyWords;
    }
  }
  let words = heads.items;
  if (partial.length > 0) {
    const rest = await edges.arrays.readWords(array, rangesOf(partial.flatMap(({ lists }) => lists)), deadline);
    words = new Uint32Array(heads.items.length + extraWords);
    words.set(heads.items);
    let [record, firstList] = [heads.items.length, 0];
    for (const { at, lists } of partial) {
      starts[at] = record;
      record = writeRecord(words, record, lists, rest.items, rest.offsets.subarray(firstList));
      firstList += lists.length;
    }
  }
  const apart = new Array<Uint32Array | undefined>(changed.length > 0 ? vertices.length : 0);
  changed.forEach((at, position) => {
    const record = patched[position];
    if (!record) return void large.push(vertices[at]!);
    if (record.length === 0) return;
    checkEntries(record, 0, record.length);
    [starts[at], apart[at]] = [0, record];
  });
  const startOf = (vertex: number): number => {
    const at = lowerBound(vertices, 0, vertices.length, vertex);
    if (changed.length > 0) copies.words = apart[at] ?? words;
    return starts[at]!;
  };
  const copies = { words, large, startOf };
  return copies;
}

/** Lists that fit one piece together, or else one that does not. A merge must see all the lists of a predicate at once. */
function* groupsOf(lists: readonly List[], merges: boolean): Generator<List[]> {
  let [group, groupWords]: [List[], number] = [[], 0];
  for (let first = 0, end = 1; first < lists.length; first = end++) {
    while (merges && lists[end]?.predicate === lists[first]!.predicate) end++;
    const together = lists.slice(first, end);
    if (group.length > 0 && groupWords + wordsOf(together) > PIECE_WORDS) {
      yield group;
      [group, groupWords] = [[], 0];
    }
    for (const list of together) group.push(list);
    groupWords += wordsOf(together);
  }
  if (group.length > 0) yield group;
}

interface OpenRecord {
  start: number;
  end: number;
  /** Its first words. */
  head: Uint32Array;
  read: (ranges: number[]) => Promise<Gathered<Uint32Array>>;
}

async function openRecord(edges: RemoteEdges, vertex: number, step: Step, deadline: Deadline): Promise<OpenRecord> {
  const { places, changed } = await edges.locate(step.side, Uint32Array.of(vertex), [step], deadline);
  if (changed.length > 0) {
    const { items, length } = await edges.layer!.read(step.side, vertex, [0, HEAD_WORDS], deadline);
    const read: OpenRecord['read'] = (ranges) => edges.layer!.read(step.side, vertex, ranges, deadline);
    return { start: 0, end: length, head: items, read };
  }
  const [start = 0, end = 0] = places;
  const read: OpenRecord['read'] = (ranges) =>
    edges.arrays.readWords(sideArray(step.side, 'records'), ranges, deadline);
  return { start, end, head: (await read([start, Math.min(end, start + HEAD_WORDS)])).items, read };
}

/** One large record as several small ones. Following the step on each gives what following it on the whole would. */
export async function* piecesOf(
  edges: RemoteEdges,
  vertex: number,
  step: Step,
  deadline: Deadline,
): AsyncGenerator<Records> {
  const { start, end, read, ...opened } = await openRecord(edges, vertex, step, deadline);
  if (start === end) return;
  let { head } = opened;
  if (headerWords(head[0]!) > head.length)
    head = (await read([start, Math.min(end, start + headerWords(head[0]!))])).items;
  checkEntries(head, 0, end - start);
  for (let lists of groupsOf(wantedLists(head, 0, start, [step]), step.graph === MERGED)) {
    while (lists.length > 0) {
      const windowWords = wordsOf(lists) <= PIECE_WORDS ? PIECE_WORDS : Math.ceil(PIECE_WORDS / lists.length);
      const windows = lists.map((list) => ({ ...list, end: Math.min(list.end, list.start + windowWords) }));
      const { items, offsets } = await read(rangesOf(windows));
      const endOf = (at: number): number => offsets[at]! + windows[at]!.end - windows[at]!.start;
      // All lists are cut after the same id, so that one which several of them have is in one piece.
      const lastId = lists.reduce(
        (lowest, list, at) => (windows[at]!.end < list.end ? Math.min(lowest, items[endOf(at) - 1]!) : lowest),
        Infinity,
      );
      windows.forEach((window, at) => {
        window.end = window.start + lowerBound(items, offsets[at]!, endOf(at), lastId + 1) - offsets[at]!;
      });
      if (wordsOf(windows) === 0) throw protocolError('a list that is empty or out of order');
      const words = new Uint32Array(copyWordsOf(windows));
      writeRecord(words, 0, windows, items, offsets);
      yield { words, startOf: (other) => (other === vertex ? 0 : -1) };
      lists = lists.map((list, at) => ({ ...list, start: windows[at]!.end })).filter((list) => list.start < list.end);
    }
  }
}
