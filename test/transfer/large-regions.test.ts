import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertBytes, GiB, MiB, pattern } from '../support/bytes.js';
import { withCode } from '../support/errors.js';
import { HostProcess } from '../support/host-process.js';
import { Rig } from '../support/rig.js';

// Only a few pages are touched, so the regions take almost no memory.
const REGION_BYTES = 5 * GiB;

for (const transport of ['shm', 'tcp'] as const) {
  test(`regions above 4 GiB work over ${transport}`, async () => {
    await using host = new HostProcess();
    const options = { transports: [transport] };
    await using rig = await Rig.start({ host, transport, initiator: options, owner: options });
    const region = await rig.owner.allocate(REGION_BYTES, { name: 'large', access: 'read-write' });
    const remote = await rig.peer.region('large');
    const local = await rig.engine.allocate(REGION_BYTES);
    assert.deepEqual([local.byteLength, remote.byteLength], [REGION_BYTES, REGION_BYTES]);

    const acrossOffset = 4 * GiB - 1001;
    const lastOffset = REGION_BYTES - MiB;
    local.view(lastOffset, MiB).set(pattern(MiB, 1));
    await remote.write(local, { localOffset: lastOffset, remoteOffset: acrossOffset });
    assertBytes(await region.bytes(acrossOffset, MiB), pattern(MiB, 1));

    await region.fill(2, lastOffset, MiB);
    await remote.read(local, { localOffset: acrossOffset, remoteOffset: lastOffset, length: MiB });
    assertBytes(local.view(acrossOffset, MiB), pattern(MiB, 2));
    await remote.read(local.view(4 * GiB + 2 * MiB, MiB), { remoteOffset: lastOffset });
    assertBytes(local.view(4 * GiB + 2 * MiB, MiB), pattern(MiB, 2));

    const highPage = 2 ** 20 + 1000;
    await remote.writePages(local, { pageSize: 4096, localPages: [lastOffset / 4096], remotePages: [highPage] });
    assertBytes(await region.bytes(highPage * 4096, 4096), pattern(4096, 1));

    // An offset cut to 32 bits would have landed here.
    assertBytes(await region.bytes(0, 8 * MiB), Buffer.alloc(8 * MiB));
    assertBytes(local.view(0, 8 * MiB), Buffer.alloc(8 * MiB));
    await assert.rejects(remote.read(local, { remoteOffset: REGION_BYTES, length: 1 }), withCode('OUT_OF_RANGE'));
  });
}
