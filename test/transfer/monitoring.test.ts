import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { test, type TestContext } from 'node:test';
import { Engine, type EngineOptions } from 'farlane';
import type { Diagnostic, DiagnosticKind } from '#src/core/diagnostics.js';
import { RunningCommand } from '../cli/run-command.js';
import { FaultyProxy } from '../model/proxy.js';
import { SimulatedFabric } from '../support/simulated-fabric.js';
import { installFabric, needsSimulation } from '../support/simulation.js';
import { waitUntil } from '../support/waiting.js';

const fabric = SimulatedFabric.isBuilt ? installFabric() : undefined;
const kinds: DiagnosticKind[] = ['connect', 'disconnect', 'refuse', 'fallback', 'retry', 'failover', 'recover'];

/** Returns a function that waits for an event since this call. */
function watchEvents(context: TestContext) {
  const events: (Diagnostic & { kind: DiagnosticKind })[] = [];
  for (const kind of kinds) {
    const record = (event: unknown) => events.push({ ...(event as Diagnostic), kind });
    subscribe(`farlane:${kind}`, record);
    context.after(() => unsubscribe(`farlane:${kind}`, record));
  }
  return async (engine: Engine, kind: DiagnosticKind, reason: RegExp): Promise<Diagnostic> => {
    const find = () =>
      events.find((event) => event.engineId === engine.id && event.kind === kind && reason.test(event.reason));
    await waitUntil(`${kind} is published with ${reason}`, () => find() !== undefined).catch((error: Error) =>
      assert.fail(`${error.message}, among ${JSON.stringify(events)}`),
    );
    return find()!;
  };
}

async function startPair(context: TestContext, options: EngineOptions, ownerOptions = options) {
  const [engine, owner] = [await Engine.start(options), await Engine.start(ownerOptions)];
  const proxy = await FaultyProxy.start(owner.address);
  context.after(async () => {
    fabric?.heal();
    await Promise.all([engine.close(), owner.close()]);
    proxy.close();
  });
  await owner.allocate(4096, { name: 'data', access: 'read-write' });
  const peer = await engine.connect(proxy.address);
  return { engine, owner, proxy, peer, remote: await peer.region('data'), local: await engine.allocate(4096) };
}

const startOnCards = (context: TestContext) =>
  startPair(
    context,
    { transports: ['rdma'], devices: ['sim0', 'sim2'] },
    { transports: ['rdma'], devices: ['sim1', 'sim3'] },
  );

test('both sides publish a connect and a disconnect', async (context) => {
  const event = watchEvents(context);
  const { engine, owner, proxy, peer } = await startPair(context, { transports: ['tcp'] });
  assert.equal((await event(engine, 'connect', new RegExp(`dialed engine ${owner.id}`))).peer, proxy.address);
  assert.equal((await event(owner, 'connect', new RegExp(`accepted engine ${engine.id}`))).peer, engine.address);
  assert.equal((await event(engine, 'connect', /reaches/)).transport, 'tcp');
  await peer.close();
  await event(engine, 'disconnect', /closed/);
  await event(owner, 'disconnect', /has closed the connection/);
});

test('a wrong secret is published as a refusal', async (context) => {
  const event = watchEvents(context);
  await using owner = await Engine.start({ secret: 'right' });
  await using stranger = await Engine.start({ secret: 'wrong' });
  await assert.rejects(stranger.connect(owner.address), { code: 'ACCESS_DENIED' });
  assert.match((await event(owner, 'refuse', /secret/)).peer, /^127\.0\.0\.1:/);
});

test('a reset is published as a retry and a recovery, and counted on its path', async (context) => {
  const event = watchEvents(context);
  const { engine, proxy, remote, local } = await startPair(context, { transports: ['tcp'] });
  await remote.read(local);
  proxy.reset();
  await remote.read(local);
  await event(engine, 'retry', /the control connection broke/);
  await event(engine, 'recover', /the control connection is back/);
  const { requests, errors, bytesRead, paths } = engine.stats().peers[0]!;
  assert.deepEqual({ requests, errors, bytesRead }, { requests: 2, errors: 0, bytesRead: 8192 });
  assert.ok(paths.some((path) => path.transport === 'tcp' && path.up && path.errors > 0));
});

