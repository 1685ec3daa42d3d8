import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine, FarlaneError } from 'farlane';
import { hostHasRdma } from '#src/rdma/library.js';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';
import { watchFallbacks } from '../support/fallbacks.js';

// Keeps the engine from the cards of a host that has some.
process.env.FARLANE_VERBS_LIBRARY = '/nonexistent/libibverbs.so.1';

test('without RDMA an engine uses the other transports, and warns only if the host has cards', async (context) => {
  const fallbacks = watchFallbacks(context);
  await using owner = await Engine.start();
  await using engine = await Engine.start({ transports: ['rdma', 'tcp'] });
  assert.deepEqual([owner.transports, engine.transports], [['shm', 'tcp'], ['tcp']]);
  assert.equal(await assertReaches(await engine.connect(owner.address), owner), 'tcp');
  assert.equal((await fallbacks()).length, hostHasRdma() ? 1 : 0);
});

test('without RDMA, allowing only rdma is an error with a hint', () =>
  assert.rejects(Engine.start({ transports: ['rdma'] }), (error) => {
    assert.ok(error instanceof FarlaneError && error.hint, 'there is no hint');
    return withCode('UNSUPPORTED')(error);
  }));
