import assert from 'node:assert/strict';
import { test } from 'node:test';
import type { DoctorReport } from 'farlane/diagnose';
import { hostHasRdma } from '#src/rdma/library.js';
import { farlane, RunningCommand } from '../../cli/run-command.js';
import { SimulatedFabric } from '../../support/simulated-fabric.js';
import { needsSimulation } from '../../support/simulation.js';
import { filesOf, problemsOf, rocePort, writeTree } from './trees.js';

test('a copy is judged without the addon or the environment of this host', async (context) => {
  const env = { FARLANE_ADDON: '/nonexistent.node', NCCL_IB_GID_INDEX: '9' };
  const { status, stdout } = await farlane(`doctor --sysfs ${writeTree(context, filesOf([rocePort('mlx5_0')]))}`, {
    env,
  });
  assert.match(stdout, /\* GID 3 +v2 +192\.0\.2\.6 +net-mlx5_0 +RoCE v2 with[^]*0 errors, 0 warnings/);
  assert.equal(status, 0);
});

test('an error makes the status 1, and a wrong call 2', async (context) => {
  const sysfs = writeTree(context, filesOf([rocePort('mlx5_0', { state: 'DOWN' })]));
  const { status, stdout } = await farlane(`doctor --json --sysfs ${sysfs}`);
  const report = JSON.parse(stdout) as DoctorReport;
  assert.deepEqual([status, report.selected, report.paths, problemsOf(report)], [1, [], [], ['error port-down']]);
  assert.equal((await farlane(`doctor --sysfs ${sysfs}/absent`)).status, 2);
  assert.equal((await farlane(`doctor 127.0.0.1:7000 --sysfs ${sysfs}`)).status, 2);
});

test('without RDMA it says what reaches a peer, or why not', { skip: hostHasRdma() && 'has RDMA' }, async () => {
  const env = { FARLANE_SECRET: 'sesame' };
  await using server = new RunningCommand('serve --size 4k', { env });
  const words = `doctor ${await server.address()}`;
  const { status, stdout, stderr } = await farlane(words, { env });
  assert.match(stdout, /Soft-RoCE[^]*is reached over shm, tcp\.\n0 errors, 0 warnings/);
  assert.deepEqual([status, stderr], [0, '']);

  const refused = await farlane(words);
  assert.match(refused.stdout, /^error: .*\n {2}fix: Set FARLANE_SECRET/);
  assert.equal(refused.status, 1);

  await server.stop('SIGTERM');
  assert.match((await farlane(words, { env })).stdout, /^error: .*\[peer-gone\]/);
});

test('with a peer it prints a matrix, and checks the environment', needsSimulation, async () => {
  using fabric = SimulatedFabric.create();
  const env = { ...fabric.env, MC_GID_INDEX: '9' };
  await using server = new RunningCommand('serve --size 4k --device sim1,sim3', { env });
  const { status, stdout } = await farlane(`doctor ${await server.address()} --device sim0,sim2`, { env });
  assert.match(stdout, /sim1:1 +sim3:1\nsim0:1 +ok, \S+ .B\/s +fails at \S+\nsim2:1 +fails at \S+ +ok, /);
  assert.match(stdout, /warning: MC_GID_INDEX=9 names an empty slot/);
  assert.equal(status, 0);
});
