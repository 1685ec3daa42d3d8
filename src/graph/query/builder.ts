import { areApart, columnsAmong, common, isWithin, union, without } from './columns.js';
import { choicesOf } from './conditions.js';
import type { Names } from './names.js';
import type { Binding, Condition, Formula, Operation, Operator, OperatorOf, Pattern, Slot } from './plan.js';

/** A filter is repeated in the branches of a union that has at most so many. */
const MOST_BRANCHES = 16;

type Traits = Pick<Operator, 'possible' | 'certain'> &
  Partial<Pick<Operator, 'mentioned' | 'privateColumns' | 'isVolatile' | 'detail'>>;

type Join = Pick<OperatorOf<'join'>, 'patterns' | 'inputs' | 'conditions'>;

const columnsOf = (patterns: readonly Pattern[]): number[] =>
  union(columnsAmong(patterns.flatMap(({ subject, predicate, object }) => [subject, predicate, object])));

const isAnyVolatile = (...parts: { isVolatile: boolean }[]): boolean => parts.some(({ isVolatile }) => isVolatile);

/** Whether each row that it gives under `GRAPH ?g` is sure to have its graph. */
export function bindsGraph(operator: Operator): boolean {
  if (operator.type === 'join') return operator.patterns.length > 0 || operator.inputs.some(bindsGraph);
  if (operator.type === 'union') return operator.inputs.every(bindsGraph);
  if (operator.type === 'minus' || operator.type === 'extend') return bindsGraph(operator.input);
  return operator.type !== 'values' && operator.type !== 'graph';
}

/** For rows of which only the different values in some columns count. */
export function spareOthers(operator: Operator, read: readonly number[]): void {
  if (operator.type === 'project') return spareOthers(operator.input, common(read, operator.columns));
  if (operator.type === 'order')
    return spareOthers(operator.input, union(read, ...operator.keys.map(({ formula }) => formula.mentioned)));
  if (operator.type === 'union') return operator.inputs.forEach((input) => spareOthers(input, read));
  if (operator.type !== 'join' || operator.isVolatile) return;
  const { patterns, inputs, conditions } = operator;
  const uses = columnsAmong(patterns.flatMap(({ subject, predicate, object }) => [subject, predicate, object]));
  const once = uses.filter((column) => uses.indexOf(column) === uses.lastIndexOf(column));
  const others = [...inputs, ...conditions.map(({ formula }) => formula)].map(({ mentioned }) => mentioned);
  operator.spareColumns = without(once, union(read, ...others));
}

/**
 * Makes operators, and works out which of them rows may flow through. As it does, it rewrites them so that one join has as
 * much as can be ordered freely, and filters apply early. No rewrite needs to know the data, and none changes an answer.
 */
export class OperatorBuilder {
  /** Inside an EXISTS, the outer row's variables count as constants. */
  substituted: number[] = [];
  /** Under `GRAPH ?g`, the column in which rows have their graphs. */
  graphColumn: number | undefined;
  #lastId = 0;

  constructor(private readonly names: Names) {}

  make(operation: Operation, traits: Traits): Operator {
    const { possible, certain, privateColumns = [], isVolatile = false, detail = '' } = traits;
    const mentioned = union(possible, traits.mentioned ?? []);
    const outerColumns = common(this.substituted, mentioned);
    const id = this.#lastId++;
    return { ...operation, id, detail, possible, certain, mentioned, privateColumns, outerColumns, isVolatile };
  }

  /** For an operator that works on all the rows of another together. */
  over(input: Operator, operation: Operation, formulas: readonly Formula[], traits: Partial<Traits> = {}): Operator {
    const mentioned = union(input.mentioned, ...formulas.map((formula) => formula.mentioned));
    const { possible, certain } = input;
    const isVolatile = isAnyVolatile(input, ...formulas);
    const operator = this.make(operation, {
      possible,
      certain,
      mentioned,
      isVolatile,
      privateColumns: 'all',
      ...traits,
    });
    // A LIMIT, and the one group of a query with no GROUP BY, are for each graph by itself.
    const isForEach = operator.type === 'slice' || (operator.type === 'group' && operator.columns.length === 0);
    if (this.graphColumn === undefined || isForEach || !bindsGraph(input)) return operator;
    if ('columns' in operator) operator.columns = [...operator.columns, this.graphColumn];
    return { ...operator, keepsGraphs: true };
  }

  patterns(patterns: Pattern[]): Operator {
    return this.#join({ patterns, inputs: [], conditions: [] });
  }

  values(columns: number[], rows: (Slot | undefined)[][]): Operator {
    const certain = columns.filter((_, at) => rows.every((row) => row[at] !== undefined));
    const detail = columns.map((column) => this.names.nameOf(column)).join(' ');
    return this.make({ type: 'values', columns, rows }, { possible: columns, certain, detail });
  }

