import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';
import { assertReaches } from '../support/exchange.js';
import { watchFallbacks } from '../support/fallbacks.js';
import { installFabric, needsSimulation } from '../support/simulation.js';

describe('on a host with RDMA cards', needsSimulation, () => {
  installFabric();

  test('shm comes before rdma, and rdma before tcp, with no warning', async (context) => {
    const fallbacks = watchFallbacks(context);
    await using owner = await Engine.start({ devices: ['sim1'] });
    await owner.register(new Uint8Array(new SharedArrayBuffer(8)), { name: 'registered' });

    await using near = await Engine.start({ devices: ['sim0'] });
    assert.deepEqual(near.transports, ['shm', 'rdma', 'tcp']);
    const peer = await near.connect(owner.address);
    assert.equal(await assertReaches(peer, owner), 'shm');
    assert.equal((await peer.region('registered')).transport, 'rdma');

    await using far = await Engine.start({ devices: ['sim0'], transports: ['tcp', 'rdma'] });
    assert.equal(await assertReaches(await far.connect(owner.address), owner), 'rdma');
    await using plain = await Engine.start({ transports: ['tcp'] });
    assert.equal(await assertReaches(await plain.connect(owner.address), owner), 'tcp');
    assert.deepEqual(await fallbacks(), []);
  });

  test('cards that cannot reach each other fall back to tcp, with one warning', async (context) => {
    const fallbacks = watchFallbacks(context);
    await using engine = await Engine.start({ devices: ['sim0'], transports: ['rdma', 'tcp'] });
    for (let round = 0; round < 2; round++) {
      await using owner = await Engine.start({ devices: ['sim3'], transports: ['rdma', 'tcp'] });
      const peer = await engine.connect(owner.address);
      assert.equal(peer.transport, 'tcp');
      assert.equal(await assertReaches(peer, owner), 'tcp');
    }
    const warnings = await fallbacks();
    assert.equal(warnings.length, 1);
    assert.match(warnings[0]!.message, /sim0/);
  });

  test('with only rdma allowed, that is an error which names the card', async () => {
    await using owner = await Engine.start({ devices: ['sim3'] });
    await using engine = await Engine.start({ devices: ['sim0'], transports: ['rdma'] });
    await assert.rejects(engine.connect(owner.address), { code: 'PEER_UNREACHABLE', message: /sim0/ });
  });

  test('with only rdma allowed, a peer without it is an error', async () => {
    await using owner = await Engine.start({ transports: ['shm', 'tcp'] });
    await using engine = await Engine.start({ transports: ['rdma'] });
    await assert.rejects(engine.connect(owner.address), withCode('UNSUPPORTED'));
  });

  test('a device that does not exist is named in the error', () =>
    assert.rejects(Engine.start({ transports: ['rdma'], devices: ['sim9'] }), {
      name: 'FarlaneError',
      message: /sim9/,
    }));
});
