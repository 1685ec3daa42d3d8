import { dirname } from 'node:path';
import { FarlaneError, ignore, quote } from '../../core/index.js';
import { totalOf } from '../manifest/layout.js';
import type { Manifest } from '../manifest/manifest.js';
import {
  describeFile,
  FolderRecord,
  keyOfCutting,
  type Cutting,
  type PulledFile,
  type RecordEntry,
} from './folder-record.js';
import { digestsOf } from './pulled-files.js';
import type { Scan } from './scan.js';
import type { Tree } from './walk.js';

/** How the files that are being published stand to the version that was pulled. */
export type Relation = 'same' | 'more' | 'part' | 'new';

const contentOf = ({ byteLength, shardBytes, digest }: PulledFile): string => `${byteLength}:${shardBytes}:${digest}`;

const haveSameNames = (one: Cutting['tensors'] = [], other: Cutting['tensors'] = []): boolean =>
  one.length === other.length && one.every(({ name }, index) => name === other[index]!.name);

function foldersAbove(folder: string): string[] {
  const parent = dirname(folder);
  return parent === folder ? [] : [parent, ...foldersAbove(parent)];
}

/** The folder's own record, or else one inside or above it that has the name. */
async function recordFor(
  { realRoot, pulledFolders }: Tree,
  name: string,
  own: FolderRecord,
): Promise<[string, FolderRecord]> {
  if (own.entryOf(name)) return [realRoot, own];
  for (const folder of [...pulledFolders, ...foldersAbove(realRoot)]) {
    const other = await FolderRecord.read(folder).catch(ignore);
    if (other?.entryOf(name)) return [folder, other];
  }
  return [realRoot, own];
}

/** Files that are being published from a folder into which their name was once pulled. */
export class PulledOriginal {
  private constructor(
    /** The folder that has the record. */
    readonly realRoot: string,
    private readonly tree: Tree,
    private readonly entry: RecordEntry,
  ) {}

  /** It refuses a folder that a killed pull has left with files of two versions, unless `allowsMixed`. */
  static async find(
    tree: Tree,
    name: string,
    own: FolderRecord,
    allowsMixed: boolean,
  ): Promise<PulledOriginal | undefined> {
    const [realRoot, record] = await recordFor(tree, name, own);
    const unfinished = record.entries.find((entry) => entry.unfinished)?.manifest.checkpoint.name;
    if (unfinished !== undefined && !allowsMixed) {
      const message = `a pull of ${quote(unfinished)} into ${quote(tree.root)} is unfinished, so it may hold files of two versions`;
      throw new FarlaneError('FILE_CHANGED', message, { hint: 'Pull again to finish it.' });
    }
    const entry = record.entryOf(name);
    // A payload of Mooncake's has no date to keep.
    return entry?.manifest.checkpoint.publishedAtMs ? new PulledOriginal(realRoot, tree, entry) : undefined;
  }

  get manifest(): Manifest {
    return this.entry.manifest;
  }

  /**
   * Weights are most of a checkpoint's bytes, so the files are new once half of the pulled bytes have been replaced. With
   * less, an edited README cannot be told from a few tuned layers, and it refuses. `records` are the files' hashes now.
   */
  async compare(records: Buffer, scan: Scan): Promise<Relation> {
    const { tree, entry, manifest } = this;
    const kept = await this.#findKept(records, scan);
    const keptContents = new Set(kept.values());
    const keptBytes = totalOf(tree.files.filter(({ path }) => kept.has(path)));
    const lostBytes = totalOf(entry.files.filter((file) => !keptContents.has(contentOf(file))));
    const replacedBytes = Math.min(lostBytes, scan.layout.byteLength - keptBytes);
    if (replacedBytes >= keptBytes) return 'new';
    if (replacedBytes > 0) throw this.#inDoubt('has changes, but most of its bytes are still those of');

    const wanted = manifest.layout.files.map((_, file) => describeFile(manifest.layout, manifest.records, file));
    const wantedContents = new Set(wanted.map(contentOf));
    if ([...keptContents].some((content) => !wantedContents.has(content)))
      throw this.#inDoubt('has files of an earlier version beside those of');
    if (!wanted.every((file) => kept.get(file.path) === contentOf(file))) return 'part';
    return tree.files.length > wanted.length ? 'more' : 'same';
  }

  /** The files that have the content of a pulled one, by path. They may have been renamed. */
  async #findKept(records: Buffer, scan: Scan): Promise<Map<string, string>> {
    const { tree, entry } = this;
    const pulledContents = new Set(entry.files.map(contentOf));
    const kept = new Map<string, string>();
    const cuttingsBySize = new Map<number, Map<string, Cutting>>();
    for (const { byteLength, shardBytes, tensors } of entry.files) {
      const cuttings = cuttingsBySize.get(byteLength) ?? new Map<string, Cutting>();
      cuttingsBySize.set(byteLength, cuttings.set(keyOfCutting({ shardBytes, tensors }), { shardBytes, tensors }));
    }
    const hashed: PulledFile[] = [];
    const unhashed = tree.files.flatMap((file, index) => {
      const own = describeFile(scan.layout, records, index);
      const cuttings = new Map(cuttingsBySize.get(file.byteLength));
      if (cuttings.delete(keyOfCutting(own))) hashed.push(own);
      // A file that names other tensors is no copy, and a model may have hundreds of files of one size.
      const likely = [...cuttings.values()].filter(({ tensors }) => !tensors || haveSameNames(tensors, own.tensors));
      return likely.map((cutting) => ({ ...file, ...cutting }));
    });
    const digests = await digestsOf(unhashed, scan);
    for (const file of [...hashed, ...unhashed.map((each, index) => ({ ...each, digest: digests[index]! }))]) {
      if (pulledContents.has(contentOf(file))) kept.set(file.path, contentOf(file));
    }
    return kept;
  }

  #inDoubt(what: string): FarlaneError {
    const { name, version } = this.manifest.checkpoint;
    const pulled = `version ${version} of ${quote(name)}, which was pulled there`;
    const message = `${quote(this.tree.root)} ${what} ${pulled}, so publishing it could take followers back`;
    return new FarlaneError('FILE_CHANGED', message, {
      hint: 'To make it the latest version, pass asNew or --as-new. To serve what was pulled, pull again first.',
    });
  }
}
