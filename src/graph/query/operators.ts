import { Algebra } from '@traqula/algebra-transformations-1-1';
import { FarlaneError } from '../../core/index.js';
import { checkCall, mayRunForEver } from '../expressions/check.js';
import { checkCount, queryLimits } from '../limits.js';
import { keyOf } from '../model/terms.js';
import { OperatorBuilder, spareOthers } from './builder.js';
import { columnsAmong, common, union, without } from './columns.js';
import { conditionOf } from './conditions.js';
import { Names, textOf } from './names.js';
import { compilePath, lengthOf } from './paths.js';
import type { Condition, Expression, Formula, Operator, Path, Slot } from './plan.js';

const { Types, ExpressionTypes } = Algebra;

/** A path with more alternatives stays one, and does not become a union. */
const MOST_ALTERNATIVES = 16;

const listed = (variables: { value: string }[]): string => variables.map(({ value }) => `?${value}`).join(' ');

const invalidQuery = (reason: string, hint: string): FarlaneError =>
  new FarlaneError('SYNTAX_ERROR', `the request is not valid SPARQL: ${reason}`, { hint });

/** Whether its rows are groups. The search ends at a subquery, which has a projection. */
function isGrouped(operation: Algebra.Operation): boolean {
  if (operation.type === Types.JOIN) return operation.input.some(isGrouped);
  if (operation.type === Types.EXTEND || operation.type === Types.FILTER || operation.type === Types.ORDER_BY)
    return isGrouped(operation.input);
  return operation.type === Types.GROUP;
}

const VOLATILE_FUNCTIONS = new Set(['rand', 'uuid', 'struuid', 'bnode']);

const conjunctsOf = (expression: Algebra.Expression): Algebra.Expression[] =>
  expression.subType === ExpressionTypes.OPERATOR && expression.operator === '&&'
    ? expression.args.flatMap(conjunctsOf)
    : [expression];

const alternativesOf = (path: Path): Path[] =>
  path.type === 'alternative' ? path.parts.flatMap(alternativesOf) : [path];

/** Turns Traqula's algebra into operators, and checks what its parser does not. */
export class OperatorCompiler {
  readonly names = new Names();
  hasRegex = false;
  readonly #builder = new OperatorBuilder(this.names);
  #depth = 0;
  #patternCount = 0;

  constructor(readonly writtenVariables: ReadonlySet<string>) {}

