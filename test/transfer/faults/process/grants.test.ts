import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { MiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { waitUntil } from '../../../support/waiting.js';
import { onEveryTransport, shm } from './support/cases.js';
import { grantFencesStoppedSender } from './support/grant-fence.js';
import { FLOOD_VALUES } from './support/load.js';
import { startSender, stop } from './support/processes.js';

onEveryTransport('a grant fences a sender that is stopped', (setup) => {
  for (const ownKey of [false, true]) {
    test(`nothing lands when it goes on, and its other work survives, with ownKey ${ownKey}`, () =>
      grantFencesStoppedSender(setup, { ownKey, rounds: 3, closeTimeoutMs: 300 }));
  }
});

describe('a same-host writer that is stopped in mid-copy under a grant', () => {
  async function stopInMidCopy({ engine, caller, host }: Awaited<ReturnType<typeof startSender>>) {
    const region = await engine.allocate(2 * MiB);
    const view = region.view(0, MiB);
    const grant = await region.grant({ access: 'read-write', length: MiB });
    const idle = await region.grant({ access: 'read-write', offset: MiB });
    await caller.openGrant(idle.token);
    const writes = await caller.floodGrant(grant.token, 'buffers');
    await waitUntil('the writer is caught in a copy', async () => {
      host.signal('SIGCONT');
      await writes.advance(1);
      await stop(host);
      return FLOOD_VALUES.every((value) => view.includes(value));
    });
    return { region, grant, idle };
  }

  test('holds up the close of that grant alone, even after its session has ended', async () => {
    await using scene = await startSender(shm);
    const { grant, idle } = await stopInMidCopy(scene);
    await idle.close();
    await assert.rejects(scene.peer.close({ timeoutMs: 0 }), withCode('TIMEOUT'));
    await assert.rejects(grant.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    await assert.rejects(grant.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    await scene.host.kill();
    await grant.close();
  });

  test('holds up the close of a region that is shared', async () => {
    await using scene = await startSender(shm);
    const { region } = await stopInMidCopy(scene);
    region.share();
    await assert.rejects(region.close({ timeoutMs: 50 }), withCode('TIMEOUT'));
    scene.host.signal('SIGCONT');
    await region.close();
  });
});
