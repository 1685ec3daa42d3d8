import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

/** Only ever reached by a failing test, so it is long enough for the emulated guest on a busy host. */
export const PATIENCE_MS = 20_000;

export async function waitUntil(what: string, condition: () => boolean | Promise<boolean>): Promise<void> {
  const startedAtMs = performance.now();
  while (!(await condition())) {
    const waitedMs = performance.now() - startedAtMs;
    assert.ok(waitedMs < PATIENCE_MS, `waited ${PATIENCE_MS} ms in vain until ${what}`);
    // A long wait asks less often, and leaves the cores to what it waits for.
    await sleep(Math.min(2 + waitedMs / 50, 20));
  }
}
