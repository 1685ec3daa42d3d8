// What a disk may hold after some steps. It promises no more than POSIX does: a file's bytes are safe once the file is
// synced, and a name once its folder is.
import { createHash } from 'node:crypto';
import { dirname } from 'node:path';
import { Random } from '../../model/random.js';
import type { Step } from './steps.js';
import type { Files } from './support.js';

const SECTOR_BYTES = 512;

/** A write that failed may have been done all the same. A file's sync that failed gives up its writes, as Linux does. */
export type Taken = Step & { hasFailed?: boolean };

type Inode = { bytes: Buffer };

interface Effect {
  /** What has to be synced: a file, or a folder's path. */
  owner: Inode | string | undefined;
  isSafe?: boolean;
  apply(survives: () => boolean): void;
}

const folderOf = (path: string): string => (dirname(path) === '.' ? '' : dirname(path));
const withFolders = (path: string): string[] => (path ? [...withFolders(folderOf(path)), path] : []);

function resize(inode: Inode, byteLength: number): void {
  inode.bytes = Buffer.concat([inode.bytes], byteLength);
}

function write(inode: Inode, position: number, bytes: Buffer, survives: () => boolean): void {
  const end = position + bytes.length;
  const before = inode.bytes.length;
  let byteLength = survives() ? Math.max(before, end) : before;
  resize(inode, Math.max(before, end));
  for (let from = position, to; from < end; from = to) {
    to = Math.min(end, (Math.floor(from / SECTOR_BYTES) + 1) * SECTOR_BYTES);
    if (!survives()) continue;
    bytes.copy(inode.bytes, from, from - position, to - position);
    byteLength = Math.max(byteLength, to);
  }
  inode.bytes = inode.bytes.subarray(0, byteLength);
}

/** `survives` is asked for each name, each length and each sector that was not synced. */
export function filesAfter(steps: readonly Taken[], survives: () => boolean): Files {
  const [inMemory, onDisk, folders] = [new Map<string, Inode>(), new Map<string, Inode>(), new Set<string>()];
  const effects: Effect[] = [];
  const whole = (owner: Effect['owner'], action: () => unknown) =>
    effects.push({ owner, apply: (survives) => void (survives() && action()) });
  for (const step of steps) {
    const { path } = step;
    if (step.type === 'create' && !inMemory.has(path)) inMemory.set(path, { bytes: Buffer.alloc(0) });
    const inode = inMemory.get(path)!;
    if (step.type === 'sync') {
      if (step.hasFailed && !inode) continue;
      for (const effect of effects.filter(({ owner }) => owner === (inode ?? path))) {
        Object.assign(effect, { owner: undefined, isSafe: !step.hasFailed });
      }
    } else if (step.type === 'write') {
      effects.push({ owner: inode, apply: (survives) => write(inode, step.position, step.bytes, survives) });
    } else if (step.type === 'truncate') {
      whole(inode, () => resize(inode, step.byteLength));
    } else if (step.type === 'mkdir') {
      for (const folder of withFolders(path)) whole(folderOf(folder), () => folders.add(folder));
    } else if (step.type === 'create') {
      whole(folderOf(path), () => onDisk.set(path, inode));
      whole(inode, () => resize(inode, 0));
    } else {
      inMemory.delete(path);
      if (step.type === 'rename') inMemory.set(step.to, inode);
      whole(folderOf(path), () => {
        onDisk.delete(path);
        if (step.type === 'rename') onDisk.set(step.to, inode);
      });
    }
  }
  for (const effect of effects) effect.apply(effect.isSafe ? () => true : survives);
  const reachable = [...onDisk].filter(([path]) => withFolders(folderOf(path)).every((folder) => folders.has(folder)));
  return Object.fromEntries(reachable.map(([path, { bytes }]) => [path, bytes]));
}

/** After a kill, after a loss of all that was not synced, and after some losses of a part. No two are the same. */
export function crashesAfter(steps: readonly Taken[], partialCount: number): { cause: string; files: Files }[] {
  const random = new Random(steps.length);
  const crashes = new Map<string, { cause: string; files: Files }>();
  for (const share of [1, 0, ...Array.from({ length: partialCount }, (_, at) => (at % 2 ? 0.5 : 0.9))]) {
    const files = filesAfter(steps, () => random.chance(share));
    const hash = createHash('sha1');
    for (const path of Object.keys(files).sort()) hash.update(path).update(files[path]!);
    const cause = `${share * 100}% of what was unsynced is left after ${steps.length} steps, the last: ${steps.at(-1)?.type} ${steps.at(-1)?.path}`;
    crashes.set(hash.digest('hex'), { cause, files });
  }
  return [...crashes.values()];
}
