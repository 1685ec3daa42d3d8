import assert from 'node:assert/strict';
import { test, type TestContext } from 'node:test';
import fc from 'fast-check';
import { Engine } from 'farlane';
import { Addresses } from '#src/transfer/mooncake/addresses.js';
import { BufferNames } from '#src/transfer/mooncake/buffer-names.js';
import { MiB } from '../../support/bytes.js';
import { withCode } from '../../support/errors.js';
import { Inbox } from '../../support/inbox.js';
import { freePort, needsService, startMetadataServer } from '../../support/metadata-servers.js';
import { StandIn } from './stand-in.js';
import { callFrame, dataPortOf, parse, portOf, talk } from './wire.js';

const options = { mooncake: true, transports: ['tcp'] } as const;

function setEnvironment(context: TestContext, values: Record<string, string | number>): void {
  Object.assign(process.env, values);
  context.after(() => Object.keys(values).forEach((name) => delete process.env[name]));
}

test('MC_MIN_RPC_PORT and MC_MAX_RPC_PORT hold both ports', async (context) => {
  setEnvironment(context, { MC_MIN_RPC_PORT: 14_900, MC_MAX_RPC_PORT: 14_901 });
  await using engine = await Engine.start(options);
  assert.deepEqual([portOf(engine), await dataPortOf(engine)].sort(), [14_900, 14_901]);
  await assert.rejects(Engine.start(options), { code: 'ADDRESS_IN_USE', hint: /MC_MIN_RPC_PORT/ });
});

test('MC_TCP_PROTO=1 asks for no status, and MC_HANDSHAKE_PORT completes a name', async (context) => {
  using target = await StandIn.start([0x1000n, Buffer.alloc(4)]);
  setEnvironment(context, { MC_TCP_PROTO: 1, MC_HANDSHAKE_PORT: target.port });
  await using engine = await Engine.start(options);
  await (await (await engine.connect('127.0.0.1')).region('0')).write(Buffer.from('data'));
  assert.deepEqual([target.opcodes, String(target.buffers[0]!.bytes)], [[1, 0], 'data']);
});

test('MC_HANDSHAKE_MAX_LENGTH lets a longer message in', async (context) => {
  setEnvironment(context, { MC_HANDSHAKE_MAX_LENGTH: 3 * MiB });
  await using engine = await Engine.start(options);
  await talk(portOf(engine), callFrame(2, JSON.stringify({ name: 'n', notify_msg: 'x'.repeat(2 * MiB) })));
  assert.equal((await new Inbox(engine).take(1))[0]!.message.length, 2 * MiB);
});

test('the settings of the metadata service and of the published address', needsService('redis'), async (context) => {
  const server = await startMetadataServer('redis', { password: 'hush' });
  context.after(() => server.stop());
  const port = await freePort();
  setEnvironment(context, {
    MC_REDIS_PASSWORD: 'hush',
    MC_REDIS_DB_INDEX: 3,
    MC_METADATA_CLUSTER_ID: 'green',
    MC_TCP_BIND_ADDRESS: '127.0.0.2',
    MC_LEGACY_RPC_PORT_BINDING: 1,
  });
  await using engine = await Engine.start({ ...options, name: `node:${port}`, metadata: server.url });
  const entry = parse(
    server.cli('--no-auth-warning', '-a', 'hush', '-n', '3', 'get', `mooncake/green/rpc_meta/${engine.name}`),
  );
  assert.deepEqual(entry, { ip_or_host_name: '127.0.0.2', rpc_port: port });
});

test('a bad setting or option is named', async (context) => {
  await assert.rejects(Engine.start({ mooncake: { port: 1 } as never }), withCode('INVALID_ARGUMENT'));
  await assert.rejects(Engine.start({ mooncake: 'yes' as never }), withCode('INVALID_ARGUMENT'));
  setEnvironment(context, { MC_HANDSHAKE_PORT: 'many' });
  await assert.rejects(Engine.start(options), { code: 'INVALID_ARGUMENT', message: /MC_HANDSHAKE_PORT/ });
  await (await Engine.start()).close();
});

test('regions of different names never share an address, however large and many', () => {
  const addresses = new Addresses();
  const claims = Array.from({ length: 20_000 }, (_, index) => {
    const byteLength = (1 + (index % 7)) * 2 ** 31;
    return { address: addresses.claim(`region-${index}`, byteLength), byteLength };
  }).sort((left, right) => left.address - right.address);
  assert.ok(
    claims.every(({ address, byteLength }, at) => address + byteLength <= (claims[at + 1]?.address ?? 2 ** 53)),
  );
});

test("a peer's buffer keeps its name for as long as it is listed, and every one has a name", () => {
  const lists = fc.array(fc.shuffledSubarray([1, 2, 3, 4, 5, 6, 7, 8]), { maxLength: 12 });
  const bufferAt = (index: number) => ({
    address: BigInt(index),
    byteLength: 1 + (index % 3),
    location: '',
    remoteKeys: [],
    protocols: [],
  });
  const property = fc.property(lists, (history) => {
    const names = new BufferNames();
    let earlier = new Map<number, string>();
    for (const list of history) {
      names.update(list.map(bufferAt));
      const now = new Map(names.names().map((name) => [Number(names.find(name)!.address), name]));
      assert.deepEqual([...now.keys()].sort(), [...list].sort());
      for (const [address, name] of earlier) assert.equal(now.get(address) ?? name, name);
      earlier = now;
    }
  });
  fc.assert(property, { seed: 5 });
});
