// What the planner can tell from the form of a filter.
import { union } from './columns.js';
import type { Names } from './names.js';
import type { Condition, Equality, Expression, Formula } from './plan.js';

const SHOWN_LENGTH = 200;
/** The share of rows that is thought to pass. */
const SELECTIVITIES = new Map(Object.entries({ '=': 0.1, sameterm: 0.1, '!=': 0.9, notin: 0.9, '!': 0.7, bound: 0.7 }));
const USUAL_SELECTIVITY = 0.35;

const partsOf = (expression: Expression): Expression[] =>
  expression.kind === 'call' ? [expression, ...expression.args.flatMap(partsOf)] : [expression];

const isCallOf = (expression: Expression, ...names: string[]): expression is Expression & { kind: 'call' } =>
  expression.kind === 'call' && names.includes(expression.name);

/** An IRI or a string equals only itself, while 1 also equals 01 and 1.0. */
export const equalsOnlyItself = (key: string): boolean => key[0] !== '"' || !key.endsWith('>');

/** If the expression is true only where one variable is one of some terms, and always then: that variable, and those. */
export function choicesOf(expression: Expression): { column: number; keys: string[] } | undefined {
  if (expression.kind !== 'call') return undefined;
  if (expression.name === '||') {
    const parts = expression.args.map(choicesOf);
    const column = parts[0]?.column;
    if (!parts.every((part) => part !== undefined && part.column === column)) return undefined;
    return { column: column!, keys: [...new Set(parts.flatMap((part) => part!.keys))] };
  }
  if (!['=', 'sameterm', 'in'].includes(expression.name)) return undefined;
  const { name, args } = expression;
  const [variable, ...terms] = name !== 'in' && args[0]!.kind === 'term' ? args.toReversed() : args;
  const keys = terms.flatMap((term) => (term.kind === 'term' ? term.key : []));
  const areExact = keys.length === terms.length && (name === 'sameterm' || keys.every(equalsOnlyItself));
  return variable?.kind === 'variable' && areExact ? { column: variable.column, keys: [...new Set(keys)] } : undefined;
}

function formulaOf(expression: Expression): Formula {
  const parts = partsOf(expression);
  const columns = union(parts.flatMap((part) => (part.kind === 'variable' ? part.column : [])));
  return { expression, tests: [], columns, mentioned: columns, isVolatile: false, size: parts.length };
}

function equalitiesOf({ expression, tests, isVolatile }: Formula): Equality[] {
  if (!isCallOf(expression, '=', 'sameterm') || tests.length > 0 || isVolatile) return [];
  const sides = expression.args.map(formulaOf);
  return sides.flatMap((key, at) => {
    const [probe, column] = [sides[1 - at]!, key.columns[0]!];
    const isJoin = key.columns.length === 1 && probe.columns.length > 0 && !probe.columns.includes(column);
    return isJoin ? { column, key, probe } : [];
  });
}

function textOf(expression: Expression, { tests }: Formula, names: Names, depth = 0): string {
  if (expression.kind === 'term') return expression.key.slice(0, SHOWN_LENGTH);
  if (expression.kind === 'variable') return names.nameOf(expression.column);
  const { name, args } = expression;
  if (tests.some(({ column }) => args[0]?.kind === 'variable' && args[0].column === column)) return 'EXISTS';
  const parts = depth < 4 ? args.slice(0, 6).map((arg) => textOf(arg, { tests } as Formula, names, depth + 1)) : [];
  if (parts.length < args.length) parts.push('…');
  if (/^[a-z<]./.test(name) && name !== '<=') return `${name}(${parts.join(', ')})`;
  const text = args.length === 1 ? name + parts[0]! : parts.join(` ${name} `);
  return depth > 0 && args.length > 1 ? `(${text})` : text;
}

export function conditionOf(formula: Formula, names: Names): Condition {
  const { expression, tests } = formula;
  return {
    formula,
    text: textOf(expression, formula, names).slice(0, SHOWN_LENGTH),
    selectivity: (expression.kind === 'call' && SELECTIVITIES.get(expression.name)) || USUAL_SELECTIVITY,
    isCostly: tests.length > 0 || partsOf(expression).some((part) => isCallOf(part, 'regex', 'replace')),
    equalities: equalitiesOf(formula),
  };
}
