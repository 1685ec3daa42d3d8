import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { KeyList } from '#src/cache/keys.js';
import { Allocator, roundUp, UNIT_BYTES } from '#src/cache/memory/allocator.js';
import { KEY_WORDS, KeyTable } from '#src/cache/memory/key-table.js';
import { HEADER_BYTES, Pool, Refusal, State } from '#src/cache/memory/pool.js';
import { RecordTable } from '#src/cache/memory/record-table.js';
import { Numbers } from '#src/cache/protocol/numbers.js';
import { KiB, MiB } from '../../support/bytes.js';

type Extent = [offset: number, length: number];

const runs = { seed: 16, numRuns: 150 };
const long = { maxLength: 300, size: 'max' } as const;
const listOf = (key: string): KeyList => KeyList.of([key]);
const totalOf = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0);

function assertApart(extents: Extent[], start: number, capacity: number): void {
  let end = start;
  for (const [offset, length] of extents.toSorted(([left], [right]) => left - right)) {
    assert.ok(offset >= end && offset % UNIT_BYTES === 0 && length > 0, `${length} bytes at ${offset}, after ${end}`);
    end = offset + length;
  }
  assert.ok(end <= start + capacity);
}

test('allocations never overlap, use every free byte if they may be cut, and join again when freed', () => {
  const step = fc.oneof(
    fc.record({ share: fc.integer({ min: 1, max: 300 }), odd: fc.nat(63), cut: fc.constantFrom(1, 16, Infinity) }),
    fc.record({ free: fc.nat() }),
  );
  fc.assert(
    fc.property(fc.constantFrom(64 * KiB, 3 * MiB, 2 ** 40), fc.array(step, long), (capacity, steps) => {
      const allocator = new Allocator(4096, capacity);
      const held: { first: number; extents: Extent[] }[] = [];
      for (const each of steps) {
        if ('free' in each) {
          for (const { first } of held.splice(each.free % held.length, 1)) allocator.free(first);
        } else {
          const size = (capacity / 1024) * each.share - each.odd;
          const fits = roundUp(size) <= allocator.freeBytes;
          const first = allocator.allocate(size, size / each.cut);
          if (!fits || each.cut === Infinity) assert.equal(first !== 0, fits);
          if (first === 0) continue;
          const extents: Extent[] = [];
          for (let at = first; at !== 0; at = allocator.nextOf(at))
            extents.push([allocator.offsetOf(at), allocator.lengthOf(at)]);
          assert.equal(totalOf(extents.map(([, length]) => length)), roundUp(size));
          assert.ok(extents.length <= (each.cut === 1 ? 1 : 2 * each.cut));
          held.push({ first, extents });
        }
        const all = held.flatMap(({ extents }) => extents);
        assertApart(all, 4096, capacity);
        assert.equal(allocator.freeBytes, capacity - totalOf(all.map(([, length]) => length)));
      }
      for (const { first } of held) allocator.free(first);
      assert.equal(allocator.indexBytes, new Allocator(4096, capacity).indexBytes);
      assert.equal(allocator.lengthOf(allocator.allocate(capacity)), capacity);
    }),
    runs,
  );
});

test('the key table agrees with a Map while it grows and loses keys', () => {
  // Stems end at each side of a word and of a cell, and some keys differ only in zeros at their ends.
  const stem = fc.constantFrom('', 'é', '🔑', ...[3, 26, 27, 28, 55, 500].map((length) => 'x'.repeat(length)));
  const key = fc.tuple(stem, fc.nat(60), fc.constantFrom('', '\0')).map((parts) => parts.join(''));
  fc.assert(
    fc.property(fc.array(key, { ...long, maxLength: 2000 }), (keys) => {
      const entries = new RecordTable(KEY_WORDS);
      const table = new KeyTable(entries);
      const model = new Map<string, number>();
      const list = KeyList.of(keys);
      keys.forEach((each, index) => {
        const entry = table.find(list, index);
        assert.equal(entry, model.get(each) ?? 0);
        if (entry === 0) {
          model.set(each, entries.add());
          return table.add(model.get(each)!, list, index);
        }
        table.delete(entry);
        assert.equal(table.has(entry), false);
        entries.delete(entry);
        model.delete(each);
      });
      keys.forEach((each, index) => assert.equal(table.find(list, index), model.get(each) ?? 0));
      const texts = table.keysOf([...model.values()]);
      assert.deepEqual(
        Array.from({ length: texts.count }, (_, index) => texts.text(index)),
        [...model.keys()],
      );
    }),
    { ...runs, numRuns: 40 },
  );
});

