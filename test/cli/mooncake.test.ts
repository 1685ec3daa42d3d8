import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { Snapshot } from '#src/cli/load/pattern.js';
import { Workload } from '#src/cli/load/workload.js';
import { startMetadataServer } from '../support/metadata-servers.js';
import { farlane, RunningCommand } from './run-command.js';

const SHORT = '--block 4k --batch 16 --seconds 0.05';

test('serve --mooncake lists a writable region first, names its segment, and still serves bench', async () => {
  await using server = new RunningCommand('serve --mooncake --size 1MiB');
  const address = await server.address();
  await using engine = await Engine.start();
  const names = (await (await engine.connect(address)).regions()).map((region) => region.name);
  assert.deepEqual([names[0], names.at(-1)], ['bench-write', 'bench-read']);
  assert.equal((await farlane(`bench ${address} --mooncake ${SHORT}`)).status, 0);
  const { stderr } = await server.stop('SIGTERM');
  assert.ok(stderr.includes(`the segment is ${address}`), stderr);
  assert.doesNotMatch(stderr, /FARLANE_SECRET/);
});

test('bench finds serve by its name, in the service of --metadata or FARLANE_METADATA', async () => {
  await using service = await startMetadataServer('http');
  await using server = new RunningCommand(`serve --size 1MiB --name node-a --metadata ${service.url}`);
  await server.address();
  const { status, stdout } = await farlane(`bench node-a ${SHORT}`, { env: { FARLANE_METADATA: service.url } });
  assert.equal(status, 0);
  assert.match(stdout, /^path +read from node-a over /);
});

test('--mooncake is a wrong call with a secret, or without a peer to measure', async () => {
  const withSecret = await farlane('serve --mooncake --size 1MiB', {
    env: { FARLANE_SECRET: 'a secret for this test' },
  });
  assert.equal(withSecret.status, 2);
  assert.match(withSecret.stderr, /secret/);
  const alone = await farlane('bench --mooncake');
  assert.equal(alone.status, 2);
  assert.match(alone.stderr, /--mooncake needs a peer/);
});

test('reads of a buffer of zeros pass their check only if they were made', async () => {
  const shape = { op: 'read', blockBytes: 4096, batch: 4, scatter: false, sizeBytes: 4 * 4096 } as const;
  await using owner = await Engine.start();
  await using engine = await Engine.start();
  await owner.allocate(shape.sizeBytes, { name: 'zeros' });
  const remote = await (await engine.connect(owner.address)).region('zeros');
  const local = await engine.allocate(shape.sizeBytes);
  const workload = new Workload(local, remote, shape, new Snapshot(await engine.allocate(shape.sizeBytes)));
  workload.reset();
  const unread = Buffer.from(local.view(4096, 4096));
  await workload.call(0);
  assert.equal(await workload.check(), shape.sizeBytes);
  local.view().set(unread, 4096);
  await assert.rejects(workload.check(), { code: 'BYTES_DIFFER' });
});
