import { ignore, type Deadline } from '../core/index.js';
import type { Catalogue, Listing } from './catalogue.js';
import type { Grants } from './copies/grants.js';
import { hashOriginal, type Original } from './copies/originals.js';
import type { Slots } from './copies/slots.js';
import { DATE_STEP_MS, type History } from './history.js';
import { isNewer, Manifest } from './manifest/manifest.js';
import type { Meter } from './meter.js';
import { PeerTimeout } from './peer-timeout.js';
import { Holding } from './swarm/holding.js';
import type { Inventory } from './swarm/inventory.js';
import type { Checkpoint } from './types.js';

const CLOCK_CHECK_LIMIT_MS = 2000;

/** What publishing needs of its store, and of the call. */
export interface Publishing {
  inventory: Inventory;
  slots: Slots;
  grants: Grants;
  catalogue: Catalogue | undefined;
  history: History;
  asNew: boolean;
  meter: Meter;
  deadline: Deadline;
}

/**
 * A folder that still has the weights that were pulled must not get ahead of the versions that came after. But a store
 * that has itself published that version or a later one is the trainer, and goes back on purpose.
 */
async function asPulled(
  name: string,
  original: Original,
  records: Buffer,
  publishing: Publishing,
): Promise<Holding | undefined> {
  const { inventory, slots, asNew, deadline } = publishing;
  const { layout, copy, pulled } = original;
  if (!pulled || asNew) return undefined;
  const { manifest } = pulled.folder;
  const made = inventory.named(name).filter(({ isFirstHand }) => isFirstHand);
  if (made.some((own) => !isNewer(manifest.checkpoint, own.manifest.checkpoint))) return undefined;
  const relation = await pulled.folder.compare(records, { layout, slots, deadline });
  if (relation === 'new') return undefined;
  if (relation !== 'same') {
    // It is a checkpoint of its own: just after that version if it adds files, and just before if it lacks some.
    const { publishedAtMs, amendedAtMs, step } = manifest.checkpoint;
    // One that is amended again keeps its date, or it would catch up with the next version.
    const dateMs = publishedAtMs + (relation === 'part' ? -1 : amendedAtMs === undefined ? 1 : 0);
    const known = [manifest, ...inventory.named(name).map((holding) => holding.manifest)];
    const nowMs = Math.max(Date.now(), ...known.map(({ checkpoint }) => (checkpoint.amendedAtMs ?? 0) + 1));
    return new Holding(
      Manifest.create({ name, publishedAtMs: dateMs, amendedAtMs: nowMs, step }, layout, records),
      copy,
      'original',
    );
  }
  await copy.close(deadline);
  return new Holding(manifest, pulled.copyFor(manifest.layout), 'original');
}

async function readCatalogue(name: string, { catalogue, deadline }: Publishing): Promise<Listing[]> {
  const listed = await (catalogue &&
    PeerTimeout.run(deadline, 'reading the catalogue', CLOCK_CHECK_LIMIT_MS, (timeout) =>
      timeout.despitePauses(() => catalogue.find(name, timeout)),
    ).catch(ignore));
  deadline.throwIfExpired();
  return listed ?? [];
}

/** Clocks differ between hosts, and a new version must come after all that are known. */
function nextDateMs(
  name: string,
  { pulled, published }: Original,
  listed: Listing[],
  { inventory, history }: Publishing,
): number {
  const held = [...inventory.named(name), ...(pulled ? [pulled.folder] : [])].map(({ manifest }) => manifest);
  const dates = [...listed, ...held, ...(published ? [published] : [])].map(
    ({ checkpoint }) => checkpoint.publishedAtMs,
  );
  const knownMs = history.newest(name, { includesHeard: true })?.publishedAtMs ?? 0;
  return Math.max(Date.now(), Math.max(knownMs, ...dates) + DATE_STEP_MS);
}

/** Hashes the original, and serves it as the next version of the name. If it rejects, the version before stays. */
export async function publishOriginal(name: string, original: Original, publishing: Publishing): Promise<Checkpoint> {
  const { inventory, slots, grants, history, meter, deadline } = publishing;
  const { layout, copy } = original;
  let holding: Holding | undefined;
  try {
    const records = await hashOriginal(original, slots, meter, deadline);
    await copy.share?.(grants);
    holding = await asPulled(name, original, records, publishing);
    if (!holding) {
      const listed = await readCatalogue(name, publishing);
      // Nothing may be awaited from here until it is in the inventory, or two versions could get one date.
      const manifest = Manifest.create(
        { name, publishedAtMs: nextDateMs(name, original, listed, publishing) },
        layout,
        records,
      );
      holding = new Holding(manifest, copy, 'original');
      holding.isFirstHand = true;
    }
    inventory.add(holding);
    await inventory.announce(name, deadline);
    inventory.retireOthers(holding);
    if (holding.isFirstHand) {
      history.notePublished(holding.manifest.checkpoint);
      await original.recordAs?.(holding.manifest);
    }
    return { ...holding.manifest.checkpoint };
  } catch (error) {
    // A reader may have seen it, so the next version must be dated after it.
    if (holding) history.noteHeard(holding.manifest.checkpoint);
    await (holding ? inventory.drop([holding], deadline) : copy.close(deadline)).catch(ignore);
    throw error;
  }
}
