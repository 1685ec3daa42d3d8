// Where the parts of a version are, until they have been joined.
import { STALL_LIMIT_MS } from '../../core/index.js';
import { storeLimits } from '../limits.js';
import type { PartListing } from '../swarm/messages.js';

const MAX_REMEMBERED = 16 * storeLimits.parts;
const SHOWN_COUNT = 8;

const isOfStep = (one: Pick<PartListing, 'name' | 'step'>, other: PartListing): boolean =>
  one.name === other.name && one.step === other.step;

/** A listing for each part of the version that `one` belongs to. Of two for one index, the later counts. */
function placesFor(one: PartListing, listings: readonly PartListing[]): (PartListing | undefined)[] {
  const places = Array.from<PartListing | undefined>({ length: one.count });
  for (const listing of listings)
    if (isOfStep(one, listing) && listing.count === one.count) places[listing.index] = listing;
  return places;
}

export function wholeSetOf(one: PartListing, listings: readonly PartListing[]): PartListing[] | undefined {
  const places = placesFor(one, listings);
  return places.every((listing) => listing !== undefined) ? places : undefined;
}

export function describeMissing(one: PartListing, listings: readonly PartListing[]): string {
  const missing = placesFor(one, listings).flatMap((listing, index) => (listing ? [] : index));
  if (missing.length === 0) return `the ${one.count} parts of step ${one.step} are listed, but have not been joined`;
  const shown = `${missing.slice(0, SHOWN_COUNT).join(', ')}${missing.length > SHOWN_COUNT ? ' and more' : ''}`;
  return `step ${one.step} still waits for ${missing.length} of its ${one.count} parts, such as ${shown}`;
}

/** The listings that ranks have brought to this store. A rank comes again every few seconds while its part waits. */
export class MeetingPlace {
  /** The one that was brought last comes last. */
  readonly #byId = new Map<string, { listing: PartListing; broughtAtMs: number }>();

  add(listing: PartListing): void {
    const nowMs = performance.now();
    this.#byId.delete(listing.id);
    this.#byId.set(listing.id, { listing, broughtAtMs: nowMs });
    for (const [id, { broughtAtMs }] of this.#byId) {
      if (this.#byId.size <= MAX_REMEMBERED && nowMs - broughtAtMs < STALL_LIMIT_MS) break;
      this.#byId.delete(id);
    }
  }

  /** All of that step. */
  beside(listing: PartListing): PartListing[] {
    return [...this.#byId.values()].map((entry) => entry.listing).filter((other) => isOfStep(listing, other));
  }
}
