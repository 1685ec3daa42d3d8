import { randomBytes } from 'node:crypto';
import {
  compileExpression,
  VALUE_BYTES,
  valueOfKey,
  type Environment,
  type Evaluate,
  type Value,
} from '../expressions/index.js';
import { HEAP_SHARE_BYTES } from '../memory.js';
import { DEFAULT_GRAPH, isStored, UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Formula, Operator, Slot } from '../query/plan.js';
import { Planner } from '../query/planner.js';
import type { Snapshot } from '../storage/backend.js';
import { lowerBound, MERGED, type Operand } from '../storage/explore.js';
import { FORMULA_WORK, type Budget } from './budget.js';
import { findMatches } from './existence.js';
import type { Profile } from './profile.js';
import { copyOf } from './rows.js';
import { TermTable } from './term-table.js';
import type { Emit, Prepared, Scope } from './types.js';

const CACHED_VALUES = 65_536;
const LONGEST_STRING = 2 ** 26;
const SHORT_KEY_LENGTH = 1024;
/** The size of an entry of `keep`, besides its rows. */
const KEPT_BYTES = 1024;

export type Data = Pick<Snapshot, 'partition' | 'statistics' | 'remote'>;

export type Run = (context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit) => Promise<void>;

/** All that the operators of one running query share. */
export class Context implements Environment {
  readonly terms: TermTable;
  readonly planner: Planner;
  readonly width: number;
  readonly baseIri: string | undefined;
  readonly nowMs = Date.now();
  readonly maxStringLength: number;
  readonly defaultScope: Scope = { graph: DEFAULT_GRAPH };
  /** Sorted. Undefined for all that the data has. */
  readonly namedGraphs: number[] | undefined;
  readonly #run: Run;
  #compiled: Map<Formula, Evaluate> | undefined;
  #values: Map<number, Value> | undefined;
  #valuesBytes = 0;
  /** Those that the expression at hand has read for its row. It may hold them all at once, whatever the cache drops. */
  #longValues: Map<number, Value> | undefined;
  #longBytes = 0;
  #blankPrefix: string | undefined;
  #blankCount = 0;
  #kept: Map<string, unknown> | undefined;
  /** By operator. */
  #inflows: Map<number, number> | undefined;

