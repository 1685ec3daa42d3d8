// A tight loop has many reads of memory under way at once, while code that works on one term after another waits for each.
// So these read a little of what that code is about to need.
import { indexOf, isStored } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { DictionaryArrays, Meanings } from './partition.js';

/** Fewer rows are not worth it. */
export const PREFETCHED_ROWS = 64;

/** Writing here keeps the compiler from dropping the reads. */
const sink = new Float64Array(1);

/** Other nodes' ids lead to some term of ours, or to none, which does no harm. */
export function prefetchMeanings({ kinds, numbers }: Meanings, nodeCount: number, table: Table, column: number): void {
  const { ids, width, rowCount } = table;
  let total = 0;
  for (let at = column; at < rowCount * width; at += width) {
    const index = indexOf(ids[at]!, nodeCount);
    if (isStored(ids[at]!) && index < kinds.length) total += kinds[index]! + numbers[index]!;
  }
  sink[0] = total;
}

export function prefetchKeys(
  { text, starts }: DictionaryArrays,
  nodeCount: number,
  table: Table,
  column: number,
): void {
  const { ids, width, rowCount } = table;
  let total = 0;
  for (let at = column; at < rowCount * width; at += width) {
    const index = indexOf(ids[at]!, nodeCount);
    if (isStored(ids[at]!) && index + 1 < starts.length) total += text[starts[index]!]! + text[starts[index + 1]! - 1]!;
  }
  sink[0] = total;
}
