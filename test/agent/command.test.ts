import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { test } from 'node:test';
import { farlane } from '../cli/run-command.js';
import { Program } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';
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
