import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { FetchError, type Slice } from 'farlane/store';
import { settings } from '../../support/properties.js';
import { assertBytes } from '../../support/bytes.js';
import { meddle, ration } from '../meddling.js';
import { collectWarnings, folderWith, refuses, regionOf, SHARD, small, startNodes } from '../support.js';
import { bytesOfSlice, DTYPES, readSafetensors, safetensors, sliceOf, tensorOf } from '../tensor-support.js';

collectWarnings();
const w = tensorOf('BF16', [64, 128], 1);
const columns = { dim: 1, start: 32, end: 48 };
const rows = { dim: 0, start: 5, end: 13 };

test('any slice of a tensor that was published in any slices is right, from memory and from files', async (context) => {
  const [first, second, reader, late] = await startNodes(context, 4);
  const cases = fc.record({
    dtype: fc.constantFrom(...DTYPES),
    shape: fc.array(fc.oneof(fc.integer({ min: 1, max: 6 }), fc.integer({ min: 100, max: 200 })), {
      minLength: 1,
      maxLength: 4,
    }),
    numbers: fc.array(fc.nat(), { minLength: 6, maxLength: 6 }),
  });
  let step = 0;
  const check = async ({ dtype, shape, numbers }: typeof cases extends fc.Arbitrary<infer Case> ? Case : never) => {
    fc.pre(shape.reduce((total, extent) => total * extent) <= 30_000);
    const whole = tensorOf(dtype, shape, ++step);
    const pick = (count: number) => numbers.pop()! % count;
    const [splitDim, dim] = [pick(shape.length), pick(shape.length)];
    const bounds = [0, pick(shape[splitDim]! + 1), shape[splitDim]!];
    for (const [index, { store }] of [first, second].entries()) {
      const own = sliceOf(whole, { dim: splitDim, start: bounds[index]!, end: bounds[index + 1]! });
      await store.publish('model', { t: own }, { ...small, ...first.here, step, part: { index, count: 2 } });
    }
    const [start, end] = [pick(shape[dim]! + 1), pick(shape[dim]! + 1)].sort((one, other) => one - other);
    const slice: Slice = { dim, start: start!, end: end! };
    const folder = folderWith();
    await reader.store.pull('model', folder, second.here);
    assert.deepEqual(readSafetensors(readFileSync(join(folder, 'model.safetensors'))), { t: whole });
    for (const { here } of [first, reader]) {
      if (here === reader.here) await Promise.all([first, second].map(({ store }) => store.withdraw('model')));
      await using fetched = await late.store.fetchTensors('model', [{ name: 't', ...slice }], here);
      assertBytes(fetched.buffers.get('t')!.view(), bytesOfSlice(whole, slice));
      assert.equal(fetched.movedBytes, bytesOfSlice(whole, slice).length);
    }
    await using fetched = await late.store.fetch('model', reader.here);
    assertBytes(fetched.buffers.get('model.safetensors')!.view(), readFileSync(join(folder, 'model.safetensors')));
  };
  await fc.assert(fc.asyncProperty(cases, check), { ...settings, numRuns: 25 });
});

test('slices land in given memory, and a second fetch moves only what differs', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const region = await regionOf(reader, Buffer.alloc(4098));
  const into = { a: region.view(1, 2048), b: region.view(2049, 2048) };
  const update = async (a: typeof w) => {
    await publisher.store.publish('model', { a, b: w }, small);
    const wanted = [
      { name: 'a', ...columns },
      { name: 'b', ...rows },
    ];
    const { movedBytes, reusedBytes, buffers } = await reader.store.fetchTensors('model', wanted, {
      ...publisher.here,
      into,
    });
    assertBytes(
      region.view(),
      Buffer.concat([Buffer.of(0), bytesOfSlice(a, columns), bytesOfSlice(w, rows), Buffer.of(0)]),
    );
    assert.deepEqual(
      [...buffers.values()].map(({ shape }) => shape),
      [
        [64, 16],
        [8, 128],
      ],
    );
    assert.equal(movedBytes + reusedBytes, 4096);
    return movedBytes;
  };
  const withByte = (offset: number) => ({ ...w, data: Buffer.from(w.data).fill(~w.data[offset]!, offset, offset + 1) });
  assert.equal(await update(w), 4096);
  assert.equal(await update(withByte(0)), 0);
  // A shard has four rows, and the slice 32 bytes of each.
  assert.equal(await update(withByte(64)), 128);
});

test('a slice is served onward to ranks that want the same or less, with the publisher gone', async (context) => {
  const [publisher, first, second, third] = await startNodes(context, 4);
  await publisher.store.publish('model', { w }, small);
  await first.store.fetchTensors('model', [{ name: 'w', ...columns }], publisher.here);
  await publisher.engine.close();
  for (const [{ store }, slice] of [
    [second, columns],
    [third, { dim: 1, start: 40, end: 41 }],
  ] as const) {
    const { buffers } = await store.fetchTensors('model', [{ name: 'w', ...slice }], first.here);
    assertBytes(buffers.get('w')!.view(), bytesOfSlice(w, slice));
  }
  await refuses(third.store.fetch('model', { ...first.here, allowOlder: true }), 'CHECKPOINT_NOT_FOUND');
  await refuses(second.store.fetchTensors('model', ['w'], first.here), 'SHARD_UNAVAILABLE', /the tensor "w"/);
});

