import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { assertMemory } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function movingNames({ test, scale }: Contract): void {
  for (const registered of [false, true]) {
    const kind = registered ? 'registered' : 'allocated';

    test(`a handle follows its name to ${kind} memory, and leaves the old region alone`, async (rig) => {
      const source = await rig.source(8192);
      const old = await rig.target(8192, { registered: !registered });
      await old.remote.read(Buffer.alloc(8192));
      const next = await rig.target(8192, { name: old.name, replace: true, registered });

      await old.remote.write(source.local, { length: 4096 });
      source.expected.copy(next.expected, 0, 0, 4096);
      await old.remote.read(source.local);
      source.expected.set(next.expected);
      await assertMemory(source, old, next);
    });

    test(`closed ${kind} memory is gone, until another region takes its name`, async (rig) => {
      const source = await rig.source(4096);
      const { name, region, remote } = await rig.target(4096, { registered });
      await remote.write(source.local);
      await region.close();
      await assert.rejects(remote.read(source.local), withCode('REGION_GONE'));
      await assert.rejects(remote.write(source.local), withCode('REGION_GONE'));
      await assert.rejects(rig.peer.region(name), withCode('REGION_NOT_FOUND'));
      await assertMemory(source);

      const next = await rig.target(4096, { name, registered });
      await remote.read(source.local);
      assertBytes(source.local.view(), next.expected);
    });
  }

  test('size and access are checked against the region that has the name now', async (rig) => {
    const source = await rig.source(8192);
    const { name, remote } = await rig.target(4096, { access: 'read-only' });

    const larger = await rig.target(8192, { name, replace: true });
    await remote.write(source.local);
    larger.expected.set(source.expected);
    assert.deepEqual([remote.byteLength, remote.access], [8192, 'read-write']);

    const smaller = await rig.target(100, { name, replace: true });
    await assert.rejects(remote.write(source.local), withCode('OUT_OF_RANGE'));
    const readOnly = await rig.target(8192, { name, replace: true, access: 'read-only' });
    await assert.rejects(remote.write(source.local, { length: 100 }), withCode('ACCESS_DENIED'));
    await assertMemory(source, larger, smaller, readOnly);
  });

  test('with follow: false a handle is gone once the name has moved', async (rig) => {
    const source = await rig.source(4096);
    const old = await rig.target(4096);
    await using pinned = await rig.peer.region(old.name, { follow: false });
    await pinned.read(source.local);
    source.expected.set(old.expected);
    const next = await rig.target(4096, { name: old.name, replace: true });

    await assert.rejects(pinned.read(source.local), withCode('REGION_GONE'));
    await assert.rejects(pinned.write(Buffer.alloc(4096)), withCode('REGION_GONE'));
    await assertMemory(source, old, next);
  });

  test('a stale handle never reaches a new region under another name', async (rig) => {
    const source = await rig.source(4096);
    const old = await rig.target(4096);
    await old.remote.write(source.local);
    await old.region.close();
    const successor = await rig.target(4096);

    await assert.rejects(old.remote.write(source.local), withCode('REGION_GONE'));
    await assertMemory(successor);
  });

  test('while a name moves back and forth, each read sees one region whole', async (rig) => {
    const { local } = await rig.source(256 * KiB);
    const first = await rig.target(256 * KiB, { access: 'read-only' });
    const options = { name: first.name, replace: true, access: 'read-only' } as const;
    const second = await rig.target(256 * KiB, options);

    for (let round = 0; round < scale.propertyRuns; round++) {
      const holder = round % 2 === 0 ? first : second;
      let hasMoved = false;
      const readUntilMoved = async () => {
        while (!hasMoved) {
          await first.remote.read(local);
          assert.ok(
            [first, second].some(({ expected }) => expected.equals(local.view())),
            'a read mixed two regions',
          );
        }
      };
      await Promise.all([holder.region.expose(options).finally(() => (hasMoved = true)), readUntilMoved()]);
      await first.remote.read(local);
      assertBytes(local.view(), holder.expected);
    }
  });
}
