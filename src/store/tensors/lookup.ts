import { FarlaneError, quote } from '../../core/index.js';
import type { Layout } from '../manifest/layout.js';
import { selectFiles } from '../manifest/select.js';
import type { FileEntry } from '../manifest/shards.js';
import { isIndex, isSafetensors } from './safetensors.js';

const ONLY_HINT = 'Choose the files with `only`.';

interface Index {
  path: string;
  folder: string;
  paths: ReadonlyMap<string, string>;
  problem: string | undefined;
}

/** Finds the tensors of a version by name. Where several files have one, the index files decide. */
export class TensorLookup {
  readonly #layout: Layout;
  readonly #name: string;
  /** The files that are looked in, by path. */
  readonly #files: ReadonlyMap<string, FileEntry>;
  readonly #indexes: Index[] = [];
  /** The numbers of the tensors that have each name. */
  readonly #copies = new Map<string, number[]>();

  constructor(layout: Layout, only: readonly string[] | undefined, name: string) {
    this.#layout = layout;
    this.#name = name;
    const selected = selectFiles(layout, only, name).map((file) => layout.files[file]!);
    const files = selected.filter(({ path, tensors }) => isSafetensors(path) || (only && tensors));
    this.#files = new Map(files.map((file) => [file.path, file]));
    for (const { path, weightMap, problem } of layout.files) {
      const folder = path.slice(0, path.lastIndexOf('/') + 1);
      if (isIndex(path)) this.#indexes.push({ path, folder, paths: new Map(weightMap), problem });
    }
    layout.tensors.forEach((tensor, number) => {
      if (!this.#files.has(this.#pathOf(number))) return;
      if (this.#copies.has(tensor.name)) this.#copies.get(tensor.name)!.push(number);
      else this.#copies.set(tensor.name, [number]);
    });
  }

  /** It gives all copies of a tensor that no index decides on, and refuses a model that lacks some of its tensors. */
  list(): number[] {
    for (const { paths } of this.#indexes) for (const [name, path] of paths) this.#refuseIfUnsound(name, path);
    const problem = this.#copies.size === 0 && this.#firstProblem();
    if (problem) throw new FarlaneError('INVALID_ARGUMENT', `${quote(this.#name)} has no tensors: ${problem}`);
    return [...this.#copies].flatMap(([name, copies]) => this.#choose(name, copies) ?? copies);
  }

  find(name: string): number {
    const copies = this.#copies.get(name) ?? [];
    for (const path of this.#claimsOn(name, copies).keys()) this.#refuseIfUnsound(name, path);
    const chosen = this.#choose(name, copies);
    if (chosen !== undefined) return chosen;
    throw copies.length === 0 ? this.#missing(name) : this.#undecided(name, copies);
  }

  #pathOf(tensor: number): string {
    return this.#layout.files[this.#layout.tensors[tensor]!.file]!.path;
  }

  #firstProblem(): string | undefined {
    return [...this.#files.values()].find(({ problem }) => problem)?.problem;
  }

  /** An index says nothing of files outside its folder, which may be another model with the same names for its tensors. */
  #indexesOver(copies: number[]): Index[] {
    return this.#indexes.filter(({ folder }) => copies.every((copy) => this.#pathOf(copy).startsWith(folder)));
  }

  /** An index for each file that is named. */
  #claimsOn(name: string, copies: number[]): Map<string, string> {
    const naming = this.#indexesOver(copies).filter(({ paths }) => paths.has(name));
    return new Map(naming.map(({ path, paths }) => [paths.get(name)!, path]));
  }

  #choose(name: string, copies: number[]): number | undefined {
    if (copies.length < 2) return copies[0];
    const claims = this.#claimsOn(name, copies);
    return claims.size === 1 ? copies.find((copy) => claims.has(this.#pathOf(copy))) : undefined;
  }

  /** A copy in another file would be a stale one. */
  #refuseIfUnsound(name: string, path: string): void {
    const problem = this.#files.get(path)?.problem;
    if (!problem) return;
    const message = `the tensor ${quote(name)} of ${quote(this.#name)} cannot be had, since ${problem}`;
    throw new FarlaneError('INVALID_ARGUMENT', message, { hint: `Mend that file and publish again. ${ONLY_HINT}` });
  }

  #missing(name: string): FarlaneError {
    const problem = this.#firstProblem();
    const what = `no tensor is named ${quote(name)} in the ${this.#files.size} safetensors files of ${quote(this.#name)}`;
    const isUnlisted = [...this.#files.values()].some((file) => !file.tensors && !file.problem);
    const hint = isUnlisted ? 'Its manifest is in format 1, which lists no tensors. Publish it with asNew.' : undefined;
    return new FarlaneError('INVALID_ARGUMENT', problem ? `${what}, and ${problem}` : what, { hint });
  }

  #undecided(name: string, copies: number[]): FarlaneError {
    const claims = [...this.#claimsOn(name, copies)].map(
      ([path, index]) => `${quote(index)} puts it in ${quote(path)}`,
    );
    const problem = this.#indexesOver(copies).find((index) => index.problem)?.problem;
    const why = claims.slice(0, 2).join(', while ') || (problem ?? 'no index chooses between them');
    const files = copies.slice(0, 2).map((copy) => quote(this.#pathOf(copy)));
    const message = `the tensor ${quote(name)} is in both ${files.join(' and ')}, and ${why}`;
    return new FarlaneError('INVALID_ARGUMENT', message, { hint: ONLY_HINT });
  }
}
