import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { describe, test, type TestContext } from 'node:test';
import type { PullOptions } from 'farlane/store';
import { pattern } from '../../support/bytes.js';
import { ration } from '../meddling.js';
import { spawnNode } from '../node-process.js';
import * as support from '../support.js';

const { assertFiles, changed, folderWith, RECORD, refuses, SHARD, small, startNodes, writeFiles } = support;
const [a, b] = [pattern(5 * SHARD + 1, 1), pattern(3 * SHARD, 2)];
const warnings = support.collectWarnings();

/** A record in format 1, of the checkpoint whose manifest is in manifest.test.ts. */
const FORMAT_1 = [
  '{"format":1,"checkpoints":[{"name":"model","version":"e6232419d04de5969606c680","files":[["run",3,4096,"075fdd',
  '4b979f7b11b84a16247d952c88",1],["sub/empty",0,4096,"e3b0c44298fc1c149afbf4c8996fb924",1],["sub/é",4396,4096,"3b8a7',
  'ad7ea10bc383bcc893a8dbaf0e9",1]],"folders":["hollow"],"manifest":"RkxDSwEAAACPAAAAeyJuYW1lIjoibW9kZWwiLCJwdWJsaX',
  'NoZWRBdE1zIjoxNzAwMDAwMDAwMDAwLCJzaGFyZEJ5dGVzIjo0MDk2LCJmaWxlcyI6W1sicnVuIiwzLDFdLFsic3ViL2VtcHR5IiwwLDBdLFsi',
  'c3ViL8OpIiw0Mzk2LDBdXSwiZm9sZGVycyI6WyJob2xsb3ciXX0GsFq2czphhXivX5SJLzlQBrBatuEs1yFEmQ/lcTX/pQTxvHGWw2yF5CeJZc',
  'n8jIJiIfjRxwpnj42LKSM="}]}\n',
].join('');
const counted = Buffer.from(Array.from({ length: 4396 }, (_, index) => index % 251));
const recorded = { run: Buffer.from('abc'), 'sub/empty': Buffer.alloc(0), 'sub/é': counted };

/** `update` publishes files and pulls them into the folder. */
async function follow(context: TestContext, folder = folderWith()) {
  const [publisher, reader] = await startNodes(context, 2);
  const update = async (files: support.Files | string, options: PullOptions = {}, name = 'model') => {
    await publisher.store.publish(name, files, small);
    return reader.store.pull(name, folder, { ...publisher.here, ...options });
  };
  return { publisher, reader, folder, update };
}

test('format 2 of the record is written byte for byte', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const [source, target] = [folderWith(recorded), folderWith()];
  fs.chmodSync(join(source, 'run'), 0o755);
  fs.mkdirSync(join(source, 'hollow'));
  context.mock.method(Date, 'now', () => 1_700_000_000_000);
  await publisher.store.publish('model', source);
  const { version } = await reader.store.pull('model', target, publisher.here);
  const expected = FORMAT_1.replace('"format":1', '"format":2').replace('RkxDSwEA', 'RkxDSwIA');
  assert.equal(fs.readFileSync(join(target, RECORD), 'utf8'), expected.replace('e6232419d04de5969606c680', version));
});

describe("a folder's record", support.concurrently, () => {
  test('is read in format 1', async (context) => {
    const { folder, update } = await follow(context, folderWith({ ...recorded, [RECORD]: Buffer.from(FORMAT_1) }));
    fs.mkdirSync(join(folder, 'hollow'));
    await update({ a });
    assert.deepEqual(fs.readdirSync(folder).sort(), [RECORD, 'a']);
  });

  test('is not needed: a folder and an unfinished pull of 0.1.0 go on working', async (context) => {
    const digest = (text: string) => createHash('sha256').update(text).digest('hex').slice(0, 24);
    const partial = `.farlane-partial/${digest('model')}-${digest('sub/b')}`;
    const { folder, update } = await follow(context, folderWith({ a, older: b, [partial]: b.subarray(0, 2 * SHARD) }));
    assert.equal((await update({ a, 'sub/b': b })).movedBytes, SHARD);
    await update({ 'sub/b': b });
    assertFiles(folder, { a, older: b, 'sub/b': b });
  });

  test('is refused in a later format, and replaced with a warning if it is damaged', async (context) => {
    const { folder, update } = await follow(context, folderWith({ [RECORD]: Buffer.from('{"format":3}') }));
    await refuses(update({ a }), 'UNSUPPORTED', /format 3, and this Farlane reads formats up to 2/);
    const outside = folderWith({ run: recorded.run });
    for (const text of [
      '',
      FORMAT_1.slice(0, 200),
      FORMAT_1.replace('["run"', `["../${outside.split('/').at(-1)}/run"`),
    ]) {
      fs.writeFileSync(join(folder, RECORD), text);
      await update({ a });
    }
    assertFiles(outside, { run: recorded.run });
    assert.equal(warnings.filter((warning) => warning.includes(`${folder}/${RECORD}" is damaged`)).length, 3);
  });

  test('is never published', async (context) => {
    const parent = folderWith();
    const { reader, folder, update } = await follow(context, join(parent, 'inner'));
    await update({ a });
    for (const path of [folder, parent]) assert.equal((await reader.store.publish('copy', path)).fileCount, 1);
  });
});

