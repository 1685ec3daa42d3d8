// Where the providers of real cards depart from the manual of libibverbs.
import assert from 'node:assert/strict';
import { Adapter } from 'farlane/verbs';
import { RdmaContext } from '#src/rdma/context.js';
import { describeCard } from '../transfer/faults/card/card.js';
import { Pair } from '../transfer/faults/card/pair.js';
import type { DeviceOptions } from '../support/simulated-fabric.js';

const habits: DeviceOptions[] = [
  { maxInlineBytes: 96, leavesErrnoUnset: true },
  { maxInlineBytes: 48, leavesErrnoUnset: true },
  { readsFirstSegment: 'erdma' },
  { readsFirstSegment: 'irdma' },
];
const devices = habits.flatMap((habit) => [habit, habit]);

async function connect(near: Adapter, far: Adapter) {
  const listener = await far.listen();
  return { sender: await near.connect(listener.address), receiver: (await listener.accept())! };
}

describeCard("the habits of cards' drivers", { devices }, ({ fabric, test }) => {
  test('a card that refuses an inline size without an errno is asked for less', async () => {
    await using near = await Adapter.open({ device: 'sim0' });
    await using far = await Adapter.open({ device: 'sim1' });
    const { sender, receiver } = await connect(near, far);
    assert.equal(sender.attributes().maxInlineBytes, 96);
    await sender.send('x'.repeat(96));
    assert.equal((await receiver.receive())?.data.toString(), 'x'.repeat(96));
  });

  test('an engine asks it for less too', async () => {
    const on = (device: string) => ({ transports: ['rdma' as const], devices: [device] });
    await using pair = await Pair.start({ initiator: on('sim2'), owner: on('sim3') });
    await (await pair.flow(30)).write();
  });

  test('a refusal without an errno is not blamed on an earlier one', async () => {
    const rdma = await RdmaContext.open({ devices: ['sim0'] });
    const port = rdma.offers()[0]!;
    fabric.failCall('create_qp', { errno: 'ENOMEM' });
    const creating = rdma.createQueuePair({ ...port, gid: port.gids[0]! }, { sendDepth: 1, segments: 999, access: 0 });
    const message = /the driver refused ibv_create_qp, and gave no reason/;
    await assert.rejects(creating, { message }).finally(() => rdma.close());
  });

  for (const [name, from, to] of [
    ['erdma', 'sim4', 'sim5'],
    ['irdma', 'sim6', 'sim7'],
  ] as const) {
    test(`${name} finds an empty first segment in an empty request, alone or in a batch`, async () => {
      await using near = await Adapter.open({ device: from });
      await using far = await Adapter.open({ device: to });
      const { sender } = await connect(near, far);
      const [local, region] = [await near.allocate(4096), await far.allocate(4096, { access: 'read-write' })];
      const [empty, remote] = [local.span(0, 0), region.remote!];
      region.view().fill(7);
      await sender.read(empty, remote);
      await sender.batch([
        { op: 'write', local: empty, remote },
        { op: 'read', local: empty, remote },
        { op: 'read', local, remote },
        { op: 'read', local: empty, remote },
      ]);
      assert.deepEqual(local.view(), Buffer.alloc(4096, 7));
    });
  }
});
