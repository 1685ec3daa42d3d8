// One safetensors file on this host, for the command: what a rank has saved, or what a worker is to load.
import { randomUUID } from 'node:crypto';
import { constants } from 'node:fs';
import { access, mkdir, open, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { failAs, FarlaneError, quote, unlessAbsent } from '../../core/index.js';
import type { Engine, Region } from '../../transfer/index.js';
import { arrange } from '../copies/buffers.js';
import { readFully } from '../copies/file-copy.js';
import { bitsOf } from '../manifest/boxes.js';
import type { TensorEntry } from '../manifest/shards.js';
import type { Part, Tensor } from '../types.js';
import { encodeHeader, readTensors } from './safetensors.js';

/** The most that is read or written between two looks at the signal. */
const STEP_BYTES = 32 * 2 ** 20;

export interface FileWork {
  readonly signal: AbortSignal;
  readonly onProgress?: (doneBytes: number, totalBytes: number) => void;
}

export interface LoadedTensors {
  readonly tensors: ReadonlyMap<string, Tensor>;
  /** It holds them all, and the caller closes it. */
  readonly region: Region | undefined;
}

/** The bytes of the parts, in steps. A step counts as done when the next is asked for. */
function* stepsOf(
  parts: readonly Part[],
  { signal, onProgress }: FileWork,
): Generator<{ index: number; at: number; bytes: Buffer }> {
  const totalBytes = parts.reduce((total, { byteLength }) => total + byteLength, 0);
  let doneBytes = 0;
  for (const [index, { region, offset, byteLength }] of parts.entries()) {
    for (let at = 0; at < byteLength; at += STEP_BYTES) {
      signal.throwIfAborted();
      const bytes = region.view(offset + at, Math.min(STEP_BYTES, byteLength - at));
      yield { index, at, bytes };
      onProgress?.((doneBytes += bytes.length), totalBytes);
    }
  }
}

async function fill(handle: FileHandle, path: string, bytes: Buffer, position: number): Promise<Buffer> {
  const filled = await readFully(handle, bytes, position).catch(failAs(`cannot read ${quote(path)}`));
  if (filled < bytes.length) throw new FarlaneError('FILE_CHANGED', `${quote(path)} has shrunk while it was read`);
  return bytes;
}

export class TensorFile implements AsyncDisposable {
  private constructor(
    private readonly path: string,
    private readonly handle: FileHandle,
    readonly entries: ReadonlyMap<string, TensorEntry>,
  ) {}

  static async open(path: string): Promise<TensorFile> {
    const fail = failAs(`cannot read ${quote(path)}`);
    // Opening a pipe would wait for its writer.
    const handle = await open(path, constants.O_RDONLY | constants.O_NONBLOCK).catch(fail);
    try {
      const status = await handle.stat().catch(fail);
      if (!status.isFile()) {
        const kind = status.isDirectory() ? 'a folder' : 'a pipe or a device';
        throw new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is ${kind}, and not one safetensors file`);
      }
      const entries = await readTensors({ path, byteLength: status.size }, (offset, length) =>
        fill(handle, path, Buffer.alloc(length), offset),
      );
      return new TensorFile(path, handle, new Map(entries.map((entry) => [entry.name, entry])));
    } catch (error) {
      await handle.close();
      throw error;
    }
  }

  /** Checks that `writeTensorFile` can write there and would replace nothing but tensors, and opens what is there. */
  static async openToReplace(path: string): Promise<TensorFile | undefined> {
    const fail = failAs(`cannot write ${quote(path)}`);
    if (path.endsWith('/'))
      throw new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is a folder, and not one safetensors file`);
    await mkdir(dirname(path), { recursive: true }).catch(fail);
    await access(dirname(path), constants.W_OK).catch(fail);
    const status = await stat(path).catch(unlessAbsent).catch(fail);
    return !status || (status.isFile() && status.size === 0) ? undefined : TensorFile.open(path);
  }

  /** Copies some of its `entries` into new memory. */
  async load(engine: Engine, names: readonly string[], work: FileWork): Promise<LoadedTensors> {
    const entries = names.map((name) => this.entries.get(name)!);
    const { parts, allocated } = await arrange(engine, entries, Array<undefined>(names.length));
    try {
      for (const { index, at, bytes } of stepsOf(parts, work))
        await fill(this.handle, this.path, bytes, entries[index]!.offset + at);
    } catch (error) {
      await allocated?.close();
      throw error;
    }
    const tensors = entries.map(
      ({ dtype, shape }, index) => [names[index]!, { ...parts[index]!, dtype, shape }] as const,
    );
    return { tensors: new Map(tensors), region: allocated };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.handle.close();
  }
}

/** The file appears whole or not at all. One that it replaces passes on its permissions. */
export async function writeTensorFile(
  path: string,
  tensors: ReadonlyMap<string, Tensor>,
  work: FileWork,
): Promise<void> {
  const fail = failAs(`cannot write ${quote(path)}`);
  // The format allows no gaps, so only with the widest types first is every tensor aligned.
  const ordered = [...tensors]
    .map(([name, tensor]) => ({ ...tensor, name }))
    .sort((one, other) => (bitsOf(other.dtype) ?? 0) - (bitsOf(one.dtype) ?? 0));
  const replaced = await stat(path).catch(unlessAbsent).catch(fail);
  const partial = join(dirname(path), `.farlane-${randomUUID()}`);
  const handle = await open(partial, 'wx').catch(fail);
  try {
    if (replaced) await handle.chmod(replaced.mode & 0o777).catch(fail);
    await handle.appendFile(encodeHeader(ordered)).catch(fail);
    for (const { bytes } of stepsOf(ordered, work)) await handle.appendFile(bytes).catch(fail);
    await handle.sync().catch(fail);
    await rename(partial, path).catch(fail);
  } finally {
    await rm(partial, { force: true });
    await handle.close();
  }
}
