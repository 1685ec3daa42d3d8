import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertBytes, MiB } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { HostWorker } from '../support/host-worker.js';
import { assertMemory, Rig } from '../support/rig.js';

for (const transport of ['shm', 'tcp'] as const) {
  const options = { transports: [transport] };

  test(`${transport}: an engine in a worker thread serves, calls and is notified`, async () => {
    await using host = new HostWorker();
    await using rig = await Rig.start({ host, transport, initiator: options, owner: options });
    const source = await rig.source(4 * MiB, { name: 'main' });
    const target = await rig.target(4 * MiB);
    const inbox = await rig.owner.listen();

    await target.remote.write(source.local, { notify: 'written' });
    target.expected.set(source.expected);
    const sender = await inbox.takeSender();
    await assertMemory(target);
    assertBytes(await sender.read('main'), source.expected);
  });

  test(`${transport}: an engine ends with its worker, and the next worker can start one`, async () => {
    for (let round = 0; round < 2; round++) {
      await using host = new HostWorker();
      await using rig = await Rig.start({ host, transport, initiator: options, owner: options });
      const { local } = await rig.source(4096);
      const { remote, expected } = await rig.target(4096);
      await remote.read(local);
      assertBytes(local.view(), expected);

      await host.terminate();
      await assert.rejects(remote.read(local), withCode('PEER_UNREACHABLE'));
    }
  });
}
