import { isUtf8 } from 'node:buffer';
import type { BigIntStats } from 'node:fs';
import { lstat, readdir, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import type { Deadline } from '../../core/deadline.js';
import { FarlaneError } from '../../core/errors.js';
import { errnoName } from '../../core/system-error.js';
import { storeLimits, WORK_FOLDER } from '../limits.js';
import { quote, type FileEntry } from '../manifest/layout.js';
import { failAs, fileError } from './file-errors.js';

export interface FoundFile extends FileEntry {
  /** Differs once the file has been written or replaced. */
  stamp: string;
}

export interface Tree {
  /** Absolute. The paths are relative to it. */
  root: string;
  files: FoundFile[];
  emptyFolders: string[];
}

const identityOf = ({ dev, ino }: BigIntStats): string => `${dev}:${ino}`;
export const stampOf = (status: BigIntStats): string => `${identityOf(status)}:${status.size}:${status.mtimeNs}`;

/** Follows links, as those of a Hugging Face cache need. */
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

/** Lists a folder, or a file as the only entry of its folder. */
export async function walk(path: string, deadline: Deadline): Promise<Tree> {
  const start = resolve(path);
  const startStatus = await statusOf(start);
  const tree: Tree = { root: startStatus.isDirectory() ? start : dirname(start), files: [], emptyFolders: [] };
  let entryCount = 0;

  async function visit(relative: string, status: BigIntStats, ancestors: string[]): Promise<void> {
    deadline.throwIfExpired();
    const full = join(tree.root, relative);
    if (status.isFile()) {
      const isExecutable = (status.mode & 0o100n) !== 0n;
      tree.files.push({ path: relative, byteLength: Number(status.size), isExecutable, stamp: stampOf(status) });
      return;
    }
    if (!status.isDirectory())
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(full)} is a pipe, a socket or a device`);
    if (ancestors.includes(identityOf(status))) {
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(full)} is a link to a folder that holds it`);
    }
    const names = (await namesIn(full)).filter((name) => relative !== '' || name !== WORK_FOLDER);
    if ((entryCount += names.length) > storeLimits.entries) {
      throw new FarlaneError(
        'LIMIT_EXCEEDED',
        `${quote(start)} has more than ${storeLimits.entries} files and folders`,
      );
    }
    if (names.length === 0 && relative !== '') tree.emptyFolders.push(relative);
    const inner = [...ancestors, identityOf(status)];
    for (const name of names) await visit(join(relative, name), await statusOf(join(full, name)), inner);
  }

  await visit(startStatus.isDirectory() ? '' : basename(start), startStatus, []);
  return tree;
}
