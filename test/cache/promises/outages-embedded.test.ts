import assert from 'node:assert/strict';
import { test } from 'node:test';
import { KiB } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { Cluster } from '../support/cluster.js';
import { keysOf } from '../support/contents.js';
import { testOutages } from '../support/outages.js';

testOutages('embedded');

test('a holder that joins a restarted service before the others are back costs no hit', async () => {
  await using cluster = await Cluster.start({ service: 'embedded' });
  const relay = await cluster.relay();
  const [client] = await Promise.all([cluster.client(), cluster.holder({ relay })]);
  const keys = keysOf('key', 200, KiB);
  await client.put(keys);

  relay.cut();
  await cluster.server.stop();
  await cluster.server.start();
  await cluster.holder();
  await waitUntil('the client lists both', async () => (await client.holders()).length === 2);
  assert.deepEqual(await client.get(keys), []);
});
