import assert from 'node:assert/strict';
import { test } from 'node:test';
import { farlane, RunningCommand } from './run-command.js';

for (const signal of ['SIGINT', 'SIGTERM'] as const) {
  test(`serve listens on loopback, says how to let others in, and stops on ${signal}`, async () => {
    await using server = new RunningCommand('serve --size 1MiB');
    await server.address();
    const { status, stdout, stderr } = await server.stop(signal);
    assert.equal(status, 0);
    assert.match(stdout, /^listening on 127\.0\.0\.1:\d+\n$/);
    assert.match(stderr, /--listen :7000/);
  });
}

test('serve --json prints only JSON on standard output', async () => {
  await using server = new RunningCommand('serve --size 1MiB --transport tcp --json');
  const address = await server.address();
  const { stdout } = await server.stop('SIGTERM');
  assert.deepEqual(JSON.parse(stdout), { address, transports: ['tcp'], sizeBytes: 2 ** 20 });
});

test('serve --advertise prints that address, and says that it still listens on loopback only', async () => {
  await using server = new RunningCommand('serve --size 1MiB --advertise node-a:7000');
  assert.equal(await server.address(), 'node-a:7000');
  assert.match((await server.stop('SIGTERM')).stderr, /Only this host can connect/);
});

test('serve fails when its port is taken', async () => {
  await using server = new RunningCommand('serve --size 1MiB');
  const address = await server.address();
  const { status, stdout, stderr } = await farlane(`serve --size 1MiB --listen ${address}`);
  assert.deepEqual({ status, stdout }, { status: 1, stdout: '' });
  assert.ok(stderr.includes(address), stderr);
});

test('FARLANE_SECRET lets in only those who have it', async () => {
  const env = { FARLANE_SECRET: 'a secret for this test' };
  await using server = new RunningCommand('serve --size 8MiB', { env });
  const bench = `bench ${await server.address()} --seconds 0.05`;
  assert.equal((await farlane(bench, { env })).status, 0);
  const refused = await farlane(bench);
  assert.equal(refused.status, 1);
  assert.match(refused.stderr, /secret/);
});

test('serve listens beyond loopback only with a secret or with --no-secret', async () => {
  const refused = await farlane('serve --size 1MiB --listen :0');
  assert.equal(refused.status, 2);
  assert.match(refused.stderr, /FARLANE_SECRET.*--no-secret/);
  const both = await farlane('serve --size 1MiB --no-secret', { env: { FARLANE_SECRET: 'set' } });
  assert.match(both.stderr, /--no-secret was given, but FARLANE_SECRET is set/);
  await using server = new RunningCommand('serve --size 1MiB --listen :0 --no-secret');
  await server.address();
  assert.equal((await server.stop('SIGTERM')).status, 0);
});

test('FARLANE_TRANSPORT is the default of --transport', async () => {
  const transportsOf = async (flags: string) => {
    await using server = new RunningCommand(`serve --size 4k --json ${flags}`, { env: { FARLANE_TRANSPORT: 'tcp' } });
    await server.address();
    return (JSON.parse((await server.stop('SIGTERM')).stdout) as { transports: string[] }).transports;
  };
  assert.deepEqual(await Promise.all(['', '--transport shm'].map(transportsOf)), [['tcp'], ['shm']]);
  const { status, stderr } = await farlane('serve --size 4k', { env: { FARLANE_TRANSPORT: 'pigeon' } });
  assert.equal(status, 2);
  assert.match(stderr, /FARLANE_TRANSPORT is "pigeon"/);
});
