// Finds the tensors in what is published, so that the manifest can list them and its shards can follow them.
import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { hasCode, type Deadline } from '../../core/index.js';
import { readFully } from '../copies/file-copy.js';
import { forEach } from '../copies/scan.js';
import { MAX_PROBLEM_LENGTH } from '../manifest/entries.js';
import type { FileEntry } from '../manifest/shards.js';
import type { Part } from '../types.js';
import { isIndex, isSafetensors, readIndex, readTensors, type ReadBytes } from './safetensors.js';

/** No header that names a tensor is shorter. */
const LEAST_FILE_BYTES = 56;

export const bytesOfFile =
  (path: string): ReadBytes =>
  async (offset, length) => {
    // Opening does not block even if a pipe has taken the file's place.
    await using file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    const bytes = Buffer.allocUnsafe(length);
    return bytes.subarray(0, await readFully(file, bytes, offset));
  };

export const bytesOfPart =
  (part: Part): ReadBytes =>
  (offset, length) =>
    Promise.resolve(part.region.view(part.offset + offset, length));

/** A file of any name may hold tensors. Why one cannot be read is told by the hashing that follows. */
async function describe(file: FileEntry, read: ReadBytes): Promise<void> {
  const isMeant = isSafetensors(file.path) || isIndex(file.path);
  if (!isMeant && file.byteLength < LEAST_FILE_BYTES) return;
  try {
    if (isIndex(file.path)) file.weightMap = await readIndex(file, read);
    else file.tensors = await readTensors(file, read);
  } catch (error) {
    if (!isMeant) return;
    if (!hasCode(error, 'INVALID_ARGUMENT')) throw error;
    file.problem = error.message.slice(0, MAX_PROBLEM_LENGTH);
  }
}

/** Notes in each entry what the file holds. A part keeps all of an index, since it does not see the other parts' files. */
export async function describeContents(
  files: readonly FileEntry[],
  readerOf: (file: number) => ReadBytes,
  isPart: boolean,
  deadline: Deadline,
): Promise<void> {
  await forEach(files.entries(), deadline, ([index, file]) => describe(file, readerOf(index)));
  if (isPart) return;
  const counts = new Map<string, number>();
  for (const { name } of files.flatMap(({ tensors = [] }) => tensors)) counts.set(name, (counts.get(name) ?? 0) + 1);
  const unsound = new Set(files.filter(({ problem }) => problem).map(({ path }) => path));
  for (const file of files)
    file.weightMap &&= file.weightMap.filter(([name, path]) => counts.get(name)! > 1 || unsound.has(path));
}
