import assert from 'node:assert/strict';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Engine } from 'farlane';
import { Store, type Slice } from 'farlane/store';
import { Pattern } from '#src/cli/load/pattern.js';
import { GIB } from '#src/cli/units.js';
import { IN_OWN_NETWORK } from '../../test/support/own-network.js';
import { Program } from '../../test/support/programs.js';
import { needs } from '../../test/support/requirements.js';
import type { Report, Series } from '../report.js';
import type { Row } from '../row.js';
import { addressOf, bytesCrossing, farlane, NAME, SECRET, secondsOf, SMALL_NAME } from '../store/commands.js';
import { assertSameFolder, lacksRoom, Scratch } from '../store/folders.js';
import {
  assertHasSlice,
  bytesOfSlice,
  makeModel,
  MODEL_BYTES,
  SMALL_TENSOR,
  writeModel,
  type ModelTensor,
} from '../store/model.js';

const TRAINER = fileURLToPath(new URL('../store/trainer-main.js', import.meta.url));
const RANK_COUNT = 8;
/** Long enough for a worker's own looks to have become rare, so that only a push can be quick. */
const IDLE_MS = 500;

const startEngine = (metadata?: string): Promise<Engine> =>
  Engine.start({ transports: ['tcp'], secret: SECRET, metadata });
const startTrainer = (...words: string[]): Program =>
  new Program([process.execPath, TRAINER, ...words], { FARLANE_SECRET: SECRET });

/** Each rank has all of a vector. */
function sliceOf({ shape }: ModelTensor, dim: number | undefined, rank: number): Slice | undefined {
  if (dim === undefined || shape.length < 2) return undefined;
  const share = shape[dim]! / RANK_COUNT;
  return { dim, start: rank * share, end: (rank + 1) * share };
}

async function runRank(report: Report, isFolder: boolean): Promise<void> {
  using scratch = new Scratch();
  await using engine = await startEngine();
  const store = await Store.open(engine);
  const model = await makeModel(engine);
  await using holder = isFolder
    ? farlane(['publish', NAME, writeModel(scratch.emptyFolder('source'), { 'model.safetensors': model })])
    : startTrainer();
  const from = await engine.connect(await addressOf(holder));
  const live = await engine.allocate(MODEL_BYTES);

  const measure = (label: string, method: string, dimOf: (name: string) => number | undefined): [Series, Series] => {
    const crossed = report.series({ label: `${label}, crossed`, unit: 'x', method: 'its bytes, by the kernel' });
    let rank = 0;
    const time = report.measure({ label, unit: 'ms', method }, async () => {
      // Each sample is another rank, so that the holder has done none of the work before.
      rank = (rank + 3) % RANK_COUNT;
      let shareBytes = 0;
      const wanted = model.map((tensor) => {
        const slice = sliceOf(tensor, dimOf(tensor.name), rank);
        const length = bytesOfSlice(tensor, slice);
        return { tensor, slice, view: live.view((shareBytes += length) - length, length) };
      });
      new Pattern().fill(live, MODEL_BYTES);
      const names = wanted.map(({ tensor: { name }, slice }) => (slice ? { name, ...slice } : name));
      const into = new Map(wanted.map(({ tensor, view }) => [tensor.name, view]));
      let seconds = 0;
      let fetched: AsyncDisposable | undefined;
      const bytes = await bytesCrossing(async () => {
        seconds = await secondsOf(async () => (fetched = await store.fetchTensors(NAME, names, { from, into })));
      });
      await fetched?.[Symbol.asyncDispose]();
      for (const { tensor, slice, view } of wanted) assertHasSlice(view, tensor, slice);
      crossed.samples.push(bytes / shareBytes);
      return seconds * 1000;
    });
    return [time, crossed];
  };
  const [whole] = measure('the whole', 'into touched memory that holds other bytes', () => undefined);
  const parallel = measure('one rank', 'an eighth: o_proj and down_proj by columns, and the others by rows', (name) =>
    /o_proj|down_proj/.test(name) ? 1 : 0,
  );
  const byRows = measure('all by rows', 'an eighth of every matrix', () => 0);
  const byColumns = measure('all by columns', 'the same, for which the holder checks the whole model', () => 1);
  await report.warmUp();
  await report.runRounds();
  const crossed = [parallel, byRows, byColumns].flatMap(([, { samples }]) => samples);
  report.judge("the most that crossed, of a rank's share", Math.max(...crossed), 'x', { atMost: 1.3 });
  report.ratio(parallel[0], whole, { atMost: 0.3 });
  for (const [time] of [byRows, byColumns]) report.ratio(time, whole);
}

