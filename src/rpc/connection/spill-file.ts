import { randomUUID } from 'node:crypto';
import { closeSync, openSync, readSync, statfsSync, unlinkSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { FarlaneError, systemError } from '../../core/index.js';
import { MessageError } from '../errors.js';
import { rpcLimits } from '../limits.js';

const READ_BYTES = 256 * 1024;

/** The bytes of a reply that still lie in a spill file. */
export interface Spilled {
  position: number;
  length: number;
}

interface OpenFile {
  readonly descriptor: number;
  readonly limitBytes: number;
  /** For reading back. */
  readonly buffer: Buffer;
  /** In the order of their positions. */
  readonly contents: Spilled[];
}

/** /tmp is often memory, so it is the second choice. */
function openNameless(): { descriptor: number; freeBytes: number } {
  const { TMPDIR } = process.env;
  let failure: unknown;
  for (const folder of TMPDIR ? [TMPDIR] : ['/var/tmp', '/tmp']) {
    const path = join(folder, `farlane-replies-${randomUUID()}`);
    try {
      const { bavail, bsize } = statfsSync(folder);
      const descriptor = openSync(path, 'wx+', 0o600);
      unlinkSync(path);
      return { descriptor, freeBytes: bavail * bsize };
    } catch (error) {
      failure = error;
    }
  }
  throw failure;
}

/** Space is used again, since one stream that is never read keeps the file open while the replies of others pass through. */
function findGap(contents: Spilled[], length: number): { index: number; position: number } {
  let position = 0;
  for (const [index, next] of contents.entries()) {
    if (position + length <= next.position) return { index, position };
    position = next.position + next.length;
  }
  return { index: contents.length, position };
}

const noRoom = (why: string, cause?: unknown): MessageError =>
  new MessageError('LIMIT_EXCEEDED', `the client has not read its earlier replies, and ${why}`, { cause });

/**
 * Where a connection keeps the replies that it has no memory for. The file exists only while it holds some. It is written
 * at once, since a reply that waited for a thread would still be in memory.
 */
export class SpillFile {
  /** What has been written, and not read back. */
  byteLength = 0;
  #file: OpenFile | undefined;

  /** If it throws, it has kept nothing. */
  write(parts: Uint8Array[]): Spilled {
    const length = parts.reduce((total, part) => total + part.length, 0);
    try {
      const file = this.#file ?? this.#open();
      const { index, position } = findGap(file.contents, length);
      if (position + length > file.limitBytes)
        throw noRoom(`their spill file has no room for ${length} bytes more within its ${file.limitBytes}`);
      let end = position;
      for (const part of parts) {
        for (let done = 0; done < part.length;)
          done += writeSync(file.descriptor, part, done, part.length - done, end + done);
        end += part.length;
      }
      const spilled = { position, length };
      file.contents.splice(index, 0, spilled);
      this.byteLength += length;
      return spilled;
    } catch (error) {
      if (this.byteLength === 0) this.close();
      if (error instanceof MessageError) throw error;
      const { code } = error as NodeJS.ErrnoException;
      throw noRoom(`the server cannot write a spill file for them (${code}); its TMPDIR chooses the folder`, error);
    }
  }

  /** Reads the start of those bytes, for the last time. Without `into`, the next read overwrites the result. */
  take(spilled: Spilled, into = this.#file!.buffer): Buffer {
    let readBytes: number;
    try {
      readBytes = readSync(this.#file!.descriptor, into, 0, Math.min(spilled.length, into.length), spilled.position);
    } catch (error) {
      throw systemError('cannot read the spill file of replies', error);
    }
    if (readBytes === 0) throw new FarlaneError('CLOSED', 'the spill file of replies has been truncated');
    this.#free(spilled, readBytes);
    return into.subarray(0, readBytes);
  }

  drop(spilled: Spilled): void {
    if (spilled.length > 0) this.#free(spilled, spilled.length);
  }

  close(): void {
    if (this.#file) closeSync(this.#file.descriptor);
    this.#file = undefined;
    this.byteLength = 0;
  }

  #free(spilled: Spilled, byteLength: number): void {
    const { contents } = this.#file!;
    spilled.position += byteLength;
    spilled.length -= byteLength;
    this.byteLength -= byteLength;
    if (spilled.length === 0) contents.splice(contents.indexOf(spilled), 1);
    if (this.byteLength === 0) this.close();
  }

  #open(): OpenFile {
    const { descriptor, freeBytes } = openNameless();
    const limitBytes = Math.min(rpcLimits.spilledReplyBytes, Math.floor(freeBytes / 2));
    return (this.#file = { descriptor, limitBytes, contents: [], buffer: Buffer.allocUnsafeSlow(READ_BYTES) });
  }
}
