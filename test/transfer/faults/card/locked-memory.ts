import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import type { TestContext } from 'node:test';
import { assertBytes, KiB, MiB, pattern } from '../../../support/bytes.js';
import { watchFallbacks } from '../../../support/fallbacks.js';
import { assertMemory, Rig, type RigOptions } from '../../../support/rig.js';

/** Low enough that no host's hard limit is lower. */
export const LOCKED_LIMIT_BYTES = 64 * KiB;
export const limitInMessage = new RegExp(`limit on locked memory is ${LOCKED_LIMIT_BYTES} bytes`);

/** Sets the soft limit of a running process until the test ends. */
export function lowerLockedLimit(context: TestContext, pid: number): void {
  const prlimit = (...flags: string[]) => execFileSync('prlimit', [`--pid=${pid}`, ...flags], { encoding: 'utf8' });
  const earlier = prlimit('--memlock', '--output=SOFT', '--noheadings').trim();
  prlimit(`--memlock=${LOCKED_LIMIT_BYTES}:`);
  context.after(() => prlimit(`--memlock=${earlier}:`));
}

async function assertSmallRegionUsesRdma(rig: Rig): Promise<void> {
  const source = await rig.source(4 * KiB);
  const target = await rig.target(4 * KiB);
  await target.remote.write(source.local);
  target.expected.set(source.expected);
  await assertMemory(target);
}

export async function unlockableRegionIsAnError(options: RigOptions): Promise<void> {
  await using rig = await Rig.start(options);
  await rig.owner.allocate(MiB, { name: 'large' });
  const read = async () => (await rig.peer.region('large')).read(Buffer.alloc(8));
  await assert.rejects(read(), { code: 'LIMIT_EXCEEDED', message: limitInMessage, hint: /ulimit|memlock/i });
  await assertSmallRegionUsesRdma(rig);
}

export async function unlockableRegionUsesTcp(options: RigOptions, context: TestContext): Promise<void> {
  const warnings = watchFallbacks(context);
  await using rig = await Rig.start(options);
  await (await rig.owner.allocate(MiB, { name: 'large' })).fill(1);
  const remote = await rig.peer.region('large');
  const { local } = await rig.source(MiB);
  await remote.read(local);
  assertBytes(local.view(), pattern(MiB, 1));
  assert.deepEqual([remote.transport, rig.peer.transport], ['tcp', 'rdma']);
  assert.equal((await warnings()).length, 1);
  assert.match((await warnings())[0]!.message, limitInMessage);
  await assertSmallRegionUsesRdma(rig);
}
