import { allowBriefly, Condition, FarlaneError, ignore, within, WorkSet, type Deadline } from '../core/index.js';
import type { Handlers } from '../transfer/index.js';
import { storeLimits } from './limits.js';
import { LONGEST_WAIT_MS, type Contact, type tallyRequests } from './swarm/messages.js';
import { askHolder, type Caller, type Holder } from './swarm/shard-client.js';
import type { Checkpoint } from './types.js';

const MAX_VERSIONS = 1024;
/** A call waits this long for its report to arrive. After that the report goes on by itself. */
const REPORT_WAIT_MS = 500;

interface Tally {
  checkpoint: Checkpoint;
  /** The store that counts, unless that is this one. */
  keeper: Holder | undefined;
  /** This store has made the version, or a part of it. */
  isOurs: boolean;
  workers: Set<string>;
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
    const tally = this.#byVersion.get(checkpoint.version) ?? { checkpoint, keeper, isOurs: false, workers: new Set() };
    if (isPublisher && !tally.isOurs) tally.keeper = keeper;
    if (tally.keeper?.engineId === this.caller.engine.id) tally.keeper = undefined;
    this.#byVersion.set(checkpoint.version, tally);
    if (this.#byVersion.size > MAX_VERSIONS) this.#byVersion.delete(this.#byVersion.keys().next().value!);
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
    tally.workers.add(worker);
    this.#change.announce();
    if (!tally.keeper) return;
    const report = askHolder(this.caller, tally.keeper, 'taken', { version, worker }, this.life).then(
      ignore,
      // The next call for this version reports again.
      () => void tally.workers.delete(worker),
    );
    this.#reports.add(report);
    void report.then(() => this.#reports.delete(report));
    await allowBriefly(report, REPORT_WAIT_MS, this.life);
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
    for (let keeper = holder ?? tally?.keeper; ;) {
      const reply = await (keeper
        ? askHolder(this.caller, keeper, 'tally', { version, count }, deadline)
        : this.#count(version, count, deadline));
      keeper = reply.keeper ?? keeper;
      onCount(reply.count);
      if (reply.count >= count && !reply.keeper) return reply.count;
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
      tally: ({ version, count }) => this.#count(version, count, this.life),
    };
  }

  /** A long poll, which ends early once there are `count`. */
  async #count(version: string, count: number, parent: Deadline): Promise<{ count: number; keeper?: Contact }> {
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
