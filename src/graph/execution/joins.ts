import { Account, type MemoryCounter } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { TableBuilder, unitTable, type Table } from '../model/table.js';
import type { Operator, OperatorOf } from '../query/plan.js';
import type { Budget } from './budget.js';
import type { Context } from './context.js';
import { filtered } from './filtering.js';
import { isAlwaysBound, keepRows, numbered, RowStore, splitByValues } from './rows.js';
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
    await context.run(operator, seed, { ...scope, substituted }, (table) => rows.append(table));
    return new JoinIndex(rows.take(), context.budget, memory);
  }

  async join(input: Table, emit: Emit): Promise<void> {
    const { ids, width, rowCount } = input;
    const [theirs, output] = [this.#rows.ids, new TableBuilder(width)];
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

export async function emitIfAny(table: Table, emit: Emit): Promise<void> {
  if (table.rowCount > 0) await emit(table);
}

export function joinAll(
  context: Context,
  inputs: readonly Operator[],
  input: Table,
  scope: Scope,
  emit: Emit,
): void | Promise<void> {
  const goOn = (at: number, table: Table): void | Promise<void> =>
    at === inputs.length ? emit(table) : context.run(inputs[at]!, table, scope, (next) => goOn(at + 1, next));
  return goOn(0, input);
}

/**
 * For an operator that must not see the rows: it runs by itself, and is joined with them. Inside an EXISTS it does see
 * the outer row, so it runs once for each set of terms that it takes from there.
 */
export async function joinAlone(
  context: Context,
  operator: Operator,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const substituted = outerColumnsOf(operator, scope);
  if (substituted.length === 0) {
    const index = await context.keep('alone', operator, scope, () => JoinIndex.of(context, operator, scope));
    return index.join(input, emit);
  }
  for (const [seed, rows] of splitByValues(input, substituted)) {
    using memory = new Account(context.budget);
    const index = new JoinIndex(rows, context.budget, memory);
    await context.run(operator, seed, { ...scope, substituted }, (found) => index.join(found, emit));
  }
}

export function joinOptional(
  context: Context,
  operator: OperatorOf<'optional'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { right, formula, rowColumn } = operator;
  return context.run(operator.input, input, scope, async (left) => {
    const isMatched = new Uint8Array(left.rowCount + 1);
    await context.run(right, numbered(left, rowColumn), scope, async (found) => {
      const kept = formula ? await filtered(context, formula, found, scope) : keepRows(found, () => true);
      for (let at = rowColumn; at < kept.rowCount * kept.width; at += kept.width) {
        isMatched[kept.ids[at]!] = 1;
        kept.ids[at] = UNBOUND;
      }
      await emitIfAny(kept, emit);
    });
    await emitIfAny(
      keepRows(left, (_, row) => !isMatched[row + 1]),
      emit,
    );
  });
}

export function subtract(
  context: Context,
  operator: OperatorOf<'minus'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { right, sharedColumns } = operator;
  return context.run(operator.input, input, scope, async (left) => {
    if (sharedColumns.length === 0) return emit(left);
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

/** Plain patterns find their graphs as they go. Anything else runs in one graph after another. */
export async function inGraphs(
  context: Context,
  operator: OperatorOf<'graph'>,
  input: Table,
  { substituted }: Scope,
  emit: Emit,
): Promise<void> {
  const { input: inner } = operator;
  const name = context.operandOf(operator.name);
  if (name >= 0)
    return context.isNamedGraph(name) ? context.run(inner, input, { graph: name, substituted }, emit) : undefined;
  if (inner.type === 'patterns' && inner.patterns.length > 0) {
    return context.run(inner, input, { graph: name, graphs: context.namedGraphs }, emit);
  }
  const bind = (table: Table, graph: number): Table => {
    const kept = keepRows(table, (offset) => (table.ids[offset + ~name] || graph) === graph);
    for (let row = 0; row < kept.rowCount; row++) kept.ids[row * kept.width + ~name] = graph;
    return kept;
  };
  const named = isAlwaysBound(input, ~name)
    ? [...new Set(Array.from({ length: input.rowCount }, (_, row) => input.ids[row * input.width + ~name]!))].filter(
        (id) => context.isNamedGraph(id),
      )
    : (context.namedGraphs ?? context.data.statistics.graphs);
  for (const graph of named) {
    context.budget.spend(100 + input.rowCount);
    const rows = keepRows(input, (offset) => (input.ids[offset + ~name] || graph) === graph);
    if (rows.rowCount > 0)
      await context.run(inner, rows, { graph, substituted }, (table) => emitIfAny(bind(table, graph), emit));
  }
}
