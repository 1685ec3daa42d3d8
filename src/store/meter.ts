import { ProgressReporter, type Deadline } from '../core/index.js';
import type { Progress, Receipt } from './types.js';

export type FetchTotals = Pick<Receipt, 'movedBytes' | 'reusedBytes' | 'badShardCount'>;

/** Counts what one call does, tells its caller, and adds it to the store's totals. */
export class Meter {
  holderCount = 0;
  #reusedBytes = 0;
  #badShardCount = 0;
  readonly #storeTotals: FetchTotals;
  readonly #reporter: ProgressReporter<Progress>;
  readonly #movedByHolder = new Map<string, number>();
  #progress: Omit<Progress, 'holderCount'> = { phase: 'checking', doneBytes: 0, totalBytes: 0, movedBytes: 0 };

  constructor(onProgress: ((progress: Progress) => void) | undefined, deadline: Deadline, storeTotals: FetchTotals) {
    this.#storeTotals = storeTotals;
    this.#reporter = new ProgressReporter(onProgress, deadline);
  }

  get reusedBytes(): number {
    return this.#reusedBytes;
  }

  /** An attempt at a later version counts in place of the one before. */
  noteReused(bytes: number): void {
    this.#reusedBytes = bytes;
    this.#storeTotals.reusedBytes += bytes;
  }

  /** Bytes that were to be fetched, and have turned out to be here. */
  advanceReused(bytes: number): void {
    this.#reusedBytes += bytes;
    this.#storeTotals.reusedBytes += bytes;
    this.advance(bytes);
  }

  noteBadShards(count: number): void {
    this.#badShardCount += count;
    this.#storeTotals.badShardCount += count;
  }

  begin(phase: Progress['phase'], totalBytes: number, doneBytes = 0): void {
    Object.assign(this.#progress, { phase, totalBytes, doneBytes });
    this.#report(true);
  }

  /** `holder` is where the bytes came from, unless they were here. */
  advance(bytes: number, holder?: string): void {
    const progress = this.#progress;
    if (bytes === 0) return;
    progress.doneBytes += bytes;
    if (holder !== undefined) {
      progress.movedBytes += bytes;
      this.#storeTotals.movedBytes += bytes;
      this.#movedByHolder.set(holder, (this.#movedByHolder.get(holder) ?? 0) + bytes);
    }
    this.#report(progress.doneBytes === progress.totalBytes);
  }

  totals(): FetchTotals & Pick<Receipt, 'holders'> {
    const [reusedBytes, badShardCount] = [this.#reusedBytes, this.#badShardCount];
    const holders = [...this.#movedByHolder].map(([address, movedBytes]) => ({ address, movedBytes }));
    return { movedBytes: this.#progress.movedBytes, reusedBytes, badShardCount, holders };
  }

  #report(isMilestone: boolean): void {
    this.#reporter.report({ ...this.#progress, holderCount: this.holderCount }, isMilestone);
  }
}