describe('after a pull the folder is that version', support.concurrently, () => {
  test("files that it lacks are removed, but not the user's own or those that the user has changed", async (context) => {
    const { folder, update } = await follow(context, folderWith({ notes: b, 'mixed/mine': b }));
    await update({ kept: a, 'deep/er/gone': a, 'mixed/gone': a, empty: Buffer.alloc(0), edited: a, touched: a });
    writeFiles(folder, { edited: changed(a, 2), touched: a });
    await update({ kept: a });
    await update({ kept: b });
    assertFiles(folder, { kept: b, notes: b, 'mixed/mine': b, edited: changed(a, 2) });
    assert.equal(fs.existsSync(join(folder, 'deep')), false);
  });

  test('a file that a pull only found right stays, until a pull has written it', async (context) => {
    const { folder, update } = await follow(context, folderWith({ mine: a, empty: Buffer.alloc(0), replaced: a }));
    for (const replaced of [a, b, b]) await update({ mine: a, empty: Buffer.alloc(0), replaced, brought: b });
    await update({ b });
    assertFiles(folder, { mine: a, empty: Buffer.alloc(0), b });
  });

  test('also in a copy of the folder', async (context) => {
    const { folder, update } = await follow(context);
    await update({ a, b });
    const copy = await follow(context);
    fs.cpSync(folder, copy.folder, { recursive: true });
    await copy.update({ b });
    assertFiles(copy.folder, { b });
  });

  test('a file that the user changes during the pull stays', async (context) => {
    const { publisher, folder, update } = await follow(context);
    await update({ a });
    const rationed = ration(publisher, 1);
    const pulling = update({ b });
    await rationed.spent();
    writeFiles(folder, { a: changed(a, 1) });
    rationed.lift();
    await pulling;
    assertFiles(folder, { a: changed(a, 1), b });
  });

  test('nothing is removed through a link', async (context) => {
    const { folder, update } = await follow(context);
    await update({ 'sub/a': a });
    const outside = join(folderWith(), 'moved');
    fs.renameSync(join(folder, 'sub'), outside);
    fs.symlinkSync(outside, join(folder, 'sub'));
    await update({ b });
    assertFiles(outside, { a });
  });

  test("a file becomes a folder and a file again, unless something of the user's is in the way", async (context) => {
    const { folder, update } = await follow(context);
    for (const files of [{ w: a }, { 'w/x/y': b, 'w/z': a }, { w: b }, { 'w/x': a }] as support.Files[]) {
      await update(files);
      assertFiles(folder, files);
    }
    writeFiles(folder, { 'w/mine': b });
    await refuses(update({ w: a }), 'INVALID_ARGUMENT', /w" is a folder/);
    assertFiles(folder, { 'w/x': a, 'w/mine': b });
  });

  test('`only` leaves the other files of the version, and a later pull still knows them', async (context) => {
    const { folder, update } = await follow(context);
    await update({ a, b, gone: a });
    await update({ a: b, b: a }, { only: ['a'] });
    assertFiles(folder, { a: b, b });
    await update({ a });
    assertFiles(folder, { a });
  });

  test('the files of another name stay', async (context) => {
    const { folder, update } = await follow(context);
    await update({ vocabulary: a, shared: b }, {}, 'tokenizer');
    await update({ a, shared: b });
    await update({ b });
    assertFiles(folder, { vocabulary: a, shared: b, b });
  });

  test('an unfinished pull of a later version is kept while the folder stays as it is', async (context) => {
    const { publisher, reader, folder, update } = await follow(context);
    const [later] = await startNodes(context, 1);
    await update({ a });
    await later.store.fetch('model', publisher.here);
    await later.store.publish('model', { b }, small);
    const [rationed, controller] = [ration(later, 2), new AbortController()];
    const pulling = reader.store.pull('model', folder, { ...later.here, signal: controller.signal });
    await rationed.spent();
    controller.abort();
    await assert.rejects(pulling, { name: 'AbortError' });
    rationed.lift();
    await reader.store.pull('model', folder, publisher.here);
    assert.equal((await reader.store.pull('model', folder, later.here)).movedBytes, SHARD);
    assertFiles(folder, { b });
  });
});

describe('a pull that was killed among its renames', support.concurrently, () => {
  const next = { first: b, second: a, 'gone/third': b };
  async function kill(context: TestContext, killedAt: string) {
    const following = await follow(context);
    const { publisher, folder, update } = following;
    await update({ first: a, second: b, gone: a });
    const checkpoint = await publisher.store.publish('model', next, small);
    await spawnNode(context, { pull: folder, from: publisher.address, killedAt }).ended;
    assert.deepEqual(fs.readFileSync(join(folder, 'second')), killedAt === 'third' ? a : b);
    return { ...following, checkpoint };
  }

  for (const killedAt of ['first', 'second', 'third']) {
    test(`before the ${killedAt} is finished by the next, with no holder alive`, async (context) => {
      const { publisher, reader, folder, checkpoint } = await kill(context, killedAt);
      await publisher.engine.close();
      await refuses(reader.store.publish('copy', folder), 'FILE_CHANGED', /a pull of "model" into .* is unfinished/);
      const { version, movedBytes } = await reader.store.pull('model', folder, publisher.here);
      assert.deepEqual([version, movedBytes], [checkpoint.version, 0]);
      assertFiles(folder, next);
    });
  }

  test('is mended from a holder if its partial files have been deleted', async (context) => {
    const { folder, update } = await kill(context, 'second');
    fs.rmSync(join(folder, '.farlane-partial'), { recursive: true });
    await update({ other: a });
    assertFiles(folder, { other: a });
  });
});
