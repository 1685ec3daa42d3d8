import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { Engine } from 'farlane';
import { KiB, MiB } from '../../../support/bytes.js';
import { assertReaches } from '../../../support/exchange.js';
import { HostProcess } from '../../../support/host-process.js';
import { onEveryTransport } from './support/cases.js';
import { startSender } from './support/processes.js';

const OPEN_FILES = 97;
const writable = (name: string) => ({ name, access: 'read-write' }) as const;
const naming = (limit: number | string) => ({ code: 'LIMIT_EXCEEDED', message: new RegExp(`\\b${limit}\\b`) });

function setLimit(host: HostProcess, resource: 'nofile' | 'as', value: number): void {
  execFileSync('prlimit', ['--pid', String(host.pid), `--${resource}=${value}:`]);
}

/** Leaves room for Node's own heap to grow. Gives the limit. */
function limitAddressSpace(host: HostProcess, spareBytes: number): number {
  const usedKiB = Number(/VmSize:\s+(\d+)/.exec(readFileSync(`/proc/${host.pid}/status`, 'utf8'))![1]);
  const limitBytes = usedKiB * KiB + spareBytes;
  setLimit(host, 'as', limitBytes);
  return limitBytes;
}

onEveryTransport("the system's limits", (setup) => {
  test('with no descriptor left, what needs one names the limit, and open paths go on', async () => {
    await using scene = await startSender(setup);
    await using stranger = await Engine.start(setup.owner);
    const { host, engine, actor, caller } = scene;
    await engine.allocate(64 * KiB, writable('cache'));
    const load = await caller.checkedLoad('cache');
    await load.advance();
    const limited = await actor.engine();
    setLimit(host, 'nofile', OPEN_FILES);

    const regions: { close(): Promise<void> }[] = [];
    await assert.rejects(async () => {
      while (regions.length < OPEN_FILES) regions.push(await limited.allocate(KiB));
    }, naming(OPEN_FILES));
    await assert.rejects(limited.connect(stranger.address), naming(OPEN_FILES));
    await assert.rejects(host.startEngine(setup.initiator), naming(OPEN_FILES));
    await load.advance();
    await load.finish();

    for (const region of regions) await region.close();
    await limited.allocate(KiB);
    assert.equal((await limited.connect(stranger.address)).transport, setup.transport);
  });

  test('a connect that runs out of descriptors at any step names the limit, and can be tried again', async () => {
    await using host = new HostProcess({ wrapper: ['prlimit', `--nofile=${OPEN_FILES}`] });
    await using owner = await Engine.start(setup.owner);
    const limited = await host.startEngine({ ...setup.initiator, transports: [setup.transport] });
    const regions: { close(): Promise<void> }[] = [];
    await assert.rejects(async () => {
      while (regions.length < OPEN_FILES) regions.push(await limited.allocate(KiB));
    }, naming(OPEN_FILES));

    for (;;) {
      const connecting = limited.connect(owner.address);
      if (await connecting.catch(() => undefined)) break;
      await assert.rejects(connecting, naming(OPEN_FILES));
      assert.ok(regions.length > 0, 'the failed attempts have used up the descriptors');
      await regions.pop()!.close();
    }
    for (const region of regions) await region.close();
    await owner.allocate(KiB, writable('cache'));
    assert.equal((await (await limited.connect(owner.address)).read('cache')).byteLength, KiB);
  });

  test('with no address space left, allocate names the limit, and the engine goes on', async () => {
    await using scene = await startSender(setup);
    const { host, engine, actor, caller } = scene;
    await engine.allocate(64 * KiB, writable('cache'));
    const load = await caller.checkedLoad('cache');
    await load.advance();
    const limited = await actor.engine();
    const limitBytes = limitAddressSpace(host, 512 * MiB);
    await assert.rejects(limited.allocate(1024 * MiB), naming(limitBytes));
    await limited.allocate(MiB);
    await load.advance();
    await load.finish();
  });
});

test("a peer's region that does not fit the address space names the limit, and smaller ones are served", async () => {
  const onlyShm = { transports: ['shm' as const] };
  await using scene = await startSender({ transport: 'shm', initiator: onlyShm, owner: onlyShm });
  const { host, engine, caller } = scene;
  await engine.allocate(1024 * MiB, writable('large'));
  await engine.allocate(64 * KiB, writable('small'));
  const limitBytes = limitAddressSpace(host, 512 * MiB);
  await assert.rejects(caller.open('large'), { code: 'LIMIT_EXCEEDED', message: new RegExp(`map.*${limitBytes}`) });
  const load = await caller.checkedLoad('small');
  await load.advance();
  await load.finish();
});

test('a region larger than all memory is refused with the size of that memory', async () => {
  await using owner = await Engine.start({ transports: ['shm'] });
  await using engine = await Engine.start({ transports: ['shm'] });
  await assert.rejects(owner.allocate(2 ** 50), naming('has \\d+ bytes of memory'));
  await assertReaches(await engine.connect(owner.address), owner);
});
