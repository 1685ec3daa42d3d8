import assert from 'node:assert/strict';
import { Adapter } from 'farlane/verbs';
import { assertBytes, KiB, MiB } from '../../../support/bytes.js';
import { freshBytes } from '../../../support/rig.js';
import { describeCard, failedRequests } from './card.js';
import { overLinks, Pair } from './pair.js';

// The two sides have their seams at different places, and the owner's limit is no power of two.
const OWNER_PIECE_BYTES = MiB;
const LOCAL_PIECE_BYTES = 256 * KiB;
const [local, owner] = [{ maxRegionBytes: LOCAL_PIECE_BYTES }, { maxRegionBytes: OWNER_PIECE_BYTES + 4 * KiB }];
const REGION_BYTES = 3 * owner.maxRegionBytes;
const links = overLinks('sim', 2, 'tcp');

describeCard('a region above the largest registration', { devices: [local, owner, local, owner] }, (card) => {
  const { fabric, test } = card;

  function assertAllWentOverRdma(pair: Pair): void {
    assert.deepEqual([pair.path('tcp').bytes, failedRequests(fabric)], [0, 0]);
  }

  test('is read and written whole', async () => {
    await using pair = await Pair.start(links);
    const flow = await pair.flow(REGION_BYTES);
    await flow.write();
    await flow.read();
    assert.equal(flow.remote.transport, 'rdma');
    assertAllWentOverRdma(pair);
  });

  test('has pages that lie across the seams of both sides', async () => {
    await using pair = await Pair.start(links);
    const flow = await pair.flow(REGION_BYTES);
    for (const pageCount of [3, 257, 3 * 257 * 4]) {
      await flow.movePages('writePages', pageCount);
      await flow.movePages('readPages', pageCount);
    }
    assertAllWentOverRdma(pair);
  });

  test('has small ranges that end at, begin at and cross a seam, and touch nothing else', async () => {
    await using pair = await Pair.start(links);
    const flow = await pair.flow(REGION_BYTES);
    const expected = Buffer.alloc(REGION_BYTES);
    for (const localShift of [-8, -7, -1, 0]) {
      for (const remoteShift of [-8, -3, 0]) {
        const view = flow.local.view(LOCAL_PIECE_BYTES + localShift, 8);
        const remoteOffset = 2 * OWNER_PIECE_BYTES + remoteShift;
        const bytes = freshBytes(8);
        view.set(bytes);
        expected.set(bytes, remoteOffset);
        await flow.remote.write(view, { remoteOffset });
        view.fill(0);
        await flow.remote.read(view, { remoteOffset });
        assertBytes(view, bytes);
      }
    }
    assertBytes(flow.memory, expected);
    assertAllWentOverRdma(pair);
  });

  for (const ownKey of [false, true]) {
    test(`has grants ${ownKey ? 'with their own keys' : 'that share its keys'}, across the seams`, async () => {
      await using pair = await Pair.start(links);
      const flow = await pair.flow(REGION_BYTES);
      const expected = Buffer.alloc(REGION_BYTES);
      for (const [offset, length] of [
        [OWNER_PIECE_BYTES - 5, 10],
        [OWNER_PIECE_BYTES, OWNER_PIECE_BYTES],
        [OWNER_PIECE_BYTES + 4321, 2 * OWNER_PIECE_BYTES],
        [REGION_BYTES - 1, 1],
      ] as const) {
        await using grant = await flow.region.grant({ access: 'read-write', offset, length, ownKey });
        const remote = await pair.peer.open(grant.token);
        const bytes = flow.refill().subarray(0, length);
        expected.set(bytes, offset);
        await remote.write(flow.local, { length });
        assertBytes(flow.memory, expected);
        await remote.read(flow.local.view(77, length));
        assertBytes(flow.local.view(77, length), bytes);
      }
      assertAllWentOverRdma(pair);
    });
  }

  test('leaves no piece behind when a later one is refused', async () => {
    await using pair = await Pair.start(overLinks('sim', 1, 'tcp'));
    const before = fabric.counters().memoryRegions;
    fabric.limitRoom('sim1', 2 * MiB);
    const flow = await pair.flow(REGION_BYTES);
    await flow.write();
    assert.deepEqual([flow.remote.transport, fabric.counters().memoryRegions], ['tcp', before]);
  });

  test('is refused by farlane/verbs, before anything is pinned', async () => {
    await using adapter = await Adapter.open({ device: 'sim0' });
    await assert.rejects(adapter.allocate(LOCAL_PIECE_BYTES + 1), {
      code: 'LIMIT_EXCEEDED',
      message: /with sim0: its largest registration is 262144 bytes/,
    });
    assert.equal(fabric.counters().calls.reg_mr, 0);
    await adapter.allocate(LOCAL_PIECE_BYTES);
  });
});
