// C5. Removed stays removed, whatever is on its way between holders.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { KiB, MiB } from '../../support/bytes.js';
import { Cluster, resume, settle, stop, type ClusterMember } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';

const keys = keysOf('key', 300, KiB);

describe('what is removed', { concurrency: 3 }, () => {
  for (const call of ['remove', 'clear'] as const) {
    const removeAll = (client: ClusterMember) => (call === 'remove' ? client.remove(keys) : client.clear());

    test(`by ${call} is not brought back by a join, a close or a replica that was on its way`, async () => {
      await using cluster = await Cluster.start({ replicas: 2 });
      await cluster.holder();
      const client = await cluster.client();
      const receiver = await cluster.holder({ isAlone: true });
      for (const step of ['before serving offer', 'before read', 'after read', 'after check'] as const) {
        const race = async (move: () => Promise<unknown>, holderCount: number): Promise<void> => {
          await receiver.holdAt(step);
          const moved = move();
          await receiver.awaitHold();
          await removeAll(client);
          await receiver.release();
          await moved;
          await settle(client, holderCount);
        };
        const leaver = await cluster.holder();
        await settle(client, 3);
        await client.put(keys);
        await race(() => leaver.closeCache(), 2);
        assert.deepEqual(await client.get(keys), keys, `a close, ${step}`);

        const lost = await cluster.holder();
        await settle(client, 3);
        await client.put(keys);
        await race(() => lost.closeCache({ handOver: false }), 2);
        assert.deepEqual(await client.get(keys), keys, `a replica, ${step}`);
      }
      for (const step of ['before serving offer', 'after read', 'after check'] as const) {
        await client.put(keys);
        await receiver.closeCache();
        await receiver.holdAt(step);
        await receiver.open({ lendBytes: 16 * MiB });
        await receiver.awaitHold();
        await removeAll(client);
        await receiver.release();
        await settle(client, 2);
        assert.deepEqual(await client.get(keys), keys, `a join, ${step}`);
      }
    });

    test(`by ${call} does not slip from a holder that it has yet to reach to a joiner that it did not know`, async () => {
      await using cluster = await Cluster.start();
      const [slow] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder()]);
      const [remover, client] = await Promise.all([cluster.client(), cluster.client()]);
      await settle(client, 2);
      await client.put(keys);
      await remover.lag();
      await slow.holdAt('before serving remove');
      const removed = removeAll(remover);
      await slow.awaitHold();
      await cluster.holder();
      await settle(client, 3);
      await slow.release();
      await removed;
      assert.deepEqual(await client.get(keys), keys);
    });

    test(`by ${call} does not slip to a joiner that only a holder which then closes has heard of`, async () => {
      await using cluster = await Cluster.start();
      const leaver = await cluster.holder();
      const [remover, client] = await Promise.all([cluster.client({ isAlone: true }), cluster.client()]);
      await client.put(keys);
      await Promise.all([remover.lag(), remover.holdAt('before remove')]);
      const removed = removeAll(remover);
      await remover.awaitHold();
      await cluster.holder();
      await settle(client, 2);
      await leaver.closeCache();
      // By this the remover learns that the leaver has closed.
      await remover.get(keys);
      await remover.release();
      await removed;
      assert.deepEqual(await client.get(keys), keys);
    });

    test(`by ${call} is never seen again while holders come and go`, async () => {
      await using cluster = await Cluster.start({ replicas: 2 });
      const holders = await Promise.all([cluster.holder(), cluster.holder()]);
      const client = await cluster.client({ isAlone: true });
      let isChanging = true;
      const change = async (): Promise<void> => {
        for (let round = 0; round < 10; round++) {
          holders.push(await cluster.holder());
          await holders.shift()!.closeEngine();
        }
      };
      const update = async (): Promise<void> => {
        for (let generation = 0; isChanging; generation++) {
          await client.put(keys, generation);
          assert.deepEqual(await client.get(keys, generation), []);
          await removeAll(client);
          assert.deepEqual(await client.get(keys, generation), keys);
        }
      };
      await Promise.all([change().finally(() => (isChanging = false)), update()]);
    });

    test(`is not promised by a ${call} that cannot reach a holder, which it names`, async () => {
      await using cluster = await Cluster.start();
      const [victim] = await Promise.all([cluster.holder({ isAlone: true }), cluster.holder()]);
      const client = await cluster.client();
      await settle(client, 2);
      await client.put(keys);
      const namesVictim = {
        code: 'PEER_UNREACHABLE',
        message: new RegExp(`not reached the holder at ${victim.address}`),
      };
      await stop(victim);
      await assert.rejects(removeAll(client), namesVictim);
      resume(victim);
      await removeAll(client);
      await settle(client, 2);
      assert.deepEqual(await client.get(keys), keys);
      await victim.process.kill();
      await assert.rejects(removeAll(client), namesVictim);
    });
  }
});
