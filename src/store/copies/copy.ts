import type { Deadline } from '../../core/index.js';
import type { Meter } from '../meter.js';
import type { Grants } from './grants.js';
import type { GrantedPlace, Place, Slots, Window } from './slots.js';

/** Where shards arrive. */
export interface Sink {
  /** The most that a window holds, where that is more than a slot. */
  readonly windowBytes?: number;
  /** The shards' own memory, or else a slot that they pass through. */
  window(shards: readonly number[], slots: Slots, deadline: Deadline): Promise<Window>;
  /** Takes shards that have been checked. */
  save(places: readonly Place[]): Promise<void>;
}

/** Where a node keeps the shards of one version: in regions, or in files. */
export interface Copy extends Sink {
  /** Fills places, of its own window or of any slot. Returns why some could not be read, by shard. What it reads is not checked. */
  load(places: readonly Place[]): Promise<Map<number, unknown>>;
  /** Whether it is memory that its user frees in their own time, and that holds nothing of the other. */
  isApartFrom?(other: Copy): boolean;
  /** Prepares it for leases. */
  share?(grants: Grants): Promise<void>;
  /** Those of the shards that a peer can read where they lie. */
  grantedAmong?(shards: readonly number[]): GrantedPlace[];
  close(deadline: Deadline): Promise<void>;
}

/** Somewhere to put a version. */
export interface Target {
  readonly copy: Copy;
  /** Returns the shards that it has already. */
  reuse(meter: Meter): Promise<number[]>;
  /** Whether the shard's own place may have an earlier version's bytes. */
  mayHold?(shard: number): boolean;
  noteWriting?(shards: readonly number[]): void;
  noteGood?(shards: readonly number[]): void;
  finish?(meter: Meter): Promise<void>;
}
