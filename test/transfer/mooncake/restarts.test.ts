// After either side has restarted, no call may reach bytes that it was not meant for.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { describe, test, type TestContext } from 'node:test';
import { Engine, type RemoteRegion } from 'farlane';
import { Store } from 'farlane/store';
import { Addresses } from '#src/transfer/mooncake/addresses.js';
import { put, register } from '../../store/mooncake/payloads.js';
import { MiB } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { freePort, needsService, startMetadataServer, type EtcdServer } from '../../support/metadata-servers.js';
import { StandIn } from './stand-in.js';
import { dataPortOf, header, Opcode, REFUSED, talk } from './wire.js';

const options = { mooncake: true, transports: ['tcp'] } as const;

async function textOf(remote: RemoteRegion): Promise<string> {
  const bytes = Buffer.alloc(remote.byteLength);
  await remote.read(bytes);
  return String(bytes);
}

/** Writes the entries in Mooncake's order, over any that are there. */
async function startListed(context: TestContext, etcd: EtcdServer, ...buffers: [bigint, string][]): Promise<StandIn> {
  const target = await StandIn.start(
    ...buffers.map(([address, text]): [bigint, Buffer] => [address, Buffer.from(text)]),
  );
  context.after(() => target.stop());
  target.name = 'worker';
  await put(etcd, 'mooncake/rpc_meta/worker', `{"ip_or_host_name":"127.0.0.1","rpc_port":${target.port}}`);
  await put(etcd, 'mooncake/ram/worker', target.descriptor());
  return target;
}

describe('a Mooncake process that starts over the entries of a killed one in etcd', needsService('etcd'), () => {
  test('a new peer passes over the buffers that it has inherited, unless they are registered again', async (context) => {
    await using etcd = await startMetadataServer('etcd');
    (await startListed(context, etcd, [0x1000n, 'dead'], [0x2000n, 'dead'])).stop();
    await startListed(context, etcd, [0x1000n, 'junk'], [0x2000n, 'same'], [0x2000n, 'same'], [0x3000n, 'live']);
    await using engine = await Engine.start({ ...options, metadata: etcd.url });
    const peer = await engine.connect('worker');
    assert.deepEqual(await Promise.all((await peer.regions()).map(textOf)), ['same', 'live']);
    await assert.rejects(peer.region('0x1000'), withCode('REGION_NOT_FOUND'));
  });

  test('an old peer passes over a dead buffer that it never saw', async (context) => {
    await using etcd = await startMetadataServer('etcd');
    const first = await startListed(context, etcd, [0x1000n, 'dead']);
    await using engine = await Engine.start({ ...options, metadata: etcd.url });
    const remote = await (await engine.connect('worker')).region('0');
    first.buffers.push({ address: 0x2000n, bytes: Buffer.from('late') });
    await put(etcd, 'mooncake/ram/worker', first.descriptor());
    first.stop();
    await startListed(context, etcd, [0x1000n, 'junk'], [0x2000n, 'junk'], [0x3000n, 'live']);
    assert.equal(await textOf(remote), 'live');
  });

  test('once the history is compacted, a new peer is refused positions, and an old one goes on', async (context) => {
    await using etcd = await startMetadataServer('etcd');
    (await startListed(context, etcd, [0x1000n, 'dead'])).stop();
    await startListed(context, etcd, [0x1000n, 'junk'], [0x3000n, 'live']);
    await using early = await Engine.start({ ...options, metadata: etcd.url });
    const known = await early.connect('worker');
    const { header } = await etcd.call<{ header: { revision: string } }>('kv/range', { key: 'AA==' });
    await etcd.call('kv/compaction', { revision: header.revision });
    assert.deepEqual(await Promise.all((await known.regions()).map(textOf)), ['live']);
    await using late = await Engine.start({ ...options, metadata: etcd.url });
    const peer = await late.connect('worker');
    await assert.rejects(peer.region('0'), { code: 'UNSUPPORTED', message: /killed process/, hint: /by its address/ });
    assert.equal(await textOf(await peer.region('0x3000')), 'live');
  });

  test('it is not asked for a payload of the killed one, though it has memory at that address', async (context) => {
    await using etcd = await startMetadataServer('etcd');
    (await startListed(context, etcd, [0x1000n, 'gold'])).stop();
    const plan = { sizes: [4], shardBytes: MiB, gold: ['worker', 0x1000n] as const };
    await register(etcd, 'model', plan);
    await startListed(context, etcd, [0x1000n, 'next'], [0x1000n, 'next']);
    await using engine = await Engine.start({ ...options, metadata: etcd.url });
    const store = await Store.open(engine);
    await assert.rejects(store.fetch('model'), { code: 'SHARD_UNAVAILABLE', message: /worker: it has restarted/ });
    await register(etcd, 'model', plan);
    await using fetched = await store.fetch('model');
    assert.equal(String(fetched.buffers.get('0')!.view()), 'next');
  });
});

test("buffers keep their order through a restart that puts one at another's old address", async () => {
  using target = await StandIn.start([0x1000n, Buffer.from('keys')], [0x2000n, Buffer.from('vals')]);
  await using engine = await Engine.start(options);
  const peer = await engine.connect(target.address);
  const remotes = await peer.regions();
  const pinned = await peer.region('0', { follow: false });
  target.stop();
  for (const buffer of target.buffers) buffer.address += 0x1000n;
  target.dataPort = await freePort();
  await target.listen();
  assert.deepEqual(await Promise.all(remotes.map(textOf)), ['keys', 'vals']);
  await assert.rejects(textOf(pinned), withCode('REGION_GONE'));
});

test("an engine that comes to have another's data port refuses the addresses of that one", async () => {
  await using first = await Engine.start({ ...options, listen: `127.0.0.1:${await freePort()}` });
  const address = (await first.allocate(4, { name: 'cache' })).mooncakeAddress!;
  const dataPort = await dataPortOf(first);
  await first.close();
  await using other = await Engine.start({
    ...options,
    listen: `127.0.0.1:${await freePort()}`,
    mooncake: { dataPort },
  });
  await other.allocate(4, { name: 'cache' });
  assert.deepEqual(await talk(dataPort, header(Opcode.read2, address, 4)), REFUSED);
});

test('thousands of names have the same addresses in whatever order they come, and none has that of an earlier name', () => {
  const names = Array.from({ length: 5000 }, (_, index) => `layer-${index}`);
  const run = (order: string[]) => {
    const addresses = new Addresses();
    return new Map(order.map((name) => [addresses.claim(name, MiB), name]));
  };
  const first = run(names);
  assert.deepEqual(run(names.toReversed()), first);
  assert.deepEqual(
    [...run(names.map((name) => `${name}b`)).keys()].filter((address) => first.has(address)),
    [],
  );
});

test('a Mooncake process that is stopped or busy keeps its name', async (context) => {
  await using server = await startMetadataServer('http');
  const holder = createServer((socket) => socket.on('error', () => {}).resume()).listen(0, '127.0.0.1');
  context.after(() => void holder.close());
  await once(holder, 'listening');
  const entry = Buffer.from(`{"ip_or_host_name":"127.0.0.1","rpc_port":${(holder.address() as AddressInfo).port}}`);
  server.entries.set('mooncake/rpc_meta/held', entry);
  await assert.rejects(Engine.start({ ...options, name: 'held', metadata: server.url }), withCode('NAME_IN_USE'));
  assert.deepEqual(server.entries.get('mooncake/rpc_meta/held'), entry);
});
