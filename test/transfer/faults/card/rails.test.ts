import assert from 'node:assert/strict';
import type { DeviceOptions } from '../../../support/simulated-fabric.js';
import { KiB } from '../../../support/bytes.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, failedRequests } from './card.js';
import { Pair } from './pair.js';

const places = [0, 1, 2, 3, 4, 5, 6, 7];
const host = (describe: (place: number) => DeviceOptions): DeviceOptions[] => places.map(describe);
const separate = host((rail) => ({ rail }));
const joined = host(() => ({ rail: 8 }));
const renamed = host((rail) => ({ rail, name: `other${rail}` }));
/** Only the first card is where it is expected. */
const crossedRails = [0, 7, 6, 5, 3, 4, 1, 2];
const crossed = host((place) => ({ rail: crossedRails[place] }));
/** A first card of another kind shifts the slots. */
const shifted = [{ rail: 9, name: 'management0' }, ...places.map((place) => ({ rail: 8, name: `sim${place}` }))];
const hosts = [separate, separate, renamed, crossed, joined, joined, shifted];

function start(initiatorHost: number, ownerHost: number): Promise<Pair> {
  const options = { transports: ['rdma' as const], queuePairsPerPath: 1 };
  return Pair.start({ initiator: options, owner: options, initiatorHost, ownerHost });
}

function pathsOf({ engine }: Pair): string[] {
  const { paths } = engine.stats().peers[0]!;
  return paths.flatMap(({ up, local, remote }) => (up ? `${local} ${remote}` : [])).sort();
}

const straight = (from: number, name = 'sim'): string[] =>
  places.slice(from).map((place) => `sim${place}:1 ${name}${place}:1`);

describeCard('eight rails whose addresses give no clue', { hosts, subnetPerLink: true }, ({ fabric, test }) => {
  for (const [title, from, to, down, name] of [
    ["separate rails, with the peer's first port down", 0, 1, '1/sim0', 'sim'],
    ['separate rails, with our first port down', 0, 1, 'sim0', 'sim'],
    ["joined rails, with the peer's first port down", 4, 5, '5/sim0', 'sim'],
  ] as const) {
    test(`${title}: the other seven pair up at once, and the eighth when it is back`, async () => {
      fabric.portDown(down);
      await using pair = await start(from, to);
      assert.deepEqual([pathsOf(pair), failedRequests(fabric)], [straight(1, name), 0]);
      const flow = await pair.flow(64 * KiB);
      fabric.portUp(down);
      await waitUntil('there are eight', async () => (await flow.write()) && pathsOf(pair).length === 8);
      assert.deepEqual(pathsOf(pair), straight(0, name));
    });
  }

  test('devices of other names pair up by their slots', async () => {
    fabric.portDown('2/other0');
    await using pair = await start(0, 2);
    assert.deepEqual(pathsOf(pair), straight(1, 'other'));
  });

  test('devices in other slots pair up by their names', async () => {
    await using pair = await start(4, 6);
    assert.deepEqual(pathsOf(pair), straight(0));
  });

  test('the search goes on until it has found rails that are cabled in another order', async () => {
    await using pair = await start(0, 3);
    const flow = await pair.flow(64 * KiB);
    await waitUntil('there are eight', async () => (await flow.write()) && pathsOf(pair).length === 8);
    assert.deepEqual(
      pathsOf(pair),
      places.map((place) => `sim${place}:1 sim${crossedRails.indexOf(place)}:1`),
    );
  });
});
