import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';
import { FarlaneError } from 'farlane';
import { assertBytes, pattern } from '../support/bytes.js';
import { waitUntil } from '../support/waiting.js';
import { meddle } from './meddling.js';
import * as support from './support.js';

const { assertFiles, changed, concurrently, folderWith, refuses, regionOf, SHARD, small, startNode, startNodes } =
  support;
const filesOf = (seed: number) => ({ w: pattern(4 * SHARD, seed), 'sub/config': Buffer.from('{}') });

describe('steps', concurrently, () => {
  test('can be pulled, also to go back, and the latest follows again', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    for (const step of [100, 101, 102])
      await trainer.store.publish('model', folderWith(filesOf(step)), { ...small, step });
    const folder = folderWith();
    for (const step of [102, 100, undefined, 101]) {
      assert.equal((await worker.store.pull('model', folder, { ...trainer.here, step })).step, step ?? 102);
      assertFiles(folder, filesOf(step ?? 102));
    }
    await refuses(
      worker.store.pull('model', folder, { ...trainer.here, step: 99 }),
      'CHECKPOINT_NOT_FOUND',
      /with step 99/,
    );
    assert.equal((await trainer.store.list('', worker.here))[0]!.step, 101);
    await trainer.engine.close();
    assert.equal((await worker.store.pull('model', folder, { ...trainer.here, step: 101 })).movedBytes, 0);
  });

  test('stay on offer up to keepSteps, but not where the next has taken their place', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    const region = await regionOf(trainer, pattern(SHARD, 1));
    const offered = async () => {
      const found = await Promise.allSettled(
        [1, 2, 3, 4, 5].map((step) => worker.store.find('model', { ...trainer.here, step })),
      );
      return found.flatMap((result) => (result.status === 'fulfilled' ? result.value.step! : []));
    };
    for (const step of [1, 2, 3]) await trainer.store.publish('model', filesOf(step), { step });
    assert.deepEqual(await offered(), [2, 3]);
    for (const step of [4, 5]) await trainer.store.publish('model', { w: region }, { step, keepSteps: 4 });
    assert.deepEqual(await offered(), [2, 3, 5]);
  });

  test('are followed when a trainer resumes from an earlier one, in the folder that it pulled', async (context) => {
    const [trainer, resumed, worker] = await startNodes(context, 3);
    const [own, folder] = [folderWith(), folderWith()];
    await trainer.store.publish('model', filesOf(1), { step: 100 });
    await resumed.store.pull('model', own, trainer.here);
    await trainer.store.publish('model', filesOf(2), { step: 101 });
    const from = [trainer.address, resumed.address];
    const newerThan = await worker.store.pull('model', folder, { from });
    await resumed.store.publish('model', own, { step: 100 });
    assert.equal((await worker.store.waitFor('model', { from, newerThan })).step, 100);
    await worker.store.pull('model', folder, { from });
    assertFiles(folder, filesOf(1));
    // The 101 of the earlier run is still on offer, and is not what this waits for.
    const waiting = worker.store.waitFor('model', { from, step: 101 });
    const next = await resumed.store.publish('model', filesOf(3), { step: 101 });
    assert.equal((await waiting).version, next.version);
  });

  for (const way of ['from', 'the catalogue']) {
    test(`are waited for through ${way}, which tells at once`, async (context) => {
      const trainer = await startNode(context, way === 'from' ? {} : { metadata: 'embedded' });
      const worker = await startNode(context, way === 'from' ? {} : { metadata: `farlane://${trainer.address}` });
      const where = way === 'from' ? trainer.here : {};
      const waiting = worker.store.waitFor('model', { ...where, minStep: 6 });
      for (const step of [5, 7, 8]) {
        await trainer.store.publish('model', filesOf(step), { step });
        if (step === 7) assert.equal((await waiting).step, 7);
      }
      assert.equal((await worker.store.waitFor('model', { ...where, step: 7 })).step, 7);
      await refuses(
        worker.store.waitFor('model', { ...where, step: 6 }),
        'CHECKPOINT_NOT_FOUND',
        /at step 8, and nobody offers step 6/,
      );
      const { version } = await worker.store.find('model', { ...where, step: 7 });
      assertBytes(
        (await worker.store.fetch('model', { ...where, step: 7, version })).buffers.get('w')!.view(),
        filesOf(7).w,
      );
    });
  }

  test('are named by a wait that runs out', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    await trainer.store.publish('model', filesOf(1), { step: 1 });
    await trainer.store.publish('model', filesOf(2), { step: 2, part: { index: 0, count: 2 } });
    await worker.store.waitFor('model', trainer.here);
    const waiting = worker.store.waitFor('model', { ...trainer.here, minStep: 2, timeoutMs: 2000 });
    await refuses(waiting, 'TIMEOUT', /with step 1, and step 2 still waits for 1 of its 2 parts/);
  });

  test('end the long poll of a worker that waits', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    const events: string[] = [];
    meddle(trainer, async (type, body, answer) => {
      const isWaiting = type === 'news' && 'seen' in body;
      if (isWaiting) events.push('asked');
      return answer().finally(() => isWaiting && events.push('answered'));
    });
    const waiting = worker.store.waitFor('model', { ...trainer.here, minStep: 2 });
    await waitUntil('the worker waits', () => events.length > 0);
    assert.deepEqual(events, ['asked']);
    await trainer.store.publish('model', filesOf(1), { step: 1 });
    await waitUntil('it waits again', () => events.length === 3);
    await trainer.store.publish('model', filesOf(1), { step: 2 });
    await waiting;
  });
});

