// SPARQL's operators on cells. Each gives what it would for their values, or else says that it cannot tell.
import { compareForOrder } from '../compare.js';
import type { Environment } from '../environment.js';
import { isBetweenFloats, truthOf } from '../value.js';
import {
  type Cell,
  ERROR,
  EXACT_DIGITS,
  isTextKind,
  isTimeKind,
  Kind,
  NO,
  POWERS,
  TOO_MANY_UNITS,
  UNKNOWN,
  YES,
} from './cell.js';

/** What it gives is valid until it is called again. */
export type EvaluateCell = (ids: Uint32Array, offset: number) => Cell;
export type CellForm = (args: EvaluateCell[], environment: Environment) => EvaluateCell;

export const hasText = (cell: Cell, environment: Environment): boolean => cell.end >= 0 || environment.locate(cell);

/** UTF-8 sorts as its code points do. */
function compareText(one: Cell, other: Cell): number {
  const { bytes, start, end } = one;
  const theirs = other.bytes;
  const shift = other.start - start;
  const last = Math.min(end, other.end - shift);
  for (let at = start; at < last; at++) if (bytes[at] !== theirs[at + shift]) return bytes[at]! - theirs[at + shift]!;
  return end + shift - other.end;
}

/** The effective boolean value: `YES`, `NO`, `ERROR` or `UNKNOWN`. */
export function truthOfCell(cell: Cell, environment: Environment): Cell {
  const { kind } = cell;
  if (kind === Kind.boolean || kind >= Kind.double) return cell.number ? YES : NO;
  if (kind === Kind.unknown) return UNKNOWN;
  if (kind !== Kind.literal && !isTextKind(kind)) return ERROR;
  const truth = truthOf(cell.toValue(environment));
  return truth === undefined ? ERROR : truth ? YES : NO;
}

const meetAsFloats = ({ kind }: Cell, other: Cell): boolean =>
  kind === Kind.float ? other.kind > Kind.double : other.kind === Kind.float && kind > Kind.double;

const canBeFloats = (one: Cell, other: Cell): boolean => !isBetweenFloats(one.number) && !isBetweenFloats(other.number);

/** Whether their numbers can be compared, unless they meet as floats. */
function areOnOneScale({ kind }: Cell, other: Cell): boolean {
  if (kind >= Kind.double) return other.kind >= Kind.double;
  if (kind === Kind.dateTime || kind === Kind.offsetDateTime)
    return other.kind === Kind.dateTime || other.kind === Kind.offsetDateTime;
  return kind > Kind.literal && kind === other.kind;
}

/** A comparison, as the set of outcomes for which it holds. With NaN, it is none of them. */
export const [LESS, EQUAL, GREATER] = [1, 2, 4];

const judge = (outcomes: number, one: number, other: number): Cell =>
  outcomes & (one < other ? LESS : one > other ? GREATER : one === other ? EQUAL : 0) ? YES : NO;

export function compareCells(one: Cell, other: Cell, outcomes: number, environment: Environment): Cell {
  if (areOnOneScale(one, other)) {
    if (!meetAsFloats(one, other)) return judge(outcomes, one.number, other.number);
    return canBeFloats(one, other) ? judge(outcomes, Math.fround(one.number), Math.fround(other.number)) : UNKNOWN;
  }
  if (one.kind === Kind.error || other.kind === Kind.error) return ERROR;
  const areStrings = one.kind === Kind.string && other.kind === Kind.string;
  return areStrings && hasText(one, environment) && hasText(other, environment)
    ? judge(outcomes, compareText(one, other), 0)
    : UNKNOWN;
}

export function areEqualCells(one: Cell, other: Cell, environment: Environment): Cell {
  if (areOnOneScale(one, other)) return compareCells(one, other, EQUAL, environment);
  const least = Math.min(one.kind, other.kind);
  if (least <= Kind.error) return least === Kind.error ? ERROR : UNKNOWN;
  if (one.kind === Kind.literal || other.kind === Kind.literal)
    return least <= Kind.iri || least === Kind.tagged ? NO : UNKNOWN;
  if (one.kind !== other.kind) return NO;
  if (one.id && other.id) return one.id === other.id ? YES : NO;
  if (!hasText(one, environment) || !hasText(other, environment)) return UNKNOWN;
  if (one.end - one.start !== other.end - other.start || compareText(one, other) !== 0) return NO;
  return least === Kind.tagged ? UNKNOWN : YES;
}

