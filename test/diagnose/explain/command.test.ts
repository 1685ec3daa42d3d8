import assert from 'node:assert/strict';
import { spawnSync, type SpawnSyncReturns } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { explain } from '#src/diagnose/explain/index.js';
import { projectRoot } from '../../support/requirements.js';

function node(words: string[], input = ''): SpawnSyncReturns<string> {
  return spawnSync(process.execPath, words, { cwd: projectRoot, input, encoding: 'utf8' });
}

const COMMAND = ['dist/cli/main.js', 'explain'];
const LOG = 'ibv_reg_mr failed: Bad address \x1b]0;title\x07\n';

test('--json prints what the function returns', async () => {
  const { status, stdout } = node([...COMMAND, '--json'], LOG);
  assert.equal(status, 0);
  assert.deepEqual(JSON.parse(stdout), await explain(LOG));
});

test('control characters from a log are printed as escapes', () => {
  const { stdout } = node(COMMAND, LOG.repeat(2));
  assert.match(stdout, /^1\. gpudirect-not-enabled: .*\n {3}Line 1 \(2 times\): registering memory failed with EFAULT/);
  assert.ok(stdout.includes('Bad address \\u001b]0;title\\u0007'));
});

test('a file with no error gets no cause', () => {
  assert.match(node([...COMMAND, 'tsconfig.json']).stdout, /^No RDMA error found in \d+ lines\.\n$/);
});

test('a missing file and a folder are named', () => {
  const missing = node([...COMMAND, 'absent.log']);
  assert.deepEqual(
    [missing.status, missing.stderr],
    [2, 'error: cannot read absent.log: there is no such file or folder (INVALID_ARGUMENT)\n'],
  );
  assert.match(node([...COMMAND, 'docs']).stderr, /cannot read docs: it is a folder/);
});

test('the troubleshooting page is what scripts/write-troubleshooting.js writes', () => {
  const page = readFileSync(join(projectRoot, 'docs/troubleshooting.md'), 'utf8');
  assert.equal(page, node(['scripts/write-troubleshooting.js', '--print']).stdout);
});
