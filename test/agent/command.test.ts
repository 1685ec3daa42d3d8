import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { Cache } from 'farlane/cache';
import { farlane } from '../cli/run-command.js';
import { Program } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';
import { Client, socketFolder } from './client.js';

async function startAgent(words: string[], env?: NodeJS.ProcessEnv): Promise<Program> {
  const agent = new Program([process.execPath, join(projectRoot, 'dist/cli/main.js'), 'agent', ...words], env);
  await agent.until(({ stdout }) => stdout.endsWith('\n') || undefined);
  return agent;
}

test('it serves on a private socket, lends from the start, and leaves nothing when stopped', async () => {
  await using place = await socketFolder();
  await using agent = await startAgent(['--lend', '16MiB', '--json'], {
    XDG_RUNTIME_DIR: place.folder,
    FARLANE_AGENT: '',
  });
  const { socket } = JSON.parse(agent.output.stdout) as { socket: string };
  assert.equal(socket, join(place.folder, `farlane-agent-${process.geteuid!()}.sock`));
  assert.equal((await stat(socket)).mode & 0o777, 0o600);
  using client = new Client(socket);
  await client.begin();
  assert.equal((await client.ask({ op: 'cache.open', name: 'kv' })).lendBytes, 2 ** 24);
  await agent.stop('SIGTERM');
  await agent.succeeded();
  await client.ended();
  assert.equal(existsSync(socket), false);
});

test('it takes the socket of a killed agent, and not that of a live one', async () => {
  await using place = await socketFolder();
  await using first = await startAgent(['--socket', place.path]);
  const refused = await farlane(['agent', '--socket', place.path]);
  assert.equal(refused.status, 1);
  assert.match(refused.stderr, /another process listens on/);
  await first.stop('SIGKILL');
  assert.equal(existsSync(place.path), true);
  await using second = await startAgent([], { FARLANE_AGENT: place.path });
  assert.equal(second.output.stdout, `agent at ${place.path}\n`);
  using client = new Client(place.path);
  assert.equal(typeof (await client.begin()).session, 'string');
});

test('it names what is wrong with a path, and harms no file', async () => {
  await using place = await socketFolder();
  await writeFile(place.path, 'kept');
  for (const [path, cause] of [
    [place.path, /a file that is no socket/],
    [join(place.folder, 'x'.repeat(108)), /at most 107 bytes/],
    [join(place.folder, 'missing/agent.sock'), /there is no folder/],
  ] as const) {
    const { status, stderr } = await farlane(['agent', '--socket', path]);
    assert.notEqual(status, 0);
    assert.match(stderr, cause);
  }
  assert.equal(await readFile(place.path, 'utf8'), 'kept');
});

for (const seconds of [0, 20]) {
  test(`with --hand-over ${seconds} its values ${seconds ? 'outlive it' : 'go with it'}`, async () => {
    await using place = await socketFolder();
    await using head = await Engine.start({ metadata: 'embedded' });
    const joining = ['--metadata', `farlane://${head.address}`, '--lend', '16MiB'];
    await using agent = await startAgent(['--socket', place.path, ...joining, '--hand-over', String(seconds)]);
    await using cache = await Cache.open(head, { lendBytes: 2 ** 24 });
    const keys = Array.from({ length: 64 }, (_, index) => String(index));
    await waitUntil('both serve', async () => {
      return (await cache.stats()).holders.filter(({ state }) => state === 'serving').length === 2;
    });
    await cache.putMany(keys.map((key) => ({ key, value: Buffer.from(key) })));
    await agent.stop('SIGTERM');
    await agent.succeeded();
    assert.equal((await cache.prefixLength(keys)) === keys.length, seconds > 0);
  });
}
