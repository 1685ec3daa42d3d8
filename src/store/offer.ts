import { within, type Deadline } from '../core/deadline.js';
import { ignore } from '../core/errors.js';
import type { Catalogue } from './catalogue.js';
import { hashOriginal, type Original } from './copies/originals.js';
import type { Slots } from './copies/slots.js';
import { Manifest } from './manifest/manifest.js';
import type { Meter } from './meter.js';
import { Holding } from './swarm/holding.js';
import type { Shelf } from './swarm/shelf.js';
import type { Checkpoint } from './types.js';

const CLOCK_CHECK_LIMIT_MS = 2000;

/** What publishing needs of its store, and of the call. */
export interface Publishing {
  shelf: Shelf;
  slots: Slots;
  catalogue: Catalogue | undefined;
  meter: Meter;
  deadline: Deadline;
}

/** Hashes the original, and serves it as the next version of the name. If it rejects, the version before stays. */
export async function offer(name: string, original: Original, publishing: Publishing): Promise<Checkpoint> {
  const { shelf, slots, catalogue, meter, deadline } = publishing;
  const { layout, copy } = original;
  let holding: Holding | undefined;
  try {
    const records = await hashOriginal(original, slots, meter, deadline);
    await copy.share(deadline);
    const listed = await within(deadline, 'reading the catalogue', CLOCK_CHECK_LIMIT_MS, async (brief) =>
      catalogue?.find(name, brief),
    ).catch(ignore);
    deadline.throwIfExpired();
    // Clocks differ between hosts, and a new version must come after all that are known.
    const known = [...(listed ?? []), ...shelf.named(name).map(({ manifest }) => manifest)];
    const publishedAtMs = Math.max(Date.now(), ...known.map(({ checkpoint }) => checkpoint.publishedAtMs + 1));
    holding = new Holding(Manifest.create(name, publishedAtMs, layout, records), copy, 'original');
    shelf.add(holding);
    await shelf.announce(name, deadline);
    shelf.retireOthers(holding);
    return { ...holding.manifest.checkpoint };
  } catch (error) {
    await (holding ? shelf.drop([holding], deadline) : copy.close(deadline)).catch(ignore);
    throw error;
  }
}
