import { FarlaneError } from '../../core/errors.js';
import type { Spender } from '../storage/explore.js';

/** About a millisecond. */
export const WORK_PER_CHECK = 50_000;
/** What working out an expression costs, in rows looked at. */
export const FORMULA_WORK = 10;

/** What one query may use. */
export class Budget implements Spender {
  work = 0;
  /** Set by `check` where others need the thread. The query waits for it before its next rows. */
  pause: Promise<void> | undefined;
  readonly #check: (budget: Budget) => void;
  #nextCheck = WORK_PER_CHECK;
  #heldBytes = 0;

  /** `check` runs now and then, and throws to end the query. */
  constructor(
    readonly memoryBytes: number,
    check: (budget: Budget) => void,
  ) {
    this.#check = check;
  }

  spend(work: number): void {
    if ((this.work += work) < this.#nextCheck) return;
    this.#nextCheck = this.work + WORK_PER_CHECK;
    this.#check(this);
  }

  /** Negative to give memory back. */
  hold(bytes: number): void {
    if ((this.#heldBytes += bytes) <= this.memoryBytes || bytes < 0) return;
    throw new FarlaneError('LIMIT_EXCEEDED', `the query needs more than its ${this.memoryBytes} bytes of memory`, {
      hint: 'Narrow it or add a LIMIT, or raise the limit on memory.',
    });
  }
}
