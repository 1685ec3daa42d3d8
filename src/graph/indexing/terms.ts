import { Kind } from '../expressions/cells/cell.js';
import { idOf, indexOf, isStored } from '../model/ids.js';
import { checkArrayBytes } from '../storage/arrays.js';
import { placeKey, slotCountFor } from '../storage/dictionary.js';
import { emptyMeanings, ENTRY_WORDS, sharedWords, type Partition } from '../storage/partition.js';
import { entriesEnd } from '../storage/records.js';
import type { Edges } from './adjacency.js';

export type Terms = Pick<Partition, 'dictionary' | 'meanings'>;

/** The first so many terms of some arrays. */
export type TermRun = Terms & { count: number };

/** One run after another. With `newIds`, only those that have one. */
export function joinTerms(runs: readonly TermRun[], newIds: Uint32Array | undefined): Terms {
  const forEachKept = (visit: (run: TermRun, index: number) => void): void => {
    let id = idOf(0, 0, 1);
    for (const run of runs) for (let at = 0; at < run.count; at++) if (newIds?.[id++] !== 0) visit(run, at);
  };
  let [count, textBytes] = [0, 0];
  forEachKept(({ dictionary: { starts } }, index) => {
    count++;
    textBytes += starts[index + 1]! - starts[index]!;
  });
  checkArrayBytes('the terms', Math.max(textBytes, 8 * count, 4 * slotCountFor(count)));
  const text = new Uint8Array(new SharedArrayBuffer(textBytes));
  const dictionary = { text, starts: sharedWords(count + 1), slots: sharedWords(slotCountFor(count)) };
  const meanings = emptyMeanings(count);
  let [next, end] = [0, 0];
  forEachKept(({ dictionary: { text: from, starts }, meanings: { kinds, numbers } }, index) => {
    for (let at = starts[index]!, last = starts[index + 1]!; at < last; at++) text[end++] = from[at]!;
    dictionary.starts[next + 1] = end;
    meanings.kinds[next] = kinds[index]!;
    if (kinds[index]! > Kind.literal) meanings.numbers[next] = numbers[index]!;
    placeKey(dictionary, next++);
  });
  return { dictionary, meanings };
}

/** Gives each word of the records that is an id to `map`, and puts the result in its place. */
function mapIds({ starts, records }: Edges, map: (id: number) => number): void {
  for (let index = 0; index + 1 < starts.length; index++) {
    const [record, end] = [starts[index]!, starts[index + 1]!];
    if (record === end) continue;
    const lists = entriesEnd(records, record);
    for (let entry = record + 1; entry < lists; entry += ENTRY_WORDS) {
      records[entry] = map(records[entry]!);
      if (isStored(records[entry + 1]!)) records[entry + 1] = map(records[entry + 1]!);
    }
    for (let at = lists; at < end; at++) records[at] = map(records[at]!);
  }
}

/**
 * For a graph of one node: renumbers the terms so that none is left that no quad has, in the records themselves. The ids keep
 * their order, so what was sorted stays so. `newIds` has 0 for a term that goes. It gives nothing if none does.
 */
export function dropUnusedTerms(sides: readonly Edges[]): { sides: Edges[]; newIds: Uint32Array } | undefined {
  const outward = sides[0]!;
  const termCount = outward.starts.length - 1;
  const newIds = new Uint32Array(idOf(termCount, 0, 1));
  mapIds(outward, (id) => (newIds[id] = id));
  let keptCount = 0;
  for (let index = 0; index < termCount; index++) {
    const id = idOf(index, 0, 1);
    if (newIds[id] !== 0 || outward.starts[index] !== outward.starts[index + 1]) newIds[id] = idOf(keptCount++, 0, 1);
  }
  if (keptCount === termCount) return undefined;
  const renumber = (edges: Edges): Edges => {
    mapIds(edges, (id) => newIds[id]!);
    const starts = sharedWords(keptCount + 1);
    for (let index = 0; index < termCount; index++) {
      const id = newIds[idOf(index, 0, 1)]!;
      if (id !== 0) starts[indexOf(id, 1) + 1] = edges.starts[index + 1]!;
    }
    return { starts, records: edges.records };
  };
  return { sides: sides.map(renumber), newIds };
}
