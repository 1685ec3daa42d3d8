import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { afterEach, test } from 'node:test';
import { Engine } from 'farlane';
import { doctor, type DoctorReport } from 'farlane/diagnose';
import { takesDmabufs } from '#src/diagnose/doctor/dmabuf-trial.js';
import { Device, deviceListings } from '#src/rdma/index.js';
import type { DoctorDriver } from '../diagnose/doctor/driver.js';
import { matrixOf, problemsOf } from '../diagnose/doctor/trees.js';
import { GpuMemory } from '../transfer/faults/card/gpu.js';
import { limitInMessage, lowerLockedLimit } from '../transfer/faults/card/locked-memory.js';
import type { Guest } from '../support/guest-main.js';
import { restoreNetwork, setState } from '../support/guest-network.js';
import { needs } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';

const ip = (...commands: string[]) => execFileSync('ip', ['-batch', '-'], { input: `${commands.join('\n')}\n` });
const nft = (script: string) => execFileSync('nft', [script]);

/** Without the error counters, which earlier tests have raised. */
function faultsOf({ findings }: DoctorReport): string[] {
  return problemsOf({ findings: findings.filter(({ message }) => !message.includes('has counted')) });
}

async function examineOneLink(gidIndex?: number): Promise<DoctorReport> {
  await using owner = await Engine.start({ devices: ['rxe1'], transports: ['rdma'], gidIndex });
  return await doctor({ peer: owner.address, devices: ['rxe0'] });
}

export default function ({ host }: Guest): void {
  afterEach(restoreNetwork);

  test('two sound rails have no fault, and sysfs shows what the library does', async () => {
    await using owner = await Engine.start({ devices: ['rxe1', 'rxe3'] });
    const report = await doctor({ peer: owner.address, devices: ['rxe0', 'rxe2'] });
    assert.deepEqual(faultsOf(report), []);
    assert.deepEqual(
      matrixOf(report).filter((path) => path.endsWith('ok')),
      ['rxe0:1 rxe1:1 ok', 'rxe2:1 rxe3:1 ok'],
    );
    assert.deepEqual((await doctor({ sysfs: '/sys', devices: ['rxe0', 'rxe2'] })).ports, report.ports);
  });

  test('Soft-RoCE takes no dma-bufs: the trial finds that, and an engine says so and goes on', async (context) => {
    const device = await Device.open(deviceListings()[0]!, 0);
    context.after(() => device.close());
    assert.equal(await takesDmabufs(device), false);

    await using engine = await Engine.start({ devices: ['rxe0'], transports: ['rdma'] });
    await using gpu = await GpuMemory.allocate(4096);
    await assert.rejects(gpu.register(engine), { code: 'UNSUPPORTED', message: /with rxe0: .* takes no dma-bufs/ });
    assert.equal(engine.stats().regions, 0);
    assert.equal((await engine.connect(engine.address)).transport, 'rdma');
  });

  test('a link that is down is found', async () => {
    await using owner = await Engine.start({ devices: ['rxe1', 'rxe3'] });
    setState('v3', 'down');
    await waitUntil('the loss of the carrier is an error', async () => {
      return faultsOf(await doctor({ devices: ['rxe2'] })).join() === 'error port-down';
    });
    const report = await doctor({ peer: owner.address, devices: ['rxe0', 'rxe2'] });
    assert.deepEqual(matrixOf(report), ['rxe0:1 rxe1:1 ok', 'rxe2:1 rxe1:1 port']);
    assert.deepEqual(faultsOf(report), ['warning port-down']);
  });

  test('GIDs of different families are found, also where link-local ones hide it', async (context) => {
    const bestGid = async () => {
      const { selected, ports } = await doctor({ devices: ['rxe1'] });
      return ports[0]!.gids.find(({ index }) => index === selected[0]?.gidIndex);
    };
    ip('address del 192.0.2.2/24 dev v1', 'address add 2001:db8::2/64 dev v1');
    context.after(async () => {
      ip('address del 2001:db8::2/64 dev v1', 'address add 192.0.2.2/24 dev v1');
      await waitUntil('the IPv4 GID is back', async () => (await bestGid())?.address === '192.0.2.2');
    });
    await waitUntil('the IPv6 GID is the best', async () => (await bestGid())?.address === '2001:db8::2');

    const pinned = await examineOneLink((await bestGid())!.index);
    assert.deepEqual([matrixOf(pinned), faultsOf(pinned)], [['rxe0:1 rxe1:1 address'], ['error gid-mismatch']]);
    assert.match(pinned.paths[0]!.reason!, /192\.0\.2\.1.*2001:db8::2/);
    const free = await examineOneLink();
    assert.deepEqual([matrixOf(free), faultsOf(free)], [['rxe0:1 rxe1:1 ok'], ['warning gid-mismatch']]);
  });

  test('packets dropped above a size are found', needs('nftables'), async (context) => {
    nft(
      'table inet doctor { chain in { type filter hook input priority 0; udp dport 4791 meta length gt 1500 drop; }; }',
    );
    context.after(() => nft('delete table inet doctor'));
    const report = await examineOneLink();
    assert.deepEqual([matrixOf(report), faultsOf(report)], [['rxe0:1 rxe1:1 mtu-write'], ['error mtu-mismatch']]);
  });

  test('a low limit on locked memory is found', async (context) => {
    const driver = await host.startDriver<DoctorDriver>(new URL('../diagnose/doctor/driver.js', import.meta.url));
    lowerLockedLimit(context, host.pid);
    const report = await driver.examine({ devices: ['rxe0'] });
    assert.deepEqual(faultsOf(report), ['error memlock-limit']);
    assert.match(report.findings[0]!.message, limitInMessage);
  });
}
