// A graph on disk: flat arrays, a log of the changes since, and a head that names the two. docs/wire-format.md has the format.
import { constants } from 'node:fs';
import { mkdir, open, readdir, realpath, rename, stat, unlink, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import {
  addon,
  addonFailure,
  failAs,
  FarlaneError,
  hasCode,
  ignore,
  inContext,
  messageOf,
  quote,
  syncFolder,
  type Deadline,
} from '../../core/index.js';
import type { Change } from '../storage/change.js';
import { emptiedPartition, type Partition, type Version } from '../storage/partition.js';
import { readArraysFile, writeArraysFile } from './arrays-file.js';
import { damaged, DiskFile } from './disk-file.js';
import { readHead, writeHead, type Head } from './head.js';
import { EMPTY_RECORD_BYTES } from './log-records.js';
import { Log } from './log.js';

const [HEAD, FIRST_HEAD] = ['farlane-head', 'farlane-head-new'];
const arraysName = (number: number): string => `farlane-arrays-${number}`;
const logName = (number: number): string => `farlane-log-${number}`;
const isOurs = (name: string): boolean => /^farlane-(head|head-new|(arrays|log)-\d+)$/.test(name);
const HARMLESS_NAMES = ['lost+found', '.DS_Store'];

/** Until the head is synced, damage to the log's last record looks like a torn write. */
const HEAD_SYNC_DELAY_MS = 1000;

export type WrittenArrays = NonNullable<Head['arrays']>;

export interface OpenedFolder {
  folder: GraphFolder;
  /** It is flat. Undefined until the folder has been switched to some arrays, or emptied. */
  base: Partition | undefined;
  /** To be applied in order. */
  changes: Change[];
  held?: { arrays: WrittenArrays; flat: Partition };
}

function lock(root: string, descriptor: number): void {
  if (addon.tryLockFile(descriptor)) return;
  throw new FarlaneError('NAME_IN_USE', `the graph in ${quote(root)} is open already, in this process or another`, {
    hint: 'Close that one first, or let it serve the graph and use its endpoint.',
  });
}

/** Refuses a folder without a head, unless it is empty or an earlier `create` was cut off. */
async function checkIsNew(root: string, names: string[]): Promise<void> {
  for (const name of names.filter((name) => isOurs(name) && name !== FIRST_HEAD)) {
    const { size } = await stat(join(root, name)).catch(failAs(`cannot read ${quote(join(root, name))}`));
    if (name !== logName(0) || size > EMPTY_RECORD_BYTES) throw damaged(join(root, HEAD), 'is missing');
  }
  const other = names.find((name) => !isOurs(name) && !HARMLESS_NAMES.includes(name));
  if (other === undefined) return;
  throw new FarlaneError(
    'INVALID_ARGUMENT',
    `${quote(root)} holds no graph, but other files, such as ${quote(other)}`,
    {
      hint: 'Give the graph a folder that is new or empty.',
    },
  );
}

async function create(root: string): Promise<void> {
  // Any of them may be new, if not from this process then from one that was killed. One that we may not read is older.
  for (let folder = root; folder !== dirname(folder); folder = dirname(folder)) {
    await syncFolder(dirname(folder)).catch((error: unknown) => {
      if (!hasCode(error, 'ACCESS_DENIED')) throw error;
    });
  }
  const log = await Log.create(join(root, logName(0)), []);
  await log.close();
  const file = await DiskFile.create(join(root, FIRST_HEAD));
  try {
    await writeHead(file, { arrays: undefined, log: { number: 0, ...log.seal } });
    await file.sync();
  } finally {
    await file.close();
  }
  await syncFolder(root);
  await rename(file.path, join(root, HEAD)).catch(failAs(`cannot write ${quote(join(root, HEAD))}`));
}

/** Calls come one at a time, except that `writeArrays`, and `discard` of arrays that are not held, may go on beside any but `close`. */
export class GraphFolder {
  #arrays: Head['arrays'];
  #emptied: Head['emptied'];
  #held: Head['held'];
  #logNumber: number;
  #nextNumber: number;
  /** A write has failed, and the disk may still have some of it. Nothing is written until that is undone. */
  #isInDoubt = false;
  /** Files that go as soon as the head on the disk is known not to name them. */
  readonly #unneeded: string[] = [];
  #headSyncTimer: NodeJS.Timeout | undefined;
  /** The head's writes and syncs take turns: Linux tells only one sync of a failure, and may send half of a page that changes. */
  #headTurn: Promise<unknown> = Promise.resolve();

  private constructor(
    /** It has no link in it. */
    readonly root: string,
    private readonly locked: FileHandle,
    private readonly headFile: DiskFile,
    private log: Log,
    head: Head,
  ) {
    this.#arrays = head.arrays;
    this.#emptied = head.emptied;
    this.#logNumber = head.log.number;
    this.#held = head.held;
    this.#nextNumber = Math.max(head.log.number, head.held?.number ?? 0) + 1;
  }

  /** Creates or opens, and locks. */
  static async open(path: string, deadline: Deadline): Promise<OpenedFolder> {
    if (addonFailure) throw inContext('a graph on disk needs the addon, to lock its folder', addonFailure);
    const fail = failAs(`cannot keep a graph in ${quote(path)}`);
    await mkdir(path, { recursive: true }).catch(fail);
    const root = await realpath(path).catch(fail);
    const locked = await open(root, constants.O_RDONLY | constants.O_DIRECTORY).catch(fail);
    let headFile: DiskFile | undefined;
    let log: Log | undefined;
    try {
      lock(root, locked.fd);
      const names = await readdir(root).catch(fail);
      if (!names.includes(HEAD)) await checkIsNew(root, names).then(() => create(root));
      headFile = await DiskFile.open(join(root, HEAD), 'r+');
      // NFS tells other hosts of a lock on a file, but not of one on a folder.
      lock(root, headFile.descriptor);
      const head = await readHead(headFile);
      const read = (arrays: WrittenArrays): Promise<Partition> =>
        readArraysFile(join(root, arraysName(arrays.number)), arrays, deadline);
      const base = head.arrays ? await read(head.arrays) : head.emptied && emptiedPartition(head.emptied);
      const held = head.held && { arrays: head.held, flat: await read(head.held) };
      const recovered = await Log.open(join(root, logName(head.log.number)), head.log, deadline);
      log = recovered.log;
      const folder = new GraphFolder(root, locked, headFile, log, head);
      const needed = [HEAD, ...folder.#names, ...(held ? [arraysName(held.arrays.number)] : [])];
      folder.#unneeded.push(...names.filter((name) => isOurs(name) && !needed.includes(name)));
      // What a killed owner left may be in memory only.
      await syncFolder(root);
      await folder.#syncHead();
      return { folder, base, changes: recovered.changes, ...(held && { held }) };
    } catch (error) {
      await log?.close();
      await headFile?.close();
      await locked.close();
      throw error;
    }
  }

  /** All or nothing, and synced when it resolves. */
  async append(changes: readonly Change[]): Promise<void> {
    await this.#checkIsInPlace();
    if (this.#isInDoubt) await this.#undo();
    await this.log.append(changes).catch((error: unknown) => this.#undoAndThrow(error));
    // Without this, a log that loses its end later would pass for one with a torn write. Nobody waits for its sync: a head
    // that lags behind loses nothing.
    await this.#inHeadTurn(() => writeHead(this.headFile, this.#head)).catch(ignore);
    this.#headSyncTimer ??= setTimeout(() => {
      this.#headSyncTimer = undefined;
      this.#inHeadTurn(() => this.headFile.sync()).catch(ignore);
    }, HEAD_SYNC_DELAY_MS).unref();
  }

  /** The arrays are synced, and do not count until `switchTo`. */
  async writeArrays(flat: Partition, deadline: Deadline): Promise<WrittenArrays> {
    const number = this.#nextNumber++;
    await this.#checkIsInPlace(this.headFile);
    try {
      return { number, ...(await writeArraysFile(join(this.root, arraysName(number)), flat, deadline)) };
    } catch (error) {
      await this.#remove([arraysName(number)]);
      throw error;
    }
  }

  /** One set at a time. They outlast a restart and a failed `switchTo`, until they are switched to or discarded. */
  async hold(arrays: WrittenArrays): Promise<void> {
    await syncFolder(this.root);
    this.#held = arrays;
    await this.#syncHead();
  }

  /** From now on the graph is those arrays and these changes. If it rejects, it is as it was, and the arrays are discarded unless they are held. */
  async switchTo(arrays: WrittenArrays, changes: readonly Change[]): Promise<void> {
    const number = this.#nextNumber++;
    const isHeld = arrays === this.#held;
    const held = isHeld ? undefined : this.#held;
    const names = [logName(number), ...(isHeld ? [] : [arraysName(arrays.number)])];
    let log: Log | undefined;
    try {
      await this.#checkIsInPlace();
      if (this.#isInDoubt) await this.#undo();
      log = await Log.create(join(this.root, logName(number)), changes);
      await syncFolder(this.root);
    } catch (error) {
      await log?.close();
      await this.#remove(names);
      throw error;
    }
    try {
      await this.#commitHead({ arrays, held, log: { number, ...log.seal } });
    } catch (error) {
      await log.close();
      this.#unneeded.push(...names);
      await this.#undoAndThrow(error);
    }
    const older = { names: this.#names, log: this.log };
    [this.#arrays, this.#emptied, this.#held, this.#logNumber, this.log] = [arrays, undefined, held, number, log];
    await older.log.close();
    await this.#remove(older.names);
  }

  /** From now on the graph has no quads. It makes no file and lengthens none, so it works on a full disk, and makes room. */
  async empty({ loadCount, generation }: Version): Promise<void> {
    await this.#checkIsInPlace();
    if (this.#isInDoubt) await this.#undo();
    const [emptied, log] = [{ loadCount, generation }, this.log.anew()];
    await this.#commitHead({
      ...this.#head,
      arrays: undefined,
      emptied,
      log: { number: this.#logNumber, ...log.seal },
    }).catch((error: unknown) => this.#undoAndThrow(error));
    if (this.#arrays) this.#unneeded.push(arraysName(this.#arrays.number));
    [this.#arrays, this.#emptied, this.log, this.#isInDoubt] = [undefined, emptied, log, true];
    // It counts already, so if the old records cannot be taken off the disk now, the next write sees to that.
    await this.#undo().catch(ignore);
  }

  /** It can reject only for arrays that are held, and may then be called again. */
  async discard(arrays: WrittenArrays): Promise<void> {
    if (arrays === this.#held) {
      await this.#commitHead({ ...this.#head, held: undefined });
      this.#held = undefined;
    }
    await this.#remove([arraysName(arrays.number)]);
  }

  async close(): Promise<void> {
    try {
      await (this.#isInDoubt ? this.#undo() : this.#syncHead().catch(ignore));
    } finally {
      clearTimeout(this.#headSyncTimer);
      await this.log.close();
      await this.headFile.close();
      await this.locked.close();
    }
  }

  get #head(): Head {
    return {
      arrays: this.#arrays,
      emptied: this.#emptied,
      held: this.#held,
      log: { number: this.#logNumber, ...this.log.seal },
    };
  }

  /** Those that the head has. */
  get #names(): string[] {
    return [logName(this.#logNumber), ...(this.#arrays ? [arraysName(this.#arrays.number)] : [])];
  }

  /** What is written to a deleted file is lost, and a folder that has taken the place of ours must not get our files. */
  async #checkIsInPlace(file = this.log.file): Promise<void> {
    if (await file.isInPlace()) return;
    const message = `the graph's file ${quote(file.path)} was moved, replaced or deleted while the graph is open`;
    throw new FarlaneError('FILE_CHANGED', message, {
      hint: 'Queries still work. Move it back, or dump the graph before you close it.',
    });
  }

  #inHeadTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#headTurn.then(work);
    this.#headTurn = done.catch(ignore);
    return done;
  }

  #commitHead(head: Head): Promise<void> {
    clearTimeout(this.#headSyncTimer);
    this.#headSyncTimer = undefined;
    return this.#inHeadTurn(() => writeHead(this.headFile, head).then(() => this.headFile.sync()));
  }

  async #syncHead(): Promise<void> {
    await this.#commitHead(this.#head);
    await this.#remove(this.#unneeded.splice(0));
  }

  async #undo(): Promise<void> {
    await this.log.dropUnsynced();
    await this.#syncHead();
    this.#isInDoubt = false;
  }

  async #undoAndThrow(error: unknown): Promise<never> {
    this.#isInDoubt = true;
    await this.#undo().catch(() => {
      const message = `${messageOf(error)}, and the change could not be taken off the disk again`;
      throw new FarlaneError(error instanceof FarlaneError ? error.code : 'SYSTEM_ERROR', message, {
        hint: 'Queries do not see it, and the next change or the close tries again. Until one succeeds, a restart may bring it back, whole.',
        cause: error,
      });
    });
    throw error;
  }

  /** One that stays does no harm, and the next opening removes it. */
  async #remove(names: string[]): Promise<void> {
    if (names.length === 0 || !(await this.headFile.isInPlace().catch(ignore))) return;
    for (const name of names) await unlink(join(this.root, name)).catch(ignore);
  }
}
