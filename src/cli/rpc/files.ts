import { constants, createReadStream } from 'node:fs';
import { access, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { decodeText, messageOf } from '../../core/index.js';
import { CommandError } from '../failure.js';
import { formatSize, MIB } from '../units.js';

/** For a certificate or a key. */
const MAX_FILE_BYTES = 64 * MIB;

const faults: Record<string, string> = {
  ENOENT: 'there is no such file or folder',
  ENOTDIR: 'there is no such file or folder',
  EISDIR: 'it is a folder',
  EACCES: 'permission is denied',
};

const nameOf = (path: string): string => (path === '-' ? 'standard input' : path);
const faultOf = (error: unknown): string => faults[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error);

export const wrongCall = (message: string, hint?: string): CommandError =>
  new CommandError({ message, code: 'INVALID_ARGUMENT', hint });

/** All of a file, or with `-` of standard input. */
export async function readInput(path: string, limitBytes = MAX_FILE_BYTES): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let byteLength = 0;
  try {
    for await (const chunk of (path === '-' ? process.stdin : createReadStream(path)) as AsyncIterable<Buffer>) {
      if ((byteLength += chunk.length) > limitBytes)
        throw new Error(`it is over the limit of ${formatSize(limitBytes)}`);
      chunks.push(chunk);
    }
  } catch (error) {
    throw wrongCall(`cannot read ${nameOf(path)}: ${faultOf(error)}`);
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
