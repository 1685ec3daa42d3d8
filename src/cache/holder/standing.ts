import { allowBriefly, Backoff, FarlaneError, ignore, Semaphore, signalOf, type Deadline } from '../../core/index.js';
import { ServiceClient, type Lapse, type Peer } from '../../transfer/index.js';
import type { Links } from '../cluster/links.js';
import type { HolderInfo } from '../cluster/placement.js';
import { SilenceWatch } from '../cluster/silence-watch.js';
import { witnessRequests, type Testimony } from '../protocol/messages.js';
import { serviceNameOf, StandingFlag } from '../protocol/packets.js';
import type { LentMemory } from './lent-memory.js';
import { Signature } from './signature.js';

/** A request waits this long for the verdict on a lapse. */
const VERDICT_WAIT_MS = 5000;
/** How long lookups go on to the other holders after one of them has kept values that did not fit here. */
const LEFTOVER_MS = 600_000;
/** Making a connection takes several round trips and some memory, and a large cluster has a thousand holders. */
const GREETINGS_AT_ONCE = 16;
const CLIENTS_PER_PEER = 16;

/**
 * Whether a holder's misses are final, and whether its hits are. The first holds once every other holder has handed it
 * what is its own. The second ends with each lapse, until witnesses confirm that it missed no removal or it has emptied.
 */
export class Standing {
  isLeaving = false;
  /** Set from a lapse until its verdict. */
  doubt: Promise<void> | undefined;
  readonly signature: Signature;
  readonly #self: HolderInfo;
  readonly #links: Links;
  readonly #memory: LentMemory;
  readonly #life: Deadline;
  /** The other holders on the list, and whether each has handed over all that is ours. */
  #collections = new Map<string, { isDone: boolean }>();
  #awaitedCount = 0;
  #leftoversUntilMs = 0;
  readonly #greetings = new Semaphore(GREETINGS_AT_ONCE);
  /** Holders that have answered a greeting, and so were in good standing: we can tell what they have missed since. */
  readonly #acquaintances = new Set<string>();
  /** The other holders that could have seen a removal in a lapse of ours, and gone before it ended. */
  readonly #company = new Set<string>();
  readonly #clients = new Map<Peer, string[]>();
  readonly #lapses: Lapse[] = [];
  /** When this process last stood still for so long that its lease may have ended. */
  #pausedAtMs: number | undefined;
  #lookedAtMs = performance.now();

