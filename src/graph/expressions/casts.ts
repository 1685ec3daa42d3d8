import { type Decimal, expand, parseDecimal, truncate } from './decimal.js';
import type { Unary } from './environment.js';
import { formatMoment } from './moment.js';
import {
  BOOLEAN,
  booleanOf,
  canonicalNumber,
  DATE_TIME,
  DECIMAL,
  DOUBLE,
  exactOf,
  FLOAT,
  floatingOf,
  INTEGER,
  integerOf,
  integerRanges,
  IRI,
  isNumeric,
  isSmallInteger,
  parseLiteral,
  shortest,
  STRING,
  stringOf,
  truthOf,
  type Value,
  XSD_BOOLEAN,
  XSD_DATE,
  XSD_DATE_TIME,
  XSD_DECIMAL,
  XSD_DOUBLE,
  XSD_FLOAT,
  XSD_INTEGER,
  XSD_STRING,
} from './value.js';

type Cast = (value: Value) => Value | undefined;

function toText(value: Value): string | undefined {
  const { kind, number, moment } = value;
  if (kind === IRI || kind === STRING) return value.text;
  if (kind === BOOLEAN) return String(number === 1);
  if (moment) return formatMoment(moment, kind === DATE_TIME);
  if (!isNumeric(value)) return undefined;
  if (kind <= DECIMAL) return canonicalNumber(value);
  if (number === 0) return Object.is(number, -0) ? '-0' : '0';
  const short = shortest(value);
  return Math.abs(short) >= 1e-6 && Math.abs(short) < 1e6 ? String(short) : canonicalNumber(value);
}

const isCountable = (value: Value): boolean => isNumeric(value) || value.kind === BOOLEAN;

function toDigits(value: Value, ofDouble: (value: Value) => Decimal): Decimal | undefined {
  if (!isCountable(value)) return undefined;
  if (value.kind <= DECIMAL) return value.decimal;
  return Number.isFinite(value.number) ? ofDouble(value) : undefined;
}

function toInteger(value: Value): Value | undefined {
  if (isSmallInteger(value)) return integerOf(value.number);
  const digits = toDigits(value, ({ number }) => expand(Math.trunc(number)));
  return digits && exactOf(INTEGER, truncate(digits));
}

function toDecimal(value: Value): Value | undefined {
  const digits = toDigits(value, (double) => parseDecimal(String(shortest(double))));
  return digits && exactOf(DECIMAL, digits);
}

/** A string is read as a literal of the type, and then made canonical like any other value. */
function to(datatype: string, cast: Cast): [string, Unary] {
  const castAny: Cast = (value) => {
    const read = value.kind === STRING ? parseLiteral(value.text.trim(), datatype) : value;
    return read && cast(read);
  };
  return [datatype, castAny];
}

function through(datatype: string, textOf: (value: Value) => string | undefined): [string, Unary] {
  return to(datatype, (value) => {
    const text = textOf(value);
    return text === undefined ? undefined : parseLiteral(text, datatype);
  });
}

function toString(value: Value): Value | undefined {
  const text = toText(value);
  return text === undefined ? undefined : stringOf(text);
}

/** By the IRI of the datatype. */
export const casts = new Map<string, Unary>([
  [XSD_STRING, toString],
  to(XSD_BOOLEAN, (value) => (isCountable(value) ? booleanOf(truthOf(value)) : undefined)),
  to(XSD_INTEGER, toInteger),
  to(XSD_DECIMAL, toDecimal),
  to(XSD_FLOAT, (value) => (isCountable(value) ? floatingOf(FLOAT, value.number) : undefined)),
  to(XSD_DOUBLE, (value) => (isCountable(value) ? floatingOf(DOUBLE, value.number) : undefined)),
  through(XSD_DATE_TIME, ({ moment }) => moment && formatMoment(moment, true)),
  through(XSD_DATE, ({ moment }) => moment && formatMoment(moment, false)),
  ...[...integerRanges.keys()]
    .filter((datatype) => datatype !== XSD_INTEGER)
    .map((datatype) => through(datatype, (value) => toInteger(value)?.text)),
]);
