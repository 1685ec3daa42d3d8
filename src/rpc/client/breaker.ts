import type { BreakerOptions } from './options.js';

const LONGEST_ISOLATION_MS = 30_000;

/** Takes a server out while too many of its calls fail. After each pause one call is let through, as a trial. */
export class Breaker {
  readonly #settings: Required<BreakerOptions>;
  readonly #nowMs: () => number;
  /** A ring of the last outcomes: 1 for a failure. */
  readonly #outcomes: Uint8Array;
  #next = 0;
  #failureCount = 0;
  #isolationMs = 0;
  #trialAtMs: number | undefined;
  #mendedAtMs = -Infinity;

  constructor(settings: Required<BreakerOptions>, nowMs = (): number => performance.now()) {
    this.#settings = settings;
    this.#nowMs = nowMs;
    this.#outcomes = new Uint8Array(settings.windowCalls);
  }

  get isTripped(): boolean {
    return this.#trialAtMs !== undefined;
  }

  get allowsCall(): boolean {
    return this.#trialAtMs === undefined || this.#nowMs() >= this.#trialAtMs;
  }

  /** Returns whether the call is a trial. One that never ends is followed by another. */
  noteStart(): boolean {
    if (this.isTripped) this.#trialAtMs = this.#nowMs() + this.#isolationMs;
    return this.isTripped;
  }

  noteEnd(hasFailed: boolean, wasTrial: boolean): void {
    if (!this.isTripped) {
      this.#failureCount += Number(hasFailed) - this.#outcomes[this.#next]!;
      this.#outcomes[this.#next] = Number(hasFailed);
      this.#next = (this.#next + 1) % this.#outcomes.length;
      if (this.#failureCount < this.#settings.failureRate * this.#outcomes.length) return;
      if (this.#nowMs() - this.#mendedAtMs > LONGEST_ISOLATION_MS) this.#isolationMs = 0;
      this.#trip();
    } else if (wasTrial && hasFailed) this.#trip();
    else if (wasTrial) [this.#trialAtMs, this.#mendedAtMs] = [undefined, this.#nowMs()];
  }

  #trip(): void {
    this.#isolationMs = Math.max(this.#settings.isolationMs, Math.min(LONGEST_ISOLATION_MS, 2 * this.#isolationMs));
    this.#trialAtMs = this.#nowMs() + this.#isolationMs;
    this.#outcomes.fill(0);
    this.#failureCount = 0;
  }
}
