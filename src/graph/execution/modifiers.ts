import { compareForOrder, keyOfValue, type Value } from '../expressions/index.js';
import { CHUNK_ROWS, TableBuilder, type Table } from '../model/table.js';
import type { OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { emitIfAny } from './joins.js';
import { copyOf, keepRows, RowStore } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** What holding a value costs besides its key. */
const VALUE_BYTES = 96;

export const keyOrNone = (value: Value | undefined): string | undefined =>
  value === undefined ? undefined : keyOfValue(value);

/** Values are turned into ids before their text can pile up unseen. */
export function internAll(
  context: Context,
  count: number,
  valueAt: (row: number) => Value | undefined,
): Promise<number[]> {
  let bytes = 0;
  const keys = Array.from({ length: count }, (_, row) => {
    const key = keyOrNone(valueAt(row));
    bytes += key?.length ?? 0;
    context.budget.hold(key?.length ?? 0);
    context.budget.spend(10 + ((key?.length ?? 0) >> 4));
    return key;
  });
  context.budget.hold(-bytes);
  return context.terms.intern(keys);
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
      let values: number[];
      if (expression.kind === 'variable')
        values = Array.from({ length: rowCount }, (_, row) => ids[row * width + expression.column]!);
      else {
        const valueAt = await context.prepare(formula, table, scope);
        values = await internAll(context, rowCount, (row) => valueAt(row * width));
      }
      // Only inside an EXISTS can the column be bound already.
      values.forEach((id, row) => id && (ids[row * width + column] ||= id) !== id && clashing.add(row));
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
  const { columns } = operator;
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

/** With a LIMIT, only the best rows so far are kept. */
export async function order(
  context: Context,
  operator: OperatorOf<'order'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { width, budget } = context;
  const { keys, keptCount } = operator;
  using rows = new RowStore(width, budget);
  let values: (Value | undefined)[][] = keys.map(() => []);
  const sorted = (): number[] => {
    budget.spend(2 * rows.rowCount * Math.log2(rows.rowCount + 1));
    const compare = (one: number, other: number): number => {
      for (let at = 0; at < keys.length; at++) {
        const difference = compareForOrder(values[at]![one], values[at]![other]);
        if (difference !== 0) return keys[at]!.isDescending ? -difference : difference;
      }
      return 0;
    };
    return Array.from({ length: rows.rowCount }, (_, row) => row)
      .sort(compare)
      .slice(0, keptCount);
  };
  const holdValue = (value: Value | undefined): Value | undefined => {
    rows.hold(VALUE_BYTES + (keyOrNone(value)?.length ?? 0));
    return value;
  };
  await context.run(operator.input, input, scope, async (table) => {
    rows.append(table);
    for (const [at, { formula }] of keys.entries()) {
      const valueAt = await context.prepare(formula, table, scope);
      for (let row = 0; row < table.rowCount; row++) values[at]!.push(holdValue(valueAt(row * width)));
    }
    if (rows.rowCount < 2 * keptCount + CHUNK_ROWS) return;
    const [best, { ids }] = [sorted(), rows.take()];
    rows[Symbol.dispose]();
    for (const row of best) rows.append({ width, rowCount: 1, ids: ids.subarray(row * width) });
    values = values.map((list) => best.map((row) => holdValue(list[row])));
  });
  const output = new TableBuilder(width);
  for (const row of sorted()) {
    output.copyRow(rows.ids, row * width);
    if (output.isFull) await emit(output.take());
  }
  await emitIfAny(output.take(), emit);
}