  constructor(
    readonly prepared: Prepared,
    readonly data: Data,
    readonly budget: Budget,
    readonly profile: Profile | undefined,
    run: Run,
  ) {
    const { plan, constants } = prepared;
    this.#run = run;
    this.planner = new Planner(data.statistics, !data.remote, constants, prepared.orders, budget);
    this.terms = new TermTable(data.partition, data.remote, plan.constants, constants, budget);
    ({ width: this.width, baseIri: this.baseIri } = plan);
    this.maxStringLength = Math.floor(Math.min(LONGEST_STRING, budget.limits.queryBytes / 4, HEAP_SHARE_BYTES / 8));
    if (plan.dataset === 'union' && data.statistics.graphs.length > 0) this.defaultScope = { graph: MERGED };
    if (typeof plan.dataset !== 'object') return;
    const idsOf = (slots: Slot[]): number[] =>
      [...new Set(slots.map((slot) => constants[slot]!))].sort((one, other) => one - other);
    const graphs = idsOf(plan.dataset.defaultGraphs);
    this.defaultScope = graphs.length === 1 ? { graph: graphs[0]! } : { graph: MERGED, graphs };
    this.namedGraphs = idsOf(plan.dataset.namedGraphs).filter((id) => this.#hasQuads(id));
  }

  /** Gives the join of the input with what the operator matches. */
  run(operator: Operator, input: Table, scope: Scope, emit: Emit): Promise<void> {
    return this.#run(this, operator, input, scope, emit);
  }

  operandOf(slot: Slot): Operand {
    return slot < 0 ? slot : this.prepared.constants[slot]!;
  }

  isNamedGraph(id: number): boolean {
    return this.namedGraphs?.includes(id) ?? this.#hasQuads(id);
  }

  /** All the rows that have come to the operator, with these. The more come, the more it pays to prepare for them. */
  countInflow({ id }: Operator, rowCount: number): number {
    const total = (this.#inflows?.get(id) ?? 0) + rowCount;
    (this.#inflows ??= new Map()).set(id, total);
    return total;
  }

  /** What an operator makes once for a graph, however often rows come to it. */
  async keep<Kept>(purpose: string, { id }: Operator, { graph }: Scope, make: () => Promise<Kept>): Promise<Kept> {
    const [kept, key] = [(this.#kept ??= new Map<string, unknown>()), `${purpose} ${id} ${graph}`];
    if (!kept.has(key)) {
      this.budget.holdHeap(KEPT_BYTES);
      kept.set(key, await make());
    }
    return kept.get(key) as Kept;
  }

  valueOf(id: number): Value {
    const values = (this.#values ??= new Map<number, Value>());
    const value = values.get(id) ?? this.#longValues?.get(id) ?? this.#readValue(id, values);
    const { length } = value.key!;
    if (length <= SHORT_KEY_LENGTH) return value;
    this.budget.spend(length >> 4);
    if (this.#longValues?.has(id)) return value;
    (this.#longValues ??= new Map()).set(id, value);
    this.#longBytes += 2 * length;
    this.budget.holdHeap(2 * length);
    return value;
  }

  /** The cache is emptied before it takes much of any memory limit. */
  #readValue(id: number, values: Map<number, Value>): Value {
    const { budget } = this;
    const key = this.terms.keyOf(id);
    const value = valueOfKey(key);
    budget.spend(Math.min(key.length, SHORT_KEY_LENGTH) >> 4);
    const bytes = VALUE_BYTES + 2 * key.length;
    const limitBytes = Math.min(budget.limits.queryBytes, HEAP_SHARE_BYTES) / 16;
    if (bytes > limitBytes) return value;
    if (values.size >= CACHED_VALUES || this.#valuesBytes + bytes > limitBytes) {
      values.clear();
      budget.holdHeap(-this.#valuesBytes);
      this.#valuesBytes = 0;
    }
    this.#valuesBytes += bytes;
    budget.holdHeap(bytes);
    values.set(id, value);
    return value;
  }

  #releaseLongValues(): void {
    this.budget.holdHeap(-this.#longBytes);
    this.#longValues = undefined;
    this.#longBytes = 0;
  }

  newBlankKey(): string {
    return `_:q${(this.#blankPrefix ??= randomBytes(6).toString('hex'))}n${this.#blankCount++}`;
  }

  /** Works out the formula for each row in turn. Whoever keeps a value must count it. */
  async evaluate(
    formula: Formula,
    table: Table,
    scope: Scope,
    take: (value: Value | undefined, row: number) => void,
  ): Promise<void> {
    const { budget } = this;
    const compiled = (this.#compiled ??= new Map<Formula, Evaluate>());
    if (!compiled.has(formula)) compiled.set(formula, compileExpression(formula.expression, this));
    const evaluate = compiled.get(formula)!;
    await budget.pause;
    await this.terms.fetch([table], formula.columns);
    const { ids, width } = formula.tests.length > 0 ? copyOf(table) : table;
    for (const { column, pattern } of formula.tests) {
      const question = { pattern, columns: pattern.outerColumns, rowColumn: column, substitutes: true };
      const hasMatch = await findMatches(this, question, table, scope);
      for (let row = 0; row < table.rowCount; row++)
        ids[row * width + column] = hasMatch(row) ? DEFAULT_GRAPH : UNBOUND;
    }
    const work = FORMULA_WORK + (formula.size >> 3);
    const evaluateAll = (): void => {
      for (let row = 0; row < table.rowCount; row++) {
        budget.spend(work);
        const value = evaluate(ids, row * width);
        if (this.#longValues) this.#releaseLongValues();
        take(value, row);
      }
    };
    if (budget.guard) budget.guard(evaluateAll);
    else evaluateAll();
  }

  #hasQuads(id: number): boolean {
    const { graphs } = this.data.statistics;
    return isStored(id) && graphs[lowerBound(graphs, 0, graphs.length, id)] === id;
  }
}
