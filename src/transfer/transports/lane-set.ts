import {
  addon,
  Backoff,
  FarlaneError,
  ignore,
  inContext,
  type DiagnosticKind,
  type Handle,
  type NativeFailure,
  type Runtime,
  type WorkSet,
} from '../../core/index.js';
import { isRefusal } from '../../rdma/index.js';
import { LANE_STALL_MS } from '../limits.js';
import type { PathStats } from '../stats.js';
import type { Transport } from '../types.js';

/** A lane's event, besides 0 for its failure. */
const ORPHANS_LANDED = 1;
const FIRST_REPAIR_PAUSE_MS = 200;
const MAX_REPAIR_PAUSE_MS = 5000;
/** For a transport that has never worked with this peer. */
const MAX_HOPELESS_PAUSE_MS = 60_000;

/** What our lanes need of the link to one peer. */
export interface LaneContext {
  readonly runtime: Runtime;
  /** For people. */
  readonly peerAddress: string;
  report(kind: DiagnosticKind, reason: string, transport?: Transport): void;
  /** Lanes on which a write that was rejected or sent again may still land. Meanwhile no write, notification or request is sent. */
  unfencedLanes: WorkSet<object>;
  /** Lanes on which a key was refused, until the owner's answer has brought any news of its regions. */
  refusedLanes: WorkSet<object>;
  /** A transport has lost its last lane, or has one again. */
  onLanesChanged(): void;
  /** We have given a lane up. Resolves once nothing sent on it can land, and any news of regions has come. */
  confirmDropped(transport: Transport, laneId: number): Promise<unknown>;
}

export interface Lane {
  id: number;
  handle: Handle<'lane'>;
  local: string;
  remote: string;
  /** Frees what outlives the handle, once that is closed. */
  release?(): void;
}

interface Watched<Kind> {
  lane: Kind;
  advance: number;
  stalledMs: number;
}

export interface LaneMaker<Kind extends Lane = Lane> {
  /** Adds the lanes that are missing. Resolves with whether trying again later could add more. */
  open(): Promise<boolean>;
  explain(failure: NativeFailure, lane: Kind): FarlaneError;
}

/** Our lanes to one peer on one transport. It replaces those that break, but only while there are calls. */
export class LaneSet<Kind extends Lane = Lane> {
  channel: Handle<'channel'> | undefined;
  /** Why there is no lane, once a try to open one has failed. */
  outage: FarlaneError | undefined;
  lastFailure: FarlaneError | undefined;
  /** Counts the lanes that have come or gone. */
  changes = 0;
  readonly #transport: Transport;
  readonly #context: LaneContext;
  readonly #maker: LaneMaker<Kind>;
  readonly #watched = new Map<number, Watched<Kind>>();
  /** By local and remote end. Lanes that are up add their own figures to these. */
  readonly #paths = new Map<string, PathStats>();
  #inlinePath: PathStats | undefined;
  #lastId = 0;
  #repairing: Promise<void> | undefined;
  #repairAtMs = Infinity;
  readonly #repairBackoff = new Backoff(FIRST_REPAIR_PAUSE_MS, MAX_REPAIR_PAUSE_MS);
  #closed = false;

  constructor(transport: Transport, context: LaneContext, maker: LaneMaker<Kind>) {
    this.#transport = transport;
    this.#context = context;
    this.#maker = maker;
  }

  get size(): number {
    return this.#watched.size;
  }

  /** False while a try to open lanes is under way, and during the pause after one that failed. */
  get isRepairDue(): boolean {
    return performance.now() >= this.#repairAtMs;
  }

