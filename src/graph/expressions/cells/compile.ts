// The common expressions, worked out on cells. For any other, and for a row with an awkward term, they give `UNKNOWN`.
import { UNBOUND } from '../../model/ids.js';
import type { Expression } from '../../query/plan.js';
import { plainName } from '../compile.js';
import type { Environment } from '../environment.js';
import { valueOfKey } from '../value.js';
import { Cell, ERROR, Kind, NO, TEXT_BYTES, UNKNOWN, YES } from './cell.js';
import {
  areEqualCells,
  type Arithmetic,
  calculate,
  type CellForm,
  compareCells,
  EQUAL,
  type EvaluateCell,
  GREATER,
  LESS,
  truthOfCell,
} from './operators.js';
import { textForms } from './text.js';

const not = (truth: Cell): Cell => (truth === YES ? NO : truth === NO ? YES : truth);

const negated =
  (form: CellForm): CellForm =>
  (args, environment) => {
    const evaluate = form(args, environment);
    return (ids, offset) => not(evaluate(ids, offset));
  };

const connective =
  (decisive: Cell): CellForm =>
  (args, environment) =>
  (ids, offset) => {
    let result = not(decisive);
    for (const arg of args) {
      const truth = truthOfCell(arg(ids, offset), environment);
      if (truth === decisive || truth === UNKNOWN) return truth;
      if (truth === ERROR) result = ERROR;
    }
    return result;
  };

const membership: CellForm =
  ([sought, ...members], environment) =>
  (ids, offset) => {
    const cell = sought!(ids, offset);
    let result = NO;
    for (const member of members) {
      const truth = areEqualCells(cell, member(ids, offset), environment);
      if (truth === YES || truth === UNKNOWN) return truth;
      if (truth === ERROR) result = ERROR;
    }
    return result;
  };

const equality: CellForm =
  ([first, second], environment) =>
  (ids, offset) =>
    areEqualCells(first!(ids, offset), second!(ids, offset), environment);

const comparison =
  (outcomes: number): CellForm =>
  ([first, second], environment) =>
  (ids, offset) =>
    compareCells(first!(ids, offset), second!(ids, offset), outcomes, environment);

const arithmetic =
  (operator: Arithmetic): CellForm =>
  ([first, second]) => {
    const result = new Cell();
    return (ids, offset) => calculate(operator, first!(ids, offset), second!(ids, offset), result);
  };

const kindTest =
  (test: (kind: number) => Cell): CellForm =>
  ([argument]) =>
  (ids, offset) => {
    const cell = argument!(ids, offset);
    return cell.kind <= Kind.error ? cell : test(cell.kind);
  };

const isIri = kindTest((kind) => (kind === Kind.iri ? YES : NO));

const onNumber =
  (apply: (number: number) => number): CellForm =>
  ([argument]) => {
    const result = new Cell();
    return (ids, offset) => {
      const { kind, number } = argument!(ids, offset);
      if (kind < Kind.double) return kind === Kind.error ? ERROR : UNKNOWN;
      // Integers and decimals have no -0.
      return result.set(kind, kind >= Kind.integer ? apply(number) + 0 : apply(number));
    };
  };

const field =
  (read: (date: Date) => number, isOfTime = false): CellForm =>
  ([argument]) => {
    const [result, date] = [new Cell(), new Date(0)];
    return (ids, offset) => {
      const { kind, number } = argument!(ids, offset);
      if (kind !== Kind.dateTime && (kind !== Kind.date || isOfTime)) return kind === Kind.error ? ERROR : UNKNOWN;
      date.setTime(number);
      return result.set(Kind.integer, read(date));
    };
  };

const forms = new Map(
  Object.entries<CellForm>({
    ...textForms,
    '||': connective(YES),
    '&&': connective(NO),
    '!': negated(connective(YES)),
    in: membership,
    notin: negated(membership),
    '=': equality,
    '!=': negated(equality),
    '<': comparison(LESS),
    '>': comparison(GREATER),
    '<=': comparison(LESS | EQUAL),
    '>=': comparison(GREATER | EQUAL),
    '+': arithmetic('+'),
    '-': arithmetic('-'),
    '*': arithmetic('*'),
    '/': arithmetic('/'),
    uminus: onNumber((number) => -number),
    abs: onNumber(Math.abs),
    floor: onNumber(Math.floor),
    ceil: onNumber(Math.ceil),
    round: onNumber(Math.round),
    isiri: isIri,
    isuri: isIri,
    isblank: kindTest((kind) => (kind === Kind.blank ? YES : NO)),
    isliteral: kindTest((kind) => (kind > Kind.iri ? YES : NO)),
    isnumeric: kindTest((kind) => (kind >= Kind.double ? YES : kind === Kind.literal ? UNKNOWN : NO)),
    year: field((date) => date.getUTCFullYear()),
    month: field((date) => date.getUTCMonth() + 1),
    day: field((date) => date.getUTCDate()),
    hours: field((date) => date.getUTCHours(), true),
    minutes: field((date) => date.getUTCMinutes(), true),
    sameterm:
      ([first, second], environment) =>
      (ids, offset) => {
        const one = first!(ids, offset);
        const other = second!(ids, offset);
        if (one.id && other.id) return one.id === other.id ? YES : NO;
        return Math.max(one.kind, other.kind) < Kind.literal ? areEqualCells(one, other, environment) : UNKNOWN;
      },
    if:
      ([condition, then, otherwise], environment) =>
      (ids, offset) => {
        const truth = truthOfCell(condition!(ids, offset), environment);
        return truth.kind <= Kind.error ? truth : (truth === YES ? then : otherwise)!(ids, offset);
      },
    coalesce: (args) => (ids, offset) => {
      for (const arg of args) {
        const cell = arg(ids, offset);
        if (cell.kind !== Kind.error) return cell;
      }
      return ERROR;
    },
  }),
);

function constantOf(key: string): Cell {
  const value = valueOfKey(key);
  const cell = new Cell().setValue(value);
  // Half of a surrogate pair has no UTF-8.
  if (cell.kind >= Kind.literal || 3 * key.length > TEXT_BYTES || /\p{Cs}/u.test(key)) return cell;
  cell.bytes = Buffer.from(value.text);
  cell.end = cell.bytes.length;
  return cell;
}

export function compileForCells(expression: Expression, environment: Environment): EvaluateCell {
  if (expression.kind === 'term') {
    const cell = constantOf(expression.key);
    return () => cell;
  }
  if (expression.kind === 'variable') {
    const [cell, { column }] = [new Cell(), expression];
    return (ids, offset) => environment.read(ids[offset + column]!, cell);
  }
  const [first] = expression.args;
  if (expression.name === 'bound' && first?.kind === 'variable')
    return (ids, offset) => (ids[offset + first.column] === UNBOUND ? NO : YES);
  const form = forms.get(plainName(expression.name));
  if (!form) return () => UNKNOWN;
  return form(
    expression.args.map((arg) => compileForCells(arg, environment)),
    environment,
  );
}
