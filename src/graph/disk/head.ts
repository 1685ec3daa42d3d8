// The file that says which other files are the graph, and what they must hold. It is one sector, which a disk writes
// whole or not at all, so it is changed in place.
import { FarlaneError, quote } from '../../core/index.js';
import type { Version } from '../storage/partition.js';
import type { ArraysSeal } from './arrays-file.js';
import { checksumOf, damaged, type DiskFile } from './disk-file.js';
import type { LogSeal } from './log.js';

const FORMAT = 1;
const HEAD_BYTES = 512;
/** The checksum follows, in eight hex digits, and a newline. Every format keeps this frame. */
const TEXT_BYTES = HEAD_BYTES - 9;

/** The numbers are those in the files' names. */
export interface Head {
  readonly arrays: (ArraysSeal & { readonly number: number }) | undefined;
  /** In place of arrays, for a graph that has been emptied. */
  readonly emptied?: Version;
  /** Arrays that do not count yet, and stay all the same. */
  readonly held?: Head['arrays'];
  readonly log: LogSeal & { readonly number: number };
}

const lastLine = (bytes: Buffer): string =>
  `${checksumOf(bytes.subarray(0, TEXT_BYTES)).toString(16).padStart(8, '0')}\n`;

export function writeHead(file: DiskFile, head: Head): Promise<void> {
  const bytes = Buffer.allocUnsafe(HEAD_BYTES).fill(' ');
  bytes.write(JSON.stringify({ format: FORMAT, ...head }));
  bytes.write(lastLine(bytes), TEXT_BYTES);
  return file.write(bytes, 0);
}

export async function readHead(file: DiskFile): Promise<Head> {
  const bytes = Buffer.alloc(HEAD_BYTES);
  await file.read(bytes, 0);
  if (!bytes.subarray(TEXT_BYTES).equals(Buffer.from(lastLine(bytes)))) {
    throw damaged(file.path, 'is damaged: it fails its checksum');
  }
  const { format, ...head } = JSON.parse(bytes.toString('latin1', 0, TEXT_BYTES)) as Head & {
    format: number;
  };
  if (format === FORMAT) return head;
  const message = `the graph's file ${quote(file.path)} has format ${format}, and this release reads format ${FORMAT}`;
  throw new FarlaneError('UNSUPPORTED', message, { hint: 'Upgrade Farlane.' });
}
