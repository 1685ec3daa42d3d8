import { FarlaneError } from '../../core/index.js';
import type { Cell, StoredTerms } from './cells/cell.js';
import type { Value } from './value.js';

/** What the expressions of one query share. */
export interface Environment extends StoredTerms {
  /** Puts the term into the cell, or an error for UNBOUND. */
  read(id: number, cell: Cell): Cell;
  readonly baseIri: string | undefined;
  readonly nowMs: number;
  newBlankKey(): string;
  readonly maxStringLength: number;
  /** Both throw to end the query. A negative count of bytes gives memory back. */
  readonly budget: { holdHeap(bytes: number): void; spend(work: number): void };
}

export function checkLength(length: number, { maxStringLength }: Environment): void {
  if (length <= maxStringLength) return;
  throw new FarlaneError('LIMIT_EXCEEDED', `the request computes a string of more than ${maxStringLength} characters`);
}

/** A string takes at most two bytes for a character. */
export const CHARACTER_BYTES = 2;

/** The memory that one expression holds of the query's budget while it is worked out for a row. */
export class Workspace {
  heldBytes = 0;

  constructor(readonly environment: Environment) {}

  /** Comes before the memory is used. */
  hold(bytes: number): void {
    this.heldBytes += bytes;
    this.environment.budget.holdHeap(bytes);
  }

  /** Gives back all but `bytes`. */
  keep(bytes: number): void {
    if (this.heldBytes > bytes) this.hold(bytes - this.heldBytes);
  }

  /** Comes before a string of this length is built. */
  reserve(length: number): void {
    checkLength(length, this.environment);
    this.hold(CHARACTER_BYTES * length);
  }
}

/** A function that is an error if any argument is. It gives `undefined` for an error of its own. */
export type Unary = (value: Value, workspace: Workspace) => Value | undefined;
export type Binary = (one: Value, other: Value) => Value | undefined;
export type Variadic = (values: Value[], workspace: Workspace) => Value | undefined;
