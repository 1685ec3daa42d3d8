import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import { FarlaneError, type Contents, type PublishOptions } from 'farlane/store';
import { assertBytes } from '../../support/bytes.js';
import { waitUntil } from '../../support/waiting.js';
import { meddle } from '../meddling.js';
import * as support from '../support.js';
import { bytesOfSlice, readSafetensors, sliceOf, tensorOf } from '../tensor-support.js';

const { assertFiles, concurrently, folderWith, refuses, small, startNode, startNodes } = support;
const warnings = support.collectWarnings();
const w = tensorOf('F32', [16, 64], 1);
const halfOf = (whole: typeof w, index: number) => sliceOf(whole, { dim: 1, start: 32 * index, end: 32 * (index + 1) });

function publish({ store }: support.Node, index: number, content: string | Contents, options: PublishOptions = {}) {
  return store.publish('model', content, { ...small, step: 1, part: { index, count: 2 }, ...options });
}

async function startCluster(context: TestContext, count: number) {
  const head = await startNode(context, { metadata: 'embedded' });
  return startNodes(context, count, { metadata: `farlane://${head.address}` });
}

async function assertModel({ store }: support.Node, whole: typeof w, options = {}) {
  await using fetched = await store.fetchTensors('model', ['w'], options);
  assertBytes(fetched.buffers.get('w')!.view(), whole.data);
}

