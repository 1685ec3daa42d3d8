import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';
import { HostProcess } from '../support/host-process.js';
import { Inbox } from '../support/inbox.js';
import { assertMemory, Rig } from '../support/rig.js';

for (const transport of ['shm', 'tcp'] as const) {
  const options = { transports: [transport] };

  test(`${transport}: connect gives the same peer, however and whenever it is called`, async () => {
    await using owner = await Engine.start(options);
    await using engine = await Engine.start(options);
    const byName = owner.address.replace('127.0.0.1', 'localhost');
    const peers = await Promise.all([owner.address, owner.address, byName].map((address) => engine.connect(address)));
    peers.push(await engine.connect(owner.address), await engine.connect(byName));

    assert.equal(new Set(peers).size, 1);
    await assertReaches(peers[0]!, owner);
    assert.deepEqual([engine.stats().peers.length, owner.stats().peers.length], [1, 1]);
  });

  test(`${transport}: engines that connect to each other at once get one peer each`, async () => {
    // The ids are random, and decide which connection is kept.
    for (let round = 0; round < 10; round++) {
      await using left = await Engine.start(options);
      await using right = await Engine.start(options);
      const [toRight, toLeft] = await Promise.all([left.connect(right.address), right.connect(left.address)]);
      await assertReaches(toRight, right);
      await assertReaches(toLeft, left);

      const inbox = new Inbox(right);
      await toRight.notify('hello');
      assert.equal((await inbox.take(1))[0]!.from, toLeft);
      assert.equal(await left.connect(right.address), toRight);
      assert.deepEqual([left.stats().peers.length, right.stats().peers.length], [1, 1]);
    }
  });

  test(`${transport}: an engine can connect to itself`, async () => {
    await using engine = await Engine.start(options);
    const peer = await engine.connect(engine.address);
    assert.equal(peer.id, engine.id);
    assert.equal(await engine.connect(engine.address), peer);
    await assertReaches(peer, engine);

    const inbox = new Inbox(engine);
    await peer.notify('note to self');
    const [arrival] = await inbox.take(1);
    assert.deepEqual([arrival!.from.id, arrival!.message.toString()], [engine.id, 'note to self']);
  });

  test(`${transport}: a dead peer is unreachable, and its successor is another peer`, async () => {
    await using host = new HostProcess();
    await using rig = await Rig.start({ host, transport, initiator: options, owner: options });
    const source = await rig.source(4096);
    const { remote } = await rig.target(4096);
    await host.kill();

    await assert.rejects(remote.read(source.local), withCode('PEER_UNREACHABLE'));
    withCode('PEER_UNREACHABLE')(await rig.peer.closed);
    await assertMemory(source);

    await using successor = await Engine.start({ ...options, listen: rig.owner.address });
    const peer = await rig.engine.connect(successor.address);
    assert.notEqual(peer.id, rig.peer.id);
    await assertReaches(peer, successor);
  });
}

test('a peer that writes while we close still sees an orderly close', async () => {
  await using owner = await Engine.start({ transports: ['tcp'] });
  await using engine = await Engine.start({ transports: ['tcp'] });
  const peer = await engine.connect(owner.address);
  const back = await owner.connect(engine.address);
  await Promise.race([peer.close(), setImmediate()]);
  // The first write to a closed socket draws a reset, and the second fails.
  for (const message of ['one', 'two', 'three']) await back.notify(message).catch(() => {});
  assert.equal(await back.closed, undefined);
});

test('a close from within a close hook joins that close, and other engines go on', async () => {
  await using owner = await Engine.start({ transports: ['tcp'] });
  await using caller = await Engine.start({ transports: ['tcp'] });
  (await owner.allocate(5, { name: 'cache' })).view().write('hello');
  const engine = await Engine.start();
  const closes: Promise<void>[] = [];
  let hookCount = 0;
  engine.beforeClose(() => void (++hookCount < 5 && closes.push(engine.close())));
  await engine.close();
  await Promise.all(closes);
  assert.equal(hookCount, 1);
  const bytes = Buffer.alloc(5);
  await (await (await caller.connect(owner.address)).region('cache')).read(bytes);
  assert.equal(String(bytes), 'hello');
});
