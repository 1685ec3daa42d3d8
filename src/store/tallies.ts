import {
  allowBriefly,
  Condition,
  FarlaneError,
  ignore,
  inContext,
  within,
  WorkSet,
  type Deadline,
} from '../core/index.js';
import type { Handlers } from '../transfer/index.js';
import { storeLimits } from './limits.js';
import { isNewer } from './manifest/manifest.js';
import { mayBeBusy } from './peer-timeout.js';
import { LONGEST_WAIT_MS, type Contact, type StoreReply, type tallyRequests } from './swarm/messages.js';
import { askHolder, type Caller, type Holder } from './swarm/shard-client.js';
import type { Checkpoint } from './types.js';

const MAX_VERSIONS = 1024;
/** A call waits this long for its report to arrive. After that the report goes on by itself. */
const REPORT_WAIT_MS = 500;
/** Nobody else would repeat a report, so it goes on for this long while its keeper is busy or stopped. */
const REPORT_LIMIT_MS = 3_600_000;
const RETRY_MS = 250;

type Count = StoreReply<'tally'>;

interface Tally {
  checkpoint: Checkpoint;
  /** The store that counts, unless that is this one. */
  keeper: Holder | undefined;
  /** This store has made the version, or a part of it. */
  isOurs: boolean;
  workers: Set<string>;
  /** For the keeper: the holders of the other parts. */
  ranks: readonly Contact[];
  /** The count that the keeper has last told them. */
  toldCount: number;
}

async function despiteSilence<Reply>(ask: () => Promise<Reply>, deadline: Deadline): Promise<Reply> {
  for (;;) {
    const askedAtMs = performance.now();
    try {
      return await ask();
    } catch (error) {
      if (deadline.expired || !mayBeBusy(error, performance.now() - askedAtMs)) throw error;
      await deadline.sleep(RETRY_MS);
    }
  }
}

/**
 * Counts the workers that have taken each version. Workers fetch from one another, so each reports to the publisher,
 * and a holder that gets a report meant for another passes it on.
 */
export class Tallies {
  /** The latest comes last. */
  readonly #byVersion = new Map<string, Tally>();
  readonly #change = new Condition();
  readonly #reports = new WorkSet<Promise<void>>();

  constructor(
    private readonly caller: Caller,
    private readonly life: Deadline,
  ) {}

  /** An earlier keeper stays, unless this one is known to be the publisher. */
  open(checkpoint: Checkpoint, keeper: Holder | undefined, isPublisher = false): void {
    const tally = this.#byVersion.get(checkpoint.version) ?? {
      checkpoint,
      keeper,
      isOurs: false,
      workers: new Set(),
      ranks: [],
      toldCount: 0,
    };
    if (isPublisher && !tally.isOurs) tally.keeper = keeper;
    if (tally.keeper?.engineId === this.caller.engine.id) tally.keeper = undefined;
    this.#byVersion.set(checkpoint.version, tally);
    if (this.#byVersion.size > MAX_VERSIONS) this.#byVersion.delete(this.#byVersion.keys().next().value!);
  }

  /** The holder of part 0, which comes first, keeps the count. */
  openForParts(checkpoint: Checkpoint, [keeper, ...others]: readonly Contact[]): void {
    this.open(checkpoint, keeper);
    if (keeper!.engineId === this.caller.engine.id) this.#byVersion.get(checkpoint.version)!.ranks = others;
  }

  notePublished(checkpoint: Checkpoint): void {
    this.open(checkpoint, undefined);
    this.#byVersion.get(checkpoint.version)!.isOurs = true;
  }

