// Watches what a program does to the files under one folder, by wrapping node:fs.
import fs, { type FileHandle } from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { relative } from 'node:path';

/** Paths are relative to the watched folder, which is itself ''. */
export type Step = { path: string } & (
  | { type: 'create' | 'mkdir' | 'unlink' | 'sync' }
  | { type: 'rename'; to: string }
  | { type: 'truncate'; byteLength: number }
  | { type: 'write'; position: number; bytes: Buffer }
);

/** It may call `perform`, or fail in its place. */
export type Around = (step: Step, perform: () => Promise<unknown>) => Promise<unknown>;

const real = { open: fs.open, mkdir: fs.mkdir, rename: fs.rename, unlink: fs.unlink };

/** The steps are taken one at a time, so that they have an order. It replaces the watch before it. */
export function watchSteps(root: string, around: Around): void {
  let last: Promise<unknown> = Promise.resolve();
  const take = <Result>(step: Step, perform: () => Promise<Result>): Promise<Result> => {
    const path = relative(root, step.path);
    if (path.startsWith('..')) return perform();
    const result = last.then(() => around({ ...step, path }, perform));
    last = result.catch(() => {});
    return result as Promise<Result>;
  };
  const watchHandle = (handle: FileHandle, path: string): FileHandle => {
    const unwatched = Object.getPrototypeOf(handle) as FileHandle;
    return Object.assign(handle, {
      sync: () => take({ type: 'sync', path }, () => unwatched.sync.call(handle)),
      datasync: () => take({ type: 'sync', path }, () => unwatched.datasync.call(handle)),
      truncate: (byteLength: number) =>
        take({ type: 'truncate', path, byteLength }, () => unwatched.truncate.call(handle, byteLength)),
      write: (from: Uint8Array, offset: number, length: number, position: number) => {
        const bytes = Buffer.from(from.subarray(offset, offset + length));
        const write = unwatched.write.bind(handle);
        return take({ type: 'write', path, position, bytes }, () => write(bytes, 0, length, position));
      },
    });
  };
  Object.assign(fs, {
    open: async (path: string, flags?: string | number) => {
      const open = () => real.open(path, flags);
      return watchHandle(await (String(flags).startsWith('w') ? take({ type: 'create', path }, open) : open()), path);
    },
    mkdir: (path: string, options: object) => take({ type: 'mkdir', path }, () => real.mkdir(path, options)),
    rename: (path: string, to: string) =>
      take({ type: 'rename', path, to: relative(root, to) }, () => real.rename(path, to)),
    unlink: (path: string) => take({ type: 'unlink', path }, () => real.unlink(path)),
  });
  syncBuiltinESMExports();
}