describe('waitForReplicas', concurrently, () => {
  test('counts each worker once, wherever it fetched, and not a look at some files', async (context) => {
    const [trainer, first, second, observer] = await startNodes(context, 4);
    const waiting = trainer.store.waitForReplicas('model', { step: 2, count: 3 });
    await trainer.store.publish('model', filesOf(1), { step: 1 });
    await second.store.fetch('model', trainer.here);
    await trainer.store.publish('model', filesOf(2), { step: 2 });
    for (let count = 0; count < 2; count++) await first.store.pull('model', folderWith(), trainer.here);
    await observer.store.fetch('model', { ...trainer.here, only: ['sub'] });
    await observer.store.fetch('model', { ...trainer.here, countAs: false });
    await second.store.fetch('model', { ...first.here, share: false });
    assert.equal((await observer.store.waitForReplicas('model', { ...first.here, count: 2 })).replicaCount, 2);
    await refuses(
      trainer.store.waitForReplicas('model', { count: 3, timeoutMs: 50 }),
      'TIMEOUT',
      /2 of 3 workers have it/,
    );
    await second.store.fetch('model', { ...first.here, countAs: 'another rank' });
    assert.equal((await waiting).replicaCount, 3);
  });

  test('counts a worker that has skipped the step, and refuses a step that the trainer has', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    for (const step of [1, 3]) await trainer.store.publish('model', filesOf(step), { step });
    await worker.store.fetch('model', trainer.here);
    assert.equal((await trainer.store.waitForReplicas('model', { step: 1, count: 1 })).replicaCount, 1);
    await refuses(trainer.store.waitForReplicas('model', { step: 2, count: 1 }), 'CHECKPOINT_NOT_FOUND', /at step 3/);
    await trainer.store.publish('model', filesOf(1), { step: 1 });
    assert.equal((await trainer.store.waitForReplicas('model', { step: 1, count: 0 })).replicaCount, 0);
  });

  test('counts a named worker once, however often it restarts', async (context) => {
    const trainer = await startNode(context, { metadata: 'embedded' });
    await trainer.store.publish('model', filesOf(1));
    for (let run = 0; run < 2; run++) {
      const worker = await startNode(context, { metadata: `farlane://${trainer.address}`, name: 'worker-0' });
      await worker.store.fetch('model');
      await worker.engine.close();
    }
    assert.equal((await trainer.store.waitForReplicas('model', { count: 1 })).replicaCount, 1);
  });

  test('loses neither a report nor a wait to a trainer that is busy', async (context) => {
    const [trainer, worker] = await startNodes(context, 2);
    await trainer.store.publish('model', filesOf(1));
    const toRefuse = new Set(['taken', 'tally']);
    meddle(trainer, (type, _, answer) => {
      if (toRefuse.delete(type)) throw new FarlaneError('LIMIT_EXCEEDED', 'it is busy');
      return answer();
    });
    await worker.store.fetch('model', trainer.here);
    assert.equal((await worker.store.waitForReplicas('model', { ...trainer.here, count: 1 })).replicaCount, 1);
  });
});

describe('seed', concurrently, () => {
  test('serves a pulled or a published folder as the version that it is, with nobody else alive', async (context) => {
    const [trainer, worker, ...others] = await startNodes(context, 6);
    const [published, pulled] = [folderWith(filesOf(1)), folderWith()];
    const checkpoint = await trainer.store.publish('model', published, { ...small, step: 7 });
    await worker.store.pull('model', pulled, trainer.here);
    await Promise.all([trainer.engine.close(), worker.engine.close()]);
    for (const folder of [published, pulled]) {
      const [seeder, reader] = others.splice(0, 2);
      assert.deepEqual(await seeder!.store.seed('model', folder), checkpoint);
      const copy = folderWith();
      assert.equal((await reader!.store.pull('model', copy, { ...seeder!.here, step: 7 })).version, checkpoint.version);
      assertFiles(copy, filesOf(1));
    }
  });

  test('is found in the catalogue by its step, behind later ones', async (context) => {
    const trainer = await startNode(context, { metadata: 'embedded' });
    const [seeder, worker] = await startNodes(context, 2, { metadata: `farlane://${trainer.address}` });
    const folders = [1, 2].map((step) => folderWith(filesOf(step)));
    for (const [index, folder] of folders.entries())
      await trainer.store.publish('model', folder, { step: index + 1, keepSteps: 1 });
    for (const folder of folders) await seeder.store.seed('model', folder);
    assertBytes((await worker.store.fetch('model', { step: 1 })).buffers.get('w')!.view(), filesOf(1).w);
  });

  test('refuses a folder that has changed, or has no record, and says why', async (context) => {
    const [trainer, seeder] = await startNodes(context, 2);
    const folder = folderWith(filesOf(1));
    await refuses(seeder.store.seed('model', folder), 'CHECKPOINT_NOT_FOUND', /no record/);
    await trainer.store.publish('model', folder, small);
    support.writeFiles(folder, { w: changed(filesOf(1).w, 2) });
    await refuses(seeder.store.seed('model', folder), 'FILE_CHANGED', /bytes 2048 to 3072 of "w"/);
    rmSync(join(folder, 'w'));
    await refuses(seeder.store.seed('model', folder), 'FILE_CHANGED', /"w" is missing/);
    assert.deepEqual(await trainer.store.list('', seeder.here), []);
  });
});
