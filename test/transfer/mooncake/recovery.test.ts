import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import { describe, test, type TestContext } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { Engine } from 'farlane';
import { assertBytes, pattern } from '../../support/bytes.js';
import { freePort, needsService, startMetadataServer } from '../../support/metadata-servers.js';
import { StandIn } from './stand-in.js';
import { callFrame } from './wire.js';

const options = { mooncake: true, transports: ['tcp'] } as const;

async function portOfServer(context: TestContext, server: Server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  context.after(() => void server.close());
  return (server.address() as AddressInfo).port;
}

const muteServer = () => createServer((socket) => socket.on('error', () => {}).resume());

function entriesOf(name: string, target: StandIn): [key: string, value: string][] {
  target.name = name;
  target.replies.set(1, callFrame(1, 'null'));
  return [
    [`mooncake/rpc_meta/${name}`, `{"ip_or_host_name":"127.0.0.1","rpc_port":${target.port}}`],
    [`mooncake/ram/${name}`, target.descriptor()],
  ];
}

describe('services and peers that are not what they were', { concurrency: true }, () => {
  test('a start fails on an HTTP server that gives one answer to everything', async (context) => {
    const port = await portOfServer(
      context,
      createHttpServer((_, response) => response.end('<html>')),
    );
    const starting = Engine.start({ name: 'name', metadata: `http://127.0.0.1:${port}/metadata`, timeoutMs: 10_000 });
    await assert.rejects(starting, { code: 'PROTOCOL_ERROR', message: /did not keep/ });
  });

  test('a start that is aborted hangs up on the mute holder of its name', async (context) => {
    await using server = await startMetadataServer('http');
    const holder = muteServer();
    const entry = { ip_or_host_name: '127.0.0.1', rpc_port: await portOfServer(context, holder) };
    server.entries.set('mooncake/rpc_meta/held', Buffer.from(JSON.stringify(entry)));
    const abort = new AbortController();
    const starting = Engine.start({ ...options, name: 'held', metadata: server.url, signal: abort.signal });
    const [socket] = (await once(holder, 'connection')) as [Socket];
    abort.abort();
    await Promise.all([assert.rejects(starting, { name: 'AbortError' }), once(socket, 'close')]);
  });

  test('a name that looks like an address is found on a slow service', needsService('redis'), async () => {
    await using server = await startMetadataServer('redis');
    const name = `127.0.0.1:${await freePort()}`;
    await using owner = await Engine.start({ name, metadata: server.url });
    await using engine = await Engine.start({ metadata: server.url });
    server.pause();
    const [peer] = await Promise.all([engine.connect(name), setTimeout(1300).then(() => server.resume())]);
    assert.equal(peer.id, owner.id);
  });

  test('a name that looks like an address fails with the fault of its entry', async () => {
    await using server = await startMetadataServer('http');
    using target = await StandIn.start([0n, Buffer.alloc(1)]);
    const name = `127.0.0.1:${await freePort()}`;
    for (const [key, value] of entriesOf(name, target)) server.entries.set(key, Buffer.from(value));
    await using engine = await Engine.start({ ...options, metadata: server.url });
    await assert.rejects(engine.connect(name), { code: 'PROTOCOL_ERROR', message: /ECONNREFUSED.*buffers.0.addr/ });
  });

  test('a peer goes on while five endpoints of etcd are silent', needsService('etcd'), async () => {
    await using server = await startMetadataServer('etcd');
    using target = await StandIn.start([0x1000n, pattern(64, 1)]);
    const base64 = (text: string) => Buffer.from(text).toString('base64');
    for (const [key, value] of entriesOf('steady', target))
      await server.call('kv/put', { key: base64(key), value: base64(value) });
    await using engine = await Engine.start({
      ...options,
      metadata: `etcd://${Array(5).fill(`127.0.0.1:${server.port}`).join()}`,
    });
    const peer = await engine.connect('steady');
    server.pause();
    const bytes = Buffer.alloc(64);
    await (await peer.region('0')).read(bytes);
    assertBytes(bytes, pattern(64, 1));
    await engine.close({ timeoutMs: 0 });
  });

  test('a Farlane engine that takes over from Mooncake is not written to by position', async () => {
    using target = await StandIn.start([0x1000n, Buffer.alloc(4)]);
    await using engine = await Engine.start(options);
    const remote = await (await engine.connect(target.address)).region('0');
    target.stop();
    await using successor = await Engine.start({ ...options, listen: target.address });
    const region = await successor.allocate(4, { name: 'other', access: 'read-write' });
    await assert.rejects(remote.write(Buffer.from('data')), { message: /restarted as a Farlane engine/ });
    assertBytes(region.view(), Buffer.alloc(4));
    assert.equal((await engine.connect(target.address)).id, successor.id);
  });
});

test('MC_METADATA_CLUSTER_ID keeps Farlane engines of one name apart too', async (context) => {
  await using server = await startMetadataServer('http');
  context.after(() => delete process.env.MC_METADATA_CLUSTER_ID);
  const startIn = (clusterId: string, name?: string) => {
    process.env.MC_METADATA_CLUSTER_ID = clusterId;
    return Engine.start({ ...options, name, metadata: server.url });
  };
  await using blue = await startIn('blue', 'prefill');
  await using engine = await startIn('green');
  await assert.rejects(engine.connect('prefill'), { message: /no engine is named.*"green"/ });
  await using green = await startIn('green', 'prefill');
  assert.deepEqual(
    [(await engine.connect('prefill')).id, (await green.connect(engine.address)).id],
    [green.id, engine.id],
  );
  assert.notEqual(blue.id, green.id);
});
