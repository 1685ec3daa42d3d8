import type { Deadline } from '../core/deadline.js';
import type { Progress, Receipt } from './types.js';

const REPORT_PERIOD_MS = 100;

/** Counts what one call does, and tells its caller. An error from the caller's function ends the call. */
export class Meter {
  holderCount = 0;
  reusedBytes = 0;
  badShardCount = 0;
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #deadline: Deadline;
  readonly #movedByHolder = new Map<string, number>();
  #progress: Omit<Progress, 'holderCount'> = { phase: 'checking', doneBytes: 0, totalBytes: 0, movedBytes: 0 };
  #reportedAtMs = 0;

  constructor(onProgress: ((progress: Progress) => void) | undefined, deadline: Deadline) {
    this.#onProgress = onProgress;
    this.#deadline = deadline;
  }

  begin(phase: Progress['phase'], totalBytes: number, doneBytes = 0): void {
    Object.assign(this.#progress, { phase, totalBytes, doneBytes });
    this.#report();
  }

  /** `holder` is where the bytes came from, unless they were here. */
  advance(bytes: number, holder?: string): void {
    const progress = this.#progress;
    if (bytes === 0) return;
    progress.doneBytes += bytes;
    if (holder !== undefined) {
      progress.movedBytes += bytes;
      this.#movedByHolder.set(holder, (this.#movedByHolder.get(holder) ?? 0) + bytes);
    }
    const isDue = performance.now() - this.#reportedAtMs >= REPORT_PERIOD_MS;
    if (isDue || progress.doneBytes === progress.totalBytes) this.#report();
  }

  totals(): Pick<Receipt, 'movedBytes' | 'reusedBytes' | 'badShardCount' | 'holders'> {
    const { reusedBytes, badShardCount } = this;
    const holders = [...this.#movedByHolder].map(([address, movedBytes]) => ({ address, movedBytes }));
    return { movedBytes: this.#progress.movedBytes, reusedBytes, badShardCount, holders };
  }

  #report(): void {
    this.#reportedAtMs = performance.now();
    try {
      this.#onProgress?.({ ...this.#progress, holderCount: this.holderCount });
    } catch (error) {
      this.#deadline.expire(error);
    }
  }
}
