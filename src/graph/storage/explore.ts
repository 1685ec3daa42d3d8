import type { QueryMemory } from '../memory.js';
import { DEFAULT_GRAPH, idOf, isStored, ownerOf, UNBOUND } from '../model/ids.js';
import { TableBuilder, type Pace, type Table } from '../model/table.js';
import { BEHIND, candidatesOf, countOf, NO_VERTICES, STEP_EDITS, type Candidates } from './candidates.js';
import { dictionaryOf } from './dictionary.js';
import { MergedLists } from './merged-lists.js';
import { recordsOf } from './own-records.js';
import { ENTRY_WORDS, type Partition, type Side } from './partition.js';
import { entriesEnd, findEntry, holds, listStart, lowerBound, type Records } from './records.js';

/** An id, or `~column` for a variable, which a step binds where a row leaves it unbound and checks elsewhere. */
export type Operand = number;

/** As a step's graph: the merge of its `graphs`, or without them of all graphs, the default one too. */
export const MERGED = 0;

/** For asking only whether a row has some match: each row gives so many at most. */
export interface Sample {
  readonly limit: number;
  hasLeftOut: boolean;
}

/** One triple pattern, followed from one of its ends. */
export interface Step {
  /** `out` goes from the subject to the object. */
  readonly side: Side;
  readonly from: Operand;
  readonly predicate: Operand;
  readonly to: Operand;
  /** A variable stands for named graphs only. */
  readonly graph: Operand;
  /** Sorted. The only graphs that a variable or `MERGED` may stand for. */
  readonly graphs?: readonly number[];
  /** `from` may be unbound: it is then bound to each vertex of the predicate index first. */
  readonly scans: boolean;
  readonly sample?: Sample;
  /** Nothing reads `to`, so one neighbour may stand for all. */
  readonly needsOne?: boolean;
}

/** Work is counted in rows and list items looked at. `spend` throws to end the query. */
export interface WorkMeter extends Pace {
  spend(work: number): void;
}

/** How many of so many to take. */
function sampled(count: number, sample: Sample | undefined): number {
  if (!sample || count <= sample.limit) return count;
  sample.hasLeftOut = true;
  return sample.limit;
}

/** Nearly every step: its predicate and its graph are known. It stops when `output` is full, and goes on from there. */
class ListWalk {
  row = 0;
  /** How much of that row's list has been taken. */
  #takenCount = 0;

