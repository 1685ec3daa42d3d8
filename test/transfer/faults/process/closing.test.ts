import assert from 'node:assert/strict';
import { after, describe, test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Region, RemoteRegion } from 'farlane';
import { assertBytes, MiB } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { assertMemory, Rig } from '../../../support/rig.js';
import { PATIENCE_MS } from '../../../support/waiting.js';
import { onEveryTransport, tcp } from './support/cases.js';
import { assertFilled } from './support/load.js';
import { startTarget, stop } from './support/processes.js';

const CALL_BYTES = 8 * MiB;

type Closable = Pick<Region, 'close'>;
const resources: Record<string, (rig: Rig, local: Region, remote: RemoteRegion) => Closable> = {
  'the engine': (rig) => rig.engine,
  'the peer': (rig) => rig.peer,
  'the local region': (_rig, local) => local,
  'the remote region': (_rig, _local, remote) => remote,
};

const detach = (bytes: Uint8Array) => structuredClone(bytes.buffer, { transfer: [bytes.buffer as ArrayBuffer] });

onEveryTransport('closing with work in flight', (setup) => {
  const host = new HostProcess();
  after(() => host.close());

  for (const [title, pick] of Object.entries(resources)) {
    test(`closing ${title}, twice at once, lets the calls finish and refuses later ones`, async () => {
      await using rig = await Rig.start({ ...setup, host });
      const [source, target] = [await rig.source(CALL_BYTES), await rig.target(CALL_BYTES)];
      const resource = pick(rig, source.local, target.remote);
      let writtenCount = 0;
      const writes = [0, 1, 2, 3].map(async (quarter) => {
        const [length, offset] = [CALL_BYTES / 4, (quarter * CALL_BYTES) / 4];
        await target.remote.write(source.local, { localOffset: offset, remoteOffset: offset, length });
        writtenCount++;
      });
      await Promise.race([resource.close({ timeoutMs: PATIENCE_MS }), resource.close({ timeoutMs: PATIENCE_MS })]);
      await nextTurn();
      assert.equal(writtenCount, writes.length);
      await assertMemory({ ...target, expected: source.expected });
      await assert.rejects(target.remote.write(source.local), withCode('CLOSED'));
      await resource.close();
    });
  }

  test('a view of a region that was closed in mid-read stays zero, and is refused as a local side', async () => {
    await using rig = await Rig.start({ ...setup, host });
    const { remote } = await rig.target(CALL_BYTES);
    const local = await rig.engine.allocate(CALL_BYTES);
    const view = local.view();
    const reads = Promise.allSettled(Array.from({ length: 16 }, () => remote.read(view)));
    await local.close({ timeoutMs: 0 });
    for (const read of await reads) if (read.status === 'rejected') withCode('CLOSED')(read.reason);
    assertFilled(view, 0, 'the view');
    assertFilled(view.fill(7), 7, 'the view');
    await assert.rejects(remote.read(view), withCode('CLOSED'));
  });

  for (const op of ['read', 'write'] as const) {
    test(`a Buffer that is detached in mid-${op} fails that call alone`, async () => {
      await using rig = await Rig.start({ ...setup, host });
      // More than is ever staged at once, so the call cannot be over when it returns.
      const target = await rig.target(2 * CALL_BYTES);
      const buffer = Buffer.from(target.expected);
      const call = target.remote[op](buffer);
      detach(buffer);
      await assert.rejects(call, withCode('INVALID_ARGUMENT'));
      const later = Buffer.alloc(2 * CALL_BYTES);
      await target.remote.read(later);
      assertBytes(later, target.expected);
    });
  }

  test('a view that is transferred in mid-read leaves its region whole', async () => {
    await using rig = await Rig.start({ ...setup, host });
    const target = await rig.target(CALL_BYTES);
    const local = await rig.engine.allocate(CALL_BYTES);
    const view = local.view();
    const read = target.remote.read(view);
    try {
      detach(view);
    } catch (error) {
      // Newer versions of Node refuse to transfer an addon's memory.
      assert.equal((error as Error).name, 'DataCloneError');
    }
    await read;
    assertBytes(local.view(), target.expected);
  });
});

describe('closing while a stopped target holds the calls up', { concurrency: true }, () => {
  for (const [title, pick] of Object.entries(resources)) {
    test(`a later close of ${title} with a shorter deadline hurries an earlier one`, async () => {
      await using scene = await startTarget(tcp);
      const { host, rig } = scene;
      const [{ local }, { remote }] = [await rig.source(MiB), await rig.target(MiB)];
      const resource = pick(rig, local, remote);
      await stop(host);
      // Had the first deadline held, the call would end with TIMEOUT.
      const read = assert.rejects(remote.read(local, { timeoutMs: PATIENCE_MS }), withCode('CLOSED'));
      await Promise.all([resource.close({ timeoutMs: 600_000 }), resource.close({ timeoutMs: 20 }), read]);
    });
  }
});
