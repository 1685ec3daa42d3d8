import { randomUUID } from 'node:crypto';
import { RDF_NAMESPACE, XSD } from '../model/terms.js';
import { casts } from './casts.js';
import { compare, isEqual, isSameTerm } from './compare.js';
import { parseDecimal } from './decimal.js';
import { type Binary, checkLength, type Environment, type Unary, type Variadic } from './environment.js';
import { resolveIri } from './iri.js';
import { formatZone, type Moment } from './moment.js';
import { difference, numberFunctions, product, quotient, sum } from './numbers.js';
import { binaryStringFunctions, unaryStringFunctions, variadicStringFunctions } from './strings.js';
import {
  BLANK,
  booleanOf,
  DATE_TIME,
  DECIMAL,
  DOUBLE,
  exactOf,
  floatingOf,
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

const LANG_STRING = `${RDF_NAMESPACE}langString`;

export const not = (truth: boolean | undefined): boolean | undefined => (truth === undefined ? undefined : !truth);

function toIri(value: Value, environment: Environment): Value | undefined {
  if (value.kind === IRI) return value;
  const iri = value.kind === STRING ? resolveIri(value.text, environment.baseIri) : undefined;
  if (iri === undefined) return undefined;
  checkLength(iri.length, environment);
  return iriOf(iri);
}

const ofDate =
  (read: (moment: Moment) => Value | undefined): Unary =>
  ({ moment }) =>
    moment && read(moment);

const ofTime =
  (read: (moment: Moment) => Value): Unary =>
  ({ kind, moment }) =>
    moment && kind === DATE_TIME ? read(moment) : undefined;

export const unaryFunctions = new Map(
  Object.entries<Unary>({
    ...numberFunctions,
    ...unaryStringFunctions,
    ...Object.fromEntries([...casts].map(([datatype, cast]) => [`<${datatype}>`, cast])),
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
    year: ofDate(({ year }) => integerOf(year)),
    month: ofDate(({ month }) => integerOf(month)),
    day: ofDate(({ day }) => integerOf(day)),
    hours: ofTime(({ hours }) => integerOf(hours)),
    minutes: ofTime(({ minutes }) => integerOf(minutes)),
    seconds: ofTime(({ seconds, fraction }) => exactOf(DECIMAL, parseDecimal(`${seconds}.${fraction}`))),
    timezone: ofDate((moment) => (moment.zone ? literalOf(formatZone(moment), `${XSD}dayTimeDuration`) : undefined)),
    tz: ofDate(({ zone }) => stringOf(zone)),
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
    '+': sum,
    '-': difference,
    '*': product,
    '/': quotient,
    '=': (one, other) => booleanOf(isEqual(one, other)),
    '!=': (one, other) => booleanOf(not(isEqual(one, other))),
    '<': ordering((order) => order < 0),
    '>': ordering((order) => order > 0),
    '<=': ordering((order) => order <= 0),
    '>=': ordering((order) => order >= 0),
    sameterm: (one, other) => booleanOf(isSameTerm(one, other)),
    strlang: (value, language) =>
      value.kind === STRING && language.kind === STRING && /^[a-z]+(?:-[a-z\d]+)*$/i.test(language.text)
        ? stringOf(value.text, language.text.toLowerCase())
        : undefined,
    strdt: (value, { kind, text: datatype }) =>
      value.kind === STRING && kind === IRI && datatype !== LANG_STRING && !datatype.includes('"')
        ? literalOf(value.text, datatype)
        : undefined,
  }),
);

export const variadicFunctions = new Map(
  Object.entries<Variadic>({
    ...variadicStringFunctions,
    rand: () => floatingOf(DOUBLE, Math.random()),
    uuid: () => iriOf(`urn:uuid:${randomUUID()}`),
    struuid: () => stringOf(randomUUID()),
  }),
);