  compile(operation: Algebra.Operation): Operator {
    checkCount('operators inside one another', ++this.#depth, queryLimits.operatorDepth);
    const operator = this.#compile(operation);
    this.#depth--;
    return operator;
  }

  slice(input: Operator, start: number, length = Infinity): Operator {
    const sorter = input.type === 'project' ? input.input : input;
    if (sorter.type === 'order') sorter.keptCount = start + length;
    const detail = `from ${start}${length < Infinity ? `, at most ${length}` : ''}`;
    return this.#builder.over(input, { type: 'slice', input, start, length }, [], { detail });
  }

  #compile(operation: Algebra.Operation): Operator {
    switch (operation.type) {
      case Types.BGP:
        return this.#patterns(operation.patterns);
      case Types.PATH:
        return this.#path(operation);
      case Types.VALUES:
        return this.#values(operation);
      case Types.JOIN:
        return this.#join(operation.input);
      case Types.UNION:
        return this.#builder.union(operation.input.map((part) => this.compile(part)));
      case Types.LEFT_JOIN:
        return this.#optional(operation);
      case Types.MINUS:
        return this.#builder.minus(this.compile(operation.input[0]), this.compile(operation.input[1]));
      case Types.FILTER:
        return this.#filter(operation);
      case Types.EXTEND:
        return this.#extend(operation);
      case Types.GRAPH:
        return this.#builder.graph(this.names.slotOf(operation.name), textOf(operation.name), () =>
          this.compile(operation.input),
        );
      case Types.GROUP:
        return this.#group(operation);
      case Types.ORDER_BY:
        return this.#order(operation);
      case Types.PROJECT:
        return this.#project(operation);
      case Types.DISTINCT:
        return this.#distinct(this.compile(operation.input));
      case Types.REDUCED:
        return this.compile(operation.input);
      case Types.SLICE:
        return this.slice(this.compile(operation.input), operation.start, operation.length);
      default:
        throw new FarlaneError('UNSUPPORTED', `${operation.type.toUpperCase()} is not supported`);
    }
  }

  #patterns(quads: Algebra.Pattern[]): Operator {
    checkCount('triple patterns', (this.#patternCount += quads.length), queryLimits.patterns);
    const patterns = quads.map((quad) => {
      const terms = [quad.subject, quad.predicate, quad.object];
      const [subject, predicate, object] = terms.map((term) => this.names.slotOf(term)) as [Slot, Slot, Slot];
      return { subject, predicate, object, text: terms.map(textOf).join(' ') };
    });
    return this.#builder.patterns(patterns);
  }

  #path({ subject: from, predicate, object: to }: Algebra.Path): Operator {
    const [subject, object] = [this.names.slotOf(from), this.names.slotOf(to)];
    const path = compilePath(predicate, this.names);
    checkCount('triple patterns', (this.#patternCount += lengthOf(path)), queryLimits.patterns);
    const columns = union(columnsAmong([subject, object]));
    const operatorOf = (part: Path): Operator => {
      if (part.type !== 'link') {
        const detail = `${textOf(from)} to ${textOf(to)}`;
        return this.#builder.make(
          { type: 'path', subject, object, path: part },
          { possible: columns, certain: columns, detail },
        );
      }
      const [ends, texts] = part.isInverse
        ? [
            [object, subject],
            [to, from],
          ]
        : [
            [subject, object],
            [from, to],
          ];
      const text = texts.map(textOf).join(` ${this.names.textOfConstant(part.predicate)} `);
      return this.#builder.patterns([{ subject: ends[0]!, predicate: part.predicate, object: ends[1]!, text }]);
    };
    const parts = alternativesOf(path);
    return parts.length > 1 && parts.length <= MOST_ALTERNATIVES
      ? this.#builder.union(parts.map(operatorOf))
      : operatorOf(path);
  }

  #values({ variables, bindings }: Algebra.Values): Operator {
    // Traqula keeps a row in a plain object, which drops this name.
    if (variables.some(({ value }) => value === '__proto__'))
      throw new FarlaneError('UNSUPPORTED', 'VALUES cannot bind ?__proto__', { hint: 'Give it another name.' });
    const columns = variables.map((variable) => this.names.columnOf(variable));
    const repeated = columns.find((column, at) => columns.indexOf(column) < at);
    if (repeated !== undefined)
      throw invalidQuery(`VALUES names ${this.names.nameOf(repeated)} twice`, 'Give each column its own name.');
    const rows = bindings.map((binding) =>
      variables.map(({ value }) =>
        Object.hasOwn(binding, value) && binding[value] ? this.names.slotOf(binding[value]) : undefined,
      ),
    );
    return this.#builder.values(columns, rows);
  }

  #join(operations: Algebra.Operation[]): Operator {
    const flatten = (part: Algebra.Operation): Algebra.Operation[] =>
      part.type === Types.JOIN ? part.input.flatMap(flatten) : [part];
    const parts = operations.flatMap(flatten);
    checkCount('parts in one group', parts.filter(({ type }) => type !== Types.BGP).length, queryLimits.operatorDepth);
    return this.#builder.join(parts.map((part) => this.compile(part)));
  }

  #optional({ input: [first, second], expression }: Algebra.LeftJoin): Operator {
    const [left, right] = [this.compile(first), this.compile(second)];
    return this.#builder.optional(
      left,
      right,
      expression ? this.#conditions(expression, union(left.possible, right.possible)) : [],
    );
  }

  #filter({ input, expression }: Algebra.Filter): Operator {
    const inner = this.compile(input);
    return this.#conditions(expression, inner.possible).reduce(
      (operator, each) => this.#builder.filter(operator, each),
      inner,
    );
  }

  /** A row passes a filter only if it passes each part that `&&` joins, so those can apply apart. */
  #conditions(expression: Algebra.Expression, inScope: number[]): Condition[] {
    const parts = conjunctsOf(expression);
    checkCount('operators inside one another', parts.length, queryLimits.operatorDepth);
    return parts.map((part) => conditionOf(this.#formula(part, inScope), this.names));
  }

  /** Extends that follow one another become one, so that BNODE knows them for the same solution. */
  #extend(last: Algebra.Extend): Operator {
    const chain = [last];
    for (let input = last.input; input.type === Types.EXTEND; input = input.input) chain.unshift(input);
    const inner = this.compile(chain[0]!.input);
    const possible = [...inner.possible];
    const grouped = isGrouped(chain[0]!.input);
    const bindings = chain.map(({ variable, expression }) => {
      const binding = { column: this.names.columnOf(variable), formula: this.#formula(expression, possible) };
      const { column, formula } = binding;
      if (grouped) this.#checkGrouped(formula.columns, possible);
      const isItself = formula.expression.kind === 'variable' && formula.expression.column === column;
      if (possible.includes(column) && !isItself)
        throw invalidQuery(`AS binds ?${variable.value}, which is bound already`, 'Give the new value another name.');
      possible.push(column);
      return binding;
    });
    return this.#builder.extend(inner, bindings);
  }

  #group({ input, variables, aggregates }: Algebra.Group): Operator {
    const inner = this.compile(input);
    const columns = variables.map((variable) => this.names.columnOf(variable));
    const aggregations = aggregates.map(({ variable, aggregator, distinct, separator = ' ', expression }) => ({
      column: this.names.columnOf(variable),
      name: aggregator,
      isDistinct: distinct,
      separator,
      formula: expression.subType === ExpressionTypes.WILDCARD ? undefined : this.#formula(expression, inner.possible),
    }));
    const ignoresRepeats = aggregations.every(
      ({ name, isDistinct, formula }) =>
        formula && !formula.isVolatile && (isDistinct || name === 'min' || name === 'max'),
    );
    if (ignoresRepeats) spareOthers(inner, union(columns, ...aggregations.map(({ formula }) => formula!.mentioned)));
    const visibleColumns = common(inner.possible, this.names.columnsAmong(this.writtenVariables));
    return this.#builder.over(
      inner,
      { type: 'group', input: inner, columns, aggregations, visibleColumns },
      aggregations.flatMap(({ formula }) => formula ?? []),
      {
        possible: union(
          columns,
          aggregations.map(({ column }) => column),
        ),
        certain: common(columns, inner.certain),
        detail: listed(variables),
      },
    );
  }

  #order({ input, expressions }: Algebra.OrderBy): Operator {
    const inner = this.compile(input);
    const keys = expressions.map((key) => {
      const isDescending = key.subType === ExpressionTypes.OPERATOR && key.operator === 'desc';
      return { formula: this.#formula(isDescending ? key.args[0]! : key, inner.possible), isDescending };
    });
    return this.#builder.over(
      inner,
      { type: 'order', input: inner, keys, keptCount: Infinity },
      keys.map(({ formula }) => formula),
    );
  }

  /** A subquery is a scope of its own, except that EXISTS puts the outer row's terms into it as into any other part. */
  #project({ input, variables }: Algebra.Project): Operator {
    const inner = this.compile(input);
    const columns = variables.map((variable) => this.names.columnOf(variable));
    if (isGrouped(input)) this.#checkGrouped(columns, inner.possible);
    return this.#builder.over(inner, { type: 'project', input: inner, columns }, [], {
      possible: union(columns),
      certain: common(columns, inner.certain),
      mentioned: inner.outerColumns,
      detail: listed(variables),
    });
  }

  #distinct(inner: Operator): Operator {
    spareOthers(inner, inner.possible);
    return this.#builder.over(inner, { type: 'distinct', input: inner, columns: inner.possible }, []);
  }

  /** The parser checks this only for the outermost query, and only if that has a GROUP BY. */
  #checkGrouped(selected: number[], inScope: number[]): void {
    const [loose] = without(selected, union(inScope, this.#builder.substituted));
    if (loose === undefined) return;
    const name = this.names.nameOf(loose);
    throw invalidQuery(`${name} is selected, but not grouped`, `Add it to GROUP BY, or select SAMPLE(${name}).`);
  }

  #formula(source: Algebra.Expression, inScope: number[]): Formula {
    const formula: Omit<Formula, 'expression' | 'mentioned'> = { tests: [], columns: [], isVolatile: false, size: 0 };
    const translate = (part: Algebra.Expression, depth: number): Expression => {
      checkCount('operators inside one another', depth, queryLimits.operatorDepth);
      formula.size++;
      if (part.subType === ExpressionTypes.EXISTENCE) {
        const outer = this.#builder.substituted;
        this.#builder.substituted = union(outer, inScope);
        const test = { pattern: this.compile(part.input), column: this.names.newColumn() };
        this.#builder.substituted = outer;
        formula.tests.push(test);
        formula.isVolatile ||= test.pattern.isVolatile;
        const found: Expression = { kind: 'call', name: 'bound', args: [{ kind: 'variable', column: test.column }] };
        return part.not ? { kind: 'call', name: '!', args: [found] } : found;
      }
      if (part.subType === ExpressionTypes.TERM) {
        if (part.term.termType !== 'Variable') return { kind: 'term', key: keyOf(part.term) };
        formula.columns = union(formula.columns, [this.names.columnOf(part.term)]);
        return { kind: 'variable', column: this.names.columnOf(part.term) };
      }
      if (!('args' in part)) throw new Error('an aggregate stands where none may');
      const name = 'operator' in part ? part.operator.toLowerCase() : keyOf(part.name);
      formula.isVolatile ||= VOLATILE_FUNCTIONS.has(name);
      const args = part.args.map((argument) => translate(argument, depth + 1));
      checkCall(name, args);
      this.hasRegex ||= mayRunForEver(name, args);
      return { kind: 'call', name, args };
    };
    const expression = translate(source, 0);
    const mentioned = union(formula.columns, ...formula.tests.map(({ pattern }) => pattern.outerColumns));
    return { ...formula, expression, mentioned };
  }
}
