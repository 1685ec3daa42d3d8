import {
  allowBriefly,
  Backoff,
  Deadline,
  FarlaneError,
  hasCode,
  ignore,
  inContext,
  isLoopback,
  Semaphore,
  signalOf,
} from '../../core/index.js';
import type { Engine } from '../../transfer/index.js';
import { PUTS_PER_HOLDER } from '../limits.js';
import { hostOf } from './directory.js';
import { HolderConnection } from './holder-connection.js';
import { titleOf, type HolderInfo, type Placement } from './placement.js';
import type { Roster } from './roster.js';
import { SilenceWatch } from './silence-watch.js';

/** Up to this many holders are connected to before they are needed. */
const EAGER_HOLDERS = 32;
/** How long opening a cache waits for those connections. */
const EAGER_WAIT_MS = 3000;
/** About a second of them. */
const DIALS_BEFORE_WARNING = 6;

/** Whether the error is that of a holder or of the way to it, and not that of the caller's memory or signal. */
export function isHolderFault(error: unknown): error is FarlaneError {
  return hasCode(
    error,
    'PEER_UNREACHABLE',
    'TIMEOUT',
    'REGION_GONE',
    'REGION_NOT_FOUND',
    'REMOTE_ERROR',
    'PROTOCOL_ERROR',
  );
}

/** The way to one holder. While that is dead or stopped, work for it fails at once, and it is tried in the background. */
class HolderLink {
  /** Why it is taken for dead or stopped. */
  failure: FarlaneError | undefined;
  /** It is known to have closed, or its engine to have ended. */
  isGone = false;
  readonly holder: HolderInfo;
  readonly putTurns = new Semaphore(PUTS_PER_HOLDER);
  readonly #links: Links;
  readonly #watch: SilenceWatch;
  readonly #life: Deadline;
  #connection: HolderConnection | undefined;
  #connecting: Promise<HolderConnection> | undefined;
  #hasConnected = false;
  #failedDialCount = 0;
  #hasWarned = false;

  constructor(links: Links, holder: HolderInfo) {
    this.#links = links;
    this.holder = holder;
    this.#life = new Deadline(titleOf(holder));
    this.#watch = new SilenceWatch(titleOf(holder), (error) => this.#suspect(error));
  }

