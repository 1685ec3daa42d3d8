import { FarlaneError } from '../../core/index.js';
import { limits } from '../limits.js';

/** Tells how to close a lane that has been made. If the lane was dropped meanwhile, it closes it and throws. */
export type KeepLane = (close: () => void) => void;

/** The lanes on which one peer reaches our regions, by the ids that it gave them. */
export class InboundLanes {
  readonly #places = new Map<number, { close?: () => void }>();
  #fenced = false;

  get size(): number {
    return this.#places.size;
  }

  /** Holds a place while `make` runs. A peer can reuse an id, so a place is known by its identity. */
  async add<Result>(laneId: number, make: (keep: KeepLane) => Result | Promise<Result>): Promise<Result> {
    if (this.#fenced) throw new FarlaneError('PEER_UNREACHABLE', 'it has closed this peer');
    if (this.#places.has(laneId)) throw new FarlaneError('PROTOCOL_ERROR', `lane ${laneId} exists already`);
    if (this.#places.size >= limits.lanesPerPeer) {
      throw new FarlaneError('LIMIT_EXCEEDED', `a peer may have at most ${limits.lanesPerPeer} lanes on a transport`);
    }
    const place: { close?: () => void } = {};
    this.#places.set(laneId, place);
    const isHeld = (): boolean => this.#places.get(laneId) === place;
    try {
      return await make((close) => {
        place.close = close;
        if (isHeld()) return;
        close();
        throw new FarlaneError('PEER_UNREACHABLE', `lane ${laneId} was dropped while it was being made`);
      });
    } catch (error) {
      if (isHeld()) this.drop(laneId);
      throw error;
    }
  }

  drop(laneId: number): void {
    this.#places.get(laneId)?.close?.();
    this.#places.delete(laneId);
  }

  fence(): void {
    this.#fenced = true;
    this.dropAll();
  }

  /** The peer finds its lanes broken, and may open new ones. */
  dropAll(): void {
    for (const laneId of this.#places.keys()) this.drop(laneId);
  }
}
