// C4. While the metadata service is away the cache goes on.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { KiB, MiB } from '../../support/bytes.js';
import { needsService, type listingKinds } from '../../support/metadata-servers.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster, settle, SHORT_LEASE_MS, type ClusterMember } from './cluster.js';
import { keysOf } from './contents.js';

const keys = keysOf('key', 200, KiB);

const awaitStatus = (member: ClusterMember, status: string): Promise<void> =>
  waitUntil(`the service is ${status}`, () => sleep(20).then(async () => (await member.status()) === status));

export function testOutages(service: (typeof listingKinds)[number]): void {
  describe(`an outage of ${service}`, { ...needsService(service), concurrency: true }, () => {
    for (const outage of ['restart', 'standstill'] as const) {
      for (const [holderCount, hasClient] of [
        [1, true],
        [1, false],
        [3, true],
        [3, false],
      ] as const) {
        const title = `as a ${outage} loses nothing, with ${holderCount} holders and ${hasClient ? 'a' : 'no'} client`;
        test(title, async () => {
          await using cluster = await Cluster.start({ service, leaseMs: SHORT_LEASE_MS });
          const { server } = cluster;
          const holders = await Promise.all(Array.from({ length: holderCount }, () => cluster.holder()));
          const [client, joiner] = await Promise.all([cluster.client(), cluster.startEngine()]);
          await settle(client, holderCount);
          await client.put(keys);
          if (!hasClient) await client.closeEngine();
          const user = hasClient ? client : holders[0]!;

          await (outage === 'restart' ? server.stop() : server.pause());
          const leasesHaveEnded = sleep(1.5 * SHORT_LEASE_MS);
          await awaitStatus(user, 'down');
          await assert.rejects(joiner.open({ lendBytes: MiB, timeoutMs: 500 }));
          const fresh = keysOf('fresh', 20, KiB);
          assert.ok((await user.put(fresh)).every(Boolean));
          assert.deepEqual(await user.remove(fresh.splice(0, 1)), [true]);
          await leasesHaveEnded;
          assert.deepEqual(await user.get([...keys, ...fresh]), []);

          await (outage === 'restart' ? server.start() : server.resume());
          await awaitStatus(user, 'recovering');
          const removed = user.remove(fresh.splice(0, 1)).then(async (found) => [found, await user.status()]);
          while ((await user.status()) === 'recovering') {
            assert.deepEqual(await user.get(keys), []);
            await sleep(100);
          }
          assert.deepEqual(await removed, [[true], 'up']);
          const newcomer = await cluster.client();
          await settle(newcomer, holderCount, keys.length + fresh.length);
          assert.deepEqual(await newcomer.get([...keys, ...fresh]), []);
        });
      }
    }
  });
}
