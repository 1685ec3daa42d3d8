const SMALLEST_MICROSECONDS = 0.01;
const BUCKETS_PER_DOUBLING = 64;
const DOUBLINGS = 40;

export interface LatencySummary {
  readonly mean: number;
  readonly p50: number;
  readonly p90: number;
  readonly p99: number;
  readonly p999: number;
  readonly max: number;
}

/** Counts latencies to within 1%, in the same memory however long a run lasts. */
export class Histogram {
  readonly #buckets = new Float64Array(BUCKETS_PER_DOUBLING * DOUBLINGS);
  #count = 0;
  #totalMicroseconds = 0;
  #maxMicroseconds = 0;

  get count(): number {
    return this.#count;
  }

  record(microseconds: number): void {
    const bucket = Math.round(Math.log2(microseconds / SMALLEST_MICROSECONDS) * BUCKETS_PER_DOUBLING);
    this.#buckets[Math.min(Math.max(bucket, 0), this.#buckets.length - 1)]!++;
    this.#count++;
    this.#totalMicroseconds += microseconds;
    if (microseconds > this.#maxMicroseconds) this.#maxMicroseconds = microseconds;
  }

  summary(): LatencySummary {
    return {
      mean: this.#totalMicroseconds / this.#count,
      p50: this.#percentile(0.5),
      p90: this.#percentile(0.9),
      p99: this.#percentile(0.99),
      p999: this.#percentile(0.999),
      max: this.#maxMicroseconds,
    };
  }

  #percentile(fraction: number): number {
    let seen = 0;
    const bucket = this.#buckets.findIndex((count) => (seen += count) >= fraction * this.#count);
    return Math.min(SMALLEST_MICROSECONDS * 2 ** (bucket / BUCKETS_PER_DOUBLING), this.#maxMicroseconds);
  }
}

const LATENCY_BOUNDS_MS = [
  0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000,
];

export const LATENCY_BOUNDS_SECONDS = LATENCY_BOUNDS_MS.map((boundMs) => Number((boundMs / 1000).toPrecision(2)));

/** Counts latencies in the few buckets that Prometheus is given. */
export class LatencyHistogram {
  /** The last is for what exceeds every bound. */
  readonly counts = new Float64Array(LATENCY_BOUNDS_MS.length + 1);
  totalMs = 0;

  record(elapsedMs: number): void {
    let bucket = 0;
    while (bucket < LATENCY_BOUNDS_MS.length && elapsedMs > LATENCY_BOUNDS_MS[bucket]!) bucket++;
    this.counts[bucket]!++;
    this.totalMs += elapsedMs;
  }
}
