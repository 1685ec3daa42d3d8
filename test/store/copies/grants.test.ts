import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { Region } from 'farlane';
import { limits } from '#src/transfer/limits.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { meddle, onLease } from '../meddling.js';
import { folderWith, refuses, regionOf, startNodes, type Node } from '../support.js';

const SECRET = 'not published';

/** Collects the tokens that the holder gives out. The result reads all that they, and its names, let a peer read. */
function watchAccess(holder: Node) {
  const tokens = new Set<string>();
  onLease(holder, (lease) => lease.tokens.forEach((token) => tokens.add(token)));
  return async ({ engine }: Node): Promise<Buffer[]> => {
    const peer = await engine.connect(holder.address);
    const remotes = [...(await peer.regions()), ...(await Promise.all([...tokens].map((token) => peer.open(token))))];
    return Promise.all(
      remotes.map(async (remote) => {
        const bytes = Buffer.alloc(remote.byteLength);
        await remote.read(bytes);
        await refuses(remote.write(bytes), 'ACCESS_DENIED');
        return bytes;
      }),
    );
  };
}

/** Views of that size, with the secret between each two. */
function viewsOf(region: Region, count: number, byteLength: number): Map<string, Buffer> {
  const stride = byteLength + SECRET.length;
  return new Map(
    Array.from({ length: count }, (_, index) => {
      region.view(index * stride + byteLength).write(SECRET);
      return [`v${index}`, region.view(index * stride, byteLength)];
    }),
  );
}

async function assertFetches(reader: Node, holder: Node, views: Map<string, Buffer>): Promise<void> {
  await using fetched = await reader.store.fetch('model', { ...holder.here, share: false });
  assert.equal(fetched.badShardCount, 0);
  for (const [name, view] of views) assertBytes(fetched.buffers.get(name)!.view(), view);
}

for (const transport of ['tcp', 'shm'] as const) {
  test(`over ${transport}, peers reach only the views that were published or fetched into`, async (context) => {
    const [publisher, replica, reader] = await startNodes(context, 3, { transports: [transport] });
    const views = viewsOf(await regionOf(publisher, pattern(MiB, 1)), 3, 5000);
    const into = viewsOf(await replica.engine.allocate(MiB), 3, 5000);
    const [atPublisher, atReplica] = [watchAccess(publisher), watchAccess(replica)];
    await publisher.store.publish('model', views);
    await replica.store.fetch('model', { ...publisher.here, into });
    const sorted = (buffers: Iterable<Buffer>) => [...buffers].sort((one, other) => one.compare(other));
    assert.deepEqual(sorted(await atPublisher(reader)), sorted(views.values()));
    await publisher.store.withdraw('model');
    await refuses(atPublisher(reader), 'REGION_GONE');
    await assertFetches(reader, replica, views);
    assert.deepEqual(sorted(await atReplica(reader)), sorted(views.values()));
  });
}

test('views that touch or overlap share one grant, and so do versions from the same memory', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const region = await regionOf(publisher, pattern(MiB, 2));
  const views = new Map([900, 0, 300, 600, 650].map((offset) => [`at${offset}`, region.view(offset + 7, 300)]));
  const reachable = watchAccess(publisher);
  for (let step = 0; step < 3; step++) {
    region.view()[500] = step;
    await publisher.store.publish('model', views);
    await assertFetches(reader, publisher, views);
  }
  assert.deepEqual(await reachable(reader), [region.view(7, 1200)]);
});

test('many small views among large ones take few grants, and show nothing between them', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const views = viewsOf(await regionOf(publisher, pattern(24 * MiB, 3)), 700, 30 * KiB);
  views.set('large', (await regionOf(publisher, pattern(3 * MiB, 4))).view());
  const reachable = watchAccess(publisher);
  await publisher.store.publish('model', views);
  await assertFetches(reader, publisher, views);
  // 16 views get a grant, and so does each slot. How many of the 24 slots of each size are used depends on the reader's pace.
  const { grants } = publisher.engine.stats();
  assert.ok(grants <= 16 + 2 * 24, `${grants} grants`);
  assert.ok((await reachable(reader)).every((bytes) => !bytes.includes(SECRET)));
});

test('memory that gets no grant, since the engine has all that it can, is served through a slot', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  await publisher.store.publish('files', folderWith({ one: Buffer.from('1') }));
  await reader.store.fetch('files', publisher.here);
  const region = await regionOf(publisher, pattern(2 * MiB, 5));
  // Making as many as the real limit allows takes seconds.
  const { exposedRegions } = limits;
  context.after(() => Object.assign(limits, { exposedRegions }));
  Object.assign(limits, { exposedRegions: 100 });
  await refuses(
    (async () => {
      for (;;) await region.grant({ length: 1 });
    })(),
    'LIMIT_EXCEEDED',
  );
  const views = viewsOf(region, 1, 1000);
  await publisher.store.publish('model', views);
  await assertFetches(reader, publisher, views);
});

test('a region can be named, for writing too, while the store serves it', async (context) => {
  const [publisher, reader] = await startNodes(context, 2, { transports: ['shm'] });
  const region = await regionOf(publisher, pattern(MiB, 6));
  const views = viewsOf(region, 1, 5000);
  await publisher.store.publish('model', views);
  await assertFetches(reader, publisher, views);
  await region.expose({ name: 'mine', access: 'read-write' });
  await publisher.store.withdraw('model');
  const remote = await (await reader.engine.connect(publisher.address)).region('mine');
  await remote.write(Buffer.from('written'));
  assert.equal(region.view(0, 7).toString(), 'written');
});

test("the store's figures are among its engine's until it closes", async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  await publisher.store.publish('model', { w: pattern(5000, 7) });
  const into = { w: await reader.engine.allocate(5000) };
  for (let count = 0; count < 2; count++) await reader.store.fetch('model', { ...publisher.here, into });
  const [served, fetched] = await Promise.all([publisher.engine.metrics(), reader.engine.metrics()]);
  assert.match(served, /^farlane_store_version_bytes\{role="original"\} 5000$/m);
  assert.match(served, /^farlane_store_leased_bytes_total 5000$/m);
  assert.match(fetched, /^farlane_store_moved_bytes_total 5000$/m);
  assert.match(fetched, /^farlane_store_reused_bytes_total 5000$/m);
  await reader.store.close();
  assert.doesNotMatch(await reader.engine.metrics(), /farlane_store_/);
});

test('a long poll ends when its reader gives up', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  await publisher.store.publish('model', { w: pattern(5000, 8) });
  const controller = new AbortController();
  const outcome: Promise<string> = new Promise((resolve) =>
    meddle(publisher, (type, body, answer) => {
      if (type === 'lease') return new Promise(() => {});
      if (type === 'end') return outcome.then(() => answer());
      if (type !== 'watch' || !(body as { waits: boolean }).waits) return answer();
      controller.abort();
      const reply = answer();
      reply.then(
        () => resolve('answered'),
        () => resolve('cancelled'),
      );
      return reply;
    }),
  );
  const fetching = reader.store.fetch('model', { ...publisher.here, signal: controller.signal });
  await assert.rejects(fetching, { name: 'AbortError' });
  assert.equal(await outcome, 'cancelled');
});
