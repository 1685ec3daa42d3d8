import { Account, type MemoryCounter } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { TableBuilder, unitTable, type Table } from '../model/table.js';
import { takesSeeds } from '../query/planner.js';
import type { Operator, OperatorOf } from '../query/plan.js';
import type { Budget } from './budget.js';
import type { Context } from './context.js';
import { findMatches, seedsOf } from './existence.js';
import { graphUseOf, inEachGraph, withGraphs } from './graphs.js';
import { copyOf, emitIfAny, isAlwaysBound, keepRows, numbered, RowStore, splitByValues } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

/** What an index takes of the heap besides its arrays' contents. */
const INDEX_BYTES = 1024;

/** Inside an EXISTS, the columns that the operator names and the outer row has bound. */
export const outerColumnsOf = ({ outerColumns }: Operator, { substituted }: Scope): number[] =>
  outerColumns.filter((column) => substituted?.includes(column));

/** The rows of one side of a join, found by the columns that both sides always bind. */
export class JoinIndex {
  readonly #rows: Table;
  readonly #budget: Budget;
  readonly #memory: MemoryCounter;
  readonly #alwaysBound: number[];
  readonly #indexes = new Map<string, { keys: TupleSet; firsts: Int32Array; nexts: Int32Array }>();

  constructor(rows: Table, budget: Budget, memory: MemoryCounter = budget) {
    this.#rows = rows;
    this.#budget = budget;
    this.#memory = memory;
    memory.holdHeap(8 * rows.width);
    this.#alwaysBound = Array.from({ length: rows.width }, (_, column) => column).filter((column) =>
      isAlwaysBound(rows, column),
    );
  }

  /** Of what the operator matches by itself or, inside an EXISTS, from a seed that has terms of the outer row. */
  static async of(
    context: Context,
    operator: Operator,
    scope: Scope,
    seed = unitTable(context.width),
    memory: MemoryCounter = context.budget,
  ): Promise<JoinIndex> {
    const rows = new RowStore(context.width, memory);
    const substituted = outerColumnsOf(operator, scope);
    await context.run(operator, seed, { ...scope, substituted, sample: undefined }, (table) => rows.append(table));
    return new JoinIndex(rows.take(), context.budget, memory);
  }

  async join(input: Table, emit: Emit): Promise<void> {
    const { ids, width, rowCount } = input;
    const [theirs, output] = [this.#rows.ids, new TableBuilder(width, 16, this.#budget)];
    const { keys, firsts, nexts } = this.#indexFor(input, this.#alwaysBound);
    for (let offset = 0; offset < rowCount * width; offset += width) {
      for (let row = firsts[keys.find(ids, offset) + 1]! - 1; row >= 0; row = nexts[row]! - 1) {
        this.#budget.spend(1);
        const copy = output.copyRow(ids, offset);
        let column = 0;
        for (; column < width; column++) {
          const id = theirs[row * width + column]!;
          if (id !== UNBOUND && (output.ids[copy + column] ||= id) !== id) break;
        }
        if (column < width) output.rowCount--;
        if (output.isFull) await Promise.all([emit(output.take()), this.#budget.pause]);
      }
    }
    if (output.rowCount > 0) await emit(output.take());
  }

  /** Drops the rows that agree with one of ours on those columns, and share a binding with it. */
  subtract(input: Table, columns: number[]): Table {
    const { ids, width } = input;
    const theirs = this.#rows.ids;
    const { keys, firsts, nexts } = this.#indexFor(
      input,
      this.#alwaysBound.filter((column) => columns.includes(column)),
    );
    return keepRows(input, (offset) => {
      for (let row = firsts[keys.find(ids, offset) + 1]! - 1; row >= 0; row = nexts[row]! - 1) {
        this.#budget.spend(1 + columns.length);
        const shared = columns.filter(
          (column) => ids[offset + column] !== UNBOUND && theirs[row * width + column] !== UNBOUND,
        );
        if (shared.length > 0 && shared.every((column) => ids[offset + column] === theirs[row * width + column]))
          return false;
      }
      return true;
    });
  }

  /** Rows and keys are counted from 1 in the chains, so that 0 ends one. */
  #indexFor(input: Table, candidates: number[]): { keys: TupleSet; firsts: Int32Array; nexts: Int32Array } {
    const { ids, width, rowCount } = this.#rows;
    const columns = candidates.filter((column) => isAlwaysBound(input, column));
    const name = columns.join();
    this.#budget.spend(input.rowCount);
    if (this.#indexes.has(name)) return this.#indexes.get(name)!;
    this.#budget.spend(2 * rowCount);
    this.#memory.hold(8 * rowCount);
    this.#memory.holdHeap(INDEX_BYTES + 12 * columns.length);
    const index = {
      keys: new TupleSet(columns, this.#budget, this.#memory),
      firsts: new Int32Array(rowCount + 1),
      nexts: new Int32Array(rowCount),
    };
    for (let row = rowCount - 1; row >= 0; row--) {
      const key = index.keys.add(ids, row * width) + 1;
      index.nexts[row] = index.firsts[key]!;
      index.firsts[key] = row + 1;
    }
    this.#indexes.set(name, index);
    return index;
  }
}

/** The operator runs by itself, once for all rows that come, and they are looked up in what it gave. */
export async function joinKept(
  context: Context,
  operator: Operator,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const own = { graph: scope.graph, graphs: scope.graphs };
  const index = await context.keep('alone', operator, own, () => JoinIndex.of(context, operator, own));
  return index.join(input, emit);
}

/**
 * For an operator that must not see the rows. A subquery is told only the terms that it will be joined on, where that
 * saves work. Inside an EXISTS an operator does see the outer row, so it runs once for each set of terms that it takes
 * from there. `dispatch` runs it whatever rows it gets.
 */
export async function joinAlone(
  context: Context,
  operator: Operator,
  input: Table,
  scope: Scope,
  emit: Emit,
  dispatch: (seeds: Table, scope: Scope, emit: Emit) => void | Promise<void>,
): Promise<void> {
  const substituted = outerColumnsOf(operator, scope);
  const own = { graph: scope.graph, graphs: scope.graphs };
  if (substituted.length > 0) {
    for (const [seed, rows] of splitByValues(input, substituted)) {
      using memory = new Account(context.budget);
      const index = new JoinIndex(rows, context.budget, memory);
      await context.run(operator, seed, { ...own, substituted }, (found) => index.join(found, emit));
    }
    return;
  }
  const keys =
    takesSeeds(operator) && !operator.isVolatile
      ? operator.certain.filter((column) => isAlwaysBound(input, column))
      : [];
  const rowCount = context.countInflow(operator, input.rowCount);
  if (keys.length === 0 || !context.planner.prefersSeeds(operator, keys, graphUseOf(scope, input), rowCount))
    return joinKept(context, operator, input, scope, emit);
  using memory = new Account(context.budget);
  const index = new JoinIndex(input, context.budget, memory);
  await dispatch(seedsOf(context, input, keys)[0], own, (found) => index.join(found, emit));
}

export function joinOptional(
  context: Context,
  operator: OperatorOf<'optional'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { right, rowColumn } = operator;
  const extend = async (left: Table): Promise<void> => {
    const isMatched = new Uint8Array(left.rowCount + 1);
    await context.run(right, numbered(left, rowColumn), { ...scope, sample: undefined }, (found) => {
      const kept = copyOf(found);
      for (let at = rowColumn; at < kept.ids.length; at += kept.width) {
        isMatched[kept.ids[at]!] = 1;
        kept.ids[at] = UNBOUND;
      }
      return emit(kept);
    });
    await emitIfAny(
      keepRows(left, (_, row) => !isMatched[row + 1]),
      emit,
    );
  };
  return context.run(operator.input, input, scope, (left) => withGraphs(context, left, scope, extend));
}

/** Where the two sides may lack what they share, the right one is matched in full. */
async function subtractInFull(
  context: Context,
  operator: OperatorOf<'minus'>,
  left: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { right, sharedColumns } = operator;
  const substituted = outerColumnsOf(right, scope);
  if (substituted.length === 0) {
    const index = await context.keep('minus', operator, scope, () => JoinIndex.of(context, right, scope));
    return emitIfAny(index.subtract(left, sharedColumns), emit);
  }
  for (const [seed, rows] of splitByValues(left, substituted)) {
    using memory = new Account(context.budget);
    const index = await JoinIndex.of(context, right, scope, seed, memory);
    await emitIfAny(index.subtract(rows, sharedColumns), emit);
  }
}

export function subtract(
  context: Context,
  operator: OperatorOf<'minus'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { right, sharedColumns, rowColumn } = operator;
  const dropMatched = async (left: Table): Promise<void> => {
    const hasMatch = await findMatches(
      context,
      { pattern: right, columns: sharedColumns, rowColumn, substitutes: false },
      left,
      scope,
    );
    await emitIfAny(
      keepRows(left, (_, row) => !hasMatch(row)),
      emit,
    );
  };
  return context.run(operator.input, input, scope, (left) => {
    if (sharedColumns.length === 0) return emit(left);
    const alwaysShare = sharedColumns.some((column) => right.certain.includes(column) && isAlwaysBound(left, column));
    if (alwaysShare && !right.isVolatile && outerColumnsOf(right, scope).length === 0)
      return withGraphs(context, left, scope, dropMatched);
    return inEachGraph(context, left, scope, (rows, own) => subtractInFull(context, operator, rows, own, emit));
  });
}

export async function joinValues(
  context: Context,
  operator: OperatorOf<'values'>,
  input: Table,
  emit: Emit,
): Promise<void> {
  const build = (): Promise<JoinIndex> => {
    const { width, budget } = context;
    budget.hold(4 * width * operator.rows.length);
    const ids = new Uint32Array(width * operator.rows.length);
    operator.rows.forEach((row, at) => {
      row.forEach(
        (slot, place) =>
          (ids[at * width + operator.columns[place]!] = slot === undefined ? UNBOUND : context.operandOf(slot)),
      );
    });
    return Promise.resolve(new JoinIndex({ width, rowCount: operator.rows.length, ids }, budget));
  };
  await (await context.keep('values', operator, context.defaultScope, build)).join(input, emit);
}
