// The figures are the defaults of brpc's "auto" limiter.
const FIRST_LIMIT = 40;
const LEAST_LIMIT = 8;
/** A window closes with many calls after a short time, or with fewer after a long one. */
const BUSY_WINDOW = { calls: 200, ms: 20 };
const QUIET_WINDOW = { calls: 100, ms: 1000 };
const HEADROOM = { least: 0.06, most: 0.3, step: 0.02 };
const LATENCY_SMOOTHING = 0.1;
const RATE_SMOOTHING = 0.01;
const REMEASURE_AFTER_MS = 25_000;
const REMEASURE_SHARE = 0.9;
/** A server starts a connection's calls for this long at a stretch, so a call can wait that much with no overload. */
const STRETCH_MS = 1;

interface SampleWindow {
  readonly startMs: number;
  calls: number;
  successes: number;
  totalMs: number;
  hasRefused: boolean;
}

const emptyWindow = (startMs: number): SampleWindow => ({
  startMs,
  calls: 0,
  successes: 0,
  totalMs: 0,
  hasRefused: false,
});

/**
 * Finds how many calls a method can run at once before they only queue. By Little's law that is its peak rate times its
 * latency without load. Some headroom above that lets it discover a higher peak.
 *
 * Unlike brpc's, it also learns from a method that ends under 100 calls a second, and never falls while latency stays flat.
 */
export class AdaptiveLimit {
  maxConcurrency = FIRST_LIMIT;
  #window: SampleWindow | undefined;
  #unloadedMs: number | undefined;
  #peakCallsPerMs = 0;
  #headroom = HEADROOM.most;
  #remeasureAtMs = Infinity;
  /** Calls that end before this had queued under the earlier limit. */
  #drainedAtMs = -Infinity;
  readonly #random: () => number;

  constructor(random = Math.random) {
    this.#random = random;
  }

  noteRefusal(): void {
    if (this.#window) this.#window.hasRefused = true;
  }

  noteEnd(startMs: number, nowMs: number, hasSucceeded: boolean): void {
    if (nowMs < this.#drainedAtMs) return;
    const window = (this.#window ??= emptyWindow(Math.max(startMs, this.#drainedAtMs)));
    window.calls++;
    window.totalMs += nowMs - startMs;
    if (hasSucceeded) window.successes++;
    const { calls, successes, totalMs, hasRefused } = window;
    const elapsedMs = nowMs - window.startMs;
    const needed = calls < BUSY_WINDOW.calls ? QUIET_WINDOW : BUSY_WINDOW;
    // The last change of the limit shows only in calls that started after it.
    if (calls < needed.calls || elapsedMs < Math.max(needed.ms, (2 * totalMs) / calls)) return;
    this.#window = emptyWindow(nowMs);
    // The time of the calls that failed is charged to those that succeeded.
    const latencyMs = totalMs / successes;
    // Calls that end in batches can show a rate that the limit could not sustain.
    const callsPerMs = Math.min(successes / elapsedMs, this.maxConcurrency / latencyMs);
    const next = successes === 0 ? this.maxConcurrency / 2 : this.#nextLimit(latencyMs, callsPerMs, hasRefused, nowMs);
    this.maxConcurrency = Math.max(LEAST_LIMIT, Math.ceil(next));
  }

  #nextLimit(latencyMs: number, callsPerMs: number, hasRefused: boolean, nowMs: number): number {
    // Chance keeps the servers of a cluster from all measuring at once.
    if (this.#unloadedMs === undefined) this.#remeasureAtMs = nowMs + REMEASURE_AFTER_MS * (1 + this.#random());
    const earlierMs = this.#unloadedMs ?? latencyMs;
    const unloadedMs = (this.#unloadedMs = earlierMs + LATENCY_SMOOTHING * Math.min(0, latencyMs - earlierMs));
    this.#peakCallsPerMs +=
      (callsPerMs - this.#peakCallsPerMs) * (callsPerMs > this.#peakCallsPerMs ? 1 : RATE_SMOOTHING);
    const isFlat = latencyMs <= unloadedMs * (1 + (hasRefused ? HEADROOM.least : HEADROOM.most)) + STRETCH_MS;

    // Only less load can tell a method that has become slower from one that has a queue.
    if (nowMs >= this.#remeasureAtMs && (hasRefused || !isFlat)) {
      this.#drainedAtMs = nowMs + 2 * latencyMs;
      this.#window = this.#unloadedMs = undefined;
      // A peak that was measured too high would leave a queue, and raise the limit with each measurement.
      this.#peakCallsPerMs = callsPerMs;
      return callsPerMs * unloadedMs * REMEASURE_SHARE;
    }

    const hasRoom = isFlat || callsPerMs * (1 + HEADROOM.least) <= this.#peakCallsPerMs;
    const headroom = this.#headroom + (hasRoom ? HEADROOM.step : -HEADROOM.step);
    this.#headroom = Math.min(HEADROOM.most, Math.max(HEADROOM.least, headroom));
    const estimate = this.#peakCallsPerMs * unloadedMs * (1 + this.#headroom);
    return isFlat ? Math.max(estimate, this.maxConcurrency * (hasRefused ? 1 + this.#headroom : 1)) : estimate;
  }
}