test('ranks that share an engine each serve their own slice', async (context) => {
  const [publisher, host, reader] = await startNodes(context, 3);
  await publisher.store.publish('model', { w }, small);
  const halves = [0, 32].map((start) => ({ name: 'w', dim: 0, start, end: start + 32 }));
  for (const half of halves) await host.store.fetchTensors('model', [half], publisher.here);
  await publisher.engine.close();
  assertBytes((await reader.store.fetchTensors('model', ['w'], host.here)).buffers.get('w')!.view(), w.data);
});

test('a holder does not vouch for a slice of a shard that has changed, and one that changes on the way is noticed', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const data = await regionOf(publisher, w.data);
  await publisher.store.publish('model', { w: { ...w, data } }, small);
  const fetch = () =>
    reader.store.fetchTensors('model', [{ name: 'w', ...columns }], { ...publisher.here, share: false });
  let isSpoilt = false;
  meddle(publisher, async (type, _, answer) => {
    const reply = (await answer()) as { bytes?: Buffer };
    if (type === 'lease' && !isSpoilt) isSpoilt = Boolean(reply.bytes!.fill(0, 0, 4));
    return reply;
  });
  const { buffers, badShardCount } = await fetch();
  assert.equal(badShardCount, 1);
  assertBytes(buffers.get('w')!.view(), bytesOfSlice(w, columns));
  data.view()[70]! ^= 1;
  await refuses(fetch(), 'SHARD_UNAVAILABLE', /"w" in "model.safetensors" has changed since it was published/);
});

test('a failed fetch says which tensors are of which version, and the next one finishes the job', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const modelOf = (seed: number) =>
    Object.fromEntries(['a', 'b', 'c'].map((name, index) => [name, tensorOf('U8', [2, SHARD], seed + index)]));
  const region = await reader.engine.allocate(6 * SHARD);
  const into = Object.fromEntries(
    ['a', 'b', 'c'].map((name, index) => [name, region.view(2 * SHARD * index, 2 * SHARD)]),
  );
  const fetch = (signal?: AbortSignal) =>
    reader.store.fetchTensors('model', ['a', 'b', 'c'], { ...publisher.here, into, signal });
  const old = await publisher.store.publish('model', modelOf(10), { ...small, step: 1 });
  await fetch();
  const next = await publisher.store.publish('model', modelOf(20), { ...small, step: 2 });
  const rationed = ration(publisher, 3);
  const failing = fetch().catch((error: unknown) => error);
  await rationed.spent();
  await publisher.store.withdraw('model');
  rationed.lift();
  const error = await failing;
  assert.ok(error instanceof FetchError);
  assert.equal(error.name, 'FetchError');
  const expected = new Map([
    ['a', { state: 'whole', version: next.version, step: 2 }],
    ['b', { state: 'mixed' }],
    ['c', { state: 'whole', version: old.version, step: 1 }],
  ]);
  assert.deepEqual([error.code, error.buffers, reader.store.holdsOf(into)], ['SHARD_UNAVAILABLE', expected, expected]);
  assert.match(error.message, /"a": step 2, version \w+; "b": partly written; "c": step 1/);
  await publisher.store.publish('model', modelOf(20), { ...small, step: 2 });
  assert.equal((await fetch()).movedBytes, 3 * SHARD);
  assertBytes(region.view(), Buffer.concat(Object.values(modelOf(20)).map(({ data }) => data)));
});

test('tensors and slices that cannot be are refused by name', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const publish = (t: object) => publisher.store.publish('model', { t: { ...w, ...t } });
  await refuses(publish({ dtype: 'bfloat16' }), 'INVALID_ARGUMENT', /dtype of "t" must be .*'BF16'/);
  await refuses(
    publish({ shape: [64, 127] }),
    'INVALID_ARGUMENT',
    /has 16384 bytes, and BF16 of shape \[64, 127\] has 16256/,
  );
  await refuses(publish(sliceOf(w, rows)), 'INVALID_ARGUMENT', /gap: no part has indexes 0 to 5 of dimension 0/);
  const packed = { dtype: 'F4', shape: [2, 4], data: Buffer.alloc(4) };
  await publisher.store.publish('model', { 'm.safetensors': safetensors({ w, packed }) });
  const cases: [object[], RegExp][] = [
    [[{ name: 'w', dim: 2, start: 0, end: 1 }], /has no dimension 2/],
    [[{ name: 'w', dim: 0, start: 60, end: 65 }], /no range from 60 to 65/],
    [[{ name: 'w', dim: 0, start: 0 }], /end of "w" must be/],
    [[{ name: 'packed', dim: 1, start: 1, end: 3 }], /cut through a byte of F4/],
    [
      [
        { name: 'w', ...rows },
        { name: 'w', ...columns },
      ],
      /two slices of "w"/,
    ],
  ];
  for (const [wanted, message] of cases)
    await refuses(reader.store.fetchTensors('model', wanted as never, publisher.here), 'INVALID_ARGUMENT', message);
});
