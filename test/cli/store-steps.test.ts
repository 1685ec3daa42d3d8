import assert from 'node:assert/strict';
import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { after, test } from 'node:test';
import { Engine } from 'farlane';
import { type Checkpoint, type Receipt, Store, type TensorDescription } from 'farlane/store';
import { freePort } from '../support/metadata-servers.js';
import { farlane, type Outcome, RunningCommand } from './run-command.js';

const root = mkdtempSync(join(tmpdir(), 'farlane-cli-'));
after(() => rmSync(root, { recursive: true }));

const newFolder = () => mkdtempSync(join(root, 'folder-'));
const newFile = () => join(newFolder(), 'rank.safetensors');

function folderOf(files: Record<string, string | Buffer>): string {
  const folder = newFolder();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

function linesOf<Line>({ status, stdout, stderr }: Outcome): Line[] {
  assert.equal(status, 0, stderr);
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line) as Line);
}

const json = async <Line = Receipt>(words: string) => linesOf<Line>(await farlane(`${words} --json`))[0]!;

type Span = [start: number, end: number];
type Tensors = Record<string, { dtype: string; shape: number[]; data: Buffer }>;

/** Some rows and columns of a matrix whose values tell their place. */
function matrix(seed: number, [top, bottom]: Span, [left, right]: Span): Tensors[string] {
  const shape = [bottom - top, right - left] as const;
  const valueAt = (at: number) => seed * 1e6 + (top + Math.floor(at / shape[1])) * 1000 + left + (at % shape[1]);
  const values = Int32Array.from({ length: shape[0] * shape[1] }, (_, at) => valueAt(at));
  return { dtype: 'I32', shape: [...shape], data: Buffer.from(values.buffer) };
}

const norm = { dtype: 'U8', shape: [3], data: Buffer.of(7, 8, 9) };

