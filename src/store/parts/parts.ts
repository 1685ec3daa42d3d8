import { Deadline, FarlaneError, finishAll, ignore, STALL_LIMIT_MS } from '../../core/index.js';
import type { Handlers, Peer } from '../../transfer/index.js';
import type { Original } from '../copies/originals.js';
import type { PublishSettings } from '../options.js';
import { readManifestAt } from '../retrieval.js';
import type { StoreContext } from '../store-context.js';
import { contactOf } from '../swarm/contacts.js';
import { MANIFEST_PIECE_BYTES, type partRequests, type PartListing } from '../swarm/messages.js';
import { MeetingPlace } from './listings.js';
import type { PartManifest } from './part-manifest.js';
import { PendingPart, type PartHost } from './pending-part.js';

/** A rank may be this many steps ahead of the slowest. Then its oldest part goes. */
const MAX_WAITING_STEPS = 4;

/** This store's parts that wait for the rest of their versions, and what other stores ask about them. */
export class Parts implements PartHost {
  /** By id, in the order in which they were published. */
  readonly #pending = new Map<string, PendingPart>();
  readonly #meetingPlace = new MeetingPlace();
  readonly #openedAtMs = performance.now();

  constructor(readonly context: StoreContext) {}

  named(name: string): PendingPart[] {
    return [...this.#pending.values()].filter(({ listing }) => listing.name === name);
  }

  listings(name: string): PartListing[] {
    return this.named(name)
      .filter(({ isOfEarlierRun }) => !isOfEarlierRun)
      .map(({ listing }) => listing);
  }

  brought(listing: PartListing): PartListing[] {
    return this.#meetingPlace.beside(listing);
  }

  /** It owns the original from here on. */
  async add(
    manifest: PartManifest,
    original: Original,
    settings: PublishSettings,
    meetingPlaces: readonly (string | Peer)[],
    deadline: Deadline,
  ): Promise<void> {
    const { name, step, index, count } = manifest.head;
    const ofRank = this.named(name).filter(({ listing }) => listing.index === index || listing.count !== count);
    // A rank that comes to a step again has resumed, and what it had published from there on is of the earlier run.
    const kept = ofRank.filter(({ listing }) => listing.step < step).slice(1 - MAX_WAITING_STEPS);
    const dropped = ofRank.filter((other) => !kept.includes(other)).map((other) => other.drop(deadline).catch(ignore));
    const part = new PendingPart(this, manifest, original, settings, meetingPlaces);
    this.#pending.set(manifest.id, part);
    this.context.inventory.changes.announce();
    await Promise.all(dropped);
    await part.offer(deadline);
  }

  async close(deadline: Deadline): Promise<void> {
    await finishAll([...this.#pending.values()].map((part) => part.drop(deadline)));
  }

  onEnd(part: PendingPart, isRevealed: boolean): void {
    const { name, index, id } = part.listing;
    const ofRank = this.named(name).filter(({ listing }) => listing.index === index);
    this.#pending.delete(id);
    this.context.inventory.changes.announce();
    // Every rank has gone past those steps.
    if (isRevealed) for (const earlier of ofRank.slice(0, ofRank.indexOf(part))) void this.#dropSoon(earlier);
  }

  handlers(): Handlers<typeof partRequests> {
    const done = (): object => ({});
    return {
      meet: ({ listing }) => {
        this.#meetingPlace.add(listing);
        return { listings: [...this.brought(listing), ...this.listings(listing.name)] };
      },
      part: ({ id, offset }) => {
        const { bytes } = this.#find(id).manifest;
        return {
          bytes: bytes.subarray(offset, offset + MANIFEST_PIECE_BYTES),
          byteLength: bytes.length,
          storeAgeMs: performance.now() - this.#openedAtMs,
        };
      },
      assemble: ({ listings }) => this.#find(listings[0]?.id).assemble(listings).then(done),
      join: async ({ id, version, ...joining }, peer) => {
        const part = this.#find(id);
        const { context } = this;
        const manifest =
          context.inventory.withVersion(version)?.manifest ??
          (await readManifestAt(context, { ...contactOf(peer), peer }, version, STALL_LIMIT_MS, context.life)).manifest;
        return part.join(manifest, joining).then(done);
      },
      reveal: ({ id, version }) => this.#find(id).reveal(version).then(done),
      refuse: ({ id, reason }) => {
        this.#find(id).noteRefusal(reason);
        return {};
      },
    };
  }

  #find(id = ''): PendingPart {
    const part = this.#pending.get(id);
    if (!part) throw new FarlaneError('CHECKPOINT_NOT_FOUND', 'that part no longer waits here');
    part.throwIfOfEarlierRun();
    return part;
  }

  async #dropSoon(part: PendingPart): Promise<void> {
    using deadline = new Deadline('dropping an old part', {}, STALL_LIMIT_MS);
    await part.drop(deadline).catch(ignore);
  }
}
