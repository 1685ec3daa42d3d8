import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withFailures } from '../../../support/errors.js';
import { assertMemory } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function batches({ test, scale }: Contract): void {
  test('a batch mixes reads and writes, peers, regions and kinds of local memory', async (rig) => {
    const other = await rig.addOwner();
    assert.notEqual(other.peer.id, rig.peer.id);
    const source = await rig.source(300 * KiB);
    const first = await rig.target(200 * KiB);
    const second = await other.target(200 * KiB);
    const third = await other.target(1000, { registered: true });
    const { local } = source;
    const plain = Buffer.alloc(500);

    await rig.engine.transfer([
      { op: 'read', local, remote: first.remote, localOffset: 1, remoteOffset: 2, length: 70_000 },
      { op: 'write', local, remote: second.remote, localOffset: 100_000, remoteOffset: 5, length: 90_000 },
      { op: 'write', local, remote: first.remote, localOffset: 100_000, remoteOffset: 80_000, length: 33 },
      { op: 'read', local, remote: second.remote, localOffset: 200_000, remoteOffset: 100_000, length: 0 },
      { op: 'read', local: plain, remote: third.remote },
    ]);
    first.expected.copy(source.expected, 1, 2, 70_002);
    source.expected.copy(second.expected, 5, 100_000, 190_000);
    source.expected.copy(first.expected, 80_000, 100_000, 100_033);
    await assertMemory(source, first, second, third);
    assertBytes(plain, third.expected.subarray(0, 500));
  });

  test('a batch of very many items completes', async (rig) => {
    const length = 64;
    const source = await rig.source(scale.manyCount * length);
    const target = await rig.target(scale.manyCount * length);
    const items = Array.from({ length: scale.manyCount }, (_, index) => {
      const offset = index * length;
      const op = index % 5 < 3 ? ('write' as const) : ('read' as const);
      const [from, to] = op === 'write' ? [source, target] : [target, source];
      from.expected.copy(to.expected, offset, offset, offset + length);
      return { op, local: source.local, remote: target.remote, localOffset: offset, remoteOffset: offset, length };
    });
    await rig.engine.transfer(items);
    await assertMemory(source, target);
  });

  test('an empty batch succeeds', async (rig) => {
    assert.equal(await rig.engine.transfer([]), undefined);
  });

  test('each bad item of a batch fails alone, and the rest have landed when it rejects', async (rig) => {
    const departed = await rig.addOwner();
    const source = await rig.source(512 * KiB);
    const good = await rig.target(512 * KiB);
    const readOnly = await rig.target(4096, { access: 'read-only' });
    const gone = await rig.target(4096);
    const unreachable = await departed.target(4096);
    await gone.region.close();
    await departed.owner.close();
    await departed.peer.closed;
    const { local } = source;

    await assert.rejects(
      rig.engine.transfer([
        { op: 'write', local, remote: readOnly.remote, length: 100 },
        { op: 'write', local, remote: good.remote, length: 256 * KiB },
        { op: 'write', local, remote: good.remote, remoteOffset: 512 * KiB - 99, length: 100 },
        { op: 'write', local, remote: gone.remote, length: 100 },
        { op: 'read', local, remote: good.remote, localOffset: 300 * KiB, remoteOffset: 300 * KiB },
        { op: 'write', local, remote: unreachable.remote, length: 100 },
      ]),
      withFailures({ 0: 'ACCESS_DENIED', 2: 'OUT_OF_RANGE', 3: 'REGION_GONE', 5: 'PEER_UNREACHABLE' }),
    );
    source.expected.copy(good.expected, 0, 0, 256 * KiB);
    good.expected.copy(source.expected, 300 * KiB, 300 * KiB);
    await assertMemory(source, good, readOnly);
  });
}
