import assert from 'node:assert/strict';
import { chmodSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import type { FarlaneError } from 'farlane';
import { Manifest } from '#src/store/manifest/manifest.js';
import { assertBytes } from '../../support/bytes.js';
import { meddle, offerManifest, versionOf } from '../meddling.js';
import { folderWith, RECORD, refuses, startNodes } from '../support.js';

function manifestOf(index: string, records: Buffer = Buffer.alloc(0), format = 1): Buffer {
  const head = Buffer.from('FLCK\0\0\0\0\0\0\0\0');
  head.writeUInt32LE(format, 4);
  head.writeUInt32LE(Buffer.byteLength(index), 8);
  return Buffer.concat([head, Buffer.from(index), records]);
}

/** The hashes are from libxxhash 0.8.1: XXH3-128 of each shard, and four bytes of that of its first 256 bytes. */
const golden = manifestOf(
  '{"name":"model","publishedAtMs":1700000000000,"shardBytes":4096,"files":[["run",3,1],["sub/empty",0,0],["sub/é",4396,0]],"folders":["hollow"]}',
  Buffer.from(
    [
      '06b05ab6733a618578af5f94892f395006b05ab6',
      'e12cd72144990fe57135ffa504f1bc7196c36c85',
      'e4278965c9fc8c826221f8d1c70a678f8d8b2923',
    ].join(''),
    'hex',
  ),
);
const GOLDEN_VERSION = 'e6232419d04de5969606c680';

test('format 2 is written byte for byte, and is format 1 for plain files', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const counted = Buffer.from(Array.from({ length: 4396 }, (_, index) => index % 251));
  const folder = folderWith({ run: Buffer.from('abc'), 'sub/empty': Buffer.alloc(0), 'sub/é': counted });
  chmodSync(join(folder, 'run'), 0o755);
  mkdirSync(join(folder, 'hollow'));
  context.mock.method(Date, 'now', () => 1_700_000_000_000);
  const expected = Buffer.from(golden).fill(2, 4, 5);
  assert.equal((await publisher.store.publish('model', folder)).version, versionOf(expected));
  const sent: Uint8Array[] = [];
  meddle(publisher, async (type, _, answer) => {
    const reply = await answer();
    if (type === 'manifest') sent.push((reply as { bytes: Uint8Array }).bytes);
    return reply;
  });
  await reader.store.fetch('model', publisher.here);
  assertBytes(Buffer.concat(sent), expected);
});

test('format 1 is read, and no part of it passes for a manifest', () => {
  const { checkpoint, layout } = Manifest.decode(golden);
  const expected = { version: GOLDEN_VERSION, publishedAtMs: 1_700_000_000_000, byteLength: 4399, fileCount: 3 };
  assert.deepEqual(checkpoint, { name: 'model', ...expected });
  assert.deepEqual([layout.shardCount, layout.folders], [3, ['hollow']]);
  for (let length = 0; length < golden.length; length++) {
    assert.throws(() => Manifest.decode(golden.subarray(0, length)), { code: 'PROTOCOL_ERROR' });
  }
});

test('format 2 cuts each tensor by itself, into whole rows, and each of its slices', () => {
  const tensors =
    '[["rows","F32",[5,100],64,2000],["wide","U8",[2,1500],2064,3000],["columns","BF16",[3,400],5064,2400,[1,100]]]';
  const index = `{"name":"model","publishedAtMs":1,"step":7,"shardBytes":1024,"files":[["m.safetensors",7464,0,{"tensors":${tensors}}]],"folders":[]}`;
  const bytes = manifestOf(index, Buffer.alloc(12 * 20), 2);
  const { checkpoint, layout, records } = Manifest.decode(bytes);
  assert.equal(checkpoint.step, 7);
  assert.deepEqual(
    layout.allShards().map((shard) => Object.values(layout.rangeOf(shard)).flat().join()),
    '0,64 64,800 864,800 1664,400 2064,1024 3088,476 3564,1024 4588,476 5064,600,3,800 5264,600 6064,600 6864,600'.split(
      ' ',
    ),
  );
  assertBytes(Manifest.create(checkpoint, layout, records).bytes, bytes);
});