describe('a version in parts', concurrently, () => {
  test('appears only with its last part, and is then one folder', async (context) => {
    const [first, second, reader] = await startCluster(context, 3);
    const [norm, scalar, none] = [tensorOf('BF16', [3], 2), tensorOf('I64', [], 3), tensorOf('U8', [0, 4], 4)];
    await publish(second, 1, { w: halfOf(w, 1), scalar, none });
    await refuses(reader.store.fetch('model'), 'CHECKPOINT_NOT_FOUND');
    await refuses(
      second.store.waitForReplicas('model', { count: 1, timeoutMs: 0 }),
      'TIMEOUT',
      /waits for 1 of its 2 parts, such as 0/,
    );
    await publish(first, 0, { w: halfOf(w, 0), norm, 'config.json': Buffer.from('{}') });
    const folder = folderWith();
    assert.equal((await reader.store.pull('model', folder)).step, 1);
    assert.deepEqual(readSafetensors(readFileSync(join(folder, 'model.safetensors'))), { w, norm, scalar, none });
    assert.equal(readFileSync(join(folder, 'config.json'), 'utf8'), '{}');
    assert.equal((await reader.store.pull('model', folder)).movedBytes, 0);
    assert.deepEqual((await reader.store.tensors('model')).at(1), {
      name: 'w',
      dtype: 'F32',
      shape: [16, 64],
      file: 'model.safetensors',
    });
    for (const rank of [first, second])
      assert.equal((await rank.store.waitForReplicas('model', { step: 1, count: 1 })).replicaCount, 1);
    await assertModel(second, w);
  });

  test('is made by a reader that names all ranks, where they do not know of one another', async (context) => {
    const [first, second, reader] = await startNodes(context, 3);
    const from = [first.address, second.address];
    await publish(first, 0, folderWith({ 'rank0/a': w.data }));
    await refuses(
      reader.store.fetch('model', { from }),
      'CHECKPOINT_NOT_FOUND',
      /step 1 still waits for 1 of its 2 parts, such as 1/,
    );
    const waiting = reader.store.waitFor('model', { from, step: 1 });
    await publish(second, 1, folderWith({ 'rank1/a': w.data }));
    await waiting;
    const folder = folderWith();
    await reader.store.pull('model', folder, second.here);
    assertFiles(folder, { 'rank0/a': w.data, 'rank1/a': w.data });
  });

  test('may have more ranks than a reader has sources, all at once, and several on one engine', async (context) => {
    const [reader, ...hosts] = await startCluster(context, 15);
    const count = 16;
    const publishRow = (index: number) =>
      publish(
        hosts[index % hosts.length]!,
        index,
        { w: sliceOf(w, { dim: 0, start: index, end: index + 1 }) },
        { part: { index, count } },
      );
    await Promise.all(Array.from({ length: count }, (_, index) => publishRow(index)));
    await reader.store.waitFor('model');
    const slice = { dim: 1, start: 3, end: 9 };
    const { buffers } = await reader.store.fetchTensors('model', [{ name: 'w', ...slice }]);
    assertBytes(buffers.get('w')!.view(), bytesOfSlice(w, slice));
  });

  test('never joins the parts of two steps, or of two runs', async (context) => {
    const [first, second, reader] = await startCluster(context, 3);
    const wholes = [w, tensorOf('F32', [16, 64], 5), tensorOf('F32', [16, 64], 6)];
    for (const step of [0, 1]) await publish(first, 0, { w: halfOf(wholes[step]!, 0) }, { step });
    for (const step of [0, 1]) {
      await publish(second, 1, { w: halfOf(wholes[step]!, 1) }, { step });
      await assertModel(reader, wholes[step]!);
    }
    await publish(second, 1, { w: halfOf(wholes[2]!, 1) }, { step: 1 });
    await assertModel(reader, wholes[1]!);
    await publish(first, 0, { w: halfOf(wholes[2]!, 0) }, { step: 1 });
    await assertModel(reader, wholes[2]!);
    await assertModel(reader, wholes[0]!, { step: 0 });
  });

  test('is refused for an overlap or a gap, which all ranks hear of, until the part is mended', async (context) => {
    const [first, second, reader] = await startCluster(context, 3);
    await publish(first, 0, { w: halfOf(w, 0), notes: Buffer.of(1) });
    const cases: [Contents, RegExp, PublishOptions?][] = [
      [
        { w: sliceOf(w, { dim: 1, start: 30, end: 64 }) },
        /parts 0 and 1 overlap: both have indexes 30 to 32 of dimension 1 of the tensor "w"/,
      ],
      [{ w: sliceOf(w, { dim: 1, start: 40, end: 64 }) }, /gap: no part has indexes 32 to 40/],
      [{ other: w }, /gap: no part has indexes 32 to 64/],
      [{ w: sliceOf(w, { dim: 0, start: 0, end: 8 }) }, /overlap: both have the tensor "w"/],
      [{ w }, /overlap: both have the tensor "w"/],
      [{ w: { ...halfOf(w, 1), dtype: 'I32' } }, /F32 of shape \[16, 64\] in part 0, and I32/],
      [{ w: halfOf(w, 1) }, /shardBytes is 1024 in part 0, and 2048 in part 1/, { shardBytes: 2048 }],
      [{ w: halfOf(w, 1) }, /has published part 0 of 2/, { part: { index: 0, count: 2 } }],
      [{ w: halfOf(w, 1) }, /part 1 of 3 .* part 0 of 2/, { part: { index: 1, count: 3 } }],
      [{ w: halfOf(w, 1) }, /a part needs a step/, { step: undefined }],
      [{ w: halfOf(w, 1), notes: Buffer.of(1) }, /both have the file "notes"/],
    ];
    for (const [content, message, options] of cases)
      await refuses(publish(second, 1, content, options), 'INVALID_ARGUMENT', message);
    await refuses(first.store.waitForReplicas('model', { count: 1 }), 'INVALID_ARGUMENT', /make no version: .*"notes"/);
    assert.ok(warnings.some((warning) => warning.includes('the parts of step 1 of "model" make no version')));
    await refuses(reader.store.fetch('model'), 'CHECKPOINT_NOT_FOUND');
    await publish(second, 1, { w: halfOf(w, 1) });
    await assertModel(reader, w);
  });

  test('waits for a rank that has gone to come back, and for one that missed the end', async (context) => {
    const [first, gone, second, reader] = await startNodes(context, 4);
    await publish(gone, 1, { w: halfOf(tensorOf('F32', [16, 64], 7), 1) }, first.here);
    await gone.engine.close({ timeoutMs: 0 });
    await publish(first, 0, { w: halfOf(w, 0) }, first.here);
    await refuses(reader.store.fetch('model', first.here), 'CHECKPOINT_NOT_FOUND');
    meddle(second, (type, _, answer) => (type === 'reveal' ? {} : answer()));
    await publish(second, 1, { w: halfOf(w, 1) }, first.here);
    await assertModel(reader, w, first.here);
    await reader.store.waitFor('model', second.here);
  });

  test('joins no part that waited while another rank restarted, until it is published again', async (context) => {
    const [first, gone, reader] = await startNodes(context, 3);
    const [lost, repeated] = [tensorOf('F32', [16, 64], 8), tensorOf('F32', [16, 64], 9)];
    const next = { ...first.here, step: 2 };
    for (const [index, rank] of [first, gone].entries())
      await publish(rank, index, { w: halfOf(w, index) }, first.here);
    await publish(first, 0, { w: halfOf(lost, 0) }, next);
    await gone.engine.close({ timeoutMs: 0 });
    const restarted = await startNode(context);
    await publish(restarted, 1, { w: halfOf(repeated, 1) }, next);
    await refuses(reader.store.find('model', next), 'CHECKPOINT_NOT_FOUND');
    await refuses(first.store.waitForReplicas('model', { count: 1 }), 'INVALID_ARGUMENT', /has restarted since part 0/);
    await publish(first, 0, { w: halfOf(repeated, 0) }, next);
    await assertModel(reader, repeated, next);
  });

  test('appears with the part of the rank at which the others meet, though that names nobody', async (context) => {
    const [first, second, reader] = await startNodes(context, 3);
    await publish(second, 1, { w: halfOf(w, 1) }, first.here);
    await publish(first, 0, { w: halfOf(w, 0) });
    await assertModel(reader, w, first.here);
  });

  test('tells a rank of its workers after part 0 has ended', async (context) => {
    const [first, second, reader] = await startNodes(context, 3);
    for (const [index, rank] of [first, second].entries())
      await publish(rank, index, { w: halfOf(w, index) }, first.here);
    await assertModel(reader, w, first.here);
    await first.store.waitForReplicas('model', { count: 1 });
    await first.engine.close();
    assert.equal((await second.store.waitForReplicas('model', { count: 1 })).replicaCount, 1);
    await refuses(second.store.waitForReplicas('model', { count: 2 }), 'PEER_UNREACHABLE', /counts the workers/);
    await publish(second, 1, { w: halfOf(w, 1) }, { ...first.here, step: 2 });
    await refuses(
      second.store.waitForReplicas('model', { count: 1, timeoutMs: 0 }),
      'TIMEOUT',
      /cannot meet: .*ECONNREFUSED/,
    );
  });

  test('does not take the workers of the step before for those of a part that is withdrawn', async (context) => {
    const [trainer, reader] = await startNodes(context, 2);
    await trainer.store.publish('model', { w }, { step: 0 });
    await assertModel(reader, w, trainer.here);
    await publish(trainer, 0, { w: halfOf(w, 0) });
    const waiting = trainer.store.waitForReplicas('model', { count: 1 });
    await Promise.all([
      refuses(waiting, 'CHECKPOINT_NOT_FOUND', /part of step 1 .* withdrawn/),
      trainer.store.withdraw('model'),
    ]);
  });

  test('waits for a rank that does not answer in time, since nobody else has its part', async (context) => {
    const [first, second, reader] = await startNodes(context, 3);
    for (const [index, rank] of [first, second].entries())
      await publish(rank, index, { w: halfOf(w, index) }, first.here);
    let askedCount = 0;
    meddle(second, (type, _, answer) => {
      if (type === 'begin' && ++askedCount <= 3) throw new FarlaneError('TIMEOUT', 'it is busy');
      return answer();
    });
    await assertModel(reader, w, first.here);
  });

  test('names the rank that a fetch was waiting for when its time is up', async (context) => {
    const [first, second, reader] = await startNodes(context, 3);
    for (const [index, rank] of [first, second].entries())
      await publish(rank, index, { w: halfOf(w, index) }, first.here);
    for (const request of ['begin', 'lease']) {
      const deadline = new AbortController();
      meddle(second, (type, _, answer) => {
        if (type === request) deadline.abort(new FarlaneError('TIMEOUT', 'the time is up'));
        return answer();
      });
      const fetching = reader.store.fetch('model', { ...first.here, signal: deadline.signal });
      await refuses(fetching, 'TIMEOUT', new RegExp(`the time is up: it was waiting for .*${second.address}`));
    }
  });

  test('lets go of what it was given, whether it appears or not', async (context) => {
    const [first, second] = await startNodes(context, 2);
    const released: number[] = [];
    const publishStep = (node: support.Node, index: number, step: number) =>
      publish(
        node,
        index,
        { w: halfOf(w, index) },
        { ...first.here, step, onRelease: () => index === 0 && released.push(step) },
      );
    for (const step of [1, 2, 3, 4, 5]) await publishStep(first, 0, step);
    assert.deepEqual(released, [1]);
    await publishStep(second, 1, 4);
    await waitUntil('the earlier parts have gone', () => released.length === 3);
    assert.equal(await first.store.withdraw('model'), true);
    assert.deepEqual(released.sort(), [1, 2, 3, 4, 5]);
    assert.equal(first.engine.stats().regions, 0);
  });
});
