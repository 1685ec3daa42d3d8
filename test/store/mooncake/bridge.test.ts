import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, test, type TestContext } from 'node:test';
import { Engine } from 'farlane';
import { Store } from 'farlane/store';
import { farlane } from '../../cli/run-command.js';
import { StandIn } from '../../transfer/mooncake/stand-in.js';
import { dataPortOf, descriptorOf } from '../../transfer/mooncake/wire.js';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { needsService, startMetadataServer, type EtcdServer } from '../../support/metadata-servers.js';
import { get, keyOf, payloadText, put, register } from './payloads.js';

/** Past what a double holds exactly. */
const HIGH = 2n ** 63n + 1n;
const shardBytes = 64 * KiB;

/** As a Mooncake initiator reads, in the first framing. */
async function readAt(engine: Engine, address: bigint, length: number): Promise<Buffer> {
  const header = Buffer.alloc(24);
  header.writeBigUInt64LE(BigInt(length));
  header.writeBigUInt64LE(address, 8);
  const socket = connect(await dataPortOf(engine), '127.0.0.1');
  socket.write(header);
  const chunks: Buffer[] = [];
  let left = length;
  for await (const chunk of socket as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    if ((left -= chunk.length) <= 0) break;
  }
  return Buffer.concat(chunks);
}

