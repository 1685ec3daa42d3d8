import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { projectRoot } from '../support/requirements.js';

const outputs: Record<string, RegExp> = {
  'kv-cache.js':
    /^(?=[^]*"Never mind": cancelled)(?=[^]*"In their place": 8 layers of 3 pages arrived over shm)(.*\n){4}$/,
  'shared-prefixes.js': /^worker 1: 0 blocks .* 6 were computed\nworker 2: 4 .* 2 were .*\nworker 3: 6 .* 2 were .*\n$/,
  'weights.js': /^step 1: 3 workers .* 32 MiB\nstep 2: .* 2 MiB\nstep 3: .* 2 MiB\n$/,
  'sharded-weights.js':
    /^step 1: .* moved (2050,? ){4}KiB.*\n(step [23]: .* moved (1024,? ){4}KiB, and kept (1026,? ){4}KiB\n){2}$/,
  'rpc-attachments/main.js': /^small: 1 MiB came back intact.*\nlarge: 32 MiB came back intact.*\n$/,
  'rpc-cores/main.js': /^64 calls to one port were served by [234] processes\n$/,
  'sparql-cluster.js': /^(http:\S+ answers: Person 4, Person 5, Person 6, Person 7\n){3}$/,
};

for (const [file, output] of Object.entries(outputs)) {
  // Its children share its pipes, so this also waits until they have all ended.
  test(`the example ${file} runs, checks itself and ends`, async () => {
    const options = { cwd: projectRoot, timeout: 120_000 };
    const { stdout } = await promisify(execFile)(process.execPath, [join('examples', file)], options);
    assert.match(stdout, output);
  });
}

test('the README of the examples has a row for each', () => {
  const folder = join(projectRoot, 'examples');
  const readme = readFileSync(join(folder, 'README.md'), 'utf8');
  for (const name of readdirSync(folder)) assert.ok(name === 'README.md' || readme.includes(`](${name}`), name);
});
