import assert from 'node:assert/strict';
import { test } from 'node:test';
import { clear, Pattern } from '#src/cli/load/pattern.js';
import { GiB } from '../support/bytes.js';
import { startCluster } from './set-up.js';

test('a value of 1 GiB takes the place of smaller ones, and comes back', async (context) => {
  const open = await startCluster(context);
  await open({ lendBytes: GiB });
  const { engine, cache } = await open();
  const region = await engine.allocate(GiB);
  const pattern = new Pattern('large');
  pattern.fill(region, GiB);
  await cache.put('small', Buffer.alloc(1));
  assert.equal(await cache.put('large', region), true);
  clear(region, GiB);
  assert.deepEqual(
    await cache.getMany([
      { key: 'large', into: region },
      { key: 'small', into: [] },
    ]),
    [GiB, undefined],
  );
  assert.equal(pattern.firstDifference(region, 0, GiB), undefined);
  await assert.rejects(cache.put('over', [region, region, Buffer.alloc(1)]), {
    code: 'LIMIT_EXCEEDED',
    message: /the limit is 2147483648/,
  });
});
