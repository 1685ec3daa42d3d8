import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { promisify } from 'node:util';
import { Engine } from 'farlane';
import { assertBytes, MiB, pattern } from '../../../support/bytes.js';
import { withCode } from '../../../support/errors.js';
import { HostProcess } from '../../../support/host-process.js';
import { HostWorker } from '../../../support/host-worker.js';
import { needs } from '../../../support/requirements.js';
import { onEveryTransport, shm, tcp } from './support/cases.js';
import { LOAD_BYTES, Load } from './support/load.js';
import { startSender } from './support/processes.js';

const writable = { name: 'file', access: 'read-write' } as const;

function fileOf(context: TestContext, bytes: Buffer): string {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-shared-'));
  context.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'region'), bytes);
  return join(folder, 'region');
}

onEveryTransport('a region in a file', (setup) => {
  test('is read and written by a peer, at any offset, and keeps its bytes after the close', async (context) => {
    await using scene = await startSender(setup);
    const expected = pattern(MiB, 1);
    const path = fileOf(context, expected);
    const region = await scene.engine.register({ path, offset: 5003, byteLength: 700_001 }, writable);
    const copier = await scene.caller.open('file');
    assertBytes(await copier.read(), expected.subarray(5003, 705_004));
    await copier.write(2);
    expected.set(pattern(700_001, 2), 5003);
    assert.deepEqual(region.share(), { path, offset: 5003, byteLength: 700_001 });
    await region.close();
    assertBytes(readFileSync(path), expected);
    const [peer] = (await (await scene.actor.engine()).stats()).peers;
    const used = peer!.paths.filter(({ bytes }) => bytes > 0).map(({ transport }) => transport);
    assert.deepEqual([...new Set(used)], [setup.transport]);
  });
});

for (const setup of [shm, tcp]) {
  for (const keptBytes of [0, LOAD_BYTES / 2, LOAD_BYTES - 1]) {
    test(`a file that is cut to ${keptBytes} bytes under load over ${setup.transport} fails its region alone`, async (context) => {
      await using scene = await startSender(setup);
      const { engine, caller } = scene;
      const path = fileOf(context, Buffer.alloc(LOAD_BYTES, 0xa1));
      const [region, writes] = [
        await engine.register({ path }, { name: 'read' }),
        await engine.register({ path }, writable),
      ];
      await engine.allocate(64 * 1024, { name: 'other', access: 'read-write' });
      const view = region.view();
      const [reads, other] = [await caller.readUniform('read'), await caller.checkedLoad('other')];
      const flood = await caller.floodWith('file', 0xa1);
      await Promise.all([reads.advance(), flood.advance()]);

      truncateSync(path, keptBytes);
      assert.equal(view.at(-1), 0);
      assert.deepEqual([await reads.failures(), await flood.failures()], [['REGION_GONE'], ['REGION_GONE']]);
      assert.throws(() => writes.view(), { code: 'FILE_CHANGED', message: /has shrunk/ });
      await other.advance();
      await other.finish();
    });
  }

  test(`calls over ${setup.transport} whose local file is cut reject, and the engine goes on`, async (context) => {
    await using owner = await Engine.start(setup.owner);
    await using engine = await Engine.start(setup.initiator);
    await owner.allocate(LOAD_BYTES, writable);
    const remote = await (await engine.connect(owner.address)).region('file');
    const path = fileOf(context, Buffer.alloc(LOAD_BYTES));
    const local = await engine.register({ path });
    const load = new Load([
      () => remote.read(local),
      () => remote.write(local),
      () => remote.read(local, { length: 64 }),
    ]);
    await load.advance();
    truncateSync(path, 0);
    assert.deepEqual(await load.failures(), ['FILE_CHANGED']);
    await remote.read(Buffer.alloc(LOAD_BYTES));
  });
}

for (const [kind, Host] of [
  ['worker', HostWorker],
  ['child', HostProcess],
] as const) {
  test(`a ${kind} registers a shared region, and both see one memory`, async () => {
    await using engine = await Engine.start(shm.owner);
    await using host = new Host();
    const region = await engine.allocate(MiB, { name: 'read-only' });
    const other = await host.startEngine(shm.owner);
    const theirs = await other.registerFile(region.share(), writable);
    await theirs.fill(1);
    assertBytes(region.view(), pattern(MiB, 1));
    const remote = await (await engine.connect(other.address)).region('file');
    assert.equal(remote.transport, 'shm');
    await remote.write(pattern(MiB, 2));
    assertBytes(region.view(), pattern(MiB, 2));
    await region.close();
    assertBytes(await theirs.bytes(), pattern(MiB, 2));
    await other.close();
  });
}

test('a Python process maps a shared region', needs('python3'), async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(8192);
  region.view().write('from node');
  const { path, offset, byteLength } = region.share();
  const program = `import mmap
with open("${path}", "r+b") as file:
    memory = mmap.mmap(file.fileno(), ${byteLength}, offset=${offset})
    memory[4096:4105] = memory[:9].upper()`;
  await promisify(execFile)('python3', ['-c', program]);
  assert.equal(String(region.view(4096, 9)), 'FROM NODE');
});

test('the path of a region that was closed leads to no later region', async () => {
  await using engine = await Engine.start();
  const first = await engine.allocate(4096);
  const shared = first.share();
  await first.close();
  for (let count = 0; count < 20; count++) (await engine.allocate(4096)).share();
  await assert.rejects(engine.register(shared), { code: 'INVALID_ARGUMENT', message: /ENOENT/ });
});

test('a region whose file has been replaced shares its own memory, and not the new file', async (context) => {
  await using engine = await Engine.start();
  const path = fileOf(context, Buffer.from('old'));
  const region = await engine.register({ path });
  rmSync(path);
  writeFileSync(path, 'new');
  assert.equal(String((await engine.register(region.share())).view()), 'old');
});

test('a descriptor can be closed once it is registered, and a wrong file is refused with the cause', async (context) => {
  await using engine = await Engine.start();
  const path = fileOf(context, Buffer.from('contents'));
  const [fd, readOnly] = [openSync(path, 'r+'), openSync(path, 'r')];
  const region = await engine.register({ fd, offset: 3 });
  closeSync(fd);
  assert.equal(String(region.view()), 'tents');
  assert.equal(String((await engine.register(region.share())).view()), 'tents');
  await assert.rejects(engine.register({ fd: readOnly }), withCode('ACCESS_DENIED'));
  await assert.rejects(engine.register({ path, byteLength: 9 }), { code: 'OUT_OF_RANGE', message: /has 8 bytes/ });
  await assert.rejects(engine.register({ path, offset: 8 }), withCode('OUT_OF_RANGE'));
  await assert.rejects(engine.register({ path: '/dev/null' }), /not a regular file/);
  await assert.rejects(engine.register({ path, fd } as never), withCode('INVALID_ARGUMENT'));
  const borrowed = await engine.register(new SharedArrayBuffer(8));
  assert.throws(() => borrowed.share(), withCode('UNSUPPORTED'));
});
