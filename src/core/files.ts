import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { getSystemErrorMap } from 'node:util';
import { FarlaneError, printable, quote } from './errors.js';
import { errnoName, systemError } from './system-error.js';

export const ROOM_HINT = 'Free some room and try again: what was written before is kept.';

/** `context` names the file, so Node's message, which would name it again, is left out. */
export function fileError(context: string, error: unknown): FarlaneError {
  if (error instanceof FarlaneError) return error;
  const name = errnoName(error);
  const meaning = getSystemErrorMap().get(-Math.abs((error as NodeJS.ErrnoException).errno ?? 0))?.[1] ?? name;
  const message = printable(`${context}: ${meaning}`);
  if (name === 'ENOSPC' || name === 'EDQUOT') {
    return new FarlaneError('LIMIT_EXCEEDED', printable(`${context}: the disk is full`), {
      hint: ROOM_HINT,
      cause: error,
    });
  }
  if (['EACCES', 'EPERM', 'EROFS'].includes(name!)) return new FarlaneError('ACCESS_DENIED', message, { cause: error });
  if (['ENOENT', 'ENOTDIR', 'EEXIST', 'ELOOP', 'ENAMETOOLONG'].includes(name!)) {
    return new FarlaneError('INVALID_ARGUMENT', message, { cause: error });
  }
  return systemError(printable(context), error);
}

/** For `catch`. */
export const failAs =
  (context: string) =>
  (error: unknown): never => {
    throw fileError(context, error);
  };

/** For `catch`, where a file, or the folder that would hold it, may be absent. */
export function unlessAbsent(error: unknown): undefined {
  if (['ENOENT', 'ENOTDIR'].includes(errnoName(error)!)) return undefined;
  throw error;
}

/** Undefined if the file is longer than `maxBytes`. It may be a pipe or a device, whose size only reading tells. */
export async function readSmallFile(path: string, maxBytes: number): Promise<Buffer | undefined> {
  const bytes = await buffer(createReadStream(path, { end: maxBytes }));
  return bytes.length > maxBytes ? undefined : bytes;
}

/** Makes the names in a folder survive a loss of power. */
export async function syncFolder(path: string): Promise<void> {
  const fail = failAs(`cannot sync the folder ${quote(path)}`);
  const handle = await open(path, 'r').catch(fail);
  try {
    await handle.sync();
  } catch (error) {
    // Not every file system can sync a folder.
    if (!['EINVAL', 'ENOTSUP', 'ENOSYS', 'EBADF'].includes(errnoName(error)!)) fail(error);
  } finally {
    await handle.close();
  }
}
