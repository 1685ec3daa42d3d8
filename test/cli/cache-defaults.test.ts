// The default port is a fixed one, so these run in a network of their own.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { describeInOwnNetwork } from '../support/own-network.js';
import { farlane, RunningCommand } from './run-command.js';

await describeInOwnNetwork('farlane cache with no options', { file: import.meta.url, requirements: ['root'] }, () => {
  test('serve gives a cache that stats, members, bench and clear find', async () => {
    await using server = new RunningCommand('cache serve');
    assert.equal(await server.address(), '127.0.0.1:7400');
    assert.match((await farlane('cache stats')).stdout, /127\.0\.0\.1:7400 +serving +1 GiB +0 B +0%/);
    assert.match((await farlane('members', { env: { FARLANE_METADATA: '' } })).stdout, /^- +127\.0\.0\.1:7400 /m);
    assert.match((await farlane('cache bench --seconds 0.05')).stdout, /^check +ok/m);
    assert.equal((await farlane('cache clear')).stdout, 'removed 0 values from 1 holder\n');
    const second = await farlane('cache serve --lend 1MiB');
    assert.equal(second.status, 1);
    assert.match(second.stderr, /7400[^]*--metadata farlane:\/\/127\.0\.0\.1:7400/);
    const { status, stdout } = await server.stop('SIGINT');
    assert.equal(status, 0);
    assert.match(stdout, /^metadata farlane:\/\/127\.0\.0\.1:7400\n/);
  });

  test('the others say how to start a cache if there is none', async () => {
    for (const { status, stdout, stderr } of await Promise.all(
      ['cache stats', 'cache clear', 'cache bench', 'members'].map((words) => farlane(words)),
    )) {
      assert.deepEqual({ status, stdout }, { status: 1, stdout: '' });
      assert.match(stderr, /127\.0\.0\.1:7400[^]*hint: Start a cache with "farlane cache serve"/);
    }
  });
});
