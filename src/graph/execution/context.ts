import {
  Cell,
  compileExpression,
  compileForCells,
  Kind,
  TEXT_BYTES,
  VALUE_BYTES,
  valueOfKey,
  type Environment,
  type Evaluate,
  type EvaluateCell,
  type Value,
} from '../expressions/index.js';
import { HEAP_SHARE_BYTES } from '../memory.js';
import { DEFAULT_GRAPH, indexOf, isStored, ownerOf, UNBOUND } from '../model/ids.js';
import type { Table } from '../model/table.js';
import { newBlankPrefix } from '../model/terms.js';
import type { Formula, Operator, Slot } from '../query/plan.js';
import { Planner } from '../query/planner.js';
import type { Snapshot } from '../storage/backend.js';
import { dictionaryOf, type Dictionary } from '../storage/dictionary.js';
import { MERGED, type Operand } from '../storage/explore.js';
import { holds } from '../storage/records.js';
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

const QUOTE = 0x22;

interface Compiled {
  readonly onCells: EvaluateCell;
  /** It is made for the first row that cells cannot tell. */
  onValues?: Evaluate;
}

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
  readonly #dictionary: Dictionary;
  #compiled: Map<Formula, Compiled> | undefined;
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
    this.#dictionary = dictionaryOf(data.partition);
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
    this.namedGraphs = plan.dataset.namedGraphs && idsOf(plan.dataset.namedGraphs).filter((id) => this.#hasQuads(id));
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

  read(id: number, cell: Cell): Cell {
    let index = this.#indexOf(id);
    if (index >= 0) {
      const { meanings, layer } = this.data.partition;
      const { ownCount } = this.#dictionary;
      const { kinds, numbers } = index < ownCount ? meanings : layer!.arrays.meanings;
      if (index >= ownCount) index -= ownCount;
      const kind = kinds[index]!;
      return cell.set(kind, kind > Kind.literal ? numbers[index]! : 0, id);
    }
    if (id === UNBOUND) return cell.set(Kind.error, 0);
    this.budget.spend(2);
    const integer = this.terms.integerOf(id);
    if (integer !== undefined) return cell.set(Kind.integer, integer, id);
    return cell.setValue(this.valueOf(id), id);
  }

  locate(cell: Cell): boolean {
    let index = this.#indexOf(cell.id);
    if (index < 0) return false;
    const { ownCount, later } = this.#dictionary;
    const { text, starts } = index < ownCount ? this.#dictionary : later!;
    if (index >= ownCount) index -= ownCount;
    const start = starts[index]!;
    const keyEnd = starts[index + 1]!;
    if (keyEnd - start > TEXT_BYTES) return false;
    this.budget.spend(1 + ((keyEnd - start) >> 4));
    let end = keyEnd - 1;
    if (cell.kind > Kind.string) while (text[end] !== QUOTE) end--;
    cell.bytes = text;
    cell.start = cell.kind === Kind.blank ? start + 2 : start + 1;
    cell.end = cell.kind === Kind.blank ? keyEnd : end;
    cell.keyEnd = keyEnd;
    return true;
  }

  /** In this node's dictionary, or -1. */
  #indexOf(id: number): number {
    const { node, nodeCount } = this.data.partition;
    if (!isStored(id)) return -1;
    return nodeCount === 1 || ownerOf(id, nodeCount) === node ? indexOf(id, nodeCount) : -1;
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
    return `${(this.#blankPrefix ??= newBlankPrefix())}n${this.#blankCount++}`;
  }

  /** Works out the formula for each row in turn. Whoever keeps a value must count it. */
  evaluate(
    formula: Formula,
    table: Table,
    scope: Scope,
    take: (value: Value | undefined, row: number) => void,
  ): Promise<void> {
    return this.evaluateCells(formula, table, scope, (cell, row) => take(cell.toValue(this), row));
  }

  /** Likewise, but it makes a value only where it must. A cell is valid until `take` returns. */
  async evaluateCells(
    formula: Formula,
    table: Table,
    scope: Scope,
    take: (cell: Cell, row: number) => void,
  ): Promise<void> {
    const { budget } = this;
    await budget.pause;
    await this.terms.fetch([table], formula.columns);
    const { ids, width } = formula.tests.length > 0 ? copyOf(table) : table;
    for (const { column, pattern } of formula.tests) {
      const question = { pattern, columns: pattern.outerColumns, rowColumn: column, substitutes: true };
      const hasMatch = await findMatches(this, question, table, scope);
      for (let row = 0; row < table.rowCount; row++)
        ids[row * width + column] = hasMatch(row) ? DEFAULT_GRAPH : UNBOUND;
    }
    const rows = { width, rowCount: table.rowCount, ids };
    if (budget.guard) budget.guard(() => this.#evaluateRows(formula, rows, take));
    else this.#evaluateRows(formula, rows, take);
  }

  #evaluateRows(formula: Formula, { ids, width, rowCount }: Table, take: (cell: Cell, row: number) => void): void {
    const { budget } = this;
    const { expression, size } = formula;
    const all = (this.#compiled ??= new Map<Formula, Compiled>());
    if (!all.has(formula)) all.set(formula, { onCells: compileForCells(expression, this) });
    const compiled = all.get(formula)!;
    const { onCells } = compiled;
    let spare: Cell | undefined;
    for (let row = 0; row < rowCount; row++) {
      budget.spend(1 + (size >> 2));
      let cell = onCells(ids, row * width);
      // A cell does not know the language of text that it has cut or changed.
      if (cell.kind === Kind.unknown || (cell.kind === Kind.tagged && !cell.id && !cell.value)) {
        budget.spend(FORMULA_WORK);
        const value = (compiled.onValues ??= compileExpression(expression, this))(ids, row * width);
        cell = (spare ??= new Cell()).setValue(value);
      }
      if (this.#longValues) this.#releaseLongValues();
      take(cell, row);
    }
    if (this.#longValues) this.#releaseLongValues();
  }

  #hasQuads(id: number): boolean {
    const { graphs } = this.data.statistics;
    return isStored(id) && holds(graphs, 0, graphs.length, id);
  }
}
