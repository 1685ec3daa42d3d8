import { performance } from 'node:perf_hooks';
import { setImmediate } from 'node:timers/promises';
import { Histogram, type LatencySummary } from '../../core/index.js';

const PROGRESS_INTERVAL_MS = 200;

export interface RunProgress {
  readonly calls: number;
  readonly seconds: number;
}

export interface RunOptions {
  readonly seconds: number;
  readonly concurrency: number;
  readonly onProgress?: (progress: RunProgress) => void;
}

export interface RunResult extends RunProgress {
  readonly latencyMicroseconds: LatencySummary;
}

/** How long to warm up for a run of that length. */
export const warmUpSecondsFor = (seconds: number): number => Math.min(seconds / 4, 0.5);

/**
 * Keeps one call in flight in each of `concurrency` lanes until the time is up.
 * It settles only once every call has, even on a failure.
 */
export async function runCalls(call: (lane: number) => Promise<unknown>, options: RunOptions): Promise<RunResult> {
  const latency = new Histogram();
  const startMs = performance.now();
  const soFar = (): RunProgress => ({ calls: latency.count, seconds: (performance.now() - startMs) / 1000 });
  let endMs = startMs + options.seconds * 1000;
  const failures: unknown[] = [];

  async function callInTurn(lane: number): Promise<void> {
    let nowMs = performance.now();
    let yieldAtMs = nowMs + PROGRESS_INTERVAL_MS;
    do {
      const calledAtMs = nowMs;
      await call(lane);
      nowMs = performance.now();
      latency.record((nowMs - calledAtMs) * 1000);
      if (nowMs < yieldAtMs) continue;
      // Calls that complete inline never return to the event loop, which would starve the timer below.
      await setImmediate();
      nowMs = performance.now();
      yieldAtMs = nowMs + PROGRESS_INTERVAL_MS;
    } while (nowMs < endMs);
  }

  function stopAll(error: unknown): void {
    failures.push(error);
    endMs = 0;
  }

  const timer = setInterval(() => options.onProgress?.(soFar()), PROGRESS_INTERVAL_MS);
  await Promise.all(Array.from({ length: options.concurrency }, (_, lane) => callInTurn(lane).catch(stopAll)));
  clearInterval(timer);
  if (failures.length > 0) throw failures[0];
  return { ...soFar(), latencyMicroseconds: latency.summary() };
}
