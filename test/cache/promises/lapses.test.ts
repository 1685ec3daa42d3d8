// C5. A holder that was off the list empties itself, unless those that stayed confirm that it missed no removal.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Engine } from 'farlane';
import { KiB } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster, resume, settle, SHORT_LEASE_MS, stop } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const keys = keysOf('key', 200, KiB);

async function startAbsentee(cluster: Cluster, cause: 'stopped' | 'cut off') {
  const relay = await cluster.relay();
  const holder = await cluster.holder({ isAlone: cause === 'stopped', relay });
  return cause === 'stopped'
    ? { leave: () => stop(holder), comeBack: () => resume(holder) }
    : { leave: () => Promise.resolve(relay.cut()), comeBack: () => relay.mend() };
}

describe('a holder that was off the list', { concurrency: true }, () => {
  for (const cause of ['stopped', 'cut off'] as const) {
    test(`as it was ${cause} keeps its values until it misses a removal`, async () => {
      await using cluster = await Cluster.start({ leaseMs: SHORT_LEASE_MS });
      const [absentee] = await Promise.all([startAbsentee(cluster, cause), cluster.holder()]);
      const client = await cluster.client();
      await settle(client, 2);
      await client.put(keys);
      await absentee.leave();
      await settle(client, 1);
      absentee.comeBack();
      await settle(client, 2);
      assert.deepEqual(await client.get(keys), []);

      await absentee.leave();
      await settle(client, 1);
      // The one that removes is gone by the time that anybody asks.
      const remover = await cluster.client();
      await remover.remove(keys);
      await remover.closeEngine();
      await client.put(keys, 1);
      await client.closeCache();
      await client.open({});
      absentee.comeBack();
      await settle(client, 2, keys.length);
      assert.deepEqual(await client.get(keys, 1), []);
    });

    test(`as it was ${cause} empties itself if nobody can confirm`, async () => {
      await using cluster = await Cluster.start({ leaseMs: SHORT_LEASE_MS });
      const absentee = await startAbsentee(cluster, cause);
      const client = await cluster.client();
      await client.put(keys);
      await absentee.leave();
      await settle(client, 0);
      absentee.comeBack();
      await settle(client, 1);
      assert.deepEqual(await client.get(keys), keys);
    });
  }

  for (const isRemoved of [true, false]) {
    test(`and was the last one left ${isRemoved ? 'empties itself if another came and went' : 'keeps its values'}`, async () => {
      await using cluster = await Cluster.start({ leaseMs: SHORT_LEASE_MS });
      const relay = await cluster.relay();
      const absentee = await cluster.holder({ relay });
      await absentee.put(keys);
      const leaver = await cluster.holder();
      await settle(absentee, 2);
      await leaver.closeEngine();
      await settle(absentee, 1, keys.length);
      await waitUntil('it has signed as the only one', () => absentee.isLastSigner());
      // This lists the members, and so is answered after the listing that follows a signature.
      await absentee.holdings();
      await using observer = await Engine.start({ transports: ['tcp'], metadata: cluster.url });
      const awaitListed = (isListed: boolean) =>
        waitUntil('the list has changed', async () => {
          return (await observer.members()).some(({ address }) => address === absentee.address) === isListed;
        });
      relay.cut();
      await awaitListed(false);
      if (isRemoved) {
        const visitor = await cluster.holder();
        await visitor.remove(keys);
        await visitor.closeEngine();
      }
      relay.mend();
      await awaitListed(true);
      const client = await cluster.client();
      await settle(client, 1);
      assert.deepEqual(await client.get(keys), isRemoved ? keys : []);
    });
  }

  test('does not take the word of one that was cut off with it, if the one that stayed has gone', async () => {
    await using cluster = await Cluster.start({ leaseMs: SHORT_LEASE_MS });
    const relay = await cluster.relay();
    const [stayer] = await Promise.all([cluster.holder(), cluster.holder({ relay }), cluster.holder({ relay })]);
    await settle(stayer, 3);
    await stayer.put(keys);
    relay.cut();
    await settle(stayer, 1);
    await stayer.clear();
    await stayer.closeEngine();
    relay.mend();
    const client = await cluster.client();
    await settle(client, 2);
    assert.deepEqual(await client.get(keys), keys);
  });

  test('with all others empties itself after a removal that reached nobody and left no witness', async () => {
    await using cluster = await Cluster.start({ leaseMs: SHORT_LEASE_MS });
    const relay = await cluster.relay();
    await Promise.all([cluster.holder({ relay }), cluster.holder({ relay })]);
    const remover = await cluster.client();
    await settle(remover, 2);
    await remover.put(keys);
    relay.cut();
    await settle(remover, 0);
    await remover.clear();
    await remover.closeEngine();
    relay.mend();
    const client = await cluster.client();
    await settle(client, 2);
    assert.deepEqual(await client.get(keys), keys);
  });
});
