import { createHash } from 'node:crypto';
import { constants } from 'node:fs';
import { lstat, mkdir, open, readdir, realpath, rename, rm, rmdir, statfs, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { addon, failAs, FarlaneError, ignore, quote, ROOM_HINT, syncFolder, unlessAbsent } from '../../core/index.js';
import { RECORD_FILE, WORK_FOLDER } from '../limits.js';
import { isNewer, type Manifest } from '../manifest/manifest.js';
import { FolderRecord, type RecordEntry } from './folder-record.js';

const SCRATCH_FILES = ['probe', 'unfinished-record', 'finished-record'] as const;

const shortDigest = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 24);
const remove = (path: string): Promise<void> => rm(path, { force: true, recursive: true });

/** The partial files of one checkpoint inside a folder, its record, and the lock that keeps a second pull out. */
export class WorkFolder {
  readonly #path: string;
  readonly #prefix: string;
  readonly #lock: FileHandle;

  private constructor(
    /** It has no link in it. */
    readonly root: string,
    /** As it was when the lock was taken. */
    readonly record: FolderRecord,
    checkpointName: string,
    lock: FileHandle,
  ) {
    this.#path = join(root, WORK_FOLDER);
    this.#prefix = `${shortDigest(checkpointName)}-`;
    this.#lock = lock;
  }

  static async open(root: string, checkpointName: string): Promise<WorkFolder> {
    const fail = failAs(`cannot use the folder ${quote(root)}`);
    await mkdir(root, { recursive: true }).catch(fail);
    const realRoot = await realpath(root).catch(fail);
    const lock = await open(realRoot, constants.O_RDONLY | constants.O_DIRECTORY).catch(fail);
    try {
      if (!addon.tryLockFile(lock.fd)) {
        throw new FarlaneError('NAME_IN_USE', `another pull is writing to ${quote(root)}`, {
          hint: 'Wait for it, or choose another folder.',
        });
      }
      const folder = new WorkFolder(realRoot, await FolderRecord.read(realRoot), checkpointName, lock);
      const status = await lstat(folder.#path).catch(unlessAbsent).catch(fail);
      if (status && !status.isDirectory())
        throw new FarlaneError('INVALID_ARGUMENT', `${quote(folder.#path)} is not a folder`);
      // A partial file gets the permissions of the one that it replaces only at the end.
      await (status ? folder.#removeScratchFiles() : mkdir(folder.#path, 0o700)).catch(fail);
      if (folder.record.damage) {
        process.emitWarning(`Farlane: ${folder.record.damage.message}`, {
          code: 'FARLANE_RECORD_DAMAGED',
          detail: 'The folder counts as one that has no record, and gets a new one.',
        });
      }
      return folder;
    } catch (error) {
      await lock.close();
      throw error;
    }
  }

  /** The same for every version, so that any pull can use what another has left. */
  partialOf(path: string): string {
    return join(this.#path, this.#prefix + shortDigest(path));
  }

  scratchFile(name: (typeof SCRATCH_FILES)[number]): string {
    return join(this.#path, name);
  }

  /** Those that earlier pulls of this checkpoint have left. */
  async partials(): Promise<Set<string>> {
    return new Set((await this.#list()).filter((path) => this.#isOurs(path)));
  }

  async removePartials(kept: ReadonlySet<string>): Promise<void> {
    for (const path of await this.partials()) if (!kept.has(path)) await remove(path);
  }

  /** Frees room by removing leftovers that are not `needed`, those of this checkpoint first. If that would not do, it removes none. */
  async makeRoom(neededBytes: number, needed: ReadonlySet<string>): Promise<void> {
    const { blocks, bfree, bsize } = await statfs(this.root);
    let lackingBytes = neededBytes - bfree * bsize;
    // Some file systems tell no size.
    if (blocks === 0 || lackingBytes <= 0) return;
    const spare = (await this.#list()).filter((path) => !needed.has(path));
    const doomed: string[] = [];
    for (const path of spare.sort((one, other) => Number(this.#isOurs(other)) - Number(this.#isOurs(one)))) {
      doomed.push(path);
      if ((lackingBytes -= (await lstat(path)).blocks * 512) <= 0) break;
    }
    if (lackingBytes > 0) {
      const message = `the disk of ${quote(this.root)} is too full: the pull needs ${neededBytes} more bytes, and ${bfree * bsize} are free`;
      throw new FarlaneError('LIMIT_EXCEEDED', message, { hint: ROOM_HINT });
    }
    for (const path of doomed) await remove(path);
  }

  /** Writes the record with this entry aside. The function that it returns puts that in place, and needs no more room. */
  async prepareRecord(entry: RecordEntry): Promise<() => Promise<void>> {
    const draft = this.scratchFile(entry.unfinished ? 'unfinished-record' : 'finished-record');
    const putInPlace = await this.#prepare(draft, this.record.encodeWith(entry));
    // An unfinished record counts on the partial files being there after a power cut.
    if (entry.unfinished) await syncFolder(this.#path);
    return putInPlace;
  }

  async recordPublished(manifest: Manifest): Promise<void> {
    const earlier = this.record.publishedAs(manifest.checkpoint.name);
    if (earlier && isNewer(earlier.checkpoint, manifest.checkpoint)) return;
    const text = this.record.encodeWithPublished(manifest);
    const putInPlace = await this.#prepare(this.scratchFile('finished-record'), text);
    await putInPlace();
  }

  /** The folder stays if it holds something. */
  async close(): Promise<void> {
    await this.#removeScratchFiles().catch(ignore);
    await rmdir(this.#path).catch(ignore);
    await this.#lock.close();
  }

  async #prepare(draft: string, text: string): Promise<() => Promise<void>> {
    const path = join(this.root, RECORD_FILE);
    const fail = failAs(`cannot write ${quote(path)}`);
    const handle = await open(draft, 'w').catch(fail);
    await handle
      .writeFile(text)
      .then(() => handle.datasync())
      .catch(fail)
      .finally(() => handle.close());
    return async () => {
      await rename(draft, path).catch(fail);
      await syncFolder(this.root);
    };
  }

  #isOurs(path: string): boolean {
    return path.startsWith(join(this.#path, this.#prefix));
  }

  async #list(): Promise<string[]> {
    const names = await readdir(this.#path).catch(failAs(`cannot read ${quote(this.#path)}`));
    return names.map((name) => join(this.#path, name));
  }

  async #removeScratchFiles(): Promise<void> {
    for (const name of SCRATCH_FILES) await remove(this.scratchFile(name));
  }
}
