import {
  Condition,
  Deadline,
  FarlaneError,
  fromWireError,
  hasCode,
  ignore,
  inContext,
  Semaphore,
  STALL_LIMIT_MS,
  toWireError,
  within,
  type Body,
  type WireError,
} from '../../core/index.js';
import type { Build, Staged } from '../storage/backend.js';
import { Dictionary, dictionaryOf, dictionaryWith } from '../storage/dictionary.js';
import { flatOf } from '../storage/layer.js';
import type { Version } from '../storage/partition.js';
import type { Generations } from './generations.js';
import type { Member } from './member.js';
import type { Membership } from './membership.js';
import { phases, type ClusterRequests, type Phase, type Progress } from './messages.js';
import type { OwnPart } from './own-part.js';
import { resolveForeign, type OwnTerms } from './resolving.js';
import { growthOf, sumUp } from './statistics.js';

const WATCH_LIMIT_MS = 500;
const VERDICT_LIMIT_MS = 2000;
const SAME_INPUT_HINT = 'Every node must load the same input, with the same options, in the same order.';
const IN_DOUBT = 'node 0 did not say whether the load counts, so it may count on the other nodes';
const SETTLED_HINT =
  'This node keeps the load, and learns by itself whether it counts once all nodes are there. `graph.stats().loadCount` then tells.';

interface Attempt {
  readonly loadCount: number;
  readonly deadline: Deadline;
  /** Those that have not reached the phase that we wait for. */
  readonly awaited: Set<Member>;
  phase: Phase;
  generation?: string;
  dictionary?: Dictionary;
}

/** `build` hears of a timeout before our own waits do, and does not know whom they were for. */
function explained(error: unknown, { awaited }: Attempt): unknown {
  const titles = [...awaited].map(({ title }) => title);
  const isUnexplained = hasCode(error, 'TIMEOUT') && !error.message.includes('node ') && titles.length > 0;
  return isUnexplained ? inContext(`waiting for ${titles.join(' and ')}`, error) : error;
}

/**
 * Takes all nodes through a load together. Each watches the others reach each phase. Node 0 commits first, and so
 * decides. A node that has committed has reached every phase, which is all that a restarted one needs to catch up.
 * A node with a folder has synced the load before it is ready, and keeps it until it knows the verdict.
 */
export class Loads {
  readonly #own: OwnPart;
  readonly #membership: Membership;
  readonly #generations: Generations;
  readonly #changed = new Condition();
  readonly #settleTurn = new Semaphore(1);
  #stamp = 0;
  /** Tries of the next load. It tells a failure of this try from one of the try before. */
  #round = 0;
  #failure: WireError | undefined;
  #attempt: Attempt | undefined;

  constructor(own: OwnPart, membership: Membership, generations: Generations) {
    this.#own = own;
    this.#membership = membership;
    this.#generations = generations;
  }

