import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { Layout } from '#src/store/manifest/layout.js';
import { Picker, type Availability } from '#src/store/swarm/picker.js';
import { settings } from '../../support/properties.js';

const COUNT = 24;
const all = [...Array(COUNT).keys()];
const layout = new Layout([{ path: 'w', byteLength: COUNT * 1024, isExecutable: false }], [], 1024);
const someShards = fc.shuffledSubarray(all);

test('no shard that is passed over is rarer than one that is picked', () => {
  fc.assert(
    fc.property(fc.array(someShards, { minLength: 1, maxLength: 5 }), fc.integer({ min: 1, max: 8 }), (held, count) => {
      const picker = new Picker(layout, all);
      const offers = held.map(() => picker.open());
      held.forEach((shards, holder) => shards.forEach((shard) => picker.add(offers[holder]!, shard)));
      const holdersOf = (shard: number) => held.filter((shards) => shards.includes(shard)).length;
      const picked = picker.pick(offers[0]!, count * 1024, false);
      const passedOver = held[0]!.filter((shard) => !picked.includes(shard));
      assert.ok(picked.length >= Math.min(count, held[0]!.length));
      assert.ok(Math.max(...picked.map(holdersOf)) <= Math.min(...passedOver.map(holdersOf)));
      assert.ok(passedOver.length === 0 || picked.every((shard) => holdersOf(shard) < holdersOf(passedOver[0]!)));
    }),
    settings,
  );
});

const steps = fc.array(
  fc.record({
    kind: fc.constantFrom('offer', 'offer all', 'lose', 'ask', 'take', 'arrive', 'fail', 'leave'),
    holder: fc.nat(2),
    shards: someShards,
  }),
  { maxLength: 60, size: 'max' },
);

test('whatever holders do, each wanted shard is taken from one that has it, once, and none is forgotten', () => {
  fc.assert(
    fc.property(someShards, steps, (wanted, history) => {
      const picker = new Picker(layout, wanted);
      const needed = new Set(wanted);
      const open = () => ({
        offer: picker.open(),
        held: new Set<number>(),
        asked: [] as number[],
        taken: [] as number[],
      });
      const holders = [open(), open(), open()];
      const pick = (offer: Availability, held: Set<number>) => {
        const picked = picker.pick(offer, 3 * 1024, false);
        assert.equal(new Set(picked).size, picked.length);
        assert.ok(picked.every((shard) => held.has(shard) && needed.has(shard)));
        return picked;
      };
      for (const { kind, holder, shards } of history) {
        const { offer, held, asked, taken } = holders[holder]!;
        if (kind === 'offer') for (const shard of shards) picker.add(offer, shard);
        if (kind === 'offer all') picker.addAll(offer, (shards[0] ?? 0) / COUNT);
        if (kind.startsWith('offer')) for (const shard of kind === 'offer' ? shards : all) held.add(shard);
        if (kind === 'lose')
          for (const shard of shards.filter((lost) => held.delete(lost))) picker.remove(offer, shard);
        if (kind === 'ask') asked.push(...pick(offer, held));
        if (kind === 'take') {
          for (const shard of asked.filter((candidate) => shards.includes(candidate))) {
            assert.equal(picker.take(shard), needed.has(shard));
            if (needed.delete(shard)) taken.push(shard);
          }
          picker.putBack(offer, asked.splice(0));
        }
        if (kind === 'arrive') for (const shard of taken.splice(0)) picker.finish(shard);
        if (kind === 'fail' || kind === 'leave') {
          for (const shard of taken) needed.add(shard);
          for (const shard of taken.splice(0)) picker.release(shard);
        }
        if (kind === 'leave') picker.close(offer);
        if (kind === 'leave') holders[holder] = open();
        assert.equal(picker.missingCount, needed.size + holders.flatMap((other) => other.taken).length);
      }
      for (const { offer, held, asked } of holders) {
        picker.putBack(offer, asked);
        const reachable: number[] = [];
        for (let picked; (picked = pick(offer, held)).length > 0;) reachable.push(...picked);
        assert.deepEqual(reachable.sort(), [...needed].filter((shard) => held.has(shard)).sort());
      }
    }),
    settings,
  );
});
