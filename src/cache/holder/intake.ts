import { setImmediate as nextTurn } from 'node:timers/promises';
import { Condition, type Deadline } from '../../core/index.js';
import type { KeyList } from '../keys.js';
import { indexesBelow } from '../lists.js';
import { EVICTIONS_PER_TURN, Refusal, State, type Pool } from '../memory/pool.js';
import { Layout } from '../protocol/layout.js';
import { Numbers } from '../protocol/numbers.js';
import { Outcome } from '../protocol/packets.js';
import type { LentMemory } from './lent-memory.js';

/** Values that a writer or another holder wants taken. */
export interface Delivery {
  readonly keys: KeyList;
  /** Where they lie at the sender. */
  readonly source: Layout;
  /** Undefined for each that is to be taken. */
  readonly outcomes: (Outcome | undefined)[];
  replicasOf(index: number): number;
  /** A value that has just been put evicts others and is the hottest. One that only moves does neither. */
  readonly isFresh: boolean;
  /** The same in each request of one put. It stays with the value when that moves. */
  putIdOf(index: number): number;
  /** Aborted once the sender has given up, after which its memory may hold anything. */
  readonly signal: AbortSignal;
  /** Reads the values of these keys into `room`, which has them in that order. Gives the keys whose values have gone. */
  fetch(indexes: number[], room: Layout): Promise<number[]>;
}

export const outcomeOfHeld = (pool: Pool, entry: number, putId: number): Outcome =>
  pool.putIdOf(entry) === putId ? Outcome.repeated : Outcome.present;

/** Takes values into the pool: makes room, has the bytes fetched, and only then lets lookups find them. */
export class Intake {
  readonly #memory: LentMemory;
  readonly #life: Deadline;
  readonly #changed = new Condition();
  /** Those that wait for room get it in order, so that small values cannot starve a large one. */
  readonly #waitingForRoom = new Set<Delivery>();

  constructor(memory: LentMemory, life: Deadline) {
    this.#memory = memory;
    this.#life = life;
  }

  /** Fills in the outcomes. It rejects if a fetch does, and what has no outcome then was not taken. */
  async admit(delivery: Delivery): Promise<void> {
    const { outcomes } = delivery;
    let indexes = indexesBelow(outcomes.length).filter((index) => outcomes[index] === undefined);
    try {
      while (indexes.length > 0) {
        delivery.signal.throwIfAborted();
        // No room is held while it waits, so two deliveries never wait for each other.
        const { reserved, entries, wait } = this.#reserve(delivery, indexes);
        if (reserved.length > 0) await this.#fill(delivery, reserved, entries);
        if (wait) await this.#life.race(wait);
        indexes = indexes.filter((index) => outcomes[index] === undefined);
      }
    } finally {
      if (this.#waitingForRoom.delete(delivery)) this.#changed.announce();
    }
  }

  #reserve(delivery: Delivery, indexes: number[]): { reserved: number[]; entries: number[]; wait?: Promise<void> } {
    const { pool } = this.#memory;
    const { keys, source, outcomes, isFresh } = delivery;
    // Those that are there come first, so that making room for the others does not evict them.
    const found = pool.findAll(keys);
    const absent = indexes.filter((index) => found[index] === 0 || !this.#isThere(delivery, index));
    const [reserved, entries]: [number[], number[]] = [[], []];
    const [firstInLine = delivery] = this.#waitingForRoom;
    const mustQueue = isFresh && firstInLine !== delivery;
    const victimLimit = pool.victimCount + EVICTIONS_PER_TURN;
    let refusal = 0;
    for (const index of absent) {
      if (refusal === 0 && pool.victimCount >= victimLimit && reserved.length > 0) refusal = Refusal.notInThisTurn;
      if (refusal !== 0) break;
      // Another delivery is fetching it, or an earlier key of this one is the same.
      if (pool.find(keys, index) !== 0) continue;
      // Only one that needs room joins the line. Others would leave and join it in turns, and wake each other for ever.
      const entry = mustQueue
        ? Refusal.noRoom
        : pool.reserve(keys, index, source.sizeOf(index), delivery.replicasOf(index), isFresh);
      if (entry > 0) {
        pool.setPutId(entry, delivery.putIdOf(index));
        reserved.push(index);
        entries.push(entry);
      } else if (entry === Refusal.noRoom && !isFresh) outcomes[index] = Outcome.noRoom;
      else refusal = entry;
    }
    this.#memory.publishFreed();
    if (refusal !== 0 && reserved.length === 0) this.#waitingForRoom.add(delivery);
    else if (this.#waitingForRoom.delete(delivery)) this.#changed.announce();
    if (refusal === Refusal.notInThisTurn) return { reserved, entries, wait: nextTurn() };
    if (reserved.length > 0 || absent.every((index) => outcomes[index] !== undefined)) return { reserved, entries };
    return { reserved, entries, wait: this.#changed.next() };
  }

  #isThere(delivery: Delivery, index: number): boolean {
    const { pool } = this.#memory;
    const entry = pool.find(delivery.keys, index);
    if (entry === 0 || pool.stateOf(entry) === State.pending) return false;
    // A pointer that is still right stays, since a lookup would miss the value while a new one is pending.
    if (pool.stateOf(entry) === State.pointer && pool.sizeOf(entry) !== delivery.source.sizeOf(index)) {
      pool.remove(entry);
      return false;
    }
    if (delivery.isFresh) pool.touch(entry);
    pool.setReplicas(entry, Math.max(pool.replicasOf(entry), delivery.replicasOf(index)));
    delivery.outcomes[index] = outcomeOfHeld(pool, entry, delivery.putIdOf(index));
    return true;
  }

  async #fill(delivery: Delivery, indexes: number[], entries: number[]): Promise<void> {
    const { pool } = this.#memory;
    using numbers = new Numbers(5 * entries.length);
    const room = new Layout(numbers.items);
    const fetched = indexes.filter((_, position) => {
      const entry = entries[position]!;
      if (pool.sizeOf(entry) > pool.allocator.capacity) return false;
      room.starts.push(numbers.length);
      pool.describe(entry, numbers);
      return true;
    });
    room.numbers = numbers.items;
    let gone: Set<number>;
    try {
      gone = new Set(await delivery.fetch(fetched, room));
      delivery.signal.throwIfAborted();
    } catch (error) {
      for (const entry of entries) pool.abandon(entry);
      throw error;
    } finally {
      this.#changed.announce();
    }
    indexes.forEach((index, position) => {
      const entry = entries[position]!;
      // A value that was removed on its way counts as stored just before that.
      const isGone = gone.size > 0 && gone.has(index);
      delivery.outcomes[index] = isGone ? Outcome.gone : Outcome.stored;
      if (isGone) pool.abandon(entry);
      else if (pool.commit(entry) && delivery.isFresh) pool.touch(entry);
    });
  }
}
