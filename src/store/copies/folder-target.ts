import { constants, type Stats } from 'node:fs';
import { access, chmod, lstat, mkdir, open, rename, rm, stat, truncate } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { failAs, FarlaneError, ignore, quote, syncFolder, unlessAbsent } from '../../core/index.js';
import { endOf } from '../manifest/boxes.js';
import { keepGood } from '../manifest/digests.js';
import type { Manifest } from '../manifest/manifest.js';
import { foldersOf } from '../manifest/paths.js';
import type { Meter } from '../meter.js';
import { FileCopy, type Elsewhere } from './file-copy.js';
import { describeFile, keyOfCutting, type RecordedFile, type RecordEntry } from './folder-record.js';
import { preflight } from './preflight.js';
import { Obsolete } from './pulled-files.js';
import { Relocation } from './relocation.js';
import { forEach, scan, type Scan } from './scan.js';
import type { WorkFolder } from './work-folder.js';

/** Of the places where a folder may have a tensor, this many are tried. */
const MAX_GUESSES = 4;

const withExecutable = (mode: number, isExecutable: boolean): number =>
  isExecutable ? (mode & 0o777) | ((mode & 0o444) >> 2) : mode & 0o666;

function inTheWay(path: string, is: string, needed: string): FarlaneError {
  return new FarlaneError('INVALID_ARGUMENT', `${quote(path)} is ${is}, and the checkpoint needs ${needed} there`, {
    hint: 'Move it away, or pull into another folder.',
  });
}

/** A folder that one version is pulled into. No file under its own name changes until all have arrived. */
export class FolderTarget {
  readonly copy: FileCopy;
  readonly #root: string;
  readonly #work: WorkFolder;
  readonly #manifest: Manifest;
  readonly #files: readonly number[];
  readonly #folders: Set<string>;
  readonly #scan: Scan;
  #obsolete!: Obsolete;
  /** What lies under the files' own names, not following links. */
  readonly #existing = new Map<number, Stats>();
  /** The files that had the right bytes before this pull. */
  readonly #found = new Set<number>();
  /** The files that are being written, until they have their names. */
  readonly #partials = new Map<number, string>();

