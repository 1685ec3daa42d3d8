import { realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { failAs, FarlaneError, ignore, quote } from '../core/index.js';
import { FileCopy } from './copies/file-copy.js';
import { describeFile, FolderRecord } from './copies/folder-record.js';
import { belongsTo } from './copies/links.js';
import { forEach, scan } from './copies/scan.js';
import { keepGood } from './manifest/digests.js';
import type { Manifest } from './manifest/manifest.js';
import { finishRenames, versionIn } from './pull-folder.js';
import type { CallContext } from './store-context.js';
import { Holding } from './swarm/holding.js';
import type { Checkpoint } from './types.js';

function changed(root: string, { checkpoint }: Manifest, what: string): FarlaneError {
  const message = `${quote(root)} no longer holds version ${checkpoint.version} of ${quote(checkpoint.name)}: ${what}`;
  return new FarlaneError('FILE_CHANGED', message, { hint: 'Pull again to restore it, or publish it as it is.' });
}

/** After a pull with `only`, the folder has only some files of its version. */
function filesOf(record: FolderRecord, manifest: Manifest): number[] {
  const { layout, records, checkpoint } = manifest;
  const entry = record.entryOf(checkpoint.name);
  const all = [...layout.files.keys()];
  if (entry?.manifest !== manifest) return all;
  const digests = new Map(entry.files.map(({ path, digest }) => [path, digest]));
  return all.filter((file) => digests.get(layout.files[file]!.path) === describeFile(layout, records, file).digest);
}

/** Serves a folder as the version that its record names, once every shard has been checked. It writes nothing. */
export async function seedFolder(
  context: CallContext,
  name: string,
  folder: string,
  allowOutsideLinks: boolean,
): Promise<Checkpoint> {
  const { inventory, slots, history, tallies, meter, deadline } = context;
  const root = await realpath(folder).catch(failAs(`cannot read ${quote(folder)}`));
  const record = await FolderRecord.read(root);
  const manifest = await versionIn(root, record, name);
  if (!manifest) {
    const why =
      record.damage?.message ?? `it has no record of a pull or a publication of ${quote(name)}, or none of its files`;
    throw new FarlaneError('CHECKPOINT_NOT_FOUND', `${quote(folder)} cannot be seeded: ${why}`, {
      hint: 'Pull into it once, which moves only what differs, or publish it.',
    });
  }
  if (record.entryOf(name)?.unfinished) {
    if (await finishRenames(context, root, name)) return seedFolder(context, name, folder, allowOutsideLinks);
    throw changed(root, manifest, 'its last pull cannot be finished from what is there');
  }
  const { layout, checkpoint } = manifest;
  const files = filesOf(record, manifest);
  const realPaths = new Map<number, string>();
  await forEach(files, deadline, async (file) => {
    const { path, byteLength } = layout.files[file]!;
    const real = await realpath(join(root, path)).catch(ignore);
    if (!real || (await stat(real).catch(ignore))?.size !== byteLength)
      throw changed(root, manifest, `${quote(path)} ${real ? 'has another size' : 'is missing'}`);
    if (!allowOutsideLinks && !belongsTo(root, real))
      throw changed(root, manifest, `${quote(path)} leads out of the folder, which takes allowOutsideLinks`);
    realPaths.set(file, real);
  });
  const copy = new FileCopy(layout, (file) => realPaths.get(file)!);
  const shards = files.flatMap((file) => layout.shardsOf(file));
  meter.begin('checking', layout.bytesOf(shards));
  await scan(copy, shards, { layout, slots, deadline }, async (places, failures) => {
    for (const failure of failures.values()) throw failure;
    const good = new Set(await keepGood(manifest, places));
    const bad = places.find((place) => !good.has(place));
    if (bad) throw changed(root, manifest, `there is a change in ${layout.describe(bad.shard)}`);
    meter.advance(layout.bytesOf(places.map(({ shard }) => shard)));
  }).finally(() => copy.close());
  const holding = new Holding(manifest, copy, 'replica', { path: root, isExcerpt: files.length < layout.files.length });
  holding.add(shards);
  holding.isFilling = false;
  holding.owner = context.owner;
  history.noteTaken(checkpoint);
  tallies.open(checkpoint, undefined);
  inventory.add(holding);
  inventory.retireOthers(holding);
  await inventory.announce(name, deadline).catch(ignore);
  return { ...checkpoint };
}
