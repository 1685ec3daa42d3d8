import type { Region } from 'farlane';
import { assertBytes } from '../../../support/bytes.js';
import { assertMemory, freshBytes, type Rig } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

const MARGIN_BYTES = 37;
const inner = (whole: Uint8Array) => whole.subarray(MARGIN_BYTES, -MARGIN_BYTES);

/** Each makes `whole`, and as the argument for a call the part of it between the margins. */
type MakeLocal = (rig: Rig, wholeBytes: number) => Promise<{ whole: Uint8Array; local: Uint8Array | Region }>;

const viewOf = (whole: Uint8Array) => Promise.resolve({ whole, local: inner(whole) });
const sharedBytes = (byteLength: number) => new Uint8Array(new SharedArrayBuffer(byteLength));
const plainBuffer: MakeLocal = (_, wholeBytes) => viewOf(Buffer.allocUnsafe(wholeBytes));

const kinds: Record<string, MakeLocal> = {
  'a plain Buffer': plainBuffer,
  'a Uint8Array': (_, wholeBytes) => viewOf(new Uint8Array(wholeBytes)),
  'a view of a SharedArrayBuffer that is not registered': (_, wholeBytes) => viewOf(sharedBytes(wholeBytes)),
  'a view of an allocated region': async (rig, wholeBytes) => {
    const region = rig.adopt(await rig.engine.allocate(wholeBytes + 5000));
    return viewOf(region.view(5000));
  },
  'a view of a registered region': async (rig, wholeBytes) => {
    const whole = sharedBytes(wholeBytes + 11).subarray(11);
    rig.adopt(await rig.engine.register(whole));
    return viewOf(whole);
  },
  'a view of which only a part is registered': async (rig, wholeBytes) => {
    const whole = sharedBytes(wholeBytes);
    rig.adopt(await rig.engine.register(whole.subarray(0, wholeBytes >> 1)));
    return viewOf(whole);
  },
  'a registered region': async (rig, wholeBytes) => {
    const whole = sharedBytes(wholeBytes);
    return { whole, local: rig.adopt(await rig.engine.register(inner(whole))) };
  },
};

async function checkAsLocal(rig: Rig, makeLocal: MakeLocal, byteLength: number): Promise<void> {
  const { whole, local } = await makeLocal(rig, byteLength + 2 * MARGIN_BYTES);
  const expected = freshBytes(whole.byteLength);
  whole.set(expected);
  const target = await rig.target(2 * byteLength);
  const { remote } = target;

  await remote.write(local);
  target.expected.set(inner(expected));
  await remote.read(local, { localOffset: 5, remoteOffset: byteLength });
  inner(expected).set(target.expected.subarray(byteLength, -5), 5);
  assertBytes(whole, expected, 'the local memory');

  // The gaps between the pages must survive a copy through a pool.
  const pageSize = byteLength >> 3;
  const layout = { pageSize, localOffset: 1, localPages: [5, 2], remotePages: [0, 3] };
  const localPage = (page: number) => inner(expected).subarray(1 + page * pageSize, 1 + (page + 1) * pageSize);
  await remote.readPages(local, layout);
  localPage(5).set(target.expected.subarray(0, pageSize));
  localPage(2).set(target.expected.subarray(3 * pageSize, 4 * pageSize));
  await remote.writePages(local, { ...layout, localPages: [6, 0] });
  target.expected.set(localPage(6), 0);
  target.expected.set(localPage(0), 3 * pageSize);
  assertBytes(whole, expected, 'the local memory');
  await assertMemory(target);
}

export function localMemory({ test, scale }: Contract): void {
  for (const [name, makeLocal] of Object.entries(kinds)) {
    test(`the local memory can be ${name}`, async (rig) => {
      await checkAsLocal(rig, makeLocal, 101);
      await checkAsLocal(rig, makeLocal, 70_001);
    });
  }

  test('the local memory can be a large plain Buffer', (rig) => checkAsLocal(rig, plainBuffer, scale.largeBytes + 1));

  test('many calls with plain Buffers at once keep their own bytes', async (rig) => {
    const length = 3001;
    const count = scale.manyCount / 4;
    const { remote, region } = await rig.target(count * length);
    const expected = freshBytes(count * length);
    const offsets = Array.from({ length: count }, (_, index) => index * length);

    await Promise.all(offsets.map((at) => remote.write(expected.subarray(at, at + length), { remoteOffset: at })));
    assertBytes(await region.bytes(), expected);
    const buffers = offsets.map(() => Buffer.alloc(length));
    await Promise.all(buffers.map((buffer, index) => remote.read(buffer, { remoteOffset: index * length })));
    assertBytes(Buffer.concat(buffers), expected);
  });
}
