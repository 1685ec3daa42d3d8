import assert from 'node:assert/strict';
import { test } from 'node:test';
import { requestedSeed } from '../model/random.js';
import { soak } from './soak.js';
import { summarize } from './summary.js';
import { assertFlat } from './usage.js';

test('a short soak survives stops, kills and broken paths, with every process calling over every transport', async () => {
  const report = await soak(requestedSeed() ?? 1, 5);
  assert.ok(report.faults.SIGSTOP! >= 2 && report.faults.SIGKILL! >= 2);
  for (const { transport, rounds } of report.totals.flatMap(({ traffic }) => traffic)) {
    assert.ok(rounds >= 2, `a process finished ${rounds} rounds over ${transport}`);
  }
  const caches = report.totals.flatMap((total) => total.caches);
  for (const { transport } of report.totals[0]!.traffic) {
    assert.ok(
      caches.some((cache) => cache.transport === transport && cache.hits > 0),
      `no hit over ${transport}`,
    );
  }
  assert.match(summarize(report), /^tcp: [\d.]+ GiB checked, [1-9]/m);
});

test('steady growth counts as a leak, and one spike does not', () => {
  const samples = (descriptorsAt: (index: number) => number) =>
    Array.from({ length: 60 }, (_, index) => ({
      residentMiB: 100,
      heapMiB: 10,
      descriptors: descriptorsAt(index),
      threads: 12,
      handles: 50,
      grants: 10,
    }));
  assert.throws(
    () =>
      assertFlat(
        samples((index) => 50 + index),
        'it',
      ),
    /descriptors of it grew/,
  );
  assertFlat(
    samples((index) => (index === 59 ? 500 : 50)),
    'it',
  );
});
