import fc from 'fast-check';
import { KiB } from '../../../support/bytes.js';
import { assertMemory, renew, type Source, type Target } from '../../../support/rig.js';
import { forAll, type Contract } from '../contract.js';

interface Pages {
  pageSize: number;
  localPages: number[] | Uint32Array;
  remotePages: number[] | Uint32Array;
  localOffset?: number;
  remoteOffset?: number;
  localStride?: number;
  remoteStride?: number;
}

/** Makes the call, and the same change to the expected bytes. */
function movePages(method: 'readPages' | 'writePages', source: Source, target: Target, pages: Pages): Promise<void> {
  const { pageSize, localOffset = 0, remoteOffset = 0, localStride = pageSize, remoteStride = pageSize } = pages;
  for (const [index, localPage] of pages.localPages.entries()) {
    const local = source.expected.subarray(localOffset + localPage * localStride).subarray(0, pageSize);
    const remote = target.expected.subarray(remoteOffset + pages.remotePages[index]! * remoteStride);
    if (method === 'readPages') local.set(remote.subarray(0, pageSize));
    else remote.set(local);
  }
  return target.remote[method](source.local, pages);
}

const layouts: Record<string, Pages> = {
  'scattered pages': { pageSize: 4 * KiB, localPages: [7, 0, 3], remotePages: new Uint32Array([1, 15, 8]) },
  'runs that are adjacent on both sides, or on one only': {
    pageSize: 4 * KiB,
    localPages: new Uint32Array([0, 1, 2, 4, 5, 6, 10, 12, 14]),
    remotePages: [3, 4, 5, 9, 8, 7, 12, 13, 14],
  },
  'offsets and strides': {
    ...{ pageSize: 1000, localPages: [0, 1, 2, 9], remotePages: [4, 5, 6, 0] },
    ...{ localOffset: 17, remoteOffset: 4001, localStride: 1500, remoteStride: 8192 },
  },
  'a last page that ends with the region, though its stride does not': {
    ...{ pageSize: 100, localPages: [1], remotePages: [1] },
    ...{ localStride: 64 * KiB - 100, remoteStride: 64 * KiB - 100 },
  },
  'page lists that are views into a larger array': {
    pageSize: 512,
    localPages: new Uint32Array([99_999, 2, 5, 99_999]).subarray(1, 3),
    remotePages: new Uint32Array([99_999, 99_999, 6, 1]).subarray(2),
  },
  'no pages': { pageSize: 4 * KiB, localPages: [], remotePages: [] },
};

const slots = Array.from({ length: 24 }, (_, index) => index);
const anyLayout = fc.tuple(fc.integer({ min: 1, max: 5000 }), fc.nat(slots.length)).chain(([pageSize, count]) => {
  const size = { minLength: count, maxLength: count };
  const pageList = fc.oneof(fc.subarray(slots, size), fc.shuffledSubarray(slots, size));
  const stride = fc.oneof(fc.constant(pageSize), fc.integer({ min: pageSize, max: 6000 }));
  return fc.record({
    pageSize: fc.constant(pageSize),
    localPages: pageList,
    remotePages: pageList,
    localOffset: fc.nat(5000),
    remoteOffset: fc.nat(5000),
    localStride: stride,
    remoteStride: stride,
  });
});

export function pages({ test, scale }: Contract): void {
  for (const method of ['readPages', 'writePages'] as const) {
    test(`${method} with typical and edge layouts`, async (rig) => {
      const source = await rig.source(64 * KiB);
      const target = await rig.target(64 * KiB);
      for (const [name, layout] of Object.entries(layouts)) {
        renew(source);
        await movePages(method, source, target, layout)
          .then(() => assertMemory(source, target))
          .catch((cause: unknown) => Promise.reject(new Error(`failed with ${name}`, { cause })));
      }
    });

    test(`${method} with any layout acts like copies`, async (rig) => {
      const source = await rig.source(150 * KiB);
      const target = await rig.target(150 * KiB);
      await forAll(scale, anyLayout, async (layout) => {
        renew(source);
        await movePages(method, source, target, layout);
        await assertMemory(source, target);
      });
    });

    test(`${method} with very many pages that cannot be merged`, async (rig) => {
      const count = 5 * scale.manyCount;
      const source = await rig.source(count * 256);
      const target = await rig.target(count * 256);
      const localPages = Uint32Array.from({ length: count }, (_, index) => index);
      await movePages(method, source, target, { pageSize: 256, localPages, remotePages: localPages.toReversed() });
      await assertMemory(source, target);
    });
  }

  test('one page can be copied to many', async (rig) => {
    const source = await rig.source(4 * KiB);
    const target = await rig.target(4 * KiB);
    await movePages('writePages', source, target, { pageSize: 512, localPages: [1, 1, 1], remotePages: [0, 1, 5] });
    await movePages('readPages', source, target, { pageSize: 512, localPages: [2, 3, 7], remotePages: [6, 6, 6] });
    await assertMemory(source, target);
  });
}
