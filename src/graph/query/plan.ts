/** An expression of a query, as plain data. EXISTS and aggregates have been replaced by variables. */
export type Expression =
  | { kind: 'variable'; column: number }
  | { kind: 'term'; key: string }
  /** `name` is Traqula's operator in lower case, or `<iri>` for a cast or another named function. */
  | { kind: 'call'; name: string; args: Expression[] };

export type AggregateName = 'avg' | 'count' | 'group_concat' | 'max' | 'min' | 'sample' | 'sum';

/** An index into the plan's constants, or `~column`. */
export type Slot = number;

export interface Pattern {
  subject: Slot;
  predicate: Slot;
  object: Slot;
  /** What `explain` shows. */
  text: string;
}

/** Inverses have been pushed down to the links. */
export type Path =
  | { type: 'link'; predicate: Slot; isInverse: boolean }
  | { type: 'except'; predicates: Slot[]; isInverse: boolean }
  | { type: 'sequence' | 'alternative'; parts: Path[] }
  | { type: 'repeat'; path: Path; allowsNone: boolean; allowsMany: boolean };

/** An EXISTS, whose truth is put into a column of its own before the expression that holds it is worked out. */
export interface Test {
  column: number;
  pattern: Operator;
}

export interface Formula {
  expression: Expression;
  tests: Test[];
  /** Those that the expression reads. */
  columns: number[];
  /** With those that its tests take from the row. */
  mentioned: number[];
  /** It has RAND or its kin. */
  isVolatile: boolean;
  /** How many calls, terms and variables the expression has. */
  size: number;
}

/** A condition `key = probe`, in which the key reads one column, and the probe only others. */
export interface Equality {
  column: number;
  key: Formula;
  probe: Formula;
}

/** A filter, or one of the parts that `&&` joins in it. */
export interface Condition {
  formula: Formula;
  /** What `explain` shows. */
  text: string;
  /** The share of rows that is thought to pass. */
  selectivity: number;
  /** It may pay to apply it later than it could be. */
  isCostly: boolean;
  equalities: Equality[];
}

export interface Binding {
  column: number;
  formula: Formula;
}

export interface Aggregation {
  column: number;
  name: AggregateName;
  isDistinct: boolean;
  separator: string;
  /** Undefined for COUNT(*). */
  formula: Formula | undefined;
}

export type Operation =
  /** The planner orders all three kinds together. Under DISTINCT, one term is enough for a column that nothing else reads. */
  | { type: 'join'; patterns: Pattern[]; inputs: Operator[]; conditions: Condition[]; spareColumns?: number[] }
  | { type: 'path'; subject: Slot; object: Slot; path: Path }
  | { type: 'values'; columns: number[]; rows: (Slot | undefined)[][] }
  | { type: 'union'; inputs: Operator[] }
  | { type: 'optional'; input: Operator; right: Operator; rowColumn: number }
  | { type: 'minus'; input: Operator; right: Operator; sharedColumns: number[]; rowColumn: number }
  | { type: 'extend'; input: Operator; bindings: Binding[] }
  /** Inside it, `graph` stands for the graph. */
  | { type: 'graph'; input: Operator; name: Slot; graph: Slot }
  | { type: 'group'; input: Operator; columns: number[]; aggregations: Aggregation[]; visibleColumns: number[] }
  | { type: 'order'; input: Operator; keys: { formula: Formula; isDescending: boolean }[]; keptCount: number }
  | { type: 'project' | 'distinct'; input: Operator; columns: number[] }
  | { type: 'slice'; input: Operator; start: number; length: number };

export type Operator = Operation & {
  id: number;
  detail: string;
  /** The columns that it may bind, those that it always does, and all that it binds or reads. */
  possible: number[];
  certain: number[];
  mentioned: number[];
  /** Some part of it has RAND or its kin. */
  isVolatile: boolean;
  /** For a part of a subquery under `GRAPH ?g`: it tells rows apart by their graphs, and so need not run in each. */
  keepsGraphs?: boolean;
  /**
   * Rows from outside flow through an operator, as exploring wants, only while these columns are unbound in them. Otherwise
   * it would see more than its scope, so it runs by itself and is joined.
   */
  privateColumns: number[] | 'all';
  /** Inside an EXISTS, the columns that it names and the outer row may bind. */
  outerColumns: number[];
};

export type OperatorOf<Type extends Operation['type']> = Operator & { type: Type };

/** In a template, a new blank node for each solution. */
export interface Fresh {
  blank: number;
}

export type Form =
  | { type: 'select'; variables: string[]; columns: number[] }
  | { type: 'ask' }
  | { type: 'construct'; template: (Slot | Fresh)[][] }
  | { type: 'describe'; slots: Slot[] };

/** A query as plain data, which holds nothing of any graph. */
export interface Plan {
  form: Form;
  root: Operator;
  width: number;
  /** The keys of the terms that the query names. */
  constants: string[];
  dataset: { defaultGraphs: Slot[]; namedGraphs: Slot[] | undefined } | 'union' | undefined;
  baseIri: string | undefined;
  /** A regular expression can run for ever, and only a thread of its own can be stopped. */
  hasRegex: boolean;
  /** About what it takes of the heap. */
  byteLength: number;
}

/** The IRIs of the graphs that a query is run on. */
export interface Dataset {
  defaultGraphs: readonly string[];
  /** Undefined for all that the data has. */
  namedGraphs: readonly string[] | undefined;
}

/** All that a plan depends on. */
export interface QuerySource {
  readonly text: string;
  readonly baseIri: string | undefined;
  /** With `union`, the default graph of a query that names no dataset is the union of all graphs. */
  readonly dataset: Dataset | 'union' | undefined;
}
