import assert from 'node:assert/strict';
import { once } from 'node:events';
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, test } from 'node:test';
import { Engine } from 'farlane';
import { type Checkpoint, type Receipt, Store } from 'farlane/store';
import { ProgressText } from '#src/cli/store/progress-text.js';
import { formatTimeLeft } from '#src/cli/units.js';
import { assertBytes, MiB, pattern } from '../support/bytes.js';
import { freePort, needsService, startMetadataServer } from '../support/metadata-servers.js';
import { IN_OWN_NETWORK } from '../support/own-network.js';
import { runProgram } from '../support/programs.js';
import { needs, projectRoot } from '../support/requirements.js';
import { waitUntil } from '../support/waiting.js';
import { farlane, type Outcome, RunningCommand } from './run-command.js';

const root = mkdtempSync(join(tmpdir(), 'farlane-cli-'));
const source = join(root, 'source');
const files = { 'weights.bin': pattern(12 * MiB, 1), 'sub dir/模型.json': pattern(100, 2) };
const TOTAL_BYTES = 12 * MiB + 100;
const MAIN = join(projectRoot, 'dist/cli/main.js');
let publisher: RunningCommand;
let from: string;

before(async () => {
  mkdirSync(join(source, 'sub dir'), { recursive: true });
  for (const [path, bytes] of Object.entries(files)) writeFileSync(join(source, path), bytes);
  publisher = new RunningCommand(['publish', 'model', source]);
  from = await publisher.address();
});

after(async () => {
  await publisher.stop('SIGKILL');
  rmSync(root, { recursive: true });
});

const newFolder = () => mkdtempSync(join(root, 'pulled-'));

function assertPulled(folder: string) {
  for (const [path, bytes] of Object.entries(files)) assertBytes(readFileSync(join(folder, path)), bytes, path);
  assert.deepEqual(readdirSync(folder).sort(), ['.farlane-record', 'sub dir', 'weights.bin']);
}

function receiptOf({ status, stdout, stderr }: Outcome) {
  assert.equal(status, 0, stderr);
  return JSON.parse(stdout) as Receipt & { address: string };
}

test('pull takes the files that --only names, and then moves only the rest', async () => {
  const folder = newFolder();
  const first = await farlane(['pull', 'model', folder, '--from', from, '--only', 'sub dir/模型.json', '--json']);
  assert.deepEqual(receiptOf(first).holders, [{ address: from, movedBytes: 100 }]);
  assert.match(receiptOf(first).address, /^127\.0\.0\.1:/);
  assert.deepEqual(readdirSync(folder).sort(), ['.farlane-record', 'sub dir']);
  const { status, stdout, stderr } = await farlane(['pull', 'model', folder, '--from', from, '--no-share']);
  assert.deepEqual({ status, stderr }, { status: 0, stderr: '' });
  assert.match(stdout, /^pulled model in .*: 12 MiB moved from 1 holder, 100 B already here\n$/);
  assertPulled(folder);
});

test('pull --wait waits for the publisher, and a seed outlives it, behind a secret', async () => {
  const options = { env: { FARLANE_SECRET: 'a secret for this test' } };
  const first = `127.0.0.1:${await freePort()}`;
  await using seed = new RunningCommand(['pull', 'late', newFolder(), '--from', first, '--wait', '--seed'], options);
  await using late = new RunningCommand(['publish', 'late', source, '--listen', first], options);
  const second = await seed.address();
  const ended = await late.stop('SIGINT');
  assert.deepEqual([ended.status, ended.stdout], [0, `published late: 2 files, 12 MiB\nlistening on ${first}\n`]);

  const folder = newFolder();
  assert.match((await farlane(`list --from ${second}`)).stderr, /secret/);
  const pulled = await farlane(['pull', 'late', folder, '--from', first, '--from', second, '--json'], options);
  assert.deepEqual(receiptOf(pulled).holders, [{ address: second, movedBytes: TOTAL_BYTES }]);
  assertPulled(folder);
  assert.equal((await seed.stop('SIGTERM')).status, 0);
});

