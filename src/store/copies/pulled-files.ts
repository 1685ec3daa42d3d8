import type { BigIntStats, Stats } from 'node:fs';
import { lstat, readdir, realpath, rmdir, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { failAs, ignore, quote, unlessAbsent } from '../../core/index.js';
import { record } from '../manifest/digests.js';
import { Layout } from '../manifest/layout.js';
import { RECORD_BYTES, type Manifest } from '../manifest/manifest.js';
import { foldersOf } from '../manifest/paths.js';
import { FileCopy } from './file-copy.js';
import { describeFile, type Cutting, type FolderRecord, type PulledFile } from './folder-record.js';
import { forEach, scan, type Scan } from './scan.js';
import { stampOf, type FoundFile } from './walk.js';

type Scanning = Omit<Scan, 'layout'>;

/** Undefined if it is not there, or if it or a folder on the way to it is a link, which could lead anywhere. */
async function realStatusOf(path: string): Promise<BigIntStats | undefined> {
  return (await realpath(path).catch(ignore)) === path
    ? lstat(path, { bigint: true }).catch(() => undefined)
    : undefined;
}

/** Hashes each file as a pull that cut it in that way would have recorded it. */
export async function digestsOf(
  files: readonly (Pick<FoundFile, 'path' | 'realPath' | 'byteLength'> & Cutting)[],
  scanning: Scanning,
): Promise<string[]> {
  const digests: string[] = [];
  for (const shardBytes of new Set(files.map((file) => file.shardBytes))) {
    const indexes = [...files.keys()].filter((index) => files[index]!.shardBytes === shardBytes);
    const entries = indexes.map((index) => ({ ...files[index]!, isExecutable: false }));
    const layout = new Layout(entries, [], shardBytes);
    const records = Buffer.alloc(layout.shardCount * RECORD_BYTES);
    const copy = new FileCopy(layout, (file) => entries[file]!.realPath);
    await scan(copy, layout.allShards(), { ...scanning, layout }, (places) => record(places, records)).finally(() =>
      copy.close(),
    );
    indexes.forEach((index, file) => (digests[index] = describeFile(layout, records, file).digest));
  }
  return digests;
}

/** Those that still are as a pull left them, by path, with their status from before they were hashed. */
async function findUnchanged(
  root: string,
  pulled: readonly PulledFile[],
  scanning: Scanning,
): Promise<Map<string, BigIntStats>> {
  const statuses = new Map<PulledFile, BigIntStats>();
  await forEach(pulled, scanning.deadline, async (file) => {
    const status = await realStatusOf(join(root, file.path));
    if (status?.isFile() && Number(status.size) === file.byteLength) statuses.set(file, status);
  });
  const located = [...statuses].map(([file, status]) => ({ ...file, realPath: join(root, file.path), status }));
  const digests = await digestsOf(located, scanning);
  const unchanged = located.filter(({ digest }, index) => digests[index] === digest);
  return new Map(unchanged.map(({ path, status }) => [path, status]));
}

/** What earlier pulls of a name have brought into a folder, and the version that is being pulled does not have. */
export class Obsolete {
  private constructor(
    private readonly root: string,
    /** By path. Those that the user has changed are the user's, and are not among them. */
    readonly files: Map<string, BigIntStats>,
    /** Each comes after the one that holds it. They go only if they are empty. */
    private readonly folders: ReadonlySet<string>,
  ) {}

  static async find(
    root: string,
    folderRecord: FolderRecord,
    manifest: Manifest,
    scanning: Scanning,
  ): Promise<Obsolete> {
    const { layout, checkpoint } = manifest;
    // A version that was published from this folder takes nothing out of it, though it may be only a part.
    const isOwn = folderRecord.publishedAs(checkpoint.name)?.checkpoint.version === checkpoint.version;
    const { files = [], folders = [] } = (isOwn ? undefined : folderRecord.entryOf(checkpoint.name)) ?? {};
    const users = [layout, ...folderRecord.entriesBeside(checkpoint.name)];
    const usedFiles = new Set(users.flatMap((user) => user.files.map(({ path }) => path)));
    const usedFolders = foldersOf(
      [...usedFiles],
      users.flatMap((user) => user.folders),
    );
    const unused = files.filter(({ path, wasBrought }) => wasBrought && !usedFiles.has(path));
    const theirFolders = foldersOf(
      unused.map(({ path }) => path),
      folders,
    );
    const unusedFolders = new Set([...theirFolders].filter((folder) => !usedFolders.has(folder)));
    return new Obsolete(root, await findUnchanged(root, unused, scanning), unusedFolders);
  }

  /** A pull takes a while, and the user may have written to a file meanwhile. */
  async spareChanged(): Promise<void> {
    for (const [path, before] of this.files) {
      const now = await realStatusOf(join(this.root, path));
      if (!now || stampOf(now) !== stampOf(before) || now.ctimeNs !== before.ctimeNs) this.files.delete(path);
    }
  }

  /** Where a file system ignores case, the old name of a file that is still needed is that very file. */
  spareAliasesOf(needed: Iterable<Stats>): void {
    const identities = new Set([...needed].map(({ dev, ino }) => `${dev}:${ino}`));
    for (const [path, { dev, ino, nlink }] of this.files) {
      if (nlink === 1n && identities.has(`${Number(dev)}:${Number(ino)}`)) this.files.delete(path);
    }
  }

  /** Whether nothing will be left of the folder. */
  async includesFolder(folder: string): Promise<boolean> {
    if (!this.folders.has(folder)) return false;
    const path = join(this.root, folder);
    for (const entry of await readdir(path, { withFileTypes: true }).catch(failAs(`cannot read ${quote(path)}`))) {
      const inner = `${folder}/${entry.name}`;
      if (!(entry.isDirectory() ? await this.includesFolder(inner) : this.files.has(inner))) return false;
    }
    return true;
  }

  async remove(): Promise<void> {
    for (const file of this.files.keys()) {
      const path = join(this.root, file);
      await unlink(path)
        .catch(unlessAbsent)
        .catch(failAs(`cannot remove ${quote(path)}`));
    }
    this.files.clear();
    for (const folder of [...this.folders].reverse()) {
      const path = join(this.root, folder);
      if (await realStatusOf(path)) await rmdir(path).catch(ignore);
    }
  }
}