  /** The versions of the name that this store has made, oldest first. */
  published(name: string): Checkpoint[] {
    const ours = [...this.#byVersion.values()].filter(({ checkpoint, isOurs }) => isOurs && checkpoint.name === name);
    return ours.map(({ checkpoint }) => checkpoint);
  }

  /** As far as this store knows. */
  countOf(version: string): number {
    return this.#byVersion.get(version)?.workers.size ?? 0;
  }

  keeperOf(version: string): Contact | undefined {
    const keeper = this.#byVersion.get(version)?.keeper;
    return keeper && { engineId: keeper.engineId, address: keeper.address };
  }

  /** It never rejects: what has arrived is the worker's, whoever hears of it. */
  async note(version: string, worker: string): Promise<void> {
    const tally = this.#byVersion.get(version);
    if (!tally || tally.workers.has(worker) || tally.workers.size >= storeLimits.workers) return;
    const { checkpoint, keeper, workers } = tally;
    workers.add(worker);
    // A worker that has skipped a version will never take it, and needs it no more.
    for (const other of this.#byVersion.values()) {
      const isEarlier = other.checkpoint.name === checkpoint.name && isNewer(checkpoint, other.checkpoint);
      if (isEarlier && other.isOurs && !other.keeper && other.workers.size < storeLimits.workers)
        other.workers.add(worker);
    }
    this.#change.announce();
    if (!keeper) return;
    const report = within(this.life, 'reporting', REPORT_LIMIT_MS, (deadline) =>
      despiteSilence(() => askHolder(this.caller, keeper, 'taken', { version, worker }, deadline), deadline),
    );
    // If it fails, the next call for this version reports again.
    await this.#send(report.catch(() => workers.delete(worker)));
  }

  /** Resolves once there are `count`. `holder` is asked if this store does not know the version. */
  async waitFor(
    version: string,
    count: number,
    holder: Holder | undefined,
    onCount: (count: number) => void,
    deadline: Deadline,
  ): Promise<number> {
    const tally = this.#byVersion.get(version);
    const ask = async (keeper: Holder): Promise<Count> => {
      if (tally && tally.toldCount >= count) return { count: tally.toldCount };
      try {
        return await askHolder(this.caller, keeper, 'tally', { version, count }, deadline);
      } catch (error) {
        deadline.throwIfExpired();
        if (tally && tally.toldCount >= count) return { count: tally.toldCount };
        throw inContext(`the store at ${keeper.address} counts the workers, and cannot be asked`, error);
      }
    };
    for (let keeper = holder ?? tally?.keeper; ;) {
      const asked = keeper;
      const reply = await (asked ? despiteSilence(() => ask(asked), deadline) : this.#count(version, count, deadline));
      keeper = reply.keeper ?? keeper;
      onCount(reply.count);
      if (reply.count < count || reply.keeper) continue;
      if (tally) await this.#tellRanks(tally, reply.count);
      return reply.count;
    }
  }

  reportsDone(): Promise<void> {
    return this.#reports.emptied();
  }

  handlers(): Handlers<typeof tallyRequests> {
    return {
      taken: ({ version, worker }) => {
        void this.note(version, worker);
        return {};
      },
      counted: ({ version, count }) => {
        const tally = this.#byVersion.get(version);
        if (tally) tally.toldCount = Math.max(tally.toldCount, count);
        return {};
      },
      tally: ({ version, count }) => this.#count(version, count, this.life),
    };
  }

  /** After the last step our program ends, and a rank that asks a moment later would find nobody. */
  async #tellRanks(tally: Tally, count: number): Promise<void> {
    if (tally.ranks.length === 0 || tally.toldCount >= count) return;
    tally.toldCount = count;
    const body = { version: tally.checkpoint.version, count };
    await this.#send(
      Promise.allSettled(tally.ranks.map((rank) => askHolder(this.caller, rank, 'counted', body, this.life))),
    );
  }

  /** `sending` must not reject. */
  async #send(sending: Promise<unknown>): Promise<void> {
    const report = sending.then(ignore);
    this.#reports.add(report);
    void report.then(() => this.#reports.delete(report));
    await allowBriefly(report, REPORT_WAIT_MS, this.life);
  }

  /** A long poll, which ends early once there are `count`. */
  async #count(version: string, count: number, parent: Deadline): Promise<Count> {
    const workers = this.#byVersion.get(version)?.workers;
    if (!workers)
      throw new FarlaneError('CHECKPOINT_NOT_FOUND', 'it has no count of the workers that took that version');
    const keeper = this.keeperOf(version);
    await within(parent, 'counting', LONGEST_WAIT_MS, async (wait) => {
      while (!keeper && workers.size < count && (await wait.allow(this.#change.next())));
    });
    parent.throwIfExpired();
    return { count: workers.size, keeper };
  }
}