  constructor(self: HolderInfo, links: Links, memory: LentMemory, life: Deadline) {
    this.#self = self;
    this.#links = links;
    this.#memory = memory;
    this.#life = life;
    this.signature = new Signature(self.id, links.roster, life);
    links.roster.listeners.add(() => this.#collectFromNewHolders());
    links.roster.listeners.add(() => this.#noteCompany());
    links.roster.forgetListeners.add((id) => this.#acquaintances.delete(id));
    if (links.engine.metadata) {
      const timer = setInterval(() => this.#lookForPause(), links.engine.metadata.leaseMs / 10).unref();
      life.addListener(() => clearInterval(timer));
    }
    this.#collectFromNewHolders();
  }

  get flags(): number {
    const isFilling =
      this.#awaitedCount > 0 || (this.#leftoversUntilMs > 0 && performance.now() < this.#leftoversUntilMs);
    return (isFilling ? StandingFlag.filling : 0) | (this.isLeaving ? StandingFlag.leaving : 0);
  }

  /** Runs `work` in a turn in which there is no doubt: at once, if there is none now. */
  whenSure<Result>(work: () => Result | Promise<Result>): Result | Promise<Result> {
    if (!this.doubt) return work();
    return allowBriefly(this.doubt, VERDICT_WAIT_MS, this.#life).then((hasVerdict) => {
      if (hasVerdict) return this.whenSure(work);
      throw new FarlaneError(
        'PEER_UNREACHABLE',
        'it has been off the list, and cannot tell yet what was removed meanwhile',
      );
    });
  }

  noteClient(peer: Peer, id: string): void {
    if (!this.#clients.has(peer)) {
      const clients = this.#clients;
      void peer.closed.then(() => clients.delete(peer));
    }
    const others = this.#clients.get(peer)?.filter((other) => other !== id) ?? [];
    this.#clients.set(peer, [id, ...others].slice(0, CLIENTS_PER_PEER));
  }

  /** Resolves if this holder has had no lapse that it has not made up for, also none that it has yet to hear of. */
  async answerGreeting(): Promise<void> {
    this.#lookForPause();
    const mayHaveLapsed = this.#pausedAtMs !== undefined || this.#links.roster.status !== 'up';
    if (mayHaveLapsed && !(await this.#isListed())) throw new FarlaneError('PEER_UNREACHABLE', 'it is not listed');
    await this.whenSure(ignore);
  }

  /** What this holder adds, as a witness, to what its roster says. */
  async vouchFor(id: string): Promise<Pick<Testimony, 'knowsCaller' | 'hasStayed'>> {
    // A lapse is told before the engine is listed again. So one that is listed, and in no doubt after that, has had none.
    const isListed = await this.#isListed();
    return { knowsCaller: this.#acquaintances.has(id), hasStayed: isListed && !this.doubt };
  }

  onLapse(lapse: Lapse): void {
    this.#lookForPause();
    this.#lapses.push(lapse);
    this.signature.noteLapse();
    this.#memory.recallReaders();
    this.doubt ??= this.#judge().catch(ignore);
  }

  #noteCompany(): void {
    const { placement, leavers, status } = this.#links.roster;
    if (status === 'up' && placement.get(this.#self.id) && !this.doubt) this.#company.clear();
    for (const { id } of placement.holders) this.#company.add(id);
    // One that has told us that it leaves still listed us, so its removals came here too.
    for (const id of [this.#self.id, ...leavers]) this.#company.delete(id);
  }

  #lookForPause(): void {
    const { engine, roster } = this.#links;
    const [nowMs, leaseMs] = [performance.now(), engine.metadata?.leaseMs ?? Infinity];
    // A lease is renewed when a third of it has passed.
    if (nowMs - this.#lookedAtMs > (2 / 3) * leaseMs) this.#pausedAtMs = nowMs;
    else if (!this.doubt && roster.status === 'up' && nowMs - (this.#pausedAtMs ?? 0) > leaseMs)
      this.#pausedAtMs = undefined;
    this.#lookedAtMs = nowMs;
  }

  async #isListed(): Promise<boolean> {
    const listed = await this.#links.roster.directory.list(this.#life).catch(() => []);
    return listed.some(({ id }) => id === this.#self.id);
  }

  async #judge(): Promise<void> {
    const clients = [...this.#clients];
    while (this.#lapses.length > 0) {
      const lapses = this.#lapses.splice(0);
      const serviceWasReset = lapses.every((lapse) => lapse.serviceWasReset);
      const wasAway = this.#pausedAtMs !== undefined || lapses.some((lapse) => lapse.wasRecalled);
      // Removals that begin from then on come here too, so the witnesses are asked only after that.
      for (const backoff = new Backoff(5, 500); !(await this.#isListed());) await this.#life.sleep(backoff.nextMs());
      const serviceVouches = serviceWasReset || (await this.signature.showsNoOtherHolder());
      const testimonies = await this.#hearWitnesses(clients);
      if (!hasMissedNothing(testimonies, this.#company, serviceVouches, wasAway)) {
        this.#memory.clear();
        this.#acquaintances.clear();
      }
    }
    this.doubt = this.#pausedAtMs = undefined;
    // Values that belong here were put elsewhere meanwhile.
    this.#collections = new Map();
    this.#links.roster.announce();
  }

  /** By the ids of those that have answered. */
  async #hearWitnesses(clients: [Peer, string[]][]): Promise<Map<string, Testimony>> {
    const { roster } = this.#links;
    const testimonies = new Map<string, Testimony>();
    const ask = async (peer: Peer, id: string, deadline: Deadline): Promise<void> => {
      const witness = new ServiceClient(serviceNameOf(id), witnessRequests);
      testimonies.set(id, await witness.ask(peer, 'testify', { id: this.#self.id }, signalOf(deadline)));
    };
    const listed = await roster.directory.list(this.#life).catch(() => []);
    const holders = new Map([...listed, ...roster.placement.holders].map((holder) => [holder.id, holder]));
    holders.delete(this.#self.id);
    const answers = Array.from(holders.values(), (holder) =>
      this.#links.of(holder).run(this.#life, ({ peer }, deadline) => ask(peer, holder.id, deadline)),
    );
    for (const [peer, ids] of clients) {
      const watch = new SilenceWatch(peer.address);
      watch.peer = peer;
      for (const id of ids.filter((id) => id !== this.#self.id && !holders.has(id))) {
        answers.push(watch.run(this.#life, (deadline) => ask(peer, id, deadline)));
      }
    }
    await Promise.allSettled(answers);
    return testimonies;
  }

  #collectFromNewHolders(): void {
    const { placement } = this.#links.roster;
    const collections = this.#collections;
    for (const id of collections.keys()) if (!placement.get(id)) collections.delete(id);
    for (const holder of placement.holders) {
      if (holder.id === this.#self.id || collections.has(holder.id)) continue;
      const collection = { isDone: false };
      collections.set(holder.id, collection);
      const isWanted = (): boolean => this.#collections.get(holder.id) === collection && !this.isLeaving;
      this.#collect(holder, isWanted).then(() => {
        collection.isDone = true;
        this.#countAwaited();
      }, ignore);
    }
    this.#countAwaited();
  }

  #countAwaited(): void {
    this.#awaitedCount = [...this.#collections.values()].filter(({ isDone }) => !isDone).length;
  }

  async #collect(holder: HolderInfo, isWanted: () => boolean): Promise<void> {
    const caller = { id: this.#self.id };
    for (const backoff = new Backoff(20, 1000); ; await this.#life.sleep(backoff.nextMs())) {
      await this.#links.roster.waitFor(this.#self.id, this.#life, Infinity);
      if (!isWanted() || this.#links.of(holder).isGone) return;
      if (this.doubt) continue;
      const link = this.#links.of(holder);
      await this.#greetings.acquire(this.#life);
      const greeted = link.run(this.#life, (connection, deadline) => connection.ask('greet', caller, deadline));
      const isGreeted = await this.#life.allow(greeted);
      this.#greetings.release();
      if (!isGreeted || !isWanted()) continue;
      this.#acquaintances.add(holder.id);
      const collected = link.run(this.#life, (connection, deadline) => connection.ask('collect', caller, deadline));
      if (!(await this.#life.allow(collected))) continue;
      if ((await collected).hasLeftovers) this.#leftoversUntilMs = performance.now() + LEFTOVER_MS;
      return;
    }
  }
}

/**
 * Every removal reaches every listed holder, so one that has stayed knows. With none, all depends on whether the
 * service was away for everybody, since a removal then waits for those that are missing. A reset shows that, and so
 * does a client that has not dropped us. Other holders show it only all together: a removal reaches at least one,
 * or recalls them all. For the same reason it is enough that the service knows of no other holder.
 * `serviceVouches` is for that or a reset, and `wasAway` for a holder that was recalled or stood still itself.
 */
function hasMissedNothing(
  byId: Map<string, Testimony>,
  company: Set<string>,
  serviceVouches: boolean,
  wasAway: boolean,
): boolean {
  const testimonies = [...byId.values()];
  const stayed = testimonies.filter(({ knowsCaller, hasStayed }) => knowsCaller && hasStayed);
  if (stayed.length > 0) return !stayed.some(({ sawRemovalWithoutCaller }) => sawRemovalWithoutCaller);
  if (wasAway || testimonies.some((testimony) => testimony.hasDroppedCaller || testimony.sawRemovalWithoutCaller)) {
    return false;
  }
  const haveAllAnswered = [...company].every((id) => byId.has(id));
  return (
    serviceVouches || [...byId].some(([id, { knowsCaller }]) => knowsCaller && (haveAllAnswered || !company.has(id)))
  );
}