interface Value {
  key: string;
  entry: number;
  size: number;
  version: number;
  extents: Extent[];
  stamp: number;
}

/** A pool beside plain lists of what it should hold. */
class ModelledPool {
  readonly pool: Pool;
  /** The coldest first. */
  stored: Value[] = [];
  readonly pending: (Value & { isWanted: boolean })[] = [];
  #lastVersion = 0;

  constructor(readonly capacity: number) {
    this.pool = new Pool(capacity);
  }

  reserve(key: string, size: number, mayEvict: boolean): void {
    const { pool } = this;
    if (pool.find(listOf(key), 0) !== 0) return;
    const evictionsBefore = pool.evictionCount;
    const pendingBytes = totalOf(this.pending.map((value) => roundUp(value.size)));
    const entry = pool.reserve(listOf(key), 0, size, 1, mayEvict);
    const evicted = this.stored.slice(0, pool.evictionCount - evictionsBefore);
    assert.ok(mayEvict || evicted.length === 0);
    this.#drop(evicted);
    const keptBytes = pendingBytes + (mayEvict ? 0 : totalOf(this.stored.map((value) => roundUp(value.size))));
    assert.equal(entry === Refusal.noRoom, roundUp(size) > this.capacity - keptBytes);
    if (entry === Refusal.noRoom) return assert.deepEqual(evicted, []);
    const extents = this.#extentsOf(entry);
    assert.equal(totalOf(extents.map(([, length]) => length)), size);
    assert.ok(pool.versionOf(entry) > this.#lastVersion);
    this.#lastVersion = pool.versionOf(entry);
    this.pending.push({ key, entry, size, version: this.#lastVersion, extents, stamp: 0, isWanted: true });
  }

  end(choice: number, isCommit: boolean): void {
    for (const value of this.pending.splice(choice % this.pending.length, 1)) {
      if (!isCommit) return this.pool.abandon(value.entry);
      assert.equal(this.pool.commit(value.entry), value.isWanted);
      if (value.isWanted) this.stored.unshift(value);
    }
  }

  touch(key: string): void {
    const value = this.stored.find((each) => each.key === key);
    if (!value) return;
    value.stamp = ++this.pool.clock;
    this.pool.touch(value.entry);
    this.stored = [...this.stored.filter((each) => each !== value), value];
  }

  remove(key: string): void {
    const entry = this.pool.find(listOf(key), 0);
    if (entry !== 0) this.pool.remove(entry);
    for (const value of this.pending) value.isWanted &&= value.key !== key;
    this.#drop(this.stored.filter((value) => value.key === key));
  }

  clear(): void {
    this.pool.clear();
    for (const value of this.pending) value.isWanted = false;
    this.#drop(this.stored);
  }

  check(): void {
    const { pool, stored, pending } = this;
    assert.deepEqual([pool.keyCount, pool.valueBytes], [stored.length, totalOf(stored.map(({ size }) => size))]);
    for (const { key, entry, version, extents } of stored) {
      assert.ok(pool.find(listOf(key), 0) === entry && pool.holds(entry, version), key);
      assert.equal(String(this.#extentsOf(entry)), String(extents));
    }
    for (const { entry } of pending) assert.equal(pool.stateOf(entry), State.pending);
    assertApart(
      [...stored, ...pending].flatMap(({ extents }) => extents),
      HEADER_BYTES,
      this.capacity,
    );
  }

  #drop(values: Value[]): void {
    for (const { entry, version, stamp } of values) {
      assert.ok(!this.pool.holds(entry, version));
      assert.ok(this.pool.freedUpTo >= stamp, 'a reader of a value that has gone would not notice');
    }
    this.stored = this.stored.filter((value) => !values.includes(value));
  }

  #extentsOf(entry: number): Extent[] {
    const list = new Numbers();
    this.pool.describe(entry, list);
    const numbers = list.all;
    return Array.from({ length: numbers[1]! }, (_, index) => [numbers[3 * index + 3]!, numbers[3 * index + 4]!]);
  }
}

test('the pool evicts the coldest, refuses only what cannot fit, and tells readers of all that goes', () => {
  const key = fc.nat(40).map(String);
  const size = fc.oneof(fc.nat(200), fc.nat(20 * KiB), fc.nat(128 * KiB));
  const step = fc.oneof(
    { weight: 20, arbitrary: fc.tuple(fc.constant('reserve' as const), key, size, fc.nat(4).map(Boolean)) },
    { weight: 25, arbitrary: fc.tuple(fc.constant('end' as const), fc.nat(), fc.nat(9).map(Boolean)) },
    { weight: 15, arbitrary: fc.tuple(fc.constantFrom('touch' as const, 'touch' as const, 'remove' as const), key) },
    { weight: 1, arbitrary: fc.tuple(fc.constant('clear' as const)) },
  );
  let evictionCount = 0;
  fc.assert(
    fc.property(fc.array(step, long), (steps) => {
      const model = new ModelledPool(128 * KiB);
      for (const each of steps) {
        if (each[0] === 'reserve') model.reserve(each[1], each[2], each[3]);
        else if (each[0] === 'end') model.end(each[1], each[2]);
        else if (each[0] === 'clear') model.clear();
        else model[each[0]](each[1]);
        model.check();
      }
      const walked = new Set([...model.pool.walk()].flat());
      assert.deepEqual([...walked], model.stored.map(({ entry }) => entry).reverse());
      evictionCount += model.pool.evictionCount;
    }),
    runs,
  );
  assert.ok(evictionCount > 1000);
});

test('a walk gives every value that stays throughout, whatever happens between its steps', () => {
  const KEY_COUNT = 4000;
  // Runs of keys, so that some change meets the place where the walk stands.
  const change = fc.tuple(fc.constantFrom('touch', 'remove', 'put'), fc.nat(KEY_COUNT), fc.nat(600));
  const changes = fc.array(fc.array(change, { maxLength: 4 }), { minLength: 10, maxLength: 10 });
  fc.assert(
    fc.property(changes, fc.nat(30), (pauses, clearAt) => {
      const pool = new Pool(KEY_COUNT * UNIT_BYTES);
      const put = (key: KeyList): void => assert.ok(pool.commit(pool.reserve(key, 0, 1, 1, true)));
      for (let index = 0; index < KEY_COUNT; index++) put(listOf(`${index}`));
      const seen = new Set<number>();
      let pause = 0;
      for (const entries of pool.walk()) {
        for (const entry of entries) {
          assert.ok(pool.holds(entry, pool.versionOf(entry)));
          seen.add(pool.versionOf(entry));
        }
        if (pause === clearAt) pool.clear();
        for (const [kind, start, count] of pauses[pause++] ?? []) {
          for (let index = start; index < start + count; index++) {
            const entry = pool.find(listOf(`${index}`), 0);
            if (entry !== 0) pool[kind === 'remove' ? 'remove' : 'touch'](entry);
            else if (kind === 'put') put(listOf(`${index}`));
          }
        }
      }
      for (let index = 0; index < KEY_COUNT; index++) {
        const entry = pool.find(listOf(`${index}`), 0);
        if (entry !== 0 && pool.versionOf(entry) <= KEY_COUNT)
          assert.ok(seen.has(pool.versionOf(entry)), `key ${index}`);
      }
    }),
    { ...runs, numRuns: 40 },
  );
});
