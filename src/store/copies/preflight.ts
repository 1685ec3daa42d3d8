import { lstat, readFile, rename, rmdir, unlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import {
  errnoName,
  failAs,
  FarlaneError,
  fileError,
  ignore,
  quote,
  unlessAbsent,
  type Deadline,
} from '../../core/index.js';
import { PROBE_FILE } from '../limits.js';
import { forEach } from './scan.js';
import type { WorkFolder } from './work-folder.js';

function onAnotherMount(path: string, root: string): FarlaneError {
  const message = `${quote(path)} is mounted apart from ${quote(root)}, so a pull cannot change them together`;
  return new FarlaneError('INVALID_ARGUMENT', message, { hint: 'Pull into a folder that has no mount inside it.' });
}

/** The fifth field of each line, with its octal escapes undone. */
async function readMountPoints(): Promise<Set<string>> {
  const lines = (await readFile('/proc/self/mountinfo', 'utf8').catch(() => '')).split('\n');
  const unescape = (_: string, octal: string): string => String.fromCharCode(parseInt(octal, 8));
  return new Set(lines.map((line) => (line.split(' ')[4] ?? '').replace(/\\([0-7]{3})/g, unescape)));
}

async function nearestFolder(path: string): Promise<string> {
  return (await lstat(path).catch(ignore))?.isDirectory() ? path : nearestFolder(dirname(path));
}

/** Only a real rename shows all that can stop one: mounts, subvolumes, quotas, permissions and security modules. */
async function tryRenamingInto(folder: string, work: WorkFolder): Promise<void> {
  const [probe, arrival] = [work.scratchFile('probe'), join(folder, PROBE_FILE)];
  try {
    await writeFile(probe, '', { flag: 'wx' });
    await rename(probe, arrival);
    await unlink(arrival);
  } catch (error) {
    throw errnoName(error) === 'EXDEV'
      ? onAnotherMount(folder, work.root)
      : fileError(`cannot write to ${quote(folder)}`, error);
  }
}

/**
 * Refuses a pull whose last step would fail halfway. `arriving` are the paths that files will be renamed to, and
 * `touched` the files that are there and will be replaced, removed or changed.
 */
export async function preflight(
  work: WorkFolder,
  { arriving, touched }: { arriving: readonly string[]; touched: readonly string[] },
  deadline: Deadline,
): Promise<void> {
  const mountPoints = await readMountPoints();
  const mounted = [...arriving, ...touched].find((path) => mountPoints.has(path));
  if (mounted) throw onAnotherMount(mounted, work.root);
  const folders = new Set<string>();
  await forEach(new Set(arriving.map((path) => dirname(path))), deadline, async (path) =>
    folders.add(await nearestFolder(path)),
  );
  for (const folder of folders) {
    deadline.throwIfExpired();
    await tryRenamingInto(folder, work);
  }
  // Linux checks whether an entry may be removed, sticky bits and immutable files included, before it finds that this
  // one is no folder.
  await forEach(touched, deadline, (path) =>
    rmdir(path)
      .catch(unlessAbsent)
      .catch(failAs(`cannot replace ${quote(path)}`)),
  );
}
