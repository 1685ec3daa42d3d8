import { keyOfValue, Kind, type Cell } from '../expressions/index.js';
import { Account, bytesOfText } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { copyOf, emitIfAny, keepRows, narrow } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** Gives the ids of the cells that `produce` hands over, by their rows. */
export async function internAll(
  context: Context,
  rowCount: number,
  produce: (take: (cell: Cell, row: number) => void) => void | Promise<void>,
): Promise<Uint32Array> {
  const { terms, budget } = context;
  const ids = new Uint32Array(rowCount);
  // Other nodes are asked for all of theirs at once. Until then, the text is counted as it piles up.
  const foreignRows: number[] = [];
  const foreignKeys: string[] = [];
  const memory = new Account(budget);
  try {
    await produce((cell, row) => {
      if (cell.kind === Kind.error) return;
      ids[row] = cell.id || (cell.kind === Kind.integer && !cell.value ? terms.internInteger(cell.number) : UNBOUND);
      if (ids[row] !== UNBOUND) return;
      const key = keyOfValue(cell.toValue(context)!);
      budget.spend(20 + (key.length >> 4));
      if ((ids[row] = terms.internHere(key)) !== UNBOUND) return;
      memory.holdHeap(bytesOfText(key));
      foreignRows.push(row);
      foreignKeys.push(key);
    });
  } finally {
    memory[Symbol.dispose]();
  }
  if (foreignKeys.length > 0)
    (await terms.internElsewhere(foreignKeys)).forEach((id, at) => (ids[foreignRows[at]!] = id));
  return ids;
}

export function extend(
  context: Context,
  operator: OperatorOf<'extend'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  return context.run(operator.input, input, scope, async (rows) => {
    const table = copyOf(rows);
    const { ids, width, rowCount } = table;
    const clashing = new Set<number>();
    for (const { column, formula } of operator.bindings) {
      const { expression } = formula;
      const values =
        expression.kind === 'variable'
          ? narrow(table, [expression.column]).ids
          : await internAll(context, rowCount, (take) => context.evaluateCells(formula, table, scope, take));
      for (let row = 0; row < rowCount; row++) {
        const id = values[row]!;
        // The rows that flow in may have bound the column already.
        if (id !== UNBOUND && (ids[row * width + column] ||= id) !== id) clashing.add(row);
      }
    }
    await emitIfAny(clashing.size > 0 ? keepRows(table, (_, row) => !clashing.has(row)) : table, emit);
  });
}

export function project(
  context: Context,
  operator: OperatorOf<'project' | 'distinct'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const columns = scope.substituted ? [...new Set([...operator.columns, ...scope.substituted])] : operator.columns;
  return context.run(operator.input, input, scope, (table) => {
    const { width, rowCount } = table;
    if (columns.length === width) return emit(table);
    const ids = new Uint32Array(rowCount * width);
    for (const column of columns) for (let at = column; at < ids.length; at += width) ids[at] = table.ids[at]!;
    return emit({ width, rowCount, ids });
  });
}

export async function distinct(
  context: Context,
  operator: OperatorOf<'project' | 'distinct'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  using seen = new TupleSet(operator.columns, context.budget);
  await context.run(operator.input, input, scope, (table) =>
    emitIfAny(
      keepRows(table, (offset) => seen.addIfNew(table.ids, offset)),
      emit,
    ),
  );
}

/** It stops what is below it once it has enough. */
export async function slice(
  context: Context,
  operator: OperatorOf<'slice'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { start, length } = operator;
  const enough = Symbol('enough');
  let seenCount = 0;
  if (length === 0) return;
  try {
    await context.run(operator.input, input, scope, async ({ ids, width, rowCount }) => {
      const [first, end] = [Math.max(0, start - seenCount), Math.min(rowCount, start + length - seenCount)];
      seenCount += rowCount;
      if (first < end) await emit({ width, rowCount: end - first, ids: ids.slice(first * width, end * width) });
      // eslint-disable-next-line @typescript-eslint/only-throw-error -- An Error would cost more than a light query.
      if (seenCount >= start + length) throw enough;
    });
  } catch (error) {
    if (error !== enough) throw error;
  }
}
