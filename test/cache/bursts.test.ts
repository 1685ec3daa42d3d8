import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Cache } from 'farlane/cache';
import { PUTS_PER_HOLDER } from '#src/cache/limits.js';
import { MiB } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import { numbered, startCluster, waitForHolders } from './set-up.js';

test('a burst of puts waits at the writer, so that the holder goes on answering', async (context) => {
  const open = await startCluster(context);
  const [{ engine }, { cache }] = await Promise.all([open(), open()]);
  const handle = engine.handle.bind(engine);
  let arrivedCount = 0;
  let release = (): void => {};
  const gate = new Promise<void>((resolve) => (release = resolve));
  engine.handle = (name, handler, options) => {
    if (!name.endsWith('/put')) return handle(name, handler, options);
    return handle(name, (...args) => (arrivedCount++, gate.then(() => handler(...args))), options);
  };
  await Cache.open(engine, { lendBytes: MiB });
  await waitForHolders(cache, 1);

  const keys = numbered(2 * PUTS_PER_HOLDER);
  const puts = Promise.all(keys.map((key) => cache.put(key, Buffer.from(key))));
  await waitUntil('puts have arrived', () => arrivedCount >= PUTS_PER_HOLDER);
  assert.deepEqual(await cache.has(['other']), [false]);
  await assert.rejects(cache.put('late', Buffer.from('late'), { timeoutMs: 20 }), { code: 'TIMEOUT' });
  assert.equal(arrivedCount, PUTS_PER_HOLDER);

  await open({ lendBytes: MiB });
  release();
  assert.ok((await puts).every(Boolean));
  assert.deepEqual((await Promise.all(keys.map((key) => cache.get(key)))).map(String), keys);
});
