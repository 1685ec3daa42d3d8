import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { FarlaneError } from 'farlane';
import type { Checkpoint } from 'farlane/store';
import { deferred } from '#src/core/async.js';
import { internalsOf } from '#src/transfer/index.js';
import { pattern } from '../support/bytes.js';
import { startMetadataServer } from '../support/metadata-servers.js';
import { PATIENCE_MS, waitUntil } from '../support/waiting.js';
import { meddle } from './meddling.js';
import { spawnNode } from './node-process.js';
import * as support from './support.js';

const { assertFiles, folderWith, refuses, SHARD, small, startNode, startNodes, writeFiles } = support;
const filesOf = (seed: number): support.Files => ({ w: pattern(9 * SHARD, seed), config: Buffer.from('{}') });
const [first, second] = [filesOf(1), filesOf(2)];
support.collectWarnings();

const namesBoth = (call: Promise<unknown>, one: Checkpoint, other: Checkpoint) =>
  refuses(call, 'CHECKPOINT_NOT_FOUND', new RegExp(`^(?=.*${one.version})(?=.*${other.version})`));

/** `stale` has pulled the first version, and `worker` the second. */
async function twoVersions(context: TestContext) {
  const [trainer, stale, worker, restarted] = await startNodes(context, 4);
  const [staleFolder, folder] = [folderWith(), folderWith()];
  const older = await trainer.store.publish('model', first, small);
  await stale.store.pull('model', staleFolder, trainer.here);
  const newer = await trainer.store.publish('model', second, small);
  await worker.store.pull('model', folder, trainer.here);
  return { trainer, stale, worker, restarted, staleFolder, folder, older, newer };
}

/** Returns what lets the 5 s pass that a silent publisher gets. The store counts them in ticks of an interval. */
function mockTicks({ mock }: TestContext): () => void {
  mock.timers.enable({ apis: ['setInterval'] });
  return () => mock.timers.tick(5000);
}

function countQuestions(node: support.Node): () => number {
  let count = 0;
  meddle(node, (type, _, answer) => {
    if (type === 'describe') count++;
    return answer();
  });
  return () => count;
}

/** Resolves once the readers have the answers that the holder has given. */
async function untilHeard(holder: support.Node, readers: support.Node[]): Promise<void> {
  for (const { engine } of readers) await (await engine.connect(holder.address)).probe();
  await nextTurn();
}

