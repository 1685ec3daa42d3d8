import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Cache } from 'farlane/cache';
import { STALL_LIMIT_MS } from '#src/core/index.js';
import { MiB } from '../support/bytes.js';
import { startEngine } from './set-up.js';

test('opening a holder fails, and leaves nothing, if the metadata service goes before it is listed', async (context) => {
  const head = await startEngine(context, { metadata: 'embedded' });
  const engine = await startEngine(context, { metadata: `farlane://${head.address}` });
  const addLabels = engine.addLabels.bind(engine);
  context.mock.method(engine, 'addLabels', async (...args: Parameters<typeof addLabels>) => {
    await head.close({ timeoutMs: 0 });
    // Without a watch for lapses it reads nothing first, as if the service had gone just after those reads.
    return addLabels(args[0], { signal: args[1]?.signal });
  });
  const { setTimeout } = globalThis;
  context.mock.method(globalThis, 'setTimeout', (callback: () => void, delayMs: number) =>
    setTimeout(callback, delayMs === STALL_LIMIT_MS ? 3000 : delayMs),
  );
  const opening = Cache.open(engine, { lendBytes: MiB, timeoutMs: 15_000 });
  await assert.rejects(opening, { code: 'TIMEOUT', message: /the metadata service to list this holder/ });
  assert.equal(engine.stats().regions, 0);
});
