import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { Rig } from '../../../support/rig.js';
import { onEveryTransport, tcp } from './support/cases.js';
import { assertFilled, checkedLoad } from './support/load.js';
import { startTarget, stop } from './support/processes.js';

const SEED = Number(process.env.FARLANE_SEED ?? 1);
const ROUNDS = 80;
const LENGTHS = [64, 100 * KiB, MiB, 3 * MiB, 8 * MiB];
const MOST_BYTES = Math.max(...LENGTHS);
/** Stored in the local memory the moment that a call settles. */
const POISON = 0xee;

onEveryTransport('cancelling', (setup) => {
  const host = new HostProcess();
  after(() => host.close());

  test(`after an abort or a timeout at any moment, nothing touches the local memory (FARLANE_SEED=${SEED})`, async () => {
    await using rig = await Rig.start({ ...setup, host });
    const bystander = await checkedLoad(rig.engine, (await rig.target(64 * KiB)).remote);
    const { remote } = await rig.target(MOST_BYTES);
    const locals = [(await rig.engine.allocate(MOST_BYTES)).view(), Buffer.alloc(MOST_BYTES)];
    const witness = (await rig.engine.allocate(MOST_BYTES)).view();
    await remote.write(witness);
    const dice = pattern(8 * ROUNDS, SEED).values();
    const choose = <Choice>(choices: readonly Choice[]) => choices[dice.next().value! % choices.length]!;
    let cancelledCount = 0;

    for (let round = 1; round <= ROUNDS; round++) {
      const op = choose(['read', 'write'] as const);
      const local = choose(locals).subarray(0, choose(LENGTHS)).fill(round);
      const pause = choose([() => Promise.resolve(), () => nextTurn(), () => sleep(1), () => sleep(3)]);
      const timeoutMs = choose([undefined, undefined, 1, 3]);
      const [controller, reason] = [new AbortController(), new Error('no longer wanted')];
      const call = remote[op](local, timeoutMs ? { timeoutMs } : { signal: controller.signal });
      const settled = call
        .finally(() => local.fill(POISON))
        .then(
          () => true,
          (error: unknown) => {
            if (timeoutMs) withCode('TIMEOUT')(error);
            else assert.equal(error, reason);
            cancelledCount++;
            return false;
          },
        );
      await pause();
      controller.abort(reason);
      const succeeded = await settled;

      const seen = witness.subarray(0, local.length);
      await remote.read(seen);
      assertFilled(local, POISON, `the local memory after the ${op} of round ${round}`);
      assert.ok(!seen.includes(POISON), `the ${op} of round ${round} read local memory after it had settled`);
      if (succeeded && op === 'write') assertFilled(seen, round, `the target in round ${round}`);
    }
    assert.ok(cancelledCount > 0);
    await bystander.advance();
    await bystander.finish();
  });
});

test('the answer to a read that timed out does not reach the local memory when the target wakes', async () => {
  await using scene = await startTarget(tcp);
  const { host, rig } = scene;
  const { remote, expected } = await rig.target(MOST_BYTES);
  const [local, later] = [await rig.engine.allocate(MOST_BYTES), await rig.engine.allocate(MOST_BYTES)];
  for (const length of [64, MOST_BYTES]) {
    await stop(host);
    await assert.rejects(remote.read(local, { length, timeoutMs: 20 }), withCode('TIMEOUT'));
    host.signal('SIGCONT');
    await remote.read(later);
    assertBytes(later.view(), expected);
    assertFilled(local.view(), 0, 'the local memory');
  }
});
