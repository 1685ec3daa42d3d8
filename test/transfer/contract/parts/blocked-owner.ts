import assert from 'node:assert/strict';
import { assertBytes, KiB } from '../../../support/bytes.js';
import { BLOCKED, RELEASED } from '../../../support/drivers.js';
import { assertMemory } from '../../../support/rig.js';
import { waitUntil } from '../../../support/waiting.js';
import type { Contract } from '../contract.js';

export function blockedOwner({ test }: Contract): void {
  for (const registered of [false, true]) {
    const kind = registered ? 'registered' : 'allocated';

    test(`${kind} memory is served while the owner's event loop is blocked`, async (outer) => {
      // New engines, so that no earlier call has warmed a path.
      const rig = await outer.fresh();
      const source = await rig.source(1024 * KiB);
      const target = await rig.target(1024 * KiB, { registered });
      const gate = await rig.target(1, { registered });
      const inbox = await rig.owner.listen();
      const flag = Buffer.alloc(1);
      await gate.remote.write(flag);

      const wasReleased = gate.region.blockEventLoop();
      await waitUntil('the owner is blocked', () => gate.remote.read(flag).then(() => flag[0] === BLOCKED));
      const copy = Buffer.alloc(1024 * KiB);
      await target.remote.read(copy);
      await target.remote.write(source.local, { notify: 'written' });
      await target.remote.writePages(source.local, { pageSize: KiB, localPages: [9], remotePages: [0] });
      await rig.peer.notify('sent');
      await gate.remote.write(Buffer.of(RELEASED));
      assert.ok(await wasReleased, 'a call waited for the owner to give up blocking');

      assertBytes(copy, target.expected);
      target.expected.set(source.expected);
      source.expected.copy(target.expected, 0, 9 * KiB, 10 * KiB);
      await assertMemory(target);
      assert.deepEqual((await inbox.takeTexts(2)).sort(), ['sent', 'written']);
    });
  }
}
