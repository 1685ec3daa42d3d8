import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Engine } from 'farlane';
import { addon } from '#src/core/addon.js';
import { MiB } from '../support/bytes.js';

/** How far each figure may wander without a leak: lanes come and go, and the allocator keeps what was freed. */
const SLACK = { residentMiB: 64, heapMiB: 4, descriptors: 16, threads: 2, handles: 32, grants: 8 };

export type Usage = typeof SLACK;
export const figures = Object.keys(SLACK) as (keyof Usage)[];

export async function measureUsage(engines: Engine[]): Promise<Usage> {
  // Finalizers run after a collection, and what they release goes in the next.
  gc!();
  await sleep(10);
  gc!();
  const { rss, heapUsed } = process.memoryUsage();
  return {
    residentMiB: rss / MiB,
    heapMiB: heapUsed / MiB,
    descriptors: readdirSync('/proc/self/fd').length,
    threads: readdirSync('/proc/self/task').length,
    handles: addon.handleCount(),
    grants: engines.reduce((total, engine) => total + engine.stats().grants, 0),
  };
}

/** The medians of the first and of the last third of the samples. */
export function trendOf(samples: Usage[], figure: keyof Usage): { early: number; late: number } {
  const count = Math.ceil(samples.length / 3);
  const median = (part: Usage[]) => part.map((usage) => usage[figure]).sort((left, right) => left - right)[count >> 1]!;
  return { early: median(samples.slice(0, count)), late: median(samples.slice(-count)) };
}

export function assertFlat(samples: Usage[], who: string): void {
  for (const figure of figures) {
    const { early, late } = trendOf(samples, figure);
    assert.ok(late <= early + SLACK[figure], `${figure} of ${who} grew from ${early.toFixed(1)} to ${late.toFixed(1)}`);
  }
}
