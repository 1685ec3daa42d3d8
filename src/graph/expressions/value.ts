import { bytesOfText } from '../memory.js';
import { XSD } from '../model/terms.js';
import {
  approximate,
  compareDecimals,
  type Decimal,
  digitCountOf,
  expand,
  formatDecimal,
  parseDecimal,
} from './decimal.js';
import {
  type Duration,
  formatDuration,
  parseDuration,
  XSD_DAY_TIME_DURATION,
  XSD_DURATION,
  XSD_YEAR_MONTH_DURATION,
} from './duration.js';
import { type Moment, parseMoment, shapes } from './moment.js';

// The kinds of values, as ORDER BY ranks them. Numbers rank together, and are promoted to the higher kind.
export const BLANK = 0;
export const IRI = 1;
export const INTEGER = 2;
export const DECIMAL = 3;
export const FLOAT = 4;
export const DOUBLE = 5;
export const BOOLEAN = 6;
/** Any of the types of dates and times. */
const MOMENT = 7;
const DURATION = 8;
export const STRING = 9;
export const TAGGED = 10;
/** A literal of an unknown type, or an ill-formed one. */
export const OTHER = 11;

export const XSD_STRING = `${XSD}string`;
export const XSD_BOOLEAN = `${XSD}boolean`;
export const XSD_INTEGER = `${XSD}integer`;
export const XSD_DECIMAL = `${XSD}decimal`;
export const XSD_FLOAT = `${XSD}float`;
export const XSD_DOUBLE = `${XSD}double`;
export const XSD_DATE_TIME = `${XSD}dateTime`;
const XSD_DATE_TIME_STAMP = `${XSD}dateTimeStamp`;

/** A term with what it means. One class serves all kinds, so that the code that reads it sees one shape. */
export class Value {
  key: string | undefined = undefined;
  moment: Moment | undefined = undefined;
  duration: Duration | undefined = undefined;
  /** About how many characters it has, whether or not its text has been made. */
  readonly size: number;
  #text: string | undefined;
  #decimal: Decimal | undefined;

  constructor(
    readonly kind: number,
    /** A computed number has none until it is asked for. */
    text: string | undefined,
    /** The language or the datatype. Simple strings, IRIs and blank nodes have an empty one. */
    readonly tag = '',
    /** The nearest double to a number, and 0 or 1 for a boolean. */
    readonly number = 0,
    decimal?: Decimal,
  ) {
    this.size = tag.length + (text?.length ?? (decimal ? digitCountOf(decimal) : 0));
    this.#text = text;
    this.#decimal = decimal;
  }

