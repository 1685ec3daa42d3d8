import { multiply, wholeOf } from '../decimal.js';
import { DATE, DATE_TIME, type Moment } from '../moment.js';
import {
  BLANK,
  BOOLEAN,
  booleanOf,
  bytesOfValue,
  DECIMAL,
  detached,
  DOUBLE,
  exactOf,
  FLOAT,
  floatingOf,
  INTEGER,
  integerOf,
  IRI,
  iriOf,
  STRING,
  stringOf,
  TAGGED,
  type Value,
} from '../value.js';

/** What a cell holds. A kind promises that its number is exact, so a term that does not fit is only a `literal`. */
export const Kind = {
  /** Cells cannot tell, so the expression must be worked out with values. */
  unknown: 0,
  /** An error, or an unbound variable. */
  error: 1,
  blank: 2,
  iri: 3,
  string: 4,
  tagged: 5,
  /** Any other with a datatype. */
  literal: 6,
  boolean: 7,
  /** The numbers of these three are milliseconds since 1970. The first is in UTC, and the last has no zone. */
  dateTime: 8,
  offsetDateTime: 9,
  date: 10,
  double: 11,
  float: 12,
  integer: 13,
  /** Plus the count of digits after the point. */
  decimal: 14,
} as const;

/** Different numbers of so many digits have different nearest doubles, from which the digits can be had again. */
export const EXACT_DIGITS = 15;
export const POWERS = Array.from({ length: EXACT_DIGITS + 1 }, (_, exponent) => Number(`1e${exponent}`));
export const TOO_MANY_UNITS = POWERS[EXACT_DIGITS]!;
/** A longer key is no number or date that a cell could hold. */
export const TYPED_KEY_BYTES = 128;
/** Longer text is left to values, which count its time and memory. */
export const TEXT_BYTES = 1024;

const CELL_BYTES = 128;
const NO_BYTES: Buffer = Buffer.alloc(0);

function kindOfMoment({ shape, year, fraction, zone, zoneMinutes }: Moment): number {
  if (year < -9999n || year > 9999n || fraction.length > 3) return Kind.literal;
  if (shape === DATE_TIME) return zoneMinutes === 0 ? Kind.dateTime : Kind.offsetDateTime;
  return shape === DATE && !zone ? Kind.date : Kind.literal;
}

function kindOfDecimal(value: Value): number {
  if (Math.abs(value.number) >= TOO_MANY_UNITS) return Kind.literal;
  const { text, number } = value;
  const scale = text.includes('.') ? text.length - text.indexOf('.') - 1 : 0;
  const fits = scale <= EXACT_DIGITS && Math.round(Math.abs(number) * POWERS[scale]!) < TOO_MANY_UNITS;
  return fits ? Kind.decimal + scale : Kind.literal;
}

function kindOf(value: Value): number {
  switch (value.kind) {
    case BLANK:
      return Kind.blank;
    case IRI:
      return Kind.iri;
    case STRING:
      return Kind.string;
    case TAGGED:
      return Kind.tagged;
    case BOOLEAN:
      return Kind.boolean;
    case DOUBLE:
      return Kind.double;
    case FLOAT:
      return Kind.float;
    case INTEGER:
      return Math.abs(value.number) < TOO_MANY_UNITS ? Kind.integer : Kind.literal;
    case DECIMAL:
      return kindOfDecimal(value);
    default:
      return value.moment ? kindOfMoment(value.moment) : Kind.literal;
  }
}

/** Where a cell that has only an id finds the rest of its term. */
export interface StoredTerms {
  /** Never gets UNBOUND. */
  valueOf(id: number): Value;
  /** Points the cell at its term's text, if this node's dictionary has that and it is short. */
  locate(cell: Cell): boolean;
}

/**
 * A value that takes no parsing and no memory: each part of an expression has one cell, which it overwrites for each row.
 * Its term is its `id`, or else its `value`, or else what its number or its text says.
 */
export class Cell {
  kind: number = Kind.unknown;
  number = NaN;
  id = 0;
  value: Value | undefined = undefined;
  /** Its lexical form, IRI or label in UTF-8, where `end` is not negative. `StoredTerms.locate` finds a stored term's. */
  bytes = NO_BYTES;
  start = 0;
  end = -1;
  /** Of a stored term, where its key ends. */
  keyEnd = 0;

  /** Of an integer or a decimal, which is `units / 10 ** scale`. */
  get scale(): number {
    return this.kind > Kind.decimal ? this.kind - Kind.decimal : 0;
  }

  get units(): number {
    return this.kind > Kind.decimal ? Math.round(this.number * POWERS[this.kind - Kind.decimal]!) : this.number;
  }

  /** What a copy that `keep` has made takes of the heap. */
  get byteLength(): number {
    return CELL_BYTES + (this.value ? bytesOfValue(this.value) : 0);
  }

  set(kind: number, number: number, id = 0): this {
    this.kind = kind;
    this.number = number;
    this.id = id;
    this.value = undefined;
    this.end = -1;
    return this;
  }

  setText(kind: number, bytes: Buffer, start: number, end: number): this {
    this.set(kind, 0).bytes = bytes;
    this.start = start;
    this.end = end;
    return this;
  }

  setValue(value: Value | undefined, id = 0): this {
    if (!value) return this.set(Kind.error, 0);
    const kind = kindOf(value);
    const moment = kind === Kind.literal ? undefined : value.moment;
    const number = moment ? 1000 * Number(moment.epochSeconds) + Number(moment.fraction.padEnd(3, '0')) : value.number;
    this.set(kind, number, id).value = value;
    return this;
  }

  toValue(terms: StoredTerms): Value | undefined {
    const { kind, number, value } = this;
    if (value || kind === Kind.error) return value;
    if (this.id) return terms.valueOf(this.id);
    if (kind >= Kind.decimal)
      return exactOf(DECIMAL, multiply(wholeOf(BigInt(this.units)), { units: 1n, scale: this.scale }));
    if (kind === Kind.integer) return integerOf(number);
    if (kind >= Kind.double) return floatingOf(kind === Kind.float ? FLOAT : DOUBLE, number);
    if (kind === Kind.boolean) return booleanOf(number !== 0);
    return (kind === Kind.iri ? iriOf : stringOf)(this.bytes.toString(undefined, this.start, this.end));
  }

  /** A copy that outlasts the row. It has a value unless its number or the dictionary's text is enough to sort it. */
  keep(terms: StoredTerms): Cell {
    const { kind, id } = this;
    const copy = new Cell().set(kind, this.number, id);
    if (id && (kind > Kind.literal || (kind < Kind.literal && terms.locate(copy)))) return copy;
    const value = this.value ?? (kind > Kind.literal ? undefined : this.toValue(terms));
    copy.value = value && detached(value);
    return copy;
  }
}

export const UNKNOWN = new Cell();
export const ERROR = new Cell().set(Kind.error, 0);
export const YES = new Cell().set(Kind.boolean, 1);
export const NO = new Cell().set(Kind.boolean, 0);

export const isTextKind = (kind: number): boolean => kind === Kind.string || kind === Kind.tagged;
export const isTimeKind = (kind: number): boolean => kind >= Kind.dateTime && kind <= Kind.date;
