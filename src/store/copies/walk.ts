import { isUtf8 } from 'node:buffer';
import type { BigIntStats } from 'node:fs';
import { lstat, readdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { errnoName, failAs, FarlaneError, fileError, quote, type Deadline } from '../../core/index.js';
import { RECORD_FILE, RESERVED_NAMES, storeLimits } from '../limits.js';
import type { FileEntry } from '../manifest/shards.js';
import { belongsTo } from './links.js';

export interface FoundFile extends FileEntry {
  /** Where it lies, with no link on the way. */
  realPath: string;
  /** Differs once the file has been written or replaced. */
  stamp: string;
}

export interface Tree {
  /** Absolute. The paths are relative to it. */
  root: string;
  /** The folder that the files really lie in. */
  realRoot: string;
  /** A folder was given, and not one file. */
  isFolder: boolean;
  files: FoundFile[];
  emptyFolders: string[];
  /** The real paths of those that have a pull's record. */
  pulledFolders: string[];
}

const identityOf = ({ dev, ino }: BigIntStats): string => `${dev}:${ino}`;
export const stampOf = (status: BigIntStats): string => `${identityOf(status)}:${status.size}:${status.mtimeNs}`;

/** Follows links. */
export async function statusOf(path: string): Promise<BigIntStats> {
  try {
    return await stat(path, { bigint: true });
  } catch (error) {
    const isBrokenLink = errnoName(error) === 'ENOENT' && (await lstat(path).then(Boolean, () => false));
    if (isBrokenLink)
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is a link to a file that is not there`);
    throw fileError(`cannot read ${quote(path)}`, error);
  }
}

async function namesIn(folder: string): Promise<string[]> {
  const names = await readdir(folder, { encoding: 'buffer' }).catch(failAs(`cannot read ${quote(folder)}`));
  const odd = names.find((name) => !isUtf8(name));
  if (odd) {
    const message = `the name of ${quote(join(folder, odd.toString()))} is not UTF-8`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Rename it, for instance with convmv.' });
  }
  return names.map(String).sort();
}

const realPathOf = (path: string): Promise<string> => realpath(path).catch(failAs(`cannot read ${quote(path)}`));

/** Lists a folder, or a file as the only entry of its folder. The path itself is the user's choice, and may be any link. */
export async function walk(path: string, allowOutsideLinks: boolean, deadline: Deadline): Promise<Tree> {
  const start = resolve(path);
  const startStatus = await statusOf(start);
  const realStart = await realPathOf(start);
  const folderOf = (given: string): string => (startStatus.isDirectory() ? given : dirname(given));
  const tree: Tree = {
    root: folderOf(start),
    realRoot: folderOf(realStart),
    isFolder: startStatus.isDirectory(),
    files: [],
    emptyFolders: [],
    pulledFolders: [],
  };
  let entryCount = 0;

  async function follow(link: string): Promise<{ realPath: string; status: BigIntStats }> {
    const [status, realPath] = [await statusOf(link), await realPathOf(link)];
    if (allowOutsideLinks || belongsTo(realStart, realPath)) return { realPath, status };
    throw new FarlaneError(
      'INVALID_ARGUMENT',
      `${quote(link)} is a link that leads out of the folder, to ${quote(realPath)}`,
      {
        hint: 'Remove the link. If every peer may read what it leads to, pass allowOutsideLinks or --allow-outside-links.',
      },
    );
  }

  async function visit(relative: string, place: string, ancestors: string[]): Promise<void> {
    deadline.throwIfExpired();
    const full = join(tree.root, relative);
    const own = await lstat(place, { bigint: true }).catch(failAs(`cannot read ${quote(full)}`));
    const { realPath, status } = own.isSymbolicLink() ? await follow(full) : { realPath: place, status: own };
    if (status.isFile()) {
      const isExecutable = (status.mode & 0o100n) !== 0n;
      const entry = { path: relative, byteLength: Number(status.size), isExecutable };
      tree.files.push({ ...entry, realPath, stamp: stampOf(status) });
      return;
    }
    if (!status.isDirectory())
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(full)} is a pipe, a socket or a device`);
    if (ancestors.includes(identityOf(status))) {
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(full)} is a link to a folder that holds it`);
    }
    const allNames = await namesIn(full);
    if (allNames.includes(RECORD_FILE)) tree.pulledFolders.push(realPath);
    const names = allNames.filter((name) => !RESERVED_NAMES.has(name));
    if ((entryCount += names.length) > storeLimits.entries) {
      throw new FarlaneError(
        'LIMIT_EXCEEDED',
        `${quote(start)} has more than ${storeLimits.entries} files and folders`,
      );
    }
    if (names.length === 0 && relative !== '') tree.emptyFolders.push(relative);
    const inner = [...ancestors, identityOf(status)];
    for (const name of names) await visit(join(relative, name), join(realPath, name), inner);
  }

  await visit(startStatus.isDirectory() ? '' : basename(start), realStart, []);
  return tree;
}
