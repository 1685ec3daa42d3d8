// C1 and C3, with processes that are killed at each step.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { shm, tcp } from '../../transfer/faults/process/support/cases.js';
import { KiB } from '../../support/bytes.js';
import { OtherSideEnded } from '../../support/remote-calls.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster, settle } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const SIZE = 32 * KiB;

describe('a killed process', { concurrency: true }, () => {
  for (const { transport, owner } of [shm, tcp]) {
    test(`that read or wrote leaves all room and keys usable, on ${transport}`, async () => {
      await using cluster = await Cluster.start({ engine: owner });
      const holder = await cluster.holder({ lendBytes: 8 * SIZE, isAlone: true });
      const other = await cluster.client();
      for (const step of ['after lookup', 'during read', 'after read'] as const) {
        const keys = keysOf(`get ${step}`, 8, SIZE);
        assert.ok((await other.put(keys)).every(Boolean));
        const reader = await cluster.client({ isAlone: true });
        await reader.signalAt(step, 'SIGKILL');
        await assert.rejects(reader.get(keys), OtherSideEnded);
        assert.deepEqual(await other.get(keys), []);
      }
      for (const step of ['before open', 'before read', 'after read'] as const) {
        const keys = keysOf(`put ${step}`, 8, SIZE);
        const writer = await cluster.client({ isAlone: true });
        await holder.holdAt(step);
        const put = assert.rejects(writer.put(keys), OtherSideEnded);
        await holder.awaitHold();
        await writer.process.kill();
        await Promise.all([put, holder.release()]);
        await other.put(keys);
        assert.deepEqual(await other.get(keys), []);
      }
    });

    test(`that held values fails no put, and with replicas no get, on ${transport}`, async () => {
      await using cluster = await Cluster.start({ engine: owner, replicas: 2 });
      await cluster.holder();
      const client = await cluster.client();
      for (const step of ['before serving put', 'during read', 'after read', 'before offer', 'after offer'] as const) {
        const victim = await cluster.holder({ isAlone: true });
        await waitUntil('it is listed', async () => (await client.holders()).some((h) => h.address === victim.address));
        await victim.signalAt(step, 'SIGKILL');
        for (let round = 0, isAlive = true; isAlive; round++) {
          const keys = keysOf(`${step} ${round}`, 32, 4 * KiB);
          await client.put(keys);
          assert.deepEqual(await client.get(keys), [], step);
          isAlive = await victim.status().then(
            () => true,
            () => false,
          );
        }
      }
    });

    test(`that a reader is in the middle of gives way to its replica, on ${transport}`, async () => {
      for (const step of ['after lookup', 'after read'] as const) {
        await using cluster = await Cluster.start({ engine: owner, replicas: 2 });
        const [victim] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder(), cluster.holder()]);
        const client = await cluster.client();
        await settle(client, 3);
        const keys = keysOf('key', 64, 4 * KiB);
        await client.put(keys);
        await client.holdAt(step);
        const got = client.get(keys);
        await client.awaitHold();
        await victim.process.kill();
        await client.release();
        assert.deepEqual(await got, []);
        assert.deepEqual(await client.get(keys), []);
      }
    });
  }
});
