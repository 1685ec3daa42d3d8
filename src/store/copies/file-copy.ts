import { constants } from 'node:fs';
import type { FileHandle } from 'node:fs/promises';
import { errnoName, failAs, FarlaneError, fileError, inContext, quote, type Deadline } from '../../core/index.js';
import type { Range } from '../manifest/boxes.js';
import type { Layout } from '../manifest/layout.js';
import type { Copy } from './copy.js';
import { RealPaths } from './links.js';
import { OpenFiles } from './open-files.js';
import type { Place, Slots, Window } from './slots.js';
import { copyFileRange } from './strided.js';

/** Opening does not block even if a pipe has taken the file's place. */
const READING = constants.O_RDONLY | constants.O_NONBLOCK;
const WRITING = constants.O_WRONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK;

export async function readFully(file: FileHandle, bytes: Buffer, position: number): Promise<number> {
  for (let filled = 0; ;) {
    const { bytesRead } = await file.read(bytes, filled, bytes.length - filled, position + filled);
    filled += bytesRead;
    if (bytesRead === 0 || filled === bytes.length) return filled;
  }
}

async function writeFully(file: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let done = 0; done < bytes.length;) {
    done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
  }
}

/** Another file in which a shard may lie, and how far from its own offset. */
export interface Elsewhere {
  path: string;
  shift: number;
}

interface FileCopyOptions {
  /** Without it, the paths must be real ones. */
  followsLinks?: boolean;
  /** For a copy that is only read. */
  elsewhereOf?: (shard: number) => Elsewhere;
}

/** Places that follow one another both in a region and in a file, or one that lies in runs in its file. */
interface Run extends Place {
  length: number;
  elsewhere: string | undefined;
  range: Range;
}

/** Returns how much of it there was. */
async function readRun(file: FileHandle, run: Run): Promise<number> {
  const { region, offset, length, range } = run;
  if (!range.steps) return readFully(file, region.view(offset, length), range.offset);
  try {
    await copyFileRange(run, file.fd, range, 'pack');
    return length;
  } catch (error) {
    if (errnoName(error) !== 'ENODATA') throw error;
    return 0;
  }
}

/** Shards that lie in files. They pass through slots and are never mapped, so no card pins a file and no peer opens one. */
export class FileCopy implements Copy {
  /** The files that hold shards of ours. One that is deleted must not be made again, with holes in their place. */
  readonly begunFiles = new Set<number>();
  readonly #layout: Layout;
  readonly #pathOf: (file: number) => string;
  readonly #elsewhereOf: FileCopyOptions['elsewhereOf'];
  readonly #readers: OpenFiles;
  readonly #writers = new OpenFiles(WRITING);
  readonly #lastWrites = new Map<string, Promise<void>>();
  /** While files are being renamed, it resolves when that is over. */
  #moving: Promise<unknown> | undefined;

  constructor(layout: Layout, pathOf: (file: number) => string, { followsLinks, elsewhereOf }: FileCopyOptions = {}) {
    this.#elsewhereOf = elsewhereOf;
    this.#readers = new OpenFiles(READING, followsLinks ? undefined : new RealPaths().open);
    this.#layout = layout;
    this.#pathOf = pathOf;
  }

  window(shards: readonly number[], slots: Slots, deadline: Deadline): Promise<Window> {
    return slots.window(this.#layout, shards, deadline);
  }

  async load(places: readonly Place[]): Promise<Map<number, unknown>> {
    const failures = new Map<number, unknown>();
    for (const run of this.#runsOf(places)) {
      let [filled, failure]: [number, unknown] = [0, undefined];
      try {
        filled = await this.#read(run);
      } catch (error) {
        const context = `cannot read ${this.#nameOf(run)}`;
        failure = error instanceof FarlaneError ? inContext(context, error) : fileError(context, error);
      }
      if (filled === run.length) continue;
      failure ??= new FarlaneError('FILE_CHANGED', `${this.#nameOf(run)} has become shorter`);
      for (const { shard, offset, length } of places) {
        if (offset + length > run.offset + filled && offset < run.offset + run.length) failures.set(shard, failure);
      }
    }
    return failures;
  }

  async save(places: readonly Place[]): Promise<void> {
    for (const run of this.#runsOf(places)) {
      const write = (handle: FileHandle): Promise<void> =>
        run.range.steps
          ? copyFileRange(run, handle.fd, run.range, 'unpack')
          : writeFully(handle, run.region.view(run.offset, run.length), run.range.offset);
      const file = this.#layout.fileOf(run.shard);
      const creation = this.begunFiles.has(file) ? 0 : constants.O_CREAT;
      this.begunFiles.add(file);
      const path = this.#pathOf(file);
      await this.#inTurn(path, () => this.#writers.use(path, write, creation)).catch(
        failAs(`cannot write ${this.#nameOf(run)}`),
      );
    }
  }

  /** `work` changes the paths of files, which may be read meanwhile. */
  async move(work: () => Promise<void>): Promise<void> {
    // A reader may still have the file that is about to be replaced under its path.
    await this.close();
    const moved = work();
    this.#moving = Promise.allSettled([moved]);
    await moved;
  }

  async close(): Promise<void> {
    await Promise.all([this.#readers.closeAll(), this.#writers.closeAll()]);
  }

  /** The kernel lets one thread write to a file at a time, and the others would spin on its lock. */
  async #inTurn(path: string, write: () => Promise<void>): Promise<void> {
    const written = this.#lastWrites.get(path)?.then(write, write) ?? write();
    this.#lastWrites.set(path, written);
    try {
      await written;
    } finally {
      if (this.#lastWrites.get(path) === written) this.#lastWrites.delete(path);
    }
  }

  async #read(run: Run): Promise<number> {
    const read = (): Promise<number> =>
      this.#readers.use(run.elsewhere ?? this.#pathOf(this.#layout.fileOf(run.shard)), (file) => readRun(file, run));
    try {
      return await read();
    } catch (error) {
      if (!this.#moving || errnoName(error) !== 'ENOENT') throw error;
      await this.#moving;
      return read();
    }
  }

  #runsOf(places: readonly Place[]): Run[] {
    const layout = this.#layout;
    const runs: Run[] = [];
    for (const place of places) {
      const { path: elsewhere, shift = 0 } = this.#elsewhereOf?.(place.shard) ?? {};
      const own = layout.rangeOf(place.shard);
      const [range, run] = [{ ...own, offset: own.offset + shift }, runs.at(-1)];
      const adjoins = run?.region === place.region && run.offset + run.length === place.offset;
      const isInFile =
        adjoins && run.elsewhere === elsewhere && layout.fileOf(run.shard) === layout.fileOf(place.shard);
      if (isInFile && !run.range.steps && !range.steps && run.range.offset + run.length === range.offset)
        run.length += place.length;
      else runs.push({ ...place, elsewhere, range });
    }
    return runs;
  }

  #nameOf({ shard }: Place): string {
    return quote(this.#layout.files[this.#layout.fileOf(shard)]!.path);
  }
}