test('with a catalogue, pull and list need no address', needsService('redis'), async () => {
  await using redis = await startMetadataServer('redis');
  const options = { env: { FARLANE_METADATA: redis.url } };
  await using listed = new RunningCommand(['publish', 'listed', source, '--json'], options);
  const address = await listed.address();
  const folder = newFolder();
  const { checkpoints } = JSON.parse((await farlane('list --json', options)).stdout) as { checkpoints: Checkpoint[] };
  assert.equal((await farlane(['pull', 'listed', folder, '--metadata', redis.url])).status, 0);
  assertPulled(folder);
  assert.deepEqual(JSON.parse((await listed.stop('SIGTERM')).stdout), { ...checkpoints[0], address });
});

test("list shows a peer's names as text", async () => {
  await using engine = await Engine.start();
  const store = await Store.open(engine);
  for (const name of ['a\x1b[2J\nb', 'other']) await store.publish(name, { bytes: Buffer.alloc(2048) });
  const { stdout } = await farlane(`list a --from ${engine.address}`);
  assert.match(
    stdout,
    /^name +step +size +files +published +version\na\\u001b\[2J\\\w+b +- +2 KiB +1 +\d{4}-\S+Z +\w{12}\n$/,
  );
});

test('SIGINT ends a pull with nothing under a final name, and the next pull resumes', async () => {
  // The way to the holder goes silent after half of the bytes.
  let leftBytes = TOTAL_BYTES / 2;
  const proxy = createServer((near) => {
    const far = connect(enginePort, '127.0.0.1');
    near
      .pipe(far)
      .on('data', (bytes: Buffer) =>
        bytes.length < 1024 || (leftBytes -= bytes.length) > 0 ? near.write(bytes) : far.pause(),
      );
    for (const socket of [near, far]) socket.on('error', () => {}).on('close', () => [near.destroy(), far.destroy()]);
  }).listen(0, '127.0.0.1');
  await once(proxy.unref(), 'listening');
  const advertise = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const enginePort = await freePort();
  await using engine = await Engine.start({ listen: `127.0.0.1:${enginePort}`, advertise });
  await (await Store.open(engine)).publish('model', source);

  const folder = newFolder();
  await using pull = new RunningCommand(['pull', 'model', folder, '--from', advertise, '--transport', 'tcp']);
  const sizeOf = (path: string) => statSync(join(folder, path), { throwIfNoEntry: false })?.size ?? 0;
  const hasShard = () => readdirSync(folder, { recursive: true, encoding: 'utf8' }).some((path) => sizeOf(path) >= MiB);
  await waitUntil('some shards have arrived', () => leftBytes <= 0 && hasShard());
  const { status, stdout, stderr } = await pull.stop('SIGINT');
  proxy.close();
  assert.deepEqual({ status, stdout }, { status: 1, stdout: '' });
  assert.match(stderr, /^error: stopped before the pull was complete\nhint: /);
  assert.deepEqual(readdirSync(folder), ['.farlane-partial']);

  const { movedBytes, reusedBytes } = receiptOf(await farlane(['pull', 'model', folder, '--from', from, '--json']));
  assert.ok(reusedBytes > 0 && movedBytes > 0 && reusedBytes + movedBytes === TOTAL_BYTES, `${reusedBytes} reused`);
  assertPulled(folder);
  await engine.close({ timeoutMs: 0 });
});

test(
  'pull listens on the address that faces its source, once it is told who may get in',
  needs('iproute2'),
  async () => {
    const script = `
    ip address add 192.0.2.1/32 dev lo
    "$1" "$2" publish model "$3" --listen 192.0.2.1:7000 --no-secret >/dev/null & trap "kill $!" EXIT
    for flag in '--wait --no-secret' '--no-share --no-secret' --wait; do "$1" "$2" pull model "$4" --from 192.0.2.1:7000 --json $flag; done`;
    const words = [process.execPath, MAIN, source, newFolder()];
    const { stdout } = await runProgram([...IN_OWN_NETWORK, 'sh', '-ec', script, 'sh', ...words], {
      FARLANE_SECRET: '',
    });
    const hosts = stdout
      .trim()
      .split('\n')
      .map((line) => (JSON.parse(line) as { address: string }).address.split(':')[0]);
    assert.deepEqual(hosts, ['192.0.2.1', '127.0.0.1', '127.0.0.1']);
  },
);

test(
  '--advertise gives the address for peers, and --listen still decides who can connect',
  needs('iproute2'),
  async () => {
    const script = `
    ip address add 192.0.2.1/32 dev lo
    "$1" "$2" publish model "$3" --listen :7000 --advertise 127.0.0.2 --no-secret 2>&1 & trap "kill $!; wait" EXIT
    "$1" "$2" pull model "$4" --from 127.0.0.1:7000 --wait --json --listen :7001 --advertise 192.0.2.1:7002 --no-secret`;
    const words = [process.execPath, MAIN, source, newFolder()];
    const { stdout } = await runProgram([...IN_OWN_NETWORK, 'sh', '-ec', script, 'sh', ...words], {
      FARLANE_SECRET: '',
    });
    assert.match(stdout, /^listening on 127\.0\.0\.2:7000$/m);
    assert.match(stdout, /^Anyone who can reach this port/m);
    assert.match(stdout, /"address":"192\.0\.2\.1:7002"/);
  },
);

test('links out of the folder, older versions and pulled folders each take a flag', async () => {
  const [linked, stale, folder] = [newFolder(), newFolder(), newFolder()];
  const pull = (address: string, ...more: string[]) =>
    farlane(['pull', 'model', folder, '--from', address, '--json', ...more]);
  const older = receiptOf(await farlane(['pull', 'model', stale, '--from', from, '--json']));
  symlinkSync(join(source, 'weights.bin'), join(linked, 'linked.bin'));
  assert.match((await farlane(['publish', 'model', linked])).stderr, /linked\.bin" is a link[^]*--allow-outside-links/);
  await using later = new RunningCommand(['publish', 'model', linked, '--allow-outside-links']);
  const newer = receiptOf(await pull(await later.address()));

  assert.match((await pull(from)).stderr, /would go back[^]*--allow-older/);
  await using seed = new RunningCommand(['publish', 'model', stale]);
  assert.equal(receiptOf(await pull(await seed.address())).version, newer.version);
  assert.match((await seed.stop('SIGINT')).stderr, /keeps the date/);
  assert.equal(receiptOf(await pull(from, '--allow-older')).version, older.version);
  assertPulled(folder);
  await using anew = new RunningCommand(['publish', 'model', stale, '--as-new']);
  assert.ok(receiptOf(await pull(await anew.address())).publishedAtMs > newer.publishedAtMs);
});

test('failures and wrong calls say why', async () => {
  const cases: [string[], number, RegExp][] = [
    [['pull', 'absent', newFolder(), '--from', from], 1, /no checkpoint is named "absent"[^]*--wait/],
    [['pull', 'model', newFolder()], 2, /hint: .*--from.*--metadata/],
    [['pull', 'model', newFolder(), '--from', from, '--seed', '--no-share'], 2, /--seed.*--no-share/],
  ];
  for (const [words, expected, complaint] of cases) {
    const { status, stdout, stderr } = await farlane(words);
    assert.match(stderr, complaint);
    assert.deepEqual({ status, stdout }, { status: expected, stdout: '' });
  }
});

test('the rate is that of the last seconds of this phase, without what was here already', () => {
  const text = new ProgressText();
  const at = (atMs: number, doneBytes: number, phase: 'checking' | 'fetching' = 'fetching') =>
    text.next({ phase, doneBytes, totalBytes: 1000e6, movedBytes: 0, holderCount: 2 }, atMs);
  assert.equal(at(0, 0, 'checking'), 'checking 0 B/954 MiB');
  assert.equal(at(1000, 500e6), 'fetching 477 MiB/954 MiB, 2 holders');
  assert.equal(at(2000, 600e6), 'fetching 572 MiB/954 MiB, 100 MB/s, 0:04 left, 2 holders');
  assert.equal(at(12_000, 610e6), 'fetching 582 MiB/954 MiB, 1 MB/s, 6:30 left, 2 holders');
  assert.equal(at(22_000, 610e6), 'fetching 582 MiB/954 MiB, 0 B/s, 2 holders');
  assert.deepEqual([0, 59.5, 3599.5, 36_061].map(formatTimeLeft), ['0:00', '1:00', '1:00:00', '10:01:01']);
});