async function runRearranged(report: Report): Promise<void> {
  using scratch = new Scratch();
  await using engine = await startEngine();
  const model = await makeModel(engine);
  const target = scratch.emptyFolder('target');
  const percentCrossing = async (files: Record<string, readonly ModelTensor[]>): Promise<number> => {
    const source = writeModel(scratch.emptyFolder('source'), files);
    await using publisher = farlane(['publish', NAME, source]);
    const from = await addressOf(publisher);
    const bytes = await bytesCrossing(() => farlane(['pull', NAME, target, '--from', from]).succeeded());
    await assertSameFolder(source, target);
    return (100 * bytes) / MODEL_BYTES;
  };
  const added = { name: 'step', dtype: 'U8', shape: [3], byteLength: 3, data: Buffer.from('new') };
  const inThirds = [0, 1, 2].map((file) => {
    const tensors = model.filter((_, index) => index % 3 === file).reverse();
    return [`model-0000${file + 1}-of-00003.safetensors`, tensors] as const;
  });
  report.judge('the first pull', await percentCrossing({ 'model.safetensors': model }), '%');
  const shifted = await percentCrossing({ 'model.safetensors': [added, ...model] });
  report.judge('a longer header, and all tensors shifted', shifted, '%', { atMost: 1 });
  const split = await percentCrossing(Object.fromEntries(inThirds));
  report.judge('in three other files, in another order', split, '%', { atMost: 1 });
}

async function measureUpdates(
  report: Report,
  way: string,
  trainer: Program,
  engine: Engine,
  from?: string,
): Promise<void> {
  const store = await Store.open(engine);
  const model = await makeModel(engine);
  const small = model.find(({ name }) => name === SMALL_TENSOR)!;
  let step = 0;
  for (const [name, size, tensors] of [[SMALL_NAME, '4 KiB', [small]] as const, [NAME, '1 GiB', model] as const]) {
    const into = new Map(tensors.map((tensor) => [tensor.name, tensor.data]));
    const method = 'from the call of publish, with 4 KiB changed, until waitFor and fetchTensors have ended';
    report.measure({ label: `${way}, ${size}`, unit: 'ms', method }, async () => {
      const line = `${name} ${++step}`;
      const begin = setTimeout(IDLE_MS * (1 + Math.random())).then(() => trainer.sendLine(line));
      await Promise.all([store.waitFor(name, { from, minStep: step }), begin]);
      const { movedBytes } = await store.fetchTensors(name, [...into.keys()], { from, into });
      const endedAtNs = process.hrtime.bigint();
      assert.equal(movedBytes, small.byteLength);
      assert.deepEqual(small.data, Buffer.alloc(small.byteLength, line));
      const beganAtNs = await trainer.until(
        ({ stdout }) => RegExp(`^${line} began at (\\d+)\n`, 'm').exec(stdout)?.[1],
      );
      return Number(endedAtNs - BigInt(beganAtNs)) / 1e6;
    });
  }
}

async function runUpdate(report: Report): Promise<void> {
  await using trainer = startTrainer();
  await using head = startTrainer('embedded');
  await using worker = await startEngine();
  await using member = await startEngine(`farlane://${await addressOf(head)}`);
  await measureUpdates(report, 'with from', trainer, worker, await addressOf(trainer));
  await measureUpdates(report, 'embedded catalogue', head, member);
  await report.warmUp();
  await report.runRounds();
}

const counted = { whyNot: () => needs('iproute2').skip ?? lacksRoom(4 * GIB), launcher: IN_OWN_NETWORK };

export const storeWeights: Row[] = [
  {
    name: 'store-rank-memory',
    title: 'one rank of eight, of a 1 GiB model that is published from memory, over tcp',
    ...counted,
    run: (report) => runRank(report, false),
  },
  {
    name: 'store-rank-folder',
    title: 'one rank of eight, of a 1 GiB model that is published as a folder on tmpfs, over tcp',
    ...counted,
    run: (report) => runRank(report, true),
  },
  {
    name: 'store-rearranged',
    title: 'what crosses of a 1 GiB model whose tensors have only changed their places',
    ...counted,
    run: runRearranged,
  },
  { name: 'store-update', title: 'from a small change until a waiting worker has it, over tcp', run: runUpdate },
];
