import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { fileURLToPath } from 'node:url';
import { KiB, pattern } from '../../support/bytes.js';
import { TIED_TO_PARENT } from '../../support/programs.js';
import { relayTests } from '../../support/relay.js';
import { ration } from '../meddling.js';
import { assertFiles, folderWith, refuses, startNodes, writeFiles } from '../support.js';

const old = { a: pattern(100 * KiB, 1), b: pattern(100 * KiB, 2) };

function smallDisk(context: TestContext): string {
  const disk = folderWith();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=1m', 'tmpfs', disk]);
  context.after(() => execFileSync('umount', ['--lazy', disk]));
  writeFiles(disk, old);
  return disk;
}

if (process.argv[2] === 'inside') {
  test('a pull that the disk has no room for is refused before a byte moves', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const disk = smallDisk(context);
    await publisher.store.publish('model', { a: pattern(900 * KiB, 3) });
    await refuses(reader.store.pull('model', disk, publisher.here), 'LIMIT_EXCEEDED', /needs 921600 more bytes/);
    assert.equal(reader.engine.stats().bytesRead, 0);
    assertFiles(disk, old);
  });

  test('a disk that fills in the middle keeps its files, and the pull resumes once there is room', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const [disk, files] = [smallDisk(context), { a: pattern(40 * KiB, 3), b: pattern(704 * KiB, 4) }];
    await publisher.store.publish('model', files, { shardBytes: 8 * KiB });
    const rationed = ration(publisher, 20);
    const refused = refuses(
      reader.store.pull('model', disk, publisher.here),
      'LIMIT_EXCEEDED',
      /"[ab]": the disk is full/,
    );
    await rationed.spent();
    const { bfree, bsize } = statfsSync(disk);
    writeFileSync(join(disk, 'ballast'), Buffer.alloc((bfree - 1) * bsize));
    rationed.lift();
    await refused;
    rmSync(join(disk, 'ballast'));
    assertFiles(disk, old, { mayHavePartials: true });
    assert.equal((await reader.store.pull('model', disk, publisher.here)).reusedBytes, 160 * KiB);
    assertFiles(disk, files);
  });

  test('leftovers of other pulls make way when their room is needed, and only then', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const [disk, leftover] = [smallDisk(context), { '.farlane-partial/of-another-name': pattern(500 * KiB, 5) }];
    writeFiles(disk, leftover);
    await publisher.store.publish('model', { a: old.b });
    await reader.store.pull('model', disk, publisher.here);
    assertFiles(disk, { ...old, a: old.b, ...leftover });
    await publisher.store.publish('model', { a: pattern(600 * KiB, 3) });
    await reader.store.pull('model', disk, publisher.here);
    assertFiles(disk, { ...old, a: pattern(600 * KiB, 3) });
  });

  const obstacles = {
    'a subfolder that is mounted': { path: 'sub', code: 'INVALID_ARGUMENT', message: /sub" is mounted apart/ },
    'a file that is mounted': { path: 'sub/the w', code: 'INVALID_ARGUMENT', message: /the w" is mounted apart/ },
    'an obsolete file that cannot be removed': { path: 'z', code: 'ACCESS_DENIED', message: /gone": read-only/ },
  } as const;
  for (const [obstacle, { path, code, message }] of Object.entries(obstacles)) {
    test(`${obstacle} is refused before a file changes, even if it came during the pull`, async (context) => {
      const [publisher, reader] = await startNodes(context, 2);
      const [disk, files] = [smallDisk(context), { ...old, 'sub/the w': old.a, 'z/gone': old.b }];
      await publisher.store.publish('model', files);
      await reader.store.pull('model', disk, publisher.here);
      await publisher.store.publish('model', { a: pattern(100 * KiB, 3), b: old.a, 'sub/the w': old.b });
      const rationed = ration(publisher, 1);
      const refused = refuses(reader.store.pull('model', disk, publisher.here), code, message);
      await rationed.spent();
      execFileSync('mount', ['-o', code === 'ACCESS_DENIED' ? 'bind,ro' : 'bind', join(disk, path), join(disk, path)]);
      rationed.lift();
      await refused;
      await refuses(reader.store.pull('model', disk, publisher.here), code, message);
      assertFiles(disk, files, { mayHavePartials: true });
    });
  }

  test('a disk that is read-only is named', async (context) => {
    const [publisher, reader] = await startNodes(context, 2);
    const disk = smallDisk(context);
    execFileSync('mount', ['-o', 'remount,bind,ro', disk]);
    await publisher.store.publish('model', { a: old.b });
    await refuses(reader.store.pull('model', disk, publisher.here), 'ACCESS_DENIED', /read-only file system/);
  });
} else {
  const launcher = ['unshare', '--map-root-user', '--mount', ...TIED_TO_PARENT];
  await relayTests(launcher, [fileURLToPath(import.meta.url), 'inside']);
}
