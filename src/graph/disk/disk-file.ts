import { open, stat, type FileHandle } from 'node:fs/promises';
import { crc32c, errnoName, failAs, FarlaneError, fileError, ignore, quote, type Deadline } from '../../core/index.js';

/** What is read, written or summed between two turns of the event loop. */
const SLICE_BYTES = 4 * 2 ** 20;

export type Bytes = Pick<ArrayBufferView, 'buffer' | 'byteOffset' | 'byteLength'>;

export function* slicesOf({ buffer, byteOffset, byteLength }: Bytes): Generator<Uint8Array> {
  for (let at = 0; at < byteLength; at += SLICE_BYTES) {
    yield new Uint8Array(buffer, byteOffset + at, Math.min(SLICE_BYTES, byteLength - at));
  }
}

export function checksumOf(bytes: Bytes, before = 0): number {
  let checksum = before;
  for (const slice of slicesOf(bytes)) checksum = crc32c(slice, checksum);
  return checksum;
}

export const damaged = (path: string, what: string): FarlaneError =>
  new FarlaneError('FILE_CHANGED', `the graph's file ${quote(path)} ${what}`, {
    hint: 'The folder is left as it is. Restore all of it from one copy, or load the data into an empty folder.',
  });

/** One of a graph's files. Each failure names it. */
export class DiskFile {
  readonly #failToRead: (error: unknown) => never;
  readonly #failToWrite: (error: unknown) => never;

  private constructor(
    readonly path: string,
    private readonly handle: FileHandle,
  ) {
    this.#failToRead = failAs(`cannot read ${quote(path)}`);
    this.#failToWrite = failAs(`cannot write ${quote(path)}`);
  }

  static async create(path: string): Promise<DiskFile> {
    return new DiskFile(path, await open(path, 'w+').catch(failAs(`cannot write ${quote(path)}`)));
  }

  static async open(path: string, flags: 'r' | 'r+'): Promise<DiskFile> {
    try {
      return new DiskFile(path, await open(path, flags));
    } catch (error) {
      throw errnoName(error) === 'ENOENT'
        ? damaged(path, 'is missing')
        : fileError(`cannot open ${quote(path)}`, error);
    }
  }

  get descriptor(): number {
    return this.handle.fd;
  }

  /** False once its path leads to no file, or to another. */
  async isInPlace(): Promise<boolean> {
    const [own, named] = await Promise.all([
      this.handle.stat({ bigint: true }).catch(this.#failToRead),
      stat(this.path, { bigint: true }).catch((error: unknown) =>
        ['ENOENT', 'ENOTDIR'].includes(errnoName(error) ?? '') ? undefined : this.#failToRead(error),
      ),
    ]);
    return named?.ino === own.ino && named.dev === own.dev;
  }

  async size(): Promise<number> {
    return (await this.handle.stat().catch(this.#failToRead)).size;
  }

  async read(into: Bytes, position: number, deadline?: Deadline): Promise<void> {
    for (const slice of slicesOf(into)) {
      deadline?.throwIfExpired();
      for (let at = 0; at < slice.length;) {
        const { bytesRead } = await this.handle.read(slice, at, slice.length - at, position).catch(this.#failToRead);
        if (bytesRead === 0) throw damaged(this.path, `is cut short, at byte ${position}`);
        at += bytesRead;
        position += bytesRead;
      }
    }
  }

  async write(bytes: Bytes, position: number): Promise<void> {
    for (const slice of slicesOf(bytes)) {
      for (let at = 0; at < slice.length;) {
        const written = await this.handle.write(slice, at, slice.length - at, position).catch(this.#failToWrite);
        at += written.bytesWritten;
        position += written.bytesWritten;
      }
    }
  }

  /** After a failure Linux counts the pages as written, so a second try would succeed and prove nothing. Write them again. */
  sync(): Promise<void> {
    return this.handle.datasync().catch(this.#failToWrite);
  }

  truncate(byteLength: number): Promise<void> {
    return this.handle.truncate(byteLength).catch(this.#failToWrite);
  }

  /** What counts has been synced, so a failure here loses nothing. */
  close(): Promise<void> {
    return this.handle.close().catch(ignore);
  }
}