test('a manifest of several pieces arrives', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const nameOf = (index: number) => `${'folder/'.repeat(130)}${index}`;
  const content = new Map(Array.from({ length: 1300 }, (_, index) => [nameOf(index), Buffer.from(String(index))]));
  await publisher.store.publish('model', content);
  const { buffers } = await reader.store.fetch('model', publisher.here);
  assert.deepEqual(new Map([...buffers].map(([name, part]) => [name, Buffer.from(part.view())])), content);
});

const indexWith = (fields: object) =>
  JSON.stringify({ name: 'model', publishedAtMs: 1, shardBytes: 1024, files: [], folders: [], ...fields });
const withFields = (fields: object) => manifestOf(indexWith(fields));
const withTensors = (...tensors: unknown[]) => withFields({ files: [['a', 16, 0, { tensors }]] });
const withFiles = (...paths: string[]) => withFields({ files: paths.map((path) => [path, 0, 0]) });

test('a manifest that is hostile or beyond a limit is refused, and nothing is written', async (context) => {
  const [holder, reader] = await startNodes(context, 2);
  const parent = folderWith();
  const target = join(parent, 'target');
  const cases: [Buffer, RegExp, FarlaneError['code']?][] = [
    [withFiles('../escaped'), /"\.\.\/escaped"/],
    [withFiles('a/../../escaped'), /"\.\."/],
    [withFiles(join(parent, 'escaped')), /is absolute/],
    [withFields({ folders: ['../escaped'] }), /"\.\."/],
    [withFiles(''), /empty part/],
    [withFiles('a//b'), /empty part/],
    [withFiles('./a'), /"\."/],
    [withFiles('a\0b'), /character/],
    [withFiles('\ud800'), /character/],
    [withFiles('a', 'a'), /twice/],
    [withFiles('a', 'a/b'), /both a file and a folder/],
    [withFields({ files: [['a', 0, 0]], folders: ['a'] }), /both a file and a folder/],
    [withFiles('.Farlane-Partial/x'), /which pulls use/],
    [withFiles(RECORD), /which pulls use/],
    [withFields({ shardBytes: 1023 }), /shards of 1023 bytes/],
    [withFiles('é'.repeat(128)), /over 255 bytes/],
    [withFiles(`${'a/'.repeat(512)}a`), /longer than 1024/],
    [withFields({ files: [['a', -1, 0]] }), /manifest/],
    [withFields({ files: [['a', 0, 0o4755]] }), /manifest/],
    [withFields({ shardBytes: 0 }), /manifest/],
    [withFields({ shardBytes: 2 ** 22 + 1 }), /manifest/],
    [withFields({ files: [['a', 1, 0]] }), /hashes/],
    [withFields({ files: [['a', 2 ** 52, 0]] }), /the limit is 4194304/, 'LIMIT_EXCEEDED'],
    [withTensors(['a', 'U8', [8], 0, 8], ['b', 'U8', [8], 7, 8]), /malformed manifest/],
    [withTensors(['a', 'U8', [8], 9, 8]), /malformed manifest/],
    [withTensors(['a', 'F32', [8], 0, 8]), /malformed manifest/],
    [withTensors(['a', 'U8', [8], 0, 8, [0, 8]]), /malformed manifest/],
    [withTensors(['a', 'U8', [8], 0, 8, [1, 4]]), /malformed manifest/],
    [withFields({ name: 'another' }), /"model"/, 'CHECKPOINT_NOT_FOUND'],
    [manifestOf('{'), /manifest/],
    [Buffer.from('something else altogether'), /no manifest/],
    [manifestOf(indexWith({}), undefined, 3), /format 3.* reads formats up to 2/, 'UNSUPPORTED'],
  ];
  for (const [bytes, message, code = 'PROTOCOL_ERROR'] of cases) {
    offerManifest(holder, bytes);
    await refuses(reader.store.pull('model', target, holder.here), code, message);
  }
  offerManifest(holder, withFiles('sound'), versionOf(golden));
  await refuses(reader.store.pull('model', target, holder.here), 'PROTOCOL_ERROR', /not that of its version/);
  assert.deepEqual(readdirSync(parent, { recursive: true }), ['target']);
  offerManifest(holder, withFiles('sound'));
  await reader.store.pull('model', target, holder.here);
  assert.deepEqual(readdirSync(target).sort(), [RECORD, 'sound']);
});
