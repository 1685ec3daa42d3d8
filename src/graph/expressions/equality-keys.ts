// Keys for finding, in a Map, the values that may be equal to a given one. They may find more, but never fewer.
import { BOOLEAN, DECIMAL, FLOAT, floatOf, isNumeric, keyOfValue, type Value } from './value.js';

export type EqualityKey = string | number;

function ownKeyOf(value: Value): EqualityKey {
  if (isNumeric(value)) return value.number;
  if (value.moment) return `at ${value.moment.epochSeconds}`;
  if (value.duration) return 'duration';
  return value.kind === BOOLEAN ? `is ${value.number}` : keyOfValue(value);
}

/** Beside a float, an integer or a decimal is rounded to one. */
const roundingsOf = (value: Value): number[] =>
  isNumeric(value) && value.kind <= DECIMAL && floatOf(value) !== value.number ? [floatOf(value)] : [];

export const keysToStore = (value: Value): EqualityKey[] => [
  ownKeyOf(value),
  ...roundingsOf(value).map((float) => `near ${float}`),
];

/** No value is stored under two of them. */
export const keysToSeek = (value: Value): EqualityKey[] => [
  ownKeyOf(value),
  ...(value.kind === FLOAT ? [`near ${value.number}`] : roundingsOf(value)),
];
