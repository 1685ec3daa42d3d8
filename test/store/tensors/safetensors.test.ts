import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertBytes, pattern } from '../../support/bytes.js';
import { folderWith, refuses, regionOf, SHARD, small, startNodes } from '../support.js';
import { safetensors, withHeader } from '../tensor-support.js';

const first = {
  mask: { dtype: 'BOOL', shape: [3], data: Buffer.of(1, 0, 1) },
  'layer.0/权重': { dtype: 'BF16', shape: [50, 31], data: pattern(3100, 1) },
  unwanted: { dtype: 'F32', shape: [25_600], data: pattern(100 * SHARD, 2) },
  scalar: { dtype: 'F64', shape: [], data: pattern(8, 3) },
};
const second = {
  none: { dtype: 'I64', shape: [0, 4], data: Buffer.alloc(0) },
  packed: { dtype: 'F4', shape: [10], data: pattern(5, 4) },
  eighth: { dtype: 'F8_E4M3', shape: [2049], data: pattern(2049, 5) },
};

test('named tensors come from several files with their types and shapes, and little else moves', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const folder = folderWith({
    'a.safetensors': safetensors(first),
    'sub/b.safetensors': safetensors(second, 'é'.repeat(2 * SHARD)),
    'config.json': Buffer.from('{}'),
  });
  await publisher.store.publish('model', folder, small);
  const wanted = Object.entries({ ...second, ...first }).filter(([name]) => name !== 'unwanted');
  const names = wanted.map(([name]) => name);
  const { buffers, movedBytes } = await reader.store.fetchTensors('model', names, publisher.here);
  assert.deepEqual([...buffers.keys()], names);
  for (const [name, { dtype, shape, data }] of wanted) {
    const tensor = buffers.get(name)!;
    assert.deepEqual([tensor.dtype, tensor.shape, tensor.offset % 8], [dtype, shape, 0]);
    assertBytes(tensor.view(), data, name);
  }
  assert.ok(movedBytes < 20 * SHARD, `it moved ${movedBytes}`);
});

test('a tensor lands in given memory, wherever the header ends around the edge of a shard', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const tensorsOf = (index: number) => ({ [`t${index}`]: { dtype: 'U8', shape: [2000], data: pattern(2000, index) } });
  const headBytes = safetensors(tensorsOf(0)).length - 2000;
  const indexes = [...Array(10).keys()];
  const fileOf = (index: number) => safetensors(tensorsOf(index), 'x'.repeat(SHARD - headBytes - 5 + index));
  await publisher.store.publish(
    'model',
    new Map(indexes.map((index) => [`${index}.safetensors`, fileOf(index)])),
    small,
  );
  const region = await regionOf(reader, Buffer.alloc(20_002));
  const into = new Map(indexes.map((index) => [`t${index}`, region.view(1 + 2000 * index)]));
  await reader.store.fetchTensors('model', [...into.keys()], { ...publisher.here, into });
  assertBytes(
    region.view(),
    Buffer.concat([Buffer.of(0), ...indexes.map((index) => pattern(2000, index)), Buffer.of(0)]),
  );
});

test('a tensor that is missing or in two files is named, and `only` chooses the file', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const other = safetensors({ mask: { ...first.mask, data: Buffer.of(0, 0, 0) } });
  await publisher.store.publish('model', { 'a.safetensors': safetensors(first), 'b.safetensors': other, c: other });
  const fetch = (name: string, only?: string[]) =>
    reader.store.fetchTensors('model', [name], { ...publisher.here, only });
  await refuses(fetch('mask'), 'INVALID_ARGUMENT', /in both "a.safetensors" and "b.safetensors"/);
  await refuses(fetch('__metadata__'), 'INVALID_ARGUMENT', /no tensor is named "__metadata__" in the 2/);
  assertBytes((await fetch('mask', ['c'])).buffers.get('mask')!.view(), Buffer.of(0, 0, 0));
});

