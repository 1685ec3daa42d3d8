import { ignore } from '../core/index.js';
import type { Peer } from '../transfer/index.js';
import type { Listing } from './catalogue.js';
import { hashOriginal, type Original } from './copies/originals.js';
import { DATE_STEP_MS } from './history.js';
import { isNewer, Manifest } from './manifest/manifest.js';
import type { PublishSettings } from './options.js';
import { PartManifest } from './parts/part-manifest.js';
import type { Parts } from './parts/parts.js';
import { PeerTimeout } from './peer-timeout.js';
import { showVersion, type CallContext } from './store-context.js';
import type { GivenTensor } from './tensors/arguments.js';
import { Holding } from './swarm/holding.js';
import type { Checkpoint } from './types.js';

const CLOCK_CHECK_LIMIT_MS = 2000;

/** What publishing needs of its store, and of the call. */
export interface Publishing extends CallContext {
  parts: Parts;
  settings: PublishSettings;
}

/**
 * A folder that still has the weights that were pulled must not get ahead of the versions that came after. But a store
 * that has itself published that version or a later one is the trainer, and goes back on purpose. So does one
 * that gives a step.
 */
async function asPulled(
  name: string,
  original: Original,
  records: Buffer,
  publishing: Publishing,
): Promise<Holding | undefined> {
  const { inventory, slots, settings, deadline } = publishing;
  const { layout, copy, pulled, path } = original;
  if (!pulled || settings.asNew || settings.step !== undefined) return undefined;
  const { manifest } = pulled;
  const made = inventory.named(name).filter(({ isFirstHand }) => isFirstHand);
  if (made.some((own) => !isNewer(manifest.checkpoint, own.manifest.checkpoint))) return undefined;
  const relation = await pulled.compare(records, { layout, slots, deadline });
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
      { path },
    );
  }
  await copy.close(deadline);
  return new Holding(manifest, await original.copyFor(manifest.layout, 0), 'original', { path });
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
  { inventory, history, parts }: Publishing,
): number {
  const held = [...inventory.named(name), ...(pulled ? [pulled] : [])].map(({ manifest }) => manifest);
  const waiting = parts.named(name).map(({ manifest }) => manifest);
  const dates = [...listed, ...held, ...waiting, ...(published ? [published] : [])].map(
    ({ checkpoint }) => checkpoint.publishedAtMs,
  );
  const knownMs = history.newest(name, { includesHeard: true })?.publishedAtMs ?? 0;
  return Math.max(Date.now(), Math.max(knownMs, ...dates) + DATE_STEP_MS);
}

/** Hashes the original, and serves it as the next version of the name. If it rejects, the version before stays. */
export async function publishOriginal(name: string, original: Original, publishing: Publishing): Promise<Checkpoint> {
  const { inventory, slots, grants, history, tallies, settings, meter, deadline } = publishing;
  const { layout, copy, path } = original;
  let holding: Holding | undefined;
  try {
    const records = await hashOriginal(original, slots, meter, deadline);
    await copy.share?.(grants);
    holding = await asPulled(name, original, records, publishing);
    if (!holding) {
      const listed = await readCatalogue(name, publishing);
      // Nothing may be awaited from here until it is in the inventory, or two versions could get one date.
      const title = { name, step: settings.step, publishedAtMs: nextDateMs(name, original, listed, publishing) };
      holding = new Holding(Manifest.create(title, layout, records), copy, 'original', { path });
      holding.isFirstHand = true;
    }
    holding.onClosed = settings.onRelease;
    holding.owner = settings.owner;
    tallies.open(holding.manifest.checkpoint, undefined);
    inventory.add(holding);
    await inventory.announce(name, deadline);
    showVersion(publishing, holding, settings.keepSteps);
    if (holding.isFirstHand) await original.recordAs?.(holding.manifest);
    return { ...holding.manifest.checkpoint };
  } catch (error) {
    // A reader may have seen it, so the next version must be dated after it.
    if (holding) history.noteHeard(holding.manifest.checkpoint);
    await (holding ? inventory.drop([holding], deadline) : copy.close(deadline)).catch(ignore);
    throw error;
  }
}

/** Hashes the original, and offers it as a part. It does not wait for the other parts. */
export async function publishPart(
  name: string,
  original: Original,
  tensors: readonly GivenTensor[],
  meetingPlaces: readonly (string | Peer)[],
  publishing: Publishing,
): Promise<Checkpoint> {
  const { slots, parts, settings, meter, deadline } = publishing;
  let manifest: PartManifest;
  try {
    const records = await hashOriginal(original, slots, meter, deadline);
    const publishedAtMs = nextDateMs(name, original, await readCatalogue(name, publishing), publishing);
    const wholes = tensors.map(({ shape, slice }) => ({ shape: [...shape], slice }));
    const head = { name, step: settings.step!, ...settings.part!, publishedAtMs, wholes };
    manifest = PartManifest.create(head, original.layout, records);
  } catch (error) {
    await original.copy.close(deadline).catch(ignore);
    throw error;
  }
  await parts.add(manifest, original, settings, meetingPlaces, deadline);
  return manifest.checkpoint;
}