describe('while the publisher is silent, weights do not go back', () => {
  test('however long it is busy, and wherever the version would go', async (context) => {
    const passGrace = mockTicks(context);
    const { trainer, stale, restarted, newer } = await twoVersions(context);
    const back = deferred();
    meddle(trainer, (_, __, answer) => back.promise.then(() => answer()));
    const [askCount, answerCount] = [countQuestions(trainer), countQuestions(stale)];
    const [folder, from] = [folderWith(second), [stale.address, trainer.address]];
    const into = { w: await support.regionOf(restarted, second.w!) };
    const [fresh, empty] = await startNodes(context, 2);
    const results = [
      restarted.store.pull('model', folder, { from }),
      restarted.store.fetch('model', { from, into }),
      fresh.store.fetch('model', { from }),
      empty.store.pull('model', folderWith(), { from }),
    ];
    await waitUntil('all have asked', () => askCount() === 4 && answerCount() === 4);
    await untilHeard(stale, [restarted, fresh, empty]);
    passGrace();
    await waitUntil('all have asked again', () => askCount() === 8);
    back.resolve();
    for (const { version } of await Promise.all(results)) assert.equal(version, newer.version);
    assertFiles(folder, second);
  });

  test('a stopped publisher is named at the deadline, and a dead one holds nobody up', async (context) => {
    const passGrace = mockTicks(context);
    const folder = folderWith(second);
    const trainer = spawnNode(context, { publish: folderWith(first) });
    const [address, [stale, worker]] = [await trainer.nextLine(), await startNodes(context, 2)];
    await stale.store.fetch('model', { from: address });
    trainer.stop();
    const from = [address, stale.address];
    const answerCount = countQuestions(stale);
    const connect = context.mock.method(worker.engine, 'connect');
    const askCount = () => connect.mock.calls.filter(({ arguments: [target] }) => target === address).length;
    // The deadline comes once the replica has answered: while the publisher is first asked, and when it is asked again.
    for (const roundCount of [1, 2]) {
      const deadline = new AbortController();
      const options = { from, signal: deadline.signal, timeoutMs: 2 * PATIENCE_MS };
      const calls = [
        worker.store.pull('model', folder, options),
        worker.store.pull('model', folderWith(), options),
        worker.store.fetch('model', options),
      ].map((call) => refuses(call, 'TIMEOUT', new RegExp(`${address} did not answer`)));
      await waitUntil('all have asked', () => answerCount() >= roundCount * calls.length && askCount() >= calls.length);
      await untilHeard(stale, [worker]);
      if (roundCount === 2) passGrace();
      await waitUntil('all have asked as often', () => askCount() >= roundCount * calls.length);
      deadline.abort(new FarlaneError('TIMEOUT', 'the time is up'));
      await Promise.all(calls);
      connect.mock.resetCalls();
    }
    assertFiles(folder, second);
    await trainer.kill();
    await worker.store.pull('model', folder, { from });
    assertFiles(folder, first);
  });

  test('a silent holder does not stop a store or a folder that has had a version from going forward', async (context) => {
    const passGrace = mockTicks(context);
    const { trainer, stale, worker, restarted, staleFolder, newer } = await twoVersions(context);
    meddle(trainer, () => new Promise(() => {}));
    const answerCount = countQuestions(worker);
    const from = [trainer.address, worker.address];
    const into = { w: await support.regionOf(stale, first.w!) };
    const results = [restarted.store.pull('model', staleFolder, { from }), stale.store.fetch('model', { from, into })];
    await waitUntil('both have asked', () => answerCount() === 2);
    await untilHeard(worker, [restarted, stale]);
    passGrace();
    for (const { version } of await Promise.all(results)) assert.equal(version, newer.version);
    assertFiles(staleFolder, second);
  });
});

