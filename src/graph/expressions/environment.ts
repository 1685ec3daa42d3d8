import { FarlaneError } from '../../core/errors.js';
import type { Value } from './value.js';

/** What the expressions of one query share. */
export interface Environment {
  /** Never gets UNBOUND. */
  valueOf(id: number): Value;
  readonly baseIri: string | undefined;
  readonly nowMs: number;
  newBlankKey(): string;
  readonly maxStringLength: number;
}

export function checkLength(length: number, { maxStringLength }: Environment): void {
  if (length <= maxStringLength) return;
  throw new FarlaneError('LIMIT_EXCEEDED', `the query computes a string of more than ${maxStringLength} characters`);
}

/** A function that is an error if any argument is. It gives `undefined` for an error of its own. */
export type Unary = (value: Value, environment: Environment) => Value | undefined;
export type Binary = (one: Value, other: Value, environment: Environment) => Value | undefined;
export type Variadic = (values: Value[], environment: Environment) => Value | undefined;
