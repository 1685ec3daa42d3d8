/** Longer than a round trip in which the peer must be woken, or two ends that have gone to sleep would never spin again. */
const SPIN_MS = 0.2;
const MAX_SKIPPED = 1024;
const SENDS_BEFORE_POLLING = 8;

/** A socket that can be read without the event loop, which is quicker. */
export interface Pollable {
  /** Waits a few microseconds for bytes, and takes them. Returns false if spinning on is of no use. */
  poll(): boolean;
}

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
  #lastSender: Pollable | undefined;
  /** Polling one socket holds up the others, so it is only for one that has sent several times in a row. */
  #sendsInRow = 0;

  expectAnswer(sender?: Pollable): void {
    this.#sendsInRow = sender === this.#lastSender ? Math.min(this.#sendsInRow + 1, SENDS_BEFORE_POLLING) : 0;
    this.#lastSender = sender;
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

  /** For a sender that has ended, which must not be kept alive. */
  forget(sender: Pollable): void {
    if (this.#lastSender === sender) this.#lastSender = undefined;
  }

  readonly #turn = (): void => {
    const mayPoll = !this.#hasHeard && this.#sendsInRow === SENDS_BEFORE_POLLING;
    const isOver = (mayPoll && this.#lastSender?.poll() === false) || this.#hasHeard;
    if (!isOver && performance.now() < this.#untilMs) return void setImmediate(this.#turn);
    this.#isSpinning = false;
    if (isOver) return;
    this.#skipCount = Math.floor(this.#penalty);
    this.#penalty = Math.min(MAX_SKIPPED, 2 * this.#penalty + 1);
  };
}

export const spinner = new Spinner();
