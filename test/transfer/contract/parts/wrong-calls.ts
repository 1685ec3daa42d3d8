import assert from 'node:assert/strict';
import type { FarlaneError, Region, RemoteRegion } from 'farlane';
import { assertBytes } from '../../../support/bytes.js';
import { withCode, withFailures } from '../../../support/errors.js';
import { assertMemory, freshBytes, type Rig } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

const LOCAL_BYTES = 8192;
const REMOTE_BYTES = 16_384;
const twoPages = { pageSize: 4096, localPages: [0, 1], remotePages: [1, 0] };

type Code = FarlaneError['code'];

const wrongRanges: [Code, unknown][] = [
  ['OUT_OF_RANGE', { length: LOCAL_BYTES + 1 }],
  ['OUT_OF_RANGE', { localOffset: 1, length: LOCAL_BYTES }],
  ['OUT_OF_RANGE', { localOffset: LOCAL_BYTES + 1 }],
  ['OUT_OF_RANGE', { remoteOffset: REMOTE_BYTES - LOCAL_BYTES + 1 }],
  ['OUT_OF_RANGE', { remoteOffset: REMOTE_BYTES + 1, length: 0 }],
  // These would pass if a number were cut to 32 bits.
  ['OUT_OF_RANGE', { remoteOffset: 2 ** 32 }],
  ['OUT_OF_RANGE', { length: 2 ** 32 + 1 }],
  ['OUT_OF_RANGE', { remoteOffset: Number.MAX_SAFE_INTEGER, length: 2 }],
  ...['localOffset', 'remoteOffset', 'length'].flatMap((option) =>
    [-1, 0.5, NaN, Infinity, '1', 1n].map((value): [Code, unknown] => ['INVALID_ARGUMENT', { [option]: value }]),
  ),
  ['INVALID_ARGUMENT', { offset: 1 }],
  ['INVALID_ARGUMENT', { timeoutMs: -1 }],
  ['INVALID_ARGUMENT', { signal: {} }],
  ['INVALID_ARGUMENT', { notify: 7 }],
  ['INVALID_ARGUMENT', 4096],
];

// The first page is always right, so a check that comes too late changes memory.
const wrongPages: [Code, object][] = [
  ['OUT_OF_RANGE', { localPages: [0, 2] }],
  ['OUT_OF_RANGE', { remotePages: [0, 4] }],
  ['OUT_OF_RANGE', { remotePages: new Uint32Array([0, 2 ** 20]) }],
  ['OUT_OF_RANGE', { remotePages: new Uint32Array([0, 2 ** 32 - 1]) }],
  ['OUT_OF_RANGE', { localOffset: 1 }],
  ['OUT_OF_RANGE', { localStride: 4097 }],
  ['OUT_OF_RANGE', { remotePages: [0, 1], remoteOffset: 8193 }],
  ['OUT_OF_RANGE', { remotePages: [0, 4096], remoteStride: 2 ** 52 }],
  ['INVALID_ARGUMENT', { remotePages: [0] }],
  ['INVALID_ARGUMENT', { remotePages: [0, -1] }],
  ['INVALID_ARGUMENT', { remotePages: [0, 1.5] }],
  ['INVALID_ARGUMENT', { remotePages: [0, '1'] }],
  ['INVALID_ARGUMENT', { localPages: '01' }],
  ['INVALID_ARGUMENT', { localPages: undefined }],
  ['INVALID_ARGUMENT', { pageSize: undefined }],
  ['INVALID_ARGUMENT', { pageSize: -4096 }],
  ['INVALID_ARGUMENT', { remoteStride: -4096 }],
  ['INVALID_ARGUMENT', { length: 1 }],
];

const wrongLocals = [undefined, null, 'text', 8192, [1, 2], new ArrayBuffer(8192), { byteLength: 8192 }];

function everyCall(remote: RemoteRegion, local: Region | Uint8Array, options = {}): (() => Promise<void>)[] {
  return [
    () => remote.read(local, options),
    () => remote.write(local, options),
    () => remote.readPages(local, { ...twoPages, ...options }),
    () => remote.writePages(local, { ...twoPages, ...options }),
  ];
}

/** Passing a promise, not a function, makes a call that throws fail the test. */
async function assertRefused(call: Promise<unknown>, code: Code, argument: unknown): Promise<void> {
  await assert.rejects(call, withCode(code)).catch((cause: unknown) => {
    throw Object.assign(new Error(`the call was not refused with ${code}`, { cause }), { argument });
  });
}

/** Runs wrong calls, then checks that no memory changed and that the connection still works. */
async function leavesNoTrace(rig: Rig, misuse: (remote: RemoteRegion, local: Region) => Promise<void>): Promise<void> {
  const source = await rig.source(LOCAL_BYTES);
  const target = await rig.target(REMOTE_BYTES);
  await misuse(target.remote, source.local);
  await assertMemory(source, target);
  await target.remote.read(source.local);
  assertBytes(source.local.view(), target.expected.subarray(0, LOCAL_BYTES));
}

