// What must hold alike on the simulated card and on Soft-RoCE.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import type { TestContext } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { watchFallbacks } from '../../../support/fallbacks.js';
import type { HostProcess } from '../../../support/host-process.js';
import { assertMemory, renew, Rig } from '../../../support/rig.js';
import { waitUntil } from '../../../support/waiting.js';
import { watchEvents } from './events.js';
import { Load } from './load.js';
import { overLinks, Pair, sharedBytes, type Flow } from './pair.js';

export interface Network {
  prefix: 'sim' | 'rxe';
  /** Link 0 joins devices 0 and 1, and link 1 devices 2 and 3. */
  setLink(link: 0 | 1, state: 'up' | 'down'): void;
}

const FLOW_BYTES = 256 * KiB;
/** Only a backlog goes to all ports. Smaller calls take the first that is idle. */
export const BACKLOG_BYTES = 1024 * KiB;

export async function oneLinkFailsAndReturns(network: Network, context: TestContext): Promise<void> {
  const [lost, kept] = [`${network.prefix}0`, `${network.prefix}2`];
  await using pair = await Pair.start(overLinks(network.prefix, 2));
  const failovers = watchEvents(context, pair.engine, 'failover');
  const recoveries = watchEvents(context, pair.engine, 'recover');
  await using load = await Load.start(pair, BACKLOG_BYTES, 2);
  await Promise.all([load.crosses(lost), load.crosses(kept)]);

  network.setLink(0, 'down');
  await load.until('the path is down', () => !pair.path(lost).up);
  await load.goesOn();
  assert.match(failovers[0]!.reason, new RegExp(lost));

  network.setLink(0, 'up');
  await load.until('the path is up', () => pair.path(lost).up);
  await load.crosses(lost);
  assert.ok(recoveries.some(({ reason }) => reason.includes(lost)));
  assert.equal(pair.engine.stats().errors, 0);
}

export async function allLinksFailAndReturn(network: Network, context: TestContext): Promise<void> {
  const warnings = watchFallbacks(context);
  await using pair = await Pair.start(overLinks(network.prefix, 2, 'tcp'));
  const fallbacks = watchEvents(context, pair.engine, 'fallback');
  await using load = await Load.start(pair, BACKLOG_BYTES, 2);
  assert.equal(pair.path('tcp').bytes, 0);

  for (const link of [0, 1] as const) network.setLink(link, 'down');
  await load.crosses('tcp');
  await load.goesOn();
  assert.equal(pair.peer.transport, 'tcp');
  assert.equal(fallbacks[0]?.transport, 'tcp');
  assert.match(fallbacks[0].reason, new RegExp(`not rdma: .*${network.prefix}\\d`));

  for (const link of [0, 1] as const) network.setLink(link, 'up');
  await load.until('rdma is chosen again', () => pair.peer.transport === 'rdma');
  await Promise.all([0, 2].map((number) => load.crosses(`${network.prefix}${number}`)));
  await load.goesOn();
  const tcpBytes = pair.path('tcp').bytes;
  await load.goesOn();
  assert.equal(pair.path('tcp').bytes, tcpBytes);
  assert.equal((await warnings()).length, 1);
}

/** Keeps several writes in flight until each has failed, and then gives their errors. */
async function startWriters({ local, remote, memory }: Flow): Promise<{ errors: Promise<unknown[]> }> {
  local.view().fill(1);
  const writeForEver = async () => {
    for (;;) await Promise.all([remote.write(local), nextTurn()]);
  };
  const errors = Promise.all(Array.from({ length: 4 }, () => writeForEver().catch((error: unknown) => error)));
  await waitUntil('a write lands', () => memory.at(-1) === 1);
  return { errors };
}

export async function regionClosesUnderLoad({ prefix }: Network): Promise<void> {
  await using pair = await Pair.start(overLinks(prefix, 2));
  await using bystander = await Load.start(pair, 16 * KiB, 1);
  const flow = await pair.flow(FLOW_BYTES);
  const { errors } = await startWriters(flow);

  await flow.region.close();
  flow.memory.fill(0);
  for (const error of await errors) withCode('REGION_GONE')(error);
  await bystander.goesOn();
  assertBytes(flow.memory, Buffer.alloc(FLOW_BYTES), 'the closed region');
}

export async function nameMovesUnderLoad({ prefix }: Network): Promise<void> {
  await using pair = await Pair.start(overLinks(prefix, 2));
  await using bystander = await Load.start(pair, 16 * KiB, 1);
  const { local, remote, region, memory } = await pair.flow(FLOW_BYTES);
  const spareMemory = sharedBytes(FLOW_BYTES);
  const regions = [await pair.owner.register(spareMemory), region];
  const contents = [spareMemory.fill(1), memory.fill(2)];

  for (let round = 0; round < 6; round++) {
    let hasMoved = false;
    const readUntilMoved = async () => {
      while (!hasMoved) {
        await Promise.all([remote.read(local), nextTurn()]);
        assert.ok(
          contents.some((bytes) => bytes.equals(local.view())),
          'a read mixed two regions',
        );
      }
    };
    const move = () => regions[round % 2]!.expose({ name: remote.name, access: 'read-write', replace: true });
    await Promise.all([readUntilMoved(), move().finally(() => (hasMoved = true))]);
    await remote.read(local);
    assertBytes(local.view(), contents[round % 2]!);
  }
  await bystander.goesOn();
}

export async function closingThePeerFences({ prefix }: Network): Promise<void> {
  await using pair = await Pair.start(overLinks(prefix, 2));
  const flow = await pair.flow(FLOW_BYTES);
  const sender = await pair.owner.connect(pair.engine.address);
  const { errors } = await startWriters(flow);

  await sender.close();
  flow.memory.fill(0);
  for (const error of await errors) withCode('PEER_UNREACHABLE')(error);
  await pair.engine.close();
  assertBytes(flow.memory, Buffer.alloc(FLOW_BYTES), 'the reused memory');
}

export async function stopProcess(host: HostProcess): Promise<void> {
  host.signal('SIGSTOP');
  await waitUntil('the process stops', () => /^State:\s+T/m.test(readFileSync(`/proc/${host.pid}/status`, 'utf8')));
}

export async function stoppedTargetServes({ prefix }: Network, host: HostProcess): Promise<void> {
  await using rig = await Rig.start({ host, transport: 'rdma', ...overLinks(prefix, 2) });
  const source = await rig.source(FLOW_BYTES);
  const target = await rig.target(FLOW_BYTES);
  await target.remote.write(source.local);

  try {
    await stopProcess(host);
    renew(source);
    await target.remote.write(source.local);
    target.expected.set(source.expected);
    source.local.view().fill(0);
    await target.remote.read(source.local);
    await assert.rejects(rig.peer.regions({ timeoutMs: 100 }), withCode('TIMEOUT'));
  } finally {
    host.signal('SIGCONT');
  }
  await assertMemory(source, target);
  assert.equal((await rig.peer.regions()).length, 1);
}
