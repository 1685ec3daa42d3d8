import { readdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignore, type Deadline } from '../../core/index.js';
import type { Layout } from '../manifest/layout.js';
import type { Manifest } from '../manifest/manifest.js';
import type { TensorEntry } from '../manifest/shards.js';
import { bytesOfFile } from '../tensors/contents.js';
import { isSafetensors, readTensors } from '../tensors/safetensors.js';
import type { Elsewhere } from './file-copy.js';
import { describeFile, keyOfCutting, type FolderRecord, type RecordedFile } from './folder-record.js';
import { forEach } from './scan.js';

export const keyOfTensor = ({ name, byteLength }: TensorEntry): string => `${byteLength}:${name}`;

function addTo<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  if (lists.has(key)) lists.get(key)!.push(item);
  else lists.set(key, [item]);
}

/** The files of a folder that may have tensors of this version: its own, those of earlier pulls, and their neighbours. */
async function listTensorFiles(root: string, layout: Layout, recorded: readonly RecordedFile[]): Promise<Set<string>> {
  if (layout.tensors.length === 0) return new Set();
  const paths = new Set([...layout.files, ...recorded].filter(({ tensors }) => tensors).map(({ path }) => path));
  for (const folder of new Set(['.', ...[...paths].map((path) => dirname(path))])) {
    for (const name of await readdir(join(root, folder)).catch(() => []))
      if (isSafetensors(name)) paths.add(join(folder, name));
  }
  return paths;
}

/**
 * Where else a folder may have the bytes of a version: a tensor under another header or in another file, or a file
 * under another name. These are guesses, which the hashes confirm.
 */
export class Relocation {
  /** Where each tensor lies now. */
  readonly #tensors = new Map<string, { path: string; offset: number }[]>();
  readonly #recordedBySize = new Map<number, RecordedFile[]>();
  readonly #recordedByDigest = new Map<string, RecordedFile[]>();
  readonly #renamed = new Map<number, Elsewhere[]>();

  private constructor(
    private readonly root: string,
    private readonly manifest: Manifest,
  ) {}

  static async find(root: string, record: FolderRecord, manifest: Manifest, deadline: Deadline): Promise<Relocation> {
    const relocation = new Relocation(root, manifest);
    const recorded = record.entries.flatMap(({ files }) => files);
    for (const file of recorded) {
      addTo(relocation.#recordedBySize, file.byteLength, file);
      addTo(relocation.#recordedByDigest, file.digest, file);
    }
    await forEach(await listTensorFiles(root, manifest.layout, recorded), deadline, (path) =>
      relocation.#readHeader(path).catch(ignore),
    );
    return relocation;
  }

  /** Whether the file that is there under the shard's path says that it has something else in that place. */
  hasMoved(shard: number): boolean {
    const { layout } = this.manifest;
    const [tensor, { path }] = [layout.tensors[layout.tensorOf(shard) ?? -1], layout.files[layout.fileOf(shard)]!];
    const ownCopy = tensor && this.#tensors.get(keyOfTensor(tensor))?.find((copy) => copy.path === path);
    return ownCopy !== undefined && ownCopy.offset !== tensor!.offset;
  }

  /** The likeliest come first. */
  placesOf(shard: number): Elsewhere[] {
    const { layout } = this.manifest;
    const [file, tensor] = [layout.fileOf(shard), layout.tensors[layout.tensorOf(shard) ?? -1]];
    if (!tensor) return this.#renamedFrom(file);
    const { path } = layout.files[file]!;
    return (this.#tensors.get(keyOfTensor(tensor)) ?? [])
      .filter((copy) => copy.path !== path || copy.offset !== tensor.offset)
      .sort((one, other) => Number(other.path === path) - Number(one.path === path))
      .map((copy) => ({ path: join(this.root, copy.path), shift: copy.offset - tensor.offset }));
  }

  async #readHeader(path: string): Promise<void> {
    const full = join(this.root, path);
    const status = await stat(full);
    if (!status.isFile()) return;
    for (const tensor of await readTensors({ path, byteLength: status.size }, bytesOfFile(full)))
      addTo(this.#tensors, keyOfTensor(tensor), { path, offset: tensor.offset });
  }

  #renamedFrom(file: number): Elsewhere[] {
    if (!this.#renamed.has(file)) {
      const wanted = describeFile(this.manifest.layout, this.manifest.records, file);
      const [first] = this.#recordedBySize.get(wanted.byteLength) ?? [];
      // Under another cutting the digests say nothing.
      const unsure = first && keyOfCutting(first) !== keyOfCutting(wanted) ? [first] : [];
      const others = (this.#recordedByDigest.get(wanted.digest)?.slice(0, 2) ?? unsure).filter(
        ({ path }) => path !== wanted.path,
      );
      this.#renamed.set(
        file,
        others.map(({ path }) => ({ path: join(this.root, path), shift: 0 })),
      );
    }
    return this.#renamed.get(file)!;
  }
}
