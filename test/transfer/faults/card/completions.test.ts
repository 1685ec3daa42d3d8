import assert from 'node:assert/strict';
import { assertBytes, KiB, MiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { Inbox } from '../../../support/inbox.js';
import { assertMemory, renew, Rig } from '../../../support/rig.js';
import { waitUntil } from '../../../support/waiting.js';
import { describeCard, oneLink, twoLinks } from './card.js';
import { Pair } from './pair.js';
import { stopProcess } from './scenarios.js';

describeCard('completions', {}, ({ fabric, test }) => {
  async function landHeldWrites(): Promise<void> {
    fabric.landHeldWrites();
    await waitUntil('no write is held', () => fabric.counters().heldWrites === 0);
  }

  for (const lands of ['none', 'part', 'whole', 'late'] as const) {
    test(`a failed request whose bytes land (${lands}) is made good, and notifies once`, async () => {
      await using pair = await Pair.start(twoLinks);
      const flow = await pair.flow(2 * MiB);
      const inbox = new Inbox(pair.owner, () => Buffer.from(flow.memory));
      const statuses = [5, 10, 12, 21];
      for (const [index, status] of statuses.entries()) {
        fabric.failRequest({ only: 'write', nth: index + 1, status, lands, lateByMs: 1 });
        const bytes = await flow.write({ notify: `write ${status}` });
        const [arrival] = await inbox.take(1);
        assert.equal(arrival!.message.toString(), `write ${status}`);
        assertBytes(arrival!.snapshot!, bytes, 'the memory at the notification');

        fabric.failRequest({ only: 'read', status, lands });
        await flow.read();
      }
      await pair.peer.notify('last');
      assert.deepEqual(await inbox.takeTexts(1), ['last']);
      assert.equal(fabric.counters().faultsInjected, 2 * statuses.length);
    });
  }

  test('a late write never lands over a later one', async () => {
    await using pair = await Pair.start(twoLinks);
    const flow = await pair.flow(64 * KiB);
    fabric.failRequest({ only: 'write', lands: 'late', lateByMs: Infinity });
    await flow.write();
    const later = await flow.write();
    assert.equal(fabric.counters().heldWrites, 1);
    await landHeldWrites();
    assertBytes(flow.memory, later);
  });

  test('while a stopped target cannot shut out a late write, later ones wait though a path is free', async () => {
    await using host = new HostProcess();
    await using rig = await Rig.start({ host, transport: 'rdma', ...twoLinks });
    const source = await rig.source(64 * KiB);
    const target = await rig.target(64 * KiB);
    await target.remote.write(source.local);
    try {
      await stopProcess(host);
      fabric.failRequest({ only: 'write', lands: 'late', lateByMs: Infinity });
      for (let round = 0; round < 2; round++) {
        renew(source);
        await assert.rejects(target.remote.write(source.local, { timeoutMs: 300 }), withCode('TIMEOUT'));
      }
      assert.equal(fabric.counters().heldWrites, 1);
      await target.remote.read(source.local);
    } finally {
      host.signal('SIGCONT');
    }
    renew(source);
    await target.remote.write(source.local);
    target.expected.set(source.expected);
    await landHeldWrites();
    await assertMemory(target);
  });

  test('a write that the card acknowledges before placing it resolves and notifies only once it is placed', async () => {
    await using pair = await Pair.start(twoLinks);
    const flows = await Promise.all([1, 100, 64 * KiB, 3 * MiB].map((byteLength) => pair.flow(byteLength)));
    fabric.deferPlacement(60_000);
    for (const flow of flows) {
      const inbox = new Inbox(pair.owner, () => Buffer.from(flow.memory));
      const bytes = await flow.write({ notify: 'placed' });
      assertBytes((await inbox.take(1))[0]!.snapshot!, bytes, 'the memory at the notification');
      inbox.close();
    }
    await flows.at(-1)!.movePages('writePages', 3072);
    await Promise.all(flows.map((flow, index) => (index % 2 === 0 ? flow.write() : flow.read())));
    assert.equal(fabric.counters().heldWrites, 0);
  });

  test('an acknowledged write whose queue pair breaks before placing it is written again', async () => {
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(64 * KiB);
    fabric.deferPlacement(60_000);
    fabric.failRequest({ only: 'read' });
    await flow.write();
    const later = await flow.write();
    assert.equal(fabric.counters().heldWrites, 1);
    await landHeldWrites();
    assertBytes(flow.memory, later);
  });

  test('a call whose every try fails rejects with the status, and the next call works', async () => {
    await using pair = await Pair.start(oneLink);
    const flow = await pair.flow(64 * KiB);
    await flow.write();
    fabric.failRequest({ only: 'write', times: Infinity });
    await assert.rejects(flow.write({ timeoutMs: 1000 }), { code: 'TIMEOUT', message: /status 12/ });
    fabric.heal();
    await flow.write();
  });
});
