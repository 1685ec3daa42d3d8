import { QueryMemory, type MemoryLimits } from '../memory.js';
import { CHUNK_ROWS } from '../model/table.js';
import type { WorkMeter } from '../storage/explore.js';

/** About a millisecond. */
export const WORK_PER_CHECK = 50_000;
/** What working out an expression with values costs, in rows looked at. */
export const FORMULA_WORK = 10;
/** Taking memory is work too, so a query that takes a few MiB leaves the calling thread. */
const BYTES_PER_WORK = 256;
/** Under a LIMIT, tables grow with the work that has been done, so little is done for rows that nobody wants. */
const [LEAST_CHUNK_ROWS, WORK_PER_CHUNK_ROW] = [32, 16];
const STARTS_PER_STACK = 64;

/** What one query may use. */
export class Budget extends QueryMemory implements WorkMeter {
  work = 0;
  /** All the memory that it has taken, whether or not it has given it back. */
  takenBytes = 0;
  /** The fewest rows after which some part of the query stops. */
  wantedRows = CHUNK_ROWS;
  /** Set by `check` where others need the thread. The query waits for it before its next rows. */
  pause: Promise<void> | undefined;
  /** Runs code that cannot call `spend`, as a regular expression cannot, where nothing else would stop it. */
  guard: ((task: () => void) => void) | undefined;
  readonly #check: (budget: Budget) => void;
  #nextCheck = WORK_PER_CHECK;
  #startCount = 0;

  /** `check` runs now and then, and throws to end the query. */
  constructor(limits: MemoryLimits, check: (budget: Budget) => void) {
    super(limits);
    this.#check = check;
  }

  get chunkRows(): number {
    if (this.wantedRows >= CHUNK_ROWS) return CHUNK_ROWS;
    return Math.max(LEAST_CHUNK_ROWS, this.wantedRows, Math.floor(this.work / WORK_PER_CHUNK_ROW));
  }

  spend(work: number): void {
    if ((this.work += work) < this.#nextCheck) return;
    this.#nextCheck = this.work + WORK_PER_CHECK;
    this.#check(this);
  }

  /** Each part of a query calls the next. Now and then one is told to wait first, which empties the stack. */
  shouldUnwind(): boolean {
    return ++this.#startCount % STARTS_PER_STACK === 0;
  }

  protected override onGrowth(bytes: number): void {
    this.takenBytes += bytes;
    this.spend(bytes / BYTES_PER_WORK);
  }
}
