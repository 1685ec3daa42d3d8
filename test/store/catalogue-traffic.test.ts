import assert from 'node:assert/strict';
import { test } from 'node:test';
import { needsService, startMetadataServer } from '../support/metadata-servers.js';
import { Crowd } from './catalogue-traffic.js';

test('a late node costs the catalogue no more than an early one', needsService('redis'), async () => {
  await using redis = await startMetadataServer('redis');
  // No lease is renewed meanwhile, so the counts do not depend on time.
  await using crowd = new Crowd(redis, 600_000);
  await crowd.grow(40);
  const early = await crowd.grow(10);
  await crowd.grow(100);
  const late = await crowd.grow(10);
  assert.equal(await crowd.listedCount(), 8);
  assert.ok(early.commands > 8, `${early.commands} commands cannot have read the eight places`);
  assert.equal(late.commands, early.commands);
  assert.ok(late.bytes <= 1.01 * early.bytes, `${late.bytes} bytes, after ${early.bytes}`);
});
