import { setImmediate as nextTurn } from 'node:timers/promises';

const SLICE_MS = 1;

let slice: { endsAtMs: number; turn: Promise<void> } | undefined;

/** Await it between small pieces of work. All callers share a millisecond, after which the event loop gets a turn. */
export function pace(): Promise<void> | undefined {
  const nowMs = performance.now();
  slice ??= { endsAtMs: nowMs + SLICE_MS, turn: nextTurn().then(() => (slice = undefined)) };
  return nowMs > slice.endsAtMs ? slice.turn : undefined;
}
