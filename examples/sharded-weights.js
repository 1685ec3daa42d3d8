// Two trainer ranks hand their weights to four inference workers, step after step. Each rank has half the rows of every
// matrix. Each worker wants a quarter: of one matrix by rows, and of the other by columns. Nobody ever holds the whole.
// Run it with: node examples/sharded-weights.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { Engine } from 'farlane';
import { Store } from 'farlane/store';

const RANKS = 2;
const WORKERS = 4;
const STEPS = 3;
/** `dim` is how the workers split it, and `steps` are those in which training changes it. */
const MODEL = {
  'up_proj.weight': { shape: [2048, 512], dim: 0, steps: [1, 2] },
  'down_proj.weight': { shape: [512, 2048], dim: 1, steps: [1, 3] },
  'norm.weight': { shape: [512], steps: [1] },
};

const sliceOf = (shape, dim, index, count) =>
  dim === undefined ? undefined : { dim, start: (shape[dim] * index) / count, end: (shape[dim] * (index + 1)) / count };

/** Stands in for training: what a slice holds after a step. Each value is different, so a misplaced one is noticed. */
function valuesOf(name, slice, step) {
  const { shape, steps } = MODEL[name];
  const base = steps.findLast((changed) => changed <= step) * 2 ** 22 + Object.keys(MODEL).indexOf(name) * 2 ** 20;
  const [rows, columns = [0, 1]] = shape.map((size, dim) =>
    dim === slice?.dim ? [slice.start, slice.end] : [0, size],
  );
  const values = new Float32Array((rows[1] - rows[0]) * (columns[1] - columns[0]));
  for (let row = rows[0], at = 0; row < rows[1]; row++) {
    for (let column = columns[0]; column < columns[1]; column++) values[at++] = base + row * (shape[1] ?? 1) + column;
  }
  return Buffer.from(values.buffer);
}

async function start() {
  const engine = await Engine.start();
  // Until then it stays up, since others may still be drawing on it.
  process.once('disconnect', () => engine.close());
  return { engine, store: await Store.open(engine) };
}

/** The parts meet at rank 0, which the others name in `from`. */
async function trainer(index, from) {
  const { engine, store } = await start();
  if (index === 0) process.send(engine.address);
  const tensors = {};
  for (const [name, { shape }] of Object.entries(MODEL)) {
    const slice = shape.length > 1 ? sliceOf(shape, 0, index, RANKS) : undefined;
    // Both ranks have the whole norm, and only one may publish it.
    if (!slice && index > 0) continue;
    tensors[name] = { dtype: 'F32', shape, slice, data: await engine.allocate(valuesOf(name, slice, 1).length) };
  }

  for (let step = 1; step <= STEPS; step++) {
    for (const [name, { slice, data }] of Object.entries(tensors)) data.view().set(valuesOf(name, slice, step));
    await store.publish('model', tensors, { step, part: { index, count: RANKS }, from });
    // The regions are served from where they are, so training goes on only once every worker has this step.
    await store.waitForReplicas('model', { step, count: WORKERS, from });
  }
  process.send('done');
}

async function worker(index, from) {
  const { engine, store } = await start();
  const wanted = [];
  const into = {};
  for (const [name, { shape, dim }] of Object.entries(MODEL)) {
    const slice = sliceOf(shape, dim, index, WORKERS);
    wanted.push({ name, ...slice });
    into[name] = await engine.allocate(valuesOf(name, slice, 1).length);
  }

  const receipts = [];
  for (let step = 1; step <= STEPS; step++) {
    await store.waitFor('model', { from, step });
    const { movedBytes, reusedBytes } = await store.fetchTensors('model', wanted, { from, step, into });
    for (const { name, ...slice } of wanted)
      assert.ok(into[name].view().equals(valuesOf(name, slice, step)), `${name} is wrong after step ${step}`);
    receipts.push({ movedBytes, reusedBytes });
  }
  process.send(receipts);
}

async function launch() {
  const children = [];
  /** Resolves with the first message of a new process. */
  const run = (...words) => {
    const child = fork(import.meta.filename, words.map(String));
    children.push(child.on('exit', (status) => status === 0 || process.exit(1)));
    return nextMessage(child);
  };
  const nextMessage = async (child) => (await once(child, 'message'))[0];

  const from = await run('trainer', 0);
  const ranks = [
    nextMessage(children[0]),
    ...Array.from({ length: RANKS - 1 }, (_, at) => run('trainer', at + 1, from)),
  ];
  const reports = await Promise.all(Array.from({ length: WORKERS }, (_, index) => run('worker', index, from)));
  await Promise.all(ranks);
  for (const child of children) child.disconnect();

  for (let step = 1; step <= STEPS; step++) {
    const kibOf = (field) => reports.map((receipts) => Math.round(receipts[step - 1][field] / 1024)).join(', ');
    console.log(`step ${step}: the workers moved ${kibOf('movedBytes')} KiB, and kept ${kibOf('reusedBytes')} KiB`);
  }
}

const [role, index, from] = process.argv.slice(2);
await ({ trainer, worker }[role] ?? launch)(Number(index), from);
