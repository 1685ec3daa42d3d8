import { Cell, createAggregate, Kind, type Aggregate } from '../expressions/index.js';
import { Account, type MemoryCounter } from '../memory.js';
import { UNBOUND } from '../model/ids.js';
import { chunkRowsOf, type Table } from '../model/table.js';
import type { Aggregation, Formula, OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { internAll } from './modifiers.js';
import { narrow } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

const [COUNT_BYTES, AGGREGATE_BYTES] = [16, 224];

const FIRST_COLUMN: Formula = {
  expression: { kind: 'variable', column: 0 },
  tests: [],
  columns: [0],
  mentioned: [0],
  isVolatile: false,
  size: 1,
};

/** One aggregate of a query, for all its groups. */
class Tally {
  readonly #context: Context;
  readonly #aggregation: Aggregation;
  readonly #memory: MemoryCounter;
  /** The columns that make a row different, where it is DISTINCT or only counts. */
  readonly #columns: number[] | undefined;
  /** Of a group's number and those columns, or its number and a value's id. */
  readonly #seen: TupleSet | undefined;
  readonly #cell = new Cell();
  readonly #counts: number[] = [];
  readonly #aggregates: Aggregate[] = [];

  constructor(context: Context, aggregation: Aggregation, visibleColumns: number[], memory: MemoryCounter) {
    const expression = aggregation.formula?.expression;
    this.#context = context;
    this.#aggregation = aggregation;
    this.#memory = memory;
    this.#columns = !expression ? visibleColumns : expression.kind === 'variable' ? [expression.column] : undefined;
    const columns = Array.from({ length: 1 + (this.#columns?.length ?? 1) }, (_, column) => column);
    this.#seen = aggregation.isDistinct ? new TupleSet(columns, context.budget, memory) : undefined;
  }

  growTo(groupCount: number): void {
    const { name, separator } = this.#aggregation;
    const [counts, aggregates] = [this.#counts, this.#aggregates];
    const addedCount = groupCount - counts.length - aggregates.length;
    this.#memory.holdHeap(addedCount * (name === 'count' ? COUNT_BYTES : AGGREGATE_BYTES));
    for (let left = addedCount; left > 0; left--) {
      if (name === 'count') counts.push(0);
      else aggregates.push(createAggregate(name, separator, this.#context));
    }
  }

  async add(table: Table, groups: Uint32Array, scope: Scope): Promise<void> {
    const context = this.#context;
    const { name, formula } = this.#aggregation;
    const { ids, width, rowCount } = table;
    // RAND() must be worked out once, so the values of a DISTINCT expression are read back from their ids.
    const valueIds =
      this.#seen && !this.#columns
        ? await internAll(context, rowCount, (take) => context.evaluateCells(formula!, table, scope, take))
        : undefined;
    const isNew = this.#sifter(table, groups, valueIds);
    const take = (cell: Cell, row: number): void => {
      if (!isNew || isNew(row)) this.#take(groups[row]!, cell);
    };
    if (valueIds) await context.evaluateCells(FIRST_COLUMN, { width: 1, rowCount, ids: valueIds }, scope, take);
    else if (name !== 'count' || !this.#columns) await context.evaluateCells(formula!, table, scope, take);
    else {
      // Counting rows or a variable needs no term.
      const [counts, column] = [this.#counts, formula ? this.#columns[0]! : -1];
      for (let row = 0; row < rowCount; row++)
        if ((column < 0 || ids[row * width + column] !== UNBOUND) && (!isNew || isNew(row))) counts[groups[row]!]!++;
    }
  }

  /** It is valid until the next call. */
  resultOf(group: number): Cell {
    return this.#aggregates[group]?.result() ?? this.#cell.set(Kind.integer, this.#counts[group]!);
  }

  #take(group: number, cell: Cell): void {
    const addedBytes = this.#aggregates[group]?.add(cell);
    if (addedBytes) this.#memory.holdHeap(addedBytes);
    else if (addedBytes === undefined && cell.kind !== Kind.error) this.#counts[group]!++;
  }

  #sifter(
    table: Table,
    groups: Uint32Array,
    valueIds: Uint32Array | undefined,
  ): ((row: number) => boolean) | undefined {
    const seen = this.#seen;
    if (!seen) return undefined;
    const { ids, width, rowCount } = narrow(table, [0, ...(this.#columns ?? [0])]);
    for (let row = 0; row < rowCount; row++) {
      ids[row * width] = groups[row]!;
      if (valueIds) ids[row * width + 1] = valueIds[row]!;
    }
    return (row) => seen.addIfNew(ids, row * width);
  }
}

export async function group(
  context: Context,
  operator: OperatorOf<'group'>,
  input: Table,
  scope: Scope,
  emit: Emit,
): Promise<void> {
  const { width, budget } = context;
  const { columns, aggregations, visibleColumns } = operator;
  using memory = new Account(budget);
  const keys = new TupleSet(columns, budget, memory);
  const tallies = aggregations.map((aggregation) => new Tally(context, aggregation, visibleColumns, memory));
  // Without GROUP BY there is one group, even of no rows.
  if (columns.length === 0) keys.add(input.ids, 0);
  for (const tally of tallies) tally.growTo(keys.size);
  // Without GROUP BY it stays all zeros.
  let groups = new Uint32Array(0);
  await context.run(operator.input, input, scope, async (table) => {
    const { ids, rowCount } = table;
    if (groups.length < rowCount) groups = new Uint32Array(rowCount);
    if (columns.length > 0) keys.addAll(ids, width, rowCount, groups);
    budget.spend(rowCount * (1 + tallies.length));
    for (const tally of tallies) {
      tally.growTo(keys.size);
      await tally.add(table, groups, scope);
    }
  });
  const chunkRows = chunkRowsOf(width);
  for (let first = 0; first < keys.size; first += chunkRows) {
    const rowCount = Math.min(chunkRows, keys.size - first);
    const ids = new Uint32Array(rowCount * width);
    for (let row = 0; row < rowCount; row++) {
      // Inside an EXISTS, the input has terms of the outer row, which stay in sight.
      for (const column of scope.substituted ?? []) ids[row * width + column] = input.ids[column]!;
      columns.forEach((column, at) => (ids[row * width + column] = keys.tuples[(first + row) * columns.length + at]!));
    }
    for (const [at, { column }] of aggregations.entries()) {
      const results = await internAll(context, rowCount, (take) => {
        for (let row = 0; row < rowCount; row++) take(tallies[at]!.resultOf(first + row), row);
      });
      for (let row = 0; row < rowCount; row++) ids[row * width + column] = results[row]!;
    }
    await emit({ width, rowCount, ids });
  }
}
