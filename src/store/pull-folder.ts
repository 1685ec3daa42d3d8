import { lstat, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { FarlaneError, ignore, quote } from '../core/index.js';
import { choose, goesBack, keep } from './choice.js';
import type { Target } from './copies/copy.js';
import { FolderRecord } from './copies/folder-record.js';
import { FolderTarget } from './copies/folder-target.js';
import { findNewer } from './copies/own-weights.js';
import { WorkFolder } from './copies/work-folder.js';
import { nameVersion, OLDER_HINT } from './history.js';
import { RESERVED_NAMES } from './limits.js';
import { isNewer, type Manifest } from './manifest/manifest.js';
import { selectFiles } from './manifest/select.js';
import { isOutOfReach } from './peer-timeout.js';
import { Retrieval, type Choice, type FetchContext } from './retrieval.js';
import type { CallContext } from './store-context.js';
import { passes } from './swarm/inventory.js';
import type { Receipt } from './types.js';

export interface FolderRequest {
  root: string;
  only: readonly string[] | undefined;
  isShared: boolean;
}

/** Finishes a pull that was killed among its renames, from what is on the disk. Returns whether it has. */
export async function finishRenames(
  { slots, meter, deadline }: CallContext,
  root: string,
  name: string,
): Promise<boolean> {
  const work = await WorkFolder.open(root, name);
  try {
    const entry = work.record.entryOf(name);
    if (!entry?.unfinished) return false;
    const { layout } = entry.manifest;
    const files = selectFiles(layout, entry.unfinished.only, name);
    const target = new FolderTarget(work, entry.manifest, files, { layout, slots, deadline });
    const finish = async (): Promise<boolean> => {
      const here = await target.reuse(meter);
      if (here.length < files.flatMap((file) => layout.shardsOf(file)).length) return false;
      await target.finish(meter);
      return true;
    };
    // A later version may get past what stops this one. If not, its own pull says what that is.
    return (
      (await finish()
        .catch(ignore)
        .finally(() => target.copy.close())) ?? false
    );
  } finally {
    await work.close();
    deadline.throwIfExpired();
  }
}

/** The version that a folder must not go back from. One that has been emptied holds none, and a payload has no date. */
export async function versionIn(root: string, record: FolderRecord, name: string): Promise<Manifest | undefined> {
  const entry = record.entryOf(name);
  const published = record.publishedAs(name);
  const isOwn = published && !(entry && isNewer(entry.manifest.checkpoint, published.checkpoint));
  const manifest = isOwn ? published : entry?.manifest;
  if (!manifest?.checkpoint.publishedAtMs) return undefined;
  for (const { path } of [...(published?.layout.files ?? []), ...(entry?.files ?? [])])
    if (await lstat(join(root, path)).catch(ignore)) return manifest;
  return undefined;
}

/**
 * Files that no pull has brought may be a trainer's work. If they were written after the version was made, only its
 * publisher's word replaces them. A folder that just follows a name has its changed files restored.
 */
async function refuseNewerFiles(
  { engine, finder, allowOlder, deadline }: FetchContext,
  { root, record }: WorkFolder,
  { checkpoint, holders, kept }: Choice,
  replaced: string[],
): Promise<void> {
  const { name, publishedAtMs } = checkpoint;
  const wasPublished = record.publishedAs(name) !== undefined;
  if (allowOlder || (record.entryOf(name) && !wasPublished)) return;
  const ofOtherNames = new Set(record.entriesBeside(name).flatMap(({ files }) => files.map(({ path }) => path)));
  const own = replaced.filter((path) => wasPublished || !ofOtherNames.has(path));
  const newer = await findNewer(root, own, publishedAtMs);
  if (newer === undefined) return;
  const others = holders.filter(({ engineId }) => !wasPublished || engineId !== engine.id);
  if (await finder.hasPublisherAmong(others, checkpoint, deadline)) return;
  if (kept) throw kept.failure;
  const what = `${quote(join(root, newer))} may be newer than the latest ${quote(name)} on offer`;
  throw new FarlaneError('FILE_CHANGED', `${what}, so nothing was overwritten: that is ${nameVersion(checkpoint)}`, {
    hint: `To keep the files, publish the folder. ${OLDER_HINT}`,
  });
}

async function chooseFor(context: FetchContext, name: string, root: string): Promise<Choice | undefined> {
  const record = await FolderRecord.read(root);
  let hasFinished = false;
  for (const { manifest, unfinished } of record.entries) {
    const other = manifest.checkpoint.name;
    if (unfinished && (await finishRenames(context, root, other)) && other === name) hasFinished = true;
  }
  const held = await versionIn(root, record, name);
  const names = await readdir(root).catch(() => []);
  const destination = { hasUnknownFiles: !held && names.some((each) => !RESERVED_NAMES.has(each)), inFolder: held };
  if (!hasFinished || !held || context.finder.isExact) return choose(context, name, destination);
  try {
    return (await choose(context, name, destination)) ?? keep(context, held, context.finder.notFound(name));
  } catch (error) {
    if (context.deadline.expired || !isOutOfReach(error)) throw error;
    return keep(context, held, error);
  }
}

/** Undefined if no Farlane store has the name. */
export async function pullFolder(
  context: FetchContext,
  name: string,
  request: FolderRequest,
): Promise<Receipt | undefined> {
  const { root, only, isShared } = request;
  const choice = await chooseFor(context, name, root);
  if (!choice) return undefined;
  const work = await WorkFolder.open(root, name);
  try {
    // Another process may have pulled before we got the lock.
    const held = (await versionIn(root, work.record, name))?.checkpoint;
    const mustNotGoBack = held && !context.allowOlder && passes(held, context.finder.filter);
    if (mustNotGoBack && isNewer(held, choice.checkpoint)) throw goesBack(choice.checkpoint, held);
    return await Retrieval.run(context, choice, async (retrieval) => {
      const files = selectFiles(retrieval.manifest.layout, only, name);
      const folder = new FolderTarget(work, retrieval.manifest, files, retrieval.scan);
      const target: Target = {
        copy: folder.copy,
        reuse: (meter) => folder.reuse(meter, (paths) => refuseNewerFiles(context, work, retrieval.choice, paths)),
        finish: (meter) => folder.finish(meter),
      };
      await retrieval.fill(target, { ...retrieval.wantedOf(files, isShared), path: work.root });
      return retrieval.receipt();
    });
  } finally {
    await work.close();
  }
}
