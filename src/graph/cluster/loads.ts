import {
  allowBriefly,
  Condition,
  Deadline,
  FarlaneError,
  fromWireError,
  hasCode,
  inContext,
  STALL_LIMIT_MS,
  toWireError,
  within,
  type Body,
  type WireError,
} from '../../core/index.js';
import type { Build, Staged } from '../storage/backend.js';
import { Dictionary, dictionaryOf, dictionaryWith } from '../storage/dictionary.js';
import { Generation } from './generation.js';
import type { Generations } from './generations.js';
import type { Member } from './member.js';
import type { Membership } from './membership.js';
import { phases, type ClusterRequests, type Phase, type Progress, type Version } from './messages.js';
import type { ClusterSettings } from './options.js';
import { resolveForeign, type OwnTerms } from './resolving.js';
import { encodeStatistics, sumStatistics } from '../storage/statistics-encoding.js';

const WATCH_LIMIT_MS = 500;
const VERDICT_LIMIT_MS = 2000;
const SAME_INPUT_HINT = 'Every node must load the same input, with the same options, in the same order.';
const IN_DOUBT = 'node 0 did not say whether the load counts, so it may count on the other nodes';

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
 */
export class Loads {
  readonly #settings: ClusterSettings;
  readonly #membership: Membership;
  readonly #generations: Generations;
  readonly #changed = new Condition();
  #stamp = 0;
  /** Tries of the next load. It tells a failure of this try from one of the try before. */
  #round = 0;
  #failure: WireError | undefined;
  #attempt: Attempt | undefined;

  constructor(settings: ClusterSettings, membership: Membership, generations: Generations) {
    this.#settings = settings;
    this.#membership = membership;
    this.#generations = generations;
  }

  async run(build: Build, deadline: Deadline): Promise<void> {
    const attempt: Attempt = {
      loadCount: this.#generations.history.length,
      deadline,
      awaited: new Set(),
      phase: 'reading',
    };
    this.#attempt = attempt;
    this.#round++;
    this.#announce();
    try {
      await this.#prepare(attempt, build);
      const { node, others } = this.#membership;
      await (node === 0 ? this.#awaitAll(attempt, 'ready') : this.#await(others[0]!, attempt, 'committed'));
      deadline.throwIfExpired();
    } catch (cause) {
      const error = explained(cause, attempt);
      const failure = toWireError(error);
      const isCommitted = await this.#isCommittedAnyway(attempt, failure);
      if (!isCommitted) {
        deadline.expire(error);
        this.#generations.discardPending();
        this.#end(this.#round, failure);
        throw isCommitted === false ? error : inContext(IN_DOUBT, error);
      }
    }
    const told = this.#generations.commit();
    this.#end(0, undefined);
    await allowBriefly(told, VERDICT_LIMIT_MS, deadline);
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
      const pastQuadCount = loadCount + 1 < history.length ? past.quadCount : undefined;
      return { ...idle, phase: 'committed', generation: past.generation, pastQuadCount };
    }
    if (loadCount > history.length) return { ...idle, isCatchingUp: this.#attempt !== undefined };
    const { phase = 'idle', generation } = this.#attempt ?? {};
    return { ...idle, phase, generation, round: this.#round, failure: this.#failure };
  }

  /** At node 0: a member that was ready gives up, unless it is too late. */
  withdraw({ version, failure }: Body<ClusterRequests, 'withdraw'>, member: Member): boolean {
    if (this.#isAt(version)) this.#attempt!.deadline.expire(fromWireError(failure, member.title));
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
    const resolve = async ({ generation, terms, foreign }: Staged): Promise<Uint32Array> => {
      const dictionary = dictionaryWith(this.#generations.current.partition, new Dictionary(terms));
      this.#announce(Object.assign(attempt, { phase: 'staged', generation, dictionary }));
      await this.#awaitAll(attempt, 'staged');
      return resolveForeign(foreign, { loadCount, generation }, others, deadline);
    };
    const { partition } = await build(this.#generations.current.partition, resolve);
    deadline.throwIfExpired();
    const pending = (this.#generations.pending = await Generation.expose(this.#settings, partition, others));
    const [{ generation }, dictionary] = [partition, dictionaryOf(partition)];
    this.#announce(Object.assign(attempt, { phase: 'built', generation, dictionary }));
    const parts = await Promise.all(
      pending.edges.map(async ({ part }): Promise<Float64Array> => {
        const { pastQuadCount } = await this.#await(part.member, attempt, 'built');
        // No query sees a load that is only replayed on the way to a later one, so its size is enough.
        if (pastQuadCount !== undefined) return Float64Array.of(pastQuadCount, 0, 0, 0, 0, 0);
        const bytes = await part.readAll('statistics', deadline);
        return new Float64Array(bytes, 0, Math.floor(bytes.byteLength / 8));
      }),
    );
    parts.splice(partition.node, 0, encodeStatistics(partition.statistics));
    pending.statistics = sumStatistics(parts);
    deadline.throwIfExpired();
    this.#announce(Object.assign(attempt, { phase: 'ready' }));
  }

  async #awaitAll(attempt: Attempt, phase: Phase): Promise<void> {
    await Promise.all(this.#membership.others.map((member) => this.#await(member, attempt, phase)));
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
    if (phase !== 'ready' || node === 0 || hasCode(deadline.reason, 'CLOSED')) return false;
    using limit = new Deadline('withdrawing', { timeoutMs: VERDICT_LIMIT_MS });
    return await others[0]!.ask('withdraw', { version: this.#generations.pending!.version, failure }, limit).then(
      ({ isCommitted }) => isCommitted,
      () => undefined,
    );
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
