import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { Engine } from 'farlane';
import { withCode } from '../support/errors.js';

const isInvalid = withCode('INVALID_ARGUMENT');

for (const options of [
  'tcp',
  { transports: 'tcp' },
  { transports: [] },
  { transports: ['udp'] },
  { devices: 'rxe0' },
  { gidIndex: -1 },
  { trafficClass: 256 },
  { serviceLevel: 16 },
  { partitionKey: 0 },
  { queuePairsPerPath: 17 },
  { secret: 1234 },
  { name: 1 },
]) {
  test(`Engine.start refuses ${inspect(options)}`, () =>
    assert.rejects(
      Engine.start(options as never).then((engine) => engine.close()),
      isInvalid,
    ));
}

test('an unknown option is named in its error', () =>
  assert.rejects(Engine.start({ lisen: '127.0.0.1:0' } as never), { code: 'INVALID_ARGUMENT', message: /lisen/ }));

test('allocate refuses what is not a size', async () => {
  await using engine = await Engine.start();
  for (const size of [-1, 1.5, NaN, Infinity, '4096', undefined]) {
    await assert.rejects(engine.allocate(size as never), isInvalid);
  }
});

test('register refuses memory that could be detached', async () => {
  await using engine = await Engine.start();
  for (const memory of [Buffer.alloc(4096), new ArrayBuffer(4096), 4096, undefined]) {
    await assert.rejects(engine.register(memory as never), isInvalid);
  }
});

test('a detached message or list is refused, and is not taken for an empty one', async () => {
  function detached<View extends ArrayBufferView<ArrayBuffer>>(view: View): View {
    structuredClone(view.buffer, { transfer: [view.buffer] });
    return view;
  }
  await using owner = await Engine.start();
  await using engine = await Engine.start();
  await owner.allocate(8, { name: 'cache' });
  const [bytes, pages] = [detached(new Uint8Array(8)), detached(new Uint32Array(1))];
  owner.handle('reply', () => bytes);
  const peer = await engine.connect(owner.address);
  const [remote, local] = [await peer.region('cache'), Buffer.alloc(8)];
  for (const call of [
    () => peer.notify(bytes),
    () => peer.request('reply', bytes),
    () => remote.read(local, { notify: bytes }),
    () => remote.readPages(local, { pageSize: 8, localPages: pages, remotePages: pages }),
    () => remote.readRanges(local, { ranges: detached(new Float64Array(3)) }),
  ]) {
    await assert.rejects(call, { code: 'INVALID_ARGUMENT', message: /detached/ });
  }
  await assert.rejects(peer.request('reply'), { code: 'REMOTE_ERROR', message: /detached/ });
  await remote.readRanges(local, { ranges: new Float64Array(0), notify: new Uint8Array(0) });
});

test('wrong options for exposing are refused, and leave no region behind', async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(4096);
  const name = 'cache';
  for (const options of [
    name,
    { name: '' },
    { name: 1 },
    { name, access: 'write' },
    { name, replace: 1 },
    { name, rw: true },
  ]) {
    await assert.rejects(region.expose(options as never), isInvalid);
    await assert.rejects(engine.allocate(4096, options as never), isInvalid);
    await assert.rejects(engine.register(new Uint8Array(new SharedArrayBuffer(8)), options as never), isInvalid);
  }
  await region.expose({ name });
  await assert.rejects(engine.allocate(4096, { name }), withCode('NAME_IN_USE'));
  assert.equal(engine.stats().regions, 1);
});

test('view throws for a wrong range', async () => {
  await using engine = await Engine.start();
  const region = await engine.allocate(100);
  assert.equal(region.view(100).byteLength, 0);
  assert.throws(() => region.view(101), withCode('OUT_OF_RANGE'));
  assert.throws(() => region.view(1, 100), withCode('OUT_OF_RANGE'));
  assert.throws(() => region.view(-1), isInvalid);
  assert.throws(() => region.view(0, 0.5), isInvalid);
  assert.throws(() => region.view('0' as never), isInvalid);
});

test('memory of another kind is refused with the way to a view of it', async () => {
  await using engine = await Engine.start();
  await engine.allocate(16, { name: 'cache' });
  const remote = await (await engine.connect(engine.address)).region('cache');
  await assert.rejects(remote.read(new Float32Array(4) as never), { hint: /Uint8Array\(array\.buffer, / });
  await assert.rejects(remote.read(new ArrayBuffer(4) as never), { hint: /Uint8Array\(buffer\)/ });
});