  run(
    records: Records,
    { from, predicate, to, graph, sample, needsOne }: Step,
    { ids, width, rowCount }: Table,
    output: TableBuilder,
  ): void {
    for (; this.row < rowCount && !output.isFull; this.row++) {
      const offset = this.row * width;
      const record = records.startOf(from < 0 ? ids[offset + ~from]! : from);
      if (record < 0) continue;
      const { words } = records;
      const entry = findEntry(words, record, predicate, graph);
      if (entry === entriesEnd(words, record) || words[entry] !== predicate || words[entry + 1] !== graph) continue;
      const start = listStart(words, record, entry);
      const end = record + words[entry + 2]!;
      const target = to < 0 ? ids[offset + ~to]! : to;
      if (target !== UNBOUND) {
        if (holds(words, start, end, target)) output.copyRow(ids, offset);
        continue;
      }
      for (
        let at = start + this.#takenCount, last = start + (needsOne ? 1 : sampled(end - start, sample));
        at < last;
        at++
      ) {
        if (output.isFull) return void (this.#takenCount = at - start);
        const copy = output.copyRow(ids, offset);
        output.ids[copy + ~to] = words[at]!;
      }
      this.#takenCount = 0;
    }
  }
}

/** Binds the operand, or checks it: one variable may stand in two places. */
function unify(ids: Uint32Array, offset: number, operand: Operand, value: number): boolean {
  if (operand >= 0) return true;
  return (ids[offset + ~operand] ||= value) === value;
}

function allows({ graph, graphs }: Pick<Step, 'graph' | 'graphs'>, actual: number): boolean {
  if (graph > MERGED) return true;
  return graphs ? holds(graphs, 0, graphs.length, actual) : graph === MERGED || actual !== DEFAULT_GRAPH;
}

/** Without a predicate it follows all but the barred ones. It may visit a vertex twice. Returns how much it looked at. */
export function forEachNeighbour(
  records: Records,
  vertex: number,
  link: Pick<Step, 'predicate' | 'graph' | 'graphs'> & { barred: readonly number[] },
  visit: (neighbour: number) => void,
): number {
  const { predicate, graph, barred } = link;
  const record = records.startOf(vertex);
  if (record < 0) return 0;
  const { words } = records;
  let count = 0;
  for (
    let entry = findEntry(words, record, predicate, predicate && graph);
    entry < entriesEnd(words, record);
    entry += ENTRY_WORDS
  ) {
    const isOtherGraph = graph !== MERGED && words[entry + 1] !== graph;
    if (predicate !== UNBOUND && (words[entry] !== predicate || isOtherGraph)) break;
    count++;
    if (isOtherGraph || !allows(link, words[entry + 1]!) || barred.includes(words[entry]!)) continue;
    for (let at = listStart(words, record, entry); at < record + words[entry + 2]!; at++, count++) visit(words[at]!);
  }
  return count;
}

const valueIn = (ids: Uint32Array, offset: number, operand: Operand): number =>
  operand < 0 ? ids[offset + ~operand]! : operand;

function* walkEntries(
  records: Records,
  step: Step,
  input: Table,
  output: TableBuilder,
  meter: WorkMeter,
): Generator<Table> {
  const { ids, width, rowCount } = input;
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const record = records.startOf(valueIn(ids, offset, step.from));
    if (record < 0) continue;
    const { words } = records;
    const predicate = valueIn(ids, offset, step.predicate);
    const graph = valueIn(ids, offset, step.graph);
    const target = valueIn(ids, offset, step.to);
    let leftCount = step.sample?.limit ?? Infinity;
    for (
      let entry = findEntry(words, record, predicate, predicate && graph);
      entry < entriesEnd(words, record);
      entry += ENTRY_WORDS
    ) {
      const isOtherGraph = graph !== UNBOUND && words[entry + 1] !== graph;
      if (predicate !== UNBOUND && (words[entry] !== predicate || isOtherGraph)) break;
      meter.spend(1);
      if (isOtherGraph || !allows(step, words[entry + 1]!)) continue;
      let at = listStart(words, record, entry);
      let end = record + words[entry + 2]!;
      if (target !== UNBOUND) at = lowerBound(words, at, end, target);
      if (target !== UNBOUND) end = Math.min(end, words[at] === target ? at + 1 : at);
      for (; at < end && --leftCount >= 0; at++) {
        const copy = output.copyRow(ids, offset);
        const row = output.ids;
        const fits =
          unify(row, copy, step.predicate, words[entry]!) &&
          unify(row, copy, step.graph, words[entry + 1]!) &&
          unify(row, copy, step.to, words[at]!);
        if (!fits) output.rowCount--;
        if (output.isFull) yield output.take();
      }
      if (leftCount >= 0) continue;
      step.sample!.hasLeftOut = true;
      break;
    }
  }
}

/** Extends or drops each row by one step, whatever `scans` says. `from` must be bound, to a vertex that `records` covers. */
export function* follow(records: Records, step: Step, input: Table, meter: WorkMeter): Generator<Table> {
  const output = new TableBuilder(input.width, Math.max(16, input.rowCount), meter);
  meter.spend(input.rowCount);
  if (step.predicate > 0 && step.graph > 0) {
    for (const walk = new ListWalk(); walk.row < input.rowCount;) {
      walk.run(records, step, input, output);
      if (output.isFull) yield output.take();
    }
  } else yield* (step.graph === MERGED ? walkMerged : walkEntries)(records, step, input, output, meter);
  if (output.rowCount > 0) yield output.take();
}

/** Up to so many graphs, a target is looked for in each, and no list is merged for it. */
const MAX_SEARCHED_LISTS = 8;

