// An engine and Mooncake's own programs find each other through each kind of metadata service.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { Engine, type RemoteRegion } from 'farlane';
import { assertBytes, KiB, MiB, pattern } from '../../support/bytes.js';
import { needsService, externalKinds, startMetadataServer } from '../../support/metadata-servers.js';
import { MooncakeTarget, runInitiator } from '../../support/mooncake-bench.js';
import { describeInOwnNetwork } from '../../support/own-network.js';
import { waitUntil } from '../../support/waiting.js';

const LOAD = { blockBytes: 4 * KiB, batch: 4 };

/** The target lists its buffer some time after it has started. */
async function openBuffer(engine: Engine, name: string): Promise<RemoteRegion> {
  const open = async () => (await engine.connect(name)).region('0');
  await waitUntil(`${name} lists a buffer`, () => open().then(Boolean, () => false));
  return open();
}

async function assertRoundTrip(remote: RemoteRegion, seed: number): Promise<void> {
  await remote.write(pattern(MiB, seed));
  const bytes = Buffer.alloc(MiB);
  await remote.read(bytes);
  assertBytes(bytes, pattern(MiB, seed));
}

await describeInOwnNetwork('real Mooncake', { file: import.meta.url, requirements: ['MOONCAKE_BENCH'] }, () => {
  for (const kind of externalKinds) {
    describe(`through ${kind}`, { ...needsService(kind), concurrency: true }, () => {
      test('reads from and writes to an engine that it finds by name', async () => {
        await using server = await startMetadataServer(kind);
        await using engine = await Engine.start({ mooncake: true, name: 'farlane', metadata: server.url });
        const region = await engine.allocate(MiB, { name: 'cache', access: 'read-write' });
        region.view().set(pattern(MiB, 1));
        const as = (name: string) => ({ ...LOAD, segment: 'farlane', store: { url: server.url, name } });
        await Promise.all([runInitiator('read', as('reader')), runInitiator('write', as('writer'))]);
        assertBytes(region.view(), pattern(MiB, 1).fill(0, 0, LOAD.blockBytes * LOAD.batch));
      });

      test('is found by name, and again on other ports after a restart', async () => {
        await using server = await startMetadataServer(kind);
        const options = { bufferBytes: MiB, store: { url: server.url, name: 'mooncake' } };
        await using first = await MooncakeTarget.start(options);
        await using engine = await Engine.start({ mooncake: true, name: 'farlane', metadata: server.url });
        const remote = await openBuffer(engine, 'mooncake');
        const peer = await engine.connect('mooncake');
        await assertRoundTrip(remote, 1);
        await peer.probe();

        // The HTTP service refuses the name until its holder has withdrawn it. The others keep the stale entries.
        await first.stop(kind === 'http' ? 'SIGTERM' : 'SIGKILL');
        const bytes = Buffer.alloc(MiB, 0xff);
        // After a kill, the new process also lists the buffer of the old one.
        const reading = Promise.allSettled([remote.read(bytes)]);
        await using second = await MooncakeTarget.start(options);
        assert.deepEqual(await reading, [{ status: 'fulfilled', value: undefined }]);
        assertBytes(bytes, Buffer.alloc(MiB), 'the new buffer');
        await assertRoundTrip(remote, 2);
        await peer.notify('hello');
        await peer.probe();
        assert.equal(await engine.connect(second.segment), peer);
        // Redis keeps no history, so only a peer that knew the killed process can tell its buffer.
        if (kind === 'redis') return;
        await using newcomer = await Engine.start({ mooncake: true, metadata: server.url });
        const regions = await (await newcomer.connect('mooncake')).regions();
        assert.equal(regions.length, 1);
        await regions[0]!.read(bytes);
        assertBytes(bytes, pattern(MiB, 2));
      });
    });
  }
});