  /** An OPTIONAL or a MINUS of one part waits until all parts are joined, if that cannot change what it matches. */
  join(parts: readonly Operator[]): Operator {
    const partCounts = new Map<number, number>();
    for (const column of parts.flatMap(({ possible }) => possible))
      partCounts.set(column, (partCounts.get(column) ?? 0) + 1);
    const joined: Join = { patterns: [], inputs: [], conditions: [] };
    const postponed: OperatorOf<'optional' | 'minus'>[] = [];
    for (let part of parts) {
      const own = new Set(part.possible);
      const isUndisturbed = ({ privateColumns }: Operator): boolean =>
        privateColumns !== 'all' &&
        privateColumns.every((column) => (partCounts.get(column) ?? 0) === Number(own.has(column)));
      const peeled: typeof postponed = [];
      for (
        ;
        (part.type === 'optional' || part.type === 'minus') && !part.isVolatile && isUndisturbed(part);
        part = part.input
      )
        peeled.unshift(part);
      postponed.push(...peeled);
      // Under a postponed OPTIONAL, a filter still does not see what that binds.
      if (part.type !== 'join' || !isUndisturbed(part) || (part.isVolatile && part.conditions.length > 0))
        joined.inputs.push(part);
      else
        for (const list of ['patterns', 'inputs', 'conditions'] as const)
          joined[list] = [...joined[list], ...part[list]] as never;
    }
    const isSingle = joined.inputs.length === 1 && joined.patterns.length + joined.conditions.length === 0;
    return postponed.reduce<Operator>(
      (input, outer) => this.#withInput(outer, input),
      isSingle ? joined.inputs[0]! : this.#join(joined),
    );
  }

  union(inputs: Operator[]): Operator {
    const possible = union(...inputs.map((input) => input.possible));
    const certain = inputs.reduce((shared, input) => common(shared, input.certain), possible);
    const mentioned = union(...inputs.map((input) => input.mentioned));
    return this.make({ type: 'union', inputs }, { possible, certain, mentioned, isVolatile: isAnyVolatile(...inputs) });
  }

