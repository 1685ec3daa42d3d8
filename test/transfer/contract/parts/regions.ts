import assert from 'node:assert/strict';
import { assertBytes } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { assertMemory, freshBytes } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function regions({ test }: Contract): void {
  test('allocated memory starts as zeros, and its views share it', async (rig) => {
    await using region = await rig.engine.allocate(10_001);
    assert.equal(region.byteLength, 10_001);
    assertBytes(region.view(), Buffer.alloc(10_001));
    region.view(4094, 5).write('hello');
    assert.equal(region.view().toString('utf8', 4094, 4099), 'hello');
    assert.equal(region.view(4094).byteLength, 10_001 - 4094);
  });

  test('a registered region is the memory of its view, not a copy', async (rig) => {
    const view = new Uint8Array(new SharedArrayBuffer(100), 7, 50);
    await using region = await rig.engine.register(view);
    assert.equal(region.byteLength, 50);
    view[0] = 1;
    region.view(49, 1)[0] = 2;
    assert.deepEqual([region.view()[0], view[49]], [1, 2]);
  });

  test('a region is private until it is exposed, and then read-only', async (rig) => {
    const region = rig.adopt(await rig.owner.allocate(4096));
    assert.deepEqual(await rig.peer.regions(), []);
    await assert.rejects(rig.peer.region('late'), withCode('REGION_NOT_FOUND'));

    await region.expose({ name: 'late' });
    await using remote = await rig.peer.region('late');
    assert.deepEqual([remote.name, remote.byteLength, remote.access], ['late', 4096, 'read-only']);
  });

  test('regions() lists what is exposed now', async (rig) => {
    const list = async () =>
      (await rig.peer.regions())
        .map(({ name, byteLength, access, transport }) => [name, byteLength, access, transport])
        .sort();
    const { transport } = rig.options;
    const allocated = rig.adopt(await rig.owner.allocate(5000, { name: 'a/模型 1' }));
    rig.adopt(await rig.owner.register(77, { name: 'b', access: 'read-write' }));
    const registeredEntry = ['b', 77, 'read-write', transport === 'shm' ? 'tcp' : transport];

    assert.deepEqual(await list(), [['a/模型 1', 5000, 'read-only', transport], registeredEntry]);
    await allocated.close();
    assert.deepEqual(await list(), [registeredEntry]);
  });

  for (const registered of [false, true]) {
    const kind = registered ? 'registered' : 'allocated';

    test(`${kind} memory of the owner can be read and written`, async (rig) => {
      const target = await rig.target(100_003, { registered });
      const { local } = await rig.source(100_003);
      await target.remote.read(local);
      assertBytes(local.view(), target.expected);

      target.expected = freshBytes(100_003);
      local.view().set(target.expected);
      await target.remote.write(local);
      await assertMemory(target);
    });

    test(`a reader sees later changes to read-only ${kind} memory`, async (rig) => {
      const { region, remote, expected } = await rig.target(9000, { registered, access: 'read-only' });
      const { local } = await rig.source(9000);
      await remote.read(local);
      assertBytes(local.view(), expected);

      await region.fill(0);
      await remote.read(local);
      assertBytes(local.view(), await region.bytes());
    });
  }

  test('a name in use is refused, and stays with its region', async (rig) => {
    const { name, remote, expected } = await rig.target(4096);
    const rival = rig.adopt(await rig.owner.allocate(4096));
    await assert.rejects(rival.expose({ name }), { code: 'NAME_IN_USE' });
    await assert.rejects(rig.owner.allocate(4096, { name }), { code: 'NAME_IN_USE' });

    const { local } = await rig.source(4096);
    await remote.read(local);
    assertBytes(local.view(), expected);
    await rival.expose({ name: 'still usable' });
  });

  test('a region has one name at a time, and its access never changes', async (rig) => {
    await using first = await rig.engine.allocate(4096, { name: 'one' });
    await assert.rejects(first.expose({ name: 'two' }), withCode('INVALID_ARGUMENT'));

    rig.adopt(await rig.engine.allocate(4096, { name: 'one', replace: true }));
    await assert.rejects(first.expose({ name: 'two', access: 'read-write' }), withCode('INVALID_ARGUMENT'));
    await first.expose({ name: 'two', access: 'read-only' });
  });
}