test('an index chooses among the files that have a tensor, or the error says why it does not', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const fileOf = (value: number) => safetensors({ t: { dtype: 'U8', shape: [1], data: Buffer.of(value) } });
  const indexOf = (file: string) =>
    JSON.stringify({ metadata: { note: 'x'.repeat(3 * SHARD) }, weight_map: { t: file } }, undefined, 2);
  const INDEX = 'model.safetensors.index.json';
  const fetch = async (indexes: Record<string, string | Buffer>, only?: string[]) => {
    const files = { 'm/a.safetensors': fileOf(1), 'm/b.safetensors': fileOf(2), 'n/c.safetensors': fileOf(3) };
    const entries = Object.entries({ ...files, ...indexes });
    await publisher.store.publish('model', new Map(entries.map(([path, bytes]) => [path, Buffer.from(bytes)])), small);
    return (await reader.store.fetchTensors('model', ['t'], { ...publisher.here, only })).buffers.get('t')!.view()[0];
  };
  const plain = indexOf('m/b.safetensors');
  const saved = [plain, `\ufeff${plain.replaceAll('\n', '\r\n')}`, Buffer.from(`\ufeff${plain}`, 'utf16le')];
  for (const index of [...saved, indexOf('./m/b.safetensors')]) assert.equal(await fetch({ [INDEX]: index }), 2);
  const inner = { [`m/diffusion_pytorch_${INDEX}`]: indexOf('a.safetensors') };
  assert.equal(await fetch(inner, ['m/a.safetensors', 'm/b.safetensors', ...Object.keys(inner)]), 1);
  assert.equal(await fetch({ ...inner, [INDEX]: plain }), 2);
  assert.equal(await fetch({ [INDEX]: 'broken' }, ['n/c.safetensors']), 3);
  const faults: [Record<string, string | Buffer>, RegExp][] = [
    [inner, /no index chooses/],
    [{ [INDEX]: '{"weight_map":{}}' }, /no index chooses/],
    [{ [INDEX]: indexOf('gone.safetensors') }, /index.json" puts it in "gone.safetensors"/],
    [{ [INDEX]: plain, [`other_${INDEX}`]: indexOf('n/c.safetensors') }, /, while "other_model/],
    [{ [INDEX]: '' }, /index.json" .*not JSON/],
    [{ [INDEX]: '{"weight_map":{"t":1}}' }, /index.json" .*no weight_map/],
    [{ [INDEX]: 'version https://git-lfs.github.com/spec/v1\n' }, /index.json" .*Git LFS/],
    [{ [INDEX]: Buffer.from('{"é":1}', 'latin1') }, /index.json", line 1: .*not valid UTF-8/],
  ];
  for (const [indexes, message] of faults) await refuses(fetch(indexes), 'INVALID_ARGUMENT', message);
});

test('a malformed file is refused with its name and its fault', async (context) => {
  const [publisher, reader] = await startNodes(context, 2);
  const withEntry = (fields: object) =>
    withHeader(JSON.stringify({ t: { dtype: 'F32', shape: [2], data_offsets: [0, 8], ...fields } }), Buffer.alloc(8));
  const cases: [Buffer, string][] = [
    [Buffer.alloc(0), 'only 0 bytes'],
    [Buffer.alloc(7), 'only 7 bytes'],
    [Buffer.alloc(100, 0xff), 'claims a header'],
    [Buffer.from('version https://git-lfs.github.com/spec/v1\n'), 'Git LFS'],
    [withHeader('{"t":'), 'not JSON'],
    [withHeader('null'), 'not an object'],
    [withEntry({ dtype: 7 }), 'lacks a proper'],
    [withEntry({ shape: [-2] }), 'lacks a proper'],
    [withEntry({ data_offsets: [1, 9] }), 'outside'],
    [withEntry({ data_offsets: [8, 0] }), 'outside'],
    [withEntry({ shape: [3] }), 'not F32 of shape'],
  ];
  for (const [bytes, fault] of cases) {
    await publisher.store.publish('model', { 'bad.safetensors': bytes });
    const fetching = reader.store.fetchTensors('model', ['t'], publisher.here);
    await refuses(fetching, 'INVALID_ARGUMENT', new RegExp(`"bad.safetensors" .*${fault}`));
  }
});
