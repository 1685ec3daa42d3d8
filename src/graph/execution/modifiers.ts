import { bytesOfValue, compareForOrder, detached, keyOfValue, type Value } from '../expressions/index.js';
import { Account, bytesOfText } from '../memory.js';
import { CHUNK_ROWS, TableBuilder, type Table } from '../model/table.js';
import type { OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { copyOf, emitIfAny, keepRows, RowStore } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** The size of one slot in a list of values, with its slots in the lists that sorting makes. */
const SLOT_BYTES = 48;

/** Gives the ids of the values that `produce` hands over, in their order. Their text is counted as it piles up. */
export async function internAll(
  context: Context,
  produce: (take: (value: Value | undefined) => void) => void | Promise<void>,
): Promise<number[]> {
  const keys: (string | undefined)[] = [];
  {
    using memory = new Account(context.budget);
    await produce((value) => {
      const key = value && keyOfValue(value);
      const bytes = key === undefined ? 0 : bytesOfText(key);
      memory.holdHeap(bytes);
      context.budget.spend(10 + (bytes >> 4));
      keys.push(key);
    });
  }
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
      else values = await internAll(context, (take) => context.evaluate(formula, table, scope, take));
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
  using memory = new Account(budget);
  const rows = new RowStore(width, memory);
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
    memory.holdHeap(value ? bytesOfValue(value) : SLOT_BYTES);
    return value;
  };
  await context.run(operator.input, input, scope, async (table) => {
    rows.append(table);
    for (const [at, { formula }] of keys.entries()) {
      await context.evaluate(formula, table, scope, (value) => values[at]!.push(holdValue(value && detached(value))));
    }
    if (rows.rowCount < 2 * keptCount + CHUNK_ROWS) return;
    const [best, { ids }] = [sorted(), rows.take()];
    memory[Symbol.dispose]();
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
