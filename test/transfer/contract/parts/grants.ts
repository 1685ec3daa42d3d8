import assert from 'node:assert/strict';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { freshBytes } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function grants({ test }: Contract): void {
  for (const ownKey of [false, true]) {
    const kind = ownKey ? 'a grant with its own key' : 'a grant';

    test(`${kind} reaches its part of a private region, and no more`, async (rig) => {
      const region = rig.adopt(await rig.owner.allocate(100_000));
      await region.fill(1);
      const expected = pattern(100_000, 1);
      const grant = await region.grant({ access: 'read-write', offset: 4099, length: 50_000, ownKey });
      const remote = await rig.peer.open(grant.token);
      assert.deepEqual(
        [remote.byteLength, remote.access, remote.transport],
        [50_000, 'read-write', rig.options.transport],
      );

      const seen = Buffer.alloc(50_000);
      await remote.read(seen);
      assertBytes(seen, expected.subarray(4099, 54_099));
      const bytes = freshBytes(1000);
      await remote.write(bytes, { remoteOffset: 49_000 });
      expected.set(bytes, 53_099);
      await assert.rejects(remote.write(bytes, { remoteOffset: 49_001 }), withCode('OUT_OF_RANGE'));
      assertBytes(await region.bytes(), expected);
      assert.deepEqual(await rig.peer.regions(), []);

      await grant.close();
      await assert.rejects(remote.read(seen), withCode('REGION_GONE'));
      await assert.rejects(remote.write(bytes), withCode('REGION_GONE'));
      await assert.rejects(rig.peer.open(grant.token), withCode('REGION_GONE'));
      assertBytes(await region.bytes(), expected);
    });

    test(`closing ${kind} fences its writes, while those under another go on`, async (rig) => {
      const half = 512 * KiB;
      const region = rig.adopt(await rig.owner.allocate(2 * half));
      const { local } = await rig.source(half);
      const kept = await rig.peer.open((await region.grant({ access: 'read-write', offset: half, ownKey })).token);
      for (let round = 1; round <= 3; round++) {
        const grant = await region.grant({ access: 'read-write', length: half, ownKey });
        const remote = await rig.peer.open(grant.token);
        await remote.write(local);
        const flood = async () => {
          for (;;) await remote.write(local);
        };
        const floods = Array.from({ length: 4 }, () => assert.rejects(flood(), withCode('REGION_GONE')));
        const others = Array.from({ length: 4 }, () => kept.write(local));
        await grant.closeAndFill(round, 0, half);
        await Promise.all([...floods, ...others]);
        assertBytes(await region.bytes(), Buffer.concat([pattern(half, round), local.view()]));
      }
    });
  }

  test('a grant is read-only and whole by default, whatever the region is exposed with', async (rig) => {
    const { region, expected } = await rig.target(MiB);
    const remote = await rig.peer.open((await region.grant()).token);
    const seen = Buffer.alloc(MiB);
    await assert.rejects(remote.write(seen), withCode('ACCESS_DENIED'));
    await remote.read(seen);
    assertBytes(seen, expected);
  });

  test('a region that is exposed read-only can be written under a grant', async (rig) => {
    const region = rig.adopt(await rig.owner.allocate(4096, { name: 'granted too' }));
    const grant = await region.grant({ access: 'read-write' });
    const [named, granted] = [await rig.peer.region('granted too'), await rig.peer.open(grant.token)];
    assert.equal(granted.transport, rig.options.transport);
    const [bytes, seen] = [freshBytes(4096), Buffer.alloc(4096)];
    await granted.write(bytes);
    await named.read(seen);
    assertBytes(seen, bytes);
  });

  test('a grant for one peer is refused to another, and a token is good only where it was made', async (rig) => {
    const region = rig.adopt(await rig.owner.allocate(64));
    const [ours, theirs] = [
      await region.grant({ to: { id: rig.engine.id } }),
      await region.grant({ to: { id: 'other' } }),
    ];
    await rig.peer.open(ours.token);
    await assert.rejects(rig.peer.open(theirs.token), withCode('ACCESS_DENIED'));
    await assert.rejects((await rig.addOwner()).peer.open(ours.token), withCode('REGION_GONE'));
  });

  test('closing a region closes its grants', async (rig) => {
    const region = await rig.owner.allocate(64);
    const grant = await region.grant();
    const remote = await rig.peer.open(grant.token);
    await region.close();
    await assert.rejects(remote.read(Buffer.alloc(64)), withCode('REGION_GONE'));
    await grant.close();
    assert.equal((await rig.owner.stats()).grants, 0);
  });
}
