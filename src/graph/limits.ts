import { FarlaneError } from '../core/index.js';

/** The stated limits of a query. Their errors speak of a request, since they hold for an update's operations too. docs/limits.md says what happens past each. */
export const queryLimits = {
  characters: 2 ** 20,
  /** Of its IRIs, with their prefixes and base written out. */
  iriCharacters: 2 ** 24,
  /** Of brackets in its text, and of operators in its plan. */
  nesting: 64,
  operatorDepth: 512,
  patterns: 1000,
  variables: 1000,
  memoryBytes: 2 ** 30,
  waiting: 1024,
} as const;

/** Those of a query hold besides, for each operation that is not data, and its characters for all of those together. */
export const updateLimits = {
  characters: 2 ** 26,
  /** Of the terms of its data, with their prefixes and base written out. */
  termCharacters: 2 ** 29,
  /** A run of INSERT DATA, or of DELETE DATA, is one. */
  operations: 100_000,
} as const;

export function checkCount(what: string, count: number, limit: number, hint?: string): void {
  if (count > limit) throw new FarlaneError('LIMIT_EXCEEDED', `the request has more than ${limit} ${what}`, { hint });
}

export function checkNesting(depth: number): void {
  if (depth <= queryLimits.nesting) return;
  throw new FarlaneError(
    'LIMIT_EXCEEDED',
    `the request is nested too deeply; the limit is ${queryLimits.nesting} brackets`,
  );
}

/** A limit that was reached because of other queries. This one may succeed later. */
export class BusyError extends FarlaneError {
  constructor(message: string) {
    super('LIMIT_EXCEEDED', message, { hint: 'Try again later.' });
  }
}
