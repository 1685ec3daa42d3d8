// C1. A hit is exactly what was put under that key. Every get of a `Member` checks that.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { onEveryTransport } from '../../transfer/faults/process/support/cases.js';
import { KiB } from '../../support/bytes.js';
import { awaitStop, Cluster, resume, type ClusterMember } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const LEND_BYTES = 256 * KiB;
const SIZE = 32 * KiB;

/** Reuses every byte of the pool twice. */
async function churn(writer: ClusterMember, prefix: string): Promise<void> {
  for (const key of keysOf(`churn ${prefix}`, (2 * LEND_BYTES) / SIZE, SIZE)) {
    assert.deepEqual(await writer.put([key]), [true]);
    assert.deepEqual(await writer.get([key]), []);
  }
}

onEveryTransport('a hit is exact', ({ owner }) => {
  test('for a reader that is stopped at any step while all is evicted, or put anew', async () => {
    await using cluster = await Cluster.start({ engine: owner });
    await cluster.holder({ lendBytes: LEND_BYTES });
    const [writer, reader] = await Promise.all([cluster.client(), cluster.client({ isAlone: true })]);
    const steps = [
      'before lookup',
      'during lookup',
      'after lookup',
      'during read',
      'after read',
      'after check',
    ] as const;
    for (const step of steps) {
      for (const isPutAnew of [false, true]) {
        const keys = keysOf(`${step} ${isPutAnew}`, 4, SIZE);
        await writer.put(keys);
        await reader.signalAt(step, 'SIGSTOP');
        const got = reader.get(keys);
        await awaitStop(reader);
        await churn(writer, keys[0]!);
        if (isPutAnew) await writer.put(keys.toReversed());
        resume(reader);
        assert.deepEqual(await got, isPutAnew || step === 'after check' ? [] : keys, step);
      }
    }
  });

  test('after a writer was stopped at any step, which blocks neither room nor its keys', async () => {
    await using cluster = await Cluster.start({ engine: owner });
    const holder = await cluster.holder({ lendBytes: LEND_BYTES, isAlone: true });
    const [other, writer] = await Promise.all([cluster.client(), cluster.client({ isAlone: true })]);
    for (const step of ['before open', 'before read', 'after read'] as const) {
      const keys = keysOf(step, LEND_BYTES / SIZE, SIZE);
      await holder.holdAt(step);
      const put = writer.put(keys);
      await holder.awaitHold();
      writer.process.signal('SIGSTOP');
      await awaitStop(writer);
      await holder.release();
      await other.put(keys);
      assert.deepEqual(await other.get(keys), []);
      await churn(other, step);
      resume(writer);
      await put;
      await other.get(keys);
      await churn(writer, `${step} again`);
    }
  });

  test('after a put that timed out at any step, and whose memory was then overwritten', async () => {
    await using cluster = await Cluster.start({ engine: owner });
    const holder = await cluster.holder({ lendBytes: LEND_BYTES, isAlone: true });
    const writer = await cluster.client();
    for (const step of ['before serving put', 'before read', 'during read', 'after read'] as const) {
      for (const isStopped of step === 'during read' ? [true] : [false, true]) {
        const keys = keysOf(`${step} ${isStopped}`, 4, SIZE);
        await writer.put(keysOf('opens the grant', 1, SIZE));
        await (isStopped ? holder.signalAt(step, 'SIGSTOP') : holder.holdAt(step));
        const put = assert.rejects(writer.put(keys, 0, { timeoutMs: 400 }), { code: 'TIMEOUT' });
        await (isStopped ? awaitStop(holder) : holder.awaitHold());
        await put;
        resume(holder);
        await holder.release();
        // This waits for a fetch of the same keys that is under way.
        await writer.put(keys);
        assert.deepEqual(await writer.get(keys), [], step);
      }
    }
  });
});
