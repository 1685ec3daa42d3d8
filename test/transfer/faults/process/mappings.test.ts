import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { Engine } from 'farlane';
import { pattern } from '../../../support/bytes.js';
import { HostProcess } from '../../../support/host-process.js';
import { needs } from '../../../support/requirements.js';
import { waitUntil } from '../../../support/waiting.js';

const MAX_MAP_COUNT = 400;
const onlyShm = { transports: ['shm'] } as const;

const mappedRegions = (pid: number) => readFileSync(`/proc/${pid}/maps`, 'latin1').split('memfd:farlane').length - 1;

/** The setting is the whole host's, so the process is only shown a lower one. */
function hostWithFewMappings(context: TestContext): HostProcess {
  const folder = mkdtempSync(join(tmpdir(), 'farlane-mappings-'));
  context.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, 'limit'), `${MAX_MAP_COUNT}\n`);
  const mount = 'mount --bind "$0" /proc/sys/vm/max_map_count && exec "$@"';
  return new HostProcess({ wrapper: ['unshare', '--mount', 'sh', '-c', mount, join(folder, 'limit')] });
}

test("a peer's region is unmapped once its last handle is closed, and can be opened again", async () => {
  await using host = new HostProcess();
  const owner = await host.startEngine(onlyShm);
  await using engine = await Engine.start(onlyShm);
  const peer = await engine.connect(owner.address);
  const countBefore = mappedRegions(process.pid);
  for (let index = 0; index < 40; index++) await (await owner.allocate(64, { name: `r${index}` })).fill(index);
  const kept = await peer.region('r0');
  for (const remote of await peer.regions()) await remote.close();
  await waitUntil('only the open one is mapped', () => mappedRegions(process.pid) === countBefore + 1);

  const bytes = Buffer.alloc(64);
  await (await peer.region('r7')).read(bytes);
  assert.deepEqual(bytes, pattern(64, 7));
  host.signal('SIGSTOP');
  await kept.read(bytes);
  assert.deepEqual(bytes, pattern(64, 0));
});

test('more open handles than there may be mappings all work', needs('root'), async (context) => {
  await using owner = await Engine.start(onlyShm);
  await using host = hostWithFewMappings(context);
  const peer = await (await host.startEngine(onlyShm)).connect(owner.address);
  for (let index = 0; index < MAX_MAP_COUNT; index++) {
    (await owner.allocate(64, { name: `r${index}` })).view().set(pattern(64, index));
  }
  const contents = await peer.readAll();
  contents.forEach((bytes, index) => assert.deepEqual(bytes, pattern(64, index)));
  assert.equal(contents.length, MAX_MAP_COUNT);
  assert.ok(mappedRegions(host.pid) < MAX_MAP_COUNT / 2);
});

test(
  "with no mapping left, allocate names the limit, and peers' regions go over tcp",
  needs('root'),
  async (context) => {
    await using owner = await Engine.start({ transports: ['shm', 'tcp'] });
    await using host = hostWithFewMappings(context);
    const engine = await host.startEngine({ transports: ['shm', 'tcp'] });
    const peer = await engine.connect(owner.address);
    const regions: { close(): Promise<void> }[] = [];
    await assert.rejects(
      async () => {
        while (regions.length < MAX_MAP_COUNT) regions.push(await engine.allocate(64));
      },
      { code: 'LIMIT_EXCEEDED', message: /mapped regions is 300.*vm\.max_map_count/ },
    );
    await owner.allocate(64, { name: 'late' });
    assert.equal(await peer.transportTo('late'), 'tcp');
    await regions.pop()!.close();
    await engine.allocate(64);
  },
);
