// EXISTS and MINUS, which ask of each row only whether something matches.
import type { Table } from '../model/table.js';
import type { Operator } from '../query/plan.js';
import type { Budget } from './budget.js';
import { keepRows, splitByBound } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** Most rows that match do so at once, so long lists are followed only for those that have not. */
const LIST_LIMITS = [4, 32, 256, 4096, Infinity];

/** What this needs of the query's context. */
interface Runner {
  readonly budget: Budget;
  run(operator: Operator, input: Table, scope: Scope, emit: Emit): Promise<void>;
}

export interface Question {
  pattern: Operator;
  /** What the pattern gets of each row. */
  columns: number[];
  /** A spare one, in which the rows are numbered. */
  rowColumn: number;
  /** The terms of those columns count as constants in all of the pattern, and are not just joined with it. */
  substitutes: boolean;
}

/** A row for each different set of terms in those columns, and for each of the table's rows the number of its own. */
export function seedsOf(context: Runner, table: Table, columns: number[], areApart = false): [Table, Uint32Array] {
  const { ids, width, rowCount } = table;
  using found = new TupleSet(columns, context.budget);
  const numbers = new Uint32Array(rowCount);
  for (let row = 0; row < rowCount; row++) numbers[row] = areApart ? row : found.add(ids, row * width);
  const seedCount = areApart ? rowCount : found.size;
  const seeds = new Uint32Array(seedCount * width);
  for (const column of columns)
    for (let row = 0; row < rowCount; row++) seeds[numbers[row]! * width + column] = ids[row * width + column]!;
  context.budget.spend(2 * rowCount);
  return [{ width, rowCount: seedCount, ids: seeds }, numbers];
}

/** Gives a test of whether a row of the table has a match. Under `GRAPH ?g` the rows must have their graphs. */
export async function findMatches(
  context: Runner,
  { pattern, columns, rowColumn, substitutes }: Question,
  table: Table,
  { graph, graphs }: Scope,
): Promise<(row: number) => boolean> {
  const { width } = table;
  const [seeds, numbers] = seedsOf(context, table, graph < 0 ? [...columns, ~graph] : columns, pattern.isVolatile);
  for (let row = 0; row < seeds.rowCount; row++) seeds.ids[row * width + rowColumn] = row + 1;
  const isMatched = new Uint8Array(seeds.rowCount + 1);
  for (const [bound, all] of substitutes ? splitByBound(seeds, columns) : [[undefined, seeds] as const]) {
    const enough = Symbol('enough');
    let [rows, openCount] = [all, all.rowCount];
    const note = ({ ids, rowCount }: Table): void => {
      for (let at = rowColumn; at < rowCount * width; at += width) {
        openCount -= 1 - isMatched[ids[at]!]!;
        isMatched[ids[at]!] = 1;
      }
      // eslint-disable-next-line @typescript-eslint/only-throw-error -- An Error would cost more than a light query.
      if (openCount === 0) throw enough;
    };
    for (const limit of pattern.isVolatile ? [Infinity] : LIST_LIMITS) {
      const sample = { limit, hasLeftOut: false };
      try {
        await context.run(pattern, rows, { graph, graphs, substituted: bound, sample }, note);
      } catch (error) {
        if (error !== enough) throw error;
      }
      if (openCount === 0 || !sample.hasLeftOut) break;
      rows = keepRows(all, (offset) => isMatched[all.ids[offset + rowColumn]!] === 0);
    }
  }
  return (row) => isMatched[numbers[row]! + 1] === 1;
}
