import assert from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Engine, type Region } from 'farlane';
import { assertBytes, GiB, KiB, MiB, pattern } from '../support/bytes.js';
import { needs } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';

const hugePages = needs('huge-pages');

const residentBytes = (region: Region): number => statSync(region.share().path).blocks * 512;

/** How much of the region some mapping in this process has in huge pages. */
function hugeBytes(region: Region): number {
  const { ino } = statSync(region.share().path);
  const entries = readFileSync('/proc/self/smaps', 'utf8').matchAll(
    new RegExp(` ${ino} +/memfd:farlane[^]*?ShmemPmdMapped: +(\\d+)`, 'g'),
  );
  return Math.max(...Array.from(entries, ([, kibibytes]) => Number(kibibytes) * KiB));
}

for (const transport of ['shm', 'tcp'] as const) {
  test(`large calls over ${transport} get huge pages where they write, and small ones do not`, hugePages, async () => {
    await using owner = await Engine.start({ transports: [transport] });
    await using engine = await Engine.start({ transports: [transport] });
    const target = await owner.allocate(GiB, { name: 'target', access: 'read-write' });
    const remote = await (await engine.connect(owner.address)).region('target');
    const local = await engine.allocate(GiB);

    const pages = Array.from({ length: 100 }, (_, index) => (index + 100) * 1024);
    await remote.writePages(local, { pageSize: 4 * KiB, localPages: pages, remotePages: pages });
    assert.deepEqual([residentBytes(target), residentBytes(local)], [400 * KiB, 400 * KiB]);

    const bytes = pattern(8 * MiB, 1);
    for (let offset = 0; offset < bytes.byteLength; offset += MiB) {
      await remote.write(bytes.subarray(offset, offset + MiB), { remoteOffset: offset });
    }
    await remote.read(local, { localOffset: 64 * MiB, length: 8 * MiB });
    assertBytes(local.view(64 * MiB, 8 * MiB), bytes);
    assertBytes(target.view(0, 8 * MiB), bytes);
    assert.equal(hugeBytes(local), 8 * MiB);
    assert.equal(residentBytes(local), 8 * MiB + 400 * KiB);
  });
}

test('what a program fills through a view gets huge pages, and little more does', hugePages, async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(GiB);
  const bytes = pattern(48 * MiB, 2);
  region.view().set(bytes);
  await waitUntil('the huge pages', () => {
    assertBytes(region.view(0, bytes.byteLength), bytes);
    return hugeBytes(region) >= bytes.byteLength;
  });
  assert.ok(residentBytes(region) <= 1.5 * bytes.byteLength, `${residentBytes(region)} bytes are resident`);
});

test('a byte in every huge page of a region commits none of them', async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(GiB);
  for (let offset = 0; offset < GiB; offset += 2 * MiB) region.view()[offset] = 1;
  await sleep(300);
  assert.equal(residentBytes(region), 512 * 4 * KiB);
});

test('no write is lost while pages are being collapsed under it', hugePages, async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(32 * MiB);
  let rounds = 0;
  await waitUntil('the huge pages', () => {
    const view = region.view();
    for (let offset = 0; offset < view.byteLength; offset += 4 * KiB) {
      assert.equal(view.readUInt32LE(offset), rounds);
      view.writeUInt32LE(rounds + 1, offset);
    }
    return ++rounds > 1 && hugeBytes(region) >= 16 * MiB;
  });
});

test('regions can be closed while they are being given huge pages', async () => {
  await using engine = await Engine.start();
  for (let round = 0; round < 20; round++) {
    const region = await engine.allocate(64 * MiB);
    const view = region.view().fill(1, 0, (4 + round) * MiB);
    await region.close();
    assertBytes(view.subarray(0, 2 * MiB), Buffer.alloc(2 * MiB));
  }
});

test('with `hugetlb`, more than the reserved pool has free is refused with the fix', async () => {
  await using engine = await Engine.start({ hugetlb: true });
  const freePages = Number(/HugePages_Free: +(\d+)/.exec(readFileSync('/proc/meminfo', 'utf8'))![1]);
  await assert.rejects(engine.allocate((freePages + 1) * 2 * MiB), {
    code: 'LIMIT_EXCEEDED',
    message: /reserved huge pages/,
  });
});
