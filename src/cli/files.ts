import { constants, createReadStream, fstatSync } from 'node:fs';
import { access, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { decodeText, messageOf } from '../core/index.js';
import { CommandError, wrongCall } from './failure.js';
import { formatSize, MIB } from './units.js';

/** For a certificate, a key or a query. */
const MAX_FILE_BYTES = 64 * MIB;

const faults: Record<string, string> = {
  ENOENT: 'there is no such file or folder',
  ENOTDIR: 'there is no such file or folder',
  EISDIR: 'it is a folder',
  EACCES: 'permission is denied',
};

const nameOf = (path: string): string => (path === '-' ? 'standard input' : path);
const knownFaultOf = (error: unknown): string | undefined => faults[(error as NodeJS.ErrnoException).code ?? ''];
const faultOf = (error: unknown): string => knownFaultOf(error) ?? messageOf(error);

/** Whether the user has named something that is no file, or may not be read. */
export const isFileFault = (error: unknown): boolean => knownFaultOf(error) !== undefined;

export const cannotRead = (path: string, error: unknown): string => `cannot read ${nameOf(path)}: ${faultOf(error)}`;

/** A file, or with `-` standard input. */
export function openInput(path: string): AsyncIterable<Buffer> {
  if (path !== '-') return createReadStream(path);
  // `process.stdin` would take a folder for an empty file.
  return fstatSync(0).isDirectory() ? createReadStream('', { fd: 0 }) : process.stdin;
}

export async function readInput(path: string, limitBytes = MAX_FILE_BYTES): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let byteLength = 0;
  try {
    for await (const chunk of openInput(path)) {
      if ((byteLength += chunk.length) > limitBytes)
        throw new Error(`it is over the limit of ${formatSize(limitBytes)}`);
      chunks.push(chunk);
    }
  } catch (error) {
    throw wrongCall(cannotRead(path, error));
  }
  return Buffer.concat(chunks);
}

/** With LF for every line end. */
const textOf = (path: string, bytes: Buffer): string => decodeText(bytes, nameOf(path)).replace(/\r\n?/g, '\n');

export const readTextFile = async (path: string, limitBytes?: number): Promise<string> =>
  textOf(path, await readInput(path, limitBytes));

/** Throws if the file could not be written. It neither creates nor changes the file. */
export async function checkWritable(path: string): Promise<void> {
  if (path === '-') throw wrongCall('standard output is for the message', 'Name a file for the attachment.');
  const found = await stat(path).catch(() => undefined);
  try {
    if (found?.isDirectory() || path.endsWith('/')) throw new Error(faults.EISDIR);
    await access(found ? path : `${dirname(path)}/`, constants.W_OK);
  } catch (error) {
    throw wrongCall(`cannot write ${path}: ${faultOf(error)}`);
  }
}

export async function writeOutput(path: string, bytes: Uint8Array): Promise<void> {
  await writeFile(path, bytes).catch((error: unknown) => {
    throw new CommandError({ message: `cannot write ${path}: ${faultOf(error)}` });
  });
}
