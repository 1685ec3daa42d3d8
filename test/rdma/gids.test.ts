import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { gidClass, rankGids, type Gid } from '#src/rdma/gid.js';
import { choosePairs, portName, rankPortPairs, type PortOffer } from '#src/rdma/pairing.js';
import { projectRoot } from '../support/requirements.js';
import { settings } from '../support/properties.js';

interface Choice {
  device: string;
  index: number;
}

interface FieldTable {
  id: string;
  why: string;
  expected: Choice | Choice[];
  devices: {
    name: string;
    state: string;
    linkLayer: string;
    gids: { index: number; gid: string; type: string | null; netdev: string | null }[];
  }[];
}

const tables = JSON.parse(readFileSync(join(projectRoot, 'test/fixtures/gid-tables.json'), 'utf8')) as FieldTable[];

for (const { id, why, expected, devices } of tables) {
  test(`the best GID of the table ${id}`, () => {
    const bestOfPorts = devices
      .filter(({ state }) => state === 'ACTIVE')
      .flatMap(({ name, linkLayer, gids }) => {
        const [best] = rankGids({
          isEthernet: linkLayer === 'Ethernet',
          gids: gids.map(({ index, gid, type, netdev }) => ({
            index,
            hex: gid.replaceAll(':', ''),
            type: type === 'RoCE v2' ? 'v2' : 'v1',
            interfaceName: netdev ?? undefined,
          })),
        });
        return best ? [{ choice: `${name} ${best.index}`, rank: gidClass(best) }] : [];
      });
    const chosen = bestOfPorts.filter(({ rank }) => bestOfPorts.every((other) => rank <= other.rank));
    const acceptable = [expected].flat().map(({ device, index }) => `${device} ${index}`);
    assert.equal(chosen.length > 0, acceptable.length > 0, why);
    for (const { choice } of chosen) assert.ok(acceptable.includes(choice), `it chose ${choice}. ${why}`);
  });
}

const prefixesByFamily = {
  ipv4: '00000000000000000000ffff0a00',
  ipv6: 'fd00000000000000000000000000',
  'link-local ipv4': '00000000000000000000ffffa9fe',
  'link-local ipv6': 'fe80000000000000000000000000',
};
const familyOf = ({ hex }: Gid) => Object.entries(prefixesByFamily).find(([, prefix]) => hex.startsWith(prefix))![0];
const kindOf = (gid: Gid) => `${gid.type} ${familyOf(gid)}`;

const anyGid = fc.record({
  index: fc.nat(255),
  hex: fc
    .tuple(fc.constantFrom(...Object.values(prefixesByFamily)), fc.constantFrom('0001', '0002', '0101'))
    .map((parts) => parts.join('')),
  type: fc.constantFrom('v1' as const, 'v2' as const),
  interfaceName: fc.constantFrom('eth0', 'eth0.100', undefined),
});
const gidLists = fc.uniqueArray(anyGid, { selector: ({ index }) => index, maxLength: 6 });
const offerOf = (gids: Gid[], slot: number, isEthernet = true): PortOffer => ({
  device: `card${slot}`,
  deviceSlot: slot,
  port: 1,
  isEthernet,
  gids,
});
const hosts = fc
  .array(fc.tuple(gidLists, fc.constantFrom(true, true, true, false)), { maxLength: 4 })
  .map((ports) => ports.map(([gids, isEthernet], slot) => offerOf(gids, slot, isEthernet)));

test('ranking keeps every GID, puts routable before link-local and v2 before v1, and ignores the order given', () => {
  const property = fc.property(gidLists, (gids) => {
    const ranked = rankGids({ isEthernet: true, gids });
    assert.deepEqual(new Set(ranked), new Set(gids));
    assert.deepEqual(rankGids({ isEthernet: true, gids: gids.toReversed() }), ranked);
    const tiers = ranked.map((gid) => 2 * Number(familyOf(gid).startsWith('link-local')) + Number(gid.type === 'v1'));
    assert.deepEqual(tiers, tiers.toSorted());
  });
  fc.assert(property, settings);
});

test('two ports are paired exactly when they share a link type and a kind of GID', () => {
  const property = fc.property(hosts, hosts, (locals, remotes) => {
    const pairs = rankPortPairs(locals, remotes);
    for (const { localGid, remoteGid } of pairs) assert.equal(kindOf(localGid), kindOf(remoteGid));
    for (const local of locals) {
      for (const remote of remotes) {
        const shareKind = local.gids.some((gid) => remote.gids.map(kindOf).includes(kindOf(gid)));
        const isPaired = pairs.some((pair) => pair.local === local && pair.remote === remote);
        assert.equal(isPaired, shareKind && local.isEthernet === remote.isEthernet);
      }
    }
  });
  fc.assert(property, settings);
});

test('every port that can have a path gets one, and no pair is chosen without need', () => {
  const property = fc.property(hosts, hosts, fc.nat(2), (locals, remotes, workingCount) => {
    const candidates = rankPortPairs(locals, remotes);
    const endsOf = (pairs: typeof candidates) =>
      new Set(pairs.flatMap(({ local, remote }) => [`local ${portName(local)}`, `remote ${portName(remote)}`]));
    const paths = candidates.slice(0, workingCount);
    for (const pair of choosePairs(candidates, [...paths])) {
      assert.ok(endsOf([...paths, pair]).size > endsOf(paths).size);
      paths.push(pair);
    }
    assert.deepEqual(endsOf(paths), endsOf(candidates));
  });
  fc.assert(property, settings);
});

test('ports are paired by subnet, one to one, however the rails are cabled', () => {
  const rails = fc.shuffledSubarray([0, 1, 2, 3, 4, 5, 6, 7], { minLength: 1 });
  const hostOn = (subnets: number[], host: number) =>
    subnets.map((subnet, slot) =>
      offerOf([{ index: 3, hex: `${prefixesByFamily.ipv4}0${subnet}0${host}`, type: 'v2' }], slot),
    );
  const property = fc.property(rails, (subnets) => {
    const inOrder = subnets.toSorted();
    const chosen = choosePairs(rankPortPairs(hostOn(inOrder, 1), hostOn(subnets, 2)), []);
    assert.deepEqual(
      chosen.map(({ local, remote }) => [inOrder[local.deviceSlot], subnets[remote.deviceSlot]]).sort(),
      inOrder.map((subnet) => [subnet, subnet]),
    );
  });
  fc.assert(property, settings);
});
