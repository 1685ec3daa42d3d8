import { idOf, indexOf, ownerOf } from '../model/ids.js';
import { ENTRY_WORDS, sharedWords, Side, type Adjacency, type Layer, type Partition } from '../storage/partition.js';
import { sharedCopy, WordList } from '../storage/arrays.js';
import { Patcher } from '../storage/patching.js';

export type Edges = Pick<Adjacency, 'starts' | 'records'>;

/** The quads of one load that have an end on this node, in ids. */
export interface LabelledQuads {
  /** Subject, label and object of each. */
  quads: Uint32Array;
  /** Predicate and graph of each label. */
  labels: Uint32Array;
}

const INSERTION_SORT_LIMIT = 24;

/** One side's new edges, by vertex. An edge is a neighbour and then a label: as a 64-bit number it sorts by label first. */
interface NewEdges {
  words: Uint32Array;
  /** In edges, by the vertex's index, and then where the last ends. */
  starts: Uint32Array;
}

/** Renumbers the labels, in place, so that they sort by predicate and graph. */
export function sortLabels({ quads, labels }: LabelledQuads): void {
  const old = labels.slice();
  const order = new Uint32Array(labels.length / 2).map((_, label) => label);
  order.sort((one, other) => old[2 * one]! - old[2 * other]! || old[2 * one + 1]! - old[2 * other + 1]!);
  const ranks = new Uint32Array(order.length);
  order.forEach((label, rank) => {
    ranks[label] = rank;
    labels[2 * rank] = old[2 * label]!;
    labels[2 * rank + 1] = old[2 * label + 1]!;
  });
  for (let at = 1; at < quads.length; at += 3) quads[at] = ranks[quads[at]!]!;
}

/** A counting sort. */
function groupEdges({ node, nodeCount }: Partition, side: Side, quads: Uint32Array, termCount: number): NewEdges {
  const from = side === Side.out ? 0 : 2;
  const starts = new Uint32Array(termCount + 2);
  for (let at = from; at < quads.length; at += 3) {
    if (ownerOf(quads[at]!, nodeCount) === node) starts[indexOf(quads[at]!, nodeCount) + 2]!++;
  }
  for (let index = 2; index < starts.length; index++) starts[index]! += starts[index - 1]!;
  const words = new Uint32Array(2 * starts[termCount + 1]!);
  for (let at = 0; at < quads.length; at += 3) {
    const vertex = quads[at + from]!;
    if (ownerOf(vertex, nodeCount) !== node) continue;
    const edge = 2 * starts[indexOf(vertex, nodeCount) + 1]!++;
    words[edge] = quads[at + 2 - from]!;
    words[edge + 1] = quads[at + 1]!;
  }
  return { words, starts };
}

function sortEdges(words: Uint32Array, start: number, end: number): void {
  if (end - start > 2 * INSERTION_SORT_LIMIT) {
    new BigUint64Array(words.buffer, 4 * start, (end - start) / 2).sort();
    return;
  }
  for (let next = start + 2; next < end; next += 2) {
    const neighbour = words[next]!;
    const label = words[next + 1]!;
    let at = next;
    for (; at > start && (words[at - 1]! - label || words[at - 2]! - neighbour) > 0; at -= 2) {
      words[at] = words[at - 2]!;
      words[at + 1] = words[at - 1]!;
    }
    words[at] = neighbour;
    words[at + 1] = label;
  }
}

/** Writes records, each the merge of a vertex's old one and its new edges. */
class RecordWriter {
  readonly output = new WordList('the edges of one direction');
  readonly #entries = new WordList('the edges of one vertex');
  readonly #lists = new WordList('the edges of one vertex');
  readonly #old: Uint32Array;
  readonly #edges: Uint32Array;
  readonly #labels: Uint32Array;

  constructor(old: Uint32Array, edges: Uint32Array, labels: Uint32Array) {
    this.#old = old;
    this.#edges = edges;
    this.#labels = labels;
  }