describe("Mooncake's P2P Store", needsService('etcd'), () => {
  let etcd: EtcdServer;
  before(async () => void (etcd = await startMetadataServer('etcd')));
  after(() => etcd.stop());

  async function open(context: TestContext, more: object = {}) {
    const engine = await Engine.start({ mooncake: true, transports: ['tcp'], metadata: etcd.url, ...more });
    context.after(() => engine.close());
    return { engine, store: await Store.open(engine) };
  }

  async function startHolder(context: TestContext, name: string, ...buffers: [bigint, Buffer][]) {
    const holder = await StandIn.start(...buffers);
    context.after(() => holder.stop());
    holder.name = name;
    await put(etcd, `mooncake/rpc_meta/${name}`, `{"ip_or_host_name":"127.0.0.1","rpc_port":${holder.port}}`);
    await put(etcd, `mooncake/ram/${name}`, holder.descriptor());
    return holder;
  }

  const addressesIn = async (name: string) =>
    [...(await get(etcd, keyOf(name)))!.matchAll(/"offset":(\d+)/g)].map(([, digits]) => BigInt(digits!));

  function newFolder(context: TestContext): string {
    const folder = mkdtempSync(join(tmpdir(), 'farlane-bridge-'));
    context.after(() => rmSync(folder, { recursive: true }));
    return folder;
  }

  /** Writes a key while the holder's first request waits: it runs on this event loop. */
  function whileRead(holder: StandIn, name: string, value: string | undefined, change = () => {}): void {
    holder.onRequest = () => {
      if (holder.opcodes.length !== 1) return;
      const base64 = (text: string) => Buffer.from(text).toString('base64');
      const body = JSON.stringify({ key: base64(keyOf(name)), value: value && base64(value) });
      const url = `${etcd.url.replace('etcd', 'http')}/v3/kv/${value === undefined ? 'deleterange' : 'put'}`;
      const script = `await fetch(process.argv[1], { method: 'POST', body: process.argv[2] })`;
      execFileSync(process.execPath, ['--input-type=module', '-e', script, url, body]);
      setImmediate(change);
    };
  }

  test('a payload of several buffers arrives in new memory, in given memory and in a folder', async (context) => {
    const { engine, store } = await open(context);
    const [first, last] = [pattern(5 * MiB + 3, 1), pattern(100, 2)];
    await startHolder(context, '127.0.0.1:1', [HIGH, Buffer.concat([Buffer.alloc(7), first])], [0x1000n, last]);
    const sizes = [first.length, 0, last.length];
    await register(etcd, 'a/model', { sizes, shardBytes: MiB, gold: ['127.0.0.1:1', HIGH + 7n, 0n, 0x1000n] });

    await using all = await store.fetch('a/model');
    assert.deepEqual([...all.buffers.keys()], ['0', '1', '2']);
    assertBytes(all.buffers.get('0')!.view(), first);
    assertBytes(all.buffers.get('2')!.view(), last);
    assert.deepEqual([all.isUnchecked, all.movedBytes], [true, first.length + last.length]);

    const region = await engine.allocate(KiB);
    await using some = await store.fetch('a/model', { only: ['2'], into: { 2: region } });
    assertBytes(region.view(0, 100), last);
    assert.deepEqual([some.movedBytes, region.name], [100, undefined]);

    const folder = newFolder(context);
    writeFileSync(join(folder, '2'), pattern(300, 3));
    await store.pull('a/model', folder);
    assert.deepEqual(readdirSync(folder).sort(), ['.farlane-record', '0', '1', '2']);
    for (const [index, bytes] of [first, Buffer.alloc(0), last].entries()) {
      assertBytes(readFileSync(join(folder, String(index))), bytes);
    }
  });

  test('holdsOf tells of a payload that has overwritten a checkpoint of ours', async (context) => {
    const [{ engine, store }, publisher] = await Promise.all([open(context), open(context)]);
    const into = { 0: await engine.allocate(KiB) };
    await publisher.store.publish('held/ours', { 0: pattern(KiB, 1) });
    await store.fetch('held/ours', { into, share: false });
    const holder = await startHolder(context, 'held', [0x1000n, pattern(KiB, 2)]);
    await register(etcd, 'held/theirs', { sizes: [KiB], shardBytes, gold: ['held', 0x1000n] });

    const { version } = await store.fetch('held/theirs', { into });
    assert.deepEqual(store.holdsOf(into).get('0'), { state: 'whole', version });
    holder.onRequest = () => holder.stop();
    await assert.rejects(store.fetch('held/theirs', { into }), { code: 'SHARD_UNAVAILABLE' });
    assert.deepEqual(store.holdsOf(into).get('0'), { state: 'mixed' });
  });

  test('list and waitFor see payloads, behind checkpoints of our own, and only with mooncake', async (context) => {
    const { store } = await open(context);
    const plan = { sizes: [10, 20], shardBytes, gold: ['nobody', 1n, 2n] as const };
    const waiting = store.waitFor('b/theirs');
    await register(etcd, 'b/theirs', plan);
    const first = await waiting;
    const { version } = first;
    const expected = { name: 'b/theirs', version, publishedAtMs: 0, byteLength: 30, fileCount: 2, isUnchecked: true };
    assert.deepEqual(first, expected);
    await assert.rejects(store.waitFor('b/theirs', { newerThan: first, timeoutMs: 100 }), { code: 'TIMEOUT' });
    await register(etcd, 'b/theirs', plan);
    const second = await store.waitFor('b/theirs', { newerThan: first });

    const ours = await store.publish('b/both', { text: Buffer.from('ours') });
    await register(etcd, 'b/both', plan);
    await put(etcd, keyOf('b/broken'), '{');
    assert.deepEqual(await store.list('b/'), [ours, second]);
    await using fetched = await (await open(context)).store.fetch('b/both');
    assert.equal(fetched.buffers.get('text')!.view().toString(), 'ours');

    const plain = await open(context, { mooncake: false });
    assert.deepEqual(await plain.store.list('b/'), [ours]);
    await assert.rejects(plain.store.fetch('b/theirs'), { code: 'CHECKPOINT_NOT_FOUND' });
  });

  test('a key that is not there, or makes no sense, is refused before a folder is made', async (context) => {
    const { store } = await open(context);
    const folder = join(newFolder(context), 'new');
    await assert.rejects(store.pull('absent', folder), { code: 'CHECKPOINT_NOT_FOUND' });
    const sound = payloadText('odd', { sizes: [100], shardBytes: 64, gold: ['x', 1n] });
    for (const [value, message] of [
      ['[', /mooncake\/checkpoint\/odd/],
      [sound.replace('[100]', '[9007199254740991]'), /do not match/],
      [sound.replace('"max_shard_size":64', '"max_shard_size":0'), /4 GiB/],
    ] as const) {
      await put(etcd, keyOf('odd'), value);
      await assert.rejects(store.pull('odd', folder), { code: 'PROTOCOL_ERROR', message });
    }
    assert.equal(existsSync(folder), false);
  });

  test('holders are used at once, and those that are dead, stale or die midway are passed over', async (context) => {
    const { store } = await open(context);
    const bytes = pattern(48 * MiB, 4);
    const start = (name: string) => startHolder(context, name, [0x1000n, bytes]);
    const [dead, dying] = await Promise.all(['dead', 'dying', 'one', 'two', 'stale'].map(start));
    dead!.stop();
    dying!.onRequest = () => dying!.stop();
    const replicas = ['dying', 'one', 'two', 'unlisted'].map((name) => [name, 0x1000n] as const);
    const plan = { sizes: [bytes.length], shardBytes: 8 * MiB, gold: ['dead', 0x1000n] as const };
    await register(etcd, 'crowd', { ...plan, replicas: [...replicas, ['stale', HIGH]] });
    // Those that are reached first may take every shard, so one fetch need not meet them all.
    let hasUsedBoth = false;
    for (let count = 0; !hasUsedBoth || dying!.opcodes.length === 0; count++) {
      assert.ok(count < 20, hasUsedBoth ? 'the dying holder was never asked' : 'no fetch used two holders');
      await using fetched = await store.fetch('crowd');
      assertBytes(fetched.buffers.get('0')!.view(), bytes);
      const used = fetched.holders
        .map(({ address }) => address)
        .sort()
        .join();
      assert.match(used, /^(one|two|one,two)$/);
      hasUsedBoth ||= used === 'one,two';
    }
  });

  test('the command warns that the bytes are unchecked', async (context) => {
    await startHolder(context, 'plain', [0x1000n, pattern(MiB, 9)]);
    await register(etcd, 'unhashed', { sizes: [MiB], shardBytes, gold: ['plain', 0x1000n] });
    const folder = newFolder(context);
    const { status, stderr } = await farlane(['pull', 'unhashed', folder, '--mooncake', '--metadata', etcd.url]);
    assert.equal(status, 0, stderr);
    assert.match(stderr, /warning: the bytes are unchecked/);
    assertBytes(readFileSync(join(folder, '0')), pattern(MiB, 9));
  });

  test('with no holder left the error says why, and the files stay as they were', async (context) => {
    const { store } = await open(context);
    const holder = await startHolder(context, 'last', [0x1000n, pattern(MiB, 5)]);
    holder.onRequest = () => holder.stop();
    await register(etcd, 'lost', { sizes: [MiB], shardBytes, gold: ['last', 0x1000n] });
    const folder = newFolder(context);
    writeFileSync(join(folder, '0'), 'before');
    await assert.rejects(store.pull('lost', folder), { code: 'SHARD_UNAVAILABLE', message: /of "0" .*"lost"; last: / });
    assert.equal(readFileSync(join(folder, '0'), 'utf8'), 'before');
  });

  test('a payload that is replaced in place during a pull is read again', async (context) => {
    const { store } = await open(context);
    const memory = pattern(MiB, 6);
    const holder = await startHolder(context, 'trainer', [0x1000n, memory]);
    const plan = { sizes: [MiB], shardBytes, gold: ['trainer', 0x1000n] as const };
    await register(etcd, 'moving', plan);
    whileRead(holder, 'moving', payloadText('moving', plan), () => memory.set(pattern(MiB, 7)));
    const folder = newFolder(context);
    assert.equal((await store.pull('moving', folder)).movedBytes, 2 * MiB);
    assertBytes(readFileSync(join(folder, '0')), pattern(MiB, 7));
  });

  test('a new replica costs no second read, and a payload that has gone meanwhile is not kept', async (context) => {
    const { store } = await open(context);
    const holder = await startHolder(context, 'steady', [0x1000n, pattern(MiB, 8)]);
    const plan = { sizes: [MiB], shardBytes, gold: ['steady', 0x1000n] as const };
    await register(etcd, 'growing', plan);
    whileRead(holder, 'growing', payloadText('growing', { ...plan, replicas: [['newcomer', HIGH]] }));
    await using fetched = await store.fetch('growing');
    assert.equal(fetched.movedBytes, MiB);

    holder.opcodes.length = 0;
    whileRead(holder, 'growing', undefined);
    const folder = newFolder(context);
    await assert.rejects(store.pull('growing', folder), { code: 'CHECKPOINT_NOT_FOUND' });
    assert.equal(existsSync(join(folder, '0')), false);
  });

  for (const name of ['publisher', undefined]) {
    test(`buffers are published for Mooncake until the close, by an engine with ${name ? 'a' : 'no'} name`, async (context) => {
      const { engine, store } = await open(context, { name });
      const segment = name ?? engine.address;
      const region = await engine.allocate(65 * MiB);
      region.view(63 * MiB).set(pattern(2 * MiB, 9));
      const expect = async (sizes: number[], ...offsets: number[]) => {
        const [first] = await addressesIn('ours');
        const gold = [segment, ...offsets.map((offset) => first! + BigInt(offset))] as const;
        const expected = payloadText('ours', { sizes, shardBytes: 64 * MiB, gold });
        assert.equal(await get(etcd, keyOf('ours')), expected.replace(/\}$/, ',"farlane":true}'));
        assert.ok((await get(etcd, `mooncake/ram/${segment}`))!.includes(`"addr":${first}`));
        return first!;
      };
      await store.publish('ours', { big: region, empty: Buffer.alloc(0), view: region.view(5, 10) });
      assertBytes(await readAt(engine, await expect([65 * MiB, 0, 10], 0, 0, 5), 64 * MiB), region.view(0, 64 * MiB));
      await store.publish('ours', { view: region.view(63 * MiB + 8, 16) });
      assertBytes(await readAt(engine, await expect([16], 0), 16), region.view(63 * MiB + 8, 16));
      await engine.close({ timeoutMs: name ? 5000 : 0 });
      assert.equal(await get(etcd, keyOf('ours')), undefined);
    });
  }

  test('Mooncake can read the views that are published, and no byte beside them', async (context) => {
    const { engine, store } = await open(context);
    const region = await engine.allocate(MiB);
    region.view().set(pattern(MiB, 1));
    await region.grant();
    const views = Array.from({ length: 40 }, (_, index) => region.view(1000 * index + 1, 999));
    await store.publish('views', new Map(views.map((view, index) => [`v${index}`, view])));
    const addresses = await addressesIn('views');
    const lengths = async () => (await descriptorOf(engine)).buffers.map(({ length }) => length);
    assert.deepEqual(await lengths(), Array(40).fill(999));
    for (const [index, address] of addresses.entries()) assertBytes(await readAt(engine, address, 999), views[index]!);
    assert.equal((await readAt(engine, addresses[0]!, 1000)).length, 0);
    assert.equal((await readAt(engine, addresses[0]! - 1n, 1)).length, 0);
    await store.withdraw('views');
    assert.deepEqual([await lengths(), (await readAt(engine, addresses[0]!, 1)).length], [[], 0]);
  });

  test("a withdrawal leaves Mooncake's replicas, and a payload that has taken the name", async (context) => {
    const { engine, store } = await open(context, { name: 'origin' });
    const region = await engine.allocate(KiB, { name: 'weights' });
    const plan = { sizes: [KiB], shardBytes: 64 * MiB, replicas: [['replica', HIGH] as const] };
    await store.publish('shared', { region });
    await register(etcd, 'shared', { ...plan, gold: ['origin', region.mooncakeAddress!] });
    await store.withdraw('shared');
    assert.equal(await get(etcd, keyOf('shared')), payloadText('shared', plan));

    await store.publish('shared', { region });
    const taken = { ...plan, gold: ['other', 1n] as const };
    await register(etcd, 'shared', taken);
    await store.withdraw('shared');
    assert.equal(await get(etcd, keyOf('shared')), payloadText('shared', taken));
  });

  test('files, and too many buffers, take the place of an earlier version without a key', async (context) => {
    const { store } = await open(context);
    await store.publish('kinds', { one: Buffer.of(1) });
    await store.publish('kinds', newFolder(context));
    assert.equal(await get(etcd, keyOf('kinds')), undefined);

    await store.publish('kinds', { one: Buffer.of(1) });
    const warned = once(process, 'warning');
    await store.publish('kinds', new Map(Array.from({ length: 12_000 }, (_, index) => [`b${index}`, Buffer.of(1)])));
    assert.match(String((await warned)[0]), /12000 buffers/);
    assert.equal(await get(etcd, keyOf('kinds')), undefined);
  });

  test('the key of a named region never leads to a later region of that name', async (context) => {
    const expose = async ({ engine }: { engine: Engine }, seed: number) => {
      const region = await engine.allocate(KiB, { name: 'weights', replace: true });
      region.view().set(pattern(KiB, seed));
      return region;
    };
    const first = await open(context, { name: 'phoenix' });
    await first.store.publish('risen', { w: await expose(first, 1) });
    const left = (await get(etcd, keyOf('risen')))!;
    const address = BigInt(/"offset":(\d+)/.exec(left)![1]!);
    assertBytes(await readAt(first.engine, address, KiB), pattern(KiB, 1));
    assert.ok((await get(etcd, 'mooncake/ram/phoenix'))!.includes(`"addr":${address}`));
    await expose(first, 2);
    assertBytes(await readAt(first.engine, address, KiB), pattern(KiB, 1));
    await first.engine.close();

    await put(etcd, keyOf('risen'), left);
    const second = await open(context, { name: 'phoenix' });
    assert.equal(await get(etcd, keyOf('risen')), undefined);
    await second.store.publish('other', { w: await expose(second, 3) });
    assert.equal((await readAt(second.engine, address, KiB)).length, 0);
  });

  test('the key that a killed publisher leaves is not taken for a checkpoint', async (context) => {
    const { store } = await open(context);
    await store.publish('ghost', { one: Buffer.of(1) });
    const left = await get(etcd, keyOf('ghost'));
    await store.withdraw('ghost');
    await put(etcd, keyOf('ghost'), left!);
    assert.deepEqual(await store.list('ghost'), []);
    await assert.rejects(store.fetch('ghost'), { code: 'CHECKPOINT_NOT_FOUND' });
  });
});
