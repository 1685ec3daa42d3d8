import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { KiB, pattern } from '../../support/bytes.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { startPair } from './scenarios.js';

const CALL_COUNT = 1_000_000;
const seed = Number(process.env.FARLANE_SEED ?? 1);

test('a million calls survive refused posts and the smallest queues', needsSimulation, async (context) => {
  const fabric = installFabric({ maxSendDepth: 16, seed });
  const { echo } = await startPair(context, 'sim', { client: { calls: { maxRetries: 0 } } });
  await using engine = await Engine.start({ transports: ['tcp'] });
  const plain = pattern(512 * KiB, seed);
  const inRegion = (await engine.allocate(plain.length)).view();
  inRegion.set(plain);
  for (const position of [0, 1, 2, 5, 11]) fabric.failCall('post_send', { position, errno: 'ENOMEM', share: 0.1 });
  fabric.failCall('post_recv', { errno: 'ENOMEM', share: 0.1 });

  const dice = pattern(8 * CALL_COUNT, seed + 1);
  let [started, intact] = [0, 0];
  const keepCalling = async () => {
    while (started < CALL_COUNT) {
      const index = started++;
      const [kind, roll] = [dice.readUInt32LE(8 * index), dice.readUInt32LE(8 * index + 4)];
      // Mostly small, some across blocks, and a few of more than a window.
      const size = roll % (kind % 2000 === 0 ? 256 * KiB : kind % 50 === 0 ? 20 * KiB : 300);
      const offset = kind >>> 14;
      const attachment = (roll >>> 31 ? plain : inRegion).subarray(offset, offset + size);
      const reply = await echo({ message: `${index}` }, { attachment });
      if (reply.message.message === `${index}` && reply.attachment.equals(attachment)) intact++;
    }
  };
  await Promise.all(Array.from({ length: 300 }, keepCalling));

  const { faultsInjected, devices } = fabric.counters();
  assert.equal(intact, CALL_COUNT);
  assert.ok(faultsInjected > 1000, `only ${faultsInjected} posts were refused`);
  assert.equal(devices.sim0!.failedRequests + devices.sim1!.failedRequests, 0);
  assertNoMisuse(fabric);
});
