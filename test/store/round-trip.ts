import assert from 'node:assert/strict';
import type { TestContext } from 'node:test';
import { assertBytes, KiB, pattern } from '../support/bytes.js';
import { assertFiles, folderWith, regionOf, startNode, type EngineOptions } from './support.js';
import { bytesOfSlice, sliceOf, tensorOf } from './tensor-support.js';

/** A region, a view and a folder each go to memory and to a folder, and so do slices of parts, over that transport alone. */
export async function roundTrip(context: TestContext, ours: EngineOptions, theirs: EngineOptions): Promise<void> {
  const [publisher, reader] = [await startNode(context, theirs), await startNode(context, ours)];
  const files = { w: pattern(300 * KiB + 1, 1), 'sub/config': pattern(10, 2) };
  const padded = await regionOf(publisher, Buffer.concat([Buffer.alloc(5001), files.w, Buffer.alloc(7)]));
  const memories = [await regionOf(publisher, files.w), padded.view(5001, files.w.length)];
  const sources = [...memories.map((w) => ({ ...files, w })), folderWith(files)];
  for (const source of sources) {
    await publisher.store.publish('model', source, { shardBytes: 16 * KiB });
    await using fetched = await reader.store.fetch('model', { ...publisher.here, share: false });
    assertBytes(fetched.buffers.get('w')!.view(), files.w);
    const folder = folderWith();
    assert.equal((await reader.store.pull('model', folder, publisher.here)).badShardCount, 0);
    assertFiles(folder, files);
  }
  const whole = tensorOf('BF16', [100, 600], 3);
  for (const [index, { store }] of [publisher, reader].entries()) {
    const w = sliceOf(whole, { dim: 1, start: 300 * index, end: 300 * (index + 1) });
    await store.publish(
      'parts',
      { w },
      { ...publisher.here, shardBytes: 16 * KiB, step: 1, part: { index, count: 2 } },
    );
  }
  const slice = { dim: 0, start: 10, end: 70 };
  await using sliced = await reader.store.fetchTensors('parts', [{ name: 'w', ...slice }], publisher.here);
  assertBytes(sliced.buffers.get('w')!.view(), bytesOfSlice(whole, slice));
  assert.equal((await reader.engine.connect(publisher.address)).transport, ours.transports![0]);
}
