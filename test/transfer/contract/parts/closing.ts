import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { assertMemory, freshBytes } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function closing({ test }: Contract): void {
  test('a closed allocated region gives no views, and its old views read zeros', async (rig) => {
    const { local } = await rig.source(20_000);
    const view = local.view(5000, 10_000);
    await Promise.all([local.close(), local.close()]);

    assertBytes(view, Buffer.alloc(10_000));
    assert.throws(() => local.view(), withCode('CLOSED'));
    await assert.rejects(local.expose({ name: 'closed' }), withCode('CLOSED'));
  });

  test('a closed registered region keeps its bytes, and can be registered again', async (rig) => {
    const { remote, expected } = await rig.target(5000);
    const view = new Uint8Array(new SharedArrayBuffer(5000));
    for (let round = 0; round < 2; round++) {
      view.fill(0);
      const region = await rig.engine.register(view);
      await remote.read(region);
      await region.close();
      assertBytes(view, expected);
      await assert.rejects(remote.read(region), withCode('CLOSED'));
    }
  });

  test('a closed handle is refused, and other handles for its name go on', async (rig) => {
    const source = await rig.source(4096);
    const target = await rig.target(4096);
    const handle = await rig.peer.region(target.name);
    await handle[Symbol.asyncDispose]();
    await handle.close();

    await assert.rejects(handle.write(source.local), withCode('CLOSED'));
    await target.remote.read(source.local);
    assertBytes(source.local.view(), target.expected);
  });

  test('a peer closed from this side is closed, and connect makes a new one', async (outer) => {
    const rig = await outer.addOwner();
    const source = await rig.source(4096);
    const target = await rig.target(4096);
    const reverse = await rig.owner.connect(rig.engine.address);
    await rig.peer[Symbol.asyncDispose]();
    await rig.peer.close();

    assert.equal(await rig.peer.closed, undefined);
    assert.equal(await reverse.closed(), undefined);
    await assert.rejects(target.remote.write(source.local), withCode('CLOSED'));
    await assert.rejects(rig.peer.region(target.name), withCode('CLOSED'));
    await assert.rejects(rig.peer.regions(), withCode('CLOSED'));
    await assert.rejects(rig.peer.notify('hello'), withCode('CLOSED'));
    await assertMemory(target);

    const next = await rig.engine.connect(rig.owner.address);
    assert.notEqual(next, rig.peer);
    await (await next.region(target.name)).read(source.local);
    assertBytes(source.local.view(), target.expected);
  });

  test('a peer closed from the other side is unreachable, and no write of it lands', async (outer) => {
    const rig = await outer.addOwner();
    const source = await rig.source(4096);
    const target = await rig.target(4096);
    await (await rig.owner.connect(rig.engine.address)).close();

    await assert.rejects(target.remote.write(source.local), withCode('PEER_UNREACHABLE'));
    assert.equal(await rig.peer.closed, undefined);
    await assert.rejects(target.remote.read(source.local), withCode('PEER_UNREACHABLE'));
    await assert.rejects(rig.peer.notify('hello'), withCode('PEER_UNREACHABLE'));
    await assertMemory(source, target);
  });

  test('a closed engine has closed its peers and regions, and refuses every call', async (outer) => {
    const rig = await outer.fresh();
    const { engine } = rig;
    const { local } = await rig.source(4096);
    const target = await rig.target(4096);
    const reverse = await rig.owner.connect(engine.address);
    await Promise.all([engine[Symbol.asyncDispose](), engine.close()]);

    assert.equal(await rig.peer.closed, undefined);
    assert.equal(await reverse.closed(), undefined);
    assert.throws(() => local.view(), withCode('CLOSED'));
    await assert.rejects(target.remote.write(freshBytes(4096)), withCode('CLOSED'));
    await assert.rejects(engine.allocate(4096), withCode('CLOSED'));
    await assert.rejects(engine.register(new Uint8Array(new SharedArrayBuffer(8))), withCode('CLOSED'));
    await assert.rejects(engine.connect(rig.owner.address), withCode('CLOSED'));
    await assert.rejects(engine.transfer([{ op: 'write', local, remote: target.remote }]), withCode('CLOSED'));
    await assertMemory(target);
  });

  for (const resource of ['local region', 'handle', 'peer', 'engine'] as const) {
    test(`closing the ${resource} lets a write in flight finish`, async (outer) => {
      const rig = await outer.fresh();
      const { local, expected } = await rig.source(128 * KiB);
      const { remote, region } = await rig.target(128 * KiB);
      const closable = { 'local region': local, handle: remote, peer: rig.peer, engine: rig.engine }[resource];
      await Promise.all([remote.write(local), closable.close()]);
      assertBytes(await region.bytes(), expected);
    });
  }
}