describe('weights do not go back', support.concurrently, () => {
  test('while the publisher is busy', async (context) => {
    const { trainer, stale, restarted, newer } = await twoVersions(context);
    meddle(trainer, (type, _, answer) => (type === 'describe' ? sleep(1600).then(() => answer()) : answer()));
    const { version } = await restarted.store.fetch('model', { from: [stale.address, trainer.address] });
    assert.equal(version, newer.version);
  });

  test('a publisher that has no room for the question is asked again', async (context) => {
    const { trainer, stale, restarted, newer } = await twoVersions(context);
    let refusalCount = 3;
    const { engine } = restarted;
    const connect = engine.connect.bind(engine);
    engine.connect = (address, options) =>
      address === trainer.address && refusalCount-- > 0
        ? Promise.reject(new FarlaneError('LIMIT_EXCEEDED', 'it has too many peers'))
        : connect(address, options);
    const { version } = await restarted.store.fetch('model', { from: [stale.address, trainer.address] });
    assert.equal(version, newer.version);
  });

  test('from a version that the store has published itself, unless the caller says so', async (context) => {
    const { stale, worker, folder, older } = await twoVersions(context);
    const third = filesOf(3);
    const replica = await startNode(context);
    await replica.store.fetch('model', worker.here);
    writeFiles(folder, third);
    const own = await worker.store.publish('model', folder);
    for (const { here } of [replica, stale]) {
      assert.equal((await worker.store.pull('model', folder, here)).version, own.version);
      assertFiles(folder, third);
    }
    await Promise.all([worker.store.withdraw('model'), worker.store.dropReplica('model')]);
    await namesBoth(worker.store.fetch('model', stale.here), older, own);
    for (const allowOlder of [true, false]) await worker.store.pull('model', folder, { ...stale.here, allowOlder });
    assertFiles(folder, first);
  });

  test('when only a stale replica lives: a store stays with what it has, or says that it cannot', async (context) => {
    const { trainer, stale, worker, older, newer } = await twoVersions(context);
    await trainer.engine.close();
    assert.deepEqual((await worker.store.fetch('model', stale.here)).buffers.get('w')!.view(), second.w);
    await worker.store.dropReplica('model');
    await namesBoth(worker.store.fetch('model', stale.here), older, newer);
    await namesBoth(worker.store.fetchTensors('model', ['x'], stale.here), older, newer);
    await namesBoth(worker.store.pull('model', folderWith(), stale.here), older, newer);
  });

  test('after a restart, unless the caller says so', async (context) => {
    const { trainer, stale, restarted, folder, older, newer } = await twoVersions(context);
    await trainer.engine.close();
    const { version, movedBytes } = await restarted.store.pull('model', folder, stale.here);
    assert.deepEqual([version, movedBytes], [newer.version, 0]);
    assertFiles(folder, second);
    await restarted.store.dropReplica('model');
    fs.rmSync(join(folder, 'config'));
    await namesBoth(restarted.store.pull('model', folder, stale.here), older, newer);
    assertFiles(folder, { w: second.w! }, { mayHavePartials: true });
    for (const allowOlder of [true, false]) {
      await restarted.store.pull('model', folder, { ...stale.here, allowOlder });
      assertFiles(folder, first);
    }
  });

  test('but a folder that has been emptied holds no version', async (context) => {
    const { stale, restarted, folder } = await twoVersions(context);
    for (const path of Object.keys(second)) fs.rmSync(join(folder, path));
    await restarted.store.pull('model', folder, stale.here);
    assertFiles(folder, first);
  });

  test('when a node publishes a folder that it once pulled, or a copy of it', async (context) => {
    const { trainer, worker, restarted, staleFolder, folder, older } = await twoVersions(context);
    const copy = folderWith();
    fs.cpSync(staleFolder, copy, { recursive: true });
    assert.deepEqual(await restarted.store.publish('model', staleFolder, small), older);
    assert.deepEqual(await restarted.store.publish('model', copy), older);
    await trainer.engine.close();
    await worker.store.pull('model', folder, restarted.here);
    assertFiles(folder, second);
    const newcomer = await startNode(context);
    assert.deepEqual((await newcomer.store.fetch('model', restarted.here)).buffers.get('w')!.view(), first.w);
    assert.equal(await restarted.store.withdraw('model'), true);
  });

  test('nor when it pulled a part, which others can still fetch', async (context) => {
    const { stale, restarted, older } = await twoVersions(context);
    const folder = folderWith();
    await restarted.store.pull('model', folder, { ...stale.here, only: ['w'], share: false });
    const part = await restarted.store.publish('model', folder);
    assert.ok(part.publishedAtMs < older.publishedAtMs);
    assert.equal((await (await startNode(context)).store.fetch('model', restarted.here)).version, part.version);
  });

  test('nor when the folder has gained other files, which only readers of its own version get', async (context) => {
    const { trainer, stale, worker, restarted, staleFolder, folder, newer } = await twoVersions(context);
    for (const line of ['one', 'two', 'three']) {
      writeFiles(staleFolder, { '.DS_Store': Buffer.from('x'), 'logs/serve.log': Buffer.from(line) });
      const published = await restarted.store.publish('model', staleFolder);
      assert.ok(published.publishedAtMs < newer.publishedAtMs);
      assert.deepEqual(await worker.store.list('', restarted.here), [published]);
    }
    await trainer.engine.close();
    await worker.store.pull('model', folder, restarted.here);
    assertFiles(folder, second);
    const { buffers } = await stale.store.fetch('model', restarted.here);
    assert.equal(buffers.get('logs/serve.log')!.view().toString(), 'three');
  });

  test('and those readers get each later change of such files, from whichever node', async (context) => {
    const { stale, staleFolder, older } = await twoVersions(context);
    const [folder, follower] = [folderWith(), await startNode(context)];
    let current = older;
    for (let step = 0; step < 8; step++) {
      const [node, adapter] = [await startNode(context), pattern(SHARD, step)];
      writeFiles(staleFolder, { adapter });
      await node.store.publish('model', staleFolder);
      await follower.store.waitFor('model', { ...node.here, newerThan: current });
      current = await follower.store.pull('model', folder, node.here);
      assertFiles(folder, { ...first, adapter });
    }
    writeFiles(folder, { log: Buffer.from('x') });
    assert.equal((await stale.store.publish('model', folder)).publishedAtMs, older.publishedAtMs + 1);
  });

  const rearrangements: Record<string, (folder: string) => string | void> = {
    'without a file': (folder) => fs.rmSync(join(folder, 'config')),
    'with the weights renamed': (folder) => fs.renameSync(join(folder, 'w'), join(folder, 'weights')),
    'as the weights file alone': (folder) => join(folder, 'w'),
    'as a subfolder': (folder) => {
      fs.mkdirSync(join(folder, 'sub'));
      fs.renameSync(join(folder, 'w'), join(folder, 'sub/w'));
      return join(folder, 'sub');
    },
    'inside another folder': (folder) => {
      const outer = folderWith();
      fs.cpSync(folder, join(outer, 'model'), { recursive: true });
      return outer;
    },
  };
  for (const [how, rearrange] of Object.entries(rearrangements)) {
    test(`nor when it is published ${how}`, async (context) => {
      const { trainer, worker, restarted, staleFolder, folder, newer } = await twoVersions(context);
      const published = await restarted.store.publish('model', rearrange(staleFolder) ?? staleFolder);
      assert.ok(published.publishedAtMs < newer.publishedAtMs);
      await worker.store.pull('model', folder, { from: [trainer.address, restarted.address] });
      assertFiles(folder, second);
    });
  }

  test('a pulled folder with a small change, or of two versions, is refused until the publisher decides', async (context) => {
    const { trainer, worker, restarted, staleFolder, folder, older } = await twoVersions(context);
    const mixed = folderWith();
    fs.cpSync(staleFolder, mixed, { recursive: true });
    await worker.store.pull('model', mixed, { ...trainer.here, only: ['config'] });
    await refuses(restarted.store.publish('model', mixed), 'FILE_CHANGED', /files of an earlier version/);
    const config = Buffer.from('[]');
    writeFiles(staleFolder, { config });
    await refuses(restarted.store.publish('model', staleFolder), 'FILE_CHANGED', new RegExp(older.version));
    await restarted.store.publish('model', staleFolder, { asNew: true });
    await worker.store.pull('model', folder, restarted.here);
    assertFiles(folder, { ...first, config });
  });

  test('when a restarted worker has only memory, and another holder once had the newer version', async (context) => {
    const { trainer, stale, worker, restarted, older, newer } = await twoVersions(context);
    await Promise.all([trainer.store.withdraw('model'), worker.store.dropReplica('model')]);
    for (const witness of [trainer, worker]) {
      const from = [stale.address, witness.address];
      await namesBoth((await startNode(context)).store.fetch('model', { from }), older, newer);
      await namesBoth(restarted.store.pull('model', folderWith(), { from }), older, newer);
    }
    for (const allowOlder of [true, false]) {
      const { version } = await restarted.store.fetch('model', { from: [stale.address, worker.address], allowOlder });
      assert.equal(version, older.version);
    }
  });

  test('but a publication that failed puts no earlier version out of reach', async (context) => {
    await using server = await startMetadataServer('http');
    const [trainer, reader] = [await startNode(context, { metadata: server.options }), await startNode(context)];
    const older = await trainer.store.publish('model', first);
    const refusal = new Error('refused');
    const publish = context.mock.method(internalsOf(trainer.engine).cluster!, 'publish');
    publish.mock.mockImplementationOnce(() => Promise.reject(refusal));
    await assert.rejects(trainer.store.publish('model', second), refusal);
    assert.equal((await reader.store.fetch('model', trainer.here)).version, older.version);
    await trainer.engine.close();
  });

  test('when the catalogue leads only to a stale replica, which has heard of the newer version', async (context) => {
    await using server = await startMetadataServer('http');
    const [trainer, stale, worker, restarted] = await startNodes(context, 4, { metadata: server.options });
    const older = await trainer.store.publish('model', first);
    await stale.store.fetch('model');
    const newer = await trainer.store.publish('model', second);
    await worker.store.fetch('model', { share: false });
    // Once the catalogue has answered, a holder gets only a second, which a loaded host may spend on connecting.
    await worker.engine.connect(stale.address);
    await worker.store.waitFor('model', stale.here);
    await Promise.all([trainer.engine.close(), worker.engine.close()]);
    await namesBoth(restarted.store.fetch('model'), older, newer);
    await Promise.all([stale, restarted].map(({ engine }) => engine.close()));
  });

  for (const how of ['asNew', 'new weights', 'the trainer'] as const) {
    test(`but a pulled folder is a new version through ${how}`, async (context) => {
      const { trainer, worker, restarted, staleFolder, folder } = await twoVersions(context);
      const edits: Record<string, support.Files> = {
        'new weights': { w: filesOf(3).w! },
      };
      writeFiles(staleFolder, edits[how] ?? {});
      const publisher = how === 'the trainer' ? trainer : restarted;
      await publisher.store.publish('model', staleFolder, { asNew: how === 'asNew' });
      await worker.store.pull('model', folder, publisher.here);
      assertFiles(folder, { ...first, ...edits[how] });
    });
  }

  test('and an earlier publisher that lives on is no reason to stop waiting', async (context) => {
    const [earlier, later, worker] = await startNodes(context, 3);
    await earlier.store.publish('model', first);
    await sleep(5);
    await later.store.publish('model', second);
    const from = [earlier.address, later.address];
    const newerThan = await worker.store.fetch('model', { from });
    await later.engine.close();
    await refuses(worker.store.waitFor('model', { from, newerThan, timeoutMs: 300 }), 'TIMEOUT');
  });
});