/** A triple that several of the merged graphs have counts once. */
function* walkMerged(
  records: Records,
  step: Step,
  { ids, width, rowCount }: Table,
  output: TableBuilder,
  meter: WorkMeter,
): Generator<Table> {
  /** Of the entries of one predicate. With a target, it may leave out the others. */
  const neighboursOf = (
    words: Uint32Array,
    record: number,
    first: number,
    last: number,
    target: number,
  ): Uint32Array => {
    const isSearched = target !== UNBOUND && last - first <= MAX_SEARCHED_LISTS * ENTRY_WORDS;
    const lists = MergedLists.of(words, step.graphs);
    const kept = lists.get(first);
    if (kept) return kept;
    const ranges: number[] = [];
    for (let entry = first; entry < last; entry += ENTRY_WORDS) {
      meter.spend(1);
      if (!allows(step, words[entry + 1]!)) continue;
      const [start, end] = [listStart(words, record, entry), record + words[entry + 2]!];
      if (!isSearched) ranges.push(start, end);
      else if (holds(words, start, end, target)) return words.subarray(start, end);
    }
    if (ranges.length <= 2) return words.subarray(ranges[0] ?? 0, ranges[1] ?? 0);
    meter.spend(record + words[last - 1]! - ranges[0]!);
    return lists.merge(first, ranges);
  };
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const record = records.startOf(step.from < 0 ? ids[offset + ~step.from]! : step.from);
    if (record < 0) continue;
    const { words } = records;
    const wanted = step.predicate < 0 ? ids[offset + ~step.predicate]! : step.predicate;
    const target = step.to < 0 ? ids[offset + ~step.to]! : step.to;
    for (let first = findEntry(words, record, wanted, 0), last; first < entriesEnd(words, record); first = last) {
      const predicate = words[first]!;
      if (wanted !== UNBOUND && predicate !== wanted) break;
      last = findEntry(words, record, predicate + 1, 0);
      let [items, at, end] = [words, listStart(words, record, first), record + words[first + 2]!];
      if (last > first + ENTRY_WORDS || !allows(step, words[first + 1]!)) {
        items = neighboursOf(words, record, first, last, target);
        [at, end] = [0, items.length];
      } else meter.spend(1);
      if (target !== UNBOUND) at = lowerBound(items, at, end, target);
      if (target !== UNBOUND) end = Math.min(end, items[at] === target ? at + 1 : at);
      for (end = at + sampled(end - at, step.sample); at < end; at++) {
        const copy = output.copyRow(ids, offset);
        const row = output.ids;
        if (!(unify(row, copy, step.predicate, predicate) && unify(row, copy, step.to, items[at]!))) output.rowCount--;
        if (output.isFull) yield output.take();
      }
    }
  }
}

/** Binds `from` to each of our vertices that may match. A row that has it bound goes on only at the vertex's owner. */
export function* scan(
  partition: Partition,
  { side, from, predicate, graph, sample }: Step,
  { ids, width, rowCount }: Table,
  meter: WorkMeter,
): Generator<Table> {
  const { node, nodeCount } = partition;
  const { starts } = partition.sides[side];
  const marks = partition.layer?.arrays.marks[side];
  const output = new TableBuilder(width, 256, meter);
  for (let offset = 0; offset < rowCount * width; offset += width) {
    const bound = ids[offset + ~from]!;
    let listed: Candidates | typeof BEHIND | undefined;
    if (bound === UNBOUND) {
      const [ownPredicate, ownGraph] = [valueIn(ids, offset, predicate), valueIn(ids, offset, graph)];
      while ((listed = candidatesOf(partition, side, ownPredicate, ownGraph)) === BEHIND) meter.spend(4 * STEP_EDITS);
    } else
      listed = [Uint32Array.from(isStored(bound) && ownerOf(bound, nodeCount) === node ? [bound] : []), NO_VERTICES];
    const [flat, newcomers] = listed ?? [];
    const count = sampled(listed ? countOf(listed) : dictionaryOf(partition).size, sample);
    meter.spend(1);
    for (let index = 0; index < count; index++) {
      if (!flat && !(index + 1 < starts.length && starts[index] !== starts[index + 1]) && !marks?.[index]) continue;
      const copy = output.copyRow(ids, offset);
      if (!flat) output.ids[copy + ~from] = idOf(index, node, nodeCount);
      else output.ids[copy + ~from] = index < flat.length ? flat[index]! : newcomers![index - flat.length]!;
      if (output.isFull) yield output.take();
    }
  }
  if (output.rowCount > 0) yield output.take();
}

/**
 * Runs steps that all leave from the same operand, of which only the first may scan, on rows whose vertex is ours. It adds
 * the rows that each step gives to `counts`.
 */
export function* explore(
  partition: Partition,
  steps: readonly Step[],
  input: Table,
  meter: WorkMeter & Pick<QueryMemory, 'carry'>,
  counts: number[],
  index = 0,
): Generator<Table> {
  const step = steps[index]!;
  const records = recordsOf(partition, step.side, step.predicate, meter);
  for (const start of step.scans ? scan(partition, step, input, meter) : [input]) {
    for (const table of follow(records, step, start, meter)) {
      counts[index] = (counts[index] ?? 0) + table.rowCount;
      meter.spend(table.rowCount);
      const byteLength = 4 * table.ids.length;
      meter.carry(byteLength);
      try {
        if (index + 1 === steps.length) yield table;
        else yield* explore(partition, steps, table, meter, counts, index + 1);
      } finally {
        meter.carry(-byteLength);
      }
    }
  }
}
