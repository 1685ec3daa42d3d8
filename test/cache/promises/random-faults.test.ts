// C1 and C2 under load, on pools whose slots are reused all the time.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { onEveryTransport } from '../../transfer/faults/process/support/cases.js';
import { KiB, pattern } from '../../support/bytes.js';
import { Cluster, resume, stop } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const SEED = Number(process.env.FARLANE_SEED ?? 1);

onEveryTransport('processes that are stopped and killed at random', ({ owner }) => {
  test(`give no wrong value and fail no call, with seed ${SEED}`, async () => {
    await using cluster = await Cluster.start({ engine: owner, replicas: 2 });
    const keys = keysOf('key', 96, 0, 100, 4 * KiB, 20_001, 64 * KiB);
    const lendBytes = 256 * KiB;
    // Each reads and writes, and the first three also hold.
    const members = await Promise.all([
      cluster.holder({ lendBytes }),
      cluster.holder({ lendBytes, isAlone: true }),
      cluster.holder({ lendBytes, isAlone: true }),
      cluster.client({ isAlone: true }),
    ]);
    await Promise.all(members.map((member, index) => member.startLoad({ keys, seed: SEED + index, putShare: 0.5 })));
    const draws = pattern(64, SEED);
    for (let round = 0; round < 16; round++) {
      const victim = members[1 + (draws[2 * round]! % (members.length - 1))]!;
      if (round === 10 || round === 13) {
        await victim.awaitLoad(1);
        await members.splice(members.indexOf(victim), 1)[0]!.process.kill();
      } else {
        await stop(victim);
        // Twice it is long enough for the others to give up on it.
        await sleep(round % 8 === 4 ? 1500 : draws[2 * round + 1]! / 4);
        resume(victim);
      }
      await Promise.all(members.map((member) => member.awaitLoad(32)));
    }
    for (const member of members) {
      const { hits, misses, stored } = await member.endLoad();
      assert.ok(hits > 0 && misses > 0 && stored > 0);
    }
  });
});
