/** Pauses between tries, each twice the one before, up to a limit. */
export class Backoff {
  #pauseMs: number;

  constructor(
    readonly firstMs: number,
    readonly longestMs: number,
  ) {
    this.#pauseMs = firstMs;
  }

  nextMs(longestMs = this.longestMs): number {
    const pauseMs = Math.min(this.#pauseMs, longestMs);
    this.#pauseMs = 2 * pauseMs;
    return pauseMs;
  }

  reset(): void {
    this.#pauseMs = this.firstMs;
  }
}

/** From half of the pause to all of it, for where many notice one outage at once. */
export const spreadOut = (pauseMs: number): number => pauseMs * (0.5 + Math.random() / 2);
