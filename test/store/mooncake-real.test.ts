// Mooncake's real Transfer Engine holds the bytes. The key is written by hand, since its P2P Store is a Go library.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { Store } from 'farlane/store';
import { assertBytes, MiB, pattern } from '../support/bytes.js';
import { needsService, startMetadataServer } from '../support/metadata-servers.js';
import { MooncakeTarget } from '../support/mooncake-bench.js';
import { describeInOwnNetwork } from '../support/own-network.js';
import { waitUntil } from '../support/waiting.js';
import { get, register } from './mooncake-payloads.js';

await describeInOwnNetwork('real Mooncake', { file: import.meta.url, requirements: ['MOONCAKE_BENCH'] }, () => {
  test('holds a payload in two processes, and then in the one that is left', needsService('etcd'), async () => {
    await using etcd = await startMetadataServer('etcd');
    await using engine = await Engine.start({ mooncake: true, metadata: etcd.url });
    const store = await Store.open(engine);
    const bytes = pattern(16 * MiB, 1);
    const start = (name: string) => MooncakeTarget.start({ bufferBytes: bytes.length, store: { url: etcd.url, name } });
    const fill = async (name: string) => {
      const addressOf = async () => /"addr"\s*:\s*(\d+)/.exec((await get(etcd, `mooncake/ram/${name}`)) ?? '')?.[1];
      await waitUntil(`${name} lists a buffer`, async () => (await addressOf()) !== undefined);
      await (await (await engine.connect(name)).region('0')).write(bytes);
      const address = BigInt((await addressOf())!);
      return [name, address, address + BigInt(9 * MiB + 1)] as const;
    };
    await using gold = await start('127.0.0.1:12345');
    await using replica = await start('replica');
    const plan = { sizes: [9 * MiB + 1, 7 * MiB - 1], shardBytes: 4 * MiB };
    await register(etcd, 'model', { ...plan, gold: await fill(gold.segment), replicas: [await fill(replica.segment)] });
    const fetchAll = async () => {
      await using fetched = await store.fetch('model');
      assertBytes(Buffer.concat([...fetched.buffers.values()].map((part) => part.view())), bytes);
      return fetched.holders.map(({ address }) => address);
    };
    await fetchAll();
    await gold.stop('SIGKILL');
    assert.deepEqual(await fetchAll(), ['replica']);
  });
});
