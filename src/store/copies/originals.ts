import { join } from 'node:path';
import { failAs, FarlaneError, printable, quote, type Deadline } from '../../core/index.js';
import { record } from '../manifest/digests.js';
import { defaultShardBytes, Layout, totalOf } from '../manifest/layout.js';
import { RECORD_BYTES, type Manifest } from '../manifest/manifest.js';
import { problemWithPaths } from '../manifest/paths.js';
import type { FileEntry } from '../manifest/shards.js';
import type { Meter } from '../meter.js';
import type { PublishSettings } from '../options.js';
import { bytesOfFile, describeContents } from '../tensors/contents.js';
import type { Copy } from './copy.js';
import { FileCopy } from './file-copy.js';
import { FolderRecord } from './folder-record.js';
import { recordPublished } from './own-weights.js';
import { PulledOriginal } from './pulled-original.js';
import { forEach, scan } from './scan.js';
import type { Slots } from './slots.js';
import { stampOf, statusOf, walk } from './walk.js';

/** What a user publishes. */
export interface Original {
  layout: Layout;
  copy: Copy;
  /** The same bytes as another layout numbers them. Its last `plannedCount` files are those that hold loose tensors. */
  copyFor(layout: Layout, plannedCount: number): Promise<Copy>;
  /** The real path of the file or the folder, if it is one. */
  path?: string;
  /** For files in a folder that this name was pulled into. */
  pulled?: PulledOriginal | undefined;
  /** The last version of this name that was made from the folder. */
  published?: Manifest | undefined;
  /** Notes in the folder that it holds this version. */
  recordAs?(manifest: Manifest): Promise<void>;
  /** Rejects if it is no longer as it was when it was opened. */
  checkUnchanged?(): Promise<void>;
}

export function checkPaths(files: readonly { path: string }[], folders: readonly string[]): void {
  const paths = files.map(({ path }) => path);
  const problem = problemWithPaths(paths, folders);
  if (problem) throw new FarlaneError('INVALID_ARGUMENT', `it cannot be published: ${printable(problem)}`);
}

/** No part knows the size of the whole, and all must have shards of one size. */
const PART_SHARD_BYTES = 2 ** 20;

export function layOut(files: FileEntry[], folders: string[], { shardBytes, part }: PublishSettings): Layout {
  return new Layout(files, folders, shardBytes ?? (part ? PART_SHARD_BYTES : defaultShardBytes(totalOf(files))));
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
  const pulled = await PulledOriginal.find(tree, name, own, settings.asNew);
  checkPaths(files, emptyFolders);
  await describeContents(
    files,
    (file) => (offset, length) =>
      bytesOfFile(files[file]!.realPath)(offset, length).catch(failAs(`cannot read ${quote(files[file]!.path)}`)),
    settings.part !== undefined,
    deadline,
  );
  const layout = layOut(files, emptyFolders, settings);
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
  const recorded = new Set([...(tree.isFolder ? [tree.realRoot] : []), ...(pulled ? [pulled.realRoot] : [])]);
  const recordAs = async (manifest: Manifest): Promise<void> => {
    for (const realRoot of recorded) await recordPublished(realRoot, manifest, deadline);
  };
  return {
    layout,
    copy: copyFor(layout),
    copyFor: (chosen) => Promise.resolve(copyFor(chosen)),
    path: tree.isFolder ? tree.realRoot : files[0]!.realPath,
    pulled,
    published: own.publishedAs(name),
    recordAs,
    checkUnchanged,
  };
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
  meter.begin('checking', layout.byteLength);
  await scan(copy, layout.allShards(), { layout, slots, deadline }, async (places, failures) => {
    for (const failure of failures.values()) throw failure;
    await record(places, records);
    meter.advance(layout.bytesOf(places.map(({ shard }) => shard)));
  });
  await original.checkUnchanged?.();
  return records;
}