  /** The lexical form, the IRI or the label. */
  get text(): string {
    return (this.#text ??= canonicalNumber(this));
  }

  /** Only for integers and decimals. */
  get decimal(): Decimal {
    return (this.#decimal ??= isSmallInteger(this)
      ? { units: BigInt(this.number), scale: 0 }
      : parseDecimal(this.text));
  }
}

export const isNumeric = ({ kind }: Value): boolean => kind >= INTEGER && kind <= DOUBLE;
export const isText = ({ kind }: Value): boolean => kind === STRING || kind === TAGGED;
export const isSmallInteger = ({ kind, number }: Value): boolean => kind === INTEGER && Number.isSafeInteger(number);

export const TRUE = new Value(BOOLEAN, 'true', XSD_BOOLEAN, 1);
export const FALSE = new Value(BOOLEAN, 'false', XSD_BOOLEAN, 0);

export const booleanOf = (truth: boolean | undefined): Value | undefined =>
  truth === undefined ? undefined : truth ? TRUE : FALSE;
export const iriOf = (iri: string): Value => new Value(IRI, iri);
export const stringOf = (text: string, language = ''): Value => new Value(language ? TAGGED : STRING, text, language);
/** Adding 0 turns -0, which integers lack, into 0. */
export const integerOf = (safe: number): Value => new Value(INTEGER, undefined, XSD_INTEGER, safe + 0);

export const exactOf = (kind: number, decimal: Decimal): Value =>
  new Value(kind, undefined, kind === INTEGER ? XSD_INTEGER : XSD_DECIMAL, approximate(decimal), decimal);

export const floatingOf = (kind: number, number: number): Value =>
  kind === FLOAT
    ? new Value(FLOAT, undefined, XSD_FLOAT, Math.fround(number))
    : new Value(DOUBLE, undefined, XSD_DOUBLE, number);

export function isBetweenFloats(number: number): boolean {
  const rounded = Math.fround(number);
  const other = 2 * number - rounded;
  return rounded !== number && Number.isFinite(other) && Math.fround(other) === other;
}

/** The float that is nearest to a number. Its nearest double tells, unless that lies just half way between two floats. */
function nearestFloat(number: number, digitsOf: () => Decimal): number {
  const rounded = Math.fround(number);
  if (!isBetweenFloats(number)) return rounded;
  const other = 2 * number - rounded;
  return compareDecimals(digitsOf(), expand(number)) * (other - rounded) > 0 ? other : rounded;
}

/** What a number or a boolean is promoted or cast to. */
export const floatOf = (value: Value): number =>
  value.kind > DECIMAL ? Math.fround(value.number) : nearestFloat(value.number, () => value.decimal);

export const durationOf = (duration: Duration, datatype: string): Value =>
  literalOf(formatDuration(duration, datatype), datatype);

/** The digits of a finite number. A float or a double gives those that it is printed with. */
export function decimalOf(value: Value): Decimal | undefined {
  if (!isNumeric(value)) return undefined;
  if (value.kind <= DECIMAL) return value.decimal;
  return Number.isFinite(value.number) ? parseDecimal(String(shortest(value))) : undefined;
}

/** The double that prints with the fewest digits that tell this float or double from its neighbours. */
export function shortest({ kind, number }: Value): number {
  for (let digits = 1; kind === FLOAT && number !== 0 && digits <= 9; digits++) {
    const candidate = Number(number.toPrecision(digits));
    if (Math.fround(candidate) === number) return candidate;
  }
  return number;
}

export function canonicalNumber(value: Value): string {
  const { kind, number } = value;
  if (kind <= DECIMAL) return isSmallInteger(value) ? String(number) : formatDecimal(value.decimal);
  if (!Number.isFinite(number)) return String(number).replace('Infinity', 'INF');
  if (Object.is(number, -0)) return '-0.0E0';
  const [mantissa = '', exponent] = shortest(value).toExponential().split('e');
  return `${mantissa}${mantissa.includes('.') ? '' : '.0'}E${Number(exponent)}`;
}

type Range = readonly [least: bigint | number, most: bigint | number];
const signed = (bits: bigint): Range => [-(2n ** (bits - 1n)), 2n ** (bits - 1n) - 1n];
const unsigned = (bits: bigint): Range => [0, 2n ** bits - 1n];

export const integerRanges = new Map<string, Range>(
  Object.entries<Range>({
    integer: [-Infinity, Infinity],
    nonPositiveInteger: [-Infinity, 0],
    negativeInteger: [-Infinity, -1],
    nonNegativeInteger: [0, Infinity],
    positiveInteger: [1, Infinity],
    long: signed(64n),
    int: signed(32n),
    short: signed(16n),
    byte: signed(8n),
    unsignedLong: unsigned(64n),
    unsignedInt: unsigned(32n),
    unsignedShort: unsigned(16n),
    unsignedByte: unsigned(8n),
  }).map(([name, range]) => [XSD + name, range]),
);

function parseInteger(text: string, datatype: string): Value | undefined {
  const range = integerRanges.get(datatype);
  if (!range || !/^[+-]?\d+$/.test(text)) return undefined;
  const value = new Value(INTEGER, text, datatype, Number(text) + 0);
  if (datatype === XSD_INTEGER) return value;
  const exact = isSmallInteger(value) || !Number.isFinite(value.number) ? value.number : value.decimal.units;
  return exact >= range[0] && exact <= range[1] ? value : undefined;
}

function parseMomentLiteral(text: string, datatype: string): Value | undefined {
  const shape = shapes.get(datatype);
  const moment = shape && parseMoment(text, shape);
  if (!moment || (datatype === XSD_DATE_TIME_STAMP && !moment.zone)) return undefined;
  const value = new Value(MOMENT, text, datatype);
  value.moment = moment;
  return value;
}

/** Gives nothing for an unknown type or an ill-formed text. */
export function parseLiteral(text: string, datatype: string): Value | undefined {
  switch (datatype) {
    case XSD_STRING:
      return stringOf(text);
    case XSD_BOOLEAN:
      if (!/^(?:true|false|1|0)$/.test(text)) return undefined;
      return new Value(BOOLEAN, text, XSD_BOOLEAN, Number(text === 'true' || text === '1'));
    case XSD_DECIMAL:
      if (!/^[+-]?(?:\d+(?:\.\d*)?|\.\d+)$/.test(text)) return undefined;
      return new Value(DECIMAL, text, XSD_DECIMAL, Number(text) + 0);
    case XSD_FLOAT:
    case XSD_DOUBLE: {
      if (!/^(?:[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|INF)|NaN)$/.test(text)) return undefined;
      const number = Number(text.replace('INF', 'Infinity'));
      if (datatype === XSD_DOUBLE) return new Value(DOUBLE, text, XSD_DOUBLE, number);
      return new Value(
        FLOAT,
        text,
        XSD_FLOAT,
        nearestFloat(number, () => parseDecimal(text.toLowerCase())),
      );
    }
    case XSD_DURATION:
    case XSD_YEAR_MONTH_DURATION:
    case XSD_DAY_TIME_DURATION: {
      const value = new Value(DURATION, text, datatype);
      value.duration = parseDuration(text, datatype);
      return value.duration && value;
    }
    default:
      return parseInteger(text, datatype) ?? parseMomentLiteral(text, datatype);
  }
}

export const literalOf = (text: string, datatype: string): Value =>
  parseLiteral(text, datatype) ?? new Value(OTHER, text, datatype);

function parseKey(key: string): Value {
  if (key[0] === '<') return iriOf(key.slice(1, -1));
  if (key[0] === '_') return new Value(BLANK, key.slice(2));
  const end = key.lastIndexOf('"');
  const text = key.slice(1, end);
  return key[end + 1] === '^' ? literalOf(text, key.slice(end + 4, -1)) : stringOf(text, key.slice(end + 2));
}

export function valueOfKey(key: string): Value {
  const value = parseKey(key);
  value.key = key;
  return value;
}

function formatKey({ kind, text, tag }: Value): string {
  if (kind === IRI) return `<${text}>`;
  if (kind === BLANK) return `_:${text}`;
  if (kind === STRING) return `"${text}"`;
  return kind === TAGGED ? `"${text}"@${tag}` : `"${text}"^^<${tag}>`;
}

export const keyOfValue = (value: Value): string => (value.key ??= formatKey(value));

const falseIfIllFormed = new Set([XSD_BOOLEAN, XSD_DECIMAL, XSD_FLOAT, XSD_DOUBLE, ...integerRanges.keys()]);

/** The effective boolean value. */
export function truthOf(value: Value | undefined): boolean | undefined {
  if (!value) return undefined;
  if (value.kind === DECIMAL) return value.number !== 0 || value.decimal.units !== 0n;
  if (value.kind === BOOLEAN || isNumeric(value)) return Boolean(value.number);
  if (isText(value)) return value.text !== '';
  return value.kind === OTHER && falseIfIllFormed.has(value.tag) ? false : undefined;
}

/** What a value takes of the heap besides its characters, when sorting or an aggregate keeps it. */
export const VALUE_BYTES = 176;

export const bytesOfValue = (value: Value): number => VALUE_BYTES + bytesOfText(keyOfValue(value));

/** A computed value may be a slice of a far longer string, which it would keep alive. This one holds only its key. */
export const detached = (value: Value): Value => (value.key === undefined ? valueOfKey(keyOfValue(value)) : value);
