import assert from 'node:assert/strict';
import { assertBytes, MiB, pattern } from '../../../support/bytes.js';
import { describeCard } from './card.js';
import { GpuMemory } from './gpu.js';
import { overLinks, Pair } from './pair.js';

/** Each rail's two cards, one for each engine, sit in the same place. */
const rails = [
  { pciRoute: ['pci0000:10', '0000:10:00.0', '0000:11:00.0'], numaNode: 0 },
  { pciRoute: ['pci0000:10', '0000:10:01.0'], numaNode: 0 },
  { pciRoute: ['pci0000:80', '0000:80:00.0'], numaNode: 1 },
];
const devices = rails.flatMap((place, rail) =>
  [0, 1].map((end) => ({ ...place, pciAddress: `0000:2${rail}:00.${end}` })),
);
const gpus = {
  onSwitch: { pciAddress: '0000:3b:00.0', ...rails[0] },
  onRoot: { pciAddress: '0000:3c:00.0', pciRoute: ['pci0000:10', '0000:10:02.0'], numaNode: 0 },
  onNode: { pciAddress: '0000:c1:00.0', pciRoute: ['pci0000:c0'], numaNode: 1 },
};

describeCard('the cards for a GPU', { devices }, ({ fabric, test }) => {
  Object.values(gpus).forEach((gpu) => fabric.addGpu(gpu));
  const cardsUsed = (): string[] =>
    Object.entries(fabric.counters().cards).flatMap(([name, { calls }]) => (calls.reg_dmabuf_mr > 0 ? name : []));

  async function write(from: string | undefined, to: string | undefined, before = (): void => {}): Promise<void> {
    await using pair = await Pair.start(overLinks('sim', 3, 'tcp'));
    await using here = await GpuMemory.allocate(4 * MiB);
    await using there = await GpuMemory.allocate(4 * MiB);
    here.bytes.set(pattern(4 * MiB, 1));
    const local = await here.register(pair.engine, { pciAddress: from });
    await there.register(pair.owner, { pciAddress: to }, { name: 'gpu', access: 'read-write' });
    before();
    await (await pair.peer.region('gpu')).write(local);
    assertBytes(there.bytes, here.bytes);
  }

  for (const [title, pciAddress, cards] of [
    ['those under its switch', '00000000:3B:00.0', [0, 1]],
    ['else those under its root', gpus.onRoot.pciAddress, [0, 1, 2, 3]],
    ['else those of its NUMA node', gpus.onNode.pciAddress, [4, 5]],
    ['all, if sysfs does not have it', '0000:ff:00.0', [0, 1, 2, 3, 4, 5]],
    ['all, if it is not named', undefined, [0, 1, 2, 3, 4, 5]],
  ] as const) {
    test(`are ${title}`, async () => {
      await write(pciAddress, pciAddress);
      assert.deepEqual(
        cardsUsed(),
        cards.map((card) => `sim${card}`),
      );
    });
  }

  test("include the initiator's others if the two GPUs are near different rails", async () => {
    await write(gpus.onSwitch.pciAddress, gpus.onNode.pciAddress);
    assert.deepEqual(cardsUsed(), ['sim0', 'sim2', 'sim4', 'sim5']);
  });

  test('include others once the nearest have lost their link', async () => {
    await write(gpus.onSwitch.pciAddress, gpus.onSwitch.pciAddress, () => fabric.linkDown('sim0'));
    assert.ok(cardsUsed().includes('sim3'));
  });

  test('include others if the nearest refuses', async () => {
    fabric.failCall('reg_dmabuf_mr', { device: 'sim1', errno: 'EOPNOTSUPP', times: Infinity });
    await write(undefined, gpus.onSwitch.pciAddress);
    assert.equal(fabric.counters().devices.sim0!.bytesWritten < MiB, true);
  });
});
