import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { assertMemory, freshBytes } from '../../../support/rig.js';
import { onEveryTransport, shm, tcp } from './support/cases.js';
import { checkedLoad, LOAD_BYTES } from './support/load.js';
import { startTarget, stop } from './support/processes.js';

onEveryTransport('a target in trouble', (setup) => {
  test('killed in mid-transfer: its calls reject, and those to another target go on', async () => {
    await using survivor = new HostProcess();
    await using scene = await startTarget(setup);
    const { host, rig } = scene;
    const other = await rig.addOwner({ host: survivor });
    const bystander = await checkedLoad(rig.engine, (await other.target(64 * KiB)).remote);
    const { remote } = await rig.target(LOAD_BYTES);
    const load = await checkedLoad(rig.engine, remote);
    await load.advance();

    await host.kill();
    // On shm the dead owner's memory is still mapped, so even the very next call could seem to succeed.
    const nextCall = assert.rejects(remote.write(Buffer.alloc(8)), withCode('PEER_UNREACHABLE'));
    await bystander.advance();
    await bystander.finish();
    await nextCall;
    assert.deepEqual(await load.failures(), ['PEER_UNREACHABLE']);
    assert.equal((await rig.peer.closed)?.code, 'PEER_UNREACHABLE');
    assert.deepEqual(
      rig.engine.stats().peers.map(({ id }) => id),
      [other.owner.id],
    );
  });

  test('stopped and continued in mid-transfer: no call fails', async () => {
    await using scene = await startTarget(setup);
    const { host, rig } = scene;
    const load = await checkedLoad(rig.engine, (await rig.target(LOAD_BYTES)).remote);
    for (let round = 0; round < 3; round++) {
      await load.advance();
      await stop(host);
      await assert.rejects(rig.peer.regions({ timeoutMs: 100 }), withCode('TIMEOUT'));
      host.signal('SIGCONT');
    }
    await load.advance();
    await load.finish();
  });

  test('restarted on the same port: an old handle never reaches the new region of that name', async () => {
    await using successor = new HostProcess();
    await using scene = await startTarget(setup);
    const { host, rig } = scene;
    const { remote } = await rig.target(LOAD_BYTES, { name: 'cache' });
    const load = await checkedLoad(rig.engine, remote);
    await load.advance();

    await host.kill();
    const owner = await successor.startEngine({ ...setup.owner, listen: rig.owner.address });
    const region = await owner.allocate(LOAD_BYTES, { name: 'cache', access: 'read-write' });
    // Which of the two depends on whether the successor was listening yet.
    for (const code of await load.failures()) assert.match(code, /^(PEER_UNREACHABLE|REGION_GONE)$/);
    await assert.rejects(remote.write(freshBytes(KiB)), withCode('REGION_GONE'));
    assertBytes(await region.bytes(), Buffer.alloc(LOAD_BYTES));

    const peer = await rig.engine.connect(owner.address);
    assert.equal(peer.id, owner.id);
    await (await peer.region('cache')).write(pattern(LOAD_BYTES, 7));
    assertBytes(await region.bytes(), pattern(LOAD_BYTES, 7));
  });
});

describe('a stopped target', () => {
  test('serves reads and writes over shm all the same', async () => {
    await using scene = await startTarget(shm);
    const { host, rig } = scene;
    const { remote } = await rig.target(LOAD_BYTES);
    await stop(host);
    const load = await checkedLoad(rig.engine, remote);
    await load.advance();
    await load.finish();
  });

  test('does not apply a rejected write over a newer one when it wakes', async () => {
    await using scene = await startTarget(tcp);
    const { host, rig } = scene;
    const target = await rig.target(8 * MiB);
    const older = await rig.source(8 * MiB);
    // A few bytes all over the region, which would overtake the megabytes that wait in the old sockets.
    const pages = Array.from({ length: 512 }, (_, index) => index);
    const layout = { pageSize: 16, localPages: pages, remotePages: pages, remoteStride: 16 * KiB };
    for (let round = 0; round < 4; round++) {
      await target.remote.write(older.local);
      await stop(host);
      await assert.rejects(target.remote.write(older.local, { timeoutMs: 50 }), withCode('TIMEOUT'));
      const newer = freshBytes(16 * pages.length);
      const written = target.remote.writePages(newer, layout);
      host.signal('SIGCONT');
      await written;

      target.expected = Buffer.from(older.expected);
      for (const page of pages) newer.copy(target.expected, page * 16 * KiB, page * 16, (page + 1) * 16);
      await target.remote.read(Buffer.alloc(8 * MiB));
      await assertMemory(target);
    }
  });

  test('does not apply a rejected write after a later notification when it wakes', async () => {
    await using scene = await startTarget(tcp);
    const { host, rig } = scene;
    const { region, remote } = await rig.target(8 * MiB);
    const inbox = await region.listen();
    for (let round = 0; round < 4; round++) {
      const { local } = await rig.source(8 * MiB);
      await remote.write(Buffer.alloc(8 * MiB));
      await stop(host);
      await assert.rejects(remote.write(local, { timeoutMs: 50, notify: 'never' }), withCode('TIMEOUT'));
      const notified = rig.peer.notify('yours again');
      host.signal('SIGCONT');
      await notified;

      const [arrival] = await inbox.take(1);
      assert.equal(arrival!.message.toString(), 'yours again');
      await remote.read(local);
      assertBytes(await region.bytes(), arrival!.snapshot!);
    }
  });
});
