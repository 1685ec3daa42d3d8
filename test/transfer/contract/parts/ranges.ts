import assert from 'node:assert/strict';
import fc from 'fast-check';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { assertMemory, renew, type Source, type Target } from '../../../support/rig.js';
import { forAll, type Contract } from '../contract.js';

interface Range {
  localOffset: number;
  remoteOffset: number;
  length: number;
}

/** Makes the call, and the same change to the expected bytes. */
function move(op: 'read' | 'write', source: Source, target: Target, range: Range): Promise<void> {
  const { localOffset, remoteOffset, length } = range;
  if (op === 'read') target.expected.copy(source.expected, localOffset, remoteOffset, remoteOffset + length);
  else source.expected.copy(target.expected, remoteOffset, localOffset, localOffset + length);
  return target.remote[op](source.local, range);
}

// Around the sizes at which a transport changes its method: a word, a cache line, inline data, an MTU, a slice.
const edgeLengths = [2, 8, 64, 220, 256, KiB, 4 * KiB, 16 * KiB, 64 * KiB, 256 * KiB].flatMap((length) => [
  length - 1,
  length,
  length + 1,
]);

export function ranges({ test, scale }: Contract): void {
  test('offsets default to 0, and the length to the rest of the local memory', async (rig) => {
    const source = await rig.source(1000);
    const target = await rig.target(3000);

    await target.remote.write(source.local);
    source.expected.copy(target.expected, 0);
    await target.remote.write(source.local, { localOffset: 900, remoteOffset: 2900 });
    source.expected.copy(target.expected, 2900, 900);
    await target.remote.read(source.local, { localOffset: 300, remoteOffset: 1500 });
    target.expected.copy(source.expected, 300, 1500);
    await assertMemory(source, target);
  });

  for (const op of ['read', 'write'] as const) {
    test(`a ${op} of an odd size and alignment changes its range and nothing else`, async (rig) => {
      const totalBytes = edgeLengths.reduce((sum, length) => sum + length + 16, 0);
      const source = await rig.source(totalBytes);
      const target = await rig.target(totalBytes);
      let offset = 0;
      for (const [index, length] of edgeLengths.entries()) {
        const range = { localOffset: offset + (index % 7), remoteOffset: offset + (index % 11), length };
        await move(op, source, target, range);
        offset += length + 16;
      }
      await assertMemory(source, target);
    });

    test(`a large unaligned ${op} arrives whole`, async (rig) => {
      const source = await rig.source(scale.largeBytes);
      const target = await rig.target(scale.largeBytes);
      await move(op, source, target, { localOffset: 3, remoteOffset: 61, length: scale.largeBytes - 100 });
      await assertMemory(source, target);
    });

    test(`a ${op} reaches the last byte of both regions`, async (rig) => {
      const source = await rig.source(4097);
      const target = await rig.target(1);
      await move(op, source, target, { localOffset: 4096, remoteOffset: 0, length: 1 });
      await assertMemory(source, target);
    });

    test(`a ${op} of no bytes succeeds, even at the very end`, async (rig) => {
      const source = await rig.source(100);
      const target = await rig.target(200);
      await target.remote[op](source.local, { length: 0 });
      await target.remote[op](source.local, { localOffset: 100, remoteOffset: 200 });
      await target.remote[op](new Uint8Array(0));
      await assertMemory(source, target);
    });
  }

  test('any sequence of reads and writes acts like copies', async (rig) => {
    const regionBytes = 160 * KiB;
    const source = await rig.source(regionBytes);
    const target = await rig.target(regionBytes);
    const call = fc.oneof(fc.nat(300), fc.nat(regionBytes)).chain((length) =>
      fc.record({
        op: fc.constantFrom('read', 'write'),
        localOffset: fc.nat(regionBytes - length),
        remoteOffset: fc.nat(regionBytes - length),
        length: fc.constant(length),
      }),
    );
    await forAll(scale, fc.array(call, { minLength: 1, maxLength: 6 }), async (calls) => {
      renew(source);
      for (const { op, ...range } of calls) await move(op, source, target, range);
      await assertMemory(source, target);
    });
  });

  test('many calls at once, in both directions, all complete', async (rig) => {
    const length = 100;
    const source = await rig.source(scale.manyCount * length);
    const target = await rig.target(scale.manyCount * length);
    await Promise.all(
      Array.from({ length: scale.manyCount }, (_, index) => {
        const remoteOffset = (scale.manyCount - 1 - index) * length;
        return move(index % 3 ? 'write' : 'read', source, target, {
          localOffset: index * length,
          remoteOffset,
          length,
        });
      }),
    );
    await assertMemory(source, target);
  });

  test('the source can be changed as soon as a write has resolved', async (rig) => {
    const { local, expected } = await rig.source(1024 * KiB);
    const { remote, region } = await rig.target(1024 * KiB);
    await remote.write(local);
    local.view().fill(0);
    assertBytes(await region.bytes(), expected);
  });

  test('a call that ends in time ignores its signal and its timeout', async (rig) => {
    const { local, expected } = await rig.source(4096);
    const { remote, region } = await rig.target(4096);
    const controller = new AbortController();
    assert.equal(await remote.write(local, { signal: controller.signal, timeoutMs: 60_000 }), undefined);
    controller.abort();
    assertBytes(await region.bytes(), expected);
    await remote.read(local);
  });
}