  async run(build: Build, deadline: Deadline): Promise<void> {
    await this.#inSettleTurn(deadline, () => this.#learnVerdict(deadline));
    const attempt: Attempt = {
      loadCount: this.#generations.history.length,
      deadline,
      awaited: new Set(),
      phase: 'reading',
    };
    this.#attempt = attempt;
    this.#round++;
    const { node, others } = this.#membership;
    this.#announce();
    try {
      await this.#prepare(attempt, build);
      await (node === 0 ? this.#awaitAll(attempt, 'ready') : this.#await(others[0]!, attempt, 'committed'));
      deadline.throwIfExpired();
      if (node === 0) await this.#own.folder?.decide(this.#generations.pendingLoad);
    } catch (cause) {
      const error = explained(cause, attempt);
      const failure = toWireError(error);
      const isCommitted = await this.#isCommittedAnyway(attempt, failure);
      if (!isCommitted) {
        deadline.expire(error);
        const isKept = isCommitted === undefined && this.#own.folder !== undefined;
        if (!isKept) await this.#drop();
        this.#end(this.#round, failure);
        if (isCommitted === false) throw error;
        const { code, message, hint } = inContext(IN_DOUBT, error);
        throw new FarlaneError(code, message, { hint: isKept ? SETTLED_HINT : hint, cause: error });
      }
    }
    if (node !== 0) await this.#own.folder?.accept(this.#generations.pendingLoad);
    this.#commit();
    await this.#generations.announce(deadline);
  }

  /** Does what had to wait for other nodes: it learns whether a kept load counts, and sums the statistics. */
  settle(deadline: Deadline): Promise<void> {
    return this.#inSettleTurn(deadline, async () => {
      await this.#learnVerdict(deadline);
      const { current } = this.#generations;
      // It fails while a node lacks this load, and queries then say so.
      if (!current.isSummed) await sumUp(current, undefined, deadline).catch(ignore);
    });
  }

  /** If we are ready for that load, it resolves once the load has ended here. */
  async ended(loadCount: number): Promise<void> {
    while (this.#attempt?.loadCount === loadCount && this.#attempt.phase === 'ready') await this.#changed.next();
  }

  /** A node that has restarted knows nothing of the tries before. */
  forgetFailures(): void {
    this.#round = this.#attempt ? 1 : 0;
    this.#failure = undefined;
  }

  async watch({ loadCount, stamp }: Body<ClusterRequests, 'watch'>, signal: AbortSignal): Promise<Progress> {
    if (stamp === this.#stamp) {
      using limit = new Deadline('watching', { signal, timeoutMs: WATCH_LIMIT_MS });
      await limit.allow(this.#changed.next());
    }
    const { history } = this.#generations;
    const idle = { stamp: this.#stamp, phase: 'idle', isCatchingUp: false, round: 0 } as const;
    const past = history[loadCount];
    if (past) {
      return { ...idle, ...past, phase: 'committed', isPast: loadCount + 1 < history.length };
    }
    if (loadCount > history.length) return { ...idle, isCatchingUp: this.#attempt !== undefined };
    const { phase = 'idle', generation } = this.#attempt ?? {};
    return { ...idle, phase, generation, round: this.#round, failure: this.#failure };
  }

  /** At node 0: a member that was ready gives up, unless it is too late. */
  async withdraw({ version, failure }: Body<ClusterRequests, 'withdraw'>, member: Member): Promise<boolean> {
    if (this.#isAt(version)) {
      const { phase, deadline } = this.#attempt!;
      if (failure) deadline.expire(fromWireError(failure, member.title));
      // Before that phase, this try has not relied on the member's earlier word.
      else if (phase === 'ready')
        deadline.expire(new FarlaneError('PEER_UNREACHABLE', `${member.title} has left the load`));
      // The verdict may be on its way to the disk.
      await this.ended(version.loadCount);
    }
    return this.#generations.hasCommitted(version);
  }

  /** Ids never change, so a later dictionary serves as well. */
  termsOf(version: Version): OwnTerms {
    const { partition } = this.#generations.current;
    if (this.#generations.hasCommitted(version)) return { ...partition, dictionary: dictionaryOf(partition) };
    if (this.#isAt(version)) return { ...partition, dictionary: this.#attempt!.dictionary! };
    throw this.#failure
      ? fromWireError(this.#failure, 'its load has failed, and it')
      : new FarlaneError('PEER_UNREACHABLE', 'it is no longer in this load');
  }

  #isAt({ loadCount, generation }: Version): boolean {
    return this.#attempt?.loadCount === loadCount && this.#attempt.generation === generation;
  }

  async #prepare(attempt: Attempt, build: Build): Promise<void> {
    const { loadCount, deadline } = attempt;
    const { others } = this.#membership;
    const [{ head }, { current }] = [this.#own, this.#generations];
    const resolve = async ({ generation, terms, foreign }: Staged): Promise<Uint32Array> => {
      const dictionary = dictionaryWith(head, new Dictionary(terms));
      this.#announce(Object.assign(attempt, { phase: 'staged', generation, dictionary }));
      await this.#awaitAll(attempt, 'staged');
      return resolveForeign(foreign, { loadCount, generation }, others, deadline);
    };
    const built = await build(head, resolve);
    const { partition, change } = built;
    deadline.throwIfExpired();
    const pending = await this.#generations.offer(partition);
    if (change && flatOf(partition) === flatOf(current.partition))
      pending.growth = growthOf(current.partition.statistics, partition.statistics, change);
    const [{ generation }, dictionary] = [partition, dictionaryOf(partition)];
    this.#announce(Object.assign(attempt, { phase: 'built', generation, dictionary }));
    const past = (await this.#awaitAll(attempt, 'built')).find(({ isPast }) => isPast);
    // No query sees a load that is only replayed on the way to a later one, so its size is enough.
    if (past) pending.setQuadCount(past.quadCount ?? 0);
    else await sumUp(pending, current, deadline);
    await this.#own.prepare(built, deadline);
    deadline.throwIfExpired();
    this.#announce(Object.assign(attempt, { phase: 'ready' }));
  }

  #awaitAll(attempt: Attempt, phase: Phase): Promise<Progress[]> {
    return Promise.all(this.#membership.others.map((member) => this.#await(member, attempt, phase)));
  }

  async #await(member: Member, attempt: Attempt, phase: Phase): Promise<Progress> {
    const { loadCount, generation, deadline, awaited } = attempt;
    awaited.add(member);
    for (let stamp: number | undefined, busyAtMs = performance.now(); ;) {
      const progress = await within(deadline, 'its answer', STALL_LIMIT_MS, (limit) =>
        member.ask('watch', { loadCount, stamp }, limit),
      );
      deadline.throwIfExpired();
      if (progress.generation === generation) {
        this.#round = Math.max(this.#round, progress.round);
        if (phases.indexOf(progress.phase) >= phases.indexOf(phase)) {
          awaited.delete(member);
          return progress;
        }
      } else this.#checkNotOver(member, progress, loadCount);
      if (progress.phase !== 'idle' || progress.isCatchingUp) busyAtMs = performance.now();
      if (performance.now() - busyAtMs > STALL_LIMIT_MS) {
        const message = `${member.title} has not begun load ${loadCount} within ${STALL_LIMIT_MS} ms`;
        throw new FarlaneError('TIMEOUT', message, { hint: SAME_INPUT_HINT });
      }
      stamp = progress.stamp;
    }
  }

  /** For a member that is not known to load what we do. One that is in an earlier round will come to ours. */
  #checkNotOver(member: Member, { phase, round, generation, failure }: Progress, loadCount: number): void {
    const hasMovedOn = phase === 'idle' ? round >= this.#round : round > this.#round && generation !== undefined;
    if (failure && hasMovedOn) throw fromWireError(failure, `the load has failed: ${member.title}`);
    if (phase === 'committed' || (generation !== undefined && round >= this.#round)) {
      const message = `${member.title} and ${this.#membership.title} have different input in load ${loadCount}`;
      throw new FarlaneError('INVALID_ARGUMENT', message, { hint: SAME_INPUT_HINT });
    }
  }

  /** Gives nothing if node 0 cannot be asked. */
  async #isCommittedAnyway({ phase, deadline }: Attempt, failure: WireError): Promise<boolean | undefined> {
    const { node, others } = this.#membership;
    if (phase !== 'ready' || node === 0) return false;
    if (hasCode(deadline.reason, 'CLOSED')) return this.#own.folder ? undefined : false;
    using limit = new Deadline('withdrawing', { timeoutMs: VERDICT_LIMIT_MS });
    return await others[0]!.ask('withdraw', { version: this.#generations.pending!.version, failure }, limit).then(
      ({ isCommitted }) => isCommitted,
      () => undefined,
    );
  }

  async #inSettleTurn(deadline: Deadline, work: () => Promise<void>): Promise<void> {
    await this.#settleTurn.acquire(deadline);
    await work().finally(() => this.#settleTurn.release());
  }

  /** A kept load counts if any node has committed it. Otherwise node 0 is told that it must not. */
  async #learnVerdict(deadline: Deadline): Promise<void> {
    const { pending } = this.#generations;
    if (!pending || this.#attempt) return;
    const [{ version }, { node, others }] = [pending, this.#membership];
    const askAll = async (): Promise<number | undefined> => {
      const asked = others.map((member) => member.ask('watch', { loadCount: version.loadCount }, deadline));
      const isCommitted = (each: Progress): boolean =>
        each.phase === 'committed' && each.generation === version.generation;
      for (const answer of await Promise.allSettled(asked))
        if (answer.status === 'fulfilled' && isCommitted(answer.value)) return answer.value.quadCount;
      await Promise.all(asked);
      return undefined;
    };
    let quadCount = await askAll();
    if (quadCount === undefined && node !== 0) {
      if ((await others[0]!.ask('withdraw', { version }, deadline)).isCommitted) quadCount = await askAll();
    }
    if (quadCount === undefined) return this.#drop();
    if (!pending.isSummed) pending.setQuadCount(quadCount);
    await this.#own.folder!.accept(this.#generations.pendingLoad);
    this.#commit();
    void this.#generations.tell();
  }

  #commit(): void {
    this.#generations.commit();
    this.#own.commit();
    this.#end(0, undefined);
  }

  async #drop(): Promise<void> {
    this.#generations.discardPending();
    await this.#own.drop();
  }

  #end(round: number, failure: WireError | undefined): void {
    this.#round = round;
    this.#failure = failure;
    this.#attempt = undefined;
    this.#announce();
  }

  #announce(attempt = this.#attempt): void {
    if (attempt !== this.#attempt) return;
    this.#stamp++;
    this.#changed.announce();
  }
}
