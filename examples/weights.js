// A trainer updates the weights of three workers in place. Workers draw on one another as well as on the trainer, and
// after the first version only the shards that changed move. Run it with: node examples/weights.js
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { createHash, randomFillSync } from 'node:crypto';
import { once } from 'node:events';
import { Engine } from 'farlane';
import { Store } from 'farlane/store';

const MIB = 2 ** 20;
const MODEL_BYTES = 32 * MIB;
const STEPS = 3;

const digestOf = (region) => createHash('sha1').update(region.view()).digest('hex');

async function worker(from) {
  const engine = await Engine.start();
  const store = await Store.open(engine);
  const weights = await engine.allocate(MODEL_BYTES);
  // Until then it stays up, since the other workers may still be drawing on it.
  process.once('disconnect', () => engine.close());

  let current;
  for (let step = 1; step <= STEPS; step++) {
    await store.waitFor('model', { from, newerThan: current });
    current = await store.fetch('model', { from, into: { weights } });
    process.send({ digest: digestOf(weights), movedBytes: current.movedBytes });
  }
}

async function trainer() {
  const engine = await Engine.start();
  const store = await Store.open(engine);
  const weights = await engine.allocate(MODEL_BYTES);
  const workers = [1, 2, 3].map(() => fork(import.meta.filename, ['worker', engine.address]));

  for (let step = 1; step <= STEPS; step++) {
    // Stands in for training: the first step sets every weight, and each later one a part.
    const changed = step === 1 ? weights.view() : weights.view(step * 4 * MIB, 2 * MIB);
    randomFillSync(changed);

    // The region is served from where it is, so the next step waits until every worker has reported.
    const reports = Promise.all(workers.map((child) => once(child, 'message')));
    await store.publish('model', { weights });
    for (const [{ digest, movedBytes }] of await reports) {
      assert.equal(digest, digestOf(weights));
      assert.equal(movedBytes, changed.length);
    }
    console.log(`step ${step}: ${workers.length} workers are up to date, and each moved ${changed.length / MIB} MiB`);
  }

  for (const child of workers) child.disconnect();
  await engine.close();
}

await (process.argv[2] === 'worker' ? worker(process.argv[3]) : trainer());