/** As ORDER BY has it. Where their numbers or their bytes do not tell, it asks their values. */
export function orderCells(one: Cell, other: Cell, environment: Environment): number {
  const { kind, number, id } = one;
  if (kind >= Kind.double ? other.kind >= Kind.double : isTimeKind(kind) && isTimeKind(other.kind)) {
    if (number < other.number) return -1;
    if (number > other.number) return 1;
    if (number === other.number && (kind === other.kind || Math.min(kind, other.kind) >= Kind.integer)) return 0;
  }
  if (id && id === other.id) return 0;
  const areAlike = kind === other.kind ? kind < Kind.literal : isTextKind(kind) && isTextKind(other.kind);
  if (areAlike && hasText(one, environment) && hasText(other, environment)) {
    const order = compareText(one, other);
    if (order !== 0) return order;
  }
  return compareForOrder(one.toValue(environment), other.toValue(environment));
}

const LEAD_BYTES = 6;

/**
 * For a cell that has been kept: a number that sorts it among those that are like `model`. Two that have the same, or NaN,
 * need `orderCells`.
 */
export function leadOf({ kind, number, bytes, start, end }: Cell, model: Cell): number {
  if (kind >= Kind.double) return model.kind >= Kind.double ? number : NaN;
  if (isTimeKind(kind)) return isTimeKind(model.kind) ? number : NaN;
  if (end < 0 || !isTextKind(kind) || !isTextKind(model.kind)) return NaN;
  let lead = 0;
  for (let at = start; at < start + LEAD_BYTES; at++) lead = 256 * lead + (at < end ? bytes[at]! : 0);
  return lead;
}

export type Arithmetic = '+' | '-' | '*' | '/';

const apply = (operator: Arithmetic, one: number, other: number): number =>
  operator === '+' ? one + other : operator === '-' ? one - other : operator === '*' ? one * other : one / other;

/** Only where it comes out even, since any other quotient has more digits than a cell holds. */
function divideExactly(one: Cell, other: Cell, result: Cell): Cell {
  const divisor = other.units * POWERS[one.scale]!;
  if (divisor === 0) return ERROR;
  if (Math.abs(divisor) >= TOO_MANY_UNITS) return UNKNOWN;
  let dividend = one.units * POWERS[other.scale]!;
  for (let scale = 0; Math.abs(dividend) < TOO_MANY_UNITS; scale++, dividend *= 10) {
    const units = Math.round(dividend / divisor);
    if (units * divisor === dividend) return result.set(Kind.decimal + scale, units / POWERS[scale]! + 0);
  }
  return UNKNOWN;
}

/** `result` may be an operand. It is written only if it is what this gives. */
export function calculate(operator: Arithmetic, one: Cell, other: Cell, result: Cell): Cell {
  const least = Math.min(one.kind, other.kind);
  if (least < Kind.double) return least === Kind.error ? ERROR : UNKNOWN;
  if (least === Kind.double) return result.set(least, apply(operator, one.number, other.number));
  if (least === Kind.float) {
    if (!canBeFloats(one, other)) return UNKNOWN;
    return result.set(least, Math.fround(apply(operator, Math.fround(one.number), Math.fround(other.number))));
  }
  if (operator === '/') return divideExactly(one, other, result);
  const isProduct = operator === '*';
  const scale = isProduct ? one.scale + other.scale : Math.max(one.scale, other.scale);
  if (scale > EXACT_DIGITS) return UNKNOWN;
  // One of them is as it was, so the other is too large for the result before it is too large to be exact.
  const left = isProduct ? one.units : one.units * POWERS[scale - one.scale]!;
  const right = isProduct ? other.units : other.units * POWERS[scale - other.scale]!;
  const units = apply(operator, left, right) + 0;
  if (Math.abs(units) >= TOO_MANY_UNITS) return UNKNOWN;
  if (one.kind === Kind.integer && other.kind === Kind.integer) return result.set(Kind.integer, units);
  return result.set(Kind.decimal + scale, units / POWERS[scale]!);
}
