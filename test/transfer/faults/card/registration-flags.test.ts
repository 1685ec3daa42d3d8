import assert from 'node:assert/strict';
import { Engine } from 'farlane';
import { Adapter } from 'farlane/verbs';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { freshBytes } from '../../../support/rig.js';
import { describeCard, oneLink } from './card.js';
import { Pair } from './pair.js';

const devices = [{}, {}, { profile: 'mana' }, { profile: 'mana' }, { profile: 'efa' }] as const;

describeCard('how memory is registered', { devices: [...devices] }, ({ fabric, test }) => {
  const relaxed = (): number => fabric.counters().relaxedRegistrations;

  test("an engine's regions have relaxed ordering, and its scratch pages have not", async () => {
    await using pair = await Pair.start(oneLink);
    assert.deepEqual([fabric.counters().memoryRegions, relaxed()], [2, 0]);
    await (await pair.flow(64 * KiB)).write();
    assert.equal(relaxed(), 2);
  });

  test('relaxedOrdering: false turns it off', async () => {
    const [initiator, owner] = [oneLink.initiator, oneLink.owner].map((side) => ({ ...side, relaxedOrdering: false }));
    await using pair = await Pair.start({ initiator: initiator!, owner: owner! });
    await (await pair.flow(64 * KiB)).write();
    assert.equal(relaxed(), 0);
  });

  test('a driver that refuses the flag is asked without it', async () => {
    await using pair = await Pair.start(oneLink);
    fabric.failCall('reg_mr', { errno: 'EINVAL' });
    await pair.owner.allocate(4 * KiB, { name: 'strict' });
    assert.deepEqual([fabric.counters().memoryRegions, relaxed()], [3, 0]);
  });

  test('farlane/verbs is strict, and its small writes from a published region work on MANA', async () => {
    await using near = await Adapter.open({ device: 'sim2' });
    await using far = await Adapter.open({ device: 'sim3' });
    await using listener = await far.listen();
    await using connection = await near.connect(listener.address);
    const source = await near.allocate(16, { access: 'read-only' });
    const target = await far.allocate(16, { access: 'read-write' });
    source.view().set(freshBytes(16));
    await connection.write(source, target.remote!);
    assertBytes(target.view(), source.view());
    assert.equal(relaxed(), 0);
  });

  test('nothing is pinned for EFA, and an engine that has only EFA says why it has no RDMA', async () => {
    await using pair = await Pair.start({ ...oneLink, owner: { transports: ['rdma'], devices: ['sim1', 'sim4'] } });
    await (await pair.flow(64 * KiB)).write();
    assert.equal(fabric.counters().cards.sim4!.calls.reg_mr, 0);
    await assert.rejects(Engine.start({ transports: ['rdma'], devices: ['sim4'] }), {
      code: 'UNSUPPORTED',
      message: /sim4:1 is on a card without reliable connections, such as EFA/,
    });
  });
});
