import assert from 'node:assert/strict';
import { openBareCluster } from '../../support/clusters.js';
import { after, before, describe, test, type TestContext } from 'node:test';
import { Engine } from 'farlane';
import { Deadline } from '#src/core/deadline.js';
import { readMetadata } from '#src/metadata/options.js';
import { assertBytes, MiB, pattern } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import {
  needsService,
  externalKinds,
  startMetadataServer,
  type MetadataServer,
} from '../../support/metadata-servers.js';
import { waitUntil } from '../../support/waiting.js';
import { StandIn } from './stand-in.js';
import { callFrame, capture, dataPortOf, parse, portOf, talk } from './wire.js';

const never = new Deadline('a test');

/** What Mooncake wrote for `node-a:12345`, as it stood before it exited. */
function recordedEntries(name: string) {
  const text = decodeURIComponent(capture(`${name}.request.bin`).toString());
  const puts = text.matchAll(/(?:SET\r\n\$\d+\r\n|PUT \/metadata\?key=)(\S+)[^{]*(\{.*?\})(?=\n|GET|PUT|DELETE)/g);
  return new Map([...puts].map(([, key, value]) => [key!, parse(value!)]));
}

for (const kind of externalKinds) {
  describe(`Mooncake through ${kind}`, needsService(kind), () => {
    let server: MetadataServer;
    before(async () => void (server = await startMetadataServer(kind)));
    after(() => server.stop());

    const start = (more: object = {}) =>
      Engine.start({ mooncake: true, transports: ['tcp'], metadata: server.url, ...more });

    async function openStore(context: TestContext) {
      const cluster = await openBareCluster(readMetadata(server.url), 'test');
      context.after(() => cluster.close(never));
      const { store } = cluster;
      return {
        read: async (key: string) => parse((await store.get(key, never))?.value ?? 'null'),
        list: async (name: string, target: StandIn) => {
          target.name = name;
          target.replies.set(1, callFrame(1, 'null'));
          await store.delete(`mooncake/rpc_meta/${name}`, never);
          await store.put(
            `mooncake/rpc_meta/${name}`,
            `{"ip_or_host_name":"127.0.0.1","rpc_port":${target.port}}\n`,
            never,
          );
          await store.put(`mooncake/${name.includes('/') ? '' : 'ram/'}${name}`, `${target.descriptor()}\n`, never);
        },
      };
    }

    test('we publish the recorded entries, as soon as a region is exposed, until we close', async (context) => {
      const { read } = await openStore(context);
      const recorded = recordedEntries(kind === 'redis' ? 'store-redis' : 'store-http');
      const [addressKey, descriptorKey] = [...recorded.keys()] as [string, string];
      await using engine = await start({ name: 'node-a:12345' });
      const region = await engine.allocate(MiB, { name: 'cache' });
      const { timestamp, ...descriptor } = recorded.get(descriptorKey)!;
      assert.ok(timestamp);
      assert.deepEqual(await read(descriptorKey), {
        ...descriptor,
        buffers: [{ ...descriptor.buffers[0], addr: Number(region.mooncakeAddress) }],
        tcp_data_port: await dataPortOf(engine),
        farlane: { engineId: engine.id },
      });
      assert.deepEqual(await read(addressKey), { ...recorded.get(addressKey), rpc_port: portOf(engine) });
      await region.close();
      await waitUntil('the buffer is withdrawn', async () => (await read(descriptorKey)).buffers.length === 0);
      await engine.close();
      assert.deepEqual([await read(addressKey), await read(descriptorKey)], [null, null]);
    });

    test('a segment is found by name, and again after a restart on other ports', async (context) => {
      const { list } = await openStore(context);
      using first = await StandIn.start([0x1000n, pattern(64, 1)]);
      await list('rack/7', first);
      await using engine = await start();
      const peer = await engine.connect('rack/7');
      const [remote, bytes] = [await peer.region('0'), Buffer.alloc(64)];
      await remote.read(bytes);
      assertBytes(bytes, pattern(64, 1));
      using second = await StandIn.start([0x5000n, pattern(64, 2)]);
      first.stop();
      const read = remote.read(bytes);
      await list('rack/7', second);
      await read;
      assertBytes(bytes, pattern(64, 2));
      await peer.notify('back');
      assert.equal(second.calls.length, 1);
      await assert.rejects(engine.connect('rack/8'), withCode('PEER_UNREACHABLE'));
    });

    test('the name of a Mooncake process is refused while that lives, and taken once it is dead', async (context) => {
      const { list, read } = await openStore(context);
      using holder = await StandIn.start();
      await list('held', holder);
      await assert.rejects(start({ name: 'held' }), { code: 'NAME_IN_USE', message: /Mooncake process/ });
      assert.equal((await read('mooncake/rpc_meta/held')).rpc_port, holder.port);
      holder.stop();
      await using engine = await start({ name: 'held' });
      assert.equal((await read('mooncake/rpc_meta/held')).rpc_port, portOf(engine));
    });

    test('a prefix is the cluster id, and Farlane engines in it speak their own protocol', async (context) => {
      const { read } = await openStore(context);
      const metadata = { url: server.url, prefix: 'blue' };
      await using owner = await start({ name: 'owner', metadata });
      await using engine = await start({ metadata });
      assert.equal((await read('mooncake/blue/ram/owner')).name, 'owner');
      assert.equal((await engine.connect('owner')).id, owner.id);
      assert.equal((await owner.connect(engine.address)).id, engine.id);
    });

    test('while the service is down, a broken connection is still replaced', async (context) => {
      const { list } = await openStore(context);
      using target = await StandIn.start([0x1000n, pattern(64, 3)]);
      await list('steady', target);
      await using engine = await start();
      const [remote, bytes] = [await (await engine.connect('steady')).region('0'), Buffer.alloc(64)];
      await server.stop();
      target.onRequest = (socket) => void (target.opcodes.length <= 2 && socket.destroy());
      await remote.read(bytes);
      assertBytes(bytes, pattern(64, 3));
      assert.match(String(await talk(portOf(engine), callFrame(3, '{}'))), /success/);
    });
  });
}
