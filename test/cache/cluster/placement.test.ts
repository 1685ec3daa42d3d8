import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { Placement, PLACEMENT_SEED, type HolderInfo } from '#src/cache/cluster/placement.js';
import { KeyList } from '#src/cache/keys.js';
import { GiB, pattern } from '../../support/bytes.js';
import { numbered } from '../set-up.js';

const runs = { seed: 16, numRuns: 40 };
const keys = KeyList.of(numbered(20_000));
const hashes = Array.from({ length: keys.count }, (_, index) => keys.hash(index, PLACEMENT_SEED));
const someHashes = hashes.slice(0, 300);

const clusters = fc
  .uniqueArray(fc.record({ seed: fc.nat(1e6), lend: fc.integer({ min: 1, max: 16 }), host: fc.nat(4) }), {
    minLength: 2,
    maxLength: 12,
    selector: ({ seed }) => seed,
  })
  .map((all) =>
    all.map(({ seed, lend, host }): HolderInfo => {
      const id = pattern(16, seed).toString('hex');
      return { id, engineId: id, address: `holder ${seed}`, lendBytes: lend * GiB, host: `${host}` };
    }),
  );

test('each holder gets its share of the keys, by what it lends', () => {
  fc.assert(
    fc.property(clusters, (holders) => {
      const placement = new Placement(holders);
      const firsts = hashes.map((hash) => placement.first(hash));
      const totalBytes = holders.reduce((total, { lendBytes }) => total + lendBytes, 0);
      for (const holder of holders) {
        const expected = (hashes.length * holder.lendBytes) / totalBytes;
        const count = firsts.filter((first) => first === holder).length;
        assert.ok(Math.abs(count - expected) < 5 * Math.sqrt(expected), `${count} keys, not about ${expected}`);
      }
    }),
    runs,
  );
});

test('a holder that comes or goes moves only its own keys, and the order of the list does not matter', () => {
  fc.assert(
    fc.property(clusters, (holders) => {
      const [all, reversed, rest] = [
        new Placement(holders),
        new Placement(holders.toReversed()),
        new Placement(holders.slice(1)),
      ];
      assert.ok(all.digest === reversed.digest && all.digest !== rest.digest);
      for (const hash of someHashes) {
        assert.deepEqual(reversed.rank(hash, 3), all.rank(hash, 3));
        if (all.first(hash) !== holders[0]) assert.equal(rest.first(hash), all.first(hash));
        if (!all.rank(hash, 3).includes(holders[0]!)) assert.deepEqual(rest.rank(hash, 3), all.rank(hash, 3));
      }
    }),
    runs,
  );
});

test('replicas lie on different holders, and on as many hosts as there are', () => {
  fc.assert(
    fc.property(clusters, fc.integer({ min: 1, max: 8 }), (holders, count) => {
      const placement = new Placement(holders);
      const hostCountOf = (some: HolderInfo[]): number => new Set(some.map(({ host }) => host)).size;
      for (const hash of someHashes) {
        const ranked = placement.rank(hash, count);
        assert.equal(new Set(ranked).size, Math.min(count, holders.length));
        assert.equal(hostCountOf(ranked), Math.min(count, hostCountOf(holders)));
        assert.equal(ranked[0], placement.first(hash));
        assert.deepEqual(placement.rank(hash, count + 1).slice(0, count), ranked);
      }
    }),
    runs,
  );
});

test('a large value goes to holders that have room, and to those where a lookup begins', () => {
  fc.assert(
    fc.property(clusters, fc.integer({ min: 1, max: 3 }), fc.nat(16), (holders, count, gibibytes) => {
      const placement = new Placement(holders);
      const fits = ({ lendBytes }: HolderInfo): boolean => lendBytes >= gibibytes * GiB;
      for (const hash of someHashes) {
        const targets = placement.rankForSize(hash, count, gibibytes * GiB);
        assert.ok(targets.filter(fits).length >= Math.min(count, holders.filter(fits).length));
        assert.ok(placement.rank(hash, count).every((holder) => targets.includes(holder)));
      }
    }),
    runs,
  );
});

test('with no holders a key has no place', () => {
  assert.deepEqual([new Placement([]).first(1), new Placement([]).rank(1, 2)], [undefined, []]);
});
