import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { onEveryTransport, tcp } from './support/cases.js';
import { startTarget, stop } from './support/processes.js';

const BULK_COUNT = 48;

/** Counts calls, and no time: how many of the bulk had settled when the other did. */
async function settledBefore(bulk: Promise<void>[], other: Promise<void>): Promise<number> {
  let count = 0;
  const counted = Promise.all(bulk.map((call) => call.then(() => count++)));
  const countThen = await other.then(() => count);
  await counted;
  return countThen;
}

onEveryTransport('fairness', (setup) => {
  test('a small call, and a call beside background work, do not wait for the queue', async () => {
    await using scene = await startTarget(setup);
    const { remote } = await scene.rig.target(8 * MiB);
    const { local } = await scene.rig.source(8 * MiB);
    await remote.write(local);
    const bulk = (background: boolean) => Array.from({ length: BULK_COUNT }, () => remote.write(local, { background }));
    assert.ok((await settledBefore(bulk(false), remote.write(local, { length: 4 * KiB }))) < BULK_COUNT / 2);
    assert.ok((await settledBefore(bulk(true), remote.write(local))) < BULK_COUNT / 2);
  });
});

for (const op of ['read', 'write'] as const) {
  test(`giving up a ${op} over tcp costs no connection, so the others need nothing of the owner's event loop`, async () => {
    await using scene = await startTarget(tcp);
    const { host, rig } = scene;
    const [given, other] = [await rig.target(32 * MiB), await rig.target(MiB)];
    const { local } = await rig.source(32 * MiB);
    await stop(host);
    await assert.rejects(given.remote[op](local, { timeoutMs: 20 }), withCode('TIMEOUT'));
    local.view().fill(0xee);
    const later = [other.remote.write(pattern(MiB, 1)), given.remote.write(pattern(32 * MiB, 2))];
    host.signal('SIGCONT');
    await Promise.all(later);
    assertBytes(await other.region.bytes(), pattern(MiB, 1));
    assertBytes(await given.region.bytes(), pattern(32 * MiB, 2));
    assertBytes(local.view(), Buffer.alloc(32 * MiB, 0xee));
    assert.deepEqual(
      rig.engine.stats().peers[0]!.paths.map(({ errors }) => errors),
      [0],
    );
  });
}