  list(): Kind[] {
    return [...this.#watched.values()].map(({ lane }) => lane);
  }

  nextId(): number {
    return ++this.#lastId;
  }

  /** For work that began before the link ended, and must not leave anything behind. */
  checkOpen(): void {
    if (this.#closed) throw new FarlaneError('CLOSED', 'the peer is closed');
  }

  /** Makes the channel when it is first needed, so that an unused transport costs nothing. */
  channelWith(callerBytes: number): Handle<'channel'> {
    this.checkOpen();
    return (this.channel ??= addon.createChannel(this.#context.runtime.handle, callerBytes));
  }

  add(lane: Kind): void {
    const { runtime } = this.#context;
    const watched = { lane, advance: 0, stalledMs: 0 };
    this.#watched.set(lane.id, watched);
    this.changes++;
    runtime.listen(lane.handle, (event) => {
      if (event === ORPHANS_LANDED) return this.#checkOrphans(watched);
      const failure = addon.sourceFailure(lane.handle);
      this.fail(lane, this.#maker.explain(failure, lane), isRefusal(failure));
    });
    const kind = this.outage || this.pathOf(lane).errors > 0 ? 'recover' : 'connect';
    this.#context.report(kind, `${lane.local} reaches ${lane.remote}`, this.#transport);
    this.outage = undefined;
    if (this.size === 1) this.#context.onLanesChanged();
  }

  /** Its jobs end as failed, and go on from where they stopped. */
  fail(lane: Kind, error: FarlaneError, wasRefused = false): void {
    if (!this.#watched.has(lane.id)) return;
    const { unfencedLanes, refusedLanes } = this.#context;
    const watched = this.#watched.get(lane.id)!;
    const { lostWrites } = this.#remove(lane);
    this.pathOf(lane).errors++;
    this.lastFailure = error;
    // Closing our end recalls nothing. Only the peer can make sure that what is on its way never lands.
    if (lostWrites) unfencedLanes.add(lane);
    unfencedLanes.delete(watched);
    if (wasRefused) refusedLanes.add(lane);
    const confirmed = (): void => {
      unfencedLanes.delete(lane);
      refusedLanes.delete(lane);
    };
    this.tellDropped(lane.id).then(confirmed, ignore);
    this.#context.report(this.size > 0 ? 'failover' : 'retry', error.message, this.#transport);
    this.repairSoon();
    if (this.size === 0) this.#context.onLanesChanged();
  }

  /** Has the lanes let go of a cancelled job's memory. What is on its way goes on from a copy, or else its lane fails. */
  abandon(job: Handle<'job'>): void {
    addon.abandonJob(this.channel!, job);
    for (const watched of this.#watched.values()) this.#checkOrphans(watched);
  }

  /** For a copy that the caller's thread made, which no lane saw. It is of shared memory, which has one path. */
  countInline(bytes: number): void {
    const path = (this.#inlinePath ??= [...this.#paths.values()][0]!);
    path.bytes += bytes;
    path.requests++;
  }

  tellDropped(laneId: number): Promise<unknown> {
    return this.#context.confirmDropped(this.#transport, laneId);
  }

  /** The other side has found that this transport does not work. */
  assumeOutage(error: FarlaneError): void {
    if (this.size > 0) return;
    this.outage = error;
    this.repairLater();
  }

  repairSoon(): void {
    this.#repairAtMs = 0;
    this.#repairBackoff.reset();
  }

  /** Rejects if there is no lane afterwards. */
  repair(): Promise<void> {
    return (this.#repairing ??= this.#repair().finally(() => (this.#repairing = undefined)));
  }

  /** Called at intervals while there are calls. Returns whether any lane has got further since the last time. */
  maintain(elapsedMs: number): boolean {
    let advanced = false;
    for (const watched of this.#watched.values()) {
      const { advance, bytesInFlight } = addon.laneState(watched.lane.handle);
      advanced ||= advance > watched.advance;
      watched.stalledMs = advance > watched.advance || bytesInFlight === 0 ? 0 : watched.stalledMs + elapsedMs;
      watched.advance = advance;
      if (watched.stalledMs >= LANE_STALL_MS && this.#transport !== 'shm') {
        const { local, remote } = watched.lane;
        this.fail(
          watched.lane,
          new FarlaneError('TIMEOUT', `${remote} has not answered ${local} for ${LANE_STALL_MS} ms`),
        );
      }
    }
    if (this.isRepairDue) this.repair().catch(ignore);
    return advanced;
  }

  pathOf({ local, remote }: Pick<Lane, 'local' | 'remote'>): PathStats {
    const key = `${local} ${remote}`;
    const empty = { up: false, bytes: 0, requests: 0, retries: 0, errors: 0, queueTimeMs: 0 };
    if (!this.#paths.has(key)) this.#paths.set(key, { transport: this.#transport, local, remote, ...empty });
    return this.#paths.get(key)!;
  }

  stats(): PathStats[] {
    const lanes = this.list();
    return [...this.#paths.values()].map((path) => {
      const own = lanes.filter((lane) => this.pathOf(lane) === path);
      const stats = { ...path, up: own.length > 0 };
      for (const lane of own) addFigures(stats, lane);
      return stats;
    });
  }

  close(): void {
    this.#closed = true;
    for (const lane of this.list()) this.#remove(lane);
    if (this.channel) addon.release(this.channel);
  }

  protected repairLater(): void {
    // A peer on another host stays there.
    if (this.#transport === 'shm') return;
    const pauseMs = this.#repairBackoff.nextMs(this.#paths.size > 0 ? MAX_REPAIR_PAUSE_MS : MAX_HOPELESS_PAUSE_MS);
    this.#repairAtMs = Math.min(this.#repairAtMs, performance.now() + pauseMs);
  }

  #checkOrphans(watched: Watched<Kind>): void {
    const { orphanWrites, lostWrites } = addon.laneState(watched.lane.handle);
    // A lane that has just broken stays unfenced until `fail` has heard of it.
    if (orphanWrites > 0) this.#context.unfencedLanes.add(watched);
    else if (!lostWrites) this.#context.unfencedLanes.delete(watched);
  }

  #remove(lane: Kind): { lostWrites: boolean } {
    this.#watched.delete(lane.id);
    this.changes++;
    addon.closeSource(lane.handle);
    const state = addFigures(this.pathOf(lane), lane);
    this.#context.runtime.release(lane.handle);
    lane.release?.();
    return state;
  }

  async #repair(): Promise<void> {
    this.#repairAtMs = Infinity;
    try {
      this.checkOpen();
      if (await this.#maker.open()) this.repairLater();
    } catch (error) {
      this.repairLater();
      if (this.size > 0) return;
      const hadOutage = this.outage !== undefined;
      this.outage = inContext(`no ${this.#transport} path to ${this.#context.peerAddress}`, error);
      if (!hadOutage) this.#context.onLanesChanged();
      throw this.outage;
    }
  }
}

function addFigures(path: PathStats, lane: Lane): { lostWrites: boolean } {
  const state = addon.laneState(lane.handle);
  path.bytes += state.bytesDone;
  path.requests += state.slicesDone;
  path.retries += state.slicesLost;
  path.queueTimeMs += state.queuedMs;
  return state;
}