  constructor(work: WorkFolder, manifest: Manifest, files: readonly number[], scanning: Scan) {
    const { layout } = manifest;
    this.#root = work.root;
    this.#work = work;
    this.#manifest = manifest;
    this.#files = files;
    this.#scan = scanning;
    const paths = files.map((file) => layout.files[file]!.path);
    this.#folders = foldersOf(paths, files.length === layout.files.length ? layout.folders : []);
    this.copy = new FileCopy(layout, (file) => this.#partials.get(file) ?? this.#finalOf(file));
  }

  /**
   * Finds the shards that are here, in the files or from an interrupted pull, and puts them where they are needed. Before
   * it writes anything, `checkReplaced` gets the paths of the files whose bytes would be lost.
   */
  async reuse(meter: Meter, checkReplaced?: (paths: string[]) => Promise<void>): Promise<number[]> {
    const { layout } = this.#manifest;
    const sizes = await this.#survey();
    const relocation = await Relocation.find(this.#root, this.#work.record, this.#manifest, this.#scan.deadline);
    const inFinals = this.#shardsWithin(sizes).filter((shard) => !relocation.hasMoved(shard));
    meter.begin('checking', layout.bytesOf(inFinals));
    // What a link leads to is only used where it has the right hash.
    const finals = new FileCopy(layout, (file) => this.#finalOf(file), { followsLinks: true });
    const good = await this.#findGood(finals, inFinals, meter).finally(() => finals.close());
    for (const file of this.#files) {
      const hasSize = sizes.get(file) === layout.files[file]!.byteLength;
      if (hasSize && layout.shardsOf(file).every((shard) => good.has(shard))) this.#found.add(file);
      if (this.#found.has(file) && this.#mayStay(file)) continue;
      this.#partials.set(file, this.#work.partialOf(layout.files[file]!.path));
    }
    const replaced = this.#files.filter((file) => sizes.get(file) && !this.#found.has(file));
    if (replaced.length > 0) await checkReplaced?.(replaced.map((file) => layout.files[file]!.path));
    const isPartial = (shard: number): boolean => this.#partials.has(layout.fileOf(shard));
    const inPartials = this.#shardsWithin(await this.#surveyPartials());
    if (inPartials.length > 0) meter.begin('checking', layout.bytesOf(inPartials));
    const resumed = await this.#findGood(this.copy, inPartials, meter);
    for (const shard of resumed) this.copy.begunFiles.add(layout.fileOf(shard));
    const toCopy = inFinals.filter((shard) => good.has(shard) && isPartial(shard) && !resumed.has(shard));
    if (toCopy.length > 0) meter.begin('checking', layout.bytesOf(toCopy));
    const copied = await this.#findGood(finals, toCopy, meter, this.copy).finally(() => finals.close());
    const missing = [...this.#partials.keys()]
      .flatMap((file) => layout.shardsOf(file))
      .filter((shard) => !resumed.has(shard) && !copied.has(shard));
    const moved = await this.#copyFromElsewhere(relocation, missing, meter);
    return [...inFinals.filter((shard) => !isPartial(shard)), ...resumed, ...copied, ...moved];
  }

  /** In place of `reuse`, where no hashes tell what is here. */
  async reuseNothing(): Promise<void> {
    await this.#survey();
    const { files } = this.#manifest.layout;
    for (const file of this.#files) this.#partials.set(file, this.#work.partialOf(files[file]!.path));
    await this.#surveyPartials();
  }

  /**
   * Everything that needs room on the disk, or could be refused, comes before the first file is replaced. `manifest` is
   * for the record, where the hashes have become known only now.
   */
  async finish(meter: Meter, manifest = this.#manifest): Promise<void> {
    const { layout } = manifest;
    const { deadline } = this.#scan;
    meter.begin('finishing', layout.bytesOf([...this.#partials.keys()].flatMap((file) => layout.shardsOf(file))));
    await forEach(this.#partials, deadline, async ([file, path]) => {
      await this.#seal(file, path).catch(failAs(`cannot write ${quote(this.#finalOf(file))}`));
      meter.advance(layout.files[file]!.byteLength);
    });
    await this.#obsolete.spareChanged();
    await this.#inspect(this.#partials.keys());
    await this.#preflight();
    const earlier = this.#work.record.entryOf(manifest.checkpoint.name);
    const { unfinished, finished } = this.#entriesAfter(earlier, manifest);
    const recordBeginning = await this.#work.prepareRecord(unfinished);
    const recordEnd = await this.#work.prepareRecord(finished);
    const postponed = await this.#makeFolders(this.#folders);
    deadline.throwIfExpired();
    // From here on an abort would leave files of two versions. After a kill the record lets the next pull go on.
    await recordBeginning();
    await this.copy.move(async () => {
      await this.#obsolete.remove();
      await this.#makeFolders(postponed);
      await this.#giveNames();
    });
    await recordEnd();
    // While the folder stays at its version, what is left may be the beginning of a later one.
    if (earlier?.manifest.checkpoint.version === manifest.checkpoint.version && !earlier.unfinished) return;
    const chosen = new Set(this.#files);
    const others = layout.files.filter((_, file) => !chosen.has(file));
    await this.#work.removePartials(new Set(others.map(({ path }) => this.#work.partialOf(path)))).catch(ignore);
  }

  /** What the record says during the renames, when each file may be the old one or the new one, and after them. */
  #entriesAfter(earlier: RecordEntry | undefined, manifest: Manifest): Record<'unfinished' | 'finished', RecordEntry> {
    const { layout } = manifest;
    const { files: oldFiles = [], folders: oldFolders = [] } = earlier ?? {};
    const pulled = this.#describeFiles(manifest);
    const unchosen = new Set(layout.files.map(({ path }) => path));
    for (const { path } of pulled) unchosen.delete(path);
    const only = unchosen.size > 0 ? pulled.map(({ path }) => path) : undefined;
    const files = [...oldFiles.filter(({ path }) => unchosen.has(path)), ...pulled];
    const folders = [...new Set([...oldFolders, ...layout.folders])];
    return {
      unfinished: { manifest, files: [...oldFiles, ...pulled], folders, unfinished: { only } },
      finished: { manifest, files, folders: layout.folders },
    };
  }

  /** A file that was right already counts as brought only if the record says that an earlier pull brought it. */
  #describeFiles({ layout, records }: Manifest): RecordedFile[] {
    const recorded = this.#work.record.entries.flatMap(({ files }) => files);
    const brought = new Map(recorded.filter(({ wasBrought }) => wasBrought).map((file) => [file.path, file]));
    return this.#files.map((index) => {
      const file = describeFile(layout, records, index);
      const earlier = brought.get(file.path);
      const isSame =
        earlier?.byteLength === file.byteLength &&
        (keyOfCutting(earlier) !== keyOfCutting(file) || earlier.digest === file.digest);
      return { ...file, wasBrought: isSame || !this.#found.has(index) };
    });
  }

  /** Returns those that must wait until an obsolete file has made way. */
  async #makeFolders(folders: Iterable<string>): Promise<string[]> {
    const postponed = new Set<string>();
    for (const folder of folders) {
      const path = join(this.#root, folder);
      if (this.#obsolete.files.has(folder) || postponed.has(dirname(folder))) postponed.add(folder);
      else await mkdir(path, { recursive: true }).catch(failAs(`cannot make the folder ${quote(path)}`));
    }
    return [...postponed];
  }

  #preflight(): Promise<void> {
    const isTouched = (file: number): boolean => this.#partials.has(file) || this.#needsMode(file);
    const touched = [
      ...[...this.#existing.keys()].filter(isTouched).map((file) => this.#finalOf(file)),
      ...[...this.#obsolete.files.keys()].map((path) => join(this.#root, path)),
    ];
    const arriving = [...this.#partials.keys()].map((file) => this.#finalOf(file));
    return preflight(this.#work, { arriving, touched }, this.#scan.deadline);
  }

  #finalOf(file: number): string {
    return join(this.#root, this.#manifest.layout.files[file]!.path);
  }

  #needsMode(file: number): boolean {
    return this.#manifest.layout.files[file]!.isExecutable !== ((this.#existing.get(file)!.mode & 0o100) !== 0);
  }

  /** If its bytes are right. Only its owner can change its mode, and that would change a second name's too. */
  #mayStay(file: number): boolean {
    const status = this.#existing.get(file);
    if (!status?.isFile() || status.size !== this.#manifest.layout.files[file]!.byteLength) return false;
    return !this.#needsMode(file) || (status.nlink === 1 && status.uid === process.geteuid!());
  }

  /** Sees what lies under the names that the version needs. A link among the folders could lead out of ours. */
  async #inspect(files: Iterable<number>): Promise<void> {
    const statusOf = (path: string): Promise<Stats | undefined> =>
      lstat(path)
        .catch(unlessAbsent)
        .catch(failAs(`cannot read ${quote(path)}`));
    for (const folder of this.#folders) {
      const path = join(this.#root, folder);
      const status = await statusOf(path);
      if (status && !status.isDirectory() && !this.#obsolete.files.has(folder))
        throw inTheWay(path, status.isSymbolicLink() ? 'a link' : 'a file', 'a folder');
    }
    await forEach(files, this.#scan.deadline, async (file) => {
      const status = await statusOf(this.#finalOf(file));
      if (status && !status.isDirectory()) this.#existing.set(file, status);
      else if (status && !(await this.#obsolete.includesFolder(this.#manifest.layout.files[file]!.path)))
        throw inTheWay(this.#finalOf(file), 'a folder', 'a file');
    });
  }

  /** The sizes of the files that can be read. */
  async #survey(): Promise<Map<number, number>> {
    this.#obsolete = await Obsolete.find(this.#root, this.#work.record, this.#manifest, this.#scan);
    await this.#inspect(this.#files);
    const sizes = new Map<number, number>();
    await forEach(this.#existing, this.#scan.deadline, async ([file, status]) => {
      const content = status.isSymbolicLink() ? await stat(this.#finalOf(file)).catch(ignore) : status;
      if (content?.isFile()) sizes.set(file, content.size);
    });
    this.#obsolete.spareAliasesOf(this.#existing.values());
    return sizes;
  }

  /** The sizes of the partial files that are there. It refuses at once a pull that could not be finished. */
  async #surveyPartials(): Promise<Map<number, number>> {
    await this.#preflight();
    const left = await this.#work.partials();
    const sizes = new Map<number, number>();
    let neededBytes = 0;
    for (const [file, path] of this.#partials) {
      const { byteLength } = this.#manifest.layout.files[file]!;
      const status = left.has(path) ? await this.#adopt(path, byteLength) : undefined;
      if (status) sizes.set(file, status.size);
      neededBytes += Math.max(0, byteLength - (status?.blocks ?? 0) * 512);
    }
    await this.#work.makeRoom(neededBytes, new Set(this.#partials.values()));
    return sizes;
  }

  /** Cuts a partial file that was left to the size that is needed now, or removes it if it is of no use. */
  async #adopt(path: string, byteLength: number): Promise<Stats | undefined> {
    const status = await lstat(path);
    // With a second name, writing to it would change another file.
    const isPlain = status.isFile() && status.nlink === 1;
    const isUsable = isPlain && (await access(path, constants.R_OK | constants.W_OK).then(() => true, ignore));
    if (!isUsable) return void (await rm(path, { recursive: true }).catch(failAs(`cannot remove ${quote(path)}`)));
    if (status.size <= byteLength) return status;
    await truncate(path, byteLength);
    return lstat(path);
  }

  #shardsWithin(sizes: Map<number, number>): number[] {
    const { layout } = this.#manifest;
    return this.#files
      .filter((file) => sizes.has(file))
      .flatMap((file) => layout.shardsOf(file))
      .filter((shard) => endOf(layout.rangeOf(shard)) <= sizes.get(layout.fileOf(shard))!);
  }

  async #findGood(copy: FileCopy, shards: number[], meter: Meter, copyTo?: FileCopy): Promise<Set<number>> {
    const good = new Set<number>();
    await scan(copy, shards, this.#scan, async (places, failures) => {
      const checked = await keepGood(this.#manifest, places);
      await copyTo?.save(checked);
      for (const { shard } of checked) good.add(shard);
      meter.advance(this.#manifest.layout.bytesOf([...places.map(({ shard }) => shard), ...failures.keys()]));
    });
    return good;
  }

  async #copyFromElsewhere(relocation: Relocation, missing: number[], meter: Meter): Promise<number[]> {
    const { layout } = this.#manifest;
    const moved = new Set<number>();
    for (let guess = 0; guess < MAX_GUESSES; guess++) {
      const shards = missing.filter((shard) => !moved.has(shard) && relocation.placesOf(shard)[guess]);
      if (shards.length === 0) break;
      const elsewhereOf = (shard: number): Elsewhere => relocation.placesOf(shard)[guess]!;
      const source = new FileCopy(layout, (file) => this.#finalOf(file), { followsLinks: true, elsewhereOf });
      meter.begin('checking', layout.bytesOf(shards));
      for (const shard of await this.#findGood(source, shards, meter, this.copy).finally(() => source.close()))
        moved.add(shard);
    }
    return [...moved];
  }

  /** A file that is replaced hands on who may read it. */
  async #seal(file: number, path: string): Promise<void> {
    const { byteLength, isExecutable } = this.#manifest.layout.files[file]!;
    const handle = await open(path, byteLength === 0 ? 'w' : 'r+');
    try {
      const status = await handle.stat();
      if (status.size > byteLength) await handle.truncate(byteLength);
      if (status.size < byteLength)
        throw new FarlaneError('FILE_CHANGED', `another program has changed ${quote(path)}`);
      const replaced = this.#existing.get(file);
      const mode = withExecutable(replaced?.isFile() ? replaced.mode : status.mode, isExecutable);
      await handle.datasync();
      // The owner keeps the right to write, or else a pull that is killed now could not be resumed.
      if ((mode | 0o200) !== (status.mode & 0o777)) await handle.chmod(mode | 0o200);
    } finally {
      await handle.close();
    }
  }

  async #giveNames(): Promise<void> {
    const changedFolders = new Set<string>();
    for (const file of this.#files) {
      const [partial, final] = [this.#partials.get(file), this.#finalOf(file)];
      const fail = failAs(`cannot write ${quote(final)}`);
      if (partial === undefined) {
        const { mode } = this.#existing.get(file)!;
        const { isExecutable } = this.#manifest.layout.files[file]!;
        if (this.#needsMode(file)) await chmod(final, withExecutable(mode, isExecutable)).catch(fail);
        continue;
      }
      await rename(partial, final).catch(fail);
      this.#partials.delete(file);
      changedFolders.add(dirname(final));
    }
    for (const folder of changedFolders) await syncFolder(folder);
  }
}
