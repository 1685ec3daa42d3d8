import { ignore } from '../../core/index.js';
import type { Grant, Peer, Region } from '../../transfer/index.js';

/** A quarter of what an engine may have open. Those that are in use do not count. */
const MAX_IDLE_GRANTS = 16_384;

/** Lets one holder read one region. */
export interface Permit {
  readonly grant: Promise<Grant>;
  readonly peer: Peer;
  readonly siblings: Map<Peer, Permit>;
  userCount: number;
}

/** The read-only grants under which holders fetch what is put. Each serves many puts, which spares them two round trips. */
export class Grants {
  readonly #byRegion = new WeakMap<Region, Map<Peer, Permit>>();
  /** The one that was used longest ago is first. */
  readonly #all = new Set<Permit>();
  readonly #watchedPeers = new WeakSet<Peer>();

  take(region: Region, peer: Peer): Permit {
    const siblings = this.#byRegion.get(region) ?? new Map<Peer, Permit>();
    let permit = siblings.get(peer);
    if (!permit) {
      const made = (permit = { grant: region.grant({ to: peer }), peer, siblings, userCount: 0 });
      made.grant.catch(() => this.revoke(made));
      this.#byRegion.set(region, siblings.set(peer, made));
      this.#closeWith(peer);
    }
    permit.userCount++;
    this.#all.delete(permit);
    this.#all.add(permit);
    return permit;
  }

  release(permit: Permit): void {
    permit.userCount--;
    if (this.#all.size <= MAX_IDLE_GRANTS) return;
    for (const oldest of this.#all) if (oldest.userCount === 0) return void this.revoke(oldest);
  }

  /** Once it resolves, no read under the permit gives bytes from after now. Other puts under it are sent again. */
  revoke(permit: Permit): Promise<void> {
    if (this.#all.delete(permit)) permit.siblings.delete(permit.peer);
    return permit.grant.then((grant) => grant.close()).catch(ignore);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#all].map((permit) => this.revoke(permit)));
  }

  #closeWith(peer: Peer): void {
    if (this.#watchedPeers.has(peer)) return;
    this.#watchedPeers.add(peer);
    // The peer may outlive the cache, and must not keep it alive.
    const grants = new WeakRef(this);
    void peer.closed.then(() => grants.deref()?.revokeAllOf(peer));
  }

  revokeAllOf(peer: Peer): void {
    for (const permit of this.#all) if (permit.peer === peer) void this.revoke(permit);
  }
}
