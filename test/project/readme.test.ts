import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { RunningCommand } from '../cli/run-command.js';
import { readmeProgram } from '../support/manual.js';
import { needs, projectRoot, python } from '../support/requirements.js';

function runFromReadme(name: string, address: string) {
  const [command, ...flags] = name.endsWith('.py') ? [python, '-c'] : [process.execPath, '--input-type=module', '-e'];
  const env = { ...process.env, PYTHONPATH: 'python' };
  return promisify(execFile)(command, [...flags, readmeProgram(name, address)], { cwd: projectRoot, env });
}

test('Python gets what Node has put, as the README shows', needs('python3'), async () => {
  await using server = new RunningCommand('cache serve --lend 1MiB --listen 127.0.0.1:0');
  const address = await server.address();
  await runFromReadme('put.mjs', address);
  assert.equal((await runFromReadme('get.py', address)).stdout, "b'hello'\n");
});

test("the README's two programs talk to each other and exit", async () => {
  const owner = runFromReadme('owner.mjs', '127.0.0.1:0');
  const [greeting] = (await once(owner.child.stdout!, 'data')) as [string];
  const visitor = await runFromReadme('visitor.mjs', /waiting on (\S+)/.exec(greeting)![1]!);
  assert.equal(visitor.stdout, 'read hello over shm\n');
  assert.match((await owner).stdout, /\nwritten: world\n$/);
});
