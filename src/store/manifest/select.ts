import { createRequire } from 'node:module';
import type Picomatch from 'picomatch';
import { FarlaneError, quote } from '../../core/index.js';
import type { Layout } from './layout.js';

/** As in a shell's `case`, or in `allow_patterns` of huggingface_hub: a star also matches slashes. */
const PATTERN_OPTIONS = { bash: true, dot: true, nonegate: true, noext: true };

/** The indexes of the files that `only` names by a path, a folder or a pattern. Without it, those of all. */
export function selectFiles({ files, folders }: Layout, only: readonly string[] | undefined, name: string): number[] {
  const all = [...files.keys()];
  if (!only) return all;
  const byPath = new Map(files.map(({ path }, file) => [path, file]));
  const select = (given: string): number[] => {
    const wanted = given.replace(/^(\.\/)+/, '');
    if (byPath.has(wanted)) return [byPath.get(wanted)!];
    const folder = wanted.replace(/\/*$/, '/');
    const inFolder = all.filter((file) => files[file]!.path.startsWith(folder));
    if (inFolder.length > 0 || folders.some((empty) => `${empty}/`.startsWith(folder))) return inFolder;
    const picomatch = createRequire(import.meta.url)('picomatch') as typeof Picomatch;
    const matches = picomatch([wanted || given, `${folder}**`], PATTERN_OPTIONS);
    const matching = all.filter((file) => matches(files[file]!.path));
    if (matching.length > 0) return matching;
    const some = files.slice(0, 5).map(({ path }) => quote(path));
    throw new FarlaneError('INVALID_ARGUMENT', `${quote(name)} has no file or buffer named ${quote(given)}`, {
      hint: `It has ${files.length}: ${some.join(', ')}${files.length > some.length ? ' and more' : ''}.`,
    });
  };
  return [...new Set(only.flatMap(select))].sort((one, other) => one - other);
}
