import assert from 'node:assert/strict';
import { describe, test, type TestContext } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Receipt } from 'farlane/store';
import type { StoreReply } from '#src/store/swarm/messages.js';
import { assertBytes, pattern } from '../../support/bytes.js';
import { PATIENCE_MS, waitUntil } from '../../support/waiting.js';
import { meddle, onLease, ration } from '../meddling.js';
import { spawnNode } from '../node-process.js';
import {
  assertFiles,
  collectWarnings,
  concurrently,
  folderWith,
  refuses,
  SHARD,
  small,
  startNodes,
  type Node,
} from '../support.js';

const w = pattern(60 * SHARD, 1);
collectWarnings();
const movedFrom = ({ holders }: Receipt, { address }: Node) =>
  holders.find((holder) => holder.address === address)?.movedBytes ?? 0;

/** Two that hold all of it, and a reader. */
async function startHolders(context: TestContext) {
  const [one, two, reader] = await startNodes(context, 3);
  await one.store.publish('model', { w }, small);
  await two.store.fetch('model', one.here);
  return { one, two, reader, both: { from: [one.address, two.address] } };
}

describe('a swarm', concurrently, () => {
  test('a node serves shards while its own pull is under way', async (context) => {
    const [publisher, relay, reader] = await startNodes(context, 3);
    await publisher.store.publish('model', { w }, small);
    const rationed = ration(publisher, 10);
    const relaying = relay.store.pull('model', folderWith(), publisher.here);
    await rationed.spent();
    const relayed = ration(relay, 10);
    const fetching = reader.store.fetch('model', publisher.here);
    await relayed.spent();
    [rationed, relayed].forEach(({ lift }) => lift());
    await relaying;
    assert.ok(movedFrom(await fetching, relay) >= 10 * SHARD);
    assertBytes((await fetching).buffers.get('w')!.view(), w);
  });

  test('a holder tells a reader of each other holder once', async (context) => {
    const { one, two, reader } = await startHolders(context);
    const told: string[] = [];
    let newsCount = 0;
    const rations = [ration(one, 0), ration(two, 0)];
    meddle(one, async (type, body, answer) => {
      if (type !== 'watch') return answer();
      const news = (await answer({ ...body, waits: newsCount >= 3 })) as StoreReply<'watch'>;
      told.push(...news.contacts.map(({ address }) => address));
      newsCount++;
      return news;
    });
    const fetching = reader.store.fetch('model', one.here);
    await waitUntil('it has had news three times', () => newsCount >= 3);
    rations.forEach(({ lift }) => lift());
    await fetching;
    assert.deepEqual(told, [two.address]);
  });

  test('the publisher is killed when no puller has everything, and they finish from each other', async (context) => {
    const pullers = await startNodes(context, 3);
    const publisher = spawnNode(context, { publish: folderWith({ w }), shardRation: 0 });
    const from = await publisher.nextLine();
    const withThird = (third: number) =>
      Buffer.from(w.map((byte, offset) => (Math.floor(offset / (20 * SHARD)) === third ? byte : 0)));
    const folders = pullers.map((_, third) => folderWith({ w: withThird(third) }));
    const rations = pullers.map((puller) => ration(puller, 0));
    const pulls = Promise.all(pullers.map(({ store }, index) => store.pull('model', folders[index]!, { from })));
    await waitUntil('they have met', () => pullers.every(({ engine }) => engine.stats().peers.length >= 3));
    await publisher.kill();
    rations.forEach(({ lift }) => lift());
    for (const { movedBytes } of await pulls) assert.equal(movedBytes, 40 * SHARD);
    for (const folder of folders) assertFiles(folder, { w });
  });

  test('when the only holder of some shards is killed, the error says that they are nowhere', async (context) => {
    const pullers = await startNodes(context, 2);
    const publisher = spawnNode(context, { publish: folderWith({ w }), shardRation: 10 });
    const from = await publisher.nextLine();
    const message = /no holder has 5\d shards of "model", such as bytes \d+ to \d+ of "w"/;
    const pull = ({ store }: Node) =>
      refuses(store.pull('model', folderWith(), { from }), 'SHARD_UNAVAILABLE', message);
    const asked = new Set<Node>();
    const refusals = pullers.map(async (puller) => {
      meddle(puller, (_, __, answer) => asked.add(puller) && answer());
      await pull(puller);
    });
    assert.equal(await publisher.nextLine(), 'spent');
    await waitUntil('they have met', () => asked.size === 2);
    await publisher.kill();
    await Promise.all(refusals);
  });

  test('a holder that is stopped in the middle does not hold up the rest', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    await publisher.store.publish('model', { w }, small);
    const seeder = spawnNode(context, { pull: folderWith(), from: publisher.address });
    const address = await seeder.nextLine();
    const rationed = ration(publisher, 0);
    const transfer = reader.engine.transfer.bind(reader.engine);
    let readCount = 0;
    reader.engine.transfer = (...call) => {
      if (++readCount === 2 && seeder.stop()) rationed.lift();
      return transfer(...call);
    };
    const fetched = await reader.store.fetch('model', { from: [address, publisher.address], timeoutMs: PATIENCE_MS });
    assertBytes(fetched.buffers.get('w')!.view(), w);
    assert.ok(movedFrom(fetched, publisher) > 0);
  });

  test('a slow holder gives less than a fast one', async (context) => {
    const { one, two, reader, both } = await startHolders(context);
    onLease(one, () => sleep(500));
    const fetched = await reader.store.fetch('model', both);
    assert.ok(movedFrom(fetched, two) > movedFrom(fetched, one));
    assertBytes(fetched.buffers.get('w')!.view(), w);
  });

  test('a holder that drops its replica in the middle is replaced by another', async (context) => {
    const { one, two, reader, both } = await startHolders(context);
    const [waiting, leaving] = [ration(one, 0), ration(two, 5)];
    const fetching = reader.store.fetch('model', both);
    await leaving.spent();
    await two.store.dropReplica('model');
    [waiting, leaving].forEach(({ lift }) => lift());
    assert.deepEqual([movedFrom(await fetching, one), movedFrom(await fetching, two)], [55 * SHARD, 5 * SHARD]);
    assertBytes((await fetching).buffers.get('w')!.view(), w);
  });

  test('a reader finds each shard among more holders than it draws on at once', async (context) => {
    const [publisher, reader, ...seeders] = await startNodes(context, 17);
    const files = Object.fromEntries(seeders.map((_, index) => [`f${index}`, pattern(2 * SHARD, index)]));
    const region = await publisher.engine.allocate(30 * SHARD);
    const views = Object.entries(files).map(([name, bytes], index) => {
      region.view().set(bytes, index * 2 * SHARD);
      return [name, region.view(index * 2 * SHARD, 2 * SHARD)] as const;
    });
    await publisher.store.publish('model', new Map(views), small);
    for (const [index, { store }] of seeders.entries())
      await store.fetch('model', { ...publisher.here, only: [`f${index}`] });
    // From now on it only tells who else has it.
    await region.close();
    const folder = folderWith();
    let mostHolders = 0;
    const onProgress = ({ holderCount }: { holderCount: number }) => (mostHolders = Math.max(mostHolders, holderCount));
    const { holders } = await reader.store.pull('model', folder, { ...publisher.here, onProgress });
    assertFiles(folder, files);
    assert.deepEqual([holders.length, mostHolders <= 12], [15, true]);
  });
});
