// Mooncake's real Transfer Engine holds the bytes. The key is written by hand, since its P2P Store is a Go library.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { Store } from 'farlane/store';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { needsService, startMetadataServer } from '../../support/metadata-servers.js';
import { MooncakeTarget, startReader } from '../../support/mooncake-bench.js';
import { describeInOwnNetwork } from '../../support/own-network.js';
import { waitUntil } from '../../support/waiting.js';
import { get, keyOf, put, register } from './payloads.js';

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

  test('reads what the store has published, at the addresses in its key', needsService('etcd'), async () => {
    await using etcd = await startMetadataServer('etcd');
    await using engine = await Engine.start({ mooncake: true, name: 'publisher', metadata: etcd.url });
    const region = await engine.allocate(66 * MiB);
    region.view().set(pattern(66 * MiB, 2));
    const [large, small] = [region.view(3, 64 * MiB + 70 * KiB), region.view(65 * MiB + 1, 1001)];
    await (await Store.open(engine)).publish('model', { large, small });
    const { shards } = JSON.parse((await get(etcd, keyOf('model')))!) as {
      shards: { size: number; gold: { segment_name: string; offset: number }[] }[];
    };
    const expected = [large.subarray(0, 64 * MiB), large.subarray(64 * MiB), small];
    assert.deepEqual(
      shards.map(({ size }) => size),
      expected.map(({ length }) => length),
    );
    for (const [index, { size, gold }] of shards.entries()) {
      // The program reads only a segment's first buffer, so it is shown the publisher with this shard as that.
      const descriptor = JSON.parse((await get(etcd, `mooncake/ram/${gold[0]!.segment_name}`))!) as object;
      const buffers = [{ addr: gold[0]!.offset, length: size, name: 'publisher' }];
      await put(etcd, `mooncake/ram/shard-${index}`, JSON.stringify({ ...descriptor, buffers }));
      const store = { url: etcd.url, name: `reader-${index}` };
      await using reader = startReader({ segment: `shard-${index}`, blockBytes: size, batch: 1, store });
      const landed = Buffer.alloc(size);
      const readBack = async () => (await (await engine.connect(store.name)).region('0')).read(landed);
      await reader.until(() =>
        readBack().then(
          () => landed.at(-1) !== 0 || landed.at(-2) !== 0 || undefined,
          () => undefined,
        ),
      );
      // That read may have overtaken the first of Mooncake's.
      await readBack();
      assertBytes(landed, expected[index]!, `shard ${index}`);
      await reader.stop('SIGKILL');
    }
  });
});
