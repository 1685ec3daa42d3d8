import { allowBriefly, FarlaneError, ignore, randomId, type Deadline } from '../../core/index.js';
import type { CommittedLoad } from '../disk/cluster-notes.js';
import { collectSoon } from '../storage/collecting.js';
import { flatOf } from '../storage/layer.js';
import { EMPTY_GENERATION, type Partition, type Version } from '../storage/partition.js';
import { Generation, isSame } from './generation.js';
import type { Member } from './member.js';
import type { Usage } from './messages.js';
import type { OwnRegions } from './regions.js';

const TELL_LIMIT_MS = 2000;

export const CATCH_UP_HINT =
  'Repeat on that node, in their order, the loads that it lacks. One that restarts without its folder lacks them all.';

export interface GenerationsSetup {
  graphName: string;
  others: readonly Member[];
  regions: OwnRegions;
  onNewArrays: () => void;
}

async function expose({ graphName, others, regions }: GenerationsSetup, partition: Partition): Promise<Generation> {
  return new Generation(graphName, partition, await regions.lease(partition), others);
}

/** The generation that new queries take, and the older ones that some node's queries still use. */
export class Generations {
  current: Generation;
  /** One that is built, and that other nodes may have committed before we learn of it. */
  pending: Generation | undefined;
  /** By load count. */
  readonly history: CommittedLoad[];
  readonly #setup: GenerationsSetup;
  readonly #old = new Set<Generation>();
  readonly #closing = new Set<Promise<void>>();
  #epoch = randomId();

  private constructor(setup: GenerationsSetup, first: Generation, loads: readonly CommittedLoad[]) {
    this.current = first;
    this.#setup = setup;
    this.history = [{ generation: EMPTY_GENERATION, quadCount: 0 }, ...loads];
    first.setQuadCount(this.history.at(-1)!.quadCount);
  }

  static async open(setup: GenerationsSetup, first: Partition, loads: readonly CommittedLoad[]): Promise<Generations> {
    return new Generations(setup, await expose(setup, first), loads);
  }

  get usage(): Usage {
    const pinned = [...this.#old].filter(({ pinCount }) => pinCount > 0).map(({ version }) => version.loadCount);
    return { loadCount: this.current.version.loadCount, pinned, epoch: this.#epoch };
  }

  /** The pending load, as the history will have it. */
  get pendingLoad(): CommittedLoad {
    return { generation: this.pending!.version.generation, quadCount: this.pending!.statistics.quadCount };
  }

  find(version: Version): Generation {
    const found = [this.current, this.pending, ...this.#old].find((held) => held && isSame(held.version, version));
    if (found) return found;
    const message = `it does not hold the data of load ${version.loadCount}, and is at load ${this.usage.loadCount}`;
    throw new FarlaneError('PEER_UNREACHABLE', message, { hint: CATCH_UP_HINT });
  }

  hasCommitted({ loadCount, generation }: Version): boolean {
    return this.history[loadCount]?.generation === generation;
  }

  /** After that many loads, or after all if there are fewer. */
  versionUpTo(most: number): Version {
    const loadCount = Math.min(most, this.history.length - 1);
    return { loadCount, generation: this.history[loadCount]!.generation };
  }

  async offer(partition: Partition): Promise<Generation> {
    return (this.pending = await expose(this.#setup, partition));
  }

  commit(): void {
    const before = this.current;
    this.history.push(this.pendingLoad);
    this.#old.add(before);
    this.current = this.pending!;
    this.pending = undefined;
    if (flatOf(this.current.partition) !== flatOf(before.partition)) this.#setup.onNewArrays();
  }

  /** Tells the others where we are, and opens their arrays. It waits for that briefly, and never rejects. */
  async announce(deadline: Deadline): Promise<void> {
    await allowBriefly(Promise.all([this.tell(), this.current.openParts(deadline)]), TELL_LIMIT_MS, deadline);
  }

  discardPending(): void {
    if (!this.pending) return;
    this.#free(this.pending);
    this.pending = undefined;
    this.#epoch = randomId();
  }

  unpin(generation: Generation): void {
    if (--generation.pinCount === 0 && this.#old.has(generation)) void this.tell();
  }

  freeUnused(): void {
    for (const generation of this.#old) {
      const { loadCount } = generation.version;
      const mayUse = ({ isConnected, usage }: Member): boolean =>
        isConnected && (!usage || usage.loadCount === loadCount || usage.pinned.includes(loadCount));
      if (generation.pinCount === 0 && !this.#setup.others.some(mayUse)) this.#free(generation);
    }
  }

  tell(): Promise<unknown> {
    const { usage } = this;
    this.freeUnused();
    return Promise.all(this.#setup.others.map((member) => member.send(member.peer, 'use', usage).catch(ignore)));
  }

  async close(): Promise<void> {
    this.discardPending();
    for (const generation of [this.current, ...this.#old]) this.#free(generation);
    await Promise.all(this.#closing);
  }

  #free(generation: Generation): void {
    this.#old.delete(generation);
    if (flatOf(generation.partition) !== flatOf(this.current.partition)) collectSoon(generation.partition);
    const closed = generation.lease.close().then(() => void this.#closing.delete(closed));
    this.#closing.add(closed);
  }
}
