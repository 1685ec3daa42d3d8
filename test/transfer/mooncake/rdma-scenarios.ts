// A Farlane initiator that takes a Farlane target for Mooncake. They run on the simulated card and on Soft-RoCE.
import { internalsOf } from '#src/transfer/index.js';
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { test, type TestContext } from 'node:test';
import { Engine, type EngineOptions, type RemoteRegion } from 'farlane';
import { assertBytes, KiB, pattern } from '../../support/bytes.js';

export const REGION_BYTES = 256 * KiB;
type Environment = Record<string, string>;

/** The settings are read once, as the engine starts. */
export async function startEngine(context: TestContext, options: EngineOptions, env: Environment = {}) {
  Object.assign(process.env, env);
  try {
    const engine = await Engine.start({ mooncake: true, transports: ['rdma'], ...options });
    context.after(() => engine.close());
    return engine;
  } finally {
    for (const name in env) delete process.env[name];
  }
}

/** Passes handshake calls on to `address`, and hides the key by which two Farlane engines know each other. */
async function disguise(context: TestContext, address: string): Promise<string> {
  const server = createServer({ allowHalfOpen: true }, (client) => {
    const upstream = connect(Number(address.split(':')[1]), '127.0.0.1');
    client.on('error', () => upstream.destroy()).pipe(upstream);
    buffer(upstream).then(
      (reply) => client.end(reply.toString('latin1').replace('"farlane"', '"unknown"'), 'latin1'),
      () => client.destroy(),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  context.after(() => server.close());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function startPair(
  context: TestContext,
  devices: { target: string[]; initiator: string[] },
  env: { target?: Environment; initiator?: Environment } = {},
) {
  const target = await startEngine(context, { devices: devices.target }, env.target);
  const region = await target.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
  const initiator = await startEngine(context, { devices: devices.initiator }, env.initiator);
  const address = await disguise(context, target.address);
  const open = async () => (await initiator.connect(address)).region('0');
  return { target, region, initiator, address, open };
}

/** Returns what it wrote. */
export async function writeAndReadBack(engine: Engine, remote: RemoteRegion, seed: number): Promise<Buffer> {
  const bytes = pattern(REGION_BYTES, seed);
  await using local = await engine.allocate(REGION_BYTES);
  local.view().set(bytes);
  await remote.write(local);
  local.view().fill(0);
  await remote.read(local);
  assertBytes(local.view(), bytes, 'what was read back');
  return bytes;
}

export const mtuIsNamed = { code: 'PEER_UNREACHABLE', message: /MTU is above 512/, hint: /MC_MTU=512/ };

/** `prefix` and a digit make a device's name. */
export function declareScenarios(prefix: string): void {
  const devices = { target: [`${prefix}0`], initiator: [`${prefix}1`] };

  test('a grant that is listed for the P2P Store is read at its address until it closes', async (context) => {
    const { target, initiator, address } = await startPair(context, devices);
    const region = await target.allocate(64 * KiB);
    region.view().set(pattern(64 * KiB, 7));
    const grant = await region.grant({ offset: 5001, length: 20_000, ownKey: true });
    const addresses = await internalsOf(target).addressSpace!.listGrants([grant.token]);
    const peer = await initiator.connect(address);
    const remote = await peer.region(`0x${addresses!.get(grant.token)!.toString(16)}`);
    const bytes = Buffer.alloc(remote.byteLength);
    await remote.read(bytes);
    assertBytes(bytes, region.view(5001, 20_000));
    await grant.close();
    assert.equal((await peer.regions()).length, 1);
  });

  test('bytes are written and read back over both links', async (context) => {
    const both = { target: [`${prefix}2`, `${prefix}0`], initiator: [`${prefix}1`, `${prefix}3`] };
    const { region, initiator, open } = await startPair(context, both);
    const remote = await open();
    assertBytes(await writeAndReadBack(initiator, remote, 1), region.view());
    await remote.write(Buffer.from('end'), { remoteOffset: REGION_BYTES - 3 });
    assert.equal(region.view(REGION_BYTES - 3, 3).toString(), 'end');
    assert.deepEqual(
      initiator
        .stats()
        .peers[0]!.paths.map(({ local, remote, errors }) => `${local} ${remote} ${errors}`)
        .sort(),
      [`${prefix}1:1 ${prefix}0 0`, `${prefix}3:1 ${prefix}2 0`],
    );
  });

  test("the target's smaller MTU is found out", async (context) => {
    const { region, initiator, open } = await startPair(context, devices, { target: { MC_MTU: '2048' } });
    assertBytes(await writeAndReadBack(initiator, await open(), 2), region.view());
    assert.equal(initiator.stats().retries, 0);
  });

  test("the target's larger MTU is named in the error", async (context) => {
    const { open } = await startPair(context, devices, { initiator: { MC_MTU: '512' } });
    await assert.rejects(open(), mtuIsNamed);
  });

  test('a stale key heals after the target registers its memory again', async (context) => {
    const { target, region, initiator, open } = await startPair(context, devices);
    const remote = await open();
    await writeAndReadBack(initiator, remote, 3);
    await region.close();
    const next = await target.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
    assertBytes(await writeAndReadBack(initiator, remote, 4), next.view());
  });

  test('a restart of the target heals', async (context) => {
    const { target, initiator, open } = await startPair(context, devices);
    const remote = await open();
    await writeAndReadBack(initiator, remote, 5);
    await target.close();
    const again = await startEngine(context, { devices: devices.target, listen: target.address });
    const next = await again.allocate(REGION_BYTES, { name: 'cache', access: 'read-write' });
    assertBytes(await writeAndReadBack(initiator, remote, 6), next.view());
  });

  test('registered memory that is read-only can be read, and not written', async (context) => {
    const { target, initiator, address } = await startPair(context, devices);
    const bytes = pattern(10_000, 7);
    const shared = new Uint8Array(new SharedArrayBuffer(20_000), 123, bytes.length);
    shared.set(bytes);
    await target.register(shared, { name: 'fixed' });
    const remote = await (await initiator.connect(address)).region('1');
    await assert.rejects(remote.write(Buffer.alloc(64), { timeoutMs: 300 }), { code: 'TIMEOUT' });
    const local = Buffer.alloc(bytes.length);
    await remote.read(local);
    assertBytes(local, bytes);
  });
}