  /** The conditions see both sides. They become part of the right one, which the left one's rows flow into. */
  optional(input: Operator, given: Operator, conditions: readonly Condition[]): Operator {
    const isOwn = ({ formula }: Condition): boolean =>
      !formula.isVolatile && areApart(without(formula.mentioned, given.certain), input.possible);
    let right = conditions.filter(isOwn).reduce((operator, condition) => this.filter(operator, condition), given);
    const shared = conditions.filter((condition) => !isOwn(condition));
    if (shared.length > 0) {
      const isOpen =
        right.type === 'join' && right.privateColumns !== 'all' && areApart(right.privateColumns, input.possible);
      const inner = isOpen && right.type === 'join' ? right : { patterns: [], inputs: [right], conditions: [] };
      right = { ...this.#join({ ...inner, conditions: [...inner.conditions, ...shared] }), privateColumns: [] };
    }
    return this.#optional(input, right, this.names.newColumn());
  }

  minus(input: Operator, right: Operator): Operator {
    const sharedColumns = common(right.possible, union(input.possible, this.substituted));
    return this.#minus(input, right, sharedColumns, this.names.newColumn());
  }

  /** A constant becomes VALUES, so that the patterns beside it can begin there. */
  extend(input: Operator, bindings: readonly Binding[]): Operator {
    const { column, formula } = bindings[0] ?? {};
    if (!formula) return input;
    if (formula.expression.kind !== 'term') return this.#extend(input, [...bindings]);
    const constant = this.values([column!], [[this.names.constantOf(formula.expression.key)]]);
    return this.extend(this.join([input, constant]), bindings.slice(1));
  }

  /** Nothing but a triple pattern sees the graph's variable inside it, so all else finds the graph in a column apart. */
  graph(name: Slot, detail: string, build: () => Operator): Operator {
    const [outer, column] = [this.graphColumn, name < 0 ? this.names.newColumn() : undefined];
    this.graphColumn = column;
    const input = build();
    this.graphColumn = outer;
    const isPlain =
      input.type === 'join' &&
      input.inputs.length === 0 &&
      input.conditions.every(({ formula }) => formula.tests.length === 0) &&
      input.privateColumns !== 'all' &&
      !input.privateColumns.includes(~name);
    return this.#graph(input, name, column === undefined || isPlain ? name : ~column, detail);
  }

  /** It applies as deep inside as it can. */
  filter(operator: Operator, condition: Condition): Operator {
    const { mentioned, tests, isVolatile, expression } = condition.formula;
    if (isVolatile) return this.#attach(operator, condition);
    const seen = common(mentioned, operator.possible);
    if (operator.type === 'optional' || operator.type === 'minus' || operator.type === 'extend') {
      const { input } = operator;
      const added = operator.type === 'optional' ? operator.right.possible : without(operator.possible, input.possible);
      if (areApart(seen, without(added, input.certain)))
        return this.#withInput(operator, this.filter(input, condition));
    }
    const choices = choicesOf(expression);
    if (choices && operator.certain.includes(choices.column)) {
      const rows = choices.keys.map((key) => [this.names.constantOf(key)]);
      return this.join([this.values([choices.column], rows), operator]);
    }
    if (tests.length > 0 || seen.length === 0) return this.#attach(operator, condition);
    if (operator.type === 'union' && operator.inputs.length <= MOST_BRANCHES)
      return this.union(operator.inputs.map((input) => this.filter(input, condition)));
    if (operator.type === 'graph' && !mentioned.includes(~operator.name)) {
      const { input, name, graph, detail } = operator;
      if (graph !== name || name >= 0 || input.type === 'join')
        return this.#graph(this.filter(input, condition), name, graph, detail);
    }
    if (operator.type === 'join' && !isWithin(seen, columnsOf(operator.patterns))) {
      const at = operator.inputs.findIndex((input) => input.privateColumns !== 'all' && isWithin(seen, input.certain));
      if (at >= 0)
        return this.#join({
          ...operator,
          inputs: operator.inputs.with(at, this.filter(operator.inputs[at]!, condition)),
        });
    }
    return this.#attach(operator, condition);
  }

  #attach(operator: Operator, condition: Condition): Operator {
    const inner = operator.type === 'join' ? operator : { patterns: [], inputs: [operator], conditions: [] };
    return this.#join({ ...inner, conditions: [...inner.conditions, condition] });
  }

  #withInput(operator: OperatorOf<'optional' | 'minus' | 'extend'>, input: Operator): Operator {
    if (operator.type === 'extend') return this.#extend(input, operator.bindings);
    if (operator.type === 'optional') return this.#optional(input, operator.right, operator.rowColumn);
    return this.#minus(input, operator.right, operator.sharedColumns, operator.rowColumn);
  }

  /**
   * RAND and its kin are worked out once for each of a part's own rows, and not anew for each row that it is joined with.
   * An EXISTS does run anew for each outer row.
   */
  #privateFor(formulas: readonly Formula[], mentioned: number[], certain: number[]): Operator['privateColumns'] {
    return this.substituted.length === 0 && isAnyVolatile(...formulas) ? 'all' : without(mentioned, certain);
  }

  #join({ patterns, inputs, conditions }: Join): Operator {
    const own = columnsOf(patterns);
    const formulas = conditions.map(({ formula }) => formula);
    const read = union(...formulas.map(({ mentioned }) => mentioned));
    const certain = union(own, ...inputs.map((input) => input.certain));
    return this.make(
      { type: 'join', patterns, inputs, conditions },
      {
        possible: union(own, ...inputs.map((input) => input.possible)),
        certain,
        mentioned: union(read, ...inputs.map((input) => input.mentioned)),
        privateColumns: this.#privateFor(formulas, read, certain),
        isVolatile: isAnyVolatile(...inputs, ...formulas),
      },
    );
  }

  #optional(input: Operator, right: Operator, rowColumn: number): Operator {
    return this.make(
      { type: 'optional', input, right, rowColumn },
      {
        possible: union(input.possible, right.possible),
        certain: input.certain,
        mentioned: union(input.mentioned, right.mentioned),
        privateColumns: without(right.mentioned, input.certain),
        isVolatile: isAnyVolatile(input, right),
      },
    );
  }

  #minus(input: Operator, right: Operator, sharedColumns: number[], rowColumn: number): Operator {
    const read = union(sharedColumns, right.outerColumns);
    return this.make(
      { type: 'minus', input, right, sharedColumns, rowColumn },
      {
        possible: input.possible,
        certain: input.certain,
        mentioned: union(input.mentioned, read),
        privateColumns: without(sharedColumns, input.certain),
        isVolatile: isAnyVolatile(input, right),
      },
    );
  }

  #extend(input: Operator, bindings: Binding[]): Operator {
    const formulas = bindings.map(({ formula }) => formula);
    const columns = bindings.map(({ column }) => column);
    const read = union(...formulas.map(({ mentioned }) => mentioned));
    const copies = bindings.filter(
      ({ formula: { expression } }) => expression.kind === 'variable' && input.certain.includes(expression.column),
    );
    return this.make(
      { type: 'extend', input, bindings },
      {
        possible: union(input.possible, columns),
        certain: union(
          input.certain,
          copies.map(({ column }) => column),
        ),
        mentioned: union(input.mentioned, read),
        // A row that has the new variable bound already is kept if the two agree.
        privateColumns: this.#privateFor(formulas, read, input.certain),
        isVolatile: isAnyVolatile(input, ...formulas),
        detail: columns.map((column) => this.names.nameOf(column)).join(' '),
      },
    );
  }

  #graph(input: Operator, name: Slot, graph: Slot, detail: string): Operator {
    const own = columnsAmong([name]);
    const { mentioned, isVolatile } = input;
    return this.make(
      { type: 'graph', input, name, graph },
      { possible: union(input.possible, own), certain: union(input.certain, own), mentioned, isVolatile, detail },
    );
  }
}
