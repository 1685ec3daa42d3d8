import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { entryPoints } from '../support/entry-points.js';
import { runProgram } from '../support/programs.js';
import { projectRoot } from '../support/requirements.js';

test('interface.txt lists the exported types and the flags as they are', async () => {
  const { stdout } = await runProgram([process.execPath, join(projectRoot, 'scripts/write-interface.js'), '--print']);
  const hint = 'The public interface has changed. If that is meant, run `npm run interface` and commit interface.txt.';
  try {
    assert.equal(stdout, readFileSync(join(projectRoot, 'interface.txt'), 'utf8'));
  } catch (error) {
    assert.fail(`${hint}\n${(error as Error).message}`);
  }
});

test('every entry point has the one error class', async () => {
  const modules = await Promise.all(entryPoints.map((name) => import(name) as Promise<{ FarlaneError?: unknown }>));
  assert.equal(typeof modules[0]!.FarlaneError, 'function');
  assert.equal(new Set(modules.map((module) => module.FarlaneError)).size, 1);
});
