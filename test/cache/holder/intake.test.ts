import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Intake } from '#src/cache/holder/intake.js';
import { LentMemory } from '#src/cache/holder/lent-memory.js';
import { KeyList } from '#src/cache/keys.js';
import { EVICTIONS_PER_TURN, State } from '#src/cache/memory/pool.js';
import { Layout } from '#src/cache/protocol/layout.js';
import { isHeld, type Outcome } from '#src/cache/protocol/packets.js';
import { Deadline } from '#src/core/index.js';
import { KiB } from '../../support/bytes.js';
import { Random } from '../../model/random.js';
import { startEngine } from '../set-up.js';

test('puts that wait for room and for the same keys all end, and leave the event loop its turns', async (context) => {
  const life = new Deadline('the test');
  const memory = await LentMemory.open(await startEngine(context), 'pool', 48 * KiB, life);
  const intake = new Intake(memory, life);
  let stepsInTurn = 0;
  // Each step of a delivery asks its signal. A loop that never yields would stop the test's own timeout too.
  const signal = {
    throwIfAborted: () => assert.ok(++stepsInTurn < 100_000, 'the deliveries wake each other without end'),
  } as AbortSignal;
  const random = new Random(1);
  const pause = async (): Promise<number[]> => {
    for (let count = random.between(1, 8); count > 0; count--) await nextTurn();
    stepsInTurn = 0;
    return [];
  };
  let putCount = 0;
  const write = async (): Promise<void> => {
    for (let round = 0; round < 2; round++) {
      const numbers = Array.from({ length: random.between(1, 3) }, () => random.between(1, 12));
      const source = new Layout(Float64Array.from(numbers.flatMap((number) => [number * KiB, 0])));
      source.starts.push(...numbers.map((_, index) => 2 * index));
      const outcomes = new Array<Outcome | undefined>(numbers.length).fill(undefined);
      const keys = KeyList.of(numbers.map(String));
      const putId = ++putCount;
      await intake.admit({
        keys,
        source,
        outcomes,
        replicasOf: () => 1,
        putIdOf: () => putId,
        isFresh: true,
        signal,
        fetch: pause,
      });
      assert.ok(outcomes.every(isHeld));
      await pause();
    }
  };
  for (let burst = 0; burst < 200; burst++) await Promise.all(Array.from({ length: random.between(5, 40) }, write));
});

test('a pointer that is offered again stays in sight, and one with another size replaces it', async (context) => {
  const life = new Deadline('the test');
  const memory = await LentMemory.open(await startEngine(context), 'pool', 48 * KiB, life);
  const [intake, keys, { pool }] = [new Intake(memory, life), KeyList.of(['large']), memory];
  const pointedSize = (): number | undefined => {
    const entry = pool.find(keys, 0);
    return entry !== 0 && pool.stateOf(entry) === State.pointer ? pool.sizeOf(entry) : undefined;
  };
  const offer = (size: number): Promise<void> => {
    const source = new Layout(Float64Array.of(size, 0));
    source.starts.push(0);
    const [signal, fetch] = [new AbortController().signal, () => nextTurn([])];
    return intake.admit({
      keys,
      source,
      outcomes: [undefined],
      replicasOf: () => 1,
      putIdOf: () => 1,
      isFresh: false,
      signal,
      fetch,
    });
  };
  await offer(64 * KiB);
  const again = offer(64 * KiB);
  assert.equal(pointedSize(), 64 * KiB);
  await again;
  await offer(96 * KiB);
  assert.equal(pointedSize(), 96 * KiB);
});

test('a batch that evicts many small values spreads that over turns of the event loop', async (context) => {
  const life = new Deadline('the test');
  const memory = await LentMemory.open(await startEngine(context), 'pool', 4096 * KiB, life);
  const [intake, { pool }] = [new Intake(memory, life), memory];
  const put = async (count: number, size: number): Promise<void> => {
    const source = new Layout(Float64Array.of(size, 0));
    for (let index = 0; index < count; index++) source.starts.push(0);
    const keys = KeyList.of(source.starts.map((_, index) => `${index} of ${size} bytes`));
    const outcomes = source.starts.map((): Outcome | undefined => undefined);
    // As on shm, the bytes come within the same turn.
    const [signal, fetch] = [new AbortController().signal, () => Promise.resolve([])];
    await intake.admit({ keys, source, outcomes, replicasOf: () => 1, putIdOf: () => 1, isFresh: true, signal, fetch });
    assert.ok(outcomes.every(isHeld));
  };
  await put(65_536, 64);
  let isPutting = true;
  const large = put(64, 64 * KiB).finally(() => (isPutting = false));
  for (let countBefore = 0; isPutting || countBefore < pool.evictionCount; await nextTurn()) {
    assert.ok(pool.evictionCount - countBefore <= 4 * EVICTIONS_PER_TURN, `${pool.evictionCount} after ${countBefore}`);
    countBefore = pool.evictionCount;
  }
  await large;
  assert.deepEqual([pool.keyCount, pool.evictionCount], [64, 65_536]);
});
