import { randomUUID } from 'node:crypto';
import { isLanguageTag, LANG_STRING } from '../model/terms.js';
import { addValues, divideValues, multiplyValues, negateValue, subtractValues } from './arithmetic.js';
import { casts } from './casts.js';
import { compare, isEqual, isSameTerm } from './compare.js';
import { parseDecimal, wholeOf } from './decimal.js';
import { XSD_DAY_TIME_DURATION } from './duration.js';
import { type Binary, checkLength, type Unary, type Variadic, type Workspace } from './environment.js';
import { resolveIri } from './iri.js';
import type { Moment, Shape } from './moment.js';
import { numberFunctions } from './numbers.js';
import { binaryStringFunctions, unaryStringFunctions, variadicStringFunctions } from './strings.js';
import {
  BLANK,
  booleanOf,
  DECIMAL,
  DOUBLE,
  durationOf,
  exactOf,
  floatingOf,
  INTEGER,
  integerOf,
  IRI,
  iriOf,
  isNumeric,
  literalOf,
  STRING,
  stringOf,
  TAGGED,
  truthOf,
  type Value,
  XSD_STRING,
} from './value.js';

export const not = (truth: boolean | undefined): boolean | undefined => (truth === undefined ? undefined : !truth);

function toIri(value: Value, { environment }: Workspace): Value | undefined {
  if (value.kind === IRI) return value;
  const iri = value.kind === STRING ? resolveIri(value.text, environment.baseIri) : undefined;
  if (iri === undefined) return undefined;
  checkLength(iri.length, environment);
  return iriOf(iri);
}

const field =
  (has: Exclude<keyof Shape, 'pattern'>, read: (moment: Moment) => Value): Unary =>
  ({ moment }) =>
    moment?.shape[has] ? read(moment) : undefined;

function timezone({ moment }: Value): Value | undefined {
  if (!moment?.zone) return undefined;
  return durationOf({ months: 0n, seconds: wholeOf(BigInt(moment.zoneMinutes * 60)) }, XSD_DAY_TIME_DURATION);
}

export const unaryFunctions = new Map(
  Object.entries<Unary>({
    ...numberFunctions,
    ...unaryStringFunctions,
    ...Object.fromEntries([...casts].map(([datatype, cast]) => [`<${datatype}>`, cast])),
    uminus: negateValue,
    '!': (value) => booleanOf(not(truthOf(value))),
    isiri: ({ kind }) => booleanOf(kind === IRI),
    isuri: ({ kind }) => booleanOf(kind === IRI),
    isblank: ({ kind }) => booleanOf(kind === BLANK),
    isliteral: ({ kind }) => booleanOf(kind > IRI),
    isnumeric: (value) => booleanOf(isNumeric(value)),
    str: (value) => (value.kind === STRING ? value : value.kind === BLANK ? undefined : stringOf(value.text)),
    lang: ({ kind, tag }) => (kind > IRI ? stringOf(kind === TAGGED ? tag : '') : undefined),
    datatype: ({ kind, tag }) =>
      kind > IRI ? iriOf(kind === TAGGED ? LANG_STRING : kind === STRING ? XSD_STRING : tag) : undefined,
    iri: toIri,
    uri: toIri,
    year: field('hasYear', ({ year }) => exactOf(INTEGER, wholeOf(year))),
    month: field('hasMonth', ({ month }) => integerOf(month)),
    day: field('hasDay', ({ day }) => integerOf(day)),
    hours: field('hasTime', ({ hours }) => integerOf(hours)),
    minutes: field('hasTime', ({ minutes }) => integerOf(minutes)),
    seconds: field('hasTime', ({ seconds, fraction }) => exactOf(DECIMAL, parseDecimal(`${seconds}.${fraction}`))),
    timezone,
    tz: ({ moment }) => moment && stringOf(moment.zone),
  }),
);

function ordering(holds: (order: number) => boolean): Binary {
  return (one, other) => {
    const order = compare(one, other);
    return order === undefined ? undefined : booleanOf(holds(order));
  };
}

export const binaryFunctions = new Map(
  Object.entries<Binary>({
    ...binaryStringFunctions,
    '+': addValues,
    '-': subtractValues,
    '*': multiplyValues,
    '/': divideValues,
    '=': (one, other) => booleanOf(isEqual(one, other)),
    '!=': (one, other) => booleanOf(not(isEqual(one, other))),
    '<': ordering((order) => order < 0),
    '>': ordering((order) => order > 0),
    '<=': ordering((order) => order <= 0),
    '>=': ordering((order) => order >= 0),
    sameterm: (one, other) => booleanOf(isSameTerm(one, other)),
    strlang: (value, language) =>
      value.kind === STRING && language.kind === STRING && isLanguageTag(language.text)
        ? stringOf(value.text, language.text.toLowerCase())
        : undefined,
    strdt: (value, { kind, text: datatype }) =>
      value.kind === STRING && kind === IRI && datatype !== LANG_STRING && !datatype.includes('"')
        ? literalOf(value.text, datatype)
        : undefined,
  }),
);

/**
 * The most bytes that a function uses for each character of its arguments. Those that are not here build nothing, or
 * reserve for themselves. A change of case can make three characters of one, and IRI makes a list of the path's segments.
 */
export const bytesPerCharacter = new Map([
  ...['substr', 'strbefore', 'strafter', 'strlang', 'strdt', 'langmatches'].map((name) => [name, 2] as const),
  ...['md5', 'sha1', 'sha256', 'sha384', 'sha512', 'encode_for_uri'].map((name) => [name, 3] as const),
  ...[...casts.keys()].map((datatype) => [`<${datatype}>`, 4] as const),
  ...['+', '-', '*', '/', 'uminus', 'year', 'seconds', ...Object.keys(numberFunctions)].map(
    (name) => [name, 4] as const,
  ),
  ...['ucase', 'lcase'].map((name) => [name, 6] as const),
  ...['iri', 'uri'].map((name) => [name, 24] as const),
]);

export const variadicFunctions = new Map(
  Object.entries<Variadic>({
    ...variadicStringFunctions,
    rand: () => floatingOf(DOUBLE, Math.random()),
    uuid: () => iriOf(`urn:uuid:${randomUUID()}`),
    struuid: () => stringOf(randomUUID()),
  }),
);
