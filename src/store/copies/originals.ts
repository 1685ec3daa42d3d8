import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { FarlaneError, printable, type Deadline } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { record } from '../manifest/digests.js';
import { defaultShardBytes, Layout, quote, totalOf } from '../manifest/layout.js';
import { RECORD_BYTES, type Manifest } from '../manifest/manifest.js';
import { problemWithPaths } from '../manifest/paths.js';
import type { FileEntry } from '../manifest/shards.js';
import type { Meter } from '../meter.js';
import type { PublishSettings } from '../options.js';
import type { Copy } from './copy.js';
import { FileCopy } from './file-copy.js';
import { FolderRecord } from './folder-record.js';
import { MemoryCopy } from './memory-copy.js';
import { recordPublished } from './own-weights.js';
import { arrange, locate } from './parts.js';
import { PulledOriginal } from './pulled-original.js';
import { forEach, scan } from './scan.js';
import type { Slots } from './slots.js';
import { stampOf, statusOf, walk } from './walk.js';

const COPIED_PER_TURN_BYTES = 8 * 2 ** 20;

/** What a user publishes. */
export interface Original {
  layout: Layout;
  copy: Copy;
  /** For files in a folder that this name was pulled into. `copyFor` reads them as another layout numbers them. */
  pulled?: { folder: PulledOriginal; copyFor(layout: Layout): Copy };
  /** The last version of this name that was made from the folder. */
  published?: Manifest;
  /** Notes in the folder that it holds this version. */
  recordAs?(manifest: Manifest): Promise<void>;
  /** Rejects if it is no longer as it was when it was opened. */
  checkUnchanged?(): Promise<void>;
}

function layOut(files: FileEntry[], folders: string[], shardBytes: number | undefined): Layout {
  const paths = files.map(({ path }) => path);
  const problem = problemWithPaths(paths, folders);
  if (problem) throw new FarlaneError('INVALID_ARGUMENT', `it cannot be published: ${printable(problem)}`);
  return new Layout(files, folders, shardBytes ?? defaultShardBytes(totalOf(files)));
}

export async function openFiles(
  name: string,
  path: string,
  settings: PublishSettings,
  deadline: Deadline,
): Promise<Original> {
  const tree = await walk(path, settings.allowOutsideLinks, deadline);
  const { root, files, emptyFolders } = tree;
  const own = await FolderRecord.read(tree.realRoot);
  const folder = await PulledOriginal.find(tree, name, own, settings.asNew);
  const layout = layOut(files, emptyFolders, settings.shardBytes);
  const checkUnchanged = (): Promise<void> =>
    forEach(files, deadline, async (file) => {
      if (stampOf(await statusOf(join(root, file.path))) === file.stamp) return;
      throw new FarlaneError('FILE_CHANGED', `${quote(join(root, file.path))} changed while it was being published`, {
        hint: 'Publish it once it has been written.',
      });
    });
  const realPaths = new Map(files.map((file) => [file.path, file.realPath]));
  const copyFor = (chosen: Layout): Copy => new FileCopy(chosen, (file) => realPaths.get(chosen.files[file]!.path)!);
  // The folder around a single file may be anybody's, so it gets no record unless this name was pulled there.
  const recorded = new Set([...(tree.isFolder ? [tree.realRoot] : []), ...(folder ? [folder.realRoot] : [])]);
  const recordAs = async (manifest: Manifest): Promise<void> => {
    for (const realRoot of recorded) await recordPublished(realRoot, manifest, deadline);
  };
  const pulled = folder && { folder, copyFor };
  return { layout, copy: copyFor(layout), pulled, published: own.publishedAs(name), recordAs, checkUnchanged };
}

/** Bytes that lie in no region are copied into one. */
export async function openBuffers(
  engine: Engine,
  buffers: ReadonlyMap<string, Region | Uint8Array>,
  shardBytes: number | undefined,
  deadline: Deadline,
): Promise<Original> {
  const files = [...buffers].map(([path, { byteLength }]) => ({ path, byteLength, isExecutable: false }));
  const layout = layOut(files, [], shardBytes);
  const located = [...buffers].map(([name, item]) => locate(engine, name, item));
  const { parts, allocated } = await arrange(engine, files, located);
  try {
    for (const [file, { path, byteLength }] of files.entries()) {
      const { region, offset } = parts[file]!;
      for (let done = 0; !located[file] && done < byteLength; done += COPIED_PER_TURN_BYTES) {
        if (done > 0) await deadline.race(setImmediate());
        const bytes = buffers.get(path) as Uint8Array;
        if (bytes.length !== byteLength) throw new FarlaneError('INVALID_ARGUMENT', `${quote(path)} has been detached`);
        const chunk = bytes.subarray(done, done + COPIED_PER_TURN_BYTES);
        region.view(offset + done, chunk.length).set(chunk);
      }
    }
  } catch (error) {
    await allocated?.close();
    throw error;
  }
  return { layout, copy: new MemoryCopy(layout, [...files.keys()], { parts, allocated }, true) };
}

/** The records of its manifest. */
export async function hashOriginal(
  original: Original,
  slots: Slots,
  meter: Meter,
  deadline: Deadline,
): Promise<Buffer> {
  const { layout, copy } = original;
  const records = Buffer.alloc(layout.shardCount * RECORD_BYTES);
  const shards = Array.from({ length: layout.shardCount }, (_, shard) => shard);
  meter.begin('checking', layout.byteLength);
  await scan(copy, shards, { layout, slots, deadline }, async (places, failures) => {
    for (const failure of failures.values()) throw failure;
    await record(places, records);
    meter.advance(layout.bytesOf(places.map(({ shard }) => shard)));
  });
  await original.checkUnchanged?.();
  return records;
}
