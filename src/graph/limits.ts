import { FarlaneError } from '../core/errors.js';

/** The stated limits of a query. docs/limits.md says what happens past each. */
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

/** The one limit that is no fault of the query: it may succeed later. */
export class QueueFullError extends FarlaneError {
  constructor() {
    super('LIMIT_EXCEEDED', `${queryLimits.waiting} heavy queries are waiting already`, { hint: 'Try again later.' });
  }
}