export function wrongCalls({ test }: Contract): void {
  test('a wrong range or option is refused, and changes no memory', (rig) =>
    leavesNoTrace(rig, async (remote, region) => {
      const plain = freshBytes(LOCAL_BYTES);
      const before = Buffer.from(plain);
      for (const local of [region, plain]) {
        for (const [code, options] of wrongRanges) {
          await assertRefused(remote.read(local, options as never), code, options);
          await assertRefused(remote.write(local, options as never), code, options);
        }
      }
      assertBytes(plain, before);
    }));

  test('a view bounds a call, though its region goes on', (rig) =>
    leavesNoTrace(rig, async (remote, local) => {
      await assert.rejects(remote.read(local.view(0, 100), { length: 101 }), withCode('OUT_OF_RANGE'));
      await assert.rejects(remote.readPages(local.view(0, 5000), twoPages), withCode('OUT_OF_RANGE'));
    }));

  test('one wrong page or option refuses all pages, and changes no memory', (rig) =>
    leavesNoTrace(rig, async (remote, local) => {
      for (const [code, options] of wrongPages) {
        await assertRefused(remote.readPages(local, { ...twoPages, ...options }), code, options);
        await assertRefused(remote.writePages(local, { ...twoPages, ...options }), code, options);
      }
      await assertRefused(remote.writePages(local, undefined as never), 'INVALID_ARGUMENT', undefined);
    }));

  test('local memory of a wrong type is refused', (rig) =>
    leavesNoTrace(rig, async (remote) => {
      for (const local of wrongLocals) {
        for (const call of everyCall(remote, local as never)) await assertRefused(call(), 'INVALID_ARGUMENT', local);
      }
    }));

  test('a malformed batch is refused', (rig) =>
    leavesNoTrace(rig, async (remote, local) => {
      const item = { op: 'write', local, remote } as const;
      await assertRefused(rig.engine.transfer(item as never), 'INVALID_ARGUMENT', 'not a list');
      await assertRefused(rig.engine.transfer([item], { retries: 1 } as never), 'INVALID_ARGUMENT', 'retries');
      for (const wrong of [null, { ...item, op: 'copy' }, { ...item, remote: local }, { ...item, size: 1 }]) {
        await assert.rejects(rig.engine.transfer([wrong as never]), withFailures({ 0: 'INVALID_ARGUMENT' }));
      }
    }));

  test('a closed local region and its views are refused', (rig) =>
    leavesNoTrace(rig, async (remote) => {
      const { local: region } = await rig.source(LOCAL_BYTES);
      const locals = [region, region.view(), region.view().subarray(0)];
      await region.close();
      for (const local of locals) {
        for (const call of everyCall(remote, local)) await assert.rejects(call(), withCode('CLOSED'));
      }
    }));

  test('a call that is already aborted rejects with the reason, and changes no memory', (rig) =>
    leavesNoTrace(rig, async (remote, local) => {
      const reason = new Error('no longer wanted');
      const signal = AbortSignal.abort(reason);
      const calls = [
        ...everyCall(remote, local, { signal }),
        () => rig.engine.transfer([{ op: 'write', local, remote }], { signal }),
        () => rig.engine.connect(rig.owner.address, { signal }),
        () => rig.peer.region(remote.name, { signal }),
        () => rig.peer.regions({ signal }),
      ];
      for (const call of calls) await assert.rejects(call(), (error) => error === reason);
    }));

  for (const registered of [false, true]) {
    test(`read-only ${registered ? 'registered' : 'allocated'} memory refuses writes`, async (rig) => {
      const { local } = await rig.source(LOCAL_BYTES);
      const target = await rig.target(LOCAL_BYTES, { access: 'read-only', registered });
      await assert.rejects(target.remote.write(local), withCode('ACCESS_DENIED'));
      await assert.rejects(target.remote.write(Buffer.alloc(1)), withCode('ACCESS_DENIED'));
      await assert.rejects(target.remote.writePages(local, twoPages), withCode('ACCESS_DENIED'));
      await assertMemory(target);
      await target.remote.read(local);
      assertBytes(local.view(), target.expected);
    });
  }

  test('a peer refuses wrong names, messages and options', async ({ peer }) => {
    await assert.rejects(peer.region('absent'), withCode('REGION_NOT_FOUND'));
    await assert.rejects(peer.region(7 as never), withCode('INVALID_ARGUMENT'));
    await assert.rejects(peer.region('absent', { folow: false } as never), withCode('INVALID_ARGUMENT'));
    await assert.rejects(peer.region('absent', { follow: 'no' } as never), withCode('INVALID_ARGUMENT'));
    await assert.rejects(peer.notify({ text: 'hello' } as never), withCode('INVALID_ARGUMENT'));
    await assert.rejects(peer.notify(undefined as never), withCode('INVALID_ARGUMENT'));
  });

  test('an absent peer is unreachable, and the error says where it was sought', async (rig) => {
    const departed = await rig.options.host.startEngine(rig.options.owner);
    await departed.close();
    await assert.rejects(rig.engine.connect(departed.address), (error: Error) => {
      assert.ok(error.message.includes(departed.address), error.message);
      return withCode('PEER_UNREACHABLE')(error);
    });
  });
}