  run<Result>(
    parent: Deadline,
    work: (connection: HolderConnection, deadline: Deadline) => Promise<Result>,
  ): Promise<Result> {
    if (this.failure) return Promise.reject(this.failure);
    return this.#watch.run(parent, async (deadline) => {
      const known = this.#connection?.peer.isClosed ? undefined : this.#connection;
      const connection = known ?? (await deadline.race(this.#connect()));
      try {
        return await work(connection, deadline);
      } catch (error) {
        deadline.throwIfExpired();
        // The next work connects again, which tells whether the holder is still there.
        if (isHolderFault(error) && this.#connection === connection) this.#connection = undefined;
        const wasClosedHere = hasCode(error, 'CLOSED') && connection.peer.isClosed;
        throw wasClosedHere ? inContext(`cannot use ${titleOf(this.holder)}`, error, 'PEER_UNREACHABLE') : error;
      }
    });
  }

  /** Connects, and never rejects. A holder that is silent meanwhile is taken for stopped, and this waits on. */
  async prepare(): Promise<void> {
    await this.run(this.#life, () => Promise.resolve()).catch(ignore);
    await this.#connecting?.catch(ignore);
  }

  /** Work that is under way goes on. */
  close(): void {
    this.#life.expire(new FarlaneError('PEER_UNREACHABLE', 'it is no longer listed'));
  }

  #connect(): Promise<HolderConnection> {
    return (this.#connecting ??= this.#dial().finally(() => (this.#connecting = undefined)));
  }

  async #dial(): Promise<HolderConnection> {
    const { engine, cacheId } = this.#links;
    const { id, address, engineId } = this.holder;
    if (this.#watch.peer?.isClosed) this.#watch.peer = undefined;
    try {
      const peer = this.#watch.peer ?? (await engine.connect(address, { signal: signalOf(this.#life) }));
      // Every host has its own loopback, so who answers there tells nothing of a holder that we have never reached.
      const code = isLoopback(address) && !this.#hasConnected ? 'PEER_UNREACHABLE' : 'REGION_GONE';
      if (peer.id !== engineId) throw new FarlaneError(code, 'another engine runs there');
      this.#hasConnected = true;
      this.#watch.peer = peer;
      this.#watch.noteAnswer();
      const connection = new HolderConnection(peer, id);
      await connection.ask('hello', { id: cacheId }, this.#life);
      return (this.#connection = connection);
    } catch (error) {
      this.isGone ||= hasCode(error, 'REGION_GONE');
      // One that has only just gone leaves the list before it has been dialled that often.
      const isNeverReached = !this.#hasConnected && ++this.#failedDialCount >= DIALS_BEFORE_WARNING;
      const isHidden = isNeverReached && isLoopback(address) && this.holder.host !== hostOf(engine);
      const where = isHidden ? ', which listens only on the loopback of another host' : '';
      const failure = inContext(`cannot reach ${titleOf(this.holder)}${where}`, error, 'PEER_UNREACHABLE');
      if (isHidden || hasCode(error, 'ACCESS_DENIED', 'UNSUPPORTED')) this.#warnOnce(failure);
      this.#suspect(failure);
      throw failure;
    }
  }

  /** A mistake in the settings would otherwise show only as misses. */
  #warnOnce({ message, hint }: FarlaneError): void {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    process.emitWarning(`Farlane: ${message}`, { code: 'FARLANE_HOLDER_REFUSED', detail: hint });
  }

  #suspect(failure: FarlaneError): void {
    const wasSuspect = this.failure !== undefined;
    this.failure = failure;
    if (wasSuspect) return;
    this.#links.roster.announce();
    this.#recover().catch(ignore);
  }

  async #recover(): Promise<void> {
    for (const backoff = new Backoff(50, 1000); !(await this.#life.allow(this.#connect()));) {
      if (this.isGone) return;
      await this.#life.sleep(backoff.nextMs());
    }
    this.failure = undefined;
    this.#links.roster.announce();
  }
}

/** The links of one cache, each made when it is first needed. */
export class Links {
  readonly #byId = new Map<string, HolderLink>();
  readonly #life = new Deadline('connecting to the holders');
  #listed: Placement | undefined;
  #reachable: Placement | undefined;
  #writable: Placement | undefined;

  constructor(
    readonly engine: Engine,
    readonly cacheId: string,
    readonly roster: Roster,
  ) {
    roster.listeners.add(() => this.#update());
  }

  /** The listed holders that are not taken for dead or stopped. */
  get reachable(): Placement {
    return (this.#reachable ??= this.roster.placement.only(this.isReachable));
  }

  /** Those of them that are not leaving. */
  get writable(): Placement {
    return (this.#writable ??= this.reachable.only(({ id }) => !this.roster.leavers.has(id)));
  }

  readonly isReachable = ({ id }: HolderInfo): boolean => this.#byId.get(id)?.failure === undefined;

  of(holder: HolderInfo): HolderLink {
    let link = this.#byId.get(holder.id);
    if (!link) this.#byId.set(holder.id, (link = new HolderLink(this, holder)));
    if (this.#life.expired) link.close();
    return link;
  }

  /** So that a first call neither waits for a connection nor takes a slow one for a miss. */
  async warmUp(deadline: Deadline): Promise<void> {
    await allowBriefly(this.#connectEagerly(), EAGER_WAIT_MS, deadline);
  }

  close(): void {
    this.#life.expire(new FarlaneError('CLOSED', 'the cache is closed'));
    for (const link of this.#byId.values()) link.close();
  }

  #connectEagerly(): Promise<unknown> {
    const { holders } = this.roster.placement;
    return Promise.all(holders.length <= EAGER_HOLDERS ? holders.map((holder) => this.of(holder).prepare()) : []);
  }

  #update(): void {
    this.#reachable = this.#writable = undefined;
    const { placement } = this.roster;
    if (placement === this.#listed) return;
    this.#listed = placement;
    for (const [id, link] of this.#byId) {
      if (placement.get(id)) continue;
      this.#byId.delete(id);
      link.close();
    }
    void this.#connectEagerly();
  }
}
