import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';

test('engines on one host choose shm', async () => {
  await using owner = await Engine.start();
  await using engine = await Engine.start();
  const peer = await engine.connect(owner.address);
  assert.equal(peer.transport, 'shm');
  assert.equal(await assertReaches(peer, owner), 'shm');
});

test('either side can rule a transport out', async () => {
  await using any = await Engine.start();
  await using first = await Engine.start({ transports: ['tcp'] });
  await using second = await Engine.start({ transports: ['tcp'] });
  assert.deepEqual(first.transports, ['tcp']);
  assert.equal(await assertReaches(await any.connect(first.address), first), 'tcp');
  assert.equal(await assertReaches(await second.connect(any.address), any), 'tcp');
});

test('registered memory on one host goes over tcp, and cannot be reached by shm alone', async () => {
  await using owner = await Engine.start({ transports: ['shm', 'tcp'] });
  await owner.register(new Uint8Array(new SharedArrayBuffer(3)).fill(7), { name: 'registered' });

  await using engine = await Engine.start();
  const peer = await engine.connect(owner.address);
  const remote = await peer.region('registered');
  const bytes = Buffer.alloc(3);
  await remote.read(bytes);
  assert.deepEqual([peer.transport, remote.transport, [...bytes]], ['shm', 'tcp', [7, 7, 7]]);

  await using shmOnly = await Engine.start({ transports: ['shm'] });
  const limitedPeer = await shmOnly.connect(owner.address);
  await assert.rejects(limitedPeer.region('registered'), withCode('UNSUPPORTED'));
});

test('engines with no transport in common cannot connect', async () => {
  await using owner = await Engine.start({ transports: ['shm'] });
  await using engine = await Engine.start({ transports: ['tcp'] });
  await assert.rejects(engine.connect(owner.address), withCode('UNSUPPORTED'));
  assert.deepEqual(engine.stats().peers, []);
});
