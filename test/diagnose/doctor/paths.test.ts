import assert from 'node:assert/strict';
import { afterEach, describe, test } from 'node:test';
import { Engine } from 'farlane';
import { doctor, type DoctorReport } from 'farlane/diagnose';
import { listDevices } from 'farlane/verbs';
import { addon } from '#src/core/addon.js';
import { lowerLockedLimit } from '../../transfer/faults/card/locked-memory.js';
import { MiB } from '../../support/bytes.js';
import { assertNoMisuse, installFabric, needsSimulation } from '../../support/simulation.js';
import { matrixOf, problemsOf } from './trees.js';

/** Without the warning that the real limit of the host under the simulated cards may earn. */
function faultsOf({ findings }: DoctorReport): string[] {
  return problemsOf({ findings: findings.filter(({ message }) => !message.startsWith('the limit on locked memory')) });
}

describe('the doctor on simulated cards', needsSimulation, () => {
  const fabric = installFabric();
  const [ours, theirs] = [
    ['sim0', 'sim2'],
    ['sim1', 'sim3'],
  ];

  afterEach(() => {
    assertNoMisuse(fabric);
    fabric.reset();
  });

  test('pairs across two rails are no error, and nothing stays open', async () => {
    const owner = await Engine.start({ devices: theirs });
    const report = await doctor({ peer: owner.address, devices: ours }).finally(() => owner.close());
    assert.match(matrixOf(report).join(), /^sim0:1 sim1:1 ok,sim0:1 sim3:1 (read|connect),.*,sim2:1 sim3:1 ok$/);
    assert.deepEqual(faultsOf(report), []);
    assert.deepEqual(report.transports, ['shm', 'rdma', 'tcp']);
    assert.equal(addon.handleCount(), 1, 'only the library stays');
  });

  test('the speed test shows a slow port', async () => {
    fabric.slowPort('sim1', 4e6);
    await using owner = await Engine.start({ devices: ['sim1'] });
    const { bytesPerSecond } = (await doctor({ peer: owner.address, devices: ['sim0'] })).paths[0]!;
    assert.ok(bytesPerSecond! > 4e5 && bytesPerSecond! < 6e6, `it measured ${bytesPerSecond}`);
  });

  test('large packets that are dropped fail the write, even if the peer allows only rdma', async () => {
    fabric.dropAbove('sim1', 512);
    await using owner = await Engine.start({ devices: ['sim1'], transports: ['rdma'] });
    const report = await doctor({ peer: owner.address, devices: ['sim0'] });
    assert.deepEqual(matrixOf(report), ['sim0:1 sim1:1 mtu-write']);
    assert.deepEqual([faultsOf(report), report.transports], [['error mtu-mismatch'], []]);
  });

  test('a dead rail is an error, though the other works', async () => {
    fabric.dropAbove('sim3', 0);
    await using owner = await Engine.start({ devices: theirs });
    const { findings } = await doctor({ peer: owner.address, devices: ours });
    const errors = findings.filter(({ severity }) => severity === 'error');
    assert.match(
      errors.map(({ cause, message }) => `${cause} ${message}`).join('\n'),
      /^no-route sim2:1 to sim3:1 .*$/,
    );
  });

  test('a port that the peer has no match for is a warning', async () => {
    await using owner = await Engine.start({ devices: ['sim1'] });
    assert.deepEqual(faultsOf(await doctor({ peer: owner.address, devices: ours })), ['warning no-route']);
  });

  test('a port that is down fails at the first step, on either side', async () => {
    await using owner = await Engine.start({ devices: ['sim1'] });
    fabric.portDown('sim2');
    const report = await doctor({ peer: owner.address, devices: ours });
    assert.deepEqual(matrixOf(report), ['sim0:1 sim1:1 ok', 'sim2:1 sim1:1 port']);
    assert.deepEqual(faultsOf(report), ['warning port-down']);

    fabric.portDown('sim1');
    await using late = await Engine.start({ devices: ['sim1'] });
    for (const { address } of [owner, late]) {
      assert.deepEqual(faultsOf(await doctor({ peer: address, devices: ['sim0'] })), ['error port-down']);
    }
  });

  test('it words the state of a port as listDevices does', async () => {
    fabric.portDown('sim2');
    const states = ['active', 'active', 'down', 'active'];
    assert.deepEqual(
      (await doctor()).ports.map(({ state }) => state),
      states,
    );
    assert.deepEqual(
      (await listDevices()).map(({ ports }) => ports[0]!.state),
      states,
    );
  });

  test("a peer's port with no GID is named as the cause", async () => {
    await using owner = await Engine.start({ devices: ['sim1'], gidIndex: 200 });
    assert.deepEqual(faultsOf(await doctor({ peer: owner.address, devices: ['sim0'] })), ['error gid-index-empty']);
  });

  for (const [verb, step] of [
    ['create_qp', 'queue-pair'],
    ['post_send', 'read'],
  ] as const) {
    test(`a refused ${verb} fails the step ${step}`, async () => {
      await using owner = await Engine.start({ devices: ['sim1'] });
      fabric.failCall(verb, { device: 'sim0', times: Infinity });
      const report = await doctor({ peer: owner.address, devices: ['sim0'] });
      assert.deepEqual(matrixOf(report), [`sim0:1 sim1:1 ${step}`]);
      assert.equal(report.findings[0]!.severity, 'error');
    });
  }

  test('a device that does not open is an error only if no other does', async () => {
    fabric.failCall('open_device', { device: 'sim0', errno: 'EACCES', times: Infinity });
    assert.deepEqual(faultsOf(await doctor()), ['warning device-not-accessible']);
    assert.deepEqual(faultsOf(await doctor({ devices: ['sim0'] })), ['error device-not-accessible']);
  });

  test('a low limit on locked memory is found here and at the peer', async (context) => {
    lowerLockedLimit(context, process.pid);
    fabric.limitLockedMemory(MiB / 2);
    await using owner = await Engine.start({ devices: ['sim1'] });
    await owner.allocate(MiB, { name: 'large' });
    const report = await doctor({ peer: owner.address, devices: ['sim0'] });
    assert.deepEqual(faultsOf(report), ['error memlock-limit', 'warning memlock-limit']);
  });

  test('a timeout ends a probe that hangs, and nothing stays open', async () => {
    fabric.blackHole('sim1');
    const owner = await Engine.start({ devices: theirs });
    const visit = doctor({ peer: owner.address, devices: ours, timeoutMs: 500 }).finally(() => owner.close());
    await assert.rejects(visit, { code: 'TIMEOUT' });
    assert.equal(addon.handleCount(), 1, 'only the library stays');
  });
});
