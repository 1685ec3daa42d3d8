/** Longer than a round trip in which the peer must be woken, or two ends that have gone to sleep would never spin again. */
const SPIN_MS = 0.2;
const MAX_SKIPPED = 1024;

/**
 * Keeps the event loop turning for a moment after a send, so that a quick answer finds this thread awake. Timers and
 * other sockets are served on every turn. A spin that gets no answer may have kept the peer off the core, so after
 * each such spin twice as many sends go without one.
 */
class Spinner {
  #untilMs = 0;
  #isSpinning = false;
  #hasHeard = false;
  #penalty = 0;
  #skipCount = 0;

  expectAnswer(): void {
    if (this.#skipCount > 0) return void this.#skipCount--;
    this.#untilMs = performance.now() + SPIN_MS;
    this.#hasHeard = false;
    if (this.#isSpinning) return;
    this.#isSpinning = true;
    setImmediate(this.#turn);
  }

  noteAnswer(): void {
    if (this.#isSpinning && !this.#hasHeard && performance.now() < this.#untilMs) {
      this.#penalty *= 0.9;
      this.#hasHeard = true;
    }
  }

  readonly #turn = (): void => {
    if (!this.#hasHeard && performance.now() < this.#untilMs) return void setImmediate(this.#turn);
    this.#isSpinning = false;
    if (this.#hasHeard) return;
    this.#skipCount = Math.floor(this.#penalty);
    this.#penalty = Math.min(MAX_SKIPPED, 2 * this.#penalty + 1);
  };
}

export const spinner = new Spinner();
