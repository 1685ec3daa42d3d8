import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { HostProcess } from '../../../support/host-process.js';
import { assertMemory, freshBytes, Rig, type Target } from '../../../support/rig.js';
import { RawDialer } from './raw-dialer.js';

export const SECRET = 'known to the good peer';
export const WRITABLE_BYTES = 5 * MiB;
const seed = Number(process.env.FARLANE_SEED ?? 1);

export const noise = (byteLength: number, run: number): Buffer => pattern(byteLength, 1000 * seed + run);

export interface Scene {
  rig: Rig;
  /** The owner also has a read-only region, named `read-only`. */
  writable: Target;
  /** A new peer that knows the secret. */
  dialer: () => RawDialer;
  descriptorCount: () => number;
  /** How far the owner's private memory has grown since the test began. */
  grownBytes: () => number;
}

async function useUntil(signal: AbortSignal, { remote }: Target): Promise<void> {
  const readBack = Buffer.alloc(remote.byteLength);
  for (let isLast = false; !isLast; await sleep(5)) {
    isLast = signal.aborted;
    const bytes = freshBytes(remote.byteLength);
    await remote.write(bytes);
    await remote.read(readBack);
    assertBytes(readBack, bytes);
  }
}

/**
 * Gives a `test` whose body misbehaves towards an owner in another process. Each also checks that a good peer is served
 * throughout without a retry, and that the owner's regions hold only what the test expects.
 */
export function guardTests(): (name: string, body: (scene: Scene) => Promise<void>) => void {
  const host = new HostProcess();
  after(() => host.close());
  const privateBytes = () =>
    Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${host.pid}/status`, 'utf8'))![1]) * KiB;

  return (name, body) =>
    void test(name, { timeout: 90_000 }, async () => {
      const initiator = { secret: SECRET, transports: ['tcp' as const] };
      await using rig = await Rig.start({
        host,
        transport: 'tcp',
        initiator,
        owner: { secret: SECRET, transports: ['shm', 'tcp'] },
      });
      const writable = await rig.target(WRITABLE_BYTES, { name: 'writable' });
      const readOnly = await rig.target(4096, { name: 'read-only', access: 'read-only' });
      const finished = new AbortController();
      const goodPeer = useUntil(finished.signal, await rig.target(4096));
      const bytesBefore = privateBytes();
      const misbehaving = body({
        rig,
        writable,
        dialer: () => rig.adopt(new RawDialer(rig.owner.address, SECRET)),
        descriptorCount: () => readdirSync(`/proc/${host.pid}/fd`).length,
        grownBytes: () => privateBytes() - bytesBefore,
      });
      await Promise.all([misbehaving.finally(() => finished.abort()), goodPeer]);
      assert.deepEqual((await rig.peer.regions()).length, 3);
      assert.equal(rig.engine.stats().retries, 0);
      await assertMemory(writable, readOnly);
    });
}