test('an owner counts the bytes that it serves over tcp, by peer', async (context) => {
  const { engine, owner, remote, local } = await startPair(context, { transports: ['tcp'] });
  await using other = await Engine.start({ transports: ['tcp'] });
  await remote.read(local);
  await (await (await other.connect(owner.address)).region('data')).write(Buffer.alloc(100));
  await waitUntil('the owner has counted both', () => owner.stats().bytesServed === 4196);
  const served = Object.fromEntries(owner.stats().peers.map(({ id, bytesServed }) => [id, bytesServed]));
  assert.deepEqual(served, { [engine.id]: 4096, [other.id]: 100 });
});

test('a port that goes down and comes back shows in the events and on its path', needsSimulation, async (context) => {
  const event = watchEvents(context);
  const { engine, remote, local } = await startOnCards(context);
  const pathOf = (device: string) => engine.stats().peers[0]!.paths.find((path) => path.local.includes(device));
  const readUntil = (what: string, condition: () => boolean | undefined) =>
    waitUntil(what, () => remote.read(local).then(() => condition() === true));
  await readUntil('both paths are up', () => pathOf('sim0')?.up && pathOf('sim2')?.up);

  fabric!.portDown('sim0');
  await readUntil('the path is down', () => !pathOf('sim0')!.up);
  assert.equal((await event(engine, 'failover', /sim0/)).transport, 'rdma');
  const [broken, sound] = [pathOf('sim0')!, pathOf('sim2')!];
  await remote.read(local);
  assert.deepEqual([pathOf('sim0')!.bytes, pathOf('sim2')!.bytes], [broken.bytes, sound.bytes + 4096]);
  assert.ok(broken.errors > 0 && sound.errors === 0);

  fabric!.portUp('sim0');
  await readUntil('the path is up again', () => pathOf('sim0')!.up);
  assert.equal((await event(engine, 'recover', /sim0/)).transport, 'rdma');
});

test('a call that is started again is published with the failure, and counted', needsSimulation, async (context) => {
  const event = watchEvents(context);
  const { engine, remote, local } = await startOnCards(context);
  // The probe of the second path could take the fault in place of the call.
  await waitUntil('a call is retried', async () => {
    fabric!.failRequest({ status: 12 });
    await remote.read(local);
    return engine.stats().retries > 0;
  });
  assert.equal((await event(engine, 'retry', /a call goes on after.*status 12/)).transport, 'rdma');
  const { retries, errors, paths } = engine.stats().peers[0]!;
  assert.ok(retries > 0 && errors === 0 && paths.some((path) => path.retries > 0));
});

test('a fall from rdma to tcp is published with its reason', needsSimulation, async (context) => {
  const event = watchEvents(context);
  fabric!.dropAbove('sim0', 64);
  const transports = ['rdma', 'tcp'] as const;
  const { engine } = await startPair(context, { transports, devices: ['sim0'] }, { transports, devices: ['sim1'] });
  assert.equal((await event(engine, 'fallback', /not rdma.*full-size/)).transport, 'tcp');
});

test('NODE_DEBUG=farlane prints the events, which are silent without it', async () => {
  async function stderrWith(NODE_DEBUG: string): Promise<string> {
    await using server = new RunningCommand('serve --size 1MiB --transport tcp', { env: { NODE_DEBUG } });
    await using engine = await Engine.start();
    await engine.connect(await server.address());
    return (await server.stop('SIGTERM')).stderr;
  }
  const printed = await stderrWith('farlane');
  assert.match(printed, /^FARLANE \d+: connect 127\.0\.0\.1:\d+: accepted engine /m);
  assert.match(printed, /^FARLANE \d+: disconnect 127\.0\.0\.1:\d+: .*closed/m);
  assert.doesNotMatch(await stderrWith(''), /accepted engine/);
});
