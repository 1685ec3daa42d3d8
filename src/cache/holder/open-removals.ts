import { STALL_LIMIT_MS } from '../../core/index.js';
import type { Peer } from '../../transfer/index.js';
import type { KeyList } from '../keys.js';
import { indexesBelow } from '../lists.js';

interface OpenRemoval {
  readonly from: Peer;
  untilMs: number;
  isClear: boolean;
  /** Most removals end before anybody asks, so the keys become strings only then. */
  readonly unread: KeyList[];
  readonly keys: Set<string>;
}

/** The removals that have been here, and may not have reached all other holders yet. */
export class OpenRemovals {
  readonly #byId = new Map<string, OpenRemoval>();

  /** Without keys it covers all. */
  add(id: string, from: Peer, keys: KeyList | undefined): void {
    this.#dropAbandoned();
    const removal = this.#byId.get(id) ?? { from, untilMs: 0, isClear: false, unread: [], keys: new Set() };
    this.#byId.set(id, removal);
    removal.untilMs ||= performance.now() + STALL_LIMIT_MS;
    if (keys) removal.unread.push(keys);
    else removal.isClear = true;
  }

  /** Whether it was still open. */
  end(id: string): boolean {
    return this.#byId.delete(id);
  }

  /** The indexes of the keys that no other holder may hand us for now. */
  covered(keys: KeyList): number[] {
    this.#dropAbandoned();
    if (this.#byId.size === 0) return [];
    const removals = [...this.#byId.values()];
    for (const removal of removals) {
      for (const list of removal.unread.splice(0)) {
        for (let index = 0; index < list.count; index++) removal.keys.add(list.text(index));
      }
    }
    return indexesBelow(keys.count).filter((index) =>
      removals.some((removal) => removal.isClear || removal.keys.has(keys.text(index))),
    );
  }

  #dropAbandoned(): void {
    for (const [id, { from, untilMs }] of this.#byId) {
      if (from.isClosed || untilMs < performance.now()) this.#byId.delete(id);
    }
  }
}
