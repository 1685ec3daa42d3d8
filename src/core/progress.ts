import type { Deadline } from './deadline.js';

const PERIOD_MS = 100;

/** Tells a caller's `onProgress` how its call goes, at most ten times a second. An error from it ends the call. */
export class ProgressReporter<Progress> {
  readonly #onProgress: ((progress: Progress) => void) | undefined;
  readonly #deadline: Deadline;
  #reportedAtMs = -Infinity;

  constructor(onProgress: ((progress: Progress) => void) | undefined, deadline: Deadline) {
    this.#onProgress = onProgress;
    this.#deadline = deadline;
  }

  /** A milestone, such as the start or the end of a phase, is never left out. */
  report(progress: Progress, isMilestone = false): void {
    if (!this.#onProgress || this.#deadline.expired) return;
    const nowMs = performance.now();
    if (!isMilestone && nowMs - this.#reportedAtMs < PERIOD_MS) return;
    this.#reportedAtMs = nowMs;
    try {
      this.#onProgress(progress);
    } catch (error) {
      this.#deadline.expire(error);
    }
  }
}