function fileOf(tensors: Tensors): string {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, { dtype, shape, data }]) => [
    name,
    { dtype, shape, data_offsets: [end, (end += data.length)] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  const path = newFile();
  writeFileSync(path, Buffer.concat([length, header, ...Object.values(tensors).map(({ data }) => data)]));
  return path;
}

function tensorsIn(path: string): Tensors {
  const bytes = readFileSync(path);
  const start = 8 + bytes.readUInt32LE();
  const header = JSON.parse(bytes.toString('utf8', 8, start)) as Record<
    string,
    Tensors[string] & { data_offsets: Span }
  >;
  delete header.__metadata__;
  const entries = Object.entries(header).map(([name, { dtype, shape, data_offsets: span }]) => [
    name,
    { dtype, shape, data: bytes.subarray(start).subarray(...span) },
  ]);
  return Object.fromEntries(entries) as Tensors;
}

async function startPublisher(tensors: Tensors) {
  const engine = await Engine.start();
  const store = await Store.open(engine);
  await store.publish('model', tensors, { step: 1 });
  return { store, from: `--from ${engine.address}`, [Symbol.asyncDispose]: () => engine.close() };
}

test('ranks publish their slices with one command line, and end once the workers have theirs', async () => {
  const address = `127.0.0.1:${await freePort()}`;
  const rank = (index: number, rows: Span, more = '') => {
    const file = fileOf({ norm, 'a.up': matrix(1, rows, [0, 256]), 'a.down': matrix(2, [0, 256], rows), adam: norm });
    const slices = '--slice *.down=1 --slice a.*=0 --replicated norm --skip adam';
    return new RunningCommand(
      `publish model ${file} --step 7 --part ${index}/2 --from ${address} ${slices} --until-replicas 2 ${more}`,
    );
  };
  // Rank 0 comes last, as it may under any launcher.
  await using second = rank(1, [128, 256]);
  const [file, folder] = [newFile(), newFolder()];
  await using fetching = new RunningCommand(
    `fetch model ${file} --from ${address} --min-step 5 --part 3/4 --slice a.up=1 --slice a.down=0`,
  );
  await using pulling = new RunningCommand(`pull model ${folder} --from ${address} --wait --step 7`);
  await using first = rank(0, [0, 128], `--listen ${address} --json`);

  assert.match((await fetching.outcome).stdout, /^fetched 3 tensors of model at step 7 in .*: 128 KiB moved/);
  assert.deepEqual(tensorsIn(file), {
    norm,
    'a.up': matrix(1, [0, 256], [192, 256]),
    'a.down': matrix(2, [192, 256], [0, 256]),
  });
  assert.match((await pulling.outcome).stdout, /^pulled model at step 7 in /);
  assert.deepEqual(tensorsIn(join(folder, 'model.safetensors')), {
    norm,
    'a.up': matrix(1, [0, 256], [0, 256]),
    'a.down': matrix(2, [0, 256], [0, 256]),
  });
  const [published, counted] = linesOf<Checkpoint & { part?: object; replicaCount?: number }>(await first.outcome);
  assert.deepEqual([published!.step, published!.part, counted!.replicaCount], [7, { index: 0, count: 2 }, 2]);
  const { status, stdout } = await second.outcome;
  assert.match(
    stdout,
    /^published part 1\/2 of model at step 7: 256 KiB\nlistening on .*\nmodel at step 7 has 2 replicas\n$/,
  );
  assert.equal(status, 0);
});

test('slices of unequal size have ranges, and a gap between them is an error', async () => {
  const publish = (step: number, index: number, rows: Span, more = '') =>
    new RunningCommand(
      `publish model ${fileOf({ w: matrix(1, rows, [0, 4]) })} --step ${step} --part ${index}/2 --slice w=0:${rows.join(':')}/10 ${more}`,
    );
  await using first = publish(1, 0, [0, 3]);
  const from = `--from ${await first.address()}`;
  await using gap = publish(1, 1, [4, 10], from);
  const refused = await gap.outcome;
  assert.equal(refused.status, 2);
  assert.match(refused.stderr, /^error: .*a gap: .* 3 to 4 .*"w"/m);

  // The rank is started again, with the right rows.
  await using mended = publish(1, 1, [3, 10], from);
  await mended.address();
  const file = newFile();
  await json(`wait model ${from} --timeout 60`);
  await json(`fetch model ${file} ${from} --slice w=0:2:5`);
  assert.deepEqual(tensorsIn(file), { w: matrix(1, [2, 5], [0, 4]) });
});

test('fetch moves only what differs from its file, and counts a named worker once', async () => {
  const [same, before, later] = [1, 2, 3].map((seed) => matrix(seed, [0, 64], [0, 64]));
  await using publisher = await startPublisher({ same: same!, changed: before!, other: norm });
  const { store, from } = publisher;
  const file = join(newFolder(), 'new/rank.safetensors');
  const fetch = `fetch model ${file} ${from} --tensor same --tensor ch* --slice *=0:1/2 --count-as worker-1`;
  assert.equal((await json(fetch)).movedBytes, 16_384);
  await store.publish('model', { same: same!, changed: later!, other: norm }, { step: 2 });
  chmodSync(file, 0o600);
  const { step, movedBytes, reusedBytes } = await json(fetch);
  assert.deepEqual({ step, movedBytes, reusedBytes }, { step: 2, movedBytes: 8192, reusedBytes: 8192 });
  assert.deepEqual(tensorsIn(file), { same: matrix(1, [32, 64], [0, 64]), changed: matrix(3, [32, 64], [0, 64]) });
  assert.deepEqual([readdirSync(dirname(file)), statSync(file).mode & 0o777], [['rank.safetensors'], 0o600]);

  assert.equal((await json(fetch)).movedBytes, 0);
  assert.equal((await farlane(`wait model ${from} --replicas 1`)).stdout, 'model at step 2 has 1 replica\n');
  const { status, stderr } = await farlane(`wait model ${from} --replicas 2 --timeout 0.3`);
  assert.equal(status, 1);
  assert.match(stderr, /TIMEOUT/);
});

test('publish --stdin keeps steps for pull, list and wait, and seed serves one of them alone', async () => {
  const versionOf = (step: number) =>
    folderOf({ 'unet/w.bin': `weights ${step}`, 'config.json': `${step}`, 'log.txt': '' });
  const input = [10, 20, 30].map((step) => `${step} ${versionOf(step)}\r\n\n`).join('');
  await using publisher = new RunningCommand('publish model --stdin --keep-steps 2', { input });
  const from = `--from ${await publisher.address()}`;
  assert.equal((await farlane(`wait model ${from} --min-step 25`)).stdout, 'model at step 30 is published\n');
  const [excerpt, folder] = [newFolder(), newFolder()];
  const [listed, gone, , pulled] = await Promise.all([
    farlane(`list ${from}`),
    farlane(`pull model ${newFolder()} ${from} --step 10`),
    json(`pull model ${excerpt} ${from} --only unet --only *.json`),
    json(`pull model ${folder} ${from} --step 20`),
  ]);
  assert.match(listed.stdout, /^name +step .*\nmodel +30 /);
  assert.equal(gone.status, 1);
  assert.match(gone.stderr, /step 10/);
  assert.deepEqual(readdirSync(excerpt, { recursive: true }).sort(), [
    '.farlane-record',
    'config.json',
    'unet',
    'unet/w.bin',
  ]);
  assert.equal((await publisher.stop('SIGINT')).status, 0);

  await using seed = new RunningCommand(`seed model ${folder}`);
  const copy = newFolder();
  assert.equal((await json(`pull model ${copy} --from ${await seed.address()}`)).version, pulled.version);
  assert.equal(readFileSync(join(copy, 'unet/w.bin'), 'utf8'), 'weights 20');
  const { status, stdout } = await seed.stop('SIGTERM');
  assert.match(stdout, /^seeding model at step 20: 3 files, 12 B\n/);
  assert.equal(status, 0);
});

test('a publisher that is stopped before it has its replicas fails', async () => {
  await using publisher = new RunningCommand(`publish model ${fileOf({ norm })} --until-replicas 1`);
  await publisher.address();
  const { status, stderr } = await publisher.stop('SIGTERM');
  assert.match(stderr, /error: stopped before it had 1 replica\n$/);
  assert.equal(status, 1);
});

test('tensors lists types and shapes', async () => {
  await using publisher = await startPublisher({ 'a/w[0]': matrix(1, [0, 16], [0, 32]), norm });
  const { tensors, step } = await json<Checkpoint & { tensors: TensorDescription[] }>(
    `tensors model n* ${publisher.from}`,
  );
  assert.deepEqual([step, tensors], [1, [{ name: 'norm', dtype: 'U8', shape: [3], file: 'model.safetensors' }]]);
  const { stdout } = await farlane(`tensors model a/w[0] ${publisher.from}`);
  assert.match(stdout, /^name +type +shape +size +file\na\/w\[0\] +I32 +\[16, 32\] +2 KiB +model.safetensors\n$/);
});

test('wrong calls say why, and leave files as they are', async () => {
  const w = matrix(1, [0, 6], [0, 4]);
  await using publisher = await startPublisher({ w, norm });
  const [file, absent, notes] = [fileOf({ w }), newFile(), join(folderOf({ notes: 'my own notes' }), 'notes')];
  const [fetch, part] = [`fetch model ${file} ${publisher.from}`, `publish model ${file} --step 1 --part 0/2`];
  const cases: [string, RegExp][] = [
    ['publish model', /PATH, or --stdin/],
    [`publish model ${file} --part 0/2`, /--part needs --step/],
    [`publish model ${file} --step 1 --part 2/2`, /I counts from 0/],
    [`publish model ${file} --keep-steps 2`, /needs --stdin/],
    [`${part} --slice w=0:0:6`, /START:END\/SIZE/],
    [`${part} --slice w=0:0:5/10`, /"w", which has 6 in dimension 0/],
    [`${part} --slice v=0`, /matches "v"[^]*It has 1: "w"/],
    [`publish model ${root} --step 1 --part 0/2 --slice w=0`, /is a folder/],
    [`${fetch} --slice w=0`, /Add --part/],
    [`${fetch} --part 0/2`, /Add --slice/],
    [`${fetch} --slice w=0:0/4`, /not 4 equal slices[^]*w=0:START:END/],
    [`${fetch} --slice *=1:0/2`, /"norm", whose shape \[3\] has no dimension 1/],
    [`fetch model ${absent} ${publisher.from} --slice w=0:2:7`, /which has 6 in dimension 0/],
    [`fetch model ${notes} ${publisher.from}`, /not a sound safetensors file[^]*Name a new file/],
    ['publish model --stdin', /"ten steps" on standard input/],
  ];
  for (const [words, complaint] of cases) {
    const { status, stderr } = await farlane(words, { input: 'ten steps\n' });
    assert.match(stderr, complaint);
    assert.equal(status, 2, words);
  }
  assert.deepEqual([tensorsIn(file), existsSync(absent), readFileSync(notes, 'utf8')], [{ w }, false, 'my own notes']);
});
