import { createAggregate, valueOfKey, type Aggregate, type Value } from '../expressions/index.js';
import { UNBOUND } from '../model/ids.js';
import { CHUNK_ROWS, type Table } from '../model/table.js';
import { XSD } from '../model/terms.js';
import type { Aggregation, OperatorOf } from '../query/plan.js';
import type { Context } from './context.js';
import { internAll, keyOrNone } from './modifiers.js';
import { narrow } from './rows.js';
import { TupleSet } from './tuple-set.js';
import type { Emit, Scope } from './types.js';

const AGGREGATE_BYTES = 128;

/** One aggregate of a query, for all its groups. */
class Tally {
  readonly #context: Context;
  readonly #aggregation: Aggregation;
  /** The columns that make a row different, where it is DISTINCT or only counts. */
  readonly #columns: number[] | undefined;
  /** Of a group's number and those columns, or its number and a value's id. */
  readonly #seen: TupleSet | undefined;
  readonly #counts: number[] = [];
  readonly #aggregates: (Aggregate | undefined)[] = [];

  constructor(context: Context, aggregation: Aggregation, visibleColumns: number[]) {
    const expression = aggregation.formula?.expression;
    this.#context = context;
    this.#aggregation = aggregation;
    this.#columns = !expression ? visibleColumns : expression.kind === 'variable' ? [expression.column] : undefined;
    const columns = Array.from({ length: 1 + (this.#columns?.length ?? 1) }, (_, column) => column);
    this.#seen = aggregation.isDistinct ? new TupleSet(columns, context.budget) : undefined;
  }

  /** Counting rows or a variable needs no term. */
  get #onlyCounts(): boolean {
    return this.#aggregation.name === 'count' && this.#columns !== undefined;
  }

  async add(table: Table, groups: number[], scope: Scope): Promise<void> {
    const context = this.#context;
    const { name, formula } = this.#aggregation;
    const { ids, width, rowCount } = table;
    const valueAt = this.#onlyCounts ? undefined : await context.prepare(formula!, table, scope);
    // RAND() must be worked out once.
    const values = valueAt && Array.from({ length: rowCount }, (_, row) => valueAt(row * width));
    const isNew = await this.#sifter(table, groups, values);
    for (let row = 0; row < rowCount; row++) {
      const group = groups[row]!;
      if (isNew && !isNew(row)) continue;
      if (!values) {
        if (!formula || ids[row * width + this.#columns![0]!] !== UNBOUND)
          this.#counts[group] = (this.#counts[group] ?? 0) + 1;
        continue;
      }
      if (name === 'group_concat') context.budget.hold(16 + 2 * (keyOrNone(values[row])?.length ?? 0));
      this.#aggregateOf(group).add(values[row]);
    }
  }

  resultOf(group: number): Value | undefined {
    return this.#onlyCounts
      ? valueOfKey(`"${this.#counts[group] ?? 0}"^^<${XSD}integer>`)
      : this.#aggregateOf(group).result();
  }

  #aggregateOf(group: number): Aggregate {
    const { name, separator } = this.#aggregation;
    return (this.#aggregates[group] ??= createAggregate(name, separator, this.#context));
  }

  async #sifter(
    table: Table,
    groups: number[],
    values: (Value | undefined)[] | undefined,
  ): Promise<((row: number) => boolean) | undefined> {
    const seen = this.#seen;
    if (!seen) return undefined;
    const { ids, width } = narrow(table, [0, ...(this.#columns ?? [0])]);
    groups.forEach((group, row) => (ids[row * width] = group));
    if (!this.#columns)
      (await internAll(this.#context, table.rowCount, (row) => values![row])).forEach(
        (id, row) => (ids[row * width + 1] = id),
      );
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
  using keys = new TupleSet(columns, budget);
  const tallies = aggregations.map((aggregation) => new Tally(context, aggregation, visibleColumns));
  // Without GROUP BY there is one group, even of no rows.
  if (columns.length === 0) keys.add(input.ids, 0);
  await context.run(operator.input, input, scope, async (table) => {
    const sizeBefore = keys.size;
    const groups = new Array<number>(table.rowCount);
    for (let row = 0; row < table.rowCount; row++) groups[row] = keys.add(table.ids, row * width);
    budget.spend(table.rowCount * (1 + tallies.length));
    budget.hold((keys.size - sizeBefore) * tallies.length * AGGREGATE_BYTES);
    for (const tally of tallies) await tally.add(table, groups, scope);
  });
  for (let first = 0; first < keys.size; first += CHUNK_ROWS) {
    const rowCount = Math.min(CHUNK_ROWS, keys.size - first);
    const ids = new Uint32Array(rowCount * width);
    for (let row = 0; row < rowCount; row++) {
      columns.forEach((column, at) => (ids[row * width + column] = keys.tuples[(first + row) * columns.length + at]!));
    }
    for (const [at, { column }] of aggregations.entries()) {
      const results = await internAll(context, rowCount, (row) => tallies[at]!.resultOf(first + row));
      results.forEach((id, row) => (ids[row * width + column] = id));
    }
    await emit({ width, rowCount, ids });
  }
}
