import { randomBytes } from 'node:crypto';
import { compileExpression, valueOfKey, type Environment, type Evaluate, type Value } from '../expressions/index.js';
import { DEFAULT_GRAPH, isStored, UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import type { Formula, Operator, Slot } from '../query/plan.js';
import type { Snapshot } from '../storage/backend.js';
import { lowerBound, MERGED, type Operand } from '../storage/explore.js';
import { FORMULA_WORK, type Budget } from './budget.js';
import type { Profile } from './profile.js';
import { copyOf, numbered, splitByBound } from './rows.js';
import { TermTable } from './term-table.js';
import type { Emit, Prepared, Scope } from './types.js';

const CACHED_VALUES = 65_536;
const LONGEST_STRING = 2 ** 26;

export type Data = Pick<Snapshot, 'partition' | 'statistics' | 'remote'>;

export type Run = (context: Context, operator: Operator, input: Table, scope: Scope, emit: Emit) => Promise<void>;

/** All that the operators of one running query share. */
export class Context implements Environment {
  readonly terms: TermTable;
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
  #blankPrefix: string | undefined;
  #blankCount = 0;
  #kept: Map<string, unknown> | undefined;

  constructor(
    readonly prepared: Prepared,
    readonly data: Data,
    readonly budget: Budget,
    readonly profile: Profile | undefined,
    run: Run,
  ) {
    const { plan, constants } = prepared;
    this.#run = run;
    this.terms = new TermTable(data.partition, data.remote, plan.constants, constants, budget);
    ({ width: this.width, baseIri: this.baseIri } = plan);
    this.maxStringLength = Math.min(LONGEST_STRING, Math.floor(budget.memoryBytes / 4));
    if (!plan.dataset) return;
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

  /** What an operator makes once for a graph, however often rows come to it. */
  async keep<Kept>(purpose: string, { id }: Operator, { graph }: Scope, make: () => Promise<Kept>): Promise<Kept> {
    const [kept, key] = [(this.#kept ??= new Map<string, unknown>()), `${purpose} ${id} ${graph}`];
    if (!kept.has(key)) kept.set(key, await make());
    return kept.get(key) as Kept;
  }

  valueOf(id: number): Value {
    const values = (this.#values ??= new Map<number, Value>());
    let value = values.get(id);
    if (value !== undefined) return value;
    if (values.size >= CACHED_VALUES) values.clear();
    const key = this.terms.keyOf(id);
    this.budget.spend(key.length >> 4);
    values.set(id, (value = valueOfKey(key)));
    return value;
  }

  newBlankKey(): string {
    return `_:q${(this.#blankPrefix ??= randomBytes(6).toString('hex'))}n${this.#blankCount++}`;
  }

  /** Gives a function from a row's offset in the table to the formula's value. */
  async prepare(formula: Formula, table: Table, scope: Scope): Promise<(offset: number) => Value | undefined> {
    const compiled = (this.#compiled ??= new Map<Formula, Evaluate>());
    if (!compiled.has(formula)) compiled.set(formula, compileExpression(formula.expression, this));
    const evaluate = compiled.get(formula)!;
    await this.budget.pause;
    await this.terms.fetch([table], formula.columns);
    const { ids, width } = formula.tests.length > 0 ? copyOf(table) : table;
    for (const { column, pattern } of formula.tests) {
      for (let row = 0; row < table.rowCount; row++) ids[row * width + column] = UNBOUND;
      for (const [substituted, rows] of splitByBound(numbered(table, column), pattern.outerColumns)) {
        await this.run(pattern, rows, { ...scope, substituted }, (found) => {
          for (let row = 0; row < found.rowCount; row++)
            ids[(found.ids[row * width + column]! - 1) * width + column] = DEFAULT_GRAPH;
        });
      }
    }
    return (offset) => {
      this.budget.spend(FORMULA_WORK);
      return evaluate(ids, offset);
    };
  }

  #hasQuads(id: number): boolean {
    const { graphs } = this.data.statistics;
    return isStored(id) && graphs[lowerBound(graphs, 0, graphs.length, id)] === id;
  }
}
