import assert from 'node:assert/strict';
import { test } from 'node:test';
import { farlane } from './run-command.js';

test('the tour checks the engine and the cache on each transport, and says why one is absent', async () => {
  const env = { FARLANE_VERBS_LIBRARY: '/nonexistent/libibverbs.so.1' };
  const { status, stdout, stderr } = await farlane('', { script: 'dist/cli/tour.js', env });
  assert.deepEqual({ status, stderr }, { status: 0, stderr: '' });
  assert.match(stdout, /^shm .* all match\nrdma +absent: .+\ntcp .* all match$/m);
  assert.match(stdout, /^transport +put +get +hits +bytes\nshm .* all match\ntcp .* all match$/m);
});
