import assert from 'node:assert/strict';
import type { Contract } from '../contract.js';

export function stats({ test }: Contract): void {
  test('stats count the calls that this engine made, by peer and by path', async (outer) => {
    const rig = await outer.fresh();
    const other = await rig.addOwner();
    const { local } = await rig.source(100_000);
    const first = await rig.target(100_000);
    const second = await other.target(100_000);
    await first.remote.read(local);
    await first.remote.write(local, { length: 300 });
    await second.remote.writePages(local, { pageSize: 1000, localPages: [0, 2], remotePages: [5, 1] });

    const totals = rig.engine.stats();
    assert.deepEqual([totals.bytesRead, totals.bytesWritten, totals.errors], [100_000, 2300, 0]);
    assert.deepEqual([totals.regions, totals.peers.length], [1, 2]);
    assert.ok(totals.requests >= 3);

    for (const [{ owner }, bytesRead, bytesWritten] of [
      [rig, 100_000, 300],
      [other, 0, 2000],
    ] as const) {
      const peer = totals.peers.find(({ id }) => id === owner.id)!;
      assert.deepEqual([peer.address, peer.transport], [owner.address, rig.options.transport]);
      assert.deepEqual([peer.bytesRead, peer.bytesWritten, peer.errors], [bytesRead, bytesWritten, 0]);
      assert.ok(peer.queueTimeMs >= 0);
      const used = peer.paths.filter((path) => path.bytes > 0);
      assert.ok(used.every((path) => path.transport === rig.options.transport && path.up && path.requests > 0));
      assert.equal(
        used.reduce((sum, path) => sum + path.bytes, 0),
        bytesRead + bytesWritten,
      );
    }

    const served = await rig.owner.stats();
    assert.deepEqual([served.bytesRead, served.bytesWritten, served.regions], [0, 0, 1]);
  });

  test('stats count a failed call, and keep the totals of a closed peer', async (outer) => {
    const rig = await outer.fresh();
    const { local } = await rig.source(1000);
    const { remote, region } = await rig.target(1000);
    await remote.read(local);
    await region.close();
    await assert.rejects(remote.read(local), { code: 'REGION_GONE' });
    await rig.peer.close();
    await local.close();

    const { bytesRead, errors, regions, peers } = rig.engine.stats();
    assert.deepEqual({ bytesRead, errors, regions, peers }, { bytesRead: 1000, errors: 1, regions: 0, peers: [] });
  });
}
