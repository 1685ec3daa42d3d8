import assert from 'node:assert/strict';
import { KiB, MiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, twoLinks } from './card.js';
import { Pair, type Flow } from './pair.js';

// So slow that the ports set the pace, however busy the host is.
const FAST_BYTES_PER_SECOND = 64 * MiB;
const FLOW_BYTES = 8 * MiB;
// All memory is taken to be on node 0, which every host has.
const [far, near] = [{ numaNode: 63 }, { numaNode: 0 }];
const devices = [{}, {}, {}, {}, far, {}, near, {}, near, {}];

describeCard('ports that are not alike', { devices }, ({ fabric, test }) => {
  /** The part of a few writes that the first link carries. */
  async function shareOfFirst(pair: Pair, flow: Flow): Promise<number> {
    const before = pair.path('sim0').bytes;
    for (let round = 0; round < 4; round++) await flow.write();
    return (pair.path('sim0').bytes - before) / (4 * FLOW_BYTES);
  }

  async function startWith(slowdown: number): Promise<[Pair, Flow]> {
    const pair = await Pair.start(twoLinks);
    const flow = await pair.flow(FLOW_BYTES);
    fabric.slowPort('sim0', FAST_BYTES_PER_SECOND / slowdown);
    fabric.slowPort('sim2', FAST_BYTES_PER_SECOND);
    await flow.write();
    return [pair, flow];
  }

  for (const [slowdown, least, most] of [
    [1, 0.35, 0.65],
    [4, 0.1, 0.25],
    [32, 0, 0.01],
  ] as const) {
    test(`one at 1/${slowdown} of the other's speed carries from ${least} to ${most} of a backlog`, async () => {
      const [started, flow] = await startWith(slowdown);
      await using pair = started;
      await waitUntil('the rates have been measured', async () => {
        const share = await shareOfFirst(pair, flow);
        return share >= least && share <= most;
      });
    });
  }

  test('a much slower one gets no small call, takes over when the other fails, and is used once it is fast', async () => {
    const [started, flow] = await startWith(32);
    await using pair = started;
    const small = await pair.flow(64 * KiB);
    await flow.write();
    const before = pair.path('sim0').bytes;
    await Promise.all(Array.from({ length: 6 }, () => small.remote.write(small.local)));
    assert.equal(pair.path('sim0').bytes, before);

    fabric.linkDown('sim2');
    await small.write();
    assert.equal(pair.path('sim0').bytes, before + 64 * KiB);

    fabric.linkUp('sim2');
    await waitUntil('the other is back', async () => (await small.write(), pair.path('sim2').up));
    await flow.write();
    fabric.slowPort('sim0', FAST_BYTES_PER_SECOND);
    await waitUntil('it has its share', async () => (await shareOfFirst(pair, flow)) > 0.35);
  });

  test('a much slower one is not measured again by a small call alone, which would tell nothing of its rate', async () => {
    const [started, flow] = await startWith(32);
    await using pair = started;
    const small = await pair.flow(64);
    await small.write();
    const sentBytes = (): number => fabric.counters().devices.sim0!.bytesWritten;
    // The fast port holds what it has taken, so small calls queue up, and only a trial of the slow one can carry them.
    fabric.blackHole('sim2');
    const calls: Promise<unknown>[] = [flow.write()];
    let carriedBytes: number | undefined;
    await waitUntil('a trial has taken a small call', () => {
      const before = sentBytes();
      calls.push(small.remote.write(small.local).then(() => (carriedBytes ??= sentBytes() - before)));
      return carriedBytes !== undefined;
    });
    fabric.blackHole('sim2', false);
    await Promise.all(calls);
    assert.ok(carriedBytes! >= 8 * KiB, `the trial carried ${carriedBytes} bytes`);
  });

  test('a short backlog stays on the ports near its memory, and a long one uses all', async () => {
    const { initiator, owner } = twoLinks;
    await using pair = await Pair.start({
      initiator: { ...initiator, devices: ['sim4', 'sim6', 'sim8'] },
      owner: { ...owner, devices: ['sim5', 'sim7', 'sim9'] },
    });
    for (const device of ['sim4', 'sim6', 'sim8']) fabric.slowPort(device, FAST_BYTES_PER_SECOND);
    const short = await pair.flow(MiB);
    await waitUntil('all paths are up', async () => {
      await short.remote.read(short.local, { length: 1 });
      return ['sim4', 'sim6', 'sim8'].every((device) => pair.path(device).up);
    });
    const before = pair.path('sim4').bytes;
    await short.write();
    assert.equal(pair.path('sim4').bytes, before);
    const long = await pair.flow(FLOW_BYTES);
    await waitUntil('the far port helps', async () => (await long.write(), pair.path('sim4').bytes > before));
  });
});