/** A worker has pulled a version that is dated tomorrow, and the publisher has restarted with its clock set right. */
async function afterWrongClock(context: TestContext, options: support.EngineOptions = {}) {
  const [wrong, right, worker, restarted] = await startNodes(context, 4, options);
  const [folder, tomorrowMs] = [folderWith(), Date.now() + 86_400_000];
  const clock = context.mock.method(Date, 'now', () => tomorrowMs);
  const misdated = await wrong.store.publish('model', first);
  clock.mock.restore();
  await worker.store.pull('model', folder, { ...wrong.here, share: options.metadata === undefined });
  await wrong.engine.close();
  return { right, worker, restarted, folder, misdated };
}

describe('a publisher whose clock was once wrong', () => {
  test('is named by every call, with both versions, and its next version is followed', async (context) => {
    const { right, worker, restarted, folder, misdated } = await afterWrongClock(context);
    const hidden = await right.store.publish('model', second);
    for (const { store } of [worker, restarted]) {
      await namesBoth(store.waitFor('model', { ...right.here, newerThan: misdated }), hidden, misdated);
      await namesBoth(store.pull('model', folder, right.here), hidden, misdated);
    }
    const next = await right.store.publish('model', second);
    assert.deepEqual(await worker.store.waitFor('model', { ...right.here, newerThan: misdated }), next);
    await worker.store.pull('model', folder, right.here);
    assertFiles(folder, second);
  });

  test('is followed at once by those who were waiting for it', async (context) => {
    const { right, worker, misdated } = await afterWrongClock(context);
    const asked = new Promise<void>((resolve) => meddle(right, (_, __, answer) => answer().finally(resolve)));
    const waiting = worker.store.waitFor('model', { ...right.here, newerThan: misdated });
    await asked;
    assert.deepEqual(await right.store.publish('model', second), await waiting);
  });

  test('is not hidden by a replica of the misdated version', async (context) => {
    const { right, worker, restarted, misdated } = await afterWrongClock(context);
    await sleep(500);
    const hidden = await right.store.publish('model', second);
    const from = [worker.address, right.address];
    await namesBoth(restarted.store.waitFor('model', { from, newerThan: misdated }), hidden, misdated);
    assert.equal((await restarted.store.fetch('model', { from, allowOlder: true })).version, hidden.version);
  });

  test('is told of the date through the catalogue too', async (context) => {
    await using server = await startMetadataServer('http');
    const { right, worker, restarted, misdated } = await afterWrongClock(context, { metadata: server.options });
    const hidden = await right.store.publish('model', second);
    await namesBoth(worker.store.waitFor('model', { newerThan: misdated }), hidden, misdated);
    const next = await right.store.publish('model', second);
    assert.equal((await worker.store.fetch('model')).version, next.version);
    await Promise.all([right, worker, restarted].map(({ engine }) => engine.close()));
  });
});
