import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { Inbox } from '../../../support/inbox.js';
import { assertMemory, freshBytes, renew } from '../../../support/rig.js';
import type { Contract } from '../contract.js';

export function notifications({ test, scale }: Contract): void {
  test('a notification carries text or bytes, as a Buffer, and names its sender', async (rig) => {
    const inbox = rig.adopt(await rig.owner.listen());
    const messages = ['héllo ✓', '', new Uint8Array([9, 0, 255, 9]).subarray(1, 3), freshBytes(10_000)];
    for (const message of messages) await rig.peer.notify(message);

    const arrivals = await inbox.take(messages.length);
    assert.deepEqual(
      arrivals.map(({ fromId, message }) => [fromId, message]),
      messages.map((message) => [rig.engine.id, Buffer.from(message)]),
    );
  });

  test('notifications arrive once each, in call order', async (rig) => {
    const inbox = rig.adopt(await rig.owner.listen());
    const texts = Array.from({ length: scale.manyCount / 4 }, (_, index) => `message ${index}`);
    await Promise.all(texts.map((text) => rig.peer.notify(text)));
    await rig.peer.notify('end');
    assert.deepEqual(await inbox.takeTexts(texts.length + 1), [...texts, 'end']);
  });

  for (const method of ['write', 'writePages'] as const) {
    test(`the notification of ${method} arrives once, after its bytes`, async (rig) => {
      const source = await rig.source(1024 * KiB);
      const { remote, region } = await rig.target(1024 * KiB);
      const inbox = rig.adopt(await region.listen());
      const pages = Array.from({ length: 256 }, (_, index) => 255 - index);
      const layout = { pageSize: 4 * KiB, localPages: pages, remotePages: pages };

      for (const notify of ['first', 'second']) {
        renew(source);
        if (method === 'write') await remote.write(source.local, { notify });
        else await remote.writePages(source.local, { ...layout, notify });
        const [arrival] = await inbox.take(1);
        assert.equal(arrival!.message.toString(), notify);
        assertBytes(arrival!.snapshot!, source.expected, 'the region, as the listener saw it,');
      }
      await rig.peer.notify('end');
      assert.deepEqual(await inbox.takeTexts(1), ['end']);
    });
  }

  test('a notification sent after a write has resolved finds its bytes', async (rig) => {
    const bytes = freshBytes(300 * KiB);
    const { remote, region } = await rig.target(300 * KiB);
    const inbox = rig.adopt(await region.listen());
    await remote.write(bytes);
    await rig.peer.notify('written');
    assertBytes((await inbox.take(1))[0]!.snapshot!, bytes);
  });

  test('a write of no bytes notifies, and a refused write does not', async (rig) => {
    const { local } = await rig.source(100);
    const { remote } = await rig.target(50);
    const inbox = rig.adopt(await rig.owner.listen());
    await assert.rejects(remote.write(local, { notify: 'refused' }), withCode('OUT_OF_RANGE'));
    await remote.write(local, { length: 0, notify: Buffer.from('empty') });
    assert.deepEqual(await inbox.takeTexts(1), ['empty']);
  });

  test('notifications are queued until there is a listener', async (rig) => {
    const { peer, owner } = await rig.fresh();
    await peer.notify('one');
    await peer.notify('two');
    // A round trip, so that both have arrived before anyone listens.
    await peer.regions();
    const inbox = await owner.listen();
    await peer.notify('three');
    assert.deepEqual(await inbox.takeTexts(3), ['one', 'two', 'three']);
  });

  test('the sender is a peer that can be read, written and notified in turn', async (rig) => {
    const source = await rig.source(80_000, { name: 'reverse', access: 'read-write' });
    const ownInbox = rig.adopt(new Inbox(rig.engine));
    const inbox = rig.adopt(await rig.owner.listen());
    await rig.peer.notify('call me back');
    const sender = await inbox.takeSender();
    assert.deepEqual([sender.id, sender.transport], [rig.engine.id, rig.options.transport]);

    assertBytes(await sender.read('reverse'), source.expected);
    source.expected = freshBytes(80_000);
    await sender.write('reverse', source.expected);
    await assertMemory(source);
    await sender.notify('reply');
    const [reply] = await ownInbox.take(1);
    assert.equal(reply!.from, rig.peer);
    assert.ok(Buffer.isBuffer(reply!.message));
    assert.equal(reply!.message.toString(), 'reply');
  });
}