  /** `record` is -1 if there is no old one. */
  merge(record: number, edgesStart: number, edgesEnd: number): void {
    const old = this.#old;
    const edges = this.#edges;
    const labels = this.#labels;
    const entries = this.#entries;
    entries.length = this.#lists.length = 0;
    const entriesEnd = record < 0 ? 0 : record + 1 + old[record]! * ENTRY_WORDS;
    for (let entry = record + 1, list = entriesEnd, edge = edgesStart; entry < entriesEnd || edge < edgesEnd;) {
      const label = edge < edgesEnd ? edges[edge + 1]! : -1;
      let order = label < 0 ? -1 : 1;
      if (label >= 0 && entry < entriesEnd) {
        order = old[entry]! - labels[2 * label]! || old[entry + 1]! - labels[2 * label + 1]!;
      }
      entries.push(order < 0 ? old[entry]! : labels[2 * label]!);
      entries.push(order < 0 ? old[entry + 1]! : labels[2 * label + 1]!);
      const listEnd = order <= 0 ? record + old[entry + 2]! : list;
      if (order <= 0) entry += ENTRY_WORDS;
      let runEnd = edge;
      while (order >= 0 && runEnd < edgesEnd && edges[runEnd + 1] === label) runEnd += 2;
      this.#mergeList(list, listEnd, edge, runEnd);
      entries.push(this.#lists.length);
      list = listEnd;
      edge = runEnd;
    }
    for (let at = 2; at < entries.length; at += ENTRY_WORDS) entries.words[at]! += 1 + entries.length;
    this.output.push(entries.length / ENTRY_WORDS);
    this.output.append(entries.words, 0, entries.length);
    this.output.append(this.#lists.words, 0, this.#lists.length);
  }

  #mergeList(listStart: number, listEnd: number, runStart: number, runEnd: number): void {
    const old = this.#old;
    const edges = this.#edges;
    for (let at = listStart, edge = runStart, last = 0; at < listEnd || edge < runEnd;) {
      const isOld = edge === runEnd || (at < listEnd && old[at]! <= edges[edge]!);
      const neighbour = isOld ? old[at++]! : edges[edge]!;
      if (!isOld) edge += 2;
      if (neighbour !== last) this.#lists.push((last = neighbour));
    }
  }
}

/** Visits each vertex with each of its predicates once, and the number of its edges with it in all graphs. */
export function forEachPredicate(
  { starts, records }: Edges,
  visit: (index: number, predicate: number, edgeCount: number) => void,
): void {
  for (let index = 0; index + 1 < starts.length; index++) {
    const record = starts[index]!;
    if (record === starts[index + 1]) continue;
    const entriesEnd = record + 1 + records[record]! * ENTRY_WORDS;
    for (let entry = record + 1, listStart = entriesEnd - record; entry < entriesEnd; entry += ENTRY_WORDS) {
      if (entry + ENTRY_WORDS < entriesEnd && records[entry + ENTRY_WORDS] === records[entry]) continue;
      visit(index, records[entry]!, records[entry + 2]! - listStart);
      listStart = records[entry + 2]!;
    }
  }
}

export function withPredicateIndex({ node, nodeCount }: Partition, edges: Edges): Adjacency {
  const cursors = new Map<number, { at: number }>();
  forEachPredicate(edges, (_, predicate) => {
    const cursor = cursors.get(predicate);
    if (cursor) cursor.at++;
    else cursors.set(predicate, { at: 1 });
  });
  const predicates = sharedCopy(Uint32Array.from(cursors.keys()).sort());
  const vertexStarts = sharedWords(predicates.length + 1);
  predicates.forEach((predicate, position) => {
    const cursor = cursors.get(predicate)!;
    vertexStarts[position + 1] = vertexStarts[position]! + cursor.at;
    cursor.at = vertexStarts[position]!;
  });
  const vertices = sharedWords(vertexStarts[predicates.length]!);
  forEachPredicate(
    edges,
    (index, predicate) => (vertices[cursors.get(predicate)!.at++] = idOf(index, node, nodeCount)),
  );
  return { starts: edges.starts, records: edges.records, predicates, vertexStarts, vertices };
}

/** The labels must be sorted. */
export function withQuads(
  base: Partition,
  old: Edges,
  side: Side,
  { quads, labels }: LabelledQuads,
  termCount: number,
): Edges {
  const edges = groupEdges(base, side, quads, termCount);
  const writer = new RecordWriter(old.records, edges.words, labels);
  const starts = sharedWords(termCount + 1);
  for (let index = 0; index < termCount; index++) {
    const hasOld = index + 1 < old.starts.length && old.starts[index] !== old.starts[index + 1];
    const start = 2 * edges.starts[index]!;
    const end = 2 * edges.starts[index + 1]!;
    if (start < end) {
      sortEdges(edges.words, start, end);
      writer.merge(hasOld ? old.starts[index]! : -1, start, end);
    } else if (hasOld) writer.output.append(old.records, old.starts[index]!, old.starts[index + 1]!);
    starts[index + 1] = writer.output.length;
  }
  return { starts, records: sharedCopy(writer.output.used) };
}

export function withEdits(old: Edges, layer: Layer, side: Side, termCount: number): Edges {
  const patcher = new Patcher(layer, side);
  const output = new WordList('the edges of one direction', undefined, old.records.length);
  const starts = sharedWords(termCount + 1);
  const oldStartOf = (index: number): number => old.starts[Math.min(index, old.starts.length - 1)]!;
  for (let index = 0; index < termCount; index++) {
    const [start, end, latest] = [oldStartOf(index), oldStartOf(index + 1), patcher.latestOf(index)];
    if (latest === 0) output.append(old.records, start, end);
    else patcher.patch(old.records, start < end ? start : -1, 0, latest, output);
    starts[index + 1] = output.length;
  }
  return { starts, records: sharedCopy(output.used) };
}
