import assert from 'node:assert/strict';
import { KiB } from '../../../../support/bytes.js';
import { withCode } from '../../../../support/errors.js';
import type { HostProcess } from '../../../../support/host-process.js';
import type { TransportCase } from './cases.js';
import { assertFilled, LOAD_BYTES } from './load.js';
import { startSender, stop } from './processes.js';

/** A sender is stopped amid writes under a grant. Once the grant is closed none of them lands, and its other work survives. */
export async function grantFencesStoppedSender(
  setup: TransportCase,
  { ownKey, rounds, closeTimeoutMs }: { ownKey: boolean; rounds: number; closeTimeoutMs?: number },
  sharedHost?: HostProcess,
): Promise<void> {
  await using scene = await startSender(setup, sharedHost);
  const { engine, caller, host } = scene;
  await engine.allocate(64 * KiB, { name: 'other', access: 'read-write' });
  const other = await caller.checkedLoad('other');
  const region = await engine.allocate(LOAD_BYTES);
  for (let round = 0; round < rounds; round++) {
    const grant = await region.grant({ access: 'read-write', to: scene.peer, ownKey });
    const writes = await caller.floodGrant(grant.token);
    await writes.advance();
    await stop(host);
    // On shm the sender may have been stopped in a copy, and then the close must wait for it.
    const isFenced = await grant.close({ timeoutMs: closeTimeoutMs }).then(
      () => true,
      (error: unknown) => withCode('TIMEOUT')(error) && assert.equal(setup.transport, 'shm'),
    );
    if (isFenced) region.view().fill(0);
    host.signal('SIGCONT');
    if (!isFenced) await grant.close().then(() => region.view().fill(0));
    assert.deepEqual(await writes.failures(), ['REGION_GONE']);
    await other.advance();
    assertFilled(region.view(), 0, 'the reused memory');
  }
  await other.finish();
}
